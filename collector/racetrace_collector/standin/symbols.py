"""The names that the stand-in libraries export. A missing one would kill the program, so this is the whole API."""

from pathlib import Path

RUNTIME = Path(__file__).with_name("runtime_symbols.txt").read_text().split()
DRIVER = Path(__file__).with_name("driver_symbols.txt").read_text().split()

_EXPORTED = frozenset(DRIVER)
_REVISIONS = {
    "cuCtxCreate": (3020, 11040, 12050),
    "cuStreamGetCaptureInfo": (11030, 12030),
    "cuStreamGetCtx": (12050,),
    **dict.fromkeys(("cuMemAdvise", "cuMemPrefetchAsync"), (12020,)),
    **dict.fromkeys(("cuGetProcAddress", "cuGraphExecUpdate", "cuGraphAddKernelNode"), (12000,)),
    **dict.fromkeys(("cuGraphKernelNodeGetParams", "cuGraphKernelNodeSetParams"), (12000,)),
    "cuGraphExecKernelNodeSetParams": (12000,),
    **dict.fromkeys(("cuGraphAddNode", "cuGraphAddDependencies", "cuGraphRemoveDependencies"), (12030,)),
    **dict.fromkeys(("cuGraphGetEdges", "cuGraphNodeGetDependencies", "cuGraphNodeGetDependentNodes"), (12030,)),
    "cuStreamUpdateCaptureDependencies": (12030,),
    **dict.fromkeys(("cuCtxGetDevice", "cuCtxSynchronize", "cuMemcpyBatchAsync", "cuMemcpy3DBatchAsync"), (13000,)),
}
"""The CUDA versions that brought a call's _v2, _v3 and so on (cudaTypedefs.h). Any other _v2 serves all versions."""


def driver_symbol(name: str, version: int, per_thread: bool) -> str | None:
    """The symbol that cuGetProcAddress gives for a name."""
    revision = 1 + sum(since <= version for since in _REVISIONS.get(name, (0,)))
    stems = [f"{name}_v{revision}", name]
    suffixes = ("_ptsz", "_ptds", "") if per_thread else ("",)
    return next((stem + suffix for stem in stems for suffix in suffixes if stem + suffix in _EXPORTED), None)
