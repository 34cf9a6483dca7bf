// AMD's device maths library against the host's, which works in a wider type. The end of a
// kernel's name is the type of its results.
#include "portable.h"

#ifdef __AMDGPU__
#define SETTING const __attribute__((address_space(4)))
SETTING _Bool __oclc_unsafe_math_opt = 0, __oclc_finite_only_opt = 0, __oclc_daz_opt = 0,
              __oclc_correctly_rounded_sqrt32 = 1;
SETTING int __oclc_ISA_version = ISA_VERSION;
#define DECLARE(name, T, ...) T __ocml_##name##_##T(__VA_ARGS__);
#define CALL(name, T) __ocml_##name##_##T
#else
#define DECLARE(name, T, ...)
#define CALL(name, T) __builtin_##name##l
#endif

#define FUNCTION(name, T, parameters, arguments)                                               \
  DECLARE(name, T, parameters)                                                                 \
  KERNEL name##_##T(T *out, const Inputs *in) {                                                \
    for (u32 i = group_id() * 128 + thread_id(); i < POOL; i += 256) {                         \
      T x = in->T##s[i], y = in->T##s[(i * 7 + 1) % POOL];                                     \
      T result = (f64)CALL(name, T) arguments;                                                 \
      out[i] = result == result ? result : 12345;                                              \
    }                                                                                          \
  }
#define TWO(T) T, T
#define UNARY(name) FUNCTION(name, f16, f16, (x)) FUNCTION(name, f32, f32, (x)) FUNCTION(name, f64, f64, (x))
#define BINARY(name)                                                                           \
  FUNCTION(name, f16, TWO(f16), (x, y)) FUNCTION(name, f32, TWO(f32), (x, y)) FUNCTION(name, f64, TWO(f64), (x, y))

UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(atan) UNARY(tanh) UNARY(asinh)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log1p)
UNARY(cbrt) UNARY(erf) UNARY(erfc)
BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(fmod)
