/* What generated CUDA kernels call, built on the primitives of cuda_ptx.cu. */
#define KILN_SHARED(type, offset) (*(type *)(kiln_shared + (offset)))
#define KILN_UNROLLED _Pragma("unroll")
#define KILN_TWICE _Pragma("unroll 2")
#define KILN_ROLLED _Pragma("unroll 1")

/* The instance's place in the grid, which is folded into one axis if it is too large. */
KILN_INLINE u32x4 kiln_place(u32 grid0, u32 grid1) {
    if (gridDim.x == grid0) return {blockIdx.x, blockIdx.y, blockIdx.z};
    return {blockIdx.x % grid0, blockIdx.x / grid0 % grid1, blockIdx.x / grid0 / grid1};
}
/* Products that run together form a block, not a line, so they share more operands in the cache. */
KILN_INLINE u32x4 kiln_place_in_bands(u32 instance, u32 grid0, u32 grid1) {
    const u32 band = min(grid0, 16u), plane = grid0 * grid1, inside = instance % plane;
    const u32 first = inside / (band * grid1) * band, rest = inside - first * grid1;
    const u32 width = min(grid0 - first, band);
    return {first + rest % width, rest / width, instance / plane};
}

KILN_INLINE f32 kiln_bf16_to_f32(bf16 value) { return kiln_f32_from_bits((u32)value << 16); }
KILN_INLINE bf16 kiln_f32_to_bf16(f32 value) { return kiln_pack_bf16(value, 0); }
/* Rounding to an odd float first keeps the second rounding right. */
KILN_INLINE bf16 kiln_f64_to_bf16(f64 value) {
    const f32 near = value;
    u32 bits = kiln_f32_bits(near);
    if (near != value && value == value) bits = (bits - (fabs((f64)near) > fabs(value))) | 1;
    return kiln_f32_to_bf16(kiln_f32_from_bits(bits));
}
template <class T, class F> KILN_INLINE T kiln_saturate(F value, T low, T high) {
    return value >= (F)high ? high : value > (F)low ? (T)value : value == value ? low : 0;
}

/* NaN wins. */
template <class T> KILN_INLINE T kiln_max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> KILN_INLINE T kiln_min(T a, T b) { return a < b || a != a ? a : b; }
KILN_INLINE f32 kiln_max(f32 a, f32 b) { return kiln_max_f32(a, b); }
KILN_INLINE f32 kiln_min(f32 a, f32 b) { return kiln_min_f32(a, b); }

template <class T> KILN_INLINE bool kiln_is_minus_one(T value) {
    return value < 0 && value == (T)-1;
}
template <class T> KILN_INLINE T kiln_quotient(T a, T b) {
    return b == 0 ? 0 : kiln_is_minus_one(b) ? (T) - (u64)a : a / b;
}
template <class T> KILN_INLINE T kiln_remainder(T a, T b) {
    return b == 0 || kiln_is_minus_one(b) ? 0 : a % b;
}
template <class T> KILN_INLINE T kiln_power(T base, T exponent) {
    if (exponent < 0) return base != 1 && !kiln_is_minus_one(base) ? 0 : exponent & 1 ? base : 1;
    u64 result = 1;
    for (u64 factor = base; exponent; exponent >>= 1, factor *= factor)
        if (exponent & 1) result *= factor;
    return result;
}

template <class T> union kiln_bits {
    u64 bits;
    T value;
};
template <class T> KILN_INLINE u64 kiln_bits_of(T value) {
    kiln_bits<T> both = {0};
    both.value = value;
    return both.bits;
}
template <class T> KILN_INLINE T kiln_shuffle(T value, i32 mask) {
    const u64 bits = kiln_bits_of(value);
    const u64 high = sizeof(T) > 4 ? kiln_shuffle_word(bits >> 32, mask) : 0;
    return kiln_bits<T>{high << 32 | kiln_shuffle_word(bits, mask)}.value;
}

template <class T> KILN_INLINE T kiln_fetch(const void *from, bool live) {
    return live ? *(const T *)from : T{};
}

/* Atomics give the old element. One of under four bytes is changed within its word. */
template <class T> KILN_INLINE T kiln_swap_if(T *at, T expected, T value) {
    const u64 before = kiln_bits_of(expected), after = kiln_bits_of(value);
    if (sizeof(T) == 8) return kiln_bits<T>{atomicCAS((u64 *)at, before, after)}.value;
    if (sizeof(T) == 4) return kiln_bits<T>{atomicCAS((u32 *)at, (u32)before, (u32)after)}.value;
    u32 *word = (u32 *)((u64)at & ~3ull), shift = (u64)at % 4 * 8;
    const u32 own = (sizeof(T) == 2 ? 0xffffu : 0xffu) << shift;
    for (u32 others = 0;;) {
        const u32 seen =
            atomicCAS(word, others | (u32)before << shift, others | (u32)after << shift);
        if ((seen & ~own) == others) return kiln_bits<T>{(seen & own) >> shift}.value;
        others = seen & ~own;
    }
}
template <class T, class F> KILN_INLINE T kiln_update(T *at, F change) {
    for (T old = *(volatile T *)at;;) {
        const T seen = kiln_swap_if(at, old, change(old));
        if (kiln_bits_of(seen) == kiln_bits_of(old)) return old;
        old = seen;
    }
}
template <class T> KILN_INLINE T kiln_atomic_add(T *at, T value) { return atomicAdd(at, value); }
KILN_INLINE i64 kiln_atomic_add(i64 *at, i64 value) { return atomicAdd((u64 *)at, (u64)value); }

/* The place of a row's byte in a swizzled tile of so many rows. */
KILN_INLINE i32 kiln_swizzle(u32 byte, u32 row, u32 row_bytes, u32 rows) {
    const u32 offset = (byte / row_bytes * rows + row) * row_bytes + byte % row_bytes;
    return offset ^ (offset >> 3 & (row_bytes - 16));
}

KILN_INLINE f32 kiln_multiply_add(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }
KILN_INLINE f64 kiln_multiply_add(f64 a, f64 b, f64 c) { return fma(a, b, c); }
template <class T> KILN_INLINE T kiln_multiply_add(T a, T b, T c) { return (u64)a * b + c; }
/* Rows run back and forth, so that neighbouring instructions always share an operand. */
template <class T, int K, int M, int N>
KILN_INLINE void kiln_add_products(T *sums, const T (&rows)[K][M], const T (&columns)[K][N]) {
    KILN_UNROLLED for (i32 k = 0; k < K; k++) {
        KILN_UNROLLED for (i32 i = 0; i < M; i++) {
            KILN_UNROLLED for (i32 turn = 0; turn < N; turn++) {
                const i32 j = i % 2 ? N - 1 - turn : turn;
                sums[i * N + j] = kiln_multiply_add(rows[k][i], columns[k][j], sums[i * N + j]);
            }
        }
    }
}

KILN_INLINE u32x4 kiln_as_tf32(u32x4 v) {
    return {kiln_round_to_tf32(v.x), kiln_round_to_tf32(v.y), kiln_round_to_tf32(v.z),
            kiln_round_to_tf32(v.w)};
}
/* 16 by 16 sums, whose two rows in this thread start at r[upper] and r[lower]. */
#define KILN_MMA_BLOCK(type, r, upper, lower, a, b)                                                \
    kiln_mma_##type(r[upper], r[upper + 1], r[lower], r[lower + 1], a.x, a.y, a.z, a.w, b.x, b.z); \
    kiln_mma_##type(r[upper + 2], r[upper + 3], r[lower + 2], r[lower + 3], a.x, a.y, a.z, a.w,    \
                    b.y, b.w)
