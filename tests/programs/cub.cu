// CUB's block and device algorithms, which must give the right numbers and no finding.
#include <algorithm>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/device/device_histogram.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>
#include <numeric>
#include <vector>

#include "expect.h"

constexpr int THREADS = 128, ITEMS = 4, TILE = THREADS * ITEMS, BINS = 256, COUNT = 40000;

struct Tile {
  int sum, scanned[TILE], sorted[TILE], selected[TILE], kept, bins[2][BINS];
};

__global__ void in_a_block(const int* in, Tile* out) {
  using Reduce = cub::BlockReduce<int, THREADS>;
  using Scan = cub::BlockScan<int, THREADS>;
  using Sort = cub::BlockRadixSort<int, THREADS, ITEMS>;
  using Sorting = cub::BlockHistogram<int, THREADS, ITEMS, BINS, cub::BLOCK_HISTO_SORT>;
  using Counting = cub::BlockHistogram<int, THREADS, ITEMS, BINS, cub::BLOCK_HISTO_ATOMIC>;
  __shared__ union {
    Reduce::TempStorage reduce;
    Scan::TempStorage scan;
    Sort::TempStorage sort;
    Sorting::TempStorage sorting;
    Counting::TempStorage counting;
  } scratch;
  __shared__ int bins[2][BINS];
  int first = threadIdx.x * ITEMS, items[ITEMS], results[ITEMS], odd[ITEMS], kept;
  for (int i = 0; i < ITEMS; ++i) items[i] = in[first + i], odd[i] = items[i] % 2;
  int sum = Reduce(scratch.reduce).Sum(items);
  __syncthreads();
  Scan(scratch.scan).InclusiveSum(items, results);
  for (int i = 0; i < ITEMS; ++i) out->scanned[first + i] = results[i];
  __syncthreads();
  // CUB has no block-wide select: a scan of the flags gives each kept item its place.
  Scan(scratch.scan).ExclusiveSum(odd, results, kept);
  for (int i = 0; i < ITEMS; ++i)
    if (odd[i]) out->selected[results[i]] = items[i];
  if (threadIdx.x == 0) out->sum = sum, out->kept = kept;
  __syncthreads();
  Sort(scratch.sort).Sort(items);
  for (int i = 0; i < ITEMS; ++i) out->sorted[first + i] = items[i];
  __syncthreads();
  Counting(scratch.counting).Histogram(items, bins[0]);
  __syncthreads();
  Sorting(scratch.sorting).Histogram(items, bins[1]);
  __syncthreads();
  for (int i = threadIdx.x; i < 2 * BINS; i += THREADS) out->bins[i / BINS][i % BINS] = bins[i / BINS][i % BINS];
}

struct Odd {
  __host__ __device__ bool operator()(int value) const { return value % 2; }
};

struct Expected {
  std::vector<int> scanned, sorted, selected, bins = std::vector<int>(BINS);
  Expected(const int* in, int count) : scanned(count), sorted(in, in + count) {
    std::partial_sum(in, in + count, scanned.begin());
    std::sort(sorted.begin(), sorted.end());
    std::copy_if(in, in + count, std::back_inserter(selected), Odd());
    for (int i = 0; i < count; ++i) ++bins[in[i]];
  }
};

bool same(const std::vector<int>& want, const int* got) { return std::equal(want.begin(), want.end(), got); }

template <class Algorithm> void on_the_device(Algorithm algorithm) {
  void* scratch = nullptr;
  size_t bytes = 0;
  SUCCEEDS(algorithm(scratch, bytes));
  SUCCEEDS(cudaMallocAsync(&scratch, bytes, 0));
  SUCCEEDS(algorithm(scratch, bytes));
  SUCCEEDS(cudaFreeAsync(scratch, 0));
  SUCCEEDS(cudaDeviceSynchronize());
}

int main() {
  int *in, *out, *kept;
  Tile* tile;
  for (int** buffer : {&in, &out, &kept}) cudaMallocManaged(buffer, COUNT * sizeof(int));
  cudaMallocManaged(&tile, sizeof *tile);
  for (int i = 0; i < COUNT; ++i) in[i] = i * 2654435761u >> 13 & BINS - 1;

  in_a_block<<<1, THREADS>>>(in, tile);
  SUCCEEDS(cudaDeviceSynchronize());
  Expected small(in, TILE), large(in, COUNT);
  EXPECT(tile->sum == small.scanned.back() && same(small.scanned, tile->scanned) && same(small.sorted, tile->sorted));
  EXPECT(tile->kept == small.selected.size() && same(small.selected, tile->selected));
  EXPECT(same(small.bins, tile->bins[0]) && same(small.bins, tile->bins[1]));

  on_the_device([&](void* at, size_t& bytes) { return cub::DeviceReduce::Sum(at, bytes, in, out, COUNT); });
  EXPECT(*out == large.scanned.back());
  on_the_device([&](void* at, size_t& bytes) { return cub::DeviceScan::InclusiveSum(at, bytes, in, out, COUNT); });
  EXPECT(same(large.scanned, out));
  on_the_device([&](void* at, size_t& bytes) { return cub::DeviceRadixSort::SortKeys(at, bytes, in, out, COUNT); });
  EXPECT(same(large.sorted, out));
  on_the_device([&](void* at, size_t& bytes) { return cub::DeviceSelect::If(at, bytes, in, out, kept, COUNT, Odd()); });
  EXPECT(*kept == large.selected.size() && same(large.selected, out));
  on_the_device([&](void* at, size_t& bytes) {
    return cub::DeviceHistogram::HistogramEven(at, bytes, in, out, BINS + 1, 0, BINS, COUNT);
  });
  EXPECT(same(large.bins, out));
  return verdict();
}
