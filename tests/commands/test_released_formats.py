"""A session of each released format gives the reports that it gave then. Never record these anew."""
import os

import pytest

from support.tools import TOP, run

VIEWS = {
    "addresses.csv": "--details --format=csv",
    "stacks.folded": "--format=folded event:cpu-clock",
    "timeline.csv": "--timeline=50ms --format=csv event:cpu-clock",
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", ["format-1"])
def test_a_released_session_opens_whole(name, view):
    stored = TOP / "tests/released" / name
    words = [f"session:{stored}/profile", *VIEWS[view].split()]
    result = run("opreport", "--session-dir=.", *words, env={**os.environ, "TZ": "UTC"})
    assert (result.stdout, result.stderr) == ((stored / view).read_text(), "")
