"""Temporary folders that a later run removes, if this one is killed."""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from racetrace_trace.system.cache import digest

_CONTENT = "files"


@contextmanager
def scratch_folder(large: bool = False) -> Iterator[Path]:
    """An empty folder. Its parent holds nothing else, and is locked for as long as it is in use.

    One for `large` files is always where TMPDIR says. Any other has a path that is safe in LD_PRELOAD and in the shell
    commands that nvcc composes.
    """
    root = tempfile.gettempdir()
    if not large and not re.fullmatch(r"[\w./-]+", root, re.ASCII):
        root = "/tmp"
    # Machines that share the folder may not see each other's locks, so each clears only its own.
    prefix = f"racetrace-{digest(os.uname().nodename)[:8]}-"
    _remove_abandoned(root, prefix)
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=root, ignore_cleanup_errors=True) as parent,
        _opened(parent) as held,
    ):
        with suppress(OSError):  # Where there are no locks, a later run gets none either, and removes nothing.
            fcntl.flock(held, fcntl.LOCK_SH)
        (folder := Path(parent, _CONTENT)).mkdir()
        yield folder


@contextmanager
def _opened(folder: str | Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@cache
def _remove_abandoned(root: str, prefix: str) -> None:
    for parent in Path(root).glob(f"{prefix}*"):
        with suppress(OSError), _opened(parent) as descriptor:
            # One that has no content yet may be about to be locked.
            if os.fstat(descriptor).st_uid == os.geteuid() and (parent / _CONTENT).is_dir():
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(parent)
