/* Functions of an f32 that are worked out in f64, which spares them a slow path for some inputs. */

#ifdef __FMA__
#define WIDE_FMA __builtin_fma
#else
#define WIDE_FMA(a, b, c) ((a) * (b) + (c))
#endif

typedef __UINT64_TYPE__ u64;

INLINE u64 wide_bits(f64 x) { return (union { f64 f; u64 u; }){.f = x}.u; }
INLINE f64 from_wide_bits(u64 x) { return (union { u64 u; f64 f; }){.u = x}.f; }

/* sin(x + 2 pi offset), for x >= 0. */
INLINE f32 shifted_sine(f64 x, f64 offset) {
    /* 1 / (2 pi) in pieces so short that their products with x are exact. Whole turns drop out. */
    const f64 pieces[] = {0x1.45f306cp-3, 0x1.c9c882ap-31, 0x1.4fe13a8p-61, 0x1.f47d4dp-88, 0x1.bb81b6cp-115, 0x1.4acc9ep-145};
    f64 turns = 0;
    _Pragma("GCC unroll 6")
    for (int i = 0; i < 6; i++) turns = WIDE_FMA(x, pieces[i], turns), turns -= __builtin_rint(turns);
    const f64 halves = __builtin_rint(2 * (turns + offset));
    turns = WIDE_FMA(x, 0x1.0e4107f9458ebp-172, turns + WIDE_FMA(halves, -0.5, offset));
    const f32 y = (f32)(turns * 6.283185307179586), z = y * y;
    const f32 p = FMA(FMA(FMA(2.60575055e-06f, z, -0.0001980959f), z, 0.00833306608f), z, -0.166666595f);
    return from_bits(bits_of(FMA(y * z, p, y)) ^ (u32)(__builtin_fabsf((f32)halves) == 1) << 31);
}

INLINE f32 sin_f32(f32 x) {
    return from_bits(bits_of(shifted_sine(__builtin_fabsf(x), 0)) ^ (bits_of(x) & 1u << 31));
}

INLINE f32 cos_f32(f32 x) { return shifted_sine(__builtin_fabsf(x), 0.25); }

/* Of the size of x, and exact for a power of two. As in `log_f32`. */
INLINE f64 wide_log2(f32 x) {
    const f32 size = __builtin_fabsf(x);
    const i32 tiny = size < 0x1p-126f;
    const u32 bits = bits_of(size * (tiny ? 0x1p24f : 1.0f));
    const i32 n = (i32)(bits - 0x3f3504f3u) >> 23;
    const f64 m = from_bits(bits - ((u32)n << 23)), s = (m - 1) / (m + 1), z = s * s;
    f64 p = 1.0 / 13;
    _Pragma("GCC unroll 6")
    for (int k = 11; k > 0; k -= 2) p = WIDE_FMA(p, z, 1.0 / k);
    const f32 whole = choose_f32(size < INFINITY, (f32)(n - (tiny ? 24 : 0)), size);
    return WIDE_FMA(s * p, 2.8853900817779268, choose_f32(size == 0, -INFINITY, whole));
}

INLINE f32 log2_f32(f32 x) { return choose_f32(x < 0, NAN, (f32)wide_log2(x)); }
INLINE f32 log10_f32(f32 x) { return choose_f32(x < 0, NAN, (f32)(wide_log2(x) * 0.3010299956639812)); }

/* 2^t - `less`, where the subtraction loses nothing. */
INLINE f64 wide_exp2(f64 t, f64 less) {
    const f64 rounder = 0x1.8p52 + 1023;
    t = t < -160 ? -160 : t;
    t = t > 130 ? 130 : t;
    const f64 shifted = t + rounder, r = (t - (shifted - rounder)) * 0.6931471805599453;
    const f64 scale = from_wide_bits(wide_bits(shifted) << 52);
    f64 p = 1.0 / 40320, factorial = 5040;
    _Pragma("GCC unroll 7")
    for (int k = 7; k > 0; factorial /= k--) p = WIDE_FMA(p, r, 1 / factorial);
    return WIDE_FMA(p * r, scale, scale - less);
}

INLINE f32 expm1_f32(f32 x) { return __builtin_copysignf((f32)wide_exp2(x * 1.4426950408889634, 1), x); }

INLINE f32 pow_f32(f32 x, f32 y) {
    const i32 whole = __builtin_rintf(y) == y, odd = whole & (__builtin_rintf(y / 2) != y / 2);
    const i32 one = (y == 0) | (x == 1) | ((x == -1) & whole);
    const f32 size = choose_f32(one, 1, (f32)wide_exp2(y * wide_log2(x), 0));
    const f32 result = from_bits(bits_of(size) | (bits_of(x) & (u32)odd << 31));
    return choose_f32((x < 0) & (x > -INFINITY) & !whole, NAN, result);
}
