"""Runs each of the GoogleTest cases, so that one total covers all tests."""
import pytest

from support.tools import TOP, run

BINARY = TOP / "build/tests/unit_tests"


def cases():
    suite = ""
    for line in run(BINARY, "--gtest_list_tests").stdout.splitlines():
        if line.startswith(" "):
            yield suite + line.split()[0]
        else:
            suite = line.split()[0]


@pytest.mark.parametrize("case", list(cases()))
def test_unit(case):
    result = run(BINARY, f"--gtest_filter={case}", status=None)
    assert result.returncode == 0 and "[  PASSED  ] 1 test" in result.stdout, result.stdout + result.stderr
