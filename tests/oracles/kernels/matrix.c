// Matrix instructions against plain loops. The operands are small whole numbers, so every sum is
// exact in any order. Which lane and register holds which element follows AMD's instruction set
// manuals for CDNA3, RDNA3 and RDNA4.
#include "portable.h"

// Each wave has its own matrices.
static i32 element(u32 matrix, u32 block, u32 row, u32 column) {
  u32 wave = group_id() * 4 + thread_id() / wave_size();
  u32 key = (((wave * 3 + matrix) * 16 + block) * 32 + row) * 32 + column;
  return (key * 0x9e3779b1u >> 20) % 7 - 3;
}
#define A(block, i, k) element(0, block, i, k)
#define B(block, k, j) element(1, block, k, j)
#define C(block, i, j) element(2, block, i, j)

typedef struct { u32 block, row, column; } Place;

#define AS_NUMBER(x) (x)
#define AS_BF16(x) (BIT_CAST(u32, (f32)(x)) >> 16)
#define FROM_BF16(x) BIT_CAST(f32, (u32)(u16)(x) << 16)
#define RESULT(item) out[(group_id() * 128 + thread_id()) * 32 + (item)]

// A lane's share of an operand, as whatever type the builtin wants it in.
#define FRAGMENT(T, E, value) ({                                                               \
  E items[sizeof(T) / sizeof(E)];                                                              \
  for (u32 item = 0; item < sizeof(T) / sizeof(E); item++) items[item] = value;                \
  T fragment;                                                                                  \
  __builtin_memcpy(&fragment, items, sizeof fragment);                                         \
  fragment; })

// MFMA: `blocks` products of an m by k and a k by m matrix. A lane holds runs of `run` rows.
static Place mfma_place(u32 m, u32 blocks, u32 run, u32 item) {
  u32 lane = lane_id(), per_block = m * m / 64;
  if (m == 4) return (Place){lane / 4, item, lane % 4};
  u32 within = item % per_block;
  return (Place){item / per_block, (within / run * (64 / m) + lane / m) * run + within % run, lane % m};
}

#ifdef __AMDGPU__
#define MFMA_BODY(op, m, k, blocks, T, E, encode, D, broadcast, from)                          \
  u32 lane = lane_id(), block = lane / m % blocks, first = lane / m / blocks * (sizeof(T) / sizeof(E)); \
  D d;                                                                                         \
  u32 count = m * m * blocks / 64, run = sizeof d[0] == 8 ? 1 : 4;                             \
  for (u32 item = 0; item < count; item++) {                                                   \
    Place p = mfma_place(m, blocks, run, item);                                                \
    d[item] = C(p.block, p.row, p.column);                                                     \
  }                                                                                            \
  d = __builtin_amdgcn_mfma_##op(FRAGMENT(T, E, encode(A(block, lane % m, first + item))),     \
      FRAGMENT(T, E, encode(B(block, first + item, lane % m))), d, broadcast, from, 0);        \
  for (u32 item = 0; item < count; item++) RESULT(item) = d[item];
#else
#define MFMA_BODY(op, m, k, blocks, T, E, encode, D, broadcast, from)                          \
  for (u32 item = 0; item < m * m * blocks / 64; item++) {                                     \
    Place p = mfma_place(m, blocks, sizeof(E) == 8 ? 1 : 4, item);                             \
    u32 a_block = (p.block >> broadcast << broadcast) + from;                                  \
    RESULT(item) = C(p.block, p.row, p.column);                                                \
    for (u32 i = 0; i < k; i++) RESULT(item) += A(a_block, p.row, i) * B(p.block, i, p.column); \
  }
#endif
#define MFMA(op, ...) KERNEL op(i32 *out, const Inputs *in) { MFMA_BODY(op, __VA_ARGS__, 0, 0) }

#if !defined(__AMDGPU__) || defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__)
MFMA(f32_32x32x1f32, 32, 1, 2, f32, f32, AS_NUMBER, f32x32)
MFMA(f32_16x16x1f32, 16, 1, 4, f32, f32, AS_NUMBER, f32x16)
MFMA(f32_4x4x1f32, 4, 1, 16, f32, f32, AS_NUMBER, f32x4)
MFMA(f32_32x32x2f32, 32, 2, 1, f32, f32, AS_NUMBER, f32x16)
MFMA(f32_16x16x4f32, 16, 4, 1, f32, f32, AS_NUMBER, f32x4)
MFMA(f32_32x32x4f16, 32, 4, 2, f16x4, f16, AS_NUMBER, f32x32)
MFMA(f32_16x16x4f16, 16, 4, 4, f16x4, f16, AS_NUMBER, f32x16)
MFMA(f32_4x4x4f16, 4, 4, 16, f16x4, f16, AS_NUMBER, f32x4)
MFMA(f32_32x32x8f16, 32, 8, 1, f16x4, f16, AS_NUMBER, f32x16)
MFMA(f32_16x16x16f16, 16, 16, 1, f16x4, f16, AS_NUMBER, f32x4)
MFMA(i32_32x32x4i8, 32, 4, 2, i32, i8, AS_NUMBER, i32x32)
MFMA(i32_16x16x4i8, 16, 4, 4, i32, i8, AS_NUMBER, i32x16)
MFMA(i32_4x4x4i8, 4, 4, 16, i32, i8, AS_NUMBER, i32x4)
KERNEL broadcast_a(i32 *out, const Inputs *in) {
  MFMA_BODY(f32_4x4x4f16, 4, 4, 16, f16x4, f16, AS_NUMBER, f32x4, 2, 3)
}
#endif
#if !defined(__AMDGPU__) || defined(__gfx908__) || defined(__gfx90a__)
MFMA(i32_32x32x8i8, 32, 8, 1, i32, i8, AS_NUMBER, i32x16)
MFMA(i32_16x16x16i8, 16, 16, 1, i32, i8, AS_NUMBER, i32x4)
MFMA(f32_32x32x2bf16, 32, 2, 2, i16x2, i16, AS_BF16, f32x32)
MFMA(f32_16x16x2bf16, 16, 2, 4, i16x2, i16, AS_BF16, f32x16)
MFMA(f32_4x4x2bf16, 4, 2, 16, i16x2, i16, AS_BF16, f32x4)
MFMA(f32_32x32x4bf16, 32, 4, 1, i16x2, i16, AS_BF16, f32x16)
MFMA(f32_16x16x8bf16, 16, 8, 1, i16x2, i16, AS_BF16, f32x4)
#endif
#if !defined(__AMDGPU__) || defined(__gfx90a__) || defined(__gfx942__)
MFMA(f32_32x32x4bf16_1k, 32, 4, 2, i16x4, i16, AS_BF16, f32x32)
MFMA(f32_16x16x4bf16_1k, 16, 4, 4, i16x4, i16, AS_BF16, f32x16)
MFMA(f32_4x4x4bf16_1k, 4, 4, 16, i16x4, i16, AS_BF16, f32x4)
MFMA(f32_32x32x8bf16_1k, 32, 8, 1, i16x4, i16, AS_BF16, f32x16)
MFMA(f32_16x16x16bf16_1k, 16, 16, 1, i16x4, i16, AS_BF16, f32x4)
MFMA(f64_16x16x4f64, 16, 4, 1, f64, f64, AS_NUMBER, f64x4)
#endif
#if !defined(__AMDGPU__) || defined(__gfx942__)
MFMA(i32_32x32x16_i8, 32, 16, 1, i64, i8, AS_NUMBER, i32x16)
MFMA(i32_16x16x32_i8, 16, 32, 1, i64, i8, AS_NUMBER, i32x4)
MFMA(f32_32x32x4_xf32, 32, 4, 1, f32x2, f32, AS_NUMBER, f32x16)
MFMA(f32_16x16x8_xf32, 16, 8, 1, f32x2, f32, AS_NUMBER, f32x4)
#endif

// WMMA: one product of 16 by 16 matrices. On RDNA3 every 16 lanes hold all of A and B; on RDNA4
// they share them out.
static u32 wmma_row(u32 generation, u32 item) {
  u32 quarter = lane_id() / 16;
  if (generation == 11) return item * (wave_size() / 16) + quarter;
  return quarter % 2 * 8 + quarter / 2 * 4 + item;
}

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#if WAVE == 32
#define BY_WAVE(narrow, wide) narrow
#else
#define BY_WAVE(narrow, wide) wide
#endif

// `spread` is 2 where each 16-bit result has a register to itself, in the half that `half` names.
#ifdef __AMDGPU__
#define WMMA(name, generation, T, E, encode, D, store, load, spread, half, a_bias, call)       \
  KERNEL name(i32 *out, const Inputs *in) {                                                    \
    u32 lane = lane_id() % 16, first = generation == 11 ? 0 : lane_id() / 16 * (256 / WAVE);   \
    T a = FRAGMENT(T, E, encode(A(0, lane, first + item) + a_bias));                           \
    T b = FRAGMENT(T, E, encode(B(0, first + item, lane)));                                    \
    D d = 0;                                                                                   \
    for (u32 item = 0; item < 256 / WAVE; item++)                                              \
      d[item * spread + half] = store(C(0, wmma_row(generation, item), lane));                 \
    d = call;                                                                                  \
    for (u32 item = 0; item < 256 / WAVE; item++) RESULT(item) = load(d[item * spread + half]); \
  }
#else
#define WMMA(name, generation, T, E, encode, D, store, load, spread, half, a_bias, call)       \
  KERNEL name(i32 *out, const Inputs *in) {                                                    \
    for (u32 item = 0; item < 256 / wave_size(); item++) {                                     \
      u32 row = wmma_row(generation, item), column = lane_id() % 16;                           \
      RESULT(item) = C(0, row, column);                                                        \
      for (u32 k = 0; k < 16; k++) RESULT(item) += (A(0, row, k) + a_bias) * B(0, k, column);  \
    }                                                                                          \
  }
#endif

#define N AS_NUMBER
#define F32S BY_WAVE(f32x8, f32x4)
#define I32S BY_WAVE(i32x8, i32x4)

#if !defined(__AMDGPU__) || defined(__GFX11__)
#define RDNA3(op) JOIN(__builtin_amdgcn_wmma_##op##_w, WAVE)
WMMA(rdna3_f32_f16, 11, f16x16, f16, N, F32S, N, N, 1, 0, 0, RDNA3(f32_16x16x16_f16)(a, b, d))
WMMA(rdna3_f32_bf16, 11, i16x16, i16, AS_BF16, F32S, N, N, 1, 0, 0, RDNA3(f32_16x16x16_bf16)(a, b, d))
WMMA(rdna3_f16_low, 11, f16x16, f16, N, BY_WAVE(f16x16, f16x8), N, N, 2, 0, 0,
     RDNA3(f16_16x16x16_f16)(a, b, d, 0))
WMMA(rdna3_f16_high, 11, f16x16, f16, N, BY_WAVE(f16x16, f16x8), N, N, 2, 1, 0,
     RDNA3(f16_16x16x16_f16)(a, b, d, 1))
WMMA(rdna3_bf16, 11, i16x16, i16, AS_BF16, BY_WAVE(i16x16, i16x8), AS_BF16, FROM_BF16, 2, 1, 0,
     RDNA3(bf16_16x16x16_bf16)(a, b, d, 1))
WMMA(rdna3_i8, 11, i32x4, i8, N, I32S, N, N, 1, 0, 0, RDNA3(i32_16x16x16_iu8)(1, a, 1, b, d, 0))
WMMA(rdna3_u8_i8, 11, i32x4, i8, N, I32S, N, N, 1, 0, 200, RDNA3(i32_16x16x16_iu8)(0, a, 1, b, d, 1))
#endif

#if !defined(__AMDGPU__) || defined(__GFX12__)
#define RDNA4(op) JOIN(JOIN(__builtin_amdgcn_wmma_##op##_w, WAVE), _gfx12)
#define F16S BY_WAVE(f16x8, f16x4)
#define I16S BY_WAVE(i16x8, i16x4)
#define I8S BY_WAVE(i32x2, i32)
WMMA(rdna4_f32_f16, 12, F16S, f16, N, F32S, N, N, 1, 0, 0, RDNA4(f32_16x16x16_f16)(a, b, d))
WMMA(rdna4_f32_bf16, 12, I16S, i16, AS_BF16, F32S, N, N, 1, 0, 0, RDNA4(f32_16x16x16_bf16)(a, b, d))
WMMA(rdna4_f16, 12, F16S, f16, N, F16S, N, N, 1, 0, 0, RDNA4(f16_16x16x16_f16)(a, b, d))
WMMA(rdna4_bf16, 12, I16S, i16, AS_BF16, I16S, AS_BF16, FROM_BF16, 1, 0, 0, RDNA4(bf16_16x16x16_bf16)(a, b, d))
WMMA(rdna4_i8, 12, I8S, i8, N, I32S, N, N, 1, 0, 0, RDNA4(i32_16x16x16_iu8)(1, a, 1, b, d, 0))
WMMA(rdna4_u8_i8, 12, I8S, i8, N, I32S, N, N, 1, 0, 200, RDNA4(i32_16x16x16_iu8)(0, a, 1, b, d, 1))
#endif
