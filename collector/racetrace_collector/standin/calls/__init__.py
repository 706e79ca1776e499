"""The CUDA runtime and driver APIs. A function serves both where their calls agree."""

from importlib import import_module
from pathlib import Path

from racetrace_collector.standin.registry import ENTRIES

for _file in sorted(Path(__file__).parent.glob("[a-z]*.py")):
    import_module(f"{__name__}.{_file.stem}")

__all__ = ["ENTRIES"]
