//! AVX2 and AVX-512.

use super::Vectors;
use std::arch::x86_64::*;

/// Made only on a host that has the features.
#[derive(Clone, Copy)]
pub struct Avx2(());

#[derive(Clone, Copy)]
pub struct Avx512(());

/// Compiles a function with the features that [`Avx2`] or [`Avx512`] proves.
macro_rules! with_features {
    (Avx2 $function:item) => {
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
        $function
    };
    (Avx512 $function:item) => {
        #[target_feature(
            enable = "avx512f,avx512vl,avx512bw,avx512dq,avx512cd,fma,f16c,bmi1,bmi2,lzcnt,popcnt"
        )]
        $function
    };
}

pub(crate) use with_features;

macro_rules! has {
    ($($feature:tt)+) => { true $(&& is_x86_feature_detected!($feature))+ };
}

impl Avx2 {
    pub fn detect() -> Option<Self> {
        has!("avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt" "popcnt").then_some(Self(()))
    }
}

impl Avx512 {
    pub fn detect() -> Option<Self> {
        Avx2::detect()?;
        has!("avx512f" "avx512vl" "avx512bw" "avx512dq" "avx512cd").then_some(Self(()))
    }
}

macro_rules! vectors {
    ($proof:ident, $words:ty, $count:literal, [$low32:ident $high32:ident $low64:ident $high64:ident]
     $store_masked:expr;
     $(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty $body:block)*) => {
        impl Vectors for $proof {
            type Words = $words;
            const WORDS: usize = $count;
            const FUSES: bool = true;

            #[inline(always)]
            fn call<R>(self, body: impl FnOnce() -> R) -> R {
                with_features!($proof #[inline(never)] unsafe fn call<R>(body: impl FnOnce() -> R) -> R { body() });
                // SAFETY: `self` proves the features.
                unsafe { call(body) }
            }

            #[inline(always)]
            fn transpose(self, [a, b, c, d]: [$words; 4]) -> [$words; 4] {
                // SAFETY: `self` proves the features.
                unsafe {
                    let (low, high) = ([$low32(a, b), $low32(c, d)], [$high32(a, b), $high32(c, d)]);
                    let ([a, b], [c, d]) = (low, high);
                    [$low64(a, b), $high64(a, b), $low64(c, d), $high64(c, d)]
                }
            }

            #[inline(always)]
            unsafe fn store_masked(self, mask: u32, words: $words, to: *mut u8) {
                // SAFETY: `self` proves the features, and the caller vouches for the memory.
                unsafe { $store_masked(to.cast(), mask, words) }
            }

            $(
                #[inline(always)]
                fn $name(self, $($parameter: $type),*) -> $result {
                    // SAFETY: `self` proves the features, and none of these touches memory.
                    unsafe { $body }
                }
            )*
        }
    };
}

#[inline(always)]
fn quad(words: [u32; 4]) -> __m128i {
    // SAFETY: both are 16 bytes of which any bits are valid.
    unsafe { std::mem::transmute(words) }
}

/// Moves each of a mask's eight bits to the sign of its word.
#[inline(always)]
unsafe fn signs_avx2(mask: u32) -> __m256i {
    // SAFETY: the caller has the features.
    unsafe {
        _mm256_sllv_epi32(
            _mm256_set1_epi32(mask as i32),
            _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24),
        )
    }
}

#[inline(always)]
unsafe fn store_masked_avx2(to: *mut i32, mask: u32, words: __m256i) {
    // SAFETY: the caller has the features and vouches for the memory.
    unsafe { _mm256_maskstore_epi32(to, signs_avx2(mask), words) }
}

#[inline(always)]
unsafe fn store_masked_avx512(to: *mut i32, mask: u32, words: __m512i) {
    // SAFETY: the caller has the features and vouches for the memory.
    unsafe { _mm512_mask_storeu_epi32(to, mask as u16, words) }
}

vectors! {
    Avx2, __m256i, 8, [_mm256_unpacklo_epi32 _mm256_unpackhi_epi32 _mm256_unpacklo_epi64 _mm256_unpackhi_epi64]
    store_masked_avx2;
    fn splat(word: u32) -> __m256i { _mm256_set1_epi32(word as i32) }
    fn add(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(a, b) }
    fn sub(a: __m256i, b: __m256i) -> __m256i { _mm256_sub_epi32(a, b) }
    fn min(a: __m256i, b: __m256i) -> __m256i { _mm256_min_epu32(a, b) }
    fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
    fn shift_left(words: __m256i, counts: __m256i) -> __m256i { _mm256_sllv_epi32(words, counts) }
    fn shift_right(words: __m256i, counts: __m256i) -> __m256i { _mm256_srlv_epi32(words, counts) }
    fn equal(a: __m256i, b: __m256i) -> u32 { Self(()).negative(_mm256_cmpeq_epi32(a, b)) }
    fn above(a: __m256i, b: __m256i) -> u32 { Self(()).equal(_mm256_max_epu32(a, b), b) ^ 0xff }
    fn negative(words: __m256i) -> u32 { _mm256_movemask_ps(_mm256_castsi256_ps(words)) as u32 }
    fn select(mask: u32, set: __m256i, clear: __m256i) -> __m256i {
        let (set, clear) = (_mm256_castsi256_ps(set), _mm256_castsi256_ps(clear));
        let signs = _mm256_castsi256_ps(signs_avx2(mask));
        _mm256_castps_si256(_mm256_blendv_ps(clear, set, signs))
    }
    fn permute(table: __m256i, indices: __m256i) -> __m256i { _mm256_permutevar8x32_epi32(table, indices) }
    fn narrow_to_halves(singles: __m256i) -> __m256i {
        _mm256_cvtepu16_epi32(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_castsi256_ps(singles)))
    }
    fn widen_halves(halves: __m256i) -> __m256i {
        let low = _mm256_and_si256(halves, _mm256_set1_epi32(0xffff));
        let packed = _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256::<1>(low));
        _mm256_castps_si256(_mm256_cvtph_ps(packed))
    }
    fn join(group: impl Fn(usize) -> [u32; 4]) -> __m256i { _mm256_setr_m128i(quad(group(0)), quad(group(1))) }
}

vectors! {
    Avx512, __m512i, 16, [_mm512_unpacklo_epi32 _mm512_unpackhi_epi32 _mm512_unpacklo_epi64 _mm512_unpackhi_epi64]
    store_masked_avx512;
    fn splat(word: u32) -> __m512i { _mm512_set1_epi32(word as i32) }
    fn add(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
    fn sub(a: __m512i, b: __m512i) -> __m512i { _mm512_sub_epi32(a, b) }
    fn min(a: __m512i, b: __m512i) -> __m512i { _mm512_min_epu32(a, b) }
    fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
    fn shift_left(words: __m512i, counts: __m512i) -> __m512i { _mm512_sllv_epi32(words, counts) }
    fn shift_right(words: __m512i, counts: __m512i) -> __m512i { _mm512_srlv_epi32(words, counts) }
    fn equal(a: __m512i, b: __m512i) -> u32 { _mm512_cmpeq_epi32_mask(a, b).into() }
    fn above(a: __m512i, b: __m512i) -> u32 { _mm512_cmpgt_epu32_mask(a, b).into() }
    fn negative(words: __m512i) -> u32 { _mm512_movepi32_mask(words).into() }
    fn select(mask: u32, set: __m512i, clear: __m512i) -> __m512i { _mm512_mask_blend_epi32(mask as u16, clear, set) }
    fn permute(table: __m512i, indices: __m512i) -> __m512i { _mm512_permutexvar_epi32(indices, table) }
    fn narrow_to_halves(singles: __m512i) -> __m512i {
        _mm512_cvtepu16_epi32(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm512_castsi512_ps(singles)))
    }
    fn widen_halves(halves: __m512i) -> __m512i { _mm512_castps_si512(_mm512_cvtph_ps(_mm512_cvtepi32_epi16(halves))) }
    fn join(group: impl Fn(usize) -> [u32; 4]) -> __m512i {
        let low = _mm256_setr_m128i(quad(group(0)), quad(group(1)));
        _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), _mm256_setr_m128i(quad(group(2)), quad(group(3))))
    }
}
