// One case for each way to order launches. The arguments are `racy` or `fixed`, and the cases to run in turn.
#include <cstdlib>
#include <cstring>
#include <cuda/atomic>
#include <thread>

#include "expect.h"

constexpr int N = 128, BYTES = N * sizeof(int);
__constant__ int table[N];

__global__ void fill(int* data, int value) { data[threadIdx.x] = value + threadIdx.x; }  // [fill]
__global__ void drain(const int* data, int* out) { out[threadIdx.x] = data[threadIdx.x]; }  // [drain]
__global__ void every_other(int* data, int first) { data[threadIdx.x * 2 + first] = clock(); }  // [other]
__global__ void tally(int* data, bool wide) {
  if (wide) atomicAdd(data, 1);
  else atomicAdd_block(data, 1);  // [tally]
}
__global__ void look_up(int* out) { out[threadIdx.x] = table[threadIdx.x]; }  // [table]
__global__ void one(int* data) { *data = 1; }  // [one]
__global__ void nothing() {}

enum Wait { NEVER, ALL, LATE, ONE_THEN_BARRIER, ONE_THEN_WARP, ONE_ALONE, TRIGGER_THEN_ALL };
__global__ void dependent(const int* data, int* out, Wait wait) {
  if (wait == TRIGGER_THEN_ALL) cudaTriggerProgrammaticLaunchCompletion();
  bool all = wait == ALL || wait == TRIGGER_THEN_ALL, one = wait >= ONE_THEN_BARRIER && threadIdx.x % 32 == 0;
  if (all || (one && (wait != ONE_THEN_BARRIER || threadIdx.x == 0))) cudaGridDependencySynchronize();
  if (wait == ONE_THEN_BARRIER) __syncthreads();
  if (wait == ONE_THEN_WARP) __syncwarp();
  out[threadIdx.x] = ((volatile const int*)data)[threadIdx.x];  // [dependent]
  if (wait == LATE) cudaGridDependencySynchronize();
}

using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
__global__ void produce(int* data, int* flag, cuda::memory_order order, bool flag_first) {
  if (flag_first && threadIdx.x == 0) Flag(*flag).store(1, order);
  data[threadIdx.x] = threadIdx.x + 1;  // [produce]
  __syncthreads();
  if (!flag_first && threadIdx.x == 0) Flag(*flag).store(1, order);
}
__global__ void consume(const int* data, int* flag, int* out, cuda::memory_order order) {
  if (threadIdx.x == 0) while (!Flag(*flag).load(order)) {}
  __syncthreads();
  if (data) out[threadIdx.x] = data[N - 1 - threadIdx.x];  // [consume]
}
__global__ void raise(volatile int* flag) { *flag = 1; }

template <class... P, class... A> void early(cudaStream_t stream, void (*kernel)(P...), A... arguments) {
  cudaLaunchAttribute attribute{cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t launch{1, N, 0, stream, &attribute, 1};
  SUCCEEDS(cudaLaunchKernelEx(&launch, kernel, arguments...));
}

void run(cudaGraph_t graph, cudaStream_t stream) {
  cudaGraphExec_t executable;
  SUCCEEDS(cudaGraphInstantiate(&executable, graph));
  for (int turn = 0; turn < 2; ++turn) SUCCEEDS(cudaGraphLaunch(executable, stream));
}

#define CASE(name) if (!strcmp(chosen, name))

// Each case has buffers, streams and events of its own.
void run_case(const char* chosen, bool fixed) {
  int *data, *out, *spare, *flag, *pinned;
  for (int** buffer : {&data, &out, &spare, &flag}) cudaMalloc(buffer, 2 * BYTES);
  cudaMallocHost(&pinned, BYTES);
  cudaStream_t a, b, c, blocking;
  for (auto* stream : {&a, &b, &c}) cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
  cudaStreamCreate(&blocking);
  cudaEvent_t event, second;
  for (auto* created : {&event, &second}) cudaEventCreate(created);
  cudaGraph_t graph;
  auto write = [&](cudaStream_t stream) { fill<<<1, N, 0, stream>>>(data, 1); };
  auto read = [&](cudaStream_t stream) { drain<<<1, N, 0, stream>>>(data, out); };
  auto link = [&](cudaStream_t from, cudaStream_t to) { cudaEventRecord(event, from), cudaStreamWaitEvent(to, event); };

  CASE("no_event") { write(a); if (fixed) link(a, b); read(b); }
  CASE("no_wait") { write(a); cudaEventRecord(event, a); if (fixed) cudaStreamWaitEvent(b, event); read(b); }
  CASE("early_record") { link(a, c); write(a); if (fixed) link(a, c); cudaStreamWaitEvent(b, event); read(b); }
  CASE("early_wait") { write(a); cudaStreamWaitEvent(b, event); link(a, fixed ? b : c); read(b); }
  CASE("recorded_again") {
    write(a), cudaEventRecord(event, a), cudaEventRecord(fixed ? second : event, c);
    cudaStreamWaitEvent(b, event), read(b);
  }
  CASE("through_third") { write(a); if (fixed) link(a, c); link(c, b); read(b); }
  CASE("overwrite") { read(a); if (fixed) link(a, b); write(b); }
  CASE("legacy") { write(0); read(fixed ? blocking : b); }
  CASE("into_legacy") { write(fixed ? blocking : a); read(0); }
  CASE("per_thread") { write(cudaStreamPerThread); read(fixed ? cudaStreamLegacy : blocking); }
  CASE("threads") {
    std::thread([&] { write(cudaStreamPerThread); if (fixed) cudaStreamSynchronize(cudaStreamPerThread); }).join();
    read(cudaStreamPerThread);
  }
  CASE("wrong_stream") { write(a); cudaStreamSynchronize(fixed ? a : c); read(b); }
  CASE("query") { write(a); while (cudaStreamQuery(a) && fixed) {} read(b); }
  CASE("event_query") { write(a); cudaEventRecord(event, a); while (cudaEventQuery(event) && fixed) {} read(b); }
  CASE("destroyed") { write(a); if (fixed) link(a, b); cudaStreamDestroy(a); read(b); }
  CASE("copy") {
    cudaMemcpyAsync(data, pinned, BYTES, cudaMemcpyHostToDevice, fixed ? b : a);  // [copy]
    read(b);
  }
  CASE("copy_back") {
    write(a);
    cudaMemcpy(pinned, data + fixed * N, BYTES, cudaMemcpyDeviceToHost);  // [back]
  }
  CASE("memset") {
    cudaMemset(data, 1, BYTES);  // [memset]
    read(fixed ? blocking : a);
  }
  CASE("rows") {
    cudaMemset2DAsync(data, 64, 1, 32, 4, a);  // [left]
    cudaMemcpy2DAsync(data + 7 + fixed, 64, out, 32, 32, 4, cudaMemcpyDefault, b);  // [right]
  }
  CASE("interleaved") { every_other<<<1, N, 0, a>>>(data, 0); every_other<<<1, N, 0, b>>>(data, fixed); }
  CASE("atomics") { tally<<<1, N, 0, a>>>(data, fixed); tally<<<1, N, 0, b>>>(data, fixed); }
  CASE("same_value") { one<<<1, 1, 0, a>>>(data); one<<<1, 1, 0, fixed ? a : b>>>(data); }
  CASE("constant") {
    look_up<<<1, N - 1, 0, a>>>(out);
    cudaMemcpyToSymbolAsync(table, pinned, 4, BYTES - (fixed ? 4 : 8), cudaMemcpyDefault, b);  // [symbol]
  }
  CASE("free") {
    cudaMallocAsync(&data, BYTES, a), write(a);
    if (fixed) link(a, b);
    cudaFreeAsync(data, b);  // [free]
  }
  CASE("allocate") {
    cudaMallocAsync(&data, BYTES, a);  // [allocate]
    if (fixed) link(a, b);
    read(b);
  }
  CASE("freed") { cudaMallocAsync(&data, BYTES, a); if (!fixed) cudaFreeAsync(data, a); write(a); if (!fixed) exit(0); }
  CASE("captured") {
    cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
    link(a, b), write(a);
    if (fixed) link(a, b);
    read(b), link(b, a);
    SUCCEEDS(cudaStreamEndCapture(a, &graph));
    run(graph, c);
  }
  CASE("nodes") {
    cudaGraphCreate(&graph, 0);
    cudaGraphNode_t set, kernel;
    cudaMemsetParams zeros{data, 0, 7, 4, N, 1};
    cudaGraphAddMemsetNode(&set, graph, nullptr, 0, &zeros);  // [node]
    void* arguments[] = {&data, &out};
    cudaKernelNodeParams launch{(void*)drain, 1, N, 0, arguments};
    cudaGraphAddKernelNode(&kernel, graph, &set, fixed, &launch);
    run(graph, a);
  }
  CASE("graph_and_stream") {
    cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal), write(a), cudaStreamEndCapture(a, &graph);
    run(graph, b), read(fixed ? b : a);
  }
  CASE("no_grid_wait") { write(a); early(a, dependent, data, out, fixed ? ALL : NEVER); }
  CASE("late_grid_wait") { write(0); early(0, dependent, data, out, fixed ? ONE_THEN_BARRIER : LATE); }
  CASE("one_lane_waits") { write(a); early(a, dependent, data, out, fixed ? ONE_THEN_WARP : ONE_ALONE); }
  CASE("two_behind") {
    write(a), early(a, dependent, flag, spare, fixed ? ALL : TRIGGER_THEN_ALL), early(a, dependent, data, out, NEVER);
  }
  CASE("captured_grid_wait") {
    cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
    write(a), early(a, dependent, data, out, fixed ? ALL : NEVER);
    cudaStreamEndCapture(a, &graph), run(graph, a);
  }
  CASE("programmatic_event") {
    cudaLaunchAttribute attribute{cudaLaunchAttributeProgrammaticEvent};
    attribute.val.programmaticEvent = {event};
    cudaLaunchConfig_t launch{1, N, 0, a, &attribute, 1};
    cudaLaunchKernelEx(&launch, fill, data, 1), cudaStreamWaitEvent(b, event);
    dependent<<<1, N, 0, b>>>(data, out, fixed ? ALL : NEVER);
  }
  auto hand_over = [&](cuda::memory_order store, cuda::memory_order load, bool flag_first) {
    produce<<<1, N, 0, a>>>(data, flag, store, flag_first), consume<<<1, N, 0, b>>>(data, flag, out, load);
  };
  CASE("no_release") hand_over(fixed ? cuda::memory_order_release : cuda::memory_order_relaxed, cuda::memory_order_acquire, false);
  CASE("no_acquire") hand_over(cuda::memory_order_release, fixed ? cuda::memory_order_acquire : cuda::memory_order_relaxed, false);
  CASE("flag_first") hand_over(cuda::memory_order_release, cuda::memory_order_acquire, !fixed);
  CASE("signal_kernels") {
    write(a), raise<<<1, 1, 0, fixed ? a : c>>>(flag);
    consume<<<1, 1, 0, b>>>(nullptr, flag, out, cuda::memory_order_relaxed), read(b);
  }
  CASE("chunks") {
    int* many;
    cudaMalloc(&many, 300 * BYTES);
    for (int i = 0; i < 300; ++i) fill<<<1, N, 0, i % 2 ? a : b>>>(many + i * N - (i == 250 && !fixed), i);
  }
  nothing<<<1, 1>>>();
  SUCCEEDS(cudaGetLastError());
  SUCCEEDS(cudaDeviceSynchronize());
}

int main(int argc, char** argv) {
  for (int i = 2; i < argc; ++i) run_case(argv[i], !strcmp(argv[1], "fixed"));
  return verdict();
}
