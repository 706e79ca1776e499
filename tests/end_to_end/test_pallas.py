"""Pallas Mosaic GPU kernels, in JAX's interpreter."""

import pytest

from harness import Workshop
from python_programs import PYTHON_PROGRAMS, assert_clean, check_sample, jax_python, run_script
from tcgen05_cases import CASES

pytestmark = pytest.mark.slow


def test_every_tcgen05_case_gets_its_verdict(tmp_path, capfd):
    report = Workshop(tmp_path).run(PYTHON_PROGRAMS / "pallas_tcgen05.py", python=jax_python()).report
    assert (capfd.readouterr().out, report.launches) == ("OK\n", len(CASES))
    # Its barrier runs a phase ahead, so that its last wait never ends.
    assert report.gaps == ("some threads of kernel shared_barrier did not run to their end",)
    for case in CASES:
        found = {(f.severity, f.kind) for f in report.listed(pedantic=False) if f.kernel == case.name.replace("-", "_")}
        if case.verdict == "phase":
            assert ("error", "barrier-phase") in found
        else:
            assert found == {"clean": set(), "race": {("error", "data-race")}}[case.verdict], case.name


def test_every_bug_of_every_kernel_is_found(shop):
    run = run_script(shop, PYTHON_PROGRAMS / "pallas_cases.py", python=jax_python())
    races = ["alias fetch", "blocks", "drain refill", "first", "publish take", "second", "steps"]
    others = ["error deadlock starved", "error deadlock uneven", "error invalid-access overrun"]
    assert run.verdicts() == [*(f"error data-race {marks}" for marks in races), *others]
    assert not any("cp.async" in finding.help for finding in run.report.findings)
    advice = {finding.kernel: finding.help for finding in run.report.listed(pedantic=False)}
    assert "wait_smem_to_gmem" in advice["uncommitted"] and "barrier_wait" in advice["two_races"]
    assert {f.place.name for f in run.report.findings if f.kernel == "two_races"} == {"first", "second"}


def test_the_fixed_kernels_are_clean(shop, capfd):
    assert_clean(run_script(shop, PYTHON_PROGRAMS / "pallas_cases.py", "--fixed", python=jax_python()), capfd)


@pytest.mark.parametrize("fixed", [False, True], ids=["racy", "fixed"])
def test_sample(shop, capfd, fixed):
    check_sample(shop, capfd, "pallas_pipeline", fixed, python=jax_python())


def test_a_kernel_that_cannot_be_recorded_leaves_the_run_incomplete(shop):
    (shop.folder / "generic.py").write_text(
        "import jax, numpy\nfrom jax.experimental import pallas\n"
        "def copy(x, out): out[...] = x[...]\n"
        "x = numpy.ones(8, 'f4')\npallas.pallas_call(copy, jax.ShapeDtypeStruct((8,), 'f4'), interpret=True)(x)\n"
    )
    assert "generic interpreter" in shop.run("generic.py", python=jax_python()).report.gaps[0]
