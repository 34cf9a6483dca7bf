// One program in two source files, for `nvcc -rdc=true`.
#include <cstdio>

struct Shape {
  __device__ virtual int corners() const = 0;
};

extern __device__ int counter;
extern __constant__ int weights[4];
extern __device__ int (*chosen)(int);
__device__ int weigh(int index);
__device__ Shape *make_shape();
__device__ void store(int *to, int value);

// Each file gets a definition of this.
template <int N> __noinline__ __device__ int times(int x) { return N * x; }
