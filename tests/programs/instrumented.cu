// One kernel for each kind of ordering that the nvbit backend must follow. The arguments name one, and `racy` or `fixed`.
#include <cstring>

#include "../../samples/pipeline.h"

#define ASM(...) asm volatile(__VA_ARGS__ : "memory")
#define KERNEL template <bool FIXED> __global__ void

DEVICE void await(uint64_t* barrier, int parity) {
  ASM("{ .reg .pred p; again: mbarrier.test_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }" ::"r"(shared_address(barrier)), "r"(parity));
}

KERNEL lanes(int* out) {
  __shared__ int words[64];
  words[threadIdx.x] = out[threadIdx.x];  // [put]
  if (FIXED) __syncwarp();
  out[threadIdx.x] = words[threadIdx.x ^ 1];  // [get]
}

KERNEL warps(int* out) {
  __shared__ int words[64];
  if (threadIdx.x >= 60) return;
  words[threadIdx.x] = out[threadIdx.x];  // [stage]
  if (FIXED) __syncthreads();
  out[threadIdx.x] = words[59 - threadIdx.x];  // [reverse]
}

KERNEL flag(int* out) {
  int seen = 0;
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    out[1] = 7;  // [send]
    if (FIXED) ASM("st.release.gpu.global.b32 [%0], 1;" ::"l"(out));
    else ASM("st.relaxed.gpu.global.b32 [%0], 1;" ::"l"(out));
  } else if (threadIdx.x == 0) {
    while (!seen) ASM("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(seen) : "l"(out));
    out[2] = out[1];  // [receive]
  }
}

// ptxas merges a warp's increments into one lane's, and every lane's stores must still be released.
KERNEL counter(int* out) {
  out[1 + blockIdx.x * 64 + threadIdx.x] = 1;  // [part]
  if (FIXED) __threadfence();
  if (atomicAdd(out, 1) != 127) return;
  __threadfence();
  int sum = 0;
#pragma unroll 1
  for (int i = 1; i <= 128; ++i) sum += out[i];  // [total]
  out[200] = sum;
}

// Lanes take locks on scattered words, in opposite orders.
KERNEL contention(int* out) {
  for (int i = 0; i < 3; ++i) atomicAdd(out + 8 * ((blockIdx.x & 1 ? 63 - threadIdx.x : threadIdx.x) * (i + 1) % 24), 1);  // [add]
  if (!FIXED && threadIdx.x == 0 && blockIdx.x == 0) out[8] = 0;  // [clear]
}

KERNEL generic(int* out) {
  __shared__ int words[64];
  int own[2];
  int* volatile choices[] = {words + threadIdx.x, out + blockIdx.x * 64 + threadIdx.x, own};
  *choices[threadIdx.x % 3] = 1;  // [any]
  if (FIXED) __syncthreads();
  if (threadIdx.x == 1) out[200 + blockIdx.x] = words[33];  // [look]
}

KERNEL same(int* out) {
  out[0] = FIXED ? 7 : threadIdx.x;  // [same]
}

KERNEL handover(int* out) {
  __shared__ int words[32];
  __shared__ uint64_t full, empty;
  int t = threadIdx.x;
  if (t == 0) init(&full, 32), init(&empty, 32);
  __syncthreads();
#pragma unroll 1
  for (int turn = 0; turn < 3; ++turn) {
    if (t < 32) {
      await(&empty, ~turn & 1);
      if (!FIXED) arrive(&full);
      words[t] = turn + 1;  // [produce]
      if (FIXED) arrive(&full);
    } else {
      await(&full, turn & 1);
      out[blockIdx.x * 64 + t] += words[63 - t];  // [consume]
      arrive(&empty);
    }
  }
}

KERNEL bulk(int* out) {
#if __CUDA_ARCH__ >= 900
  __shared__ __align__(16) int words[64];
  __shared__ uint64_t full;
  int t = threadIdx.x;
  if (t == 0) init(&full, 1);
  __syncthreads();
  if (t == 0) {
    arrive_expecting(&full, 256);
    ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];" ::"r"(shared_address(words)), "l"(out), "r"(shared_address(&full)));
  }
  wait(&full, 0);
  words[t] += t;  // [update]
  if (FIXED) proxy_fence();
  __syncthreads();
  if (t == 0) {
    ASM("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;" ::"l"(out + 64 + 64 * blockIdx.x), "r"(shared_address(words)));  // [store]
    ASM("cp.async.bulk.commit_group;" ::);
    ASM("cp.async.bulk.wait_group.read 0;" ::);
    words[0] = 0;
  }
#endif
}

#ifdef CLUSTERS
template <bool FIXED> __global__ void __cluster_dims__(2) cluster(int* out) {
  __shared__ int words[64];
  int* peer;
  words[threadIdx.x] = 1;  // [own]
  if (FIXED) ASM("barrier.cluster.arrive;" ::);
  else ASM("barrier.cluster.arrive.relaxed;" ::);
  ASM("barrier.cluster.wait;" ::);
  ASM("mapa.u64 %0, %1, %2;" : "=l"(peer) : "l"(words), "r"(blockIdx.x ^ 1));
  out[blockIdx.x * 64 + threadIdx.x] = peer[threadIdx.x];  // [peer]
  ASM("barrier.cluster.arrive;" ::);
  ASM("barrier.cluster.wait;" ::);
}
#endif

int main(int, char** arguments) {
  int* out = managed<int>(256);
#define CHOICE(name, blocks) \
  if (!strcmp(arguments[1], #name)) (strcmp(arguments[2], "racy") ? name<true> : name<false>)<<<blocks, 64>>>(out)
  CHOICE(lanes, 1);
  CHOICE(warps, 1);
  CHOICE(flag, 2);
  CHOICE(counter, 2);
  CHOICE(contention, arguments[3] ? atoi(arguments[3]) : 3);
  CHOICE(generic, 2);
  CHOICE(same, 2);
  CHOICE(handover, 2);
  CHOICE(bulk, 2);
#ifdef CLUSTERS
  CHOICE(cluster, 2);
#endif
  return !finished();
}
