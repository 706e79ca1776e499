// The kernel of ../rotary_embedding.cu as a PyTorch extension. rotary_extension.py builds and runs it.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

template <class Scalar>
__global__ void rotary(Scalar* tokens, const float* angles, int heads, bool fixed) {
  extern __shared__ float staged[];
  int t = threadIdx.x, width = blockDim.x, pairs = width / 6;
  int first = t / (2 * pairs) * 2 * pairs + t % pairs;
  float angle = angles[(blockIdx.x * 3 + t / (2 * pairs)) * pairs + t % pairs];
  float a = t == first ? cosf(angle) : sinf(angle), b = t == first ? -sinf(angle) : cosf(angle);
  for (int head = 0; head < heads; ++head) {
    Scalar* token = tokens + (blockIdx.x * heads + head) * width;
    staged[t] = token[t];  // [stage]
    __syncthreads();
    token[t] = a * staged[first] + b * staged[first + pairs];  // [rotate]
    if (fixed) __syncthreads();
  }
}

at::Tensor rotate(const at::Tensor& tokens, const at::Tensor& angles, bool fixed) {
  TORCH_CHECK(tokens.is_cuda() && angles.device().is_cuda(), "the tensors must be on the GPU");
  const at::cuda::OptionalCUDAGuard guard(tokens.device());
  at::Tensor rotated = at::empty(tokens.sizes(), tokens.options().device(at::kCUDA)).copy_(tokens);
  int points = tokens.size(0), heads = tokens.size(1), width = tokens.size(2);
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(tokens.scalar_type(), "rotary", [&] {
    rotary<<<points, width, width * sizeof(float), at::cuda::getCurrentCUDAStream()>>>(
        rotated.data_ptr<scalar_t>(), angles.data_ptr<float>(), heads, fixed);
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return rotated;
}

TORCH_LIBRARY(rotary, library) { library.def("rotate(Tensor tokens, Tensor angles, bool fixed) -> Tensor"); }
TORCH_LIBRARY_IMPL(rotary, CUDA, library) { library.impl("rotate", rotate); }
