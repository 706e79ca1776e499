"""The CUDA runtime and driver APIs. A function serves both where their calls agree."""

from importlib import import_module
from pkgutil import iter_modules

from racetrace_collector.runtime.registry import ENTRIES

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["ENTRIES"]
