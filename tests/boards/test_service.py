"""The systemd unit, under systemd on Debian's stock kernel."""
from pathlib import Path

from support.board import Board
from support.tools import TOP, document, share, stacks, symbols


def test_the_unit_profiles_a_stock_system(programs):
    board = Board("amd64", programs, tools=("oprofiled", "opcontrol"))
    board.install("tasks")
    unit = (TOP / "packaging/oprofiled.service.in").read_text()
    Path("oprofiled.service").write_text(unit.replace("@bindir@", "/usr/bin"))
    result = board.run(
        """
        cp /tmp/oprofiled /usr/bin; cp oprofiled.service /etc/systemd/system
        cat /proc/sys/kernel/perf_event_paranoid
        trap 'journalctl --unit=oprofiled >&2' EXIT
        systemctl daemon-reload; systemctl start oprofiled
        until opcontrol --dump; do systemctl --quiet is-active oprofiled; sleep 0.2; done
        tasks syscalls 2000
        systemctl stop oprofiled; systemctl show --property=Result --property=NRestarts oprofiled
        cp -r /var/lib/oprofile s
    """,
        "-s",
    )
    assert sorted(result.stdout.split()) == ["3", "NRestarts=0", "Result=success"]
    assert document()["complete"] and stacks("image:tasks").total() > 100 and "touch_pages" in symbols("image:tasks")
    assert share(symbols("lib-image:/proc/kallsyms"), "(no symbol)") < 5
