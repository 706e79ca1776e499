// Makes the calls that its arguments spell: a letter, a stream, and two numbers. Stream 0 is the legacy stream.
#include <cstdio>

__global__ void writer(char* at) { at[threadIdx.x] = clock() | 1; }
__global__ void reader(const volatile char* at) { at[threadIdx.x]; }

int main(int count, char** words) {
  char *data, *pinned;
  cudaMalloc(&data, 1 << 18), cudaMallocHost(&pinned, 1 << 18);
  cudaStream_t streams[5] = {};
  cudaEvent_t events[2];
  for (int s = 1; s < 5; ++s) cudaStreamCreateWithFlags(&streams[s], s > 2);
  for (auto& event : events) cudaEventCreate(&event);
  for (int i = 1; i < count; ++i) {
    char letter;
    int s, a, b;
    sscanf(words[i], "%c,%d,%d,%d", &letter, &s, &a, &b);
    switch (letter) {
      case 'w': writer<<<1, b, 0, streams[s]>>>(data + a); break;
      case 'r': reader<<<1, b, 0, streams[s]>>>(data + a); break;
      case 'm': cudaMemsetAsync(data + a, 0, b, streams[s]); break;
      case 'c': cudaMemcpyAsync(pinned + 128 * i, data + a, b, cudaMemcpyDefault, streams[s]); break;
      case 'e': cudaEventRecord(events[a % 2], streams[s]); break;
      case 'a': cudaStreamWaitEvent(streams[s], events[a % 2]); break;
      case 's': cudaStreamSynchronize(streams[s]); break;
      case 'v': cudaEventSynchronize(events[a % 2]); break;
      case 'd': cudaDeviceSynchronize();
    }
  }
}
