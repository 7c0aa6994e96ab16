"""Writes perf.data files, to replay records that the installed perf cannot make."""
import struct
import subprocess

IP, TID, TIME, CHAIN, CPU, REGISTERS, STACK, IDENTIFIER = 1, 2, 4, 0x20, 0x80, 0x1000, 0x2000, 0x10000
KERNEL_CONTEXT, USER_CONTEXT, DEFERRED_CONTEXT = 2**64 - 128, 2**64 - 512, 2**64 - 640


def padded(text):
    raw = text.encode() if isinstance(text, str) else text
    return raw + bytes(8 - len(raw) % 8)


class PerfData:
    def __init__(self, order="<", architecture="x86_64", fields=0, register_mask=0, attr_size=128, frequency=0):
        self.order, self.architecture, self.records, self.time = order, architecture, [], 0
        self.fields = IP | TID | TIME | fields
        flags = sum(1 << (bit if order == "<" else 63 - bit) for bit in (18, 24, *([10] if frequency else [])))
        self.attr = self.pack(
            "IIQQQQQ24xQQ", 1, attr_size, 0, frequency or 1000000, self.fields, 0, flags, 0, register_mask
        ).ljust(attr_size, b"\0")[:attr_size]

    def pack(self, layout, *values):
        return struct.pack(self.order + layout, *values)

    def framed(self, kind, body, misc=0):
        return self.pack("IHH", kind, misc, len(body) + 8) + body

    def identity(self, pid, cpu=0):
        self.time += 1000
        return self.pack("IIQ", pid, pid, self.time) + (self.pack("II", cpu, 0) if self.fields & CPU else b"")

    def add(self, kind, body, misc=2, pid=7):
        self.records.append(self.framed(kind, body + self.identity(pid), misc))

    def execute(self, name, pid=7):
        self.add(3, self.pack("II", pid, pid) + padded(name), 0x2002, pid)

    def map(self, start, size, offset, path, build_id="", pid=7):
        raw = bytes.fromhex(build_id)
        self.add(
            10, self.pack("IIQQQB3x20s8x", pid, pid, start, size, offset, len(raw), raw) + padded(path), 0x4002, pid
        )

    def sample(self, ip, rest=b"", pid=7, cpu=0, misc=2):
        self.records.append(self.framed(9, self.pack("Q", ip) + self.identity(pid, cpu) + rest, misc))

    def chain(self, addresses):
        return self.pack(f"{len(addresses) + 1}Q", len(addresses), *addresses)

    def user_state(self, word_size, registers, stack):
        room = padded(stack) + bytes(8)
        return (
            self.pack(f"{len(registers) + 2}Q", word_size // 4, *registers, len(room))
            + room
            + self.pack("Q", len(stack))
        )

    def compress(self, kind):
        """Cuts the stream at an odd place, as perf may."""
        packed = subprocess.run(["zstd", "-c"], input=b"".join(self.records), capture_output=True, check=True).stdout
        self.records = [
            self.framed(kind, piece if kind == 81 else self.pack("Q", len(piece)) + padded(piece))
            for piece in (packed[:37], packed[37:])
        ]

    def text_feature(self, text):
        return self.pack("I", len(padded(text))) + padded(text)

    def piped(self):
        return (
            self.pack("QQ", 0x32454C4946524550, 16)
            + self.framed(64, self.attr)
            + self.framed(80, self.pack("Q", 6) + self.text_feature(self.architecture))
            + b"".join(self.records)
        )

    def file(self):
        attrs, data = self.attr + bytes(16), b"".join(self.records)
        features = [self.text_feature("elsewhere"), self.text_feature(self.architecture)]
        first = 104 + len(attrs) + len(data) + 32
        return (
            self.pack(
                "7Q16xQ24x",
                0x32454C4946524550,
                104,
                len(attrs),
                104,
                len(attrs),
                104 + len(attrs),
                len(data),
                1 << 3 | 1 << 6,
            )
            + attrs
            + data
            + self.pack("4Q", first, len(features[0]), first + len(features[0]), len(features[1]))
            + b"".join(features)
        )
