"""How a script is started, and what the hooks do to a Python that has no use for them."""

import subprocess
import sys

import pytest

from python_programs import PYTHON_PROGRAMS
from racetrace_trace.errors import RacetraceError

SHOW = "import sys; print(sys.path[1:], sorted(m for m in sys.modules if 'racetrace' not in m), sys.argv[1:])"


def test_python_without_a_framework_loads_nothing_and_keeps_its_own_startup(shop, capfd, monkeypatch):
    (shop.folder / "own").mkdir()
    (shop.folder / "own" / "sitecustomize.py").write_text("print('own startup')")
    (shop.folder / "show me.py").write_text(SHOW)
    monkeypatch.setenv("PYTHONPATH", str(shop.folder / "own"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True, capture_output=True)
    plain = subprocess.run(["bare/bin/python", "show me.py", "-x"], capture_output=True, text=True).stdout
    shop.collect("show me.py", "-x", python="bare")
    assert capfd.readouterr().out == plain and "own startup" in plain


def test_the_folders_of_the_hooks_are_not_taken_for_the_frameworks(shop, capfd):
    names = "('torch', 'triton', 'pallas', 'nvrtc')"
    (shop.folder / "find.py").write_text(f"import importlib.util\nprint(set(map(importlib.util.find_spec, {names})))")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True, capture_output=True)
    shop.collect("find.py", python="bare")
    assert capfd.readouterr().out == "{None}\n"


def test_a_scripts_exception_is_its_own_and_the_trace_so_far_is_kept(shop, capfd, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PYTHON_PROGRAMS))
    (shop.folder / "fails.py").write_text("import sys\nsys.argv[1:] = ['programs']\nimport triton_cases\n1 / 0\n")
    report = shop.run("fails.py", arch="sm_90a").report
    errors = capfd.readouterr().err
    assert "ZeroDivisionError" in errors and "racetrace" not in errors.partition("Traceback")[2].split("fails.py")[-1]
    assert (report.exit_code, report.gaps) == (1, ("the program itself failed, with exit status 1",))


def test_an_untested_version_is_named_and_one_without_the_hooks_is_refused(shop, capfd, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PYTHON_PROGRAMS))
    (shop.folder / "new.py").write_text("import triton\ntriton.__version__ = '4.1.0'\nimport triton_cases\n")
    assert shop.run("new.py", "programs", "--fixed", arch="sm_90a").report.exit_code == 0
    assert "warning: Triton 4.1.0 is untested. racetrace supports Triton 3." in capfd.readouterr().err

    (shop.folder / "triton").mkdir()
    (shop.folder / "triton" / "__init__.py").write_text("__version__ = '2.0.0'")
    report = shop.run("new.py").report
    gap = report.gaps[0]
    assert report.exit_code == 3
    assert gap.startswith("Triton 2.0.0 cannot be checked") and "Use Triton 3." in gap


@pytest.mark.parametrize(
    "program, python, message",
    [
        ("absent.py", None, "absent.py: no such file"),
        ("here.py", "nowhere", "--python nowhere is neither an interpreter nor a virtual environment"),
        ("here.py", ".", "--python . is neither"),
        ("true", sys.executable, "--python applies to a .py file"),
    ],
)
def test_bad_input_is_named(shop, program, python, message):
    (shop.folder / "here.py").touch()
    with pytest.raises(RacetraceError, match=message):
        shop.collect(program, python=python)
