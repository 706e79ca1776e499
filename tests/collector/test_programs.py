"""Whole CUDA programs that check their own results."""

import pytest

from harness import PROGRAMS, SAMPLES, slow_except
from racetrace.catalogue import QUICK, load_sample

BUILDS = pytest.mark.parametrize(
    "flags", [(), pytest.param(("-G",), marks=pytest.mark.slow)], ids=["optimised", "debug"]
)


@pytest.mark.parametrize("name, arch", [("warp_matrices", "sm_90a"), ("tensor_maps", "sm_90a")])
@pytest.mark.slow
def test_engines_give_the_hosts_numbers(shop, capfd, name, arch):
    report = shop.run(PROGRAMS / f"{name}.cu", arch=arch, flags=["-lcuda"]).report
    assert capfd.readouterr().out == "OK\n"
    assert (report.gaps, report.listed(pedantic=False)) == ((), ())


@BUILDS
@pytest.mark.parametrize("name", ["language", "cooperation", "runtime"])
def test_correct_program_prints_ok_and_is_clean(shop, capfd, name, flags):
    report = shop.run(PROGRAMS / f"{name}.cu", flags=flags).report
    assert capfd.readouterr().out == "OK\n"
    assert (report.gaps, report.listed(pedantic=False)) == ((), ())


@pytest.mark.slow
def test_cub_and_thrust_give_right_numbers_and_no_finding(shop, capfd):
    report = shop.run(PROGRAMS / "libraries.cu", defines=["FIXED"]).report
    assert capfd.readouterr().out == "OK\n"
    assert report.exit_code == 0


@pytest.mark.parametrize("seed", [0, 1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "name, arch",
    [
        pytest.param("cub", "sm_80", marks=pytest.mark.slow),
        pytest.param("primitives", "sm_80", marks=pytest.mark.slow),
        ("primitives", "sm_90a"),
        pytest.param("cub", "sm_90a", marks=pytest.mark.slow),
    ],
)
def test_the_toolkits_algorithms_and_primitives_are_clean_under_any_schedule(shop, capfd, arch, name, seed):
    report = shop.run(PROGRAMS / f"{name}.cu", arch=arch, seed=seed).report
    assert capfd.readouterr().out == "OK\n"
    assert (report.gaps, report.listed(pedantic=False)) == ((), ())


@pytest.mark.slow
def test_race_inside_cub_is_reported_at_the_users_lines(shop):
    run = shop.run(PROGRAMS / "libraries.cu")
    assert run.verdicts() == ["error data-race first second"]
    assert all("cub" in side.stack[0].file for side in run.report.findings[0].sites)


@pytest.mark.parametrize("fixed", [False, True], ids=["racy", "fixed"])
@pytest.mark.parametrize("name", slow_except(sorted(path.stem for path in SAMPLES.glob("*.cu")), *QUICK))
def test_sample_gives_the_verdict_that_it_states(tmp_path, name, fixed):
    sample = load_sample(name)
    report = sample.check(fixed, tmp_path / "trace")
    assert sample.expected
    assert sample.as_expected(report, fixed), report
    assert not sample.as_expected(report, not fixed)


@pytest.mark.parametrize(
    "threads, between", [(18, "lanes of one warp"), (96, "lanes of one warp"), (120, "warps of one block")]
)
def test_rotary_race_is_found_within_a_warp_and_across_warps(shop, capfd, threads, between):
    run = shop.run(SAMPLES / "rotary_embedding.cu", threads)
    assert run.verdicts(pedantic=True) == ["error data-race rotate stage"]
    assert between in run.report.findings[0].message
    capfd.readouterr()
    assert shop.run(SAMPLES / "rotary_embedding.cu", threads, defines=["FIXED"]).report.exit_code == 0
    assert capfd.readouterr().out == "OK\n"


@BUILDS
def test_softmax_has_two_races_and_one_pedantic_store(shop, flags):
    run = shop.run(SAMPLES / "softmax_backward.cu", flags=flags)
    assert run.verdicts(pedantic=True) == [
        "error data-race load store",
        "error data-race store zero",
        "pedantic data-race store",
    ]


def test_one_ready_barrier_is_right_if_another_holds_the_multiplier_back(shop, capfd):
    lucky = shop.run(SAMPLES / "tcgen05_gemm.cu", arch="sm_100a").report
    held = shop.run(SAMPLES / "tcgen05_gemm.cu", arch="sm_100a", defines=["HELD_BACK"])
    assert capfd.readouterr().out == "OK\nOK\n"
    assert (lucky.exit_code, lucky.complete, held.report.exit_code) == (1, True, 0)
    assert held.query("SELECT count(DISTINCT block), max(grid_x) FROM accesses, launches") == [(1, 6)]


PRINTING = r"""
#include <cstdio>
#define SHOW printf("%d|%5.2f|%-4s|%llx|%c|%u|%+e|%03hd|%*d|%%|%g|%#o\n", \
  -7, 2.5, "ab", 1ull << 40, 'x', -1, 1e-3, (short)9, 4, 12, 1e10, 8)
__global__ void show() { SHOW; }
__global__ void lanes() { printf("%d ", threadIdx.x); }
int main() { SHOW; show<<<1, 1>>>(); lanes<<<1, 3>>>(); cudaDeviceSynchronize(); puts("end"); lanes<<<1, 2>>>(); }
"""


def test_device_printf_matches_the_hosts(shop, capfd):
    shop.cuda(PRINTING)
    host, device, *rest = capfd.readouterr().out.split("\n")
    assert device == host
    assert rest == ["0 1 2 end", "0 1 "]


CALLED = """
__device__ __noinline__ void put(int* at, int value) { *at = value; }  // [put]
__global__ void k(int* data) {
  put(data + threadIdx.x, 1);  // [caller]
  atomicAdd(data + 40, 1);  // [atomic]
  if (threadIdx.x == 0) data[50] = data[40] + data[1];  // [read]
}
int main() { int* data; cudaMalloc(&data, 256); k<<<1, 33>>>(data); }
"""


@BUILDS
def test_sites_are_the_innermost_frame_in_the_users_code(shop, flags):
    run = shop.cuda(CALLED, flags=flags)
    assert run.verdicts() == ["error data-race atomic read", "error data-race put read"]
    put = run.report.findings[0].sites[0]
    assert [(frame.function, frame.line) for frame in put.stack] == [("put", 2), ("k", 4)]
    atomic = next(side for side in run.report.findings[1].sites if side.op == "atomic")
    assert any(frame.file.endswith("device_atomic_functions.hpp") for frame in atomic.stack)
