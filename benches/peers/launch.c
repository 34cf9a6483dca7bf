/* A plain driver program: launch CUBIN KERNEL runs examples/dynshared.cubin and checks its result. */
#include <cuda.h>

int main(int argc, char **argv) {
  CUcontext context;
  CUmodule module;
  CUfunction function;
  CUdeviceptr no_environment = ~0ull, out;
  void *parameters[] = {&no_environment, &out};
  int result = 0;
  return argc != 3 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
         cuModuleLoad(&module, argv[1]) || cuModuleGetFunction(&function, module, argv[2]) ||
         cuMemAlloc(&out, sizeof result) || cuLaunchKernel(function, 1, 1, 1, 128, 1, 1, 256, 0, parameters, 0) ||
         cuMemcpyDtoH(&result, out, sizeof result) || result != 42;
}
