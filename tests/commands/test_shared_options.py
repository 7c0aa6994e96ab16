"""Options that several report tools take have their effect in each."""
import os
import shutil
from pathlib import Path

import pytest

from support.oprofile import unpack
from support.terminal import Terminal
from support.tools import can_record, needs_root, needs_shared, record, run

pytestmark = can_record
each_tool = pytest.mark.parametrize("tool", ["opannotate", "opgprof", "oparchive", "optop"])


def output(tool, *argv):
    """All that a tool says. Each names the files that it uses, or their functions."""
    argv = ("--session-dir=s", *argv) if "archive:." not in argv else argv
    if tool == "optop":
        with Terminal(tool, *argv) as terminal:
            return terminal.wait_for("%")
    mode = {"opannotate": ["--assembly"], "oparchive": ["--list-files"]}.get(tool, [])
    Path("gmon.out").unlink(missing_ok=True)
    result = run(tool, *mode, *argv, status=None)
    return result.stdout + result.stderr + ("wrote gmon.out" if Path("gmon.out").exists() else "")


@each_tool
@pytest.mark.parametrize("option", ["--root", "--image-path"])
def test_twins_are_found(programs, here, tool, option):
    run("strip", "-o", "program", programs.shares)
    record("./program", 100)
    os.remove("program")
    os.makedirs(f"twins{here}")
    shutil.copy(programs.shares, f"twins{here}/program")
    sign = {"opgprof": "wrote gmon.out", "oparchive": f"twins{here}/program\n"}.get(tool, "sixty")
    assert sign in output(tool, f"{option}=twins", "image:program")
    assert sign not in output(tool, "image:program")


@needs_shared
@each_tool
def test_another_date_is_trusted_on_request(tool):
    unpack("x86-64-flat")
    Path("opt/demo/bin/crunch").touch()
    sign = {"opgprof": "wrote gmon.out", "oparchive": "bin/crunch\n"}.get(tool, "sieve")
    assert sign in output(tool, "archive:.", "image:crunch", "--ignore-mtime")
    assert sign not in output(tool, "archive:.", "image:crunch")


@needs_root
@pytest.mark.parametrize("tool", ["opannotate", "opgprof", "oparchive"])
def test_another_kernels_image_is_refused(programs, tool):
    record(programs.tasks, "syscalls", 100)
    assert "the profiled kernel's is" in output(tool, f"--vmlinux={programs.shares}", "lib-image:*kallsyms")


@pytest.mark.parametrize("tool", ["opannotate", "optop"])
@pytest.mark.parametrize("mode, name", [("none", "_ZN6shapes4host"), ("normal", "(std::vector"), ("smart", "(vector")])
def test_demangling(programs, tool, mode, name):
    record(programs.inlined, 50)
    assert name in output(tool, f"--demangle={mode}", "lib-image:inlined")
