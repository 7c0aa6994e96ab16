"""opimport on perf.data."""
import csv
import re
from collections import Counter
from pathlib import Path

import pytest

from support import perf_data
from support.perf_data import PerfData
from support.tools import (
    SHARED,
    build_id,
    document,
    needs_root,
    needs_shared,
    report,
    rows,
    run,
    segments,
    share,
    stacks,
    symbols,
    tally,
)


@needs_shared
@pytest.mark.parametrize("name", sorted(path.name for path in SHARED.glob("perf-data/*.data")))
def test_public_recordings_give_their_tables(name):
    path = SHARED / "perf-data" / name
    run("opimport", "-o", "s", path)
    ours, theirs = Counter(), Counter()
    for row in rows():
        ours[row["event"].split(":")[0], row["image"]] += int(row["samples"])
    for row in csv.DictReader(path.with_suffix(".tsv").open(), delimiter="\t"):
        # perf fails to place simpleperf's kernel samples.
        image = row["dso"].replace("[unknown]", "[kernel.kallsyms]") if "simpleperf" in path.name else row["dso"]
        theirs[row["event"].split(":")[0], image] += int(row["samples"])
    assert ours == theirs


def perf_record(*argv, output="perf.data"):
    return ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-c", "500000", "-o", output, *map(str, argv)]


@needs_root
@pytest.mark.parametrize("flags", [["-g"], ["--call-graph=dwarf"], ["--call-graph=dwarf", "-z"], ["-g", "-B"]], ids=str)
def test_fresh_recordings_give_the_stacks_of_perf_script(programs, flags):
    program = programs.build("stacks", "-fno-omit-frame-pointer")
    run(*perf_record(*flags, "sh", "-c", f"{program} mutual 200 4; {programs.tasks} syscalls 100"))
    run("opimport", "-o", "s", "perf.data")
    theirs, leaves = Counter(), Counter()
    for block in run("perf", "script", "-F", "ip,sym,dso", "--no-inline").stdout.strip().split("\n\n"):
        frames = [line.split(maxsplit=2)[1:] for line in block.strip().splitlines()]
        names = [name for name, _ in frames][::-1]
        if frames and "kallsyms" in frames[0][1]:
            leaves[frames[0][0]] += 1
        if names[-1:] == ["leaf"] and "main" in names:
            theirs[";".join(names[names.index("main") :])] += 1
    ours = Counter()
    for stack, count in stacks("-i", "leaf").items():
        ours[stack[stack.find(";main;") + 1 :]] += count
    assert theirs.total() > 300 and not theirs - ours and ours.total() <= theirs.total() + 2
    kernel = symbols("lib-image:[kernel.kallsyms]")
    assert (
        kernel.total() == leaves.total() and (kernel - leaves).total() < kernel.total() / 10
    )  # some functions have two names


@needs_root
def test_a_pipe_with_two_events(programs):
    command = " ".join(perf_record("-e", "page-faults/period=10/", "-z", programs.tasks, "faults", 20000, output="-"))
    run("sh", "-c", f"{command} | opimport -o s -")
    assert symbols("event:page-faults/period=10/")["touch_pages"] == pytest.approx(2000, abs=3)
    assert len(segments()) == 2


@needs_root
def test_a_file_whose_perf_was_killed(programs):
    run(*perf_record("-m", 2, "sh", "-c", f"{programs.shares} 600; kill -9 $PPID"), status=-9)
    assert "perf was killed" in run("opimport", "-o", "s", "perf.data").stderr
    assert share(symbols(), "sixty") > 50


def made_up(programs, **options):
    """A recording of `shares` at 0x10000, and the addresses of its functions."""
    data = PerfData(**options)
    data.execute("shares")
    data.map(0x10000, 0x10000, 0, "/target/shares", build_id(programs.shares))
    table = [line.split() for line in run("nm", "--defined-only", programs.shares).stdout.splitlines()]
    return data, {name: 0x10004 + int(address, 16) for address, _, name in table}


def load(programs, content, *argv, **options):
    Path("made.data").write_bytes(content)
    return run("opimport", "--output=s", f"--image-path={programs.shares.parent}", *argv, "made.data", **options)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("form", ["file", "piped"])
@pytest.mark.parametrize("packing, attr_size", [(None, 64), (81, 96), (83, 200)])
def test_any_byte_order_form_packing_and_attribute_size(programs, order, form, packing, attr_size):
    data, at = made_up(programs, order=order, attr_size=attr_size, fields=perf_data.CHAIN | perf_data.CPU)
    for cpu, name in enumerate(["sixty", "sixty", "thirty"]):
        data.sample(at[name], data.chain([perf_data.USER_CONTEXT, at[name], at["main"]]), cpu=cpu)
    data.records.reverse()
    if packing:
        data.compress(packing)
    load(programs, getattr(data, form)(), "--separate-cpu")
    assert stacks() == {"shares;main;sixty": 2, "shares;main;thirty": 1} and set(tally("cpu")) == {"0", "1", "2"}


def test_deferred_chains_join_their_samples(programs):
    data, at = made_up(programs, fields=perf_data.CHAIN)
    for cookie in (5, 5, 6):
        data.sample(at["ten"], data.chain([perf_data.DEFERRED_CONTEXT, cookie]))
    data.add(22, data.pack("Q", 5) + data.chain([at["ten"], at["main"]]))
    load(programs, data.file())
    assert stacks() == {"shares;main;ten": 2, "shares;[cut];ten": 1}


def test_losses_carry_over_and_root_finds_binaries(programs):
    data, at = made_up(programs)
    data.sample(at["ten"])
    data.add(2, data.pack("QQ", 0, 41))
    Path("made.data").write_bytes(data.file())
    Path("board/target").mkdir(parents=True)
    Path("board/target/shares").write_bytes(programs.shares.read_bytes())
    run("opimport", "-o", "s", "--root=board", "made.data")
    assert symbols() == {"ten": 1} and document()["events"][0]["lost_buffer_full"] == 41


def test_malformed_files_are_refused_with_the_place_and_leave_nothing(programs):
    data, at = made_up(programs)
    data.sample(at["ten"])
    good = data.file()
    data.records.append(data.pack("IHH", 9, 0, 4))
    for content, message in (
        (b"", "is empty"),
        (b"\x01text" * 99, "is not perf.data"),
        (good[:150], r"at byte \d+"),
        (data.file(), r"claims to have 4 bytes, at byte \d+"),
    ):
        assert re.search(f"made.data: .*{message}", load(programs, content, status=1).stderr)
        report(status=1)
    load(programs, good)
    assert "holds a session already" in load(programs, good, status=1).stderr
    assert symbols() == {"ten": 1} and Path("made.data").read_bytes() == good
