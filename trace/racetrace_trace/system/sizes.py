"""Sizes in bytes, as users write them."""

import re

from racetrace_trace.errors import RacetraceError

_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


def parse_size(text: str, setting: str) -> int:
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d{1,9})?)\s*([KMGT])(?:I?B)?\s*", text.upper(), re.ASCII)
    if not match or not float(match[1]):
        raise RacetraceError(f"{setting} {text} is not a size such as 512MB or 2GB")
    return int(float(match[1]) * _UNITS[match[2]])


def size_in_words(size: int) -> str:
    unit = next((unit for unit in reversed(_UNITS) if size >= _UNITS[unit]), "K")
    return f"{size / _UNITS[unit]:.1f} {unit}iB"
