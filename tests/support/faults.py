"""The FUSE file system that fails on request."""
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.tools import run, wait_until


class Faults:
    def set(self, *lines):
        Path("next").write_text("".join(f"{operation} {code} {nth}\n" for operation, code, nth in lines))
        os.rename("next", "control")

    def log(self):
        return [line.split(maxsplit=2) for line in Path("log").read_text().splitlines()]


@contextmanager
def mounted_faults(programs, here):
    """Mounts it on `mnt`, with its files in `disk`."""
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("needs /dev/fuse")
    for name in ("disk", "mnt"):
        Path(name).mkdir()
    program = programs.build("faultfs", "-D_FILE_OFFSET_BITS=64", "-I/usr/include/fuse3", "-lfuse3")
    server = subprocess.Popen([program, here / "disk", here / "control", here / "log", here / "mnt"])
    wait_until(lambda: os.path.ismount("mnt"))
    yield Faults()
    Faults().set()
    run("fusermount3", "-uz", here / "mnt")
    server.terminate()
    server.wait()
