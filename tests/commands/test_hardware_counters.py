"""The commands on models of real PMUs, where each event counts one for each nanosecond; see programs/pmu.c."""
import json
import os

import pytest

from support.tools import CLOCK, PER_MS, about, needs_root, needs_x86_64, run, symbols

pytestmark = [needs_root, needs_x86_64, pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs two CPUs")]
MACHINES = ["intel", "intel-hybrid", "amd", "arm", "big-little", "apple"]
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
MILLISECOND = 1_000_000


@pytest.fixture
def on(programs):
    """Runs a command on a machine, which is its name after any options."""
    return lambda machine, *argv, **options: run(programs.pmu, *machine.split(), *argv, **options)


def ocount(events, *argv):
    return "ocount", "--json", *(["-e", events] if events else []), *argv


def counts(result):
    return json.loads(result.stdout)["counts"]


def on_both_cpus(programs, first, second):
    """A command that works so many milliseconds on each."""
    return "sh", "-c", f"taskset -c 0 {programs.shares} {first}; taskset -c 1 {programs.shares} {second}"


@pytest.mark.parametrize("machine", MACHINES)
def test_cycles_are_counted_by_default(on, programs, machine):
    [cycles] = counts(on(machine, *ocount(None, *on_both_cpus(programs, 60, 40))))
    assert (cycles["event"], cycles["count"], cycles["scaled"]) == ("cycles", about(100 * MILLISECOND, 0.2), False)


@pytest.mark.parametrize("machine, percent", [("intel", 50), ("amd", 62.5), ("arm", 75)])
def test_counts_that_take_turns_are_scaled_and_say_so(on, programs, machine, percent):
    clock, *others = counts(on(machine, *ocount("task-clock" + ",branches" * 8, programs.shares, 100)))
    for one in others:
        assert one["scaled"] and one["percent_counted"] == about(percent, 0.01)
        assert one["count"] == about(clock["count"], 0.02)


@pytest.mark.parametrize("target", [(), ("-C", 1)])
def test_turns_on_one_kind_of_core_are_scaled_for_its_time_alone(on, programs, target):
    events = "task-clock" + ",cpu_atom/event=1/" * 12
    work = on_both_cpus(programs, 150, 100)
    clock, *others = counts(on("intel-hybrid", "taskset", "-c", 0, *ocount(events, *target, *work)))
    for one in others:
        assert one["scaled"] and one["percent_counted"] == about(50, 0.01)
        assert one["count"] == about(clock["count"] if target else 100 * MILLISECOND, 0.15)


def test_time_on_another_kind_of_core_is_no_gap_in_any_interval(on, programs):
    work = on_both_cpus(programs, 150, 150)
    result = on("intel-hybrid", "taskset", "-c", 0, *ocount("cpu_atom/event=1/,cycles", "-i", 100, *work))
    intervals = [json.loads(line)["counts"] for line in result.stdout.splitlines()]
    assert all(one["percent_counted"] > 99 for interval in intervals for one in interval)
    assert sum(atom["count"] for atom, _ in intervals) == about(150 * MILLISECOND, 0.15)


def test_an_uncore_event_counts_once_for_its_package(on):
    memory = dict(env={**os.environ, "LIBPFM_FORCE_PMU": "snbep_unc_imc0"})
    for event in ("UNC_M_CAS_COUNT:RD", "power/event=2/"):
        result = on("intel", *ocount(event, "-s", "sleep", 0.2), **memory)
        assert counts(result)[0]["count"] == about(json.loads(result.stdout)["elapsed_ns"], 0.2)
        assert "ocount --system-wide" in on("intel", *ocount(event, "true"), status=125, **memory).stderr
        assert "add CPU 0" in on("intel", *ocount(event, "-C", 1, "true"), status=125, **memory).stderr


def test_a_group_that_cannot_have_its_counters_says_why(on, programs):
    result = on("intel", *ocount("{cycles,ref-cycles,ref-cycles}", "true"))
    assert "split the group" in result.stderr
    assert [one["state"] for one in counts(result)] == ["counted", "counted", "unsupported"]
    result = on("amd", *ocount("{cycles" + ",branches" * 5 + "}", programs.shares, 20))
    assert "nmi_watchdog=0" in result.stderr
    assert {one["state"] for one in counts(result)} == {"not counted"}


@pytest.mark.parametrize("release", ["3.10", "4.4"])
def test_an_old_kernel_counts_a_group_with_its_children(programs, release):
    work = ("sh", "-c", f"{programs.tasks} faults 5000; {programs.shares} 100")
    result = run(programs.refuse, release, *ocount("{page-faults,task-clock}", *work))
    faults, clock = (one["count"] for one in counts(result))
    assert faults == about(5200, 0.05) and 100 * MILLISECOND < clock < 200 * MILLISECOND


@pytest.mark.parametrize("target", [(), ("--system-wide",)])
def test_no_other_profiler_is_harmed_where_listeners_share_headers(programs, target):
    run(programs.refuse, "6.1", "operf", "-d", "s", "-e", CLOCK, *target, programs.shares, 200)
    assert symbols(f"image:{programs.shares}")["sixty"] >= 120 * PER_MS * 0.85
