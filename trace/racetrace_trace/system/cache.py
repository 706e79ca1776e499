"""The per-user cache. Every entry is named by its content, so concurrent runs can share it."""

import atexit
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from racetrace_trace.errors import RacetraceError
from racetrace_trace.system.cache_index import Entry, Lease
from racetrace_trace.system.log import log
from racetrace_trace.system.sizes import parse_size

DRAFT_PREFIX = ".partial-"
"""Starts the name of a folder in which a file is being made. A killed run may leave one behind."""
_DEFAULT_LIMIT = "2GB"
_ADVICE = "Set RACETRACE_CACHE_DIR to a writable folder."


def cache_root() -> Path:
    if chosen := os.environ.get("RACETRACE_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "racetrace").absolute()


def cache_limit() -> int:
    return parse_size(os.environ.get("RACETRACE_CACHE_SIZE") or _DEFAULT_LIMIT, "RACETRACE_CACHE_SIZE")


def cache_entry(kind: str, key: str) -> Path:
    """The folder for a `digest`. It stays while this process runs, and may be evicted as a whole after that."""
    entry = Entry(cache_root(), kind, key)
    _lease(entry.root).take(entry)
    try:
        entry.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RacetraceError(f"cannot write to the cache folder {entry.root}: {error.strerror}. {_ADVICE}") from error
    return entry.folder


@cache
def _lease(root: Path) -> Lease:
    lease = Lease(root, cache_limit())
    atexit.register(lease.end)
    return lease


def digest(*pieces: str | bytes) -> str:
    state = hashlib.sha256()
    for piece in pieces:
        data = piece.encode(errors="surrogateescape") if isinstance(piece, str) else piece
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()[:32]


def digest_files(paths: Iterable[Path]) -> str:
    return digest(*(path.read_bytes() for path in sorted(paths)))


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A file that takes the place of `path`. Readers see the old content or the new, even if this process is killed."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=DRAFT_PREFIX) as scratch:
            yield (draft := Path(scratch, path.name))
            draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def write_atomically(path: Path, data: bytes, mode: int | None = None) -> None:
    with drafting(path) as draft:
        draft.write_bytes(data)
        if mode is not None:
            draft.chmod(mode)


def store_build(path: Path, data: bytes) -> None:
    """Keeps a program or library in the cache, with a seal beside it that is named after its content."""
    try:
        _seal(path, data).touch()
        write_atomically(path, data, 0o755)
    except OSError as error:
        raise RacetraceError(f"cannot write to the cache folder {path.parent}: {error.strerror}. {_ADVICE}") from error


def holds_build(path: Path) -> bool:
    """Whether the file is still as `store_build` left it. A damaged one could crash, or run the wrong kernels."""
    try:
        intact = _seal(path, path.read_bytes()).exists() and bool(path.stat().st_mode & stat.S_IXUSR)
    except OSError:
        intact = False
    log.debug("%s %s", "hit" if intact else "miss", path)
    return intact


def _seal(path: Path, data: bytes) -> Path:
    return path.with_name(f".{path.name}.{digest(data)}")
