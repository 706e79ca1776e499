import pytest

from harness import PROGRAMS, SAMPLES, stable_file
from racetrace_collector.frontends import nvcc
from racetrace_collector.options import Build
from tcgen05_cases import CASES, program

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def executable():
    # Asking for sm_100a code as well makes ptxas confirm that these are valid kernels.
    build = Build(includes=(str(PROGRAMS), str(SAMPLES)), nvcc_flags=("-gencode=arch=compute_100a,code=sm_100a",))
    return nvcc.build(stable_file("cases.cu", program()), "sm_100a", build, ptx_only=False)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(shop, capfd, executable, case):
    report = shop.run(executable, case.name).report
    listed = report.listed(pedantic=False)
    if case.verdict == "clean":
        assert (listed, report.gaps, capfd.readouterr().out) == ((), (), "OK\n")
    else:
        # An operation that is still in flight at the final dealloc does not count as the case's race.
        own = [f for f in listed if not any("dealloc" in side.opcode for side in f.sites)]
        assert ("error", "barrier-phase" if case.verdict == "phase" else "data-race") in {
            (f.severity, f.kind) for f in own
        }
