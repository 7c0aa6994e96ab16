"""A row for every function, also where symbols or files are lacking."""
import os
import re
import shutil
import time
from pathlib import Path

import pytest

from support.tools import (
    NOBODY,
    PARANOID,
    PER_MS,
    SOURCES,
    about,
    can_record,
    finish,
    record,
    report,
    rows,
    run,
    share,
    stacks,
    start,
    symbols,
)

pytestmark = can_record
SHARES = {"sixty": 0.6, "thirty": 0.3, "ten": 0.1}
as_ordinary_user = pytest.mark.skipif(PARANOID > 2, reason="perf_event_paranoid allows only root")


def address_of(file, function):
    return int(re.search(rf"(?m)^(\w+) . {function}$", run("nm", file).stdout)[1], 16)


def annotate(*argv, **options):
    return run("opannotate", "--session-dir=s", *argv, **options)


def instructions(listing):
    """The samples and mnemonic at each address."""
    lines = re.findall(r"(?m)^ *(?:(\d+) +[\d.]+)? +: +([0-9a-f]+):\t(\S+)", listing)
    return {int(address, 16): (int(samples or 0), mnemonic) for samples, address, mnemonic in lines}


@pytest.mark.parametrize("flags", [[], ["-no-pie"], ["-fno-asynchronous-unwind-tables"]], ids=str)
def test_each_function_of_a_stripped_program_has_a_row_a_frame_and_its_assembly(programs, flags):
    twin = programs.build("shares", *flags)
    run("strip", "-o", "program", twin)
    record("-g", "./program", 300)
    names = {name: f"program+{address_of(twin, name):#x}" for name in [*SHARES, "main"]}
    listing = annotate("-a", "-i", names["sixty"]).stdout
    targets = re.findall(r"\b([0-9a-f]+) <(.*\+0x[0-9a-f]+)>$", listing, re.MULTILINE)
    assert targets and all(name == f"program+0x{address}" for address, name in targets)
    with_file = instructions(listing)
    os.remove("program")

    counts = symbols("lib-image:program")
    assert [counts[names[name]] for name in SHARES] == [about(300 * PER_MS * part, 0.2) for part in SHARES.values()]
    assert share(stacks(), lambda stack: f";{names['main']};{names['sixty']}" in stack) == about(60)
    assert "no names for" in report("-l").stderr
    assert instructions(annotate("-a", "-i", names["sixty"]).stdout) == with_file
    assert min(with_file) == address_of(twin, "sixty")
    assert sum(samples for samples, _ in with_file.values()) == counts[names["sixty"]]

    named = symbols("lib-image:program", f"--image-path={twin.parent}")
    assert [named[name] for name in SHARES] == [counts[names[name]] for name in SHARES]


def test_two_stripped_builds_are_compared_as_wholes_and_one_build_by_function(programs):
    def compared(*flags):
        run("strip", "-o", "program", programs.build("shares", *flags))
        record("./program", 100)
        return report("-l", "{", "session:previous", "}", "{", "}", status=None).stdout

    compared()
    assert compared().count("program+0x") >= len(SHARES)
    assert "program+0x" not in compared("-falign-functions=256") != ""


GO_PROGRAM = """package main
import "time"
var sink uint64
//go:noinline
func grind() {
    for i := 0; i < 1000000; i++ { sink = sink*31 + 1 }
}
func main() { for t := time.Now(); time.Since(t) < 300*time.Millisecond; { grind() } }
"""


@pytest.mark.parametrize("mode, linker", [("exe", "internal"), ("pie", "internal"), ("pie", "external")])
def test_stripped_go_has_names_and_lines(mode, linker):
    Path("m.go").write_text(GO_PROGRAM)
    run("go", "build", f"-buildmode={mode}", f"-ldflags=-s -w -linkmode={linker}", "m.go", timeout=300)
    record("./m")
    hottest = max(rows("-d", "-g", "lib-image:m"), key=lambda row: int(row["samples"]))
    assert (hottest["symbol"], hottest["file"], hottest["line"]) == ("main.grind", str(Path("m.go").resolve()), "6")
    os.remove("m")
    assert share(symbols("lib-image:m"), "main.grind") > 90


def test_folded_functions_mention_each_other_but_aliases_do_not():
    Path("m.cpp").write_text(
        f'#include "{SOURCES}/spin.h"\n'
        "SPINNER(idle) SPINNER(busy)\n"
        "struct Shop { NOINLINE Shop(); }; Shop::Shop() { SPIN_HERE(51); }\n"
        'extern "C" NOINLINE void __work() { SPIN_HERE(52); }\n'
        'extern "C" void work() __attribute__((alias("__work")));\n'
        "int main(int argc, char**) { if (argc > 1) idle(1); busy(50); Shop(); work(); }\n"
    )
    run("g++", "-O1", "-fno-ipa-icf", "-ffunction-sections", "-fuse-ld=lld", "-Wl,--icf=all", "m.cpp", "-o", "m")
    record("./m")
    os.remove("m")
    [pair] = re.findall(r"/m, (\S+) shares its code with (\S+),", report("-l").stderr)
    assert set(pair) == {"idle(double)", "busy(double)"} and symbols()[pair[0]] == about(50 * PER_MS, 0.2)


def test_instances_of_a_rust_generic_are_told_apart():
    Path("m.rs").write_text(
        "#[inline(never)] fn spin<T: Copy>(mut x: T, y: T, n: u32) {"
        " for _ in 0..n { unsafe { std::ptr::write_volatile(&mut x, y) } } }"
        " fn main() { spin(1u8, 2, 300_000_000); spin(1u64, 2, 300_000_000) }"
    )
    run("rustc", "-O", "m.rs")
    record("./m")
    assert len([name for name in symbols() if re.fullmatch(r"m::spin(#[0-9a-f]{6}|::<u8>|::<u64>)", name)]) == 2


@pytest.mark.parametrize("compiler, noticed", [("gcc", "is newer than"), ("clang", "has changed since")])
def test_an_edited_source_is_noticed(compiler, noticed):
    source = Path("m.c")
    source.write_text(f'#include "{SOURCES}/spin.h"\nint main(void) {{ SPIN_HERE(50); }}\n')
    run(compiler, "-O1", "-gdwarf-5", source, "-o", "m")
    record("./m")
    later = (time.time() + 5,) * 2
    if compiler == "clang":
        os.utime(source, later)  # its digest counts, and not the date
    assert "m.c" not in annotate("-s", "lib-image:m").stderr
    source.write_text("\n" + source.read_text())
    os.utime(source, later if compiler == "gcc" else (1, 1))
    for options in (["-s"], ["-s", "-a"]):
        assert f"m.c {noticed} {Path('m').resolve()}" in annotate(*options, "lib-image:m").stderr


def test_the_hot_code_of_the_previous_profile_is_listed_after_a_rebuild(programs):
    shutil.copy(programs.shares, "program")
    record("./program", 100)
    before = annotate("-a", "-i", "sixty").stdout
    shutil.copy(programs.build("shares", "-O1"), "program")
    record("./program", 100)
    after = annotate("-a", "-i", "sixty", "session:previous").stdout
    assert instructions(after) == instructions(before) != instructions(annotate("-a", "-i", "sixty").stdout)
    assert f"{Path('program').resolve()}: " in after
    assert "that was recorded is not there" in annotate("-s", "-i", "sixty", "session:previous", status=1).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_session_keeps_no_code_that_its_owner_cannot_read(programs):
    os.chmod(shutil.copy(programs.shares, "program"), 0o711)
    Path("s").mkdir(0o755)
    record("./program", 100, env={**os.environ, "SUDO_UID": "65534", "SUDO_GID": "65534"})
    os.remove("program")
    assert "there is no binary" in annotate("-a", "-i", "sixty", status=1).stderr


def record_hiding(programs, mode, is_attached, *argv, **options):
    command = [programs.hiding, mode, 600 if is_attached else 300, *argv]
    if not is_attached:
        return record("-g", *command, **options)
    process = start(*command, **options)
    process.stdout.readline()
    record("-g", "-p", process.pid, **options)
    finish(process)


@pytest.mark.parametrize("is_attached", [False, True])
def test_code_that_was_moved_to_anonymous_memory_keeps_its_names(programs, is_attached):
    record_hiding(programs, "moved", is_attached)
    assert share(stacks(), lambda stack: re.match("hiding;_start;.*main;(move_code;)?moved", stack)) > 85


def test_other_code_in_the_place_of_a_file_gets_none_of_its_names(programs):
    record_hiding(programs, "replaced", False)
    assert share(stacks(), lambda stack: ";[anon " in stack) > 85 and "moved" not in symbols()


@as_ordinary_user
@pytest.mark.parametrize("flags", [[], ["-fuse-ld=lld", "-Wl,--build-id=none"]], ids=str)
@pytest.mark.parametrize("mode", ["unlinked", "memfd"])
def test_an_ordinary_user_gets_the_names_of_a_library_without_a_path(programs, mode, flags):
    library = programs.build("library", "-shared", "-fPIC", *flags)
    record_hiding(programs, mode, True, library, **NOBODY)
    # Static functions are named only in a part of the file that is not loaded.
    leaf = "hot_static" if mode == "memfd" else f"unpacked.so+{address_of(library, 'hot_static'):#x}"
    assert share(stacks(), lambda stack: re.match(".*;main;", stack) and f";enter_library;{leaf}" in stack) > 85


@pytest.mark.parametrize("is_attached", [False, True])
def test_a_process_whose_main_thread_has_ended_is_named(programs, is_attached):
    record_hiding(programs, "orphan", is_attached)
    assert share(stacks(), lambda stack: re.match("hiding;.*;outlive;survivor", stack)) > 85


def test_a_program_that_is_run_through_the_loader_is_the_application(programs):
    loader = re.search(r"interpreter: (.*)]", run("readelf", "-l", programs.shares).stdout)[1]
    record(loader, programs.shares, 100)
    assert symbols("image:shares")["sixty"] == about(60 * PER_MS, 0.2)


def test_absolute_links_resolve_inside_the_root(programs):
    run("strip", "-o", "program", programs.shares)
    record("./program", 50)
    Path("root/store/real").mkdir(parents=True)
    shutil.copy(programs.shares, "root/store/real/twin")
    Path("root/store/link").symlink_to("/../store/real")
    inside = Path(f"root{Path.cwd()}/program")
    inside.parent.mkdir(parents=True)
    inside.symlink_to("/store/link/twin")
    assert "sixty" in symbols("--root=root")
    inside.unlink()
    inside.symlink_to(Path.cwd() / "program")  # inside the root, a loop
    assert "sixty" not in symbols("--root=root")
