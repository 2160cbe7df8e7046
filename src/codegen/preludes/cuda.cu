/* The CUDA dialect, built on the primitives of cuda_ptx.cu. */
#define KILN_INT64
#define KILN_FLOAT64
#define KILN_HAS_FLOAT_INSTRUCTIONS
#define KILN_FMA_F32 fmaf
#define KILN_SHARED(type, offset) (*(type *)(kiln_shared + (offset)))
#define kiln_u32x2(x, y) (u32x2{x, y})
#define kiln_u32x4(x, y, z, w) (u32x4{x, y, z, w})
#define kiln_thread() threadIdx.x
#define kiln_order_buffers()

KILN_INLINE bf16 kiln_f32_to_bf16(f32 value) { return kiln_pack_bf16(value, 0); }

/* erfc(t) is 2^(t p(t)) to within 2e-8, for a minimax polynomial p that falls for ever after. */
KILN_INLINE f32 kiln_one_plus_erf(f32 x) {
    const f32 t = fabsf(x);
    f32 p = fmaf(-4.5358556e-5f, t, 4.4550732e-4f);
    p = fmaf(fmaf(fmaf(p, t, -1.4894407e-3f), t, -7.746311e-4f), t, 2.8253682e-2f);
    p = fmaf(fmaf(fmaf(p, t, -0.14848162f), t, -0.91841638f), t, -1.6279086f);
    const f32 tail = kiln_exp2_normal(p * t);
    return x < 0 ? tail : 2 - tail;
}

/* By a divisor that is the same in all lanes, whose reciprocal the compiler then finds once. The
 * quotient that it gives is at most 1 short. */
KILN_INLINE u64 kiln_remainder_by_uniform(u64 a, u64 b) {
    b += b == 0;
    const u64 rest = a - __umul64hi(a, ~0ull / b) * b;
    return rest < b ? rest : rest - b;
}

/* Loads of memory that the kernel writes. */
template <class T> KILN_INLINE T kiln_fetch(const void *from, bool live) {
    return live ? *(const T *)from : T{};
}
#define kiln_fetch_1 kiln_fetch<u8>
#define kiln_fetch_2 kiln_fetch<u16>
#define kiln_fetch_4 kiln_fetch<u32>
#define kiln_fetch_8 kiln_fetch<u32x2>
#define kiln_fetch_16 kiln_fetch<u32x4>

KILN_INLINE u32x2 kiln_await_8(const void *from, bool live) {
    u64 word = 0;
    while (live && !word) word = *(const volatile u64 *)from;
    return {(u32)word, (u32)(word >> 32)};
}

/* Atomics give what was there. One of four bytes works on the word that holds its address. */
KILN_INLINE u32 kiln_cas_4(void *at, u32 expected, u32 value) {
    return atomicCAS((u32 *)((u64)at & ~3ull), expected, value);
}
KILN_INLINE u64 kiln_cas_8(void *at, u64 expected, u64 value) {
    return atomicCAS((u64 *)at, expected, value);
}
template <class T> KILN_INLINE T kiln_atomic_add(T *at, T value) { return atomicAdd(at, value); }
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600
KILN_INLINE f64 kiln_atomic_add(f64 *at, f64 value) {
    for (u64 seen = *(u64 *)at, expected;;) {
        expected = seen;
        seen = atomicCAS((u64 *)at, expected, kiln_f64_bits(kiln_f64_from_bits(seen) + value));
        if (seen == expected) return kiln_f64_from_bits(seen);
    }
}
#endif
KILN_INLINE i64 kiln_atomic_add(i64 *at, i64 value) { return atomicAdd((u64 *)at, (u64)value); }

/* Tallies. Each warp has `size` counts in shared memory, after those of the warp before. */
#define kiln_shared_count(a, b) atomicAdd(&KILN_SHARED(u32, (a) + (b)), 1u)
template <int size> KILN_INLINE void kiln_clear_warp_counts(i32 counts) {
    for (i32 i = threadIdx.x % 32; i < size; i += 32) KILN_SHARED(i32, counts + 4 * i) = 0;
    kiln_sync_warp();
}
/* How many had this index before: in earlier calls, or in lower lanes of this one. */
template <int size> KILN_INLINE i32 kiln_rank_in_warp(i32 counts, i32 index, bool live) {
    const u32 lane = threadIdx.x % 32, peers = kiln_match<size>(index, live);
    i32 &count = KILN_SHARED(i32, counts + 4 * index);
    const i32 rank = count + __popc(peers & ((1u << lane) - 1));
    kiln_sync_warp();
    if (live && peers >> lane == 1) count = rank + 1;
    kiln_sync_warp();
    return rank;
}
/* Adds each warp's counts to the totals in turn, and leaves it the totals that it found. */
template <int size, int warps> KILN_INLINE void kiln_scan_warp_counts(i32 counts, i32 totals) {
    for (i32 i = threadIdx.x; i < size; i += 32 * warps) {
        i32 total = KILN_SHARED(i32, totals + 4 * i);
        _Pragma("unroll") for (i32 warp = 0; warp < warps; warp++) {
            i32 &count = KILN_SHARED(i32, counts + 4 * (warp * size + i));
            total += count;
            count = total - count;
        }
        KILN_SHARED(i32, totals + 4 * i) = total;
    }
}

/* The offset of a row's byte in a swizzled tile of `rows` rows. */
KILN_INLINE i32 kiln_swizzle(u32 byte, u32 row, u32 row_bytes, u32 rows) {
    const u32 offset = (byte / row_bytes * rows + row) * row_bytes + byte % row_bytes;
    return offset ^ (offset >> 3 & (row_bytes - 16));
}

/* Transposes the 4 by 4 words of four neighbouring threads. */
KILN_INLINE void kiln_exchange(u32 &low, u32 &high, i32 mask) {
    const bool is_upper = threadIdx.x & mask;
    const u32 other = kiln_shuffle_word(is_upper ? low : high, mask);
    low = is_upper ? other : low, high = is_upper ? high : other;
}
KILN_INLINE u32x4 kiln_transpose_words(u32x4 v) {
    kiln_exchange(v.x, v.y, 1), kiln_exchange(v.z, v.w, 1);
    kiln_exchange(v.x, v.z, 2), kiln_exchange(v.y, v.w, 2);
    return v;
}

/* Likewise the 8 by 8 words of threads that are 4 apart. */
KILN_INLINE void kiln_transpose_quads(u32 (&v)[8]) {
    _Pragma("unroll") for (i32 step = 1; step < 8; step *= 2) {
        _Pragma("unroll") for (i32 i = 0; i < 8; i++) {
            if (!(i & step)) kiln_exchange(v[i], v[i + step], 4 * step);
        }
    }
}

KILN_INLINE u32 kiln_as_tf32(u32 v) { return kiln_round_to_tf32(v); }
KILN_INLINE u32x2 kiln_as_tf32(u32x2 v) { return {kiln_as_tf32(v.x), kiln_as_tf32(v.y)}; }
KILN_INLINE u32x4 kiln_as_tf32(u32x4 v) {
    return {kiln_round_to_tf32(v.x), kiln_round_to_tf32(v.y), kiln_round_to_tf32(v.z),
            kiln_round_to_tf32(v.w)};
}
/* A 16 by 16 accumulator block, whose two rows in this thread start at r[upper] and r[lower]. */
#define KILN_MMA_BLOCK(type, r, upper, lower, a, b)                                                \
    kiln_mma_##type(r[upper], r[upper + 1], r[lower], r[lower + 1], a.x, a.y, a.z, a.w, b.x, b.z); \
    kiln_mma_##type(r[upper + 2], r[upper + 3], r[lower + 2], r[lower + 3], a.x, a.y, a.z, a.w,    \
                    b.y, b.w)
