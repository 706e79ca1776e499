"""The sweep as machine code. Importing numba takes half a second, so this is loaded only for large inputs."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

import numba
from numba.extending import register_jitable

from racetrace_analyzer.conflicts import precedence
from racetrace_analyzer.conflicts import sweep as source
from racetrace_trace.cache import cache_folder, digest_files, sealed_files

_HERE = Path(__file__).parent
_Function = TypeVar("_Function", bound=Callable[..., object])


def _compiled(function: _Function) -> _Function:
    """numba trusts its cache, so a damaged file there would crash every analysis until someone removed it."""
    dispatcher = numba.njit(cache=True, nogil=True)(function)

    def call(*arguments: object) -> object:
        if not dispatcher.signatures:
            with suppress(OSError), sealed_files(_CACHE, "*.nb[ic]"):  # A full cache only costs time.
                dispatcher.compile(tuple(map(numba.typeof, arguments)))
        return dispatcher(*arguments)

    return cast(_Function, call)


for _name, _function in {**vars(precedence), **vars(source)}.items():
    if (
        inspect.isfunction(_function)
        and _function.__module__.startswith(__package__)
        and _name not in ("grown", "sweep")
    ):
        # These allocate nothing, and counting references to their arrays would take most of the time.
        register_jitable(_nrt=False, forceinline=True)(_function)
register_jitable(source.grown)

# numba notices changes to one file only, so the folder is named after the others that the code depends on.
_SOURCES = ("columns.py", "compiled.py", "precedence.py", "sweep.py", "../ordering/clocks.py")
_CACHE = cache_folder(f"numba/{digest_files(_HERE / name for name in _SOURCES)}")
numba.config.CACHE_DIR = str(_CACHE)
sweep = _compiled(source.sweep)
