// What copies, frees, queries and launch attributes order. The arguments are `racy` or `fixed`, and the cases to run.
#include <cstring>
#include <cuda.h>
#include <initializer_list>

#include "expect.h"

constexpr int N = 32, BYTES = N * sizeof(int);
__device__ int symbol[N];

__global__ void fill(int* data) { data[threadIdx.x] = threadIdx.x + 1; }  // [fill]
__global__ void drain(const int* data, int* out) { out[threadIdx.x] = data[threadIdx.x]; }  // [drain]
__global__ void fill_late(int* data) {
  cudaTriggerProgrammaticLaunchCompletion();
  data[threadIdx.x] = threadIdx.x + 1;  // [late]
}
__global__ void dependent(int* data, int* out, bool cached) {
  cudaGridDependencySynchronize();
  if (cached) out[threadIdx.x] = __ldg(data + threadIdx.x);  // [cached]
  else out[threadIdx.x] = ((volatile int*)data)[threadIdx.x];  // [dependent]
}
__global__ void tally(int* data, bool system) {
  if (system) atomicAdd_system(data, 1);
  else atomicAdd(data, 1);  // [tally]
}
__global__ void store(int* data, int value) { *data = value; }  // [store]
__global__ void raise(volatile int* flag) { *flag = 1; }  // [raise]
__global__ void peek(volatile int* flag, int* out) { *out = *flag; }  // [peek]
__global__ void await(volatile int* flag) { while (!*flag) {} }
__global__ void take(volatile int* flag, bool barrier) {
  if (threadIdx.x == 0) while (!*flag) {}
  if (barrier) __syncthreads();
  if (threadIdx.x == 32) *flag = 2;  // [take]
}
__global__ void lock(volatile int* word, bool atomic) {
  if (atomic) {
    while (atomicCAS((int*)word, 0, 1)) {}
    atomicExch((int*)word, 0);
  } else {
    while (*word) {} *word = 1; *word = 0;  // [lock]
  }
}
__global__ void fold(int* peak, volatile int* flag) {
  if (flag) while (!*flag) {}
  for (int old = 0, assumed = 1; old != assumed;) assumed = old, old = atomicCAS(peak, assumed, max(assumed, 7));
}
__global__ void add(int* sum) {
  int old = *sum, assumed;  // [seed]
  do assumed = old, old = atomicCAS(sum, assumed, assumed + 3);  // [swap]
  while (old != assumed);
}

cudaLaunchAttribute with(cudaLaunchAttributeID id, int value) {
  cudaLaunchAttribute attribute{id};
  memcpy(&attribute.val, &value, sizeof value);
  return attribute;
}

template <class... P, class... A>
void launch(cudaStream_t stream, cudaLaunchAttribute attribute, void (*kernel)(P...), A... arguments) {
  cudaLaunchConfig_t configuration{1, N, 0, stream, &attribute, 1};
  SUCCEEDS(cudaLaunchKernelEx(&configuration, kernel, arguments...));
}

void run(cudaGraph_t graph, cudaStream_t stream) {
  cudaGraphExec_t executable;
  SUCCEEDS(cudaGraphInstantiate(&executable, graph));
  SUCCEEDS(cudaGraphLaunch(executable, stream));
}

#define CASE(name) if (!strcmp(chosen, name))

void run_case(const char* chosen, bool fixed) {
  int *data, *out, *spare, *flag, *pinned, *managed, pageable[N] = {};
  for (int** buffer : {&data, &out, &spare, &flag}) cudaMalloc(buffer, BYTES);
  cudaMallocHost(&pinned, 2 * BYTES), cudaMallocManaged(&managed, BYTES);
  cudaStream_t a, b, tied, also_tied;
  for (auto* stream : {&a, &b}) cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
  for (auto* stream : {&tied, &also_tied}) cudaStreamCreate(stream);
  cudaEvent_t event, timed;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming), cudaEventCreate(&timed);
  cudaGraph_t graph;
  auto write = [&](cudaStream_t stream) { fill<<<1, N, 0, stream>>>(data); };
  auto read = [&](cudaStream_t stream) { drain<<<1, N, 0, stream>>>(data, out); };
  auto link = [&](cudaStream_t from, cudaStream_t to) { cudaEventRecord(event, from), cudaStreamWaitEvent(to, event); };
  const auto UP = cudaMemcpyHostToDevice, ANY = cudaMemcpyDefault;

  CASE("prefetch") { write(tied); cudaMemPrefetchAsync(managed, BYTES, {cudaMemLocationTypeDevice}, 0, fixed ? 0 : a); read(also_tied); }
  CASE("driver_prefetch") {
    write(tied), cuMemPrefetchAsync((CUdeviceptr)managed, BYTES, {CU_MEM_LOCATION_TYPE_DEVICE}, 0, fixed ? 0 : cudaStreamPerThread);
    read(also_tied);
  }
  CASE("attach") { write(tied); cudaStreamAttachMemAsync(fixed ? 0 : a, managed, 0, cudaMemAttachGlobal); read(also_tied); }
  CASE("host_to_host") {
    data = pinned;
    cudaMemcpy2DAsync(data, 64, fixed ? pinned + N : managed, 64, 64, 2, ANY, a);  // [rows]
    read(b);
  }
  CASE("peer") {
    fill<<<1, N, 0, a>>>(spare);
    if (fixed) cudaMemcpyPeer(data, 0, spare, 0, BYTES);
    else cudaMemcpyPeerAsync(data, 0, spare, 0, BYTES, a);  // [peer]
    read(b);
  }
  CASE("upload") {
    fill<<<1, N, 0, tied>>>(spare);
    cudaMemcpy(data, fixed ? pinned : pageable, BYTES, UP);  // [upload]
    read(a), drain<<<1, N, 0, b>>>(spare, flag);
  }
  CASE("driver_upload") {
    cuMemcpyHtoD((CUdeviceptr)data, pageable, BYTES);  // [driver]
    read(fixed ? tied : a);
  }
  CASE("symbol_upload") {
    cudaGetSymbolAddress((void**)&data, symbol);
    cudaMemcpyToSymbol(symbol, pageable, BYTES);  // [symbol]
    if (fixed) link(0, a);
    read(a);
  }
  CASE("volume_upload") {
    cudaMemcpy3DParms copy{};
    copy.srcPtr = {pageable, 32, 32, 2}, copy.dstPtr = {data, 32, 32, 2}, copy.extent = {32, 2, 2}, copy.kind = UP;
    cudaSetDeviceFlags(fixed ? cudaDeviceSyncMemops : 0);
    cudaMemcpy3D(&copy);  // [volume]
    cudaSetDeviceFlags(0), read(a);
  }
  CASE("upload_over_reader") {
    read(fixed ? tied : a);
    cudaMemcpy(data, pageable, BYTES, UP);  // [over]
  }
  CASE("managed_memset") {
    cudaMemset(data = fixed ? pinned : managed, 0, BYTES);  // [memset]
    read(a);
  }
  CASE("pooled_free") {
    cudaMallocAsync(&data, BYTES, 0), write(0);
    if (fixed) cudaStreamSynchronize(0);
    cudaFree(data);  // [free]
  }
  CASE("free_as_a_wait") {
    if (!fixed) cudaMallocAsync(&spare, BYTES, b);
    write(a), cuMemFree((CUdeviceptr)spare), read(b);
  }
  CASE("query_after_wait") {
    write(a);
    if (fixed) link(a, b);
    cudaStreamSynchronize(b);
    EXPECT((cudaStreamQuery(a) == cudaSuccess) == fixed);
    read(b);
  }
  CASE("event_query_after_wait") {
    write(a), cudaEventRecord(event, a), cudaStreamSynchronize(fixed ? a : b);
    EXPECT((cudaEventQuery(event) == cudaSuccess) == fixed);
    read(b);
  }
  CASE("legacy_query") { write(tied); while (cudaStreamQuery(0) && fixed) {} read(b); }
  CASE("idle_query") { write(0); while (cudaStreamQuery(fixed ? 0 : tied)) {} read(b); }
  CASE("elapsed_time") {
    float time;
    write(a), cudaEventRecord(timed, a);
    EXPECT(cudaEventElapsedTime(&time, timed, timed) == cudaErrorNotReady);
    if (fixed) SUCCEEDS(cudaEventElapsedTime(&time, timed, timed));
    read(b);
  }

  auto batch = [&](int first, int count, cudaMemcpySrcAccessOrder order) {
    void *targets[] = {spare, out}, *sources[] = {data, spare};
    size_t sizes[] = {BYTES, BYTES}, start = 0;
    cudaMemcpyAttributes attributes{order};
    SUCCEEDS(cudaMemcpyBatchAsync(targets + first, sources + first, sizes, count, &attributes, &start, 1, a));  // [batch]
  };
  CASE("batch") {
    write(a), batch(0, fixed ? 1 : 2, cudaMemcpySrcAccessOrderStream), batch(1, 1, cudaMemcpySrcAccessOrderStream), read(a);
  }
  CASE("batch_reads_ahead") { data = managed, write(a), batch(0, 1, fixed ? cudaMemcpySrcAccessOrderStream : cudaMemcpySrcAccessOrderAny); }

  cudaLaunchAttribute started{cudaLaunchAttributeLaunchCompletionEvent}, triggered{cudaLaunchAttributeProgrammaticEvent};
  started.val.launchCompletionEvent = {event}, triggered.val.programmaticEvent = {event};
  cudaLaunchAttribute at_block_start = triggered;
  at_block_start.val.programmaticEvent.triggerAtBlockStart = 1;
  auto copy_out = [&] { cudaStreamWaitEvent(b, event), cudaMemcpyAsync(out, data, BYTES, ANY, b); };  // [out]
  auto wait_inside = [&] { cudaStreamWaitEvent(b, event), dependent<<<1, N, 0, b>>>(data, out, false); };
  CASE("started") { launch(a, fixed ? at_block_start : started, fill, data), wait_inside(); }
  CASE("host_sees_start") {
    if (fixed) write(a);
    launch(a, started, fill, fixed ? spare : data), cudaEventSynchronize(event), read(b);
  }
  CASE("copy_after_block_start") { launch(a, fixed ? triggered : at_block_start, fill, data), copy_out(); }
  CASE("copy_after_trigger") { launch(a, triggered, fixed ? fill : fill_late, data), copy_out(); }
  CASE("captured_start") {
    cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
    launch(a, fixed ? triggered : started, fill, data), wait_inside(), link(b, a);
    SUCCEEDS(cudaStreamEndCapture(a, &graph));
    run(graph, a), write(a);
  }
  CASE("start_port") {
    bool cached = false;
    void* arguments[] = {&data, &out, &cached};
    cudaGraphNode_t first, second;
    cudaKernelNodeParams writer{(void*)fill, 1, N, 0, arguments}, reader{(void*)dependent, 1, N, 0, arguments};
    cudaGraphEdgeData edge{cudaGraphKernelNodePortLaunchCompletion, 0, fixed}, back;
    size_t count = 1;
    cudaGraphCreate(&graph, 0);
    cudaGraphAddKernelNode(&first, graph, nullptr, 0, &writer), cudaGraphAddKernelNode(&second, graph, nullptr, 0, &reader);
    SUCCEEDS(cudaGraphAddDependencies(graph, &first, &second, &edge, 1));
    SUCCEEDS(cudaGraphGetEdges(graph, &first, &second, &back, &count));
    EXPECT(!memcmp(&edge, &back, sizeof edge));
    run(graph, a), write(a);
  }
  CASE("cached") {
    launch(a, with(cudaLaunchAttributeIgnore, 0), fill_late, data);
    launch(a, with(cudaLaunchAttributeProgrammaticStreamSerialization, !fixed), dependent, data, out, true);
  }

  cudaLaunchAttribute remote = with(cudaLaunchAttributeMemSyncDomain, cudaLaunchMemSyncDomainRemote);
  cudaLaunchAttribute all_to_zero = with(cudaLaunchAttributeMemSyncDomainMap, 0);
  auto count = [&](cudaStream_t stream, bool system = false) { tally<<<1, N, 0, stream>>>(data, system); };
  CASE("domain") { launch(a, remote, tally, data, fixed), count(b, fixed); }
  CASE("stream_domain") {
    cudaStreamSetAttribute(tied, remote.id, &remote.val), cudaStreamCopyAttributes(a, tied), count(a);
    launch(b, with(remote.id, fixed), tally, data, false);
  }
  CASE("domain_map") {
    if (fixed) cudaStreamSetAttribute(a, all_to_zero.id, &all_to_zero.val);
    launch(a, remote, tally, data, false), count(b);
  }
  CASE("captured_domain") {  // A node keeps the domain of its capture, whatever stream its graph is launched into.
    cudaStreamSetAttribute(fixed ? tied : a, remote.id, &remote.val);
    cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal), count(a), cudaStreamEndCapture(a, &graph);
    run(graph, tied), count(b);
  }

  CASE("equal_parameters") { store<<<1, 1, 0, a>>>(data, 5), store<<<1, 1, 0, fixed ? a : b>>>(data, 5); }
  CASE("polled_by_another") {
    raise<<<1, 1, 0, a>>>(flag), await<<<1, 1, 0, b>>>(flag), peek<<<1, 1, 0, fixed ? b : tied>>>(flag, out);
  }
  CASE("reset_after_poll") {
    raise<<<1, 1, 0, a>>>(flag);
    if (fixed) await<<<1, 1, 0, b>>>(flag);
    cudaMemsetAsync(flag, 0, 4, b);  // [reset]
  }
  CASE("reset_by_poller") { raise<<<1, 1, 0, a>>>(flag), take<<<1, 64, 0, b>>>(flag, fixed); }
  CASE("test_then_set") { lock<<<1, 1, 0, a>>>(flag, fixed), lock<<<1, 1, 0, b>>>(flag, fixed); }
  CASE("retry_beside_a_poll") {  // The poll is for another stream, and the retry loop waits for nobody.
    write(a), fold<<<1, 1, 0, a>>>(spare, nullptr), raise<<<1, 1, 0, fixed ? a : tied>>>(flag);
    fold<<<1, 1, 0, b>>>(spare, flag), read(b);
  }
  CASE("seed") { add<<<1, 1, 0, a>>>(data), add<<<1, 1, 0, fixed ? a : b>>>(data); }
  SUCCEEDS(cudaGetLastError());
  SUCCEEDS(cudaDeviceSynchronize());
}

__global__ void __block_size__((32, 1, 1), (2, 1, 1)) in_clusters(int* threads) { atomicAdd(threads, 1); }
__global__ void __cluster_dims__() needs_a_shape(int* size) { if (!blockIdx.x && !threadIdx.x) *size = __clusterSizeInBlocks(); }
__global__ void __launch_bounds__(N, 1, 2) at_most_two(int*) {}
__global__ void measure(int* size) { if (!blockIdx.x && !threadIdx.x) *size = __clusterSizeInBlocks(); }

cudaError_t in_clusters_of(unsigned blocks, void (*kernel)(int*), int* out) {
  cudaLaunchAttribute attribute{cudaLaunchAttributeClusterDimension};
  attribute.val.clusterDim = {blocks, 1, 1};
  cudaLaunchConfig_t configuration{16, N, 0, 0, &attribute, blocks > 0};
  cudaError_t error = cudaLaunchKernelEx(&configuration, kernel, out);
  return error ? error : cudaDeviceSynchronize();
}

void clusters(bool refused) {
  int* seen;
  cudaMallocManaged(&seen, 4);
  if (refused) EXPECT(in_clusters_of(16, measure, seen) == cudaErrorInvalidClusterSize);
  SUCCEEDS(cudaFuncSetAttribute(measure, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  EXPECT(!in_clusters_of(16, measure, seen) && *seen == 16);
  SUCCEEDS(cudaFuncSetAttribute(measure, cudaFuncAttributeRequiredClusterWidth, 4));
  for (auto axis : {cudaFuncAttributeRequiredClusterHeight, cudaFuncAttributeRequiredClusterDepth}) cudaFuncSetAttribute(measure, axis, 1);
  EXPECT(!in_clusters_of(0, measure, seen) && *seen == 4);
  cudaFuncAttributes attributes;
  SUCCEEDS(cudaFuncGetAttributes(&attributes, measure));
  EXPECT(attributes.requiredClusterWidth == 4 && attributes.nonPortableClusterSizeAllowed && !attributes.clusterSchedulingPolicyPreference);
  EXPECT(cudaFuncSetAttribute(in_clusters, cudaFuncAttributeRequiredClusterWidth, 4) == cudaErrorNotPermitted);
  EXPECT(cudaFuncSetAttribute(measure, cudaFuncAttributePreferredSharedMemoryCarveout, 101) == cudaErrorInvalidValue);

  cudaGraph_t graph;
  cudaGraphNode_t node;
  void* arguments[] = {&seen};
  cudaKernelNodeParams shaped{(void*)needs_a_shape, 4, N, 0, arguments}, counted{(void*)in_clusters, 3, 1, 0, arguments};
  cudaLaunchAttributeValue pair;
  pair.clusterDim = {2, 1, 1};
  cudaGraphCreate(&graph, 0);
  SUCCEEDS(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &shaped));
  SUCCEEDS(cudaGraphKernelNodeSetAttribute(node, cudaLaunchAttributeClusterDimension, &pair));
  SUCCEEDS(cudaGraphAddKernelNode(&node, graph, &node, 1, &counted));
  SUCCEEDS(cudaGraphKernelNodeGetParams(node, &counted));
  SUCCEEDS(cudaGraphKernelNodeSetParams(node, &counted));
  run(graph, 0), cudaDeviceSynchronize();
  EXPECT(*seen == 2 + 3 * 2 * 32);
  if (refused) EXPECT(in_clusters_of(2, measure, seen) && in_clusters_of(0, needs_a_shape, seen) && in_clusters_of(4, at_most_two, seen));
}

int main(int argc, char** argv) {
  if (!strcmp(argv[1], "clusters")) clusters(argc > 2);
  else for (int i = 2; i < argc; ++i) run_case(argv[i], !strcmp(argv[1], "fixed"));
  return verdict();
}
