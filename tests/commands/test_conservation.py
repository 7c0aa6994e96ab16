"""Samples and stated losses add up to the kernel's own account, whatever is recorded and by whom."""
import os
import signal
import time
from contextlib import contextmanager

import pytest

from support.tools import NOBODY, PARANOID, can_record, document, finish, needs_root, rows, run, start, start_recording

pytestmark = can_record

ordinary = pytest.mark.skipif(PARANOID > 2, reason="only root may record")
PAUSE = 0.3


class Outcome:
    def __init__(self, workload):
        self.lives = {}
        while (words := workload.stdout.readline().split())[0] == "life":
            self.lives[words[1]] = (int(words[2]), int(words[3]))
        self.cpu_ms = float(words[1])


def pause(pid):
    time.sleep(0.1)
    os.kill(pid, signal.SIGSTOP)
    time.sleep(PAUSE)
    os.kill(pid, signal.SIGCONT)


@contextmanager
def daemon(events):
    oprofiled = start("oprofiled", "--foreground", "--session-dir=s", f"--event={events}")
    try:
        while run("opcontrol", "--session-dir=s", "--dump", status=None).returncode != 0:
            assert oprofiled.poll() is None, oprofiled.stderr.read()
        yield oprofiled
    finally:
        finish(oprofiled, signal=signal.SIGTERM)


@contextmanager
def operf(*argv, **options):
    recording = start_recording(*argv, **options)
    yield recording
    finish(recording, signal=signal.SIGINT)


def record_mix(mix, seed, target, events, *options, pauses=False, user={}):
    if target == "command":
        recording = start_recording(*options, mix, seed, events=events, **user)
        if pauses:
            pause(recording.pid)
        outcome = Outcome(recording)
        finish(recording)
        return outcome
    workload = start(mix, seed, "wait", **user)
    assert workload.stdout.readline() == "ready\n"
    scope = ["--pid", workload.pid] if target == "pid" else ["--system-wide"]
    with daemon(events) if target == "daemon" else operf(*options, *scope, events=events, **user) as collector:
        print(file=workload.stdin, flush=True)
        if pauses:
            pause(collector.pid)
        outcome = Outcome(workload)
    finish(workload)
    return outcome


@pytest.mark.parametrize(
    "seed, target, as_nobody, pauses",
    [
        (1, "command", False, False),
        (2, "command", False, True),
        pytest.param(3, "command", True, False, marks=ordinary),
        pytest.param(4, "command", True, True, marks=ordinary),
        (5, "pid", False, False),
        (6, "pid", False, True),
        pytest.param(7, "pid", True, False, marks=ordinary),
        pytest.param(8, "pid", True, True, marks=ordinary),
    ],
)
def test_samples_and_losses_equal_the_cpu_time(programs, seed, target, as_nobody, pauses):
    options = ["--buffer-size=4K"] if pauses else []
    outcome = record_mix(
        programs.mix, seed, target, "cpu-clock:1000000", *options, pauses=pauses, user=NOBODY if as_nobody else {}
    )
    event = document()["events"][0]
    assert event["samples"] + event["lost_buffer_full"] == pytest.approx(outcome.cpu_ms, rel=0.03)


@needs_root
@pytest.mark.parametrize("seed, target, pauses", [(9, "system", False), (10, "system", True), (11, "daemon", True)])
def test_a_program_has_its_cpu_time_in_a_profile_of_the_whole_system(programs, seed, target, pauses):
    outcome = record_mix(programs.mix, seed, target, "cpu-clock:250000", pauses=pauses)
    own = sum(int(row["samples"]) for row in rows() if row["application"] == str(programs.mix))
    # What was lost, or has no known program, may have been anyone's.
    doubtful = document()["events"][0]["lost_buffer_full"]
    doubtful += sum(int(row["samples"]) for row in rows() if row["application"] in ("[unknown]", "[exiting]"))
    assert own / 4 <= 1.03 * outcome.cpu_ms and (own + doubtful) / 4 >= 0.97 * outcome.cpu_ms


@needs_root
@pytest.mark.parametrize(
    "seed, target, pauses",
    [(12, "command", False), (13, "command", True), (14, "pid", False), (15, "system", True), (16, "daemon", False)],
)
def test_wall_equals_each_threads_life(programs, seed, target, pauses):
    outcome = record_mix(programs.mix, seed, target, "wall", pauses=pauses)
    for tid, (least, most) in outcome.lives.items():
        assert 0.98 * least <= sum(int(row["samples"]) for row in rows(f"tid:{tid}")) <= 1.02 * most
