"""Prints the tables of docs/performance.md. Name sections to run only those."""

import json
import os
import shutil
import statistics
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from measure import KERNELS, RACETRACE, median, once, row, table
from oclgrind_input import oclgrind_input

PEER_SIZES = {"matmul": 256, "reduce": 1 << 21, "hist": 1 << 22, "csr": 500_000}
SHAPES = {
    "blocks": "4,000 blocks",
    "iterations": "8,000 loop turns",
    "word": "102,400 threads racing on one word",
    "counter": "102,400 threads on one counter, with fences",
    "lock": "2,560 threads on one lock",
    "pipeline": "2,000 items through an mbarrier pipeline",
    "launches": "1,000 launches on four streams",
}
CUTLASS_GEMM = Path(__file__).parents[1] / "tests" / "programs" / "cutlass_gemm.cu"


def accesses(output: str) -> int:
    return json.loads(output[output.index("{") :])["summary"]["accesses"]


def peers(scratch: Path) -> None:
    if not shutil.which("oclgrind-kernel"):
        raise SystemExit("This needs oclgrind-kernel, which is in Debian's package oclgrind.")
    table("Program", "Lane accesses", "`racetrace run`", "Oclgrind", "Times faster", "Trace bytes per access")
    ratios = []
    for name, size in PEER_SIZES.items():
        program = (KERNELS / f"{name}.cu", size)
        ours = median(*RACETRACE, "run", "--format=json", *program)
        (scratch / "input.sim").write_text(oclgrind_input(name, size))
        theirs = once("oclgrind-kernel", "--data-races", scratch / "input.sim", cwd=KERNELS)
        once(*RACETRACE, "collect", "-o", scratch / name, *program)
        count, stored = accesses(ours.output), sum(p.stat().st_size for p in (scratch / name).rglob("*.*"))
        ratios.append(theirs.cpu / ours.cpu)
        times = (f"{ours.cpu:.2f} s", f"{theirs.cpu:.1f} s", f"{ratios[-1]:.0f}")
        row(f"{name} {size}", f"{count / 1e6:.1f} M", *times, f"{stored / count:.2f}")
    row("Geometric mean", "", "", "", f"{statistics.geometric_mean(ratios):.0f}", "")


def speed(scratch: Path) -> None:
    table("Measure", "Result")
    once("g++", "-O2", "-fsanitize=thread", KERNELS / "matmul_tsan.cpp", "-o", scratch / "tsan")
    ours, theirs = median(*RACETRACE, "run", "--format=json", KERNELS / "matmul.cu", 512), median(scratch / "tsan", 512)
    rates = [accesses(ours.output) / cost.cpu / 1e6 for cost in (ours, theirs)]
    row("matmul 512, accesses per second", f"{rates[0]:.0f} M, against ThreadSanitizer's {rates[1]:.0f} M")

    build, small = (*RACETRACE, "build", "--", "nvcc", "-O2"), scratch / "small"
    once(*build, "-arch=sm_80", KERNELS / "matmul.cu", "-o", small)
    row("A prebuilt matmul 32, start to verdict", f"{median(*RACETRACE, 'run', small, 32).cpu:.2f} s")
    first = once(*RACETRACE, "run", small, 32, env=os.environ | {"RACETRACE_CACHE_DIR": str(scratch / "cache")})
    row("The same with an empty cache", f"{first.cpu:.1f} s")
    row("`racetrace --help`", f"{median(*RACETRACE, '--help').cpu:.2f} s")

    include = distribution("nvidia-cutlass").locate_file("cutlass_library/source/include")
    for arch in (90, 100):
        flags = ["-std=c++17", "--expt-relaxed-constexpr", f"-I{include}", "-DNDEBUG", f"-DARCH={arch}", "-DSIDE=512"]
        target = f"-gencode=arch=compute_{arch}a,code=compute_{arch}a"
        once(*build, *flags, target, CUTLASS_GEMM, "-lcuda", "-o", scratch / "gemm")
        cost = median(*RACETRACE, "run", scratch / "gemm")
        row(f"CUTLASS's warp-specialised GEMM, 512³, sm_{arch}a", f"{cost.cpu:.1f} s")


def large(scratch: Path) -> None:
    table("matmul 1024", "Wall time", "Peak memory")
    once(*RACETRACE, "run", KERNELS / "matmul.cu", 16)
    for count in (1, 2):
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:count]))
        cost = once("taskset", "-c", cores, *RACETRACE, "run", KERNELS / "matmul.cu", 1024)
        row(f"{count} core{'s' * (count > 1)}", f"{cost.wall:.1f} s", f"{cost.peak_bytes / 2**20:.0f} MiB")


def scale(scratch: Path) -> None:
    table("Shape", "Time", "Ten times the work", "Ratio", "Its peak memory")
    for shape, words in SHAPES.items():
        command, status = (*RACETRACE, "run", KERNELS / "shapes.cu", shape), int(shape == "word")
        small, big = median(*command, 1, runs=1, status=status), once(*command, 10, status=status)
        row(
            words, f"{small.cpu:.1f} s", f"{big.cpu:.1f} s", f"{big.cpu / small.cpu:.1f}", f"{big.peak_bytes >> 20} MiB"
        )


if __name__ == "__main__":
    # A child's peak memory is at least this process's, which Oclgrind's inputs raise, so they come last.
    sections = {section.__name__: section for section in (speed, large, scale, peers)}
    with tempfile.TemporaryDirectory(prefix="racetrace-bench-") as folder:
        for chosen in sys.argv[1:] or sections:
            sections[chosen](Path(folder))
