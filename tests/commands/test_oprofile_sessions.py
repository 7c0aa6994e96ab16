"""OProfile's own sessions, against what OProfile prints for them."""
import csv
import re
import shutil
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.oprofile import CASES, unpack
from support.tools import needs_shared, rows, run, tally

pytestmark = needs_shared
NAMES = sorted(case.name for case in CASES.glob("*"))
SESSION = "var/lib/oprofile"
DESCRIPTIVE = re.compile(r"^( \* )?(CPU: |Counted )|^<profile |^ processor=|^ mhz=")
# There OProfile drops samples that are in no symbol, so our shares differ and we have a row more.
DROPS_SAMPLES = re.compile(r"arm32/0[23]|i386/0[2-6]|x86-64-anon-jit/0[2-4]")
# There it gives up at the first bad file, or repeats a process's counts in XML.
HAS_OTHER_FAULT = re.compile(r"damaged/0[12]|x86-64-separate/13")
SCRIPTS = {f"{path.parts[-3]}/{path.stem}": path for path in sorted(CASES.glob("*/expected/*.cmd"))}


def table(path):
    return list(csv.DictReader(path.open(), delimiter="\t"))


def counts_of(*argv, session):
    counts = Counter()
    for row in rows("-l", "--demangle=none", *argv, session=session):
        counts[row["event"], Path(row["image"]).name, row["symbol"]] += int(row["samples"])
    return counts


def expected_counts(path):
    counts = Counter()
    for row in table(path):
        image = re.sub(r"^anon \(tgid:(\d+) .*", r"\1.jo", Path(row["image"]).name)
        counts[row["event"], image, row["symbol"].replace("(no binary)", "(no symbol)")] += int(row["samples"])
    return counts


@pytest.mark.parametrize("case", NAMES)
def test_counts_match_with_and_without_the_abi_file_and_after_import(case):
    modules = unpack(case)
    run("opimport", "-o", "imported", ".", *(["-p", "opt/demo/modules"] if modules else []))
    tables = {"current": "counts.tsv", "previous": "counts.previous.tsv"}
    tables = {
        name: expected_counts(CASES / case / file) for name, file in tables.items() if (CASES / case / file).exists()
    }
    for _ in range(2):
        for name, expected in tables.items():
            assert counts_of("archive:.", f"session:{name}", *modules, session=SESSION) == expected
        Path(SESSION, "abi").unlink(missing_ok=True)
    for directory in ("opt", "var"):
        shutil.rmtree(directory)
    # This machine's C library can be the very one that was recorded, and would add names.
    for name, expected in tables.items():
        assert counts_of(f"session:{name}", "--root=.", session="imported") == expected


@pytest.mark.parametrize("case", [name for name in NAMES if (CASES / name / "arcs.tsv").exists()])
def test_arcs_match(case):
    unpack(case)
    expected = Counter()
    for row in table(CASES / case / "arcs.tsv"):
        expected[tuple(row[key].replace("(no binary)", "(no symbol)") for key in ("caller", "callee"))] += int(
            row["count"]
        )
    run("opimport", "-o", "imported", ".")
    for argv, session in ((["archive:."], SESSION), (["--root=."], "imported")):
        arcs = Counter()
        for row in rows("-c", "--demangle=none", *argv, session=session):
            if row["relation"] == "callee":
                arcs[row["symbol"], row["other_symbol"]] += int(row["samples"])
        assert arcs == expected


def comparable(text):
    return [line for line in text.replace(str(Path.cwd()), "@CASE@").splitlines() if not DESCRIPTIVE.search(line)]


def without_shares(lines):
    return Counter(" ".join(re.sub(r"\d+\.\d{3,4}\b", "", line).split()) for line in lines)


@pytest.mark.parametrize("name", filter(DROPS_SAMPLES.fullmatch, SCRIPTS))
def test_output_has_every_line_where_oprofile_drops_samples(name):
    script = SCRIPTS[name]
    unpack(script.parts[-3])
    ours = without_shares(comparable(run("sh", script).stdout))
    assert not without_shares(comparable(script.with_suffix(".out").read_text())) - ours


def test_xml_gives_a_process_the_sum_of_its_threads():
    unpack("x86-64-separate")
    ours = ElementTree.fromstring(run("sh", SCRIPTS["x86-64-separate/13"]).stdout)
    theirs = ElementTree.parse(SCRIPTS["x86-64-separate/13"].with_suffix(".out")).getroot()
    for path in ("process", "process/thread", "process/thread/module"):
        totals = [
            [(node.attrib, sum(int(count.text) for count in node.findall("count"))) for node in tree.findall(path)]
            for tree in (ours, theirs)
        ]
        assert totals[0] == totals[1]
    assert [len(process.findall("count")) for process in ours.findall("process")] == [1, 2]


@pytest.mark.parametrize(
    "name", [name for name in SCRIPTS if not DROPS_SAMPLES.fullmatch(name) and not HAS_OTHER_FAULT.fullmatch(name)]
)
def test_output_matches(name):
    script = SCRIPTS[name]
    unpack(script.parts[-3])
    if name == "ppc32/07" and not shutil.which("powerpc-linux-gnu-objdump"):
        pytest.skip("needs GNU objdump for PowerPC, whose listing is the reference")
    status = script.with_suffix(".rc")
    result = run("sh", script, status=int(status.read_text()) if status.exists() else 0)
    assert comparable(result.stdout) == comparable(script.with_suffix(".out").read_text())
    if script.with_suffix(".gmon.out").exists():
        assert Path("gmon.out").read_bytes() == script.with_suffix(".gmon.out").read_bytes()
    for file in script.with_suffix(".annotated").rglob("*.c"):
        written = Path("annotated", file.relative_to(script.with_suffix(".annotated")))
        assert comparable(written.read_text()) == comparable(file.read_text())


@pytest.mark.parametrize("case", ["damaged", "damaged-v0.9.4-ppc32"])
def test_each_bad_file_is_named_with_its_likely_cause(case):
    unpack(case)
    errors = run("opreport", "archive:.", "--merge=all").stderr.splitlines()
    causes = {"empty": "is empty", "zero": "only zeros", "trun": "cut short at byte"}
    bad = [
        (row["file"], cause)
        for row in table(CASES / case / "files.tsv")
        for state, cause in causes.items()
        if row["state"].startswith(state)
    ]
    assert len(bad) == 3
    for file, cause in bad:
        assert any(file in line and cause in line for line in errors)


def test_a_merged_call_graph_names_the_images_that_its_calls_cross():
    unpack("x86-64-callgraph")
    lines = run("opreport", "archive:.", "-c", "--merge=all").stdout.splitlines()
    assert "samples  %        image name               app name                 symbol name" in lines
    assert "image name" not in run("opreport", "archive:.", "-l", "--merge=all").stdout


def test_two_profiles_add_up():
    unpack("x86-64-diff")
    previous, current, both = (
        tally("image", "archive:.", f"session:{names}") for names in ("previous", "current", "previous,current")
    )
    assert both == previous + current


def test_a_binary_of_another_date_gives_names_only_on_request():
    unpack("x86-64-flat")
    Path("opt/demo/bin/crunch").touch()
    result = run("opreport", "archive:.", "-l")
    assert "sieve" not in result.stdout and "--ignore-mtime" in result.stderr
    assert "sieve" in run("opreport", "archive:.", "-l", "--ignore-mtime").stdout


def test_this_machines_kernel_names_are_never_used():
    unpack("x86-64-kallsyms")
    assert set(tally("symbol", "-l", "lib-image:*kallsyms", session=SESSION)) == {"(no symbol)"}


def test_one_file_form_converts_each_file_in_a_loop():
    unpack("v0.9.4-ppc32")
    files = [path for path in Path(SESSION, "samples").rglob("*") if path.is_file() and "{dep}" in str(path)]
    for file in files:
        run("opimport", "-a", f"{SESSION}/abi", "-o", Path("native", file.relative_to(SESSION)), file)
    assert counts_of("--root=.", session="native") == expected_counts(CASES / "v0.9.4-ppc32/counts.tsv")
    native = Path("native", files[0].relative_to(SESSION))
    assert "--force" in run("opimport", "-a", f"{SESSION}/abi", "-o", "again", native, status=1).stderr
    run("opimport", "--force", "--verbose", "-a", f"{SESSION}/abi", "-o", "again", native)
    assert Path("again").read_bytes() == native.read_bytes()


@pytest.mark.parametrize("case", ["x86-64-callgraph", "x86-64-kallsyms", "x86-64-anon-jit", "v0.9.9-arm32-vmlinux"])
def test_an_archive_of_an_archive_reports_the_same(case):
    modules = unpack(case)
    before = run("opreport", "archive:.", "-c", "-g", *modules).stdout
    run("oparchive", "archive:.", "-o", "copy", *modules)
    for directory in ("opt", "var"):
        shutil.rmtree(directory)
    assert run("opreport", "archive:copy", "-c", "-g").stdout == before
