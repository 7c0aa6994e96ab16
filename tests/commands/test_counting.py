"""Work that a sampler would miss or miscount: bursts, privileges, the background, timers and lost records."""
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

from support.tools import (
    NOBODY,
    PARANOID,
    PER_MS,
    about,
    can_record,
    finish,
    needs_root,
    record,
    report,
    run,
    share,
    stacks,
    start,
    start_recording,
    symbols,
    tally,
    wait_until,
)

pytestmark = can_record
MILLISECONDS = "cpu-clock:1000000"
for_nobody = pytest.mark.skipif(PARANOID != 2, reason="needs kernel.perf_event_paranoid at 2")


def test_threads_that_end_together_keep_their_time(programs):
    used = int(record(programs.rhythms, "burst", 2000, events=MILLISECONDS).stdout)
    assert tally("application")[str(programs.rhythms)] + tally("application")["[unknown]"] == about(used, 0.05)


def test_short_threads_that_were_there_before_keep_their_time(programs):
    service = start(programs.rhythms, "burst", 1000, "wait")
    assert service.stdout.readline() == "ready\n"
    operf = start_recording("--pid", service.pid, events=MILLISECONDS)
    print(file=service.stdin, flush=True)
    used = int(service.stdout.readline())
    finish(operf, signal=signal.SIGINT)
    finish(service)
    assert tally("application")[str(programs.rhythms)] == about(used, 0.05)
    assert "tasks too short to be sampled" in report().stderr


@needs_root
@for_nobody
def test_an_ordinary_user_who_attaches_sees_how_much_was_in_the_kernel(programs):
    service = start("sh", "-c", f"read go; exec {programs.tasks} syscalls 60000", **NOBODY)
    operf = start_recording("--pid", service.pid, events=MILLISECONDS, **NOBODY)
    print(file=service.stdin, flush=True)
    time.sleep(1.3)
    service.send_signal(signal.SIGSTOP)
    used = int(Path(f"/proc/{service.pid}/schedstat").read_text().split()[0]) / 1e6
    finish(operf, signal=signal.SIGINT)
    finish(service, -signal.SIGKILL, signal.SIGKILL)
    assert symbols().total() == about(used, 0.04) and share(symbols(), "[unsampled]") > 50
    assert "time in the kernel, which this user could not sample" in report().stderr


@needs_root
def test_a_long_thread_is_never_called_too_short(programs):
    record("-F", 100000, programs.shares, 300, events=None)
    assert "too short" not in report().stderr


def test_an_exec_from_another_thread_invents_no_time(programs):
    record(programs.rhythms, "exec", 200, programs.shares, 200)
    assert symbols().total() == about(400 * PER_MS, 0.05)


@needs_root
def test_an_exec_from_another_thread_ends_that_threads_life(programs):
    record(programs.rhythms, "exec", 50, "sleep", 0.5, events="wall")
    assert symbols()["[unsampled]"] < 50_000


def test_a_delay_that_outlasts_the_command_is_named():
    assert "ended before --delay" in record("--delay=30", "true").stderr


def set_uid_copy(program, owner):
    path = Path(shutil.copy(program, "privileged")).resolve()
    os.chown(path, owner, owner)
    path.chmod(0o4755)
    if os.statvfs(path).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary directory is mounted nosuid")
    return path


@needs_root
def test_root_follows_a_set_uid_program(programs):
    program = set_uid_copy(programs.shares, 65534)
    record("sh", "-c", f"{programs.shares} 50; {program} 600; true")
    assert tally("application")[str(program)] == about(600 * PER_MS, 0.05)
    assert symbols(f"image:{program}")["thirty"] > 100 * PER_MS


@needs_root
@for_nobody
def test_a_set_uid_program_that_cannot_be_followed_is_named_with_its_time(programs):
    program = set_uid_copy(programs.shares, 65533)
    errors = record("sh", "-c", f"{programs.shares} 200; {program} 600; true", **NOBODY).stderr
    assert re.search("privileged is set-uid.*has no samples.*as root", errors)
    assert symbols()["[unsampled]"] == about(600 * PER_MS, 0.05)
    assert tally("application")["privileged"] == about(600 * PER_MS, 0.05)
    assert "such as set-uid ones" in report().stderr


def test_work_in_the_background_is_followed(programs):
    errors = record(programs.rhythms, "background", programs.shares, 500).stderr
    assert symbols()["sixty"] == about(300 * PER_MS) and "left" not in errors


@pytest.mark.parametrize("options, least, most", [((), 0, 5), (("--duration=1",), 1, 5)])
def test_an_idle_server_is_named_and_left_running(programs, options, least, most):
    began = time.monotonic()
    errors = record(*options, programs.rhythms, "background", "sleep", 60).stderr
    pid = int(re.search(r"left sleep \((\d+)\) running in the background.*--pid", errors)[1])
    os.kill(pid, signal.SIGKILL)
    assert least <= time.monotonic() - began < most


def test_attaching_to_a_parent_covers_the_children_that_it_has(programs):
    server = start("sh", "-c", f"sh -c 'echo ready; read go; {programs.shares} 300; echo done'; read end")
    assert server.stdout.readline() == "ready\n"
    operf = start_recording("--pid", server.pid)
    print(file=server.stdin, flush=True)
    assert server.stdout.readline() == "done\n"
    finish(operf, signal=signal.SIGINT)
    finish(server, 1)
    assert symbols()["sixty"] == about(180 * PER_MS)


@pytest.mark.parametrize("rate", [("-e", "cpu-clock", "-F", 1000), ("-e", "cpu-clock:2000000")])
def test_a_round_rate_does_not_fall_into_step_with_a_timer(programs, rate):
    record("-g", *rate, programs.rhythms, "tick", 1500, events=None)
    assert share(stacks(), lambda stack: "first_quarter" in stack) == pytest.approx(25, abs=7)


@needs_root
@pytest.mark.parametrize("buffer", [(), ("--unwind=fp", "--buffer-size=64K")])
def test_lost_records_cost_only_the_threads_that_they_concern(programs, buffer):
    operf = start_recording(*buffer, programs.rhythms, "sleeper", 1000, events="off-cpu")
    time.sleep(0.3)
    operf.send_signal(signal.SIGSTOP)
    time.sleep(0.2)
    operf.send_signal(signal.SIGCONT)
    assert "whose time counts as [lost]" in finish(operf)
    asleep = sum(count for stack, count in stacks("thread:sleeper").items() if "nanosleep" in stack)
    assert asleep == about(1e6, 0.05)


@needs_root
def test_waiting_time_is_right_in_a_time_namespace():
    if not Path("/proc/self/timens_offsets").exists():
        pytest.skip("needs time namespaces")
    run("unshare", "-fT", "--monotonic=1000", "--boottime=5000", "operf", "-d", "s", "-e", "off-cpu", "sleep", 1.2)
    assert sum(count for stack, count in stacks().items() if "nanosleep" in stack) == about(1.2e6, 0.05)


@needs_root
def test_off_cpu_is_refused_where_preemption_looks_like_blocking(programs):
    old = (programs.refuse, "4.4", "setarch", "--uname-2.6", "operf", "-d", "s", "-e")
    assert "use -e wall" in run(*old, "off-cpu", "true", status=125).stderr
    run(*old, "wall", "sleep", 0.2)
    assert stacks().total() > 0.2e6


@needs_root
def test_waits_that_begin_on_other_cpus_are_left_out(programs):
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("needs two CPUs")
    script = "import os, time\nfor cpu in 0, 1: os.sched_setaffinity(0, {cpu}); time.sleep(0.2 + 0.3 * cpu)"
    record("-C", 0, "python3", "-c", script, events="off-cpu")
    assert sum(count for stack, count in stacks().items() if "sleep" in stack) == about(0.2e6, 0.1)


@needs_root
def test_the_daemon_keeps_softirqs_that_land_on_an_idle_cpu(programs):
    if not {0, 1} <= os.sched_getaffinity(0) or not Path("/sys/class/net/lo/queues/rx-0/rps_cpus").exists():
        pytest.skip("needs two CPUs, and receive packet steering")
    daemon = start("oprofiled", "--foreground", "--session-dir=s", "--event=cpu-clock:100000", "--callgraph")
    wait_until(lambda: run("opcontrol", "--session-dir=s", "--dump", status=None).returncode == 0)
    steer = "mount -t sysfs none /sys; ip link set lo up; echo 2 >/sys/class/net/lo/queues/rx-0/rps_cpus"
    run("unshare", "-nm", "sh", "-ec", f"{steer}; taskset -c 0 {programs.waits} packets 10000")
    finish(daemon, signal=signal.SIGTERM)
    assert "[idle]" not in tally("application")
    assert any(stack.startswith("[interrupts];") and "net_rx_action" in stack for stack in stacks())
