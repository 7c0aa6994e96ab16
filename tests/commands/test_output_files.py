"""A file that a command writes appears whole, or not at all."""
import os
import signal
from pathlib import Path

import pytest

from support.tools import NOBODY, import_folded, needs_root, report, run, start

WRITE = "opreport --session-dir=s --format=folded -o"


@pytest.fixture(autouse=True)
def folded():
    import_folded({f"program;main;function{number}": number for number in range(1, 5000)})
    Path("out").mkdir()
    return report("--format=folded").stdout


def shell(script, **options):
    return run("sh", "-ec", script, **options)


def looks():
    return {path: (path.lstat().st_mode, path.lstat().st_uid, path.lstat().st_nlink) for path in Path("out").iterdir()}


@pytest.mark.parametrize(
    "prepare, writer",
    [
        ("chmod 640 out/file", {}),
        ("mv out/file out/real; ln -s real out/file", {}),
        ("ln out/file out/twin", {}),
        pytest.param("chown 65534 out/file", {}, marks=needs_root),
        pytest.param("chmod 666 out/file", NOBODY, marks=needs_root, id="closed directory"),
        pytest.param("chmod 666 out/file; chmod 1777 out", NOBODY, marks=needs_root, id="another user's"),
    ],
)
def test_a_file_changes_only_by_a_whole_result_and_keeps_its_looks(folded, prepare, writer):
    shell(f"echo old >out/file; {prepare}")
    before = looks()
    assert "File too large" in shell(f"trap '' XFSZ; ulimit -f 8; {WRITE} out/file", status=1, **writer).stderr
    assert looks() == before and {path.read_text() for path in before} == {"old\n"}
    shell(f"{WRITE} out/file", **writer)
    assert looks() == before and {path.read_text() for path in before} == {folded}
    Path("out/file").write_text(folded * 2)
    shell(f"{WRITE} out/file", **writer)
    assert Path("out/file").read_text() == folded


def test_a_signal_leaves_no_file():
    shell(f"ulimit -c 0; ulimit -f 8; exec {WRITE} out/file", status=-signal.SIGXFSZ)
    assert not os.listdir("out")


def test_pipes_descriptors_and_links_to_new_files_are_written_through(folded):
    assert shell(f"{WRITE} /dev/stdout").stdout == folded
    shell(f"(echo first; {WRITE} /dev/stdout) >>out/log; ln -s new out/link; {WRITE} out/link; mkfifo out/fifo")
    assert Path("out/log").read_text() == "first\n" + folded and Path("out/new").read_text() == folded
    writer = start(*WRITE.split(), "out/fifo")
    assert Path("out/fifo").read_text() == folded and writer.wait() == 0 and Path("out/fifo").is_fifo()


@needs_root
def test_a_file_that_is_a_mount_point(folded):
    run("unshare", "--mount", "sh", "-ec", f"touch host out/file; mount --bind host out/file; {WRITE} out/file")
    assert Path("host").read_text() == folded and os.listdir("out") == ["file"]


def test_a_read_only_file_is_not_replaced():
    shell("echo old >out/file; chmod 444 out/file; chmod 777 out")
    assert "Permission denied" in shell(f"{WRITE} out/file", status=1, **NOBODY).stderr
    assert Path("out/file").read_text() == "old\n"
