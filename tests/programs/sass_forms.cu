// Instructions whose SASS the nvbit backend must read. It is compiled and disassembled, never run.
#include <cstdint>

#define ASM(...) asm volatile(__VA_ARGS__ : "memory")

extern "C" __global__ void accesses(int* g, char* c, int n, int** table) {
  __shared__ __align__(16) int s[1024];
  int t = threadIdx.x, value;
  ((volatile int*)s)[t] = n;  // [volatile]
  __syncwarp();  // [syncwarp]
  c[t] = s[t ^ 1];  // [byte]
  ((int4*)g)[t + 2] = make_int4(t, n, t + 1, n + 1);  // [vector]
  ASM("ld.global.cg.b32 %0, [%1];" : "=r"(value) : "l"(g + t));  // [cg]
  *table[t] = value;  // [generic]
  atomicAdd((float*)s + t, 1.f);  // [swap_loop]
  c[t + 64] = atomicAdd_block(g + 3 * t, 1);  // [block_atomic]
  c[t + 128] = atomicAdd(g, 1);  // [merged]
  __threadfence();  // [fence]
  ASM("bar.sync %0, %1;" ::"r"(n), "r"(n * 32));  // [bar_variable]
  ASM("bar.arrive 2, 96;" ::);  // [bar_arrive]
}

// Each alone, since ptxas gives an instruction that it has moved the line of its new neighbour.
extern "C" __global__ void release(int* g, int n) {
  ASM("st.release.gpu.global.b32 [%0], %1;" ::"l"(g), "r"(n));  // [release]
}
extern "C" __global__ void acquire(int* g) {
  int value;
  ASM("ld.acquire.cta.global.b32 %0, [%1];" : "=r"(value) : "l"(g));  // [acquire]
  g[1] = value;
}
extern "C" __global__ void texture_read(char* c, cudaTextureObject_t texture) {
  *c = tex1Dfetch<int>(texture, threadIdx.x);  // [texture]
}

extern "C" __global__ void polling(int* out) {
  __shared__ volatile int flag;
  if (threadIdx.x == 32) flag = 1;
  while (!flag) {
  }
  *out = 1;
}

extern "C" __global__ void engines(int* g, int n) {
  __shared__ __align__(128) int s[1024];
  __shared__ uint64_t barrier;
  unsigned b = __cvta_generic_to_shared(&barrier), at = __cvta_generic_to_shared(s + 4 * threadIdx.x);
  if (threadIdx.x == 0) ASM("mbarrier.init.shared.b64 [%0], 37;" ::"r"(b));  // [init]
  __syncthreads();
  ASM("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(at), "l"(g + 4 * threadIdx.x), "r"(n));  // [ragged]
  ASM("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(b));  // [copies_arrive]
  ASM("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(b));  // [noinc]
  ASM("cp.async.commit_group;" ::);
  ASM("cp.async.wait_group 2;" ::);  // [wait_group]
  ASM("mbarrier.arrive_drop.shared.b64 _, [%0];" ::"r"(b));  // [drop]
  ASM("{ .reg .pred p; L: mbarrier.test_wait.parity.shared.b64 p, [%0], %1; @!p bra L; }" ::"r"(b), "r"(n));  // [wait]
#if __CUDA_ARCH__ >= 900
  ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(b), "r"(n));  // [expect]
  ASM("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];" ::"r"(at), "r"(n), "r"(b));  // [remote]
  if (threadIdx.x == 0) {
    ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 512, [%2], 3;" ::"r"(at), "l"(g), "r"(b));  // [multicast]
    ASM("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%1], [%0], 256;" ::"r"(at), "l"(g));  // [reduce]
    ASM("cp.async.bulk.commit_group;" ::);
    ASM("cp.async.bulk.wait_group.read 1;" ::);  // [wait_read]
  }
#endif
}
