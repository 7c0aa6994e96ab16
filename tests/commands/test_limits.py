"""Input past a stated limit is refused with little memory and CPU time."""
import gzip
import os
import socket
from pathlib import Path

import pytest

from support.tools import import_folded, run, segments

HUGE = 1 << 36


def refusal(*argv, status=1, seconds=2):
    return run("prlimit", f"--as={256 << 20}", f"--cpu={seconds}", *argv, status=status).stderr


def write_huge(name, start):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(start)
    os.truncate(name, HUGE)


def test_a_segment():
    import_folded({"program;main": 1})
    os.truncate(segments()[0], HUGE)
    assert "at most 512" in refusal("opreport", "--session-dir=s")


def test_a_sample_file_of_oprofile():
    write_huge("s/samples/current/{root}/bin/a/{dep}/{root}/bin/a/TIMER.0.0.all.all.all", b"DAE\n")
    assert "too large" in refusal("opreport", "--session-dir=s")


@pytest.mark.parametrize("kind", ["folded", "pprof"])
def test_a_profile_to_import(kind):
    write_huge("profile", b"program;main 1\n" * 1000)
    assert "more than 1" in refusal("opimport", f"--from={kind}", "-o", "s", "profile") and not segments()


def test_a_small_file_that_unpacks_past_the_limit():
    Path("bomb.gz").write_bytes(gzip.compress(b"program;main 1\n" * (1 << 20)) * 1000)
    assert "more than 1" in refusal("opimport", "-o", "s", "bomb.gz", seconds=5) and not segments()


def test_the_daemons_settings(monkeypatch, here):
    monkeypatch.setenv("HOME", str(here))
    write_huge(".oprofile/daemonrc", b"CALLGRAPH=1\n")
    assert "larger than 64" in refusal("opcontrol", "--status")


def test_credentials():
    write_huge("secret", b"user:password\n")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "too large" in refusal(
            "opreport", f"--fleet=http://127.0.0.1:{unused.getsockname()[1]}", "--credentials=secret"
        )


def test_the_number_of_events():
    assert "limit is 24" in refusal("ocount", "-e", ",".join(["page-faults"] * 5000), "true", status=125)
