"""Counters that only a guest has, and the daemon on a board."""
import json
import os
import shlex
import signal
from collections import Counter
from pathlib import Path

import pytest

from support.board import Board
from support.terminal import Terminal
from support.tools import about, document, report, rows, share, stacks, symbols, wait_until


def result(name):
    return json.loads(Path(name).read_text())


def counts(name):
    return {one["event"].rpartition("/")[2]: one for one in result(name)["counts"]}


@pytest.mark.parametrize("arch, model", [("armhf", "arm_ac15"), ("arm64", "arm_ac57")])
def test_cpu_cycles_through_libpfm4_and_multiplexing(programs, arch, model):
    board = Board(arch, programs, tools=("operf", "ocount", "ophelp"))
    board.install("shares")
    board.run(
        """
        operf -d s -e CPU_CYCLES:2000000 shares 2000
        ophelp --json >list; ophelp -e --json cpu_cycles L1D_CACHE_REFILL >codes
        ophelp -c arm/armv8-ca53 -e --json BRANCH_MISPRED >forced
        ocount --json -f alone -e '{cycles,task-clock}' shares 1000
        ocount --json -f crowded -e task-clock$(for i in $(seq 12); do printf ,cycles; done) shares 1000
    """
    )
    assert share(symbols("--root=sysroot", "lib-image:shares"), "sixty") == pytest.approx(60, abs=8)
    assert {"name": "CPU_CYCLES", "source": model}.items() <= next(
        one for one in result("list")["events"] if one["name"] == "CPU_CYCLES"
    ).items()
    assert [(one["type"], one["config"] & 0xFF) for one in result("codes") + result("forced")] == [
        (4, 0x11),
        (4, 3),
        (4, 0x10),
    ]
    assert counts("crowded")["cycles"]["scaled"] and not counts("alone")["cycles"]["scaled"]
    rates = [counts(name)["cycles"]["count"] / counts(name)["task-clock"]["count"] for name in ("alone", "crowded")]
    assert rates[1] == about(rates[0], 0.25) and result("alone")["ratios"]["GHz"] == about(rates[0], 0.01)


def test_sampled_cycles_add_up_for_short_tasks_and_in_turns(programs):
    """QEMU counts a cycle for each nanosecond, and the kernel's own driver schedules its seven counters."""
    board = Board("arm64", programs, tools=("operf", "ocount"))
    board.install("shares")
    board.install("shares", output="brief")
    board.run(
        """
        work='for i in $(seq 100); do brief 2; done; shares 400'
        ocount --json -f whole -e cycles sh -c "$work"
        operf -d short sh -c "$work"
        operf -d precise -g -e cycles:pp shares 1000
        ocount -f rivals -e cycles$(for i in $(seq 13); do printf ,cycles; done) operf -d turns -e cycles shares 2000
    """,
        *("-i", "-c", "1"),
    )

    def cycles(column, session):
        totals = Counter()
        for row in rows("-l", "--root=sysroot", session=session):
            totals[row[column]] += int(row["weight"])
        return totals

    short = cycles("application", "short")
    assert short.total() == about(counts("whole")["cycles"]["count"], 0.03)
    assert short["/tmp/shares"] == about(400e6, 0.05)
    precise = stacks("--root=sysroot", session="precise")
    assert share(precise, lambda stack: ";main;sixty" in stack) == pytest.approx(60, abs=3)
    assert cycles("application", "turns")["/tmp/shares"] == about(2000e6, 0.1)
    assert "multiplexed" in report(session="turns").stderr


def test_rdma_counters_are_fresh_whatever_the_lifespan(programs):
    Board("amd64", programs, tools=("operf", "ocount")).run(
        """
        lab rxe; lifespan=/sys/class/infiniband/rxe0/ports/1/hw_counters/lifespan; echo 10000 >$lifespan
        traffic='ibv_rc_pingpong -d rxe0 -g 1 -n 100 & sleep 1; ibv_rc_pingpong -d rxe0 -g 1 -n 100 127.0.0.1; wait'
        ocount --json -f cached --read=cached -e 'rdma/*/1/*' sh -c "$traffic"
        ocount --json -f fresh -e 'page-faults,rdma/rxe0/1/*_pkts,rdma/rxe0/1/rdma_sends' sh -c "$traffic"
        operf -d s -e cpu-clock --counters=rdma/rxe0/1/rdma_recvs sh -c "$traffic"
        cat $lifespan >lifespan; ocount --json -f gone -e rdma/rxe0/1/sent_pkts /usr/bin/rdma link delete rxe0
    """,
        *shlex.split("-p iproute2 -p ibverbs-utils -p ibverbs-providers"),
    )
    fresh, cached = counts("fresh"), counts("cached")["sent_pkts"]
    assert [fresh[name]["count"] for name in ("sent_pkts", "rcvd_pkts", "rdma_sends")] == [1000, 1000, 200]
    assert fresh["sent_pkts"]["max_age_ms"] == 0 and (cached["count"], cached["max_age_ms"]) == (0, 10000)
    assert sum(int(row["rdma/rxe0/1/rdma_recvs"]) for row in rows("--timeline")) == 200
    assert Path("lifespan").read_text() == "10000\n" and counts("gone")["sent_pkts"]["state"] == "gone"


def test_optop_follows_a_foreign_daemon_whose_clock_is_set_late(programs):
    board = Board("s390x", programs, tools=("oprofiled", "opcontrol"))
    for program in ("shares", "tasks"):
        board.install(program)
    guest = board.start(
        """
        now=$(date +%s); date -s @100; export HOME=/tmp
        opcontrol --start --session-dir=/mnt/s --flush-interval=500ms
        until [ -e seen-shares ]; do shares 1000; done
        date -s @$((now + $(date +%s) - 100))
        until [ -e seen-tasks ]; do tasks threads 500; done
        opcontrol --shutdown
    """
    )
    try:
        wait_until(lambda: Path("s/samples/current").exists(), 120)
        with Terminal("optop", "--session-dir=s", "--window=2s") as terminal:
            screen = terminal.wait_for("sixty")
            assert "(s390x)" in screen and "1970-01-01" in screen
            Path("seen-shares").touch()
            assert "1970" not in terminal.wait_for("old_thread", absent="sixty")
        Path("seen-tasks").touch()
        assert guest.wait(60) == 0
    finally:
        if guest.poll() is None:
            os.killpg(guest.pid, signal.SIGKILL)
    assert symbols("--since=10m") == symbols() and symbols()["sixty"] and document()["complete"]
