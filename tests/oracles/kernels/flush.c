// Arithmetic in a kernel that is built to flush subnormals of f32.
#include "portable.h"

#ifdef __AMDGPU__
#define FLUSH(x) (x)
#else
static f32 FLUSH(f32 x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }
#endif

#define EACH(T, name, value)                                                                   \
  KERNEL name(T *out, const Inputs *in) {                                                      \
    for (u32 round = 0; round < 8; round++) {                                                  \
      u32 i = round * 256 + group_id() * 128 + thread_id();                                    \
      f32 x = FLUSH(in->f32s[i % POOL]), y = FLUSH(in->f32s[i * 5 % 509]), z = FLUSH(in->f32s[i * 3 % 503]); \
      T result = value;                                                                        \
      out[i] = result == result ? result : 12345;                                              \
    }                                                                                          \
  }

EACH(f32, flushed_add, FLUSH(x + y))
EACH(f32, flushed_multiply, FLUSH(x * y))
EACH(f32, flushed_multiply_add, FLUSH(FLUSH(x * y) + z))
EACH(f32, flushed_fma, FLUSH(__builtin_fmaf(x, y, z)))
// Division switches subnormals on for its refinement, and off again.
EACH(f32, flushed_divide, FLUSH(FLUSH(x / y) * z))
EACH(f32, flushed_root, __builtin_sqrtf(x))
EACH(f32, flushed_floor, __builtin_floorf(x))
EACH(f32, flushed_narrow, FLUSH((f32)((f64)x * y)))
EACH(i32, flushed_compare, (x == 0) + 2 * (x < y))
