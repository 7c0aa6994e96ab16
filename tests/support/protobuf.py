"""As much of protocol buffers as pprof's profiles need."""
from collections import defaultdict
from pathlib import Path

from support.segment import Column


def fields(message):
    """The values of each field by its number."""
    found, reader = defaultdict(list), Column(message)
    while reader.at < len(message):
        key, value = reader.number(), reader.number()
        found[key >> 3].append(reader.take(value) if key & 7 == 2 else value)
    return found


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def write_pprof(path, types, samples, period_type=None):
    """Types are "name/unit", and each sample is a function with its values."""
    strings = {"": 0}

    def text(string):
        return strings.setdefault(string, len(strings))

    def value_type(spelling):
        name, unit = spelling.split("/")
        return field(1, text(name)) + field(2, text(unit))

    parts = [field(1, value_type(spelling)) for spelling in types]
    if period_type:
        parts.append(field(11, value_type(period_type)))
    for number, (function, values) in enumerate(samples, 1):
        parts.append(field(5, field(1, number) + field(2, text(function))))
        parts.append(field(4, field(1, number) + field(4, field(1, number))))
        parts.append(field(2, field(1, number) + b"".join(field(2, value) for value in values)))
    Path(path).write_bytes(b"".join(parts + [field(6, string.encode()) for string in strings]))
