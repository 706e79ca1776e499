"""The sweep as machine code. Importing numba takes half a second, so this is loaded only for large inputs."""

import inspect
from pathlib import Path

import numba
from numba.extending import register_jitable

from racetrace_analyzer.conflicts import precedence
from racetrace_analyzer.conflicts import sweep as source
from racetrace_trace.cache import cache_folder, digest_files

_HERE = Path(__file__).parent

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
numba.config.CACHE_DIR = str(
    cache_folder(f"numba/{digest_files([*_HERE.glob('*.py'), _HERE.parent / 'ordering/clocks.py'])}")
)
sweep = numba.njit(cache=True, nogil=True)(source.sweep)
