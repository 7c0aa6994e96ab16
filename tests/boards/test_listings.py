"""The assembly of other CPUs' stripped code."""
import re
from pathlib import Path

import pytest

from support import perf_data
from support.tools import build_id, run, symbols


def mnemonics(listing):
    return re.findall(r" ([0-9a-f]+):\t(\S+)", listing)


@pytest.mark.parametrize("flag", ["-mthumb", "-marm"])
def test_stripped_arm_code_is_listed_in_its_own_instruction_set_even_without_the_file(programs, flag):
    twin = programs.build("shares", flag, compiler="arm-linux-gnueabihf-gcc")
    run("arm-linux-gnueabihf-strip", "-o", "program", twin)
    start = int(re.search(r"(\w+) T sixty", run("arm-linux-gnueabihf-nm", twin).stdout)[1], 16) & ~1
    data = perf_data.PerfData("<", "armv7l")
    data.execute("program")
    data.map(0x10000, 0x1000, 0, str(Path("program").resolve()), build_id(twin))
    for _ in range(50):
        data.sample(0x10000 + start + 16)
    Path("perf.data").write_bytes(data.file())
    run("opimport", "-o", "s", "perf.data")
    assert symbols() == {f"program+{start:#x}": 50}

    def listed(*options):
        return mnemonics(run("opannotate", "--session-dir=s", "-a", *options).stdout)[:12]

    truth = listed(f"--image-path={twin.parent}")
    assert len(truth) == 12 and listed() == truth
    Path("program").unlink()
    assert listed() == truth
