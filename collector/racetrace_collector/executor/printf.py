"""Formats a device printf, as the CUDA programming guide describes it."""

import re
import struct
from collections.abc import Callable

_CONVERSION = re.compile(rb"%([-+ #0]*)(\*|\d{1,4})?(?:\.(\*|\d{0,4}))?(hh|h|ll|l|z|j|t|L)?([diuoxXcspfFeEgGaA%])")
_MAX_WIDTH = 9999


def format_printf(
    template: bytes, arguments: int, read: Callable[[int, int], bytes], read_string: Callable[[int], bytes]
) -> tuple[bytes, int]:
    """Returns the text and the number of arguments used. `arguments` points to their naturally aligned values."""
    offset = used = 0

    def take(code: str) -> int | float:
        nonlocal offset, used
        size = struct.calcsize(code)
        offset += -offset % size + size
        used += 1
        value: int | float = struct.unpack(code, read(arguments + offset - size, size))[0]
        return value

    def number(field: bytes | None) -> int | None:
        return (
            None
            if field is None
            else max(-_MAX_WIDTH, min(_MAX_WIDTH, int(take("i") if field == b"*" else field or 0)))
        )

    def convert(match: re.Match[bytes]) -> bytes:
        flags, length, letter = match[1], match[4] or b"", match[5]
        if letter == b"%":
            return letter
        width, precision = number(match[2]), number(match[3])
        padding = b"%" + flags + (str(width).encode() if width else b"")
        spec = padding + (b".%d" % precision if precision is not None and precision >= 0 else b"")
        if letter == b"s":
            pointer = int(take("Q"))
            return (spec + b"s") % (read_string(pointer) if pointer else b"(null)")
        if letter == b"p":
            pointer = int(take("Q"))
            return (padding + b"s") % (b"%#x" % pointer if pointer else b"(nil)")
        if letter == b"c":
            return (padding + b"c") % (int(take("i")) & 0xFF)
        if letter in b"aA":
            text = re.sub(r"\.?0*p", "p", float(take("d")).hex()).encode()
            return (padding + b"s") % (text.upper() if letter == b"A" else text)
        if letter in b"fFeEgG":
            return (spec + letter) % take("d")
        bits = {b"": 32, b"h": 16, b"hh": 8}.get(length, 64)
        value = int(take("Q" if bits == 64 else "I")) % (1 << bits)
        return ((spec + letter) % (value - (value >> bits - 1 << bits) if letter in b"di" else value)).replace(
            b"0o", b"0"
        )

    return _CONVERSION.sub(convert, template), used
