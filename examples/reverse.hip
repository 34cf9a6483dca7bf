// Reverses each group's part of `data` through dynamic shared memory. Built with -DRACY it lacks
// its barrier, for `--check` and `--against` to find.
#include "portable.h"

__global__ void reverse(int *data) {
  extern __shared__ int staged[];
  int *part = data + group_id() * group_size();
  staged[thread_id()] = part[thread_id()];
#ifndef RACY
  barrier();
#endif
  part[thread_id()] = staged[group_size() - 1 - thread_id()];
}
