"""What the commands advertise, and which of it the tests have used."""
import inspect
import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

COMMANDS = "operf oprofiled opcontrol ocount ophelp opreport opannotate opgprof oparchive opimport optop oppush".split()
# Command lines that were understood: those of the running test, and those of the tests that passed.
pending = []
proven = []
# For each test that was skipped, the words that it could have put on a command line.
skipped = []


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


def texts_in(thing, seen):
    """The strings in a value, or in a function and in the tests' own functions and constants that it names."""
    if id(thing) in seen:
        return
    seen[id(thing)] = thing
    if isinstance(thing, str):
        yield thing
    elif isinstance(thing, (list, tuple, set, frozenset, dict)):
        for item in thing.items() if isinstance(thing, dict) else thing:
            yield from texts_in(item, seen)
    elif inspect.iscode(thing):
        yield from texts_in(thing.co_consts, seen)
    elif inspect.isfunction(thing):
        function = inspect.unwrap(thing)
        path = Path(function.__code__.co_filename)
        # This file names every command.
        if path.is_relative_to(Path(__file__).parents[1]) and path != Path(__file__):
            named = [function.__globals__.get(name) for name in names_in(function.__code__)]
            yield from texts_in([function.__code__, function.__defaults__, *named], seen)


def names_in(code):
    return [*code.co_names, *(name for inner in code.co_consts if inspect.iscode(inner) for name in names_in(inner))]


def words_of(*things):
    return {word for text in texts_in(things, {}) for word in re.findall(r"[\w-]+", text)}


def untested(command, options, lines, skipped_words):
    """The options and values that no line has, and that no skipped test of this command names."""
    arguments = [words[1:] for words in lines if words[0] == command]
    missing = []
    for option in options:
        excuses = [words for words in skipped_words if command in words and {option.name, option.short} & words]
        uses = list(option.uses(arguments))
        values = {value for use in uses for value in use.split(",")}.union(*excuses)
        missing += [f"{option.name}={value}" for value in option.values if value not in values]
        if not uses and not excuses:
            missing.append(option.name)
    return missing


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
