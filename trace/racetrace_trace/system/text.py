"""Reads the text that users write."""

import codecs
import re
from pathlib import Path

from racetrace_trace.errors import RacetraceError


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise RacetraceError(f"cannot read {path}: {error.strerror}") from error


def decode_text(data: bytes, name: str, errors: str = "strict") -> str:
    """UTF-8, or the UTF-16 that PowerShell writes, with any line ends."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return re.sub(r"\r\n?", "\n", data.decode("utf-16" if wide else "utf-8-sig", errors))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RacetraceError(f"{name}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None
