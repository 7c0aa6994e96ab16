"""Go's stacks on AArch64, where neither the runtime nor the kernel keeps the chain of frames whole."""
import os
import re
from collections import Counter

from support.board import Board
from support.tools import SOURCES, run, share, stacks

MAIN = "switches;runtime.goexit;runtime.main;main.main;"
CUT = r"switches;\[cut\];"
IN_CLOCK = "runtime.(walltime|nanotime)"


def stacks_with(pattern, session):
    return Counter({stack: count for stack, count in stacks(session=session).items() if re.search(pattern, stack)})


def share_matching(counts, pattern):
    return share(counts, lambda stack: re.match(pattern, stack))


def test_stripped_go_keeps_its_callers_across_stacks_on_aarch64(programs):
    board = Board("arm64", programs, tools=["operf"])
    cross = {"GOARCH": "arm64", "CGO_ENABLED": "1", "CC": "aarch64-linux-gnu-gcc"}
    source = SOURCES / "switches.go"
    run("go", "build", "-ldflags=-s -w", "-o", "bin/switches", source, env=os.environ | cross, timeout=300)
    modes = {"plain": 2000, "callback": 300, "clock": 1000, "alternate": 1500, "collect": 1000}
    script = "".join(f"operf -g -e cpu-clock -d {mode} switches {mode} {time}\n" for mode, time in modes.items())
    board.run(script, "-i", "-c", "1")

    in_c = stacks_with("asmcgocall", "plain")
    assert share_matching(in_c, MAIN + "main.callPlain;main._Cfunc_plain;runtime.cgocall;runtime.asmcgocall") > 97
    assert share_matching(stacks_with("main.calledBack", "callback"), MAIN + "main.callBack;") > 97
    in_clock = stacks_with(IN_CLOCK, "clock")
    whole = f"{MAIN}main.readClock;time.Now;time.now;{IN_CLOCK}"
    assert share_matching(in_clock, whole) > 60
    assert share_matching(in_clock, f"{whole}|{CUT}|switches;runtime.m(start|call);") > 99

    # The other caller's frames lie in the same place for most of the time, but it reads the clock only once.
    in_clock = stacks_with(IN_CLOCK, "alternate")
    assert share_matching(in_clock, MAIN + "main.alternate;main.leaveFrames;") < 2
    assert share_matching(in_clock, MAIN + "main.alternate;main.readClock;") > 60

    marking = stacks_with(r"gcBgMarkWorker\.func", "collect")
    assert share_matching(marking, "switches;runtime.goexit;.*runtime.gcBgMarkWorker;runtime.systemstack;") > 90
    # Nothing tells for whom the allocator works there.
    assert share_matching(stacks_with("systemstack;runtime.(wbBufFlush|gcAssist)", "collect"), CUT) == 100
