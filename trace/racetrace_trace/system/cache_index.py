"""Which folders of the cache are racetrace's, which are in use, and which go first.

The cache's root may hold the user's own files, so an entry is only what has a stamp in the index. A stamp's time is
that of the entry's last use. A run holds a shared lock on each of its entries, and removal takes an exclusive one.
"""

import fcntl
import os
import re
import shutil
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from racetrace_trace.system.log import log

_INDEX = ".racetrace-index"
_STAMP = re.compile(r"([a-z]+)-([0-9a-f]{32})")
_BLOCK_BYTES = 512
_FILL = 0.9
"""Eviction stops at this share of the limit, so that the next run need not measure the cache again."""
_TALLY_SECONDS = 24 * 3600
"""How long the tally is trusted. It lacks what killed runs wrote."""


@dataclass(frozen=True)
class Entry:
    root: Path
    kind: str
    key: str

    @property
    def folder(self) -> Path:
        return self.root / self.kind / self.key

    @property
    def stamp(self) -> Path:
        return self.root / _INDEX / f"{self.kind}-{self.key}"

    def size(self, written_since: float = 0) -> int:
        """On disk."""
        size = 0
        for folder, _, files in os.walk(self.folder):
            for name in (".", *files):
                with suppress(OSError):
                    status = os.lstat(f"{folder}/{name}")
                    if status.st_mtime >= written_since:
                        size += status.st_blocks * _BLOCK_BYTES
        return size

    def lock(self, locks: BinaryIO, command: int, kind: int) -> None:
        """Each entry is one byte of the file of locks, so a run needs one descriptor however many it uses.

        Unlike those of `lockf`, these locks also keep out the other threads of this process, and last through a fork.
        """
        fcntl.fcntl(locks, command, struct.pack("hhqqi4x", kind, os.SEEK_SET, int(self.key[:15], 16), 1, 0))

    def remove(self) -> bool:
        """Unless a run is using it. Where the file system has no locks, that cannot be known, and nothing goes."""
        try:
            with _lock_file(self.root).open("ab") as locks:
                self.lock(locks, fcntl.F_OFD_SETLK, fcntl.F_WRLCK)
                with suppress(FileNotFoundError):
                    shutil.rmtree(self.folder)
                self.stamp.unlink(missing_ok=True)
        except OSError as error:
            log.debug("kept %s: %s", self.folder, error)
            return False
        log.debug("removed %s", self.folder)
        return True


class Lease:
    """The entries that this process uses. No run removes them until it ends."""

    def __init__(self, root: Path, limit: int) -> None:
        self._root, self._limit = root, limit
        self._entries: set[Entry] = set()
        self._started = time.time() - 1  # A file system's clock is coarser.
        self._locks: BinaryIO | None = None
        with suppress(OSError):  # A read-only cache can still be read.
            _lock_file(root).parent.mkdir(parents=True, exist_ok=True)
            self._locks = os.fdopen(os.open(_lock_file(root), os.O_RDONLY | os.O_CREAT, 0o666), "rb")

    def take(self, entry: Entry) -> None:
        if self._locks:
            with suppress(OSError):
                entry.lock(self._locks, fcntl.F_OFD_SETLKW, fcntl.F_RDLCK)
        with suppress(OSError):
            entry.stamp.touch()
        self._entries.add(entry)

    def end(self) -> None:
        """Adds what this run wrote to the tally. The whole cache is measured only if that is too high or too old."""
        with suppress(OSError, KeyboardInterrupt, SystemExit):
            written = sum(entry.size(self._started) for entry in self._entries)
            if self._locks:
                self._locks.close()
                self._locks = None
            with _tally_file(self._root).open("a+b") as tally:
                if written:
                    tally.write(b"%d\n" % written)
                tally.seek(0)
                estimate = sum(int(line) for line in tally.read().split() if line.isdigit())
            measured = _lock_file(self._root).stat().st_mtime
            if estimate > self._limit or time.time() - measured > _TALLY_SECONDS:
                evict(self._root, int(self._limit * _FILL))


def entries(root: Path) -> list[Entry]:
    """The least recently used is first."""
    return [entry for _, entry in sorted(_stamped(root), key=lambda pair: pair[0])]


def evict(root: Path, room: int) -> list[Entry]:
    """Removes entries until the rest fit in `room` bytes, or are in use. Returns the rest."""
    sizes = {entry: entry.size() for entry in entries(root)}
    total, kept = sum(sizes.values()), []
    for entry, size in sizes.items():
        if (total > room or not room) and entry.remove():
            total -= size
        else:
            kept.append(entry)
    with suppress(OSError):
        _tally_file(root).write_text(f"{total}\n")
        _lock_file(root).touch()
    return kept


def _stamped(root: Path) -> Iterator[tuple[int, Entry]]:
    for stamp in (root / _INDEX).glob("*"):
        if name := _STAMP.fullmatch(stamp.name):
            with suppress(FileNotFoundError):
                yield stamp.stat().st_mtime_ns, Entry(root, name[1], name[2])


def _lock_file(root: Path) -> Path:
    """Its time is that at which the cache was last measured."""
    return root / _INDEX / "locks"


def _tally_file(root: Path) -> Path:
    return root / _INDEX / "tally"
