"""Options that several report tools take have their effect in each."""
import os
import re
import shutil
from pathlib import Path

import pytest

from support.oprofile import unpack
from support.terminal import Terminal
from support.tools import can_record, needs_root, needs_shared, record, run, symbols

pytestmark = can_record
MANGLED = "_Z4hostISt6vectorIiSaIiEEEvv"
each_tool = pytest.mark.parametrize("tool", ["opannotate", "opgprof", "oparchive", "optop"])


def output(tool, *argv):
    """All that a tool says. Each names the files that it uses, or their functions."""
    argv = ("--session-dir=s", *argv) if "archive:." not in argv else argv
    if tool == "optop":
        with Terminal(tool, *argv) as terminal:
            return terminal.wait_for("q quit")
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
@each_tool
def test_another_kernels_image_is_refused(programs, tool):
    record(programs.tasks, "syscalls", 100)
    assert "its build-id is" in output(tool, f"--vmlinux={programs.shares}", "lib-image:*kallsyms")


@pytest.mark.parametrize("tool", ["opannotate", "optop"])
@pytest.mark.parametrize("mode, name", [("none", MANGLED), ("normal", "host<std::vector<"), ("smart", "host<vector<")])
def test_demangling(programs, tool, mode, name):
    record(programs.build("shares", f"-DFIRST={MANGLED}"), 50)
    assert name in output(tool, f"--demangle={mode}", "lib-image:shares")


def test_verbose_explains_a_rare_missing_name_in_opannotate(programs):
    run("strip", "-o", "rare", programs.shares)
    record("./rare", 3)
    record("--append", programs.shares, 600)
    assert "rare has no symbols" in output("opannotate", "--verbose=all", "lib-image:rare,shares")
    assert "rare has no symbols" not in output("opannotate", "lib-image:rare,shares")


@pytest.mark.parametrize("tool", ["opgprof", "oparchive"])
def test_verbose_changes_nothing_elsewhere(programs, tool):
    record(programs.shares, 50)
    assert output(tool, "--verbose=all", programs.shares) == output(tool, programs.shares) != ""


def test_opannotate_leaves_out_symbols_and_libraries(programs):
    record("sh", "-c", f"{programs.shares} 50; {programs.tasks} syscalls 50")
    assert {"sixty", "thirty"} & set(re.findall(r"<(\w+)>:", output("opannotate", "--exclude-symbols=sixty"))) == {
        "thirty"
    }
    assert "libc.so" in output("opannotate") and "libc.so" not in output("opannotate", "--exclude-dependent")


@needs_shared
@pytest.mark.parametrize("tool", ["opreport", "opannotate"])
@pytest.mark.parametrize("merged", ["cpu,tid", "cpu,tgid", "cpu,tgid,lib,unitmask", "all"])
def test_merging_leaves_columns_that_can_be_shown(tool, merged):
    unpack("x86-64-separate")
    words = ["archive:.", "--assembly" if tool == "opannotate" else "--symbols"]
    assert "columns" in run(tool, *words, status=1).stderr
    assert "shared_step" in run(tool, *words, f"--merge={merged}").stdout


@needs_shared
def test_opimport_trusts_another_date_on_request():
    unpack("x86-64-flat")
    Path("opt/demo/bin/crunch").touch()
    run("opimport", "-o", "careful", ".")
    run("opimport", "--ignore-mtime", "-o", "trusting", ".")
    assert "sieve" in symbols(session="trusting") and "sieve" not in symbols(session="careful")
