"""Each shared variable is checked on its own, and the driver's part of shared memory serves those who ask for it."""

import pytest

ARRAYS = """
.shared .align 4 .b8 first[128]; .shared .align 16 .b8 second[128]; .shared .align 4 .b8 third[256];
.shared .align 16 .b8 tail[12]; .shared .align 16 .b8 one[1]; .extern .shared .align 16 .b8 dynamic[];
.func put(.reg .b32 place) { st.shared.u32 [place], 1; ret; }
.func (.reg .b32 place) find() { mov.u32 place, second; ret; }
"""
SETUP = """
mov.u32 %r1, first; mov.u32 %r2, second; mov.u32 %r3, third; mov.u32 %r9, tail; mov.u32 %r9, one; mov.u32 %r9, dynamic;
shl.b32 %r4, %t, 2; add.u32 %r5, %r2, %r4; setp.eq.u32 %p0, %t, 0;
"""


def run(shop, body, **options):
    return shop.ptx(f"{SETUP}{body} // [here]", block=32, shared=256, declarations=ARRAYS, **options)


@pytest.mark.parametrize(
    "body, bad, offset",
    [
        ("st.shared.u32 [%r5+OFFSET], 1;", 4, 128),
        ("ld.shared.u32 %r6, [%r5+OFFSET];", -8, -8),
        ("@%p0 st.shared.u32 [second+OFFSET], 1;", 128, 128),
        ("cvt.u64.u32 %d1, %r5; cvta.shared.u64 %d1, %d1; atom.add.u32 %r6, [%d1+OFFSET], 1;", 4, 128),
        ("cvta.shared.u64 %d1, second; mad.wide.u32 %d2, %t, 4, %d1; st.u32 [%d2+OFFSET], 1;", -4, -4),
        (
            "@%p0 st.shared.u32 [s], %r1; ld.u8 %r6, [%g]; add.u32 %r6, %r6, %r5; ld.shared.u32 %r6, [%r6+OFFSET];",
            4,
            128,
        ),
        ("selp.u32 %r6, %r2, 0, %p0; @%p0 st.shared.u32 [%r6+OFFSET], 1;", 128, 128),
        ("call (%r6), find; @%p0 st.shared.u32 [%r6+OFFSET], 1;", 128, 128),
        ("cp.async.ca.shared.global [%r5+OFFSET], [%g], 4; cp.async.wait_all;", 4, 128),
        (
            "mov.u32 %r7, 0; again: ld.shared.u8 %r6, [%r2+OFFSET]; add.u32 %r2, %r2, 1; add.u32 %r7, %r7, 1;"
            "setp.lt.u32 %p1, %r7, 128; @%p1 bra again;",
            1,
            128,
        ),
    ],
)
def test_an_overrun_into_a_neighbour_names_the_array_that_was_meant(shop, body, bad, offset):
    failed = run(shop, body.replace("OFFSET", str(bad)))
    assert failed.verdicts() == ["error invalid-access here"]
    assert (failed.report.findings[0].place.name, failed.report.findings[0].place.offset) == ("second", offset)
    assert failed.report.complete
    assert run(shop, body.replace("OFFSET", "0")).report.exit_code == 0


def test_an_overrun_is_followed_into_a_callee_and_into_a_peer(shop):
    assert run(shop, "add.u32 %r5, %r5, 4; call put, (%r5);").verdicts() == ["error invalid-access ?"]
    meet = "barrier.cluster.arrive; barrier.cluster.wait;"
    body = f"{meet} mapa.shared::cluster.u32 %r6, %r5, 1; ld.shared::cluster.u32 %r7, [%r6+OFFSET]; {meet}"
    for offset, verdicts in (("4", ["error invalid-access here"]), ("0", [])):
        assert run(shop, body.replace("OFFSET", offset), target="sm_90", grid=2, cluster=2).verdicts() == verdicts


def test_an_overrun_that_also_leaves_the_block_is_one_finding(shop):
    (finding,) = run(shop, "mad.lo.u32 %r6, %t, 32, %r1; st.shared.u32 [%r6], 1;").report.findings
    assert finding.place.name == "first"


@pytest.mark.parametrize(
    "body",
    [
        "selp.u32 %r6, %r1, %r3, %p0; add.u32 %r6, %r6, %r4; st.shared.u32 [%r6], 1;",
        "@%p0 mov.u32 %r5, %r3; st.shared.u32 [%r5], 1;",
        "@%p0 bra join; add.u32 %r5, %r3, %r4; join: st.shared.u32 [%r5], 1;",
        "sub.u32 %r6, %r3, %r2; add.u32 %r6, %r5, %r6; st.shared.u32 [%r6], 1;",
        "sub.u32 %r6, %r5, %r2; add.u32 %r6, %r3, %r6; st.shared.u32 [%r6], 1;",
        "xor.b32 %r6, %r2, %r3; xor.b32 %r6, %r6, %r2; ld.shared.u32 %r6, [%r6];",
        ".local .b32 gap; sub.u32 %r6, %r3, %r2; st.local.u32 [gap], %r6; ld.local.u32 %r7, [gap];"
        "add.u32 %r7, %r7, %r5; st.shared.u32 [%r7], 1;",
        "call put, (%r5); add.u32 %r6, %r3, %r4; call put, (%r6);",
        "mov.u32 %r6, one; add.u32 %r6, %r6, %r4; st.shared.u32 [%r6+16], 1;",
        "mov.u32 %r6, dynamic; add.u32 %r6, %r6, %r4; st.shared.u32 [%r6+128], 1;",
        "ld.shared.v4.u32 {%r6, %r7, %r8, %r9}, [tail];",
    ],
    ids=["select", "guard", "branch", "distance", "index", "toggle", "spilled", "callee", "byte", "dynamic", "widened"],
)
def test_addresses_that_do_not_derive_from_one_sized_array_raise_no_alarm(shop, body):
    assert run(shop, body).report.exit_code == 0


def test_reserved_shared_memory_is_checked_for_races_and_closed_to_others(shop):
    body = "mov.u32 %r1, %reserved_smem_offset_1; mad.lo.u32 %r2, %t, STRIDE, %r1;\nst.shared.u32 [%r2], %t; // [a]"
    assert shop.ptx(body.replace("STRIDE", "4"), grid=2).report.exit_code == 0
    assert shop.ptx(body.replace("STRIDE", "0")).verdicts() == ["error data-race a"]
    assert shop.ptx("ld.shared.u32 %r1, [128]; // [a]").verdicts() == ["error invalid-access a"]


TILES = """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;
template <int SIZE> __device__ void use(cg::thread_block block, int* wrong) {
  __shared__ int passed[1024];
  auto tile = cg::tiled_partition<SIZE>(block);
  int rank = tile.thread_rank(), first = threadIdx.x - rank;
  passed[threadIdx.x] = rank;
  tile.sync();
  bool good = passed[first + SIZE - 1 - rank] == SIZE - 1 - rank;
  good &= cg::reduce(tile, rank, cg::plus<int>()) == SIZE * (SIZE - 1) / 2;
  good &= cg::inclusive_scan(tile, 1) == rank + 1;
  good &= tile.shfl(rank, 33) == 33;
  good &= tile.any(rank == 40);
  good &= cg::reduce(tile, rank, cg::greater<int>()) + cg::reduce(tile, rank, cg::less<int>()) == SIZE - 1;
  good &= cg::invoke_one_broadcast(tile, [] { return 7; }) == 7;
  if (!good) atomicAdd(wrong, 1);
}
__global__ void tiles(int* wrong) {
  auto block = cg::this_thread_block();
  use<64>(block, wrong), use<128>(block, wrong), use<256>(block, wrong), use<512>(block, wrong);
}
int main() {
  int* wrong;
  cudaMallocManaged(&wrong, 4);
  *wrong = 0;
  tiles<<<2, 1024>>>(wrong);
  return cudaDeviceSynchronize() || *wrong;
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_cooperative_tiles_of_several_warps_are_clean(shop, arch):
    report = shop.cuda(TILES, arch=arch).report
    assert (report.exit_code, report.listed(False)) == (0, ())
