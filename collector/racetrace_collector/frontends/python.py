"""Python programs: which interpreter runs a script, and how the hooks get into every interpreter."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from racetrace_collector.process.inheritance import Action, Rule
from racetrace_trace.errors import RacetraceError

_STARTUP = Path(__file__).parents[1] / "hooks" / "startup"
_FRAMEWORKS = ("triton", "torch", "jax")


def find_interpreter(given: str | None) -> Path:
    """`given` may be a command, a path or a virtual environment. Links stay, since they select an environment."""
    if given is None:
        activated = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        if not activated and any(map(find_spec, _FRAMEWORKS)):
            return Path(sys.executable)
        return Path(shutil.which("python") or shutil.which("python3") or sys.executable).absolute()
    path = Path(given).expanduser()
    if not (found := shutil.which(path / "bin" / "python") or shutil.which(path) or shutil.which(given)):
        raise RacetraceError(f"--python {given} is neither an interpreter nor a virtual environment")
    return Path(found).absolute()


def hook_rule(folder: Path) -> Rule:
    """What makes a Python load the hooks. `folder` is a scratch folder."""
    (folder / "python").symlink_to(_STARTUP)
    return Rule(Action.PREPEND, "PYTHONPATH", f"{folder}/python")
