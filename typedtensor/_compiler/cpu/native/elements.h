/* Functions of one element, without branches or calls, so that loops over them vectorise.
 * Infinities and NaN come out as they do from the C library. The polynomials are minimax fits. */

#ifndef TT_CUDA /* cuda/prelude.h has its own */
typedef __INT32_TYPE__ i32;
typedef __INT64_TYPE__ i64;
typedef __UINT8_TYPE__ u8, bool_;
typedef __UINT16_TYPE__ f16, bf16;
typedef __UINT32_TYPE__ u32;
typedef float f32;
typedef double f64;

#define INLINE static inline __attribute__((always_inline, unused))
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

/* Kernels are built without contraction, so that an expression rounds alike wherever it is. */
#if defined(__FMA__) || defined(__aarch64__)
#define FMA __builtin_fmaf
#else
#define FMA(a, b, c) ((a) * (b) + (c))
#endif

INLINE u32 bits_of(f32 x) { return (union { f32 f; u32 u; }){.f = x}.u; }
INLINE f32 from_bits(u32 x) { return (union { u32 u; f32 f; }){.u = x}.f; }

/* `test ? a : b` on the bits. Compilers turn chains of `?:` into branches, which end vectorising. */
#define CHOOSE(Type, Bits)                                                                         \
    INLINE Type choose_##Type(i32 test, Type a, Type b) {                                          \
        typedef union { Type value; Bits bits; } Both;                                             \
        Bits mask = -(Bits)test;                                                                   \
        return (Both){.bits = ((Both){a}.bits & mask) | ((Both){b}.bits & ~mask)}.value;           \
    }
CHOOSE(f32, i32) CHOOSE(f64, i64) CHOOSE(f16, f16) CHOOSE(bf16, bf16)
CHOOSE(i32, i32) CHOOSE(i64, i64) CHOOSE(u8, u8)
INLINE i32 choose_bool_(i32 test, i32 a, i32 b) { return choose_i32(test, a, b); }

#include "wide.h"
#endif

/* exp(x) = 2^n (1 + result). */
INLINE f32 split_exp(f32 x, i32 *n) {
    const f32 rounder = 0x1.8p23f;
    f32 shifted = FMA(x, 1.44269504f, rounder), whole = shifted - rounder;
    f32 r = FMA(whole, 2.12194440e-4f, FMA(whole, -0.693359375f, x));
    f32 p = FMA(FMA(0.00138825128f, r, 0.00836654492f), r, 0.0416672007f);
    *n = (i32)(bits_of(shifted) - bits_of(rounder));
    return FMA(FMA(FMA(p, r, 0.166665434f), r, 0.499999981f), r * r, r);
}

INLINE f32 power_of_two(i32 n) { return from_bits((u32)(n + 127) << 23); }

INLINE f32 exp_f32(f32 x) {
    /* What rounds to zero is not computed, since underflow is slow on many processors. */
    u32 keep = x < -103.97f ? 0 : ~0u;
    i32 n;
    f32 p = split_exp(from_bits(bits_of(x > 89.0f ? 89.0f : x) & keep), &n);
    f32 half = power_of_two(n >> 1);
    return from_bits(bits_of(FMA(p, half, half) * power_of_two(n - (n >> 1))) & keep);
}

INLINE f32 tanh_f32(f32 x) {
    f32 twice = 2 * __builtin_fabsf(x);
    i32 n;
    f32 p = split_exp(twice > 20.0f ? 20.0f : twice, &n), scale = power_of_two(n);
    f32 less_one = FMA(p, scale, scale - 1);
    return __builtin_copysignf(less_one / (less_one + 2), x);
}

INLINE f32 log_f32(f32 x) {
    /* x = 2^n m with m within a factor of sqrt(2) of 1, and log(m) = 2 atanh(s). */
    i32 tiny = x < 0x1p-126f;
    u32 bits = bits_of(x * (tiny ? 0x1p24f : 1.0f));
    i32 n = (i32)(bits - 0x3f3504f3u) >> 23;
    f32 m = from_bits(bits - ((u32)n << 23)), whole = (f32)(n - (tiny ? 24 : 0));
    f32 s = (m - 1) / (m + 1), z = s * s;
    f32 rest = FMA(FMA(0.149361379f, z, 0.199887615f), z, 0.333333883f) * z;
    f32 y = FMA(whole, 0.693359375f, FMA(whole, -2.12194440e-4f, FMA(2 * s, rest, 2 * s)));
    y = x == INFINITY ? x : y;
    y = x == 0 ? -INFINITY : y;
    return x >= 0 ? y : NAN;
}

INLINE f32 log1p_f32(f32 x) {
    /* The second term gives back what rounding 1 + x lost. */
    f32 u = 1 + x, lost = (x - (u - 1)) / u;
    return log_f32(u) + (lost == lost ? lost : 0);
}

INLINE f32 erf_f32(f32 x) {
    const f32 series[] = ERF_SERIES;
    x = x > ERF_LIMIT ? ERF_LIMIT : x;
    x = x < -ERF_LIMIT ? -ERF_LIMIT : x;
    f32 p = series[0];
    _Pragma("GCC unroll 16")
    for (unsigned i = 1; i < sizeof series / sizeof *series; i++) p = FMA(p, x * x, series[i]);
    return tanh_f32(x * p);
}

/* Rounded down. A zero is refused by a check of its own, and neither it nor -1 may trap here. */
INLINE i64 quotient(i64 a, i64 b) {
    if (b == 0 || b == -1) return a * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

INLINE u32 stir(u32 bits, u32 salt, u32 multiplier) {
    bits = (bits + salt) * multiplier;
    return bits ^ (bits >> 15);
}

INLINE f32 noise(i64 key, u32 position) {
    const u32 by[] = NOISE_MULTIPLIERS, low = (u32)key, high = (u32)(key >> 32);
    return (f32)(i32)(stir(stir(stir(position, low, by[0]), high, by[1]), low, by[2]) >> 8) * 0x1p-24f;
}

INLINE f32 from_bf16(bf16 x) { return from_bits((u32)x << 16); }

INLINE bf16 to_bf16(f32 x) {
    u32 bits = bits_of(x);
    return (bf16)(x != x ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

INLINE f32 from_f16(f16 x) {
    u32 size = x & 0x7fffu, sign = (u32)(x & 0x8000u) << 16;
    u32 normal = (size << 13) + (size >= 0x7c00 ? 224u << 23 : 112u << 23);
    return from_bits(sign | (size < 0x400 ? bits_of((f32)(i32)size * 0x1p-24f) : normal));
}

INLINE f16 to_f16(f32 x) {
    u32 size = bits_of(x) & 0x7fffffffu, sign = (bits_of(x) >> 16) & 0x8000u;
    u32 small = bits_of(from_bits(size) + 0.5f) - bits_of(0.5f); /* in steps of 2^-24 */
    u32 normal = (size - (112u << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
    u32 large = size > 0x7f800000u ? 0x7e00 : 0x7c00;
    return (f16)(sign | (size >= 143u << 23 ? large : size < 113u << 23 ? small : normal));
}

/* Out of range, a plain cast is undefined and differs between processors. These give the lowest
 * integer everywhere, as the op `Cast` defines. */
INLINE i32 to_i32(f64 x) { return (i32)(__builtin_fabs(x) < 0x1p31 ? x : -0x1p31); }
INLINE i64 to_i64(f64 x) { return (i64)(__builtin_fabs(x) < 0x1p63 ? x : -0x1p63); }
