"""The user's earlier and saved queries. The prompt and the terminal UI share them."""

import json
import os
from contextlib import suppress
from pathlib import Path

from racetrace_trace.errors import RacetraceError
from racetrace_trace.system.cache import write_atomically
from racetrace_trace.system.text import decode_text

_REMEMBERED = 500
_MAX_NAME = 80


def _folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "racetrace"


def earlier_queries() -> list[str]:
    """The latest is last."""
    with suppress(OSError, ValueError, TypeError):
        return [query for query in json.loads((_folder() / "history.json").read_bytes()) if isinstance(query, str)]
    return []


def remember_query(query: str) -> None:
    """History is a convenience: where it cannot be written, queries still run."""
    queries = [other for other in earlier_queries() if other != query][-_REMEMBERED:]
    with suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
        write_atomically(_folder() / "history.json", json.dumps([*queries, query]).encode(), 0o600)


def saved_queries() -> dict[str, str]:
    found = {}
    for path in sorted((_folder() / "queries").glob("*.sql")):
        with suppress(OSError):
            found[path.stem] = decode_text(path.read_bytes(), path.name, errors="replace").strip()
    return found


def save_query(name: str, query: str) -> Path:
    """One file for each, so that `racetrace sql --file` can run it. Another query of that name is never replaced."""
    name = name.strip()
    fits = 0 < len(name.encode(errors="replace")) <= _MAX_NAME
    if not fits or not name.isprintable() or "/" in name or name.startswith("."):
        raise RacetraceError(f"a name has 1 to {_MAX_NAME} characters, no slash, and no dot at its start")
    path = _folder() / "queries" / f"{name}.sql"
    if saved_queries().get(name, query.strip()) != query.strip():
        raise RacetraceError(f"another query has that name. Choose a new one, or delete {path}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, f"{query.strip()}\n".encode())
    except OSError as error:
        raise RacetraceError(f"cannot write {path}: {error.strerror}") from error
    return path
