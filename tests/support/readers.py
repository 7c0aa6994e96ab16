"""Reads exported profiles, with the tools that they are for where there are any."""
import json
import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from support.tools import run


def pprof(*argv):
    return run("go", "tool", "pprof", *argv).stdout


def pprof_totals(path, *argv):
    text = pprof("-top", "-nodefraction=0", *argv, path)
    flat = Counter(
        {
            line[2].removesuffix(" (inline)"): int(line[1])
            for line in re.finditer(r"^ *(\d+)(?:ns)? +\S+% +\S+% +\S+ +\S+% +(.*)$", text, re.M)
        }
    )
    return int(re.search(r"of (\d+)(?:ns)? total", text)[1]), flat


def callgrind_totals(path):
    text = run("callgrind_annotate", "--threshold=100", "--auto=no", "--show-percs=no", path)
    assert "WARNING" not in text.stderr
    return Counter(
        {line[2]: int(line[1].replace(",", "")) for line in re.finditer(r"^ *([\d,]+) +(.*)$", text.stdout, re.M)}
    )


def speedscope_stacks(path):
    content = json.loads(Path(path).read_text())
    found, (profile,) = Counter(), content["profiles"]
    for stack, weight in zip(profile["samples"], profile["weights"]):
        found[";".join(content["shared"]["frames"][frame]["name"] for frame in stack)] += weight
    return found


def svg_titles(path):
    return [title.text for title in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}title")]
