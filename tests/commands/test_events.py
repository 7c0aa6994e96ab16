"""The event grammar, ophelp, ocount, counter sets and waiting time."""
import json
import os
import re
import signal
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.tools import (
    NOBODY,
    PARANOID,
    about,
    can_record,
    document,
    finish,
    needs_root,
    needs_x86_64,
    record,
    report,
    rows,
    run,
    share,
    stacks,
    start,
    symbols,
    two_cpus,
)

pytestmark = can_record
kernel_is_hidden = pytest.mark.skipif(PARANOID != 2, reason="needs perf_event_paranoid at 2")
OWN_NETWORK = ("unshare", "--net", "sh", "-ec", 'ip link set lo up; "$@"', "sh")


def counts(events, *argv, before=(), **options):
    run(*before, "ocount", "-b", "-f", "counts", "-e", events, *argv, **options)
    lines = [line.rsplit(",", 2) for line in Path("counts").read_text().splitlines()]
    return {name: int(count) if count.isdigit() else count for name, count, _ in lines}


def encoding(*argv, **options):
    return json.loads(run("ophelp", "--check-events", "--json", *argv, **options).stdout)


def has_cycles():
    return run("ocount", "-e", "cycles", "true", status=None).returncode == 0


def test_known_page_faults_and_agreement_with_perf(programs):
    idle, busy = (counts("Page-Faults:u,minor-faults:0:0:1", programs.tasks, "faults", pages) for pages in (0, 5000))
    assert busy["Page-Faults:u"] - idle["Page-Faults:u"] == pytest.approx(5000, abs=10)
    perf = run("perf", "stat", "-x,", "-e", "page-faults:u", programs.tasks, "faults", 5000).stderr
    assert busy["minor-faults:0:0:1"] == pytest.approx(int(perf.split(",")[0]), abs=10)


@needs_root
def test_system_calls_through_a_tracepoint(programs):
    mounts = Path("/proc/mounts").read_text()
    assert counts("SYSCALLS:Sys_Enter_GetPpid", programs.waits, "calls", 777) == {"SYSCALLS:Sys_Enter_GetPpid": 777}
    record(programs.waits, "calls", 777, events="syscalls:sys_enter_getppid")
    assert symbols().total() == 777 and Path("/proc/mounts").read_text().count("tracefs") == mounts.count("tracefs")
    assert "syscalls:sys_enter_getppid" in run("ocount", "-e", "syscalls:sys_enter_getpppid", "true", status=125).stderr


@needs_root
@pytest.mark.parametrize("point", ["hardware", "cached"])
def test_loopback_packets_in_a_namespace(programs, point):
    found = counts(
        "page-faults,net/L*/?x_packets", f"--read={point}", programs.waits, "packets", 321, before=OWN_NETWORK
    )
    assert found.pop("page-faults") > 10 and found == {"net/lo/rx_packets": 321, "net/lo/tx_packets": 321}
    script = f"{programs.waits} packets 40; {programs.shares} 300; {programs.waits} packets 2"
    run(
        *OWN_NETWORK,
        "operf",
        "-d",
        "s",
        "--flush-interval=50ms",
        f"--read={point}",
        "--counters=net/lo/tx_packets,faults",
        "sh",
        "-c",
        script,
    )
    packets = [int(row["net/lo/tx_packets"]) for row in rows("--timeline")]
    assert sum(packets) == 42 and packets[-1] == 2 and "net/lo/tx_packets" in report("--timeline").stdout


@needs_root
def test_a_device_that_goes_or_is_replaced_gives_no_difference():
    setup = (
        "unshare",
        "--net",
        "sh",
        "-ec",
        'ip link add name a type veth peer name b; ip link add name c type veth peer name d; "$@"',
        "sh",
    )
    change = "ip link del dev a; ip link del dev c; ip link add name c type veth peer name d"
    found = counts("net/[ac]/tx_bytes,net/lo/tx_bytes", "sh", "-c", change, before=setup)
    assert found == {"net/a/tx_bytes": "<gone>", "net/c/tx_bytes": "<reset>", "net/lo/tx_bytes": 0}
    assert "did you mean net/lo/rx_packets" in run("ocount", "-e", "net/lo/rx_pakets", "true", status=125).stderr
    assert "--counters" in record("true", events="net/lo/rx_packets", status=125).stderr


def test_the_layouts_status_and_ratios(programs):
    text = run(
        "ocount", "--verbose", "-e", "{task-clock,page-faults}", "sh", "-c", f"{programs.shares} 100; exit 7", status=7
    ).stdout
    assert re.match(
        r"\nEvents were actively counted for \d+ nanoseconds.\nEvent counts \(actual\) for sh:\n"
        r"\tEvent {21}Count {20}% time counted\n\ttask-clock {16}\d{3},\d{3},\d{3} {14}100.00\n"
        r".*\nRatios:\n\t[01].\d+ CPUs used",
        text,
    )
    result = json.loads(run("ocount", "--json", "--repeat=4", "-e", "task-clock", programs.shares, 20).stdout)
    assert result["runs"] == 4 and 19e6 < result["counts"][0]["count"] < 60e6 and result["counts"][0]["stddev"] > 0
    assert re.search(r"the mean of 2 runs.*\+- \d", run("ocount", "--repeat=2", "true").stdout, re.S)
    assert "check its name" in run("ocount", "no-such-program", status=125).stderr
    assert "more than one target" in run("ocount", "-s", "-p", "1", status=125).stderr


def test_without_counters_nothing_is_zero_or_substituted():
    if has_cycles():
        pytest.skip("this machine has counters")
    result = run("ocount", "true")
    assert "\tcpu-clock" in result.stdout and "no cycle counter" in result.stderr
    assert counts("instructions,task-clock", "true")["instructions"] == "<unsupported>"
    assert "no counter" in run("ocount", "-e", "CPU_CLK_UNHALTED", "true", status=125).stderr
    unknown_cpu = dict(env={**os.environ, "LIBPFM_FORCE_PMU": "none"})
    names = {event["name"] for event in json.loads(run("ophelp", "--json", **unknown_cpu).stdout)["events"]}
    assert "cpu-clock" in names and "cycles" not in names and counts("faults", "true", **unknown_cpu)["faults"] > 0
    assert run("ophelp", "--get-default-event").stdout.startswith("cpu-clock:1003009:0:")


def test_running_processes_and_threads_in_intervals(programs):
    busy = start(programs.tasks, "threads", 600000)
    try:
        time.sleep(0.1)
        tids = sorted(os.listdir(f"/proc/{busy.pid}/task"))
        lines = run(
            "ocount", "-b", "-t", "-i", "100:2", "-e", "task-clock", "--process-list", busy.pid
        ).stdout.splitlines()
        assert [line.split(",")[0] for line in lines] == ["timestamp", *sorted(tids, key=int)] * 2
        assert all(1e6 < int(line.split(",")[2]) < 1e9 for line in lines if "clock" in line)
        text = run(
            "ocount", "--separate-thread", "--time-interval=100:1", "-e", "task-clock", "--thread-list", tids[1]
        ).stdout
        assert "Current time (seconds since epoch): " in text and f" {tids[1]} " in text and f" {tids[0]} " not in text
        counter = start("ocount", "-e", "task-clock", "-p", busy.pid)
        counter.stderr.readline()
    finally:
        busy.kill()
    assert "task-clock" in counter.communicate(timeout=30)[0]


@needs_root
@two_cpus
def test_cpus(programs):
    work = ("taskset", "-c", 1, programs.tasks, "faults", 50000)
    found = counts("page-faults", "--system-wide", "--separate-cpu", *work)
    assert (
        found["1,page-faults"] >= 50000 > found["0,page-faults"]
        and counts("faults", "--cpu-list=0", *work)["faults"] < 50000
    )
    counter = start("ocount", "-s", "-e", "cpu-clock")
    counter.stderr.readline()
    counter.send_signal(signal.SIGINT)
    assert "for the whole system" in counter.communicate(timeout=30)[0] and counter.returncode == 0


@kernel_is_hidden
def test_what_happens_in_the_kernel_is_an_error_for_an_ordinary_user():
    for command in (
        ("operf", "-e", "off-cpu"),
        ("operf", "-e", "wall"),
        ("operf", "-e", "cs:1"),
        ("ocount", "-e", "cs"),
    ):
        assert "run as root" in run(*command, "true", status=125, **NOBODY).stderr
    assert "user space only" in run("ocount", "-e", "faults", "true", **NOBODY).stderr


def test_the_grammar_and_suggestions(programs):
    assert [(one["type"], one["config"], one["user"]) for one in encoding("FAULTS:u,software/config=5/u")] == [
        (1, 2, True),
        (1, 5, True),
    ]
    assert (
        not encoding("-i", "page-faults:0:0:1")[0]["kernel"]
        and run("ophelp", "-e", "--callgraph=8", "faults:9", "cpu-clock").stdout == "0 1\n"
    )
    assert "too many fields" in run("ophelp", "-e", "--ignore-count", "faults:9:0:1:1", status=1).stderr
    for command in (("operf", "-e"), ("ocount", "-e"), ("ophelp",)):
        assert "did you mean context-switches" in run(*command, "contxt-swiches", "true", status=None).stderr
    record(programs.tasks, "faults", 1000, events="software/config=2/:10:u")
    assert symbols()["touch_pages"] == pytest.approx(100, abs=2) and document()["events"][0]["modes"] == "user"


@needs_x86_64
@pytest.mark.parametrize(
    "cpu, event, config",
    [
        ("i386/skylake", "inst_retired:2000003:any_p", 0xC0),
        ("67", "L2_RQSTS:1000:0x3f", 0x3F24),
        ("icx", "BR_MISP_RETIRED:ALL_BRANCHES:pp", 0xC5),
        ("snb", "UOPS_ISSUED:ANY:c=1:i=1", 0x180010E),
        ("x86-64/family10", "DATA_CACHE_MISSES:500", 0x41),
        ("x86-64/family10", "CPU_CLK_UNHALTED:100000:0:1:1", 0x76),
        ("amd64_fam19h_zen3", "RETIRED_INSTRUCTIONS:u", 0xC0),
        ("skl", "r1a8", 0x1A8),
    ],
)
def test_encodings_of_other_cpus(cpu, event, config):
    (code,) = encoding(f"--cpu-type={cpu}", event)
    assert (code["type"], code["config"] & ~0x530000, code["precision"]) == (4, config, 2 if ":pp" in event else 0)


@needs_x86_64
def test_oprofiles_questions_and_layouts():
    def ask(*argv, **options):
        return run("ophelp", "-c", "i386/haswell", *argv, **options)

    assert ask("--get-cpu-type").stdout == "Intel Haswell\n" and ask("L2_RQSTS").stdout == "36\n"
    assert ask("--unit-mask", "LONGEST_LAT_CACHE").stdout == "0\n" and ask("-u", "UOPS_ISSUED").stdout == "1\n"
    assert int(ask("--extra-mask", "UOPS_ISSUED:1000:STALL_CYCLES").stdout) == 0x1800000
    assert re.search(
        r"\nL2_RQSTS: \(counter: all\)\n\t.*\(min count: 1\)\n\tUnit masks \(default 0xff\)\n\t-{10}\n\t0x",
        ask().stdout,
    )
    found = ElementTree.fromstring(ask("--xml", "--search=l2_rqsts").stdout)
    assert [event.get("event_name") for event in found.findall("event")] == ["L2_RQSTS"] and found.findall(
        ".//unit_mask"
    )
    assert "its unit masks are" in ask("-e", "L2_RQSTS:1000:NOPE", status=1).stderr
    assert "skl" in run("ophelp", "-c", "z80", status=1).stderr


def test_diagnose_names_what_is_missing_and_changes_nothing(programs):
    def findings(*argv, **options):
        return {one["subject"]: one for one in json.loads(run(*argv, "--diagnose", "--json", **options).stdout)}

    assert findings("ophelp")["own programs"]["level"] == "ok" and not os.listdir()
    assert "seccomp" in findings(programs.refuse, "perf", "ophelp", status=1)["own programs"]["detail"]
    assert (
        "missing  session directory" in run("ophelp", "--diagnose", "--session-dir=/usr/x/y", status=1, **NOBODY).stdout
    )
    if PARANOID == 2:
        assert "perf_event_paranoid=0" in findings("ophelp", **NOBODY)["whole system"]["detail"]


@needs_root
@two_cpus
def test_hybrid_cpus(programs):
    """Two kinds of core whose event `ticks` is really the kernel's clock."""
    for cpu, name in enumerate(["cpu_core", "cpu_atom"]):
        files = {
            "type": 1,
            "cpus": cpu,
            "format/event": "config:0-7",
            "events/ticks": "event=0",
            f"events/only{cpu}": "event=2",
        }
        for file, text in files.items():
            Path("pmus", name, file).parent.mkdir(parents=True, exist_ok=True)
            Path("pmus", name, file).write_text(f"{text}\n")
    hybrid = ("unshare", "--mount", "sh", "-ec", 'mount --bind pmus /sys/bus/event_source/devices; "$@"', "sh")
    work = ("sh", "-c", f"taskset -c 0 {programs.shares} 300; taskset -c 1 {programs.tasks} threads 100")
    run(*hybrid, "operf", "-d", "s", "-g", "-e", "ticks:250000", *work)
    assert symbols("core:cpu_core")["sixty"] == about(720) and "sixty" not in symbols("core:cpu_atom")
    assert symbols("core:cpu_atom")["old_thread"] == about(400) and stacks().total() == symbols().total()
    assert counts("ticks", "taskset", "-c", "0,1", *work, before=hybrid)["ticks"] == about(500e6, 0.2)
    assert "leaves out CPU 1" in run(*hybrid, "operf", "-d", "s", "-e", "only0:100", "true").stderr
    codes = (
        json.loads(run(*hybrid, "ophelp", "-c", "skl", "-e", "--json", "cycles").stdout)
        if os.uname().machine == "x86_64"
        else None
    )
    assert not codes or [(one["core_type"], one["cpus"], one["config"]) for one in codes] == [
        ("cpu_atom", [1], 1 << 32),
        ("cpu_core", [0], 1 << 32),
    ]


def microseconds_in(function):
    return sum(count for stack, count in stacks().items() if f";{function}" in stack)


@needs_root
@pytest.mark.parametrize("options", [("-g",), ("--unwind=fp", "-s")])
def test_two_sleeps_of_different_lengths(programs, options):
    took = [
        1000 * float(line)
        for line in record(
            *options, "--flush-interval=100ms", programs.waits, "sleeps", 150, events="off-cpu"
        ).stdout.split()
    ]
    assert stacks("process:waits").total() == pytest.approx(took[0] + took[2], rel=0.05, abs=30000)
    if options == ("-g",):
        assert [microseconds_in(name) for name in ("short_sleep", "long_sleep")] == about([took[0], took[2]], 0.05)
        assert microseconds_in("busy") < 10000 and "each sample is 1000 ns" in report().stdout
        assert len([row for row in rows("--timeline") if int(row["samples"])]) >= 5


@needs_root
def test_wall_has_running_and_waiting(programs):
    took = [1000 * float(line) for line in record(programs.waits, "sleeps", 150, events="wall").stdout.split()]
    assert [microseconds_in(name) for name in ("short_sleep", "busy", "long_sleep")] == about(took, 0.1)


@needs_root
def test_many_short_waits_and_a_thread_that_was_blocked_already(programs):
    record("--unwind=fp", programs.waits, "ping-pong", 20000, events="off-cpu")
    assert (
        share(stacks(), lambda stack: "unix_stream" in stack) > 90
        and document()["events"][0]["lost_buffer_full"] < 4000
    )
    sleeper = start("sleep", 60)
    time.sleep(0.1)
    record("--pid", sleeper.pid, "--duration=0.3", events="off-cpu:1000000")
    finish(sleeper, -signal.SIGKILL, signal.SIGKILL)
    assert 290 <= stacks()["sleep;[already waiting]"] < 2000
