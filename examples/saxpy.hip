// y = a*x + y, a thread to each element. examples/rebuild compiles it for AMD and for NVIDIA.
#include "portable.h"

__global__ void saxpy(int n, float a, const float *x, float *y) {
  int i = group_id() * group_size() + thread_id();
  if (i < n) y[i] = a * x[i] + y[i];
}
