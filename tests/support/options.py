"""What the commands advertise, and which of it the tests have used."""
import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

COMMANDS = "operf oprofiled opcontrol ocount ophelp opreport opannotate opgprof oparchive opimport optop oppush".split()
# Command lines that were understood: those of the running test, and those of the tests that passed.
pending = []
proven = []


@dataclass
class Option:
    name: str
    short: str
    values: list[str]

    def uses(self, lines):
        """What follows each use: a value, if it takes one."""
        for words in lines:
            for word, following in zip(words, [*words[1:], ""]):
                name, _, value = word.partition("=")
                if name == self.name or word == self.short:
                    yield value or following
                elif self.short and word.startswith(self.short):
                    yield word[2:]


def note(argv):
    words = [str(word) for word in argv]
    pending.extend([Path(word).name, *words[i + 1 :]] for i, word in enumerate(words) if Path(word).name in COMMANDS)


@cache
def advertised(command):
    text = subprocess.run([command, "--help"], capture_output=True, text=True, check=True).stdout
    options = []
    for entry in re.split(r"\n {2,6}(?=-)", text)[1:]:
        entry = " ".join(entry.split())
        short, name = re.match(r"(?:(-\S)(?:,| \[) )?(--[\w-]+)", entry).groups()
        listed = re.search(r"[a-z-]+(\|[a-z-]+)+|(?:one of|by|over|apart) ((?:[a-z-]+, )+[a-z-]+ or [a-z-]+)", entry)
        options.append(Option(name, short, re.split(r"\||, | or ", listed[2] or listed[0]) if listed else []))
    return options
