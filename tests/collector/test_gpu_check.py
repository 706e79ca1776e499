"""`make gpu-check` and `doctor`, on the simulated GPU."""

import importlib.util
import shutil
from pathlib import Path

import pytest

from racetrace_collector.diagnosis import check_hardware
from racetrace_collector.frontends.hardware import native_program
from racetrace_collector.options import Build, Options
from racetrace_trace.system.progress import no_progress


@pytest.fixture
def gpu_check(gpu, monkeypatch):
    spec = importlib.util.spec_from_file_location("gpu_check", Path(__file__).parents[2] / "benchmarks/gpu_check.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))

    def build(sample, fixed, found, target):
        """The static runtime needs a real driver."""
        options = Options(build=Build(defines=("FIXED",) * fixed))
        return Path(shutil.copy(native_program(str(sample.path), [], options, found, no_progress).executable, target))

    monkeypatch.setattr(module, "build", build)
    monkeypatch.setenv("NVBIT_HOME", "")
    monkeypatch.setattr(module, "find_files", lambda *_: iter(()))
    monkeypatch.setattr(
        module.shutil, "which", lambda name, real=shutil.which: None if "sanitizer" in name else real(name)
    )
    return module


@pytest.mark.slow
def test_a_backend_that_is_left_out_is_not_a_pass(gpu_check, capsys):
    assert gpu_check.main(["spin_lock", "wgmma_gemm"]) == 3
    lines = capsys.readouterr().out.strip().split("\n")
    assert "nvbit is left out" in lines[0]
    assert [line.count(" ok ") for line in lines if line.startswith("spin_lock")] == [2, 2]
    assert lines[-1] == "INCOMPLETE: 2 of 2 programs ran."


@pytest.mark.slow
def test_a_backend_that_disagrees_fails_it(gpu_check, monkeypatch, capsys):
    monkeypatch.setenv("FAKE_GPU_FLAW", "profiled")
    assert gpu_check.main(["spin_lock"]) == 1
    assert "spin_lock, cupti: racetrace: another profiler is attached" in capsys.readouterr().out.replace("error: ", "")


def test_doctor_gives_the_state_of_each_backend_and_says_that_none_has_met_a_gpu(gpu, monkeypatch):
    monkeypatch.setenv("NVBIT_HOME", "")
    cupti, nvbit, warning = check_hardware()
    assert (cupti.health, nvbit.health) == ("ok", "note")
    assert "sm_80" in cupti.words
    assert "NVBIT_HOME is not set" in nvbit.words
    assert "have not run on a GPU" in warning.words
