"""Opens a line in the user's editor. No shell is involved, as the path comes from a trace."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

from racetrace_trace.errors import RacetraceError

_TAKE_COLON = {"code": ["--goto"], "codium": ["--goto"], "cursor": ["--goto"], "subl": [], "zed": [], "hx": []}
"""These want FILE:LINE. The others, from vi to emacs, want +LINE FILE."""


@contextmanager
def editor_command(file: str, line: int, copy: str | None) -> Iterator[list[str]]:
    """If the file is gone, the command opens the trace's copy, read-only, for as long as the context lasts."""
    setting = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        words = shlex.split(setting)
    except ValueError:
        words = []
    if not words or not shutil.which(words[0]):
        raise RacetraceError(f"cannot run the editor `{setting}`. Set $EDITOR.")
    with tempfile.TemporaryDirectory(prefix="racetrace-copy-") as scratch:
        path = Path(file).absolute()  # An absolute path cannot be taken for an option.
        if not os.path.isfile(path):  # noqa: PTH113  Unlike Path.is_file, it accepts any name.
            if copy is None:
                raise RacetraceError(f"{file} is not on this machine, and the trace has no copy of it")
            path = Path(scratch, "copy-of-" + PurePath(file).name.replace("\0", "")[-100:])
            path.write_text(copy, encoding="utf-8")
            path.chmod(0o400)
        flags, line = _TAKE_COLON.get(PurePath(words[0]).name), max(line, 1)
        yield [*words, f"+{line}", str(path)] if flags is None else [*words, *flags, f"{path}:{line}"]
