// Each kernel builds twice: for a GPU, and as a native program that does the same work in a scalar loop nest.
// The native program writes the inputs and the expected `out` to files in its working folder. It prints the arguments
// for `offload run` on one line, the tolerance on the next, and the CPU seconds of its loop nest on the last.
#pragma STDC FP_CONTRACT OFF
typedef unsigned char u8;
typedef unsigned u32;
typedef unsigned long u64;
typedef _Float16 f16;
typedef float f32;
#define FMA __builtin_fmaf

#if defined __AMDGPU__ || defined __NVPTX__
#include <gpuintrin.h>
#define DEVICE
#define KERNEL __gpu_kernel void
#define SHARED(declaration) static __gpu_local declaration __attribute__((loader_uninitialized))
#define TX __gpu_thread_id_x()
#define TY __gpu_thread_id_y()
#define BX __gpu_block_id_x()
#define BY __gpu_block_id_y()
#define SYNC() __gpu_sync_threads()
#define ATOMIC_ADD(p, v) __atomic_fetch_add(p, v, __ATOMIC_RELAXED)
#ifdef __NVPTX__
#define RSQRT __nvvm_rsqrt_approx_f
#define SHUFFLE_XOR(x, bits) __nvvm_shfl_sync_bfly_f32(-1, x, bits, 31)
#else
#define RSQRT __builtin_amdgcn_rsqf
#define SHUFFLE_XOR(x, bits) \
  __builtin_bit_cast(f32, __builtin_amdgcn_ds_bpermute(4 * (__gpu_lane_id() ^ (bits)), __builtin_bit_cast(int, x)))
#endif
#else
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#define RSQRT(x) (1 / __builtin_elementwise_sqrt(x))

static inline u32 random_below(u32 limit) {
  static u64 state;
  state = state * 6364136223846793005 + 1442695040888963407;
  return (state >> 32) * limit >> 32;
}
static inline f32 random_fraction(void) { return random_below(1 << 24) * 0x1p-24f; }

// The files stay from the first run, so that a repeat only times the loop nest.
static inline void save(const char *path, const void *data, u64 bytes) {
  FILE *file = fopen(path, "wbx");
  if (file && (fwrite(data, 1, bytes, file) != bytes || fclose(file))) perror(path), exit(1);
}

// These three declare the kernel's arguments, in its order. `value` may use the element's index `i`.
#define INPUT(type, name, count, value)                      \
  type *restrict name = malloc(sizeof(type) * (count));      \
  for (u64 i = 0; i < (count); i++) name[i] = (value);       \
  save(#name ".bin", name, sizeof(type) * (count));          \
  printf(#name ":%lux" #type "=@" #name ".bin ", (u64)(count))
// Its pages are touched here, so that their faults stay outside the timed part as they do in the emulator.
#define OUTPUT(type, count)                                                      \
  type *restrict out = memset(malloc(sizeof(type) * (count)), 1, sizeof(type) * (count)); \
  printf("out:%lux" #type " ", (u64)(count))
#define SCALAR(value) printf("u32=%u ", (u32)(value))

#define LAUNCH(grid_x, grid_y, block_x, block_y, tolerance) \
  printf("--block=%u,%u --grid=%u,%u\n%s\n", block_x, block_y, (u32)(grid_x), (u32)(grid_y), tolerance)
#define EXACT ""

#define TIMED(count, ...)                                         \
  __asm__ volatile("" : : "r"(out) : "memory");                   \
  clock_t start = clock();                                        \
  __VA_ARGS__;                                                    \
  __asm__ volatile("" : : "r"(out) : "memory");                   \
  printf("%f\n", (double)(clock() - start) / CLOCKS_PER_SEC);     \
  save("expected.bin", out, sizeof *out * (count))
#endif
