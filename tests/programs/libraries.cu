// Other people's kernels, which must give the right numbers and no finding.
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cub/block/block_reduce.cuh>
#include <numeric>

#include "expect.h"

__global__ void two_sums(const int* in, int* out) {
  using Reduce = cub::BlockReduce<int, 128>;
  __shared__ Reduce::TempStorage scratch;
  int first = Reduce(scratch).Sum(in[threadIdx.x]);  // [first]
#ifdef FIXED
  __syncthreads();
#endif
  int second = Reduce(scratch).Sum(in[128 + threadIdx.x]);  // [second]
  if (threadIdx.x == 0) *out = first + second;
}

int main() {
  thrust::host_vector<int> want(30000);
  for (size_t i = 0; i < want.size(); ++i) want[i] = i * 2654435761u % 9973;
  thrust::device_vector<int> data = want, sum(1);
  two_sums<<<1, 128>>>(data.data().get(), sum.data().get());
#ifdef FIXED
  EXPECT(sum[0] == std::accumulate(want.begin(), want.begin() + 256, 0));
  EXPECT(thrust::reduce(data.begin(), data.end()) == std::accumulate(want.begin(), want.end(), 0));
  thrust::sort(data.begin(), data.end());
  thrust::inclusive_scan(data.begin(), data.end(), data.begin());
  std::sort(want.begin(), want.end());
  std::partial_sum(want.begin(), want.end(), want.begin());
  EXPECT(want == thrust::host_vector<int>(data));
#endif
  return verdict();
}
