"""Arguments can hold secrets, so they are stored and shown only on request."""
import base64
import gzip
import re
from pathlib import Path

import pytest

from support.tools import can_record, document, record, report, run, segments

pytestmark = can_record
SECRET = b"hunter2"
FORMATS = "text csv json xml folded svg callgrind html pprof speedscope".split()


def formats_with_the_secret(*options):
    found = set()
    for name in FORMATS:
        report(f"--format={name}", "-o", "out", *options)
        data = Path("out").read_bytes()
        if name == "html":
            data = base64.b64decode(max(re.findall(rb"[A-Za-z0-9+/]{200,}", data), key=len) + b"====")
        if SECRET in (gzip.decompress(data) if name in ("html", "pprof") else data):
            found.add(name)
    return found


def test_arguments_are_not_stored(programs):
    record("-g", "env", "PASSWORD=hunter2", programs.shares, 50, "--password=hunter2")
    assert document()["target"] == str(programs.shares)
    assert all(SECRET not in path.read_bytes() for path in segments())
    assert formats_with_the_secret("--show-arguments") == set()
    assert "holds no arguments" in report("--show-arguments").stderr


def test_kept_arguments_are_shown_only_on_request(programs):
    record("-g", "--keep-arguments", programs.shares, 50, "--password=hunter2")
    assert formats_with_the_secret() == set()
    assert formats_with_the_secret("--show-arguments") == {"json", "svg", "callgrind", "html", "speedscope"}
    assert "needs a command" in run("operf", "--keep-arguments", "--pid", 1, status=125).stderr


@pytest.mark.parametrize("words, title", [(("job.sh", "hunter2"), "sh job.sh"), (("-c", ". ./job.sh hunter2"), "sh")])
def test_a_title_has_the_script(programs, words, title):
    Path("job.sh").write_text(f"{programs.shares} 20")
    record("sh", *words)
    assert document()["target"] == title
