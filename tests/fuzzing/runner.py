"""Runs seeded mutants of PTX and of traces. Each must run or get a clear message: no crash, and no hang.

PYTHONPATH=tests python -m fuzzing.runner ptx traces --seconds 60
PYTHONPATH=tests python -m fuzzing.runner ptx --first 1234 --count 1      # one failure again
"""

import argparse
import faulthandler
import importlib
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

TARGETS = {
    "ptx": ("fuzzing.ptx", "written_case"),
    "nvcc": ("fuzzing.ptx", "compiled_case"),
    "traces": ("fuzzing.traces", "case"),
}
FAILED = "FAILED"
_PATIENCE_SECONDS = 120
_MEMORY_BYTES = 8 << 30


def _work(target, seeds, deadline, folder, pipe):
    module, name = TARGETS[target]
    case = getattr(importlib.import_module(module), name)
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    warnings.simplefilter("error", RuntimeWarning)
    faulthandler.enable()
    pipe.send("ready")
    for seed in seeds:
        if time.monotonic() > deadline:
            break
        faulthandler.dump_traceback_later(_PATIENCE_SECONDS, exit=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            try:
                pipe.send(case(seed, Path(scratch)))
            except Exception:
                print(f"{target}, seed {seed}: {traceback.format_exc(-3)}", file=sys.stderr)
                pipe.send(FAILED)


def fuzz(target, first, count, seconds=float("inf")):
    """Counts the outcomes. The cases run in another process, which is replaced if one of them kills it."""
    outcomes, deadline, context = Counter(), time.monotonic() + seconds, multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(prefix="racetrace-fuzz-") as folder:
        while outcomes.total() < count and time.monotonic() < deadline:
            reader, writer = context.Pipe(duplex=False)
            seeds = range(first + outcomes.total(), first + count)
            worker = context.Process(target=_work, args=(target, seeds, deadline, folder, writer), daemon=True)
            worker.start()
            writer.close()
            reader.recv()  # A worker that cannot start is no mutant's fault.
            try:
                while True:
                    outcomes[reader.recv()] += 1
            except EOFError:
                worker.join()
            if worker.exitcode:
                print(f"{target}, seed {first + outcomes.total()}: crashed or hung", file=sys.stderr)
                outcomes[FAILED] += 1
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="+", choices=TARGETS)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10**9)
    parser.add_argument("--seconds", type=float, default=300, help="for each target")
    options, failed = parser.parse_args(), False
    os.environ["RACETRACE_CACHE_DIR"] = str(Path(__file__).parents[2] / ".test_cache")
    for target in options.targets:
        outcomes = fuzz(target, options.first, options.count, options.seconds)
        print(f"{target}: {outcomes.total()} mutants:", ", ".join(f"{n} {name}" for name, n in outcomes.most_common()))
        failed |= FAILED in outcomes
    sys.exit(failed)


if __name__ == "__main__":
    main()
