"""Runs the Python test programs and samples."""

import re
import sys
from pathlib import Path

import pytest

from harness import PROGRAMS, SAMPLES

PYTHON_PROGRAMS, PYTHON_SAMPLES = PROGRAMS / "python", SAMPLES / "python"
TARGETS = ("sm_80", "sm_90a", "sm_100a")


def run_script(shop, path, *arguments, marked=None, **options):
    """`marked` is the file that holds the kernel, if the script does not."""
    run = shop.run(path, *arguments, **options)
    run.source = re.sub(r"# (\[\w+\])", r"// \1", Path(marked or path).read_text())
    return run


def assert_clean(run, capfd):
    """The programs check their own numbers before they print OK."""
    captured = capfd.readouterr()
    assert captured.out.endswith("OK\n"), captured.err
    assert (run.report.gaps, run.report.listed(pedantic=False)) == ((), ())


def check_sample(shop, capfd, name, fixed, **options):
    path = PYTHON_SAMPLES / f"{name}.py"
    text = path.read_text()
    run = run_script(shop, path, *["--fixed"] * fixed, arch=re.findall(r"^# arch: (\w+)", text, re.M)[0], **options)
    if fixed:
        assert_clean(run, capfd)
    else:
        assert run.verdicts() == [
            " ".join([*w[:2], *sorted(w[2:])]) for w in map(str.split, re.findall("# expect: (.*)", text))
        ]
    return run


def jax_python():
    """JAX needs a newer Python than racetrace does, so `make test-slow` gives it an environment of its own."""
    path = Path(sys.prefix, "jax")
    if not path.exists():
        pytest.fail(f"there is no environment with JAX at {path}: run `make test-slow`")
    return str(path)
