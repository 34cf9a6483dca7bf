#include "shared.h"

static __device__ int own = 7;
static __noinline__ __device__ int helper(int x) { return x * own++; }

__device__ int counter = 40;
__constant__ int weights[4] = {1, 2, 3, 4};
__device__ int (*chosen)(int) = helper;

__device__ int weigh(int index) {
  printf("second\n");
  return times<3>(weights[index]);
}

struct Square : Shape {
  __device__ int corners() const override { return 4; }
};

__device__ Shape *make_shape() { return new Square; }

__device__ void store(int *to, int value) { *to = value; }

__global__ void count() { counter++; }
