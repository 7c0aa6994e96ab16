"""Stacks through code that has no unwind tables."""
import re
import shutil

import pytest

from support.tools import can_record, needs_x86_64, record, share, stacks

pytestmark = [can_record, needs_x86_64]
NO_TABLES = ("-g0", "-fno-asynchronous-unwind-tables", "-fomit-frame-pointer")


def share_of(pattern, function):
    return share(stacks("-i", function), lambda stack: re.fullmatch(pattern, stack))


@pytest.mark.parametrize("mode, routines", [("plain", "plain"), ("aligned", "aligned;plain")])
def test_assembly_gets_its_true_callers_among_frame_pointers(programs, mode, routines):
    record("-g", programs.build("assembly", "-fno-omit-frame-pointer"), mode, 150)
    assert share_of(f"assembly;_start;.*;main;repeat;{routines}", "plain") == 100


def test_a_return_address_that_no_call_precedes_cuts_the_stack(programs):
    record("-g", programs.build("assembly", "-fno-omit-frame-pointer"), "misleading", 150)
    assert share_of(r"assembly;\[cut\];misleading", "misleading") > 95


@pytest.mark.skipif(not shutil.which("musl-gcc"), reason="needs musl-gcc")
@pytest.mark.parametrize(
    "mode, pattern",
    [
        ("callback", r"_start;[^;]+;main;outer;sorter;.+;compare;leaf"),
        ("realigned", r"_start;[^;]+;main;realigned;leaf"),
        ("signal", r"_start;[^;]+;main;interrupted;[^;]+;handler;leaf"),
        ("thread", r"[^;]*clone;start;thread_main;outer;sorter;.+;compare;leaf"),
    ],
)
def test_a_musl_program_has_whole_stacks(programs, mode, pattern):
    record("-g", programs.build("stacks", "-static", *NO_TABLES, compiler="musl-gcc"), mode, 150)
    assert share_of(f"stacks;{pattern}", "leaf") == 100, stacks()
