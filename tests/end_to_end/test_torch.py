"""PyTorch programs that ask for a CUDA device."""

import pytest

from python_programs import PYTHON_PROGRAMS, assert_clean, run_script

pytestmark = pytest.mark.slow
PROGRAM = PYTHON_PROGRAMS / "torch_device.py"


@pytest.mark.parametrize(
    "case", ["placement", "training", "pointer_table", "streams", "wide_products", "wide_sums", "long_rows"]
)
def test_correct_program_passes_its_own_checks(shop, capfd, case):
    assert_clean(run_script(shop, PROGRAM, case, "--fixed"), capfd)


@pytest.mark.parametrize("case", ["pointer_table", "streams"])
def test_race_is_found(shop, case):
    assert run_script(shop, PROGRAM, case).verdicts() == ["error data-race increment"]


def test_a_launch_is_traced_to_its_python_line(shop):
    run = run_script(shop, PROGRAM, "streams", "--fixed")
    lines = run.query("SELECT DISTINCT file, line FROM host_calls WHERE kind = 'launch'")
    assert [(file, PROGRAM.read_text().split("\n")[line - 1].strip()) for file, line in lines] == [
        (str(PROGRAM), "increment_kernel[(1,)](x, x.numel())")
    ]


def test_a_refusal_that_the_program_catches_still_leaves_the_run_incomplete(shop):
    report = run_script(shop, PROGRAM, "graph").report
    assert report.exit_code == 3
    assert "CUDA graph" in report.gaps[0] and "--backend cupti" in report.gaps[0]
