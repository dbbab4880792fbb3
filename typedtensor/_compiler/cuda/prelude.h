/* What native/elements.h and the kernels take from GNU C, in the C++ of NVRTC and nvcc. */

#define TT_CUDA

typedef int i32;
typedef long long i64;
typedef unsigned char u8, bool_;
typedef unsigned short f16, bf16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define INLINE static __device__ __forceinline__
#define FMA fmaf

INLINE u32 bits_of(f32 x) { return __float_as_uint(x); }
INLINE f32 from_bits(u32 x) { return __uint_as_float(x); }

#undef INFINITY
#undef NAN
#define INFINITY from_bits(0x7f800000u)
#define NAN from_bits(0x7fc00000u)

#define CHOOSE(Name, Type) \
    INLINE Type choose_##Name(i32 test, Type a, Type b) { return test ? a : b; }
CHOOSE(f32, f32) CHOOSE(f64, f64) CHOOSE(f16, f16) CHOOSE(bf16, bf16)
CHOOSE(i32, i32) CHOOSE(i64, i64) CHOOSE(u8, u8) CHOOSE(bool_, i32)

/* A card is slow in f64, so its own functions stand for those of native/wide.h. */
#define sin_f32 sinf
#define cos_f32 cosf
#define log2_f32 log2f
#define log10_f32 log10f
#define expm1_f32 expm1f
#define pow_f32 powf

INLINE void add_f32(f32 *place, f32 x) { atomicAdd(place, x); }
INLINE void add_f64(f64 *place, f64 x) { atomicAdd(place, x); }
INLINE void add_i32(i32 *place, i32 x) { atomicAdd(place, x); }
INLINE void add_i64(i64 *place, i64 x) { atomicAdd((u64 *)place, (u64)x); }
