// Lets one source be built as an AMD GPU kernel and, with native.c, as a host program.
// Every kernel takes a zeroed output buffer and the tables of values that inputs.rs makes.
#pragma once

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long i64;
typedef unsigned long u64;
typedef __int128 i128;
typedef unsigned __int128 u128;
typedef _Float16 f16;
typedef float f32;
typedef double f64;

#define EACH_INTEGER(X) X(i8) X(u8) X(i16) X(u16) X(i32) X(u32) X(i64) X(u64)
#define VECTOR(T, N) typedef T T##x##N __attribute__((ext_vector_type(N)));
#define VECTORS(T) VECTOR(T, 2) VECTOR(T, 3) VECTOR(T, 4) VECTOR(T, 8) VECTOR(T, 16) VECTOR(T, 32)
EACH_INTEGER(VECTORS) VECTORS(f16) VECTORS(f32) VECTORS(f64)

#define BIT_CAST(T, ...) __builtin_bit_cast(T, __VA_ARGS__)
#define NOINLINE static __attribute__((noinline))

#define POOL 512
typedef struct {
  u8 u8s[POOL];
  u16 u16s[POOL];
  u32 u32s[POOL];
  u64 u64s[POOL];
  f16 f16s[POOL];
  f32 f32s[POOL];
  f64 f64s[POOL];
} Inputs;

#ifdef __AMDGPU__

#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void
#define LOCAL __attribute__((address_space(3)))
#define GLOBAL __attribute__((address_space(1)))
#define SHARED static LOCAL __attribute__((loader_uninitialized))

static inline u32 thread_id(void) {
  u32 row = __builtin_amdgcn_workitem_id_z() * __builtin_amdgcn_workgroup_size_y() +
            __builtin_amdgcn_workitem_id_y();
  return row * __builtin_amdgcn_workgroup_size_x() + __builtin_amdgcn_workitem_id_x();
}

static inline u32 group_id(void) {
  u32 across = __builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x();
  u32 down = __builtin_amdgcn_grid_size_y() / __builtin_amdgcn_workgroup_size_y();
  u32 row = __builtin_amdgcn_workgroup_id_z() * down + __builtin_amdgcn_workgroup_id_y();
  return row * across + __builtin_amdgcn_workgroup_id_x();
}

static inline u32 wave_size(void) { return __builtin_amdgcn_wavefrontsize(); }

static inline u32 lane_id(void) {
  return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0));
}

static inline void barrier(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

#else

#define KERNEL void
#define LOCAL
#define GLOBAL
#define SHARED static

u32 thread_id(void);
u32 group_id(void);
u32 wave_size(void);
void barrier(void);
static inline u32 lane_id(void) { return thread_id() % wave_size(); }

// The value that each thread of the group gave, from this thread's wave onwards. Every thread
// must call it, and the result lasts until the next call.
const u64 *gather_wave(u64 value);

#endif
