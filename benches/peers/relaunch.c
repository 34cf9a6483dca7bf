/* For Nsight Compute to time: relaunch CUBIN N launches saxpy on N elements, or `empty` for 0, nine times. */
#include <cuda.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  int n = atoi(argv[2]);
  float a = 2, *host = malloc(4ul * n + 4);
  for (int i = 0; i < n; i++) host[i] = 2 * drand48() - 1;
  CUcontext context;
  CUmodule module;
  CUfunction function;
  CUdeviceptr x, y;
  void *parameters[] = {&n, &a, &x, &y};
  int failed = cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
               cuModuleLoad(&module, argv[1]) || cuModuleGetFunction(&function, module, n ? "saxpy" : "empty") ||
               cuMemAlloc(&x, 4ul * n + 4) || cuMemAlloc(&y, 4ul * n + 4) || cuMemcpyHtoD(x, host, 4ul * n + 4) ||
               cuMemcpyHtoD(y, host, 4ul * n + 4);
  for (int i = 0; i < 9 && !failed; i++)
    failed = cuLaunchKernel(function, n ? n / 256 : 1, 1, 1, 256, 1, 1, 0, 0, parameters, 0) || cuCtxSynchronize();
  return failed;
}
