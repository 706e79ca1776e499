"""Formats a device printf, as the CUDA programming guide describes it."""

import re
import struct
from collections.abc import Callable

from racetrace_collector.ptx.types import signed

_CONVERSION = re.compile(rb"%([-+ #0]*)(\*|\d{1,4})?(?:\.(\*|\d{0,4}))?(hh|h|ll|l|z|j|t|L)?([diuoxXcspfFeEgGaA%])")
_INTEGER_BITS = {None: 32, b"h": 16, b"hh": 8}
_MAX_WIDTH = 9999


class Printf:
    def __init__(self, arguments: int, read: Callable[[int, int], bytes], read_string: Callable[[int], bytes]) -> None:
        """`arguments` points to their naturally aligned values."""
        self._arguments, self._read, self._read_string = arguments, read, read_string
        self._offset = 0
        self.used = 0

    def format(self, template: bytes) -> bytes:
        return _CONVERSION.sub(self._convert, template)

    def _take(self, code: str) -> int | float:
        size = struct.calcsize(code)
        start = self._offset + -self._offset % size
        self._offset = start + size
        self.used += 1
        value: int | float = struct.unpack(code, self._read(self._arguments + start, size))[0]
        return value

    def _number(self, field: bytes) -> int:
        number = int(self._take("i") if field == b"*" else field or 0)
        return max(-_MAX_WIDTH, min(_MAX_WIDTH, number))

    def _convert(self, match: re.Match[bytes]) -> bytes:
        flags, width, precision, length, letter = match.groups()
        if letter == b"%":
            return letter
        padding = b"%" + flags
        if width and (columns := self._number(width)):
            padding += b"%d" % columns
        spec = padding
        if precision is not None and (digits := self._number(precision)) >= 0:
            spec += b".%d" % digits
        if letter == b"s":
            pointer = int(self._take("Q"))
            return (spec + b"s") % (self._read_string(pointer) if pointer else b"(null)")
        if letter == b"p":
            pointer = int(self._take("Q"))
            return (padding + b"s") % (b"%#x" % pointer if pointer else b"(nil)")
        if letter == b"c":
            return (padding + b"c") % (int(self._take("i")) & 0xFF)
        if letter in b"aA":
            text = re.sub(r"\.?0*p", "p", float(self._take("d")).hex()).encode()
            return (padding + b"s") % (text.upper() if letter == b"A" else text)
        if letter in b"fFeEgG":
            return (spec + letter) % self._take("d")
        bits = _INTEGER_BITS.get(length, 64)
        word = int(self._take("Q" if bits == 64 else "I"))
        value = signed(word, bits) if letter in b"di" else word % (1 << bits)
        return ((spec + letter) % value).replace(b"0o", b"0")
