"""Damage to a daemon's profile costs the block that it is in, in every view."""
import random
import shutil
import struct

from support.segment import Column
from support.tools import document, needs_root, report, rows, run, segments, stacks, symbols, wait_until

pytestmark = needs_root
SETTINGS = ["--session-dir=s", "-F", 500, "-c", "--flush-interval=10ms", "--counters=context-switches"]


def blocks(path):
    """The start, end, samples and first counter of each part of a segment."""
    data, parts = path.read_bytes(), [(0, 36, 0, 0)]
    while (begin := parts[-1][1]) < len(data):
        end = begin + 16 + struct.unpack_from("<I", data, begin + 4)[0]
        payload = Column(data[begin + 16 : end])
        if payload.number() // 2 == 2:
            parts.append((begin, end, 0, 0))
            continue
        head = payload.columns()[0]
        place = [head.number() for _ in range(14)]
        for _ in range(head.number()):  # the statistics
            head.number()
        assert head.number() == 1
        parts.append((begin, end, place[4], head.number() - 1))
    return parts


def run_daemon(program):
    """Until it has merged something new."""
    earlier = set(segments())

    def has_merged():
        run(program, 100)
        return any(".m" in path.name for path in set(segments()) - earlier)

    run("opcontrol", "--start", "--max-size=256K", f"--image={program}", *SETTINGS)
    try:
        wait_until(has_merged, 90)
    finally:
        run("opcontrol", "--shutdown", "--session-dir=s")


def totals(*argv):
    lines = rows("--timeline", *argv)
    return sum(int(line["samples"]) for line in lines), sum(int(line["context-switches"]) for line in lines)


def test_a_damaged_byte_costs_its_block_in_every_view_and_after_a_restart(programs, here, monkeypatch):
    monkeypatch.setenv("HOME", str(here))
    program = programs.shares
    run_daemon(program)
    samples, switches = totals()
    times = [float(line["time"]) for line in rows("--timeline")]
    merged = next(path for path in segments() if ".m" in path.name)
    plain = [path for path in segments() if ".m" not in path.name]
    chance = random.Random(14)
    # A header, two runs' blocks and two slices, of which one is merged.
    for path, index in ((plain[0], 0), (plain[2], 1), (merged, 1), (plain[3], 2), (merged, 2)):
        begin, end, lost_samples, lost_switches = blocks(path)[index]
        data = bytearray(path.read_bytes())
        before = stacks()
        for at in chance.sample(range(begin + 16, end), 2 if index == 2 else 1):
            assert stacks() == before  # one wrong byte is put right
            data[at] ^= chance.randrange(1, 256)
            path.write_bytes(data)
        samples, switches = samples - lost_samples, switches - lost_switches

        assert totals() == (samples, switches)
        assert symbols().total() == stacks().total() == samples and "dropped" not in report().stderr
        moment = times[len(times) * 3 // 4]
        assert totals(f"--until=@{moment}")[0] + totals(f"--since=@{moment}")[0] == samples
        run("oparchive", "--session-dir=s", "-o", "copy", "-x")
        assert symbols("archive:copy") == symbols() and len(document()["events"]) == 1
        shutil.rmtree("copy")

    earlier = {path.name.split(".")[1] for path in segments()}
    run_daemon(program)
    for path in segments():
        if path.name.split(".")[1] not in earlier:
            path.unlink()
    assert totals() == (samples, switches)
