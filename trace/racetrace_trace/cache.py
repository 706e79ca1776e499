"""The per-user cache. Every entry is named by its content, so concurrent runs can share it."""

import hashlib
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from racetrace_trace.errors import RacetraceError


def cache_folder(name: str) -> Path:
    root = os.environ.get("RACETRACE_CACHE_DIR") or (
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "racetrace"
    )
    folder = Path(root, name).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RacetraceError(
            f"cannot create the cache folder {folder}: {error.strerror}. Set RACETRACE_CACHE_DIR to a writable folder."
        ) from error
    return folder


def digest(*pieces: str | bytes) -> str:
    state = hashlib.sha256()
    for piece in pieces:
        data = piece.encode(errors="surrogateescape") if isinstance(piece, str) else piece
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()[:32]


def digest_files(paths: Iterable[Path]) -> str:
    return digest(*(path.read_bytes() for path in sorted(paths)))


def write_atomically(path: Path, data: bytes, mode: int | None = None) -> None:
    """Readers see the old content or the new, even if this process is killed."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        draft = Path(scratch, path.name)
        draft.write_bytes(data)
        if mode is not None:
            draft.chmod(mode)
        draft.replace(path)
