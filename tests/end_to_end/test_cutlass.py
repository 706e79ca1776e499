"""CUTLASS confirms the layouts and the grading. Each build takes about a minute."""

from importlib.metadata import distribution

import pytest

from harness import PROGRAMS

pytestmark = pytest.mark.slow


def findings(shop, capfd, arch, form):
    include = distribution("nvidia-cutlass").locate_file("cutlass_library/source/include")
    defines = ["NDEBUG", f"ARCH={arch.rstrip('a')}", *form.split()]
    flags = ["-std=c++17", "--expt-relaxed-constexpr", f"-I{include}"]
    report = shop.run(PROGRAMS / "cutlass_gemm.cu", arch=f"sm_{arch}", defines=defines, flags=flags).report
    assert (capfd.readouterr().out, report.gaps) == ("OK\n", ())
    return report.listed(pedantic=False)


@pytest.mark.parametrize(
    "arch, form",
    [
        ("80", ""),
        ("90a", ""),
        ("90a", "PAIR"),
        ("100a", ""),
        ("100a", "PAIR"),
        ("90a", "TYPE=cutlass::float_e4m3_t K_MAJOR"),
        ("90a", "TYPE=int8_t K_MAJOR"),
        ("100a", "TYPE=cutlass::tfloat32_t ROWS=64 PAIR"),
        ("100a", "TYPE=cutlass::float_e5m2_t K_MAJOR"),
        ("100a", "TYPE=int8_t ROWS=64"),
        ("100a", "TYPE=cutlass::mx_float8_t<cutlass::float_e4m3_t> SCALED=32 K_MAJOR PAIR"),
        ("100a", "TYPE=cutlass::mx_float4_t<cutlass::float_e2m1_t> SCALED=32 K_MAJOR"),
        ("100a", "TYPE=cutlass::nv_float4_t<cutlass::float_e2m1_t> SCALED=16 K_MAJOR"),
    ],
)
def test_gemm_matches_the_host_and_is_clean(shop, capfd, arch, form):
    assert findings(shop, capfd, arch, form) == ()


def test_the_mainloop_with_a_in_registers_refills_a_stage_with_no_proxy_fence(shop, capfd):
    """The mainloop copies A into registers on six lines, and each call site is a finding."""
    found = findings(shop, capfd, "90a", "TYPE=cutlass::tfloat32_t K_MAJOR M_MAJOR")
    assert [(finding.severity, "no proxy fence" in finding.why) for finding in found] == [("warning", True)] * 6
