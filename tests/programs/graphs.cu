// Graphs, built in every way, with their numbers and their documented errors.
#include <thread>

#include "expect.h"

__global__ void add(int* data, int amount) { data[threadIdx.x] += amount; }
__device__ int symbol[4];

int *data, *seen;
cudaStream_t stream, side;

int value() {
  int result;
  SUCCEEDS(cudaStreamSynchronize(stream));
  SUCCEEDS(cudaMemcpy(&result, data + 3, 4, cudaMemcpyDeviceToHost));
  return result;
}

cudaGraph_t capture(int amount, int launches) {
  cudaGraph_t graph;
  SUCCEEDS(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  for (int i = 0; i < launches; ++i) add<<<1, 4, 0, stream>>>(data, amount);
  SUCCEEDS(cudaStreamEndCapture(stream, &graph));
  return graph;
}

void captured() {
  cudaGraph_t graph = capture(1, 2);
  EXPECT(value() == 0);
  cudaGraphExec_t executable;
  cudaGraphNode_t nodes[3], from, to;
  size_t count = 3;
  SUCCEEDS(cudaGraphGetNodes(graph, nodes, &count));
  EXPECT(count == 2 && !nodes[2]);
  count = 1;
  SUCCEEDS(cudaGraphGetEdges(graph, &from, &to, nullptr, &count));
  EXPECT(from == nodes[0] && to == nodes[1]);
  SUCCEEDS(cudaGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
  SUCCEEDS(cudaGraphLaunch(executable, side));
  SUCCEEDS(cudaGraphLaunch(executable, stream));  // It follows the same graph's launch in the other stream.
  EXPECT(value() == 4);

  cudaKernelNodeParams launch;
  SUCCEEDS(cudaGraphKernelNodeGetParams(nodes[0], &launch));
  EXPECT(launch.func == (void*)add && launch.blockDim.x == 4 && *(int*)launch.kernelParams[1] == 1);
  *(int*)launch.kernelParams[1] = 10;
  SUCCEEDS(cudaGraphExecKernelNodeSetParams(executable, nodes[0], &launch));
  SUCCEEDS(cudaGraphNodeSetEnabled(executable, nodes[1], 0));
  SUCCEEDS(cudaGraphDestroy(graph));
  SUCCEEDS(cudaGraphLaunch(executable, stream));
  EXPECT(value() == 14);

  cudaGraphExecUpdateResultInfo result;
  EXPECT(cudaGraphExecUpdate(executable, capture(5, 3), &result) == cudaErrorGraphExecUpdateFailure);
  EXPECT(result.result == cudaGraphExecUpdateErrorTopologyChanged);
  SUCCEEDS(cudaGraphExecUpdate(executable, capture(100, 2), &result));
  SUCCEEDS(cudaGraphLaunch(executable, stream));
  EXPECT(value() == 114);
  SUCCEEDS(cudaGraphExecDestroy(executable));
}

void by_hand() {
  cudaGraph_t graph, copy;
  cudaGraphNode_t host, back, child, set, empty, to_symbol, any;
  SUCCEEDS(cudaGraphCreate(&graph, 0));
  // Made in the reverse of the order in which they must run.
  cudaHostNodeParams function{[](void*) { seen[1] = seen[0] * 2; }};
  SUCCEEDS(cudaGraphAddHostNode(&host, graph, nullptr, 0, &function));
  SUCCEEDS(cudaGraphAddMemcpyNode1D(&back, graph, nullptr, 0, seen, data, 4, cudaMemcpyDeviceToHost));
  SUCCEEDS(cudaGraphAddChildGraphNode(&child, graph, nullptr, 0, capture(3, 2)));
  cudaMemsetParams fill{data, 0, 1000, 4, 4, 1};
  SUCCEEDS(cudaGraphAddMemsetNode(&set, graph, nullptr, 0, &fill));
  cudaGraphNode_t from[] = {set, child, back}, to[] = {child, back, host};
  SUCCEEDS(cudaGraphAddDependencies(graph, from, to, nullptr, 3));
  SUCCEEDS(cudaGraphAddEmptyNode(&empty, graph, &host, 1));
  SUCCEEDS(cudaGraphAddMemcpyNodeToSymbol(&to_symbol, graph, &empty, 1, symbol, seen, 8, 0, cudaMemcpyHostToDevice));
  int amount = 1;
  void* arguments[] = {&data, &amount};
  cudaGraphNodeParams launch{cudaGraphNodeTypeKernel};
  launch.kernel = {(void*)add, 1, 4, 0, arguments};
  SUCCEEDS(cudaGraphAddNode(&any, graph, &back, nullptr, 1, &launch));
  amount = -1;  // The node has its own copy.

  cudaGraphExec_t executable;
  cudaGraphNodeType type;
  SUCCEEDS(cudaGraphClone(&copy, graph));
  SUCCEEDS(cudaGraphNodeFindInClone(&any, host, copy));
  EXPECT(cudaGraphNodeGetType(any, &type) == cudaSuccess && type == cudaGraphNodeTypeHost);
  SUCCEEDS(cudaGraphInstantiateWithFlags(&executable, copy, 0));
  SUCCEEDS(cudaGraphLaunch(executable, stream));
  int result[2];
  EXPECT(value() == 1007 && cudaMemcpyFromSymbol(result, symbol, 8) == cudaSuccess && result[1] == 2012);
  SUCCEEDS(cudaGraphAddDependencies(graph, &host, &set, nullptr, 1));
  EXPECT(cudaGraphInstantiate(&executable, graph) == cudaErrorInvalidValue);
}

void with_memory() {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamCaptureStatus status;
  const cudaGraphNode_t* last;
  size_t count;
  int* scratch;
  SUCCEEDS(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  SUCCEEDS(cudaMallocAsync(&scratch, 16, stream));
  SUCCEEDS(cudaMemcpyAsync(scratch, data, 16, cudaMemcpyDefault, stream));
  add<<<1, 4, 0, stream>>>(scratch, 2);
  SUCCEEDS(cudaMemcpyAsync(data, scratch, 16, cudaMemcpyDefault, stream));
  SUCCEEDS(cudaFreeAsync(scratch, stream));
  SUCCEEDS(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &last, nullptr, &count));
  cudaGraphNodeType type;
  EXPECT(status == cudaStreamCaptureStatusActive && count == 1);
  EXPECT(cudaGraphNodeGetType(*last, &type) == cudaSuccess && type == cudaGraphNodeTypeMemFree);
  SUCCEEDS(cudaStreamEndCapture(stream, &graph));
  SUCCEEDS(cudaGraphInstantiate(&executable, graph));
  for (int turn = 0; turn < 3; ++turn) SUCCEEDS(cudaGraphLaunch(executable, stream));
  EXPECT(value() == 1013);
}

template <class Misuse> void spoiled(cudaError_t error, cudaError_t at_end, Misuse misuse) {
  cudaGraph_t graph;
  SUCCEEDS(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  EXPECT(misuse() == error);
  EXPECT(cudaStreamEndCapture(stream, &graph) == at_end && !graph);
}

void errors() {
  cudaEvent_t event;
  cudaGraph_t graph;
  cudaEventCreate(&event);
  auto invalidated = cudaErrorStreamCaptureInvalidated;
  EXPECT(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal) == cudaErrorStreamCaptureUnsupported);
  EXPECT(cudaStreamEndCapture(stream, &graph) == cudaErrorIllegalState);
  spoiled(cudaErrorStreamCaptureUnsupported, invalidated, [] { return cudaStreamSynchronize(stream); });
  spoiled(cudaErrorStreamCaptureUnsupported, invalidated, [] { return cudaMalloc(&seen, 4); });
  spoiled(cudaErrorStreamCaptureImplicit, invalidated, [] { return cudaMemset(data, 0, 4); });
  spoiled(cudaErrorCapturedEvent, invalidated, [&] { return cudaEventRecord(event, stream), cudaEventQuery(event); });
  spoiled(cudaSuccess, cudaErrorStreamCaptureUnjoined, [&] {
    return cudaEventRecord(event, stream), cudaStreamWaitEvent(side, event), cudaMemsetAsync(data, 0, 4, side);
  });
}

int main(int argc, char**) {
  cudaMalloc(&data, 16), cudaMemset(data, 0, 16), cudaMallocHost(&seen, 8);
  cudaStreamCreate(&stream), cudaStreamCreate(&side);
  captured(), by_hand(), with_memory();
  if (argc > 1) errors();
  return verdict();
}
