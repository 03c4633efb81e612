"""Seeded mutations of file contents."""

import re
import struct

import numpy as np

_TOKENS = [
    *(b"", b"0", b"-1", b"1", b"63", b"6000", b"9999", b"1e9", b"1e999", b"1e-320", b"nan", b"inf"),
    *(b"9" * 5000, b"true", b"null", b"[]", b"{}", b'""', b'"', b"..", b"/", b"\0", b"\r", b"\xff"),
    *("é\u2028".encode(), b"x" * 140_000, b"[" * 2000, b"a." * 2000, b"1979-05-27"),
]
_NUMBERS = [
    *(bytes([number]) for number in (0, 1, 2, 3, 4, 8, 16, 32, 64, 127, 128, 255)),
    *(struct.pack(f"{order}H", n) for order in "<>" for n in (0, 63, 65, 6000, 2**15, 2**16 - 1)),
    *(struct.pack("<i", n) for n in (0, -1, 9999, 500_000, 2**24, 2**28, 2**31 - 1, -(2**31))),
    *(struct.pack(f"<{kind}", n) for kind in "fd" for n in (np.nan, np.inf, -1, 3e38, 1e-40)),
]


def truncate(data, rng):
    return data[: rng.choice([_choose_offset(data, rng), rng.randrange(len(data))])]


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        offset, other = _choose_offset(data, rng), _choose_offset(data, rng)
        new = rng.choice([rng.choice(_NUMBERS)] * 4 + [rng.randbytes(1), data[other:][:8]])
        data[offset : offset + rng.choice([len(new)] * 9 + [0, 16])] = new
    return bytes(data)


def mutate_tokens(data, rng):
    """Replace tokens, and duplicate or delete lines and elements."""
    for _ in range(rng.choice([1, 1, 2, 4])):
        pattern = rng.choice([rb"-?\d[\d.]*", rb"[\w.-]+", rb'"[^"\n]*"|<(\w+)>.*?</\1>|.+\n'])
        if matches := list(re.finditer(pattern, data[:20_000])):
            old, other = rng.choice(matches), rng.choice(matches)
            new = rng.choice([rng.choice(_TOKENS)] * 3 + [other[0], old[0] * 2, b""])
            data = data[: old.start()] + new + data[old.end() :]
    return data


def _choose_offset(data, rng):
    """The sample images are constant, so non-repeating bytes are file structure."""
    values = np.frombuffer(bytes(data), np.uint8)
    changes = np.flatnonzero(values[12:] != values[:-12]) + 12
    return max(int(rng.choice(changes)) - rng.randrange(4), 0) if len(changes) else 0
