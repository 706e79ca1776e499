"""Advice is written in CUDA's terms. This puts it in those of the Python language that a kernel is written in."""

import re
from dataclasses import replace

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.findings import Finding, Side

_BARRIER = r"__syncthreads\(\)( \(or __syncwarp\(\), if it stays within a warp\))?"
_FLAG = r"with a flag and a __threadfence\(\) on each side"
_BULK_WAIT = r"its thread's cp\.async\.bulk\.commit_group and wait_group \(\.read frees only the source\)"
_WGMMA_WAIT = r"wgmma\.commit_group and a wgmma\.wait_group whose count covers that group"
_TRITON = {
    _BARRIER: "tl.debug_barrier()",
    _FLAG: "with a flag that tl.atomic_xchg sets after a tl.debug_barrier(), and tl.atomic_cas reads",
    r"Add __threadfence\(\) after the atomic or flag read, or make that read an acquire": (
        'Read the flag with an atomic whose `sem` is "acquire" or "acq_rel"'
    ),
    r"__threadfence\(\) and atomics without the _block suffix": 'atomics with scope="gpu"',
}
_GLUON = {
    **_TRITON,
    _BARRIER: "gl.barrier()",
    _BULK_WAIT: "a tma.store_wait whose count covers it",
    _WGMMA_WAIT: "a warpgroup_mma_wait whose count covers it",
    r"fence\.proxy\.async": "fence_async_shared()",
    r"tcgen05\.commit": "tcgen05_commit",
}
_PALLAS = {
    _BARRIER: "a barrier_arrive and a barrier_wait",
    rf"Use atomics on both sides, split the kernel in two, or hand the data over {_FLAG}": (
        "Give each block its own elements, split the kernel in two, or use a ClusterBarrier within a cluster"
    ),
    _BULK_WAIT: "its thread's commit group and wait_smem_to_gmem (wait_read_only frees only the source)",
    _WGMMA_WAIT: "a wgmma_wait whose count covers it",
    r"fence\.proxy\.async": "commit_smem()",
    r"tcgen05\.commit": "tcgen05_commit_arrive",
    r"tcgen05\.wait::ld in its warp": "wait_load_tmem() in its thread",
    r"tcgen05\.wait::st in its warp": "commit_tmem() in its thread",
}


def is_triton(catalog: Catalog, file: str) -> bool:
    """Or Gluon. A Python file may instead hold CUDA in a string."""
    text = "\n".join(catalog.source(file)) if file.endswith(".py") else ""
    return ".jit" in text and "triton" in text and "__global__" not in text


def _terms(catalog: Catalog, side: Side) -> dict[str, str]:
    file = side.file
    if any(site.file == file and site.opcode.startswith("pallas.") for site in catalog.sites.values()):
        return _PALLAS
    if not is_triton(catalog, file):
        return {}
    decorators = re.findall(r"^\s*@(\w+)\.jit", "\n".join(catalog.source(file)[: side.line]), re.MULTILINE)
    return _GLUON if decorators[-1:] == ["gluon"] else _TRITON


def in_own_terms(catalog: Catalog, finding: Finding) -> Finding:
    advice, side = finding.help, finding.sites[0]
    for pattern, term in _terms(catalog, side).items() if side.file.endswith(".py") else ():
        advice = re.sub(pattern, term, advice)
    return replace(finding, help=advice)
