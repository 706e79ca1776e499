"""Lane accesses per CPU second, for collection and for analysis. docs/performance.md has the method."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

KERNELS = {"matmul": 512, "reduce": 1 << 22, "hist": 1 << 22, "csr": 500_000}
REPEATS = 5


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(*arguments: object, environment: dict[str, str] | None = None) -> tuple[float, str]:
    before = cpu_seconds()
    command = [sys.executable, "-m", "racetrace", *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout
    return cpu_seconds() - before, output


def measure(name: str, size: int) -> str:
    source = Path(__file__).with_name("kernels") / f"{name}.cu"
    collecting, analyzing = [], []
    for _ in range(1 + REPEATS):
        with tempfile.TemporaryDirectory() as scratch:
            trace = Path(scratch, "trace")
            seconds, output = timed("collect", "-o", trace, source, size)
            if output != "OK\n":
                raise SystemExit(f"{name} printed {output!r}")
            collecting.append(seconds)
            # An empty cache, or the stored report would be timed.
            seconds, output = timed(
                "analyze", "--format=json", trace, environment=os.environ | {"RACETRACE_CACHE_DIR": scratch}
            )
            analyzing.append(seconds)
            stored = sum(path.stat().st_size for path in trace.rglob("*.parquet"))
    accesses = json.loads(output)["summary"]["accesses"]
    rates = [f"{accesses / statistics.median(times[1:]) / 1e6:.0f} M" for times in (collecting, analyzing)]
    return f"| {name} {size} | {accesses / 1e6:.1f} M | {rates[0]} | {rates[1]} | {stored / accesses:.2f} |"


if __name__ == "__main__":
    print("| Program | Lane accesses | Collected per CPU second | Analyzed per CPU second | Trace bytes per access |")
    print("|-|-|-|-|-|")
    for kernel, kernel_size in KERNELS.items():
        print(measure(kernel, kernel_size), flush=True)
