// Emulator benchmark: a tree reduction in shared memory, in groups of 256. Little but shared-memory
// traffic and barriers, so it shows the cost of --check at its worst.
#include <gpuintrin.h>

static __gpu_local unsigned partial[256] __attribute__((loader_uninitialized));

__gpu_kernel void reduce(unsigned *out, const unsigned *in, unsigned rounds) {
  unsigned thread = __gpu_thread_id_x(), total = 0;
  for (unsigned round = 0; round < rounds; round++) {
    partial[thread] = in[thread] + round;
    __gpu_sync_threads();
    for (unsigned stride = 128; stride > 0; stride /= 2) {
      if (thread < stride) partial[thread] += partial[thread + stride];
      __gpu_sync_threads();
    }
    total += partial[0];
    __gpu_sync_threads();
  }
  if (thread == 0) out[__gpu_block_id_x()] = total;
}
