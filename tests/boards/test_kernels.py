"""What needs a kernel of one's own: modules, hidden addresses, rate limits and CPU hotplug."""
import re
from pathlib import Path

import pytest

from support.board import Board
from support.tools import document, report, rows, run, share, symbols, tally


@pytest.mark.parametrize("arch", ["amd64", "arm64"])
def test_modules_that_come_and_go(programs, arch):
    board = Board(arch, programs)
    for program in ("kernel_work", "refuse"):
        board.install(program)
    board.run(
        """
        modprobe algif_hash
        work='for hash in wp512 rmd160; do modprobe $hash; kernel_work $hash 1500; rmmod $hash; done'
        operf -e cpu-clock -d by-bpf sh -c "$work"
        refuse bpf operf -e cpu-clock -d by-kallsyms sh -c "$work"
        grep -v '\\[' /proc/kallsyms >/tmp/core; mount --bind /tmp/core /proc/kallsyms
        refuse bpf operf -e cpu-clock -d nameless sh -c "$work"
        mkdir modules; cp /lib/modules/*/kernel/crypto/wp512.ko /lib/modules/*/kernel/crypto/rmd160.ko modules
    """
    )
    run("xz", "modules/wp512.ko")
    assert set(symbols("lib-image:/wp512", session="nameless")) == {"(no symbol)"}
    for session, options in (("by-bpf", []), ("by-kallsyms", []), ("nameless", ["--image-path=modules"])):
        for module in ("wp512", "rmd160"):
            counts = symbols(f"lib-image:/{module}", *options, session=session)
            assert counts.total() > 700 and share(counts, "(no symbol)") < 15, (session, counts)
            assert all(name.startswith((module, "(no symbol)")) for name in counts), (session, counts)


def test_a_module_on_s390x_is_named_alike_on_the_host_and_the_target(programs):
    """There a module's code follows its stubs."""
    board = Board("s390x", programs)
    board.install("kernel_work")
    board.install("refuse")
    board.run(
        """
        modprobe algif_hash; modprobe wp512
        mkdir modules; cp /lib/modules/*/kernel/crypto/wp512.ko modules
        operf -e cpu-clock -d named kernel_work wp512 1500
        mount -t tmpfs none /sys/module/wp512/sections  # version 0.1.0 did not record them
        operf -e cpu-clock -d unplaced kernel_work wp512 1500
        umount /sys/module/wp512/sections
        grep -v '\\[' /proc/kallsyms >/tmp/core; mount --bind /tmp/core /proc/kallsyms
        refuse bpf operf -e cpu-clock -d nameless kernel_work wp512 1500
        for s in named unplaced nameless; do opreport --session-dir=$s -p modules -R sysroot -l -w >$s.report; done
    """
    )
    hottest = set()
    for session in ("named", "unplaced", "nameless"):
        options = ("-p", "modules", "-R", "sysroot")
        assert report(*options, "-l", "-w", session=session).stdout == Path(f"{session}.report").read_text()
        counts = symbols("lib-image:/wp512", *options, session=session)
        assert all(name.startswith(("wp512", "(no symbol)")) for name in counts), counts
        listing = report(*options, "-l", "-w", "-n", "lib-image:/wp512", session=session).stdout
        address, *_, name = listing.splitlines()[0].split()
        hottest.add((name, int(address, 16)))
    [(name, address)] = hottest
    assert f"{address:016x} t {name}" in run("s390x-linux-gnu-nm", "modules/wp512.ko").stdout


def test_addresses_rates_and_hotplug(programs):
    board = Board("amd64", programs)
    for program in ("tasks", "shares"):
        board.install(program)
    board.run(
        """
        operf -d kaslr tasks syscalls 1000; opreport --session-dir=kaslr --root=sysroot -l >kaslr.report
        echo 2 >/proc/sys/kernel/kptr_restrict; operf -g -d hidden tasks syscalls 1000
        echo 0 >/proc/sys/kernel/kptr_restrict

        echo 0 >/sys/devices/system/cpu/cpu1/online
        operf -s -c -d hotplug sh -c 'online=/sys/devices/system/cpu/cpu1/online
            echo 1 >$online; taskset 2 shares 1500; echo 0 >$online; echo 1 >$online; taskset 2 tasks threads 750'

        rate=/proc/sys/kernel/perf_event_max_sample_rate
        operf -F 2000 -d throttled sh -c "shares 500; echo 250 >$rate; shares 1500"
        operf -F 2000 -d limited shares 1000
    """
    )
    assert report("-l", "--root=sysroot", session="kaslr").stdout == Path("kaslr.report").read_text()
    kernel = symbols("lib-image:/proc/kallsyms", session="kaslr")
    assert share(kernel, "(no symbol)") < 1 and any("unmap" in name for name in kernel)
    assert max(int(row["address"], 16) for row in rows("-d", "lib-image:/proc/kallsyms", session="kaslr")) < 1 << 26

    assert len(rows("-l", "lib-image:/no-vmlinux", "image:tasks", session="hidden")) == 1 and "touch_pages" in symbols(
        session="hidden"
    )
    assert report(session="hidden").stderr.count("kernel.kptr_restrict is 2") == 1

    on_second = symbols("cpu:1", session="hotplug")
    assert on_second["thirty"] > 300 and on_second["old_thread"] > 300
    assert re.search("CPU 1 came online.*CPU 1 went offline", report(session="hotplug").stderr, re.S)

    achieved = re.search(
        r"throttled cpu-clock \d+ times, requested 2000 Hz, achieved (\d+) Hz", report(session="throttled").stderr
    )
    assert int(achieved[1]) < 1500
    assert (
        document(session="limited")["events"][0]["frequency"] == 250
        and "requested 2000 Hz" in report(session="limited").stderr
    )
    # At one sample a tick, the kernel throttles some of these too.
    assert 50 < tally("event", session="limited").total() < 400
