import os
import shutil
import tempfile
from pathlib import Path

import pytest

from support import options
from support.faults import mounted_faults
from support.tools import TOP, Programs


@pytest.fixture(scope="session")
def scratch():
    """A directory that any user can enter, with the commands in it."""
    directory = Path(tempfile.mkdtemp(prefix="opaline-"))
    directory.chmod(0o755)
    shutil.copytree(TOP / "build/bin", directory / "bin")
    if others := os.environ.get("OPALINE_TEST_COMMANDS"):
        shutil.copytree(others, directory / "bin", dirs_exist_ok=True)
    os.environ["PATH"] = f"{directory}/bin:{os.environ['PATH']}"
    os.environ.update(
        DEBUGINFOD_URLS="",
        LC_ALL="C",
        no_proxy="127.0.0.1,localhost",
        HOME=str(directory),
        XDG_CACHE_HOME=os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache")),
        RUSTUP_HOME=os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup")),
    )
    yield directory
    shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture(autouse=True)
def here(scratch, monkeypatch):
    """Each test runs in an empty directory of its own."""
    directory = Path(tempfile.mkdtemp(dir=scratch))
    directory.chmod(0o777)
    monkeypatch.chdir(directory)
    yield directory
    shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture(scope="session")
def programs(scratch):
    return Programs(scratch)


@pytest.fixture
def faults(programs, here):
    with mounted_faults(programs, here) as mounted:
        yield mounted


def pytest_runtest_logreport(report):
    if report.when == "call":
        if report.passed:
            options.proven += options.pending
        options.pending.clear()


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    passed, failed, errors, skipped = (
        len(reporter.stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")
    )
    print(f"{passed} passed, {failed + errors} failed" + (f", {skipped} skipped" if skipped else ""))
