#include "shared.h"

static __device__ int own = 100;
static __noinline__ __device__ int helper(int x) { return x + own++; }

__global__ void gather(int *out) {
  printf("first\n");
  out[0] = weigh(2) + weights[3];
  out[1] = helper(1) + times<3>(out[0]);
  out[2] = chosen(5);
  out[3] = make_shape()->corners();
  store(out + 4, ++counter);
}

static __global__ void hidden(int *out) { *out = own; }

int main() { hidden<<<1, 1>>>(nullptr); }
