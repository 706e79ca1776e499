__device__ int mirror(int index) { return blockDim.x - 1 - index; }
