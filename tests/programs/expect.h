#include <cstdio>

static int failures;
#define EXPECT(condition) ((condition) || (++failures, printf("line %d: %s\n", __LINE__, #condition)))
#define SUCCEEDS(call) EXPECT((call) == cudaSuccess)

static int verdict() {
  SUCCEEDS(cudaDeviceSynchronize());
  puts(failures ? "WRONG" : "OK");
  return failures != 0;
}
