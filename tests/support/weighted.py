"""A seeded profile of a real binary, in which the shares by weight are far from those by samples."""
import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from support.perf_data import CHAIN, USER_CONTEXT, PerfData
from support.tools import build_id, run

FUNCTIONS = ["main", "sixty", "thirty", "ten"]
PERIOD_FIELD = 0x100
BASE = 0x10000000
SECONDS = 3


@dataclass
class Weighted:
    """What is true of it. Shares are in percent."""

    program: Path
    samples: int
    own: dict
    total: dict
    by_second: list
    top_by_second: list


def percentages(counts):
    return {key: 100 * count / sum(counts.values()) for key, count in counts.items()}


def import_weighted(programs, seed):
    """Makes the session `s`."""
    chance = random.Random(seed)
    program = programs.build("shares", "-O0")
    table = {line.split()[-1]: line.split() for line in run("nm", "-S", program).stdout.splitlines()}

    def address_in(name):
        start, size = (int(number, 16) for number in table[name][:2])
        return BASE + start + chance.randrange(8, size - 8)

    data = PerfData(fields=PERIOD_FIELD | CHAIN, frequency=1000)
    for pid in (7, 8):
        data.execute("shares", pid=pid)
        data.map(BASE, 0x10000, 0, str(program), build_id(program), pid=pid)
    # The rarest function has the longest periods.
    by_rarity = chance.sample(FUNCTIONS, len(FUNCTIONS))
    each_second = chance.randrange(300, 600)
    seconds, total = [Counter() for _ in range(SECONDS)], Counter()
    for second, own in enumerate(seconds):
        for number in range(each_second):
            # With gaps, so that each second becomes a slice.
            data.time = (second + 1) * 1_100_000_000 + number * 900_000_000 // each_second
            (rank,) = chance.choices(range(4), [1, 2, 5, 30])
            period = chance.randint(1, [90000, 20000, 2000, 3][rank] * (second + 1))
            stack = [by_rarity[rank], *chance.choices(FUNCTIONS, k=chance.randrange(3)), "main"]
            addresses = [address_in(name) for name in stack]
            rest = data.pack("Q", period) + data.chain([USER_CONTEXT, *addresses])
            data.sample(addresses[0], rest, pid=chance.choice((7, 8)))
            own[stack[0]] += period
            total.update(dict.fromkeys(stack, period))
    Path("perf.data").write_bytes(data.file())
    run("opimport", "-o", "s", "perf.data")
    whole = sum(seconds, Counter())
    return Weighted(
        program,
        SECONDS * each_second,
        percentages(whole),
        {name: 100 * weight / whole.total() for name, weight in total.items()},
        [100 * own.total() / whole.total() for own in seconds],
        [max(percentages(own).items(), key=lambda entry: entry[1]) for own in seconds],
    )
