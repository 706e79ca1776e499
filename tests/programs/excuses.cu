// Each kernel is one way to earn a milder grade, or to only seem to. All run, each on zeros of its own.
#include <mma.h>

#define KERNEL(name) __global__ void name(int* out, const int* in)
#define TID threadIdx.x
#define WORD(n) (*(volatile int*)(out + (n)))
constexpr int BLOCKS = 4;

__device__ int warp_sum(int v) {
  for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
  return v;
}
__device__ __noinline__ int twice(int v) { return 2 * v; }
__device__ __noinline__ void copy_to(int* target, int v) { *target = v; }
__device__ float multiply(unsigned b) {
  float d0 = 0, d1 = 0, d2 = 0, d3 = 0;
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%5}, {%0,%1,%2,%3};"
               : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3) : "r"(0x3c003c00), "r"(b));
  return d0;
}

// ---- Atomics that nothing reads. One thread in each block.

#define HAND_OVER(wait)                                        \
  out[1 + blockIdx.x] = 1;                                     \
  __threadfence();                                             \
  wait;                                                        \
  __threadfence();                                             \
  if (blockIdx.x) out[16 + blockIdx.x] = out[blockIdx.x]

KERNEL(unread_add) { HAND_OVER(atomicAdd(out, 1)); }  // [over]
KERNEL(unread_exchange) { HAND_OVER(atomicExch(out, 1)); }  // [over]
KERNEL(unread_after_a_call) { HAND_OVER(twice(atomicAdd(out, 1))); }  // [over]
KERNEL(unread_beside_a_read_one) { HAND_OVER(atomicAdd(out, 1); out[32 + blockIdx.x] = atomicAdd(out + 40 + blockIdx.x, 1)); }  // [over]
KERNEL(awaited_add) { HAND_OVER(atomicAdd(out, 1); while (atomicAdd(out, 0) < BLOCKS)); }

// ---- Polling. One thread in each block.

KERNEL(flag) {
  if (blockIdx.x == 0) WORD(0) = 1;
  else while (!WORD(0));
}
KERNEL(first_look_before_the_loop) {
  if (blockIdx.x == 0) { WORD(0) = 1; return; }
  int seen = WORD(0);
  while (!seen) { __nanosleep(20); seen = WORD(0); }
}
KERNEL(peek_beside_a_poll) {
  if (blockIdx.x == 0) WORD(0) = 1;  // [write]
  else if (blockIdx.x == 1) while (!WORD(0));
  else out[blockIdx.x] = WORD(0);  // [read]
}
KERNEL(work_queue) {
  for (int job; (job = WORD(0)) < 8 + blockIdx.x;) {  // [read]
    out[8 + blockIdx.x] += atomicAdd(out + 1, job);
    __threadfence();
    WORD(0) = job + 1;  // [write]
  }
}
KERNEL(work_queue_until_equal) {
  for (int job; (job = WORD(0)) != 8 + in[0];)  // [read]
    WORD(0) = job + 1;  // [write]
}
KERNEL(first_to_claim) {
  while (!WORD(0))  // [read]
    WORD(0) = 1 + blockIdx.x;  // [write]
}
KERNEL(test_then_set) {
  while (WORD(0));  // [read]
  __threadfence();
  WORD(0) = 1;  // [set]
  __threadfence();
  WORD(0) = 0;  // [clear]
}
KERNEL(test_then_swap) {
  while (WORD(0) || atomicCAS(out, 0, 1));
  __threadfence();
  ++out[1];
  __threadfence();
  WORD(0) = 0;
}
KERNEL(exchange_lock) {
  while (atomicExch(out, 1));
  __threadfence();
  ++out[1];
  __threadfence();
  WORD(0) = 0;
}
KERNEL(ticket_lock) {
  int ticket = atomicAdd(out + 2, 1);
  while (WORD(0) != ticket);
  __threadfence();
  ++out[1];
  __threadfence();
  WORD(0) = ticket + 1;
}
KERNEL(in_block_order) {
  while (WORD(0) < blockIdx.x);
  __threadfence();
  ++out[1];
  __threadfence();
  WORD(0) = blockIdx.x + 1;
}
KERNEL(in_turns_with_a_timeout) {
  for (int turn = blockIdx.x; turn < 2 * BLOCKS + in[0]; turn += BLOCKS) {
    for (int tries = 0; WORD(0) < turn;)
      if (++tries == 1 << 30) return;
    __threadfence();
    WORD(0) = turn + 1;
  }
}
KERNEL(mailbox) {
  for (int turn = 0; turn < 3 + in[0]; ++turn) {
    if (blockIdx.x == 0) { while (WORD(0) != 0); __threadfence(); out[1] = turn; __threadfence(); WORD(0) = 1; }
    if (blockIdx.x == 1) { while (WORD(0) == 0); __threadfence(); out[2] += out[1]; __threadfence(); WORD(0) = 0; }
  }
}
KERNEL(sense_barrier) {
  for (int round = 1; round <= 4; ++round) {
    __threadfence();
    if (atomicInc((unsigned*)out + 1, BLOCKS - 1) == BLOCKS - 1) __threadfence(), WORD(0) = round & 1;
    else while (WORD(0) != (round & 1));
    __threadfence();
  }
}
KERNEL(search_until_found) {
  for (int i = blockIdx.x; !WORD(0) && i < 64; i += BLOCKS)
    if (i == 41 && !in[i]) WORD(0) = 1;
}

// ---- Compare-and-swap loops. One thread in each block.

#define RETRY(word) int assumed; do { assumed = old; old = atomicCAS(word, assumed, 3 * assumed + 1); } while (old != assumed)

__device__ double add_double(double* address, double value) {
  unsigned long long *word = (unsigned long long*)address, assumed;
  unsigned long long old = *word;  // [seed]
  do {
    assumed = old;
    old = atomicCAS(word, assumed, __double_as_longlong(value + __longlong_as_double(assumed)));  // [swap]
  } while (assumed != old);
  return __longlong_as_double(old);
}
KERNEL(seed_of_a_double) { out[2 + blockIdx.x] = add_double((double*)out, 1.5); }
KERNEL(seed_read_each_turn) {
  int old;
  do old = out[0];  // [seed]
  while (atomicCAS(out, old, old > 5 ? old / (in[0] + 3) : old + 2) != old);  // [swap]
  out[1 + blockIdx.x] = old;
}
KERNEL(volatile_seed) {
  int old = WORD(0);  // [seed]
  RETRY(out);  // [swap]
}
KERNEL(seed_kept) {
  int first = out[0], old = first;  // [seed]
  RETRY(out);  // [swap]
  out[1 + blockIdx.x] = first + old;
}
KERNEL(seed_decides) {
  int old = out[0];  // [seed]
  if (old > 1000) return;
  RETRY(out);  // [swap]
}
KERNEL(seed_of_another_word) {
  int old = out[0];  // [seed]
  RETRY(out + 1);
  atomicAdd(out, 1);  // [swap]
}
KERNEL(seed_of_one_attempt) { atomicCAS(out, out[0], blockIdx.x + 1); }  // [swap]

// ---- Unused values. One warp: lane 0 overwrites what lane 17 loads.

#define LOADED(use) int v = out[TID & 16 ? 0 : 1 + TID]; use; if (TID == 0) out[0] = 1

KERNEL(unused_after_a_shuffle) { LOADED(v += __shfl_xor_sync(~0u, v, 8); if (TID == 1) out[64] = v); }  // [load]
KERNEL(unused_after_a_call) { LOADED(v = twice(v); __syncwarp(1u << TID); if (TID == 1) out[64] = v); }  // [load]
KERNEL(used_by_shuffle) { LOADED(v = warp_sum(v); if (TID == 1) out[64] = v); }  // [load]
KERNEL(used_by_vote) { LOADED(v = __ballot_sync(~0u, v); if (TID == 1) out[64] = v); }  // [load]
KERNEL(used_by_match) { LOADED(v = __match_any_sync(~0u, v); if (TID == 1) out[64] = v); }  // [load]
KERNEL(used_by_redux) { LOADED(v = __reduce_add_sync(~0u, v); if (TID == 1) out[64] = v); }  // [load]
KERNEL(used_by_mma) { LOADED(v = multiply(v); if (TID == 1) out[64] = v); }  // [load]
KERNEL(used_by_call) { LOADED(v = twice(v); if (TID == 17) out[64] = v); }  // [load]
KERNEL(used_by_pointer) { LOADED(int w; copy_to(&w, v); if (TID == 17) out[64] = w); }  // [load]
KERNEL(used_by_local) { LOADED(int a[8] = {}; a[5] = v; if (TID == 17) out[64] = a[in[0] + 5]); }  // [load]
KERNEL(used_by_carry) { LOADED(asm("{.reg .u32 t; add.cc.u32 t, %0, -1; addc.u32 %0, 0, 0;}" : "+r"(v)); if (TID == 17) out[64] = v); }  // [load]

// ---- Equal stores. Two warps.

__constant__ int table[64];

KERNEL(constant_under_a_branch) { if (!in[TID]) out[0] = 1; }  // [store]
KERNEL(constant_at_a_loaded_address) { out[in[TID]] = 1; }  // [store]
KERNEL(common_sum) { int s = 0; for (int i = 0; i < 5 + in[9]; ++i) s += in[i]; out[0] = s; }  // [store]
KERNEL(common_sum_under_a_branch) { if (!in[TID]) { int s = 0; for (int i = 0; i < 5 + in[9]; ++i) s += in[i]; out[0] = s; } }  // [store]
KERNEL(common_lookup) { out[0] = in[1 + in[0]] + table[in[2]]; }  // [store]
KERNEL(reduced_in_a_loop) { int s = 0; for (int i = TID; i < 200 + in[0]; i += 64) s += in[i]; out[TID / 32] = warp_sum(s); }  // [store]
KERNEL(reduced_down_and_broadcast) { int v = in[TID]; for (int d = 16; d; d /= 2) v += __shfl_down_sync(~0u, v, d); out[TID / 32] = __shfl_sync(~0u, v, 0); }  // [store]
KERNEL(reduced_at_a_barrier) { out[0] = __syncthreads_count(in[TID]); }  // [store]
KERNEL(replicated_product) { out[TID % 32] = multiply(in[TID % 32]); }  // [store]
KERNEL(chosen_by_a_branch) { int v = 0; if (in[TID]) v = twice(in[99]); out[0] = v; }  // [store]
KERNEL(counted) { int n = 0; while (in[TID + n]) ++n; out[0] = n; }  // [store]
KERNEL(looked_up) { out[0] = in[100 + in[TID]]; }  // [store]
KERNEL(from_constant_memory) { out[0] = table[TID]; }  // [store]
KERNEL(from_an_earlier_turn) {
  int s = 0;
#pragma unroll 1
  for (int i = 3 + in[200]; i >= 0; --i) s += in[i * TID];
  out[0] = s;  // [store]
}
KERNEL(through_a_pointer) { int v; copy_to(&v, in[TID]); out[0] = v; }  // [store]
KERNEL(through_an_array) { int a[8] = {}; a[in[TID]] = 1; out[0] = a[in[99]]; }  // [store]
KERNEL(beside_a_reduction) { out[TID / 32] = in[TID] + warp_sum(in[100 + TID]); }  // [store]
KERNEL(from_a_neighbour) { out[TID / 32] = __shfl_down_sync(~0u, in[TID], 1); }  // [store]
KERNEL(parts_of_a_product) { out[TID / 32] = multiply(in[TID]); }  // [store]
KERNEL(products_of_other_inputs) { out[TID % 32] = multiply(in[TID > 32 ? 100 : TID % 32]); }  // [store]
KERNEL(tiles_of_other_inputs) {
  using namespace nvcuda::wmma;
  fragment<accumulator, 16, 16, 16, int> tile;
  load_matrix_sync(tile, in + TID / 32 * 256, 16, mem_row_major);
  out[TID % 32] = tile.x[0];  // [store]
}

template <class... Kernels>
void run(int blocks, int threads, Kernels... kernels) {
  for (auto kernel : {kernels...}) {
    int* memory;
    cudaMalloc(&memory, 4096);
    cudaMemset(memory, 0, 4096);
    kernel<<<blocks, threads>>>(memory, memory + 256);
  }
}

int main() {
  run(BLOCKS, 1, unread_add, unread_exchange, unread_after_a_call, unread_beside_a_read_one, awaited_add);
  run(BLOCKS, 1, flag, first_look_before_the_loop, peek_beside_a_poll, work_queue, work_queue_until_equal,
      first_to_claim, test_then_set, test_then_swap, exchange_lock, ticket_lock, in_block_order, mailbox, sense_barrier,
      in_turns_with_a_timeout, search_until_found);
  run(BLOCKS, 1, seed_of_a_double, seed_read_each_turn, volatile_seed, seed_kept, seed_decides, seed_of_another_word,
      seed_of_one_attempt);
  run(1, 32, unused_after_a_shuffle, unused_after_a_call, used_by_shuffle, used_by_vote, used_by_match, used_by_redux, used_by_mma,
      used_by_call, used_by_pointer, used_by_local, used_by_carry);
  run(1, 64, constant_under_a_branch, constant_at_a_loaded_address, common_sum, common_sum_under_a_branch, common_lookup,
      reduced_in_a_loop, reduced_down_and_broadcast, reduced_at_a_barrier, replicated_product, chosen_by_a_branch, counted,
      looked_up, from_constant_memory, from_an_earlier_turn, through_a_pointer, through_an_array, beside_a_reduction,
      from_a_neighbour, parts_of_a_product, products_of_other_inputs, tiles_of_other_inputs);

  // A word that was contended in one launch may be a plain flag in the next.
  int* word;
  cudaMalloc(&word, 4);
  cudaMemset(word, 0, 4);
  test_then_set<<<BLOCKS, 1>>>(word, nullptr);
  flag<<<BLOCKS, 1>>>(word, nullptr);
  return cudaDeviceSynchronize();
}
