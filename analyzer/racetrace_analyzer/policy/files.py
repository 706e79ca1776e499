"""Reads the text files that users write."""

import codecs
import re
from pathlib import Path

from racetrace_trace.errors import RacetraceError


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise RacetraceError(f"cannot read {path}: {error.strerror}") from error


def decode_text(data: bytes, name: str) -> str:
    """Accepts what editors and shells on Windows write: a byte order mark, UTF-16 and other line endings."""
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RacetraceError(f"{name}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text)
