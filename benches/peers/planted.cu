// Two kernels that do EXTRA percent more work than they need to, and give the same result.

// Bound by arithmetic. The value reaches 2 within 30 steps and stays there.
extern "C" __global__ void chain(int steps, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = y[i];
#pragma unroll 10
  for (int step = 0; step < steps + steps / 100 * EXTRA; step++) value = value * 0.5f + 1;
  y[i] = value;
}

// Bound by memory. y has room for the extra elements, which are 0.
extern "C" __global__ void stream(int count, float *y) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count + count / 100 * EXTRA; i += gridDim.x * blockDim.x)
    y[i] = i < count ? y[i] + 1 : 2 * y[i];
}
