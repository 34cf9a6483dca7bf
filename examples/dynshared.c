/* Thread 0 writes 42 at byte 252 of dynamic shared memory, and thread 1 reads it into out[0].
   It needs 256 bytes. tests/fixtures/openmp/rebuild builds dynshared.hsaco, .cubin and .ptx. */
#include <omp.h>

#pragma omp declare target
void *llvm_omp_target_dynamic_shared_alloc(void);
#pragma omp end declare target

int main(void) {
  int result = 0, *out = &result;
#pragma omp target parallel map(from : out[0:1])
  {
    volatile int *slot = (volatile int *)((char *)llvm_omp_target_dynamic_shared_alloc() + 252);
    if (omp_get_thread_num() == 0) *slot = 42;
#pragma omp barrier
    if (omp_get_thread_num() == 1) out[0] = *slot;
  }
  return result != 42;
}
