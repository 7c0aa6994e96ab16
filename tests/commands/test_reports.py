"""The report tools on Opaline's own sessions."""
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.tools import SOURCES, can_record, document, needs_x86_64, record, report, rows, run, stacks, symbols, tally

pytestmark = can_record


@pytest.fixture(scope="module")
def recorded(programs, scratch):
    record("-g", "sh", "-c", f"{programs.shares} 400; {programs.tasks} threads 50", session=scratch / "two-programs")
    return scratch / "two-programs"


@pytest.fixture
def session(recorded):
    Path("s").symlink_to(recorded)


def listed(*argv):
    return [line.split()[-1] for line in report("-l", "-n", "-t", "5", *argv).stdout.splitlines()]


def test_all_formats_have_the_same_total(session):
    total = document()["events"][0]["samples"]
    assert symbols().total() == tally("image").total() == tally("address", "-d").total() == stacks().total() == total
    assert sum(row["samples"] for row in document("-l")["rows"]) == total
    assert sum(int(line.split()[0]) for line in report("-l", "--no-header").stdout.splitlines()) == total
    assert (
        sum(
            int(count.text)
            for count in ElementTree.fromstring(report("--format=xml").stdout).findall(".//symbol/count")
        )
        == total
    )


def test_layout(session):
    assert re.search(
        r"\n cpu-clock:250000\|\n  samples\|      %\|\n-{18}\n +\d+ \d\d\.\d{4} shares\n\t cpu-clock", report().stdout
    )
    lines = report("-l", "--accumulated", "--show-address").stdout.splitlines()
    assert lines[2].split() == "vma samples cum. samples % cum. % image name app name symbol name".split()
    assert lines[-1].split()[4] == "100.000"


def test_sorting_and_filters(session, programs):
    assert listed()[:2] == ["sixty", "thirty"] == listed("--sort=sample", "--reverse-sort")[:-3:-1]
    assert listed("--sort=symbol") == ["new_thread", "old_thread", "sixty", "ten", "thirty"]
    for key in ("image", "app-name"):
        assert listed(f"--sort={key},symbol") == ["sixty", "ten", "thirty", "new_thread", "old_thread"]
    assert listed("-g", "--sort=debug")[:3] == ["sixty", "thirty", "ten"]
    addresses = [int(row["address"], 16) for row in rows("-l", "-w", "--sort=vma")]
    assert len(set(addresses)) >= 5 and addresses == sorted(addresses)
    assert listed("--threshold=30%") == ["sixty"]
    assert [(row["symbol"], row["percent"]) for row in rows("-l", "--include-symbols=ten")] == [("ten", "100.0000")]
    assert listed("--exclude-symbols=sixty")[0] == "thirty"
    assert set(tally("image", "--exclude-dependent")) >= {str(programs.shares)} and "/proc/kallsyms" not in tally(
        "image", "-x"
    )
    assert {row["application"] == row["image"] for row in rows("--merge=lib")} == {True}
    assert str(programs.shares) in report("--long-filenames").stdout
    nested = [
        float(line.split()[1]) for line in report("-n", "--global-percent").stdout.splitlines() if line.startswith("\t")
    ]
    assert sum(nested) < 100.01


def test_specifications(session, programs):
    for term in ("image:*/shares", "lib-image:shares", "IMAGE-EXCLUDE:*tasks", programs.shares):
        assert "sixty" in symbols(term) and "old_thread" not in symbols(term)
    assert symbols("count:250000", "unit-mask:0", "cpu:all", "event:CPU-CLOCK") == symbols()
    assert symbols("session:./s/samples/current", session="nowhere") == symbols()
    assert "--separate-cpu" in report("cpu:0", status=1).stderr


def test_verbose_explains_even_a_few_missing_names(programs):
    run("strip", "-o", "brief", programs.stacks)
    record("sh", "-c", f"./brief callback 2; {programs.shares} 600")
    assert "brief" not in report("-l").stderr and "brief has no symbols" in report("-l", "--verbose=all").stderr


def test_output_file_and_failed_writes(session):
    assert report("--output-file=out").stdout == "" and Path("out").read_text() == report().stdout
    assert "No space left" in report("-o", "/dev/full", status=1).stderr
    report("-o", "out", "event:none", status=1)
    assert Path("out").read_text() == report().stdout


@pytest.mark.parametrize(
    "argv, message",
    [
        (["--sort=size"], "sample, image, app-name"),
        (["--format=pdf"], "text, csv, json"),
        (["--merge=x"], "cpu, tid, tgid"),
        (["-t", "101"], "0 to 100"),
        (["-g"], "add --symbols"),
        (["-d", "-c"], "cannot go with"),
        (["tid:x"], "not a number"),
        (["{", "image:a"], "two pairs"),
        (["--bogus"], "unrecognised"),
        (["--tree=up"], "top-down, bottom-up"),
        (["-p", "absent"], "cannot search"),
    ],
)
def test_bad_command_lines(session, argv, message):
    assert message in report(*argv, status=1).stderr


def test_any_bytes_in_names_stay_text(programs):
    name = b'=a\x1b[31m\n<b>&";,\xff\xc2\x9b\xc3\xa9'
    subprocess.run([b"objcopy", b"--redefine-sym=sixty=" + name, programs.shares, name], check=True)
    record(os.fsdecode(b"./" + name), 100)
    shown = '=a\\x1b[31m\\x0a<b>&";,\\xff\\xc2\\x9bé'
    assert symbols().most_common(1)[0][0] == "'" + shown and document("-l")["rows"][0]["symbol"] == shown
    assert ElementTree.fromstring(report("-X").stdout).find(".//symboldata[@id='0']").get("name") == shown
    assert (
        stacks().most_common(1)[0][0].split(";") == [shown.replace(";", ":")] * 2
        and stacks().total() == symbols().total()
    )
    for result in (report(), report("-l"), report("--tree"), report("image:none", status=1)):
        assert "\x1b" not in result.stdout + result.stderr


def test_comparison_across_a_rebuild(programs):
    for flags in ((), ("-O1", "-DFIRST=renamed", "-DFIRST_SHARE=0.1")):
        shutil.copy(programs.build("shares", *flags), "program")
        record("./program", 500)
    sides = ["{", "session:previous", "}", "{", "}"]
    assert {row["symbol"]: row["difference"] for row in rows("-l", "-i", "sixty,renamed", *sides)} == {
        "sixty": "",
        "renamed": "",
    }
    changes = {line.split()[-1]: line.split()[2] for line in report("-l", "-n", *sides).stdout.splitlines()}
    assert (changes["sixty"], changes["renamed"], float(changes["thirty"])) == (
        "---",
        "+++",
        pytest.approx(100, abs=15),
    )


def annotate(*argv, **options):
    return run("opannotate", "--session-dir=s", *argv, **options)


def counted_lines(text):
    return [(int(count), line) for count, line in re.findall(r"(?m)^ *(\d+) +[\d.e+-]+ :(.*)", text)]


@pytest.mark.parametrize(
    "saved", [lambda text: text, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")], ids=["clean", "windows"]
)
def test_source_annotation_with_moved_sources(saved):
    shutil.copytree(SOURCES, "old")
    run("gcc", "-O2", "-g", "old/shares.c", "-o", "program")
    record("./program", 200)
    Path("old/shares.c").write_bytes(saved(Path("old/shares.c").read_bytes()))
    os.rename("old", "new")
    result = annotate("--source", "-i", "sixty")
    assert (
        "--search-dirs" in result.stderr
        and sum(count for count, _ in counted_lines(result.stdout)) == symbols()["sixty"]
    )
    for options in (["--search-dirs=new"], ["-d", "new", f"--base-dirs={Path.cwd()}/old"]):
        assert max(counted_lines(annotate("-s", *options).stdout))[1].startswith("SPINNER(FIRST); /* sixty total:")
    assert "SPINNER(FIRST)" not in annotate("-s", "-d", "new", "--exclude-file=shares.c").stdout
    assert annotate("-s", "-d", "new", "--include-file=*.c", "--threshold=50").stdout.count("Total samples") == 1
    annotate("-s", "-d", "new", "--output-dir=out")
    assert "sixty total" in Path(f"out{Path.cwd()}/old/shares.c").read_text()


def test_assembly_annotation(session):
    text = annotate("--assembly", "-i", "thirty").stdout
    assert (
        text.count("<thirty>: /* thirty total:") == 1
        and sum(count for count, _ in counted_lines(text)) == symbols()["thirty"]
    )
    assert "SPINNER(thirty)" in annotate("-a", "-s", "-i", "thirty").stdout
    assert "shares.c:" in annotate("-a", "-i", "thirty", "--objdump-params=-l -w").stdout
    assert "install binutils" in annotate("-a", status=1, env={**os.environ, "OBJDUMP": "absent"}).stderr


@needs_x86_64
def test_data_between_functions_hides_no_samples_from_the_assembly(programs):
    built = programs.build("shares", "-fpatchable-function-entry=5,5")
    Path("debug").mkdir()
    run("objcopy", "--only-keep-debug", built, "debug/shares.debug")
    run("strip", "-o", "shares", built)
    # With no symbol to go by, objdump takes the start of the function for this instruction's operand.
    Path("shares").write_bytes(Path("shares").read_bytes().replace(b"\x90" * 5, b"\x90\x90\x90\x48\xb8"))
    record("./shares", 100)
    text = annotate("-a", "--image-path=debug", "-i", "ten,sixty,thirty").stdout
    assert re.findall(r"<(\w+)>: /\*", text) == ["sixty", "thirty", "ten"]
    counts = symbols("--image-path=debug")
    assert sum(count for count, _ in counted_lines(text)) == counts["sixty"] + counts["thirty"] + counts["ten"]


def test_annotating_a_binary_without_lines_says_so(programs):
    record(programs.build("shares", "-g0"), 50)
    assert "build with -g" in annotate("-s", "lib-image:shares", status=1).stderr


def test_functions_on_one_line_share_a_comment():
    source = f'#include "{SOURCES}/spin.h"\nSPINNER(f) SPINNER(g)\nint main(void) {{ f(30); g(10); }}\n'
    Path("line.c").write_text(source)
    run("gcc", "-O1", "-g", "line.c", "-o", "line")
    record("./line")
    text, counts = run("opannotate", "--session-dir=s", "--source").stdout, symbols()
    share = r" +\d+\.\d+"
    f, g = counts["f"], counts["g"]
    assert re.search(rf"SPINNER\(g\) /\* f +{f}{share}, g +{g}{share}, total: +{f + g}{share} \*/\n", text)


def test_failed_annotation_and_gmon_leave_what_was_there(session, programs):
    """The hottest source is written first, and then there is no way to write the next."""
    Path(f"out{SOURCES}/tasks.c").mkdir(parents=True)
    assert "tasks.c" in run("opannotate", "--session-dir=s", "--source", "-o", "out", status=1).stderr
    assert not [path for path in Path("out").rglob("*") if path.is_file()]
    Path("gmon.out").write_text("earlier")
    for argv in (["opannotate", "--source", "-o", "new/out"], ["opgprof", programs.shares]):
        run("prlimit", "--fsize=100", *argv, "--session-dir=s", status=None)
    assert sorted(os.listdir()) == ["gmon.out", "out", "s"] and Path("gmon.out").read_text() == "earlier"


def test_gprof_reads_the_export(session, programs):
    run("opgprof", "--session-dir=s", programs.shares)
    flat = {
        line.split()[-1]: float(line.split()[2])
        for line in run("gprof", "-b", "-p", programs.shares).stdout.splitlines()[5:]
    }
    assert all(flat[name] == symbols()[name] > 0 for name in ("sixty", "thirty", "ten"))
    assert re.search(r"main \[\d+\]\n.* sixty \[\d+\]", run("gprof", "-b", "-q", programs.shares).stdout)
    run("opgprof", "--session-dir=s", "--threshold=50", "--output-filename=hot.out", programs.shares)
    assert re.search(r"100.00 .* sixty", run("gprof", "-b", "-p", programs.shares, "hot.out").stdout)
    assert "one binary" in run("opgprof", "--session-dir=s", status=1).stderr


def test_an_archive_stands_alone(programs):
    Path("work").mkdir()
    for index, flags in enumerate(((), ("-O1", "-DFIRST=rebuilt"))):
        original = programs.build("shares", *flags)
        run("objcopy", "--only-keep-debug", original, f"work/{index}.debug")
        run("strip", "-o", "work/program", original)
        shutil.copy("work/program", f"work/build{index}")
        record(
            "--append",
            "--buffer-size=1",
            "sh",
            "-c",
            "kill -STOP $PPID; work/program 100; kill -CONT $PPID; work/program 100",
            session="work/s",
        )
    before = report("-l", "-g", "-p", "work", session="work/s")
    assert "rebuilt" in before.stdout and "sixty" in before.stdout and "lost" in before.stderr
    assert (
        str(Path("work/0.debug").resolve())
        in run("oparchive", "--session-dir=work/s", "-p", "work", "--list-files").stdout
    )
    assert "libc" not in run("oparchive", "--session-dir=work/s", "-l", "--exclude-dependent").stdout
    run("oparchive", "--session-dir=work/s", "-p", "work", "--output-directory=made")
    assert "holds a session already" in run("oparchive", "--session-dir=work/s", "-o", "made", status=1).stderr
    shutil.rmtree("work")
    os.rename("made", "moved")
    run("operf", programs.tasks, "threads", 10)
    after = run("strace", "-e", "trace=%file", "-o", "trace", "opreport", "archive:moved", "-l", "-g")
    assert after.stdout == before.stdout
    assert [line for line in after.stderr.splitlines() if "lost" in line] == [
        line for line in before.stderr.splitlines() if "lost" in line
    ]
    assert not re.search(r'"(/usr/lib/debug|oprofile_data|/proc/kallsyms)', Path("trace").read_text())
