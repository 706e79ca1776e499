// A CUTLASS GEMM for the architecture ARCH (80, 90 or 100), checked against the host. PAIR picks 2x1 clusters.
#include <cutlass/cutlass.h>
#include <cutlass/layout/matrix.h>
#include <cutlass/numeric_types.h>

#include "expect.h"

using Half = cutlass::half_t;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
constexpr int M = 256, N = 256, K = 512;

#if ARCH == 80
#include <cutlass/gemm/device/gemm.h>
using Gemm = cutlass::gemm::device::Gemm<Half, Rows, Half, Rows, float, Rows, float, cutlass::arch::OpClassTensorOp,
                                         cutlass::arch::Sm80>;

cutlass::Status multiply(Half* a, Half* b, float* c, float* d) {
  return Gemm()({{M, N, K}, {a, K}, {b, N}, {c, N}, {d, N}, {2.f, 3.f}});
}
#else
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
using namespace cute;
using Op = cutlass::arch::OpClassTensorOp;
using Cluster = Shape<Int<PAIR + 1>, _1, _1>;
#if ARCH == 90
using Arch = cutlass::arch::Sm90;
using BlockTile = Shape<_128, _128, _64>;
using Schedule = cutlass::gemm::KernelTmaWarpSpecializedCooperative;
using Finish = cutlass::epilogue::TmaWarpSpecializedCooperative;
#else
using Arch = cutlass::arch::Sm100;
using BlockTile = Shape<Int<128 * (PAIR + 1)>, _128, _64>;
using Schedule = cutlass::gemm::collective::KernelScheduleAuto;
using Finish = cutlass::epilogue::collective::EpilogueScheduleAuto;
#endif
using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Arch, Op, BlockTile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float, float, Rows, 4, float, Rows, 4,
    Finish>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<Arch, Op, Half, Rows, 8, Half, Rows, 8, float, BlockTile, Cluster,
                                                              cutlass::gemm::collective::StageCount<3>, Schedule>::CollectiveOp;
using Kernel = cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue>;
using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

cutlass::Status multiply(Half* a, Half* b, float* c, float* d) {
  Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                            {M, N, K, 1},
                            {a, {K, _1(), 0}, b, {_1(), N, 0}},
                            {{2.f, 3.f}, c, {N, _1(), 0}, d, {N, _1(), 0}}};
  arguments.hw_info.sm_count = 2;  // So that a persistent kernel takes several tiles.
  void* workspace = nullptr;
  cudaMalloc(&workspace, Gemm::get_workspace_size(arguments));
  return Gemm().run(arguments, workspace);
}
#endif

int main() {
  Half *a, *b;
  float *c, *d;
  cudaMallocManaged(&a, M * K * sizeof(Half)), cudaMallocManaged(&b, K * N * sizeof(Half));
  cudaMallocManaged(&c, M * N * sizeof(float)), cudaMallocManaged(&d, M * N * sizeof(float));
  auto value = [](unsigned i) { return int(i * 2654435761u >> 13) % 7 - 3; };
  for (int i = 0; i < M * K; ++i) a[i] = Half(value(i));
  for (int i = 0; i < K * N; ++i) b[i] = Half(value(i + 1234567));
  for (int i = 0; i < M * N; ++i) c[i] = value(i + 99);
  EXPECT(multiply(a, b, c, d) == cutlass::Status::kSuccess);
  SUCCEEDS(cudaDeviceSynchronize());
  int wrong = 0;
  for (int i = 0; i < M * N; ++i) {
    int sum = 0;
    for (int k = 0; k < K; ++k) sum += value(i / N * K + k) * value(k * N + i % N + 1234567);
    wrong += d[i] != 2 * sum + 3 * c[i];
  }
  EXPECT(wrong == 0);
  return verdict();
}
