"""Found through PYTHONPATH by every Python that racetrace starts, whatever its version and environment."""

import os
import sys

_PACKAGE = "_racetrace_hooks"
_OLDEST = (3, 10)


def _start():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    if sys.version_info >= _OLDEST and "RACETRACE_SOCKET" in os.environ and _PACKAGE not in sys.modules:
        # The hooks get a name of their own, since the rest of racetrace is not installed in this interpreter.
        sys.modules[_PACKAGE] = package = type(sys)(_PACKAGE)
        package.__path__ = [os.path.dirname(os.path.realpath(here))]
        __import__(_PACKAGE + ".imports").imports.watch()
    # This file hides the environment's own.
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = this
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise


_start()
