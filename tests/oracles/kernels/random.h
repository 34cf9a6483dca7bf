// What the random programs call. Each helper has one defined result for every input, so that the
// programs need no guards of their own. Signed overflow wraps: both sides build with -fwrapv.
#pragma once
#include "portable.h"

#define MIN __builtin_elementwise_min
#define MAX __builtin_elementwise_max
#define RELAXED __ATOMIC_RELAXED

#define INTEGER_HELPERS(T)                                                                     \
  static inline _Bool divides_##T(T b) { return b != 0 && !((T)-1 < 0 && b == (T)-1); }   \
  static inline T div_##T(T a, T b) { return divides_##T(b) ? a / b : a; }                  \
  static inline T rem_##T(T a, T b) { return divides_##T(b) ? a % b : a; }                  \
  static inline T add_carry_##T(T a, T b) { T r; return __builtin_add_overflow(a, b, &r) ? ~r : r; } \
  static inline T sub_carry_##T(T a, T b) { T r; return __builtin_sub_overflow(a, b, &r) ? ~r : r; } \
  static inline T mul_carry_##T(T a, T b) { T r; return __builtin_mul_overflow(a, b, &r) ? ~r : r; }
EACH_INTEGER(INTEGER_HELPERS)

// IEEE 754 leaves a NaN's sign and payload open, so no program may look at them.
#define ONE_NAN(T, E, x) ({ T value = (x); value == value ? value : (T)(E)__builtin_nanf(""); })

#define FLOAT_HELPERS(T, U, INFINITY_BITS)                                                     \
  static inline U bits_##T(T x) { return BIT_CAST(U, ONE_NAN(T, T, x)); }                      \
  static inline T from_bits_##T(U x) {                                                         \
    return (U)(x << 1) > (U)(INFINITY_BITS << 1) ? (T)1.5 : BIT_CAST(T, x);                    \
  }                                                                                            \
  static inline T not_nan_##T(T x) { return x == x ? x : (T)-3; }
FLOAT_HELPERS(f16, u16, 0x7c00)
FLOAT_HELPERS(f32, u32, 0x7f800000u)
FLOAT_HELPERS(f64, u64, 0x7ff0000000000000ul)

// Truncates if the result fits, as C requires.
#define TO_INTEGER(T, F, x) ({                                                                 \
  F real = (x);                                                                                \
  F limit = (F)((f64)((u64)1 << (sizeof(T) * 8 - 1)) * ((T)-1 < 0 ? 1 : 2));                   \
  (T)(real < limit && real > ((T)-1 < 0 ? -limit : (F)-1) ? (T)real : 7); })

#define SPLIT(T, frexp)                                                                        \
  static inline T mantissa_##T(T x) { int e; return frexp(x, &e); }                            \
  static inline i32 exponent_##T(T x) { int e; frexp(x, &e); return __builtin_isfinite(x) ? e : 0; }
SPLIT(f16, __builtin_frexpf16)
SPLIT(f32, __builtin_frexpf)
SPLIT(f64, __builtin_frexp)

#define ldexp_f16 __builtin_ldexpf16
#define ldexp_f32 __builtin_ldexpf
#define ldexp_f64 __builtin_ldexp

#ifndef __AMDGPU__
// A host without half-precision fma goes through f32, which rounds twice; f64 has bits to spare.
#define fma_f16(a, b, c) (f16) __builtin_fma((f16)(a), (f16)(b), (f16)(c))
#define FMA_HALVES(T, WIDE, a, b, c)                                                           \
  __builtin_convertvector(__builtin_elementwise_fma(__builtin_convertvector(a, WIDE),          \
      __builtin_convertvector(b, WIDE), __builtin_convertvector(c, WIDE)), T)
#else
#define fma_f16(a, b, c) __builtin_fmaf16(a, b, c)
#define FMA_HALVES(T, WIDE, a, b, c) __builtin_elementwise_fma(a, b, c)
#endif
#define fma_f32 __builtin_fmaf
#define fma_f64 __builtin_fma

#define LOAD(T, pool, index) ((const T *)in->pool)[(index) % (sizeof in->pool / sizeof(T))]
#define LOAD_UNALIGNED(T, index) ({                                                            \
  T loaded; __builtin_memcpy(&loaded, (const u8 *)in->u8s + (index) % 1000, sizeof loaded); loaded; })
#define STORE(T, bytes, offset, x) { T stored = (x); __builtin_memcpy(__builtin_assume_aligned( \
  (u8 *)record + offset, sizeof(T)), &stored, bytes); }

static inline u32 mix(u32 hash, u32 x) { return (hash ^ hash >> 15) * 0x2c1b3c6du + x; }
static inline u32 fold(u64 x) { return (u32)x + (u32)(x >> 32) * 0x9e3779b1u; }

// Claims most registers, which makes the compiler spill or use the high and accumulation ones.
// At -O0 it would give up instead.
#if defined(__AMDGPU__) && defined(__OPTIMIZE__)
#define TEN(r) r "0", r "1", r "2", r "3", r "4", r "5", r "6", r "7", r "8", r "9"
#define CROWD_REGISTERS() __asm volatile("" ::: TEN("v"), TEN("v1"), TEN("v2"), TEN("v3"), \
  TEN("v4"), TEN("s1"), TEN("s2"), TEN("s4"), TEN("s5"), TEN("s6"), TEN("s7"), TEN("s8"))
#else
#define CROWD_REGISTERS()
#endif

// Where private memory is a buffer, clang 22 leaves such a pointer multiplied by the wave size.
#if defined(__GFX11__) || defined(__GFX12__) || defined(__gfx942__)
#define ON_STACK(T, length, extra) __builtin_alloca_with_align(sizeof(T) * (length + extra), 256)
#else
#define ON_STACK(T, length, extra) (T[length]){}
#endif

NOINLINE u64 weighted_sum(u32 count, ...) {
  __builtin_va_list list;
  __builtin_va_start(list, count);
  u64 sum = 0;
  while (count--) sum = sum * 3 + __builtin_va_arg(list, u64);
  __builtin_va_end(list);
  return sum;
}

// Cross-lane operations over 32 lanes, which mean the same at either wave size.
#ifdef __AMDGPU__
static inline u32 shuffle(u32 x, u32 lane) {
  return __builtin_amdgcn_ds_bpermute(((lane_id() & 32) + lane % 32) * 4, x);
}
static inline u32 ballot(u32 x) {
  // Left to merge a float compare into the ballot, clang 22 gets NaNs wrong.
  __asm("" : "+v"(x));
  return __builtin_amdgcn_ballot_w64(x) >> (lane_id() & 32);
}
#else
static inline u32 shuffle(u32 x, u32 lane) { return gather_wave(x)[(lane_id() & 32) + lane % 32]; }
static inline u32 ballot(_Bool x) {
  const u64 *votes = gather_wave(x) + (lane_id() & 32);
  u32 mask = 0;
  for (int i = 0; i < 32; i++) mask |= (u32)votes[i] << i;
  return mask;
}
#endif
