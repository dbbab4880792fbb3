/* Vectors of REAL as wide as the processor's registers, and reading them from any float dtype. */

#include <string.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define VECTORS 4
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#define VECTORS 2
#elif defined(__aarch64__)
#define VECTOR_BYTES 16
#define VECTORS 4
#else
#define VECTOR_BYTES 16
#define VECTORS 2
#endif

#if REAL_BYTES == 4
typedef f32 REAL;
typedef i32 Integer;
#define SUFFIX "ps"
#else
typedef f64 REAL;
typedef i64 Integer;
#define SUFFIX "pd"
#endif

#define LANES (VECTOR_BYTES / REAL_BYTES)
#define WIDTH (LANES * VECTORS) /* the columns of a tile */
#define LANES_OF(Type) __attribute__((vector_size(LANES * sizeof(Type)), aligned(1), may_alias))
#ifdef __clang__ /* Given a count, it unrolls before it inlines, and leaves the sums in memory. */
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define SEPARATE static __attribute__((noinline, unused))

const int tt_vector_bytes = VECTOR_BYTES; /* Routines that call each other must agree on it. */

typedef REAL Vector LANES_OF(REAL);
typedef Integer Mask LANES_OF(Integer);
typedef u32 Words LANES_OF(u32);
typedef bf16 Halves LANES_OF(bf16);
typedef u8 Bytes LANES_OF(u8);
typedef REAL Unaligned __attribute__((aligned(1), may_alias));

/* To the L2 cache, which can wait for more lines at once than the L1 can. */
#define PREFETCH(pointer) __builtin_prefetch(pointer, 0, 2)

#define AT(pointer) (*(Vector *)(pointer))

INLINE Vector repeated(REAL x) { return x - (Vector){0}; }

/* Fewer than LANES elements at `p`, and zeros; and the reverse. No memory beyond them is touched. */
#if defined(__AVX512F__) && VECTOR_BYTES == 64
INLINE Vector first_lanes(const REAL *p, i64 count) {
    Vector x;
    __asm__("vmovu" SUFFIX " %1, %0%{%2%}%{z%}" : "=v"(x) : "m"(AT(p)), "Yk"((unsigned short)((1 << count) - 1)));
    return x;
}

INLINE void set_first_lanes(REAL *p, i64 count, Vector x) {
    __asm__("vmovu" SUFFIX " %1, %0%{%2%}" : "+m"(AT(p)) : "v"(x), "Yk"((unsigned short)((1 << count) - 1)));
}
#else
INLINE Vector first_lanes(const REAL *p, i64 count) {
    Vector x = {0};
    UNROLLED for (int i = 0; i < LANES - 1; i++)
        if (i < count) x[i] = ((const Unaligned *)p)[i];
    return x;
}

INLINE void set_first_lanes(REAL *p, i64 count, Vector x) {
    UNROLLED for (int i = 0; i < LANES - 1; i++)
        if (i < count) p[i] = x[i];
}
#endif

INLINE Vector choose(Mask test, Vector a, Vector b) {
    return (Vector)(((Mask)a & test) | ((Mask)b & ~test));
}

/* The first or the second halves of two vectors, interleaved. */
#define ZIP2(i) (i), LANES + (i)
#define ZIP4(i) ZIP2(i), ZIP2((i) + 1)
#define ZIP8(i) ZIP4(i), ZIP4((i) + 2)
#define ZIP16(i) ZIP8(i), ZIP8((i) + 4)
#if LANES == 16
#define ZIPPED ZIP16
#elif LANES == 8
#define ZIPPED ZIP8
#elif LANES == 4
#define ZIPPED ZIP4
#else
#define ZIPPED ZIP2
#endif
#ifdef __clang__
#define ZIP(a, b, half) __builtin_shufflevector(a, b, ZIPPED((half) * LANES / 2))
#else
#define ZIP(a, b, half) __builtin_shuffle(a, b, (Mask){ZIPPED((half) * LANES / 2)})
#endif

INLINE void transpose(Vector rows[LANES]) {
    UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
        Vector next[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            next[2 * i] = ZIP(rows[i], rows[i + LANES / 2], 0);
            next[2 * i + 1] = ZIP(rows[i], rows[i + LANES / 2], 1);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = next[i];
    }
}

/* Adds the lanes of each of `count` vectors, a power of two. Lane `i` of the result is the sum of
 * `parts[i]`. */
INLINE Vector lane_sums(Vector *parts, const int count) {
    UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
        const int half = count >> round >> 1;
        UNROLLED for (int i = 0; i < (half ? half : 1); i++)
            parts[i] = ZIP(parts[i], parts[i + half], 0) + ZIP(parts[i], parts[i + half], 1);
    }
    Vector sums = parts[0];
    UNROLLED for (int i = 1; i < count; i++) sums[i] = parts[0][i * LANES / count];
    return sums;
}

/* How an operand's elements lie in memory. The first four are as in routines.py. PAIR reads two bf16
 * that are `gap` bytes apart into one word, and LONE one bf16 and a zero. */
enum { PLAIN, BF16, F16, TRUTH, PAIR, LONE };

typedef struct {
    const char *start;
    int kind;
    i64 gap;
} Source;

INLINE i64 bytes_of(int kind) { return kind == PLAIN ? REAL_BYTES : kind == TRUTH ? 1 : 2; }

INLINE Source moved(Source source, i64 bytes) { return source.start += bytes, source; }

INLINE REAL element(const char *p, int kind, i64 gap) {
    if (kind == PLAIN) return *(const Unaligned *)p;
    if (kind == TRUTH) return *p;
#ifdef PAIRS
    if (kind >= PAIR)
        return from_bits(*(const bf16 *)p | (kind == PAIR ? (u32) * (const bf16 *)(p + gap) << 16 : 0));
#endif
    return kind == BF16 ? from_bf16(*(const bf16 *)p) : from_f16(*(const f16 *)p);
}

#if REAL_BYTES == 4
INLINE Words extended(const char *p) {
#ifdef __AVX2__ /* gcc would take three instructions. */
    Words words;
    __asm__("vpmovzxwd %1, %0" : "=v"(words) : "m"(*(const Halves *)p));
    return words;
#else
    return __builtin_convertvector(*(const Halves *)p, Words);
#endif
}

INLINE Vector widened_f16(const char *p) {
    Vector x;
#if defined(__F16C__)
    __asm__("vcvtph2ps %1, %0" : "=v"(x) : "m"(*(const Halves *)p));
#elif defined(__aarch64__)
    __asm__("fcvtl %0.4s, %1.4h" : "=w"(x) : "w"(*(const Halves *)p));
#else
    for (int i = 0; i < LANES; i++) x[i] = from_f16(((const f16 *)p)[i]);
#endif
    return x;
}
#endif

/* LANES neighbouring elements, widened in a register. */
INLINE Vector elements(const char *p, int kind, i64 gap) {
    if (kind == TRUTH)
        return __builtin_convertvector(__builtin_convertvector(*(const Bytes *)p, Mask), Vector);
#ifdef PAIRS
    if (kind == PAIR) return (Vector)(extended(p) | extended(p + gap) << 16);
    if (kind == LONE) return (Vector)extended(p);
#endif
#ifdef HALVES
    if (kind == BF16) return (Vector)(extended(p) << 16);
    if (kind == F16) return widened_f16(p);
#endif
    return AT(p);
}

/* `table[i] = i * step`, and the end of the table. */
INLINE i64 *steps(i64 *table, i64 count, i64 step) {
    _Pragma("omp simd") for (i64 i = 0; i < count; i++) table[i] = i * step;
    return table + count;
}
