"""The reference sessions that OProfile recorded."""
import tarfile
from pathlib import Path

from support.tools import SHARED

CASES = SHARED / "oprofile/cases"


def unpack(case):
    with tarfile.open(CASES / case / "session.tar.gz") as archive:
        archive.extractall()
    return ["--image-path=/opt/demo/modules"] if Path("opt/demo/modules").is_dir() else []
