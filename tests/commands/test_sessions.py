"""What a recording displaces, who can read it, and where root may write."""
import os
import shutil
import signal
from pathlib import Path

import pytest

from support.tools import (
    NOBODY,
    PER_MS,
    about,
    can_record,
    finish,
    needs_root,
    parse_folded,
    record,
    report,
    run,
    segments,
    stacks,
    start,
    start_recording,
    symbols,
    wait_until,
)

pytestmark = can_record
ASKER = dict(user=4242, group=4242, extra_groups=[])


def through_sudo():
    return dict(env={**os.environ, "SUDO_UID": "4242", "SUDO_GID": "4242"})


def directory_of(name, user, mode=0o755):
    Path(name).mkdir()
    os.chown(name, user, user)
    os.chmod(name, mode)


def profiles():
    return {name: symbols(f"session:{name}") for name in ("previous", "current")}


def test_a_run_without_samples_displaces_nothing(programs):
    for milliseconds in (20, 40):
        record(programs.shares, milliseconds)
    before = profiles()
    for command in (["true"], ["--flush-interval=20ms", "sleep", 0.1]):
        assert "is still 'current'" in record(*command, events="page-faults:1000000").stderr
    assert profiles() == before and sorted(os.listdir("s/samples")) == [".lock", "current", "previous"]


@pytest.mark.parametrize("events", ["page-faults:1", "wall"])
def test_a_command_that_fails_at_once_is_kept_apart(programs, events):
    for milliseconds in (20, 900):
        record(programs.shares, milliseconds)
    before = profiles()
    for _ in range(2):
        assert "session:failed" in record("sh", "-c", "sleep 0.02; exit 2", events=events, status=2).stderr
    assert profiles() == before and symbols("session:failed").total() > 0


def test_a_long_recording_is_current_while_it_runs(programs):
    record(programs.tasks, "threads", 20)
    operf = start_recording("sh", "-c", f"{programs.shares} 20; cat")
    wait_until(lambda: "sixty" in report("-l", status=None).stdout)
    assert "old_thread" in symbols("session:previous")
    finish(operf)


def test_a_command_that_fails_in_its_usual_time_is_a_profile(programs):
    record(programs.shares, 20)
    record("sh", "-c", f"{programs.shares} 200; exit 1", status=1)
    assert [counts["sixty"] for counts in profiles().values()] == [about(12 * PER_MS, 0.3), about(120 * PER_MS)]


@needs_root
@pytest.mark.parametrize("target", ["system", "pid", "appended"])
def test_other_users_processes_are_closed_to_all_but_the_one_who_asked(programs, target):
    directory_of("home", 4242)
    other = start(programs.shares, 600000, **NOBODY)
    if target == "appended":
        record(programs.shares, 20, session="home/s", **through_sudo())
        assert symbols(session="home/s", **NOBODY)["sixty"] > 0
    words = {"system": ["-s"], "pid": ["--pid", other.pid], "appended": ["-s", "--append"]}[target]
    try:
        record(*words, "--duration=200ms", session="home/s", **through_sudo())
    finally:
        finish(other, -signal.SIGKILL, signal.SIGKILL)
    run("oparchive", "--session-dir=home/s", "-o", "home/copy", "-x", **through_sudo())
    for session in ("home/s", "home/copy/var/lib/oprofile"):
        assert symbols(session=session, **ASKER)["sixty"] > 0
        assert "Permission denied" in report(session=session, status=1, **NOBODY).stderr
    assert "Permission denied" in run("ls", "home/copy", status=2, **NOBODY).stderr
    run("rm", "-r", "home/s", "home/copy", **ASKER)


@needs_root
@pytest.mark.parametrize(
    "prepare, cause",
    [
        ("mkdir s; chown 65534 s", "belongs to user 65534"),
        ("mkdir -m 777 s", "other users can write"),
        ("mkdir -m 775 s; chgrp 65534 s", "other users can write"),
        ("mkdir -m 1777 s; mkdir s/samples; chown 65534 s/samples", "belongs to user 65534"),
        ("mkdir -p s/samples/current; chown 65534 s/samples/current", "belongs to user 65534"),
        ("ln -s roots s; chown -h 65534 s", "the link 's'"),
        ("mkdir -m 1777 s; ln -s ../roots s/samples; chown -h 65534 s/samples", "the link 'samples'"),
    ],
)
def test_root_refuses_a_directory_that_another_user_controls(prepare, cause):
    run("sh", "-ec", f"mkdir roots; {prepare}")
    assert cause in record("--append", "touch", "started", status=125, **through_sudo()).stderr
    assert not Path("started").exists() and not os.listdir("roots")


@needs_root
def test_a_rename_on_the_way_does_not_divert_root(programs):
    directory_of("theirs", 65534)
    Path("roots/samples").mkdir(parents=True)
    record(programs.shares, 20, session="theirs/s")
    operf = start_recording("sh", "-c", f"read go; {programs.shares} 100", session="theirs/s")
    run("sh", "-ec", "mv theirs/s theirs/moved; ln -s ../roots theirs/s", **NOBODY)
    finish(operf)
    assert not os.listdir("roots/samples") and symbols(session="theirs/moved")["sixty"] == about(60 * PER_MS)


@pytest.mark.parametrize("name", ["program", "absolute"])
def test_an_archive_has_split_dwarf(here, name):
    Path("work").mkdir()
    source = Path(__file__).parents[1] / "programs/inlined.cpp"
    output = here / "work/program" if name == "absolute" else name
    run("g++", "-O2", "-g", "-gsplit-dwarf", "-D_GNU_SOURCE", source, "-o", output, cwd="work")
    record("work/program", 100)
    before = symbols("--inline")
    run("oparchive", "--session-dir=s", "-o", "first")
    shutil.rmtree("work")
    run("oparchive", "archive:first", "-o", "second")
    shutil.rmtree("first")
    assert "innermost" in before.most_common(1)[0][0] and symbols("archive:second", "--inline") == before


def test_a_failed_archive_leaves_nothing(programs):
    record(programs.shares, 20)
    for trap in ("trap '' XFSZ", ":"):
        assert run("sh", "-c", f"{trap}; ulimit -f 8; oparchive --session-dir=s -o new/copy", status=None).returncode
        assert os.listdir() == ["s"]


def test_binaries_that_are_deleted_while_an_archive_is_written_are_left_out(programs):
    for name in ("one", "two"):
        shutil.copy(programs.shares, name)
    record("sh", "-c", "./one 30; ./two 30")
    pause_in_first_copy = "strace -o trace -e trace=sendfile -e inject=sendfile:delay_enter=3s:when=1".split()
    archiver = start(*pause_in_first_copy, "oparchive", "--session-dir=s", "-o", "copy")
    wait_until(lambda: Path("trace").exists() and "sendfile" in Path("trace").read_text())
    for name in ("one", "two"):
        os.unlink(name)
    assert "is left out: it was deleted" in finish(archiver)
    assert parse_folded(run("opreport", "--format=folded", "archive:copy").stdout) == stacks()


def test_a_recording_that_is_killed_before_its_first_samples_displaces_nothing(programs):
    record(programs.shares, 20)
    before = segments()
    operf = start_recording("cat", events="page-faults:1000000")
    wait_until(lambda: list(Path("s/samples").glob(".new-*/*.opal")))
    finish(operf, -signal.SIGKILL, signal.SIGKILL)
    assert segments() == before
