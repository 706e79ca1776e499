"""Writes files that a user names and keeps, such as a baseline, so that a failed write leaves the old content."""

import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from racetrace_trace.system.cache import drafting

_MAX_LINKS = 40
_ONLY_IN_PLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)
"""The file's folder cannot be changed, or the file is mounted on its own, as into a container."""


@contextmanager
def open_output(path: Path) -> Iterator[TextIO]:
    """A regular file gets all the text at the end, or none of it. A pipe or a device gets it as it comes."""
    if (descriptor := _own_descriptor(path)) is not None:
        with os.fdopen(descriptor, "w", encoding="utf-8", closefd=False) as stream:
            yield stream
    elif path.exists() and not path.is_file():
        with path.open("w", encoding="utf-8") as stream:
            yield stream
    else:
        yield (text := io.StringIO())
        replace_content(path, text.getvalue().encode())


def can_write(path: Path) -> bool:
    if _own_descriptor(path) is not None:
        return True
    return os.access(path if path.exists() else Path(os.path.realpath(path)).parent, os.W_OK)


def replace_content(path: Path, data: bytes) -> None:
    """Links to the file, its mode and its owner stay."""
    target, old = Path(os.path.realpath(path)), None
    with suppress(FileNotFoundError):
        old = target.stat()
    if old and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    try:
        with drafting(target) as draft, draft.open("wb") as file:
            file.write(data)
            file.flush()
            if old:
                with suppress(OSError):  # Only root may give a file away.
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            os.fsync(file.fileno())
    except OSError as error:
        if not old or error.errno not in _ONLY_IN_PLACE:
            raise
        _overwrite(target, data)


def _overwrite(path: Path, data: bytes) -> None:
    """The room is claimed first, so a full disk still leaves the old content."""
    with path.open("r+b") as file:
        size = os.fstat(file.fileno()).st_size
        try:
            os.posix_fallocate(file.fileno(), 0, max(len(data), 1))
        except OSError:
            file.truncate(size)
            raise
        file.write(data)
        file.truncate()


def _own_descriptor(path: Path) -> int | None:
    """For /dev/stdout and its like. Opening the file behind it afresh would drop what the program has printed there."""
    for _ in range(_MAX_LINKS):
        if not path.is_symlink():
            break
        if os.path.realpath(path.parent) == os.path.realpath("/proc/self/fd"):
            return int(path.name)
        path = path.parent / path.readlink()
    return None
