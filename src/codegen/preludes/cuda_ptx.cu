/* The primitives of generated CUDA kernels: all that touches the hardware, and nothing else does.
 * The tests' emulator defines KILN_EMULATED and supplies these names for the host. */
#ifndef KILN_EMULATED

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
typedef u16 f16; /* narrow floats are held as their bits */
typedef u16 bf16;
typedef u8 f8e4m3;
typedef u8 f8e5m2;
struct __align__(8) u32x2 {
    u32 x, y;
};
struct __align__(16) u32x4 {
    u32 x, y, z, w;
};

#define KILN_INLINE static __device__ __forceinline__

/* Shared memory is named by byte offsets from here. */
extern __shared__ __align__(1024) unsigned char kiln_shared[];
KILN_INLINE u32 kiln_shared_address(i32 offset) {
    return (u32)__cvta_generic_to_shared(kiln_shared) + offset;
}

KILN_INLINE void kiln_barrier() { __syncthreads(); }
KILN_INLINE void kiln_fence() { __threadfence(); }

/* With programmatic dependent launch, a kernel in a graph may start before the previous one's
 * stores are visible, so it first waits for them. Its pointers are then made opaque, and its loads
 * avoid ld.global.nc, or the compiler could hoist a load above the wait. Triggering the next kernel
 * any earlier measures slower as often as faster, and prefetching into L2 before the wait no
 * faster. */
#if __CUDA_ARCH__ >= 900
#define KILN_LOAD "ld.global"
template <class T> KILN_INLINE void kiln_make_opaque(T *&pointer) {
    asm volatile("" : "+l"(pointer));
}
template <class... T> KILN_INLINE void kiln_await_prior_grid(T *&...pointers) {
    asm volatile("griddepcontrol.wait;" ::: "memory");
    (kiln_make_opaque(pointers), ...);
}
#else
#define KILN_LOAD "ld.global.nc"
template <class... T> KILN_INLINE void kiln_await_prior_grid(T *&...) {}
#endif

/* The value of the thread whose lane number differs by the bits of `mask`. */
KILN_INLINE u32 kiln_shuffle_word(u32 value, i32 mask) {
    return __shfl_xor_sync(0xffffffffu, value, mask);
}

KILN_INLINE void kiln_sync_warp() { __syncwarp(); }
/* A bit for each live lane of the warp that has the same index, which is below `size`. */
template <int size> KILN_INLINE u32 kiln_match(i32 index, bool live) {
    u32 peers = __ballot_sync(0xffffffffu, live);
    /* Written in C++, each bit takes twice the instructions. */
    _Pragma("unroll") for (i32 bit = 1; bit < size; bit *= 2) asm volatile(
        "{ .reg .pred p; .reg .b32 s; and.b32 s, %1, %2; setp.ne.b32 p, s, 0;"
        " vote.sync.ballot.b32 s, p, -1; @!p not.b32 s, s; and.b32 %0, %0, s; }" : "+r"(peers) :
        "r"(index),
        "r"(bit));
    return peers;
}

/* Each of the selector's low four nibbles, which is below 8, picks a byte of the two words. */
KILN_INLINE u32 kiln_permute_bytes(u32 low, u32 high, u32 selector) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
    return low;
}
#define KILN_HAS_LOOKUP4
KILN_INLINE u32 kiln_lookup4(u64 low, u64 high, u32 indices) {
    const u32 nibbles = kiln_permute_bytes(indices | indices >> 4, 0, 0x20);
    return kiln_permute_bytes(kiln_permute_bytes(low, low >> 32, nibbles & 0x7777),
                              kiln_permute_bytes(high, high >> 32, nibbles & 0x7777),
                              (nibbles >> 1 & 0x4444) | 0x3210);
}
#if __CUDA_ARCH__ >= 610
#define KILN_HAS_DOT4
KILN_INLINE u32 kiln_dot4(u32 a, u32 b, u32 c) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}
#endif

KILN_INLINE f32 kiln_f32_from_bits(u32 bits) { return __uint_as_float(bits); }
KILN_INLINE u32 kiln_f32_bits(f32 value) { return __float_as_uint(value); }
KILN_INLINE f64 kiln_f64_from_bits(u64 bits) { return __longlong_as_double((i64)bits); }
KILN_INLINE u64 kiln_f64_bits(f64 value) { return (u64)__double_as_longlong(value); }

/* Conversions round to nearest even. */
KILN_INLINE f32 kiln_f16_to_f32(f16 value) {
    f32 result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value));
    return result;
}

#if __CUDA_ARCH__ >= 800
KILN_INLINE u32 kiln_pack_f16(f32 low, f32 high) {
    u32 result;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
    return result;
}
/* Converts a pair, since a single-float conversion of an accumulator makes ptxas serialise the
 * wgmmas. */
KILN_INLINE f16 kiln_f32_to_f16(f32 value) { return kiln_pack_f16(value, value); }
KILN_INLINE u32 kiln_pack_bf16(f32 low, f32 high) {
    u32 result;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
    return result;
}
/* NaN wins. */
KILN_INLINE f32 kiln_max_f32(f32 a, f32 b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
KILN_INLINE f32 kiln_min_f32(f32 a, f32 b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#else
KILN_INLINE f16 kiln_f32_to_f16(f32 value) {
    f16 result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value));
    return result;
}
KILN_INLINE u32 kiln_pack_f16(f32 low, f32 high) {
    return kiln_f32_to_f16(low) | (u32)kiln_f32_to_f16(high) << 16;
}
KILN_INLINE u32 kiln_round_to_bf16(f32 value) {
    u32 bits = kiln_f32_bits(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
KILN_INLINE u32 kiln_pack_bf16(f32 low, f32 high) {
    return kiln_round_to_bf16(low) | kiln_round_to_bf16(high) << 16;
}
KILN_INLINE f32 kiln_max_f32(f32 a, f32 b) { return a > b || a != a ? a : b; }
KILN_INLINE f32 kiln_min_f32(f32 a, f32 b) { return a < b || a != a ? a : b; }
#endif

#if __CUDA_ARCH__ >= 890
#define KILN_HAS_FLOAT8_INSTRUCTIONS
/* Two float8, which saturate. A NaN loses its sign. */
#define KILN_DEFINE_SATURATE(format)                                                               \
    KILN_INLINE u32 kiln_saturate_##format(f32 low, f32 high) {                                    \
        u16 result;                                                                                \
        asm("cvt.rn.satfinite." #format "x2.f32 %0, %1, %2;"                                       \
            : "=h"(result)                                                                         \
            : "f"(high), "f"(low));                                                                \
        return result;                                                                             \
    }
KILN_DEFINE_SATURATE(e4m3)
KILN_DEFINE_SATURATE(e5m2)
KILN_INLINE f16 kiln_e4m3_to_f16(f8e4m3 value) {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((u16)value));
    return pair;
}
#endif

/* Loads of 1 to 16 aligned bytes that no thread writes. Unless `live`, they give zeros and touch
 * nothing. A predicate instead of a branch lets all of a tile's loads be in flight at once. */
#define KILN_IF_LIVE(live, instruction)                                                            \
    "{ .reg .pred p; setp.ne.b32 p, " live ", 0; @p " instruction "; }"
KILN_INLINE u32 kiln_load_1(const void *from, bool live) {
    u32 v = 0;
    asm(KILN_IF_LIVE("%2", KILN_LOAD ".u8 %0, [%1]") : "+r"(v) : "l"(from), "r"((u32)live));
    return v;
}
KILN_INLINE u32 kiln_load_2(const void *from, bool live) {
    u32 v = 0;
    asm(KILN_IF_LIVE("%2", KILN_LOAD ".u16 %0, [%1]") : "+r"(v) : "l"(from), "r"((u32)live));
    return v;
}
KILN_INLINE u32 kiln_load_4(const void *from, bool live) {
    u32 v = 0;
    asm(KILN_IF_LIVE("%2", KILN_LOAD ".u32 %0, [%1]") : "+r"(v) : "l"(from), "r"((u32)live));
    return v;
}
KILN_INLINE u32x2 kiln_load_8(const void *from, bool live) {
    u32x2 v = {0, 0};
    asm(KILN_IF_LIVE("%3", KILN_LOAD ".v2.u32 {%0, %1}, [%2]")
        : "+r"(v.x), "+r"(v.y)
        : "l"(from), "r"((u32)live));
    return v;
}
#define KILN_DEFINE_LOAD_16(name, instruction)                                                     \
    KILN_INLINE u32x4 name(const void *from, bool live) {                                          \
        u32x4 v = {0, 0, 0, 0};                                                                    \
        asm(KILN_IF_LIVE("%5", instruction ".v4.u32 {%0, %1, %2, %3}, [%4]")                       \
            : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)                                           \
            : "l"(from), "r"((u32)live));                                                          \
        return v;                                                                                  \
    }
KILN_DEFINE_LOAD_16(kiln_load_16, KILN_LOAD)
KILN_DEFINE_LOAD_16(kiln_load_streaming_16, "ld.global.cs")

/* Stores of the same sizes, which do nothing unless `live`. */
#define KILN_DEFINE_STORE(bytes, type, instruction, ...)                                           \
    KILN_INLINE void kiln_store_##bytes(void *to, bool live, type v) {                             \
        asm volatile(KILN_IF_LIVE("%1", instruction)                                               \
                     :                                                                             \
                     : "l"(to), "r"((u32)live), __VA_ARGS__                                        \
                     : "memory");                                                                  \
    }
KILN_DEFINE_STORE(1, u32, "st.global.u8 [%0], %2", "r"(v))
KILN_DEFINE_STORE(2, u32, "st.global.u16 [%0], %2", "r"(v))
KILN_DEFINE_STORE(4, u32, "st.global.u32 [%0], %2", "r"(v))
KILN_DEFINE_STORE(8, u32x2, "st.global.v2.u32 [%0], {%2, %3}", "r"(v.x), "r"(v.y))
KILN_DEFINE_STORE(16, u32x4, "st.global.v4.u32 [%0], {%2, %3, %4, %5}", "r"(v.x), "r"(v.y),
                  "r"(v.z), "r"(v.w))
KILN_DEFINE_STORE(streaming_16, u32x4, "st.global.cs.v4.u32 [%0], {%2, %3, %4, %5}", "r"(v.x),
                  "r"(v.y), "r"(v.z), "r"(v.w))

/* Starts a copy to shared memory, of zeros unless `live`. The bytes arrive by the time that
 * kiln_copy_wait<n>() leaves no more than the n latest groups pending. */
#define KILN_DEFINE_COPY(bytes, suffix, cache)                                                     \
    KILN_INLINE void kiln_copy_##bytes##suffix(i32 to, const void *from, bool live) {              \
        asm volatile("cp.async." cache ".shared.global [%0], [%1], " #bytes ", %2;"                \
                     :                                                                             \
                     : "r"(kiln_shared_address(to)), "l"(from), "r"(live ? bytes : 0));            \
    }
KILN_DEFINE_COPY(4, , "ca")
KILN_DEFINE_COPY(8, , "ca")
KILN_DEFINE_COPY(16, , "cg")
KILN_DEFINE_COPY(16, _cached, "ca")
KILN_INLINE void kiln_copy_commit() { asm volatile("cp.async.commit_group;"); }
template <int pending> KILN_INLINE void kiln_copy_wait() {
    asm volatile("cp.async.wait_group %0;" : : "n"(pending) : "memory");
}

/* ldmatrix: four 8x8 matrices of 16-bit elements. Lane i names row i % 8 of matrix i / 8. */
KILN_INLINE u32x4 kiln_load_matrices(i32 row) {
    u32x4 v;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(kiln_shared_address(row)));
    return v;
}
KILN_INLINE u32x4 kiln_load_matrices_transposed(i32 row) {
    u32x4 v;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(kiln_shared_address(row)));
    return v;
}

/* 2^x, or 0 where that would be subnormal. */
KILN_INLINE f32 kiln_exp2_normal(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* Within 2 units in the last place. */
KILN_INLINE f32 kiln_divide_nearly(f32 a, f32 b) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

/* Rounds the bits of a float to TF32, to nearest with ties away from zero. */
KILN_INLINE u32 kiln_round_to_tf32(u32 bits) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(kiln_f32_from_bits(bits)));
    return bits;
}

/* mma.sync: c[16, 8] += a[16, k] * b[k, 8], with the fragments in PTX's order. */
#define KILN_DEFINE_MMA(type, sum, sums, shape_and_types)                                          \
    KILN_INLINE void kiln_mma_##type(sum &c0, sum &c1, sum &c2, sum &c3, u32 a0, u32 a1, u32 a2,   \
                                     u32 a3, u32 b0, u32 b1) {                                     \
        asm volatile("mma.sync.aligned." shape_and_types                                           \
                     " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
                     : sums(c0), sums(c1), sums(c2), sums(c3)                                      \
                     : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));                      \
    }
KILN_DEFINE_MMA(f16, f32, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
KILN_DEFINE_MMA(bf16, f32, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
KILN_DEFINE_MMA(tf32, f32, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
KILN_DEFINE_MMA(i8, i32, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
KILN_DEFINE_MMA(u8, i32, "+r", "m16n8k32.row.col.s32.u8.u8.s32")

/* The same with k = 8. A thread has two elements of an upper row of `a`, and two of a lower one. */
KILN_INLINE void kiln_mma_f64(f64 *upper, f64 *lower, f64 a0, f64 a2, f64 a1, f64 a3, f64 b0,
                              f64 b1) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, "
                 "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
                 : "d"(a0), "d"(a1), "d"(a2), "d"(a3), "d"(b0), "d"(b1));
#else
    const f64 a[] = {a0, a1, a2, a3};
    _Pragma("unroll") for (i32 i = 0; i < 4; i++) {
        f64 *row = i % 2 ? lower : upper;
        asm volatile(
            "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(row[0]), "+d"(row[1])
            : "d"(a[i]), "d"(i < 2 ? b0 : b1));
    }
#endif
}

#endif
