/* c[64, 32] = a[64, 64] * b[32, 64]^T on 128 threads, by each route through the matrix
 * instructions. An operand is stored with M or N contiguous if it is MN_MAJOR. */
enum { ROW = ROW_BYTES / SIZE, STEP = 32 / SIZE, B = 16384, C = 32768, READY = 40960 };

/* Tiles lie in panels of one swizzled row's width. */
KILN_INLINE i32 place(i32 rows, i32 row, i32 column) {
    i32 offset = (column / ROW * rows + row) * ROW_BYTES + column % ROW * SIZE;
    return offset ^ (offset >> 7 & (ROW_BYTES / 16 - 1)) << 4;
}

/* 16 rows from `first`, by one step of K. */
KILN_INLINE u32x4 fragment(i32 tile, i32 outer, bool mn_major, i32 first, i32 k) {
    i32 lane = threadIdx.x % 32;
    if (!mn_major)
        return kiln_load_matrices(tile + place(outer, first + lane % 16, k + lane / 16 * STEP / 2));
    return kiln_load_matrices_transposed(
        tile + place(64, k + lane / 16 * 8 + lane % 8, first + (lane & 8)));
}

#if WGMMA
#define SUMS "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, "
#define DEFINE(kind, name, type, a_mn_major, b_mn_major, a)                                        \
    kind(name, 32, type, a_mn_major, b_mn_major, "%16", SUMS a ", %17", KILN_SUMS(0),              \
         KILN_SUMS(2), KILN_SUMS(4), KILN_SUMS(6))
DEFINE(KILN_DEFINE_WGMMA_SHARED, from_shared, TYPE, A_MN_MAJOR, B_MN_MAJOR, "%18")
DEFINE(KILN_DEFINE_WGMMA_FRAGMENT, from_fragment, TYPE, 0, B_MN_MAJOR, "{%18, %19, %20, %21}")

KILN_INLINE void load(i32 tile, i32 outer, bool mn_major, const kiln_map &map) {
    for (i32 column = 0; column < (mn_major ? outer : 64); column += ROW)
        kiln_tma_load(tile + place(mn_major ? 64 : outer, 0, column), map, {column, 0}, READY);
}

KILN_INLINE u64 describe(i32 tile, i32 outer, bool mn_major, i32 k) {
    return kiln_descriptor(tile + (mn_major ? k * ROW_BYTES : place(outer, 0, k)), ROW_BYTES,
                           64 * ROW_BYTES);
}

/* The result is float16, and leaves as a box, transposed if A is MN-major. */
extern "C" __global__ void kiln_main(const __grid_constant__ kiln_map a,
                                     const __grid_constant__ kiln_map b,
                                     const __grid_constant__ kiln_map c) {
    i32 first = threadIdx.x / 32 * 16, lane = threadIdx.x % 32;
    if (threadIdx.x == 0) {
        kiln_mbarrier_init(READY, 1);
        kiln_fence_async();
        kiln_mbarrier_expect_tx(READY, (64 * 64 + 64 * (B_MN_MAJOR && ROW > 32 ? ROW : 32)) * SIZE);
        load(0, 64, A_MN_MAJOR, a);
        load(B, 32, B_MN_MAJOR, b);
    }
    kiln_barrier_among(1, 128);
    kiln_mbarrier_wait(READY, 0);
    f32 d[16];
    for (i32 k = 0; k < 64; k += STEP) {
        u32x4 held = fragment(0, 64, A_MN_MAJOR, first, k);
        kiln_wgmma_begin();
        if (k / STEP % 2)
            from_fragment(d, d + 8, held, describe(B, 32, B_MN_MAJOR, k), true);
        else
            from_shared(d, d + 8, describe(0, 64, A_MN_MAJOR, k), describe(B, 32, B_MN_MAJOR, k),
                        k > 0);
        kiln_wgmma_commit();
        kiln_wgmma_wait<0>();
        for (i32 i = 0; i < 16; i++) kiln_fence_operand(d[i]);
    }
    for (i32 n = 0; n < 32; n += 16) {
        f32 *s = d + n / 4;
        u32x4 v = {kiln_pack_f16(s[0], s[1]), kiln_pack_f16(s[8], s[9]), kiln_pack_f16(s[2], s[3]),
                   kiln_pack_f16(s[10], s[11])};
        if (A_MN_MAJOR)
            kiln_store_matrices_transposed(
                C + (n + lane / 16 * 8 + lane % 8) * 128 + (first + (lane & 8)) * 2, v);
        else
            kiln_store_matrices(C + (first + lane % 16) * 64 + (n + lane / 16 * 8) * 2, v);
    }
    kiln_fence_async();
    kiln_barrier();
    if (threadIdx.x != 0) return;
    kiln_tma_store(C, c, {0, 0});
    kiln_tma_stores_commit();
    kiln_tma_stores_wait<0>();
}
#else
KILN_INLINE void load(i32 tile, i32 rows, i32 columns, const u8 *from) {
    for (i32 i = threadIdx.x * 16 / SIZE; i < rows * columns; i += 128 * 16 / SIZE)
        kiln_copy_16(tile + place(rows, i / columns, i % columns), from + i * SIZE, true);
}

#define PASTE(name, type) name##type
#define MULTIPLY(type) PASTE(kiln_mma_, type)

extern "C" __global__ void kiln_main(const u8 *a, const u8 *b, f16 *c) {
    i32 first = threadIdx.x / 32 * 16, lane = threadIdx.x % 32;
    load(0, 64, 64, a);
    load(B, B_MN_MAJOR ? 64 : 32, B_MN_MAJOR ? 32 : 64, b);
    kiln_copy_commit();
    kiln_copy_wait<0>();
    kiln_barrier();
    f32 d[16] = {};
    for (i32 k = 0; k < 64; k += STEP)
        for (i32 n = 0; n < 32; n += 16) {
            u32x4 x = fragment(0, 64, A_MN_MAJOR, first, k), y = fragment(B, 32, B_MN_MAJOR, n, k);
            f32 *s = d + n / 2;
            MULTIPLY(TYPE)(s[0], s[1], s[2], s[3], x.x, x.y, x.z, x.w, y.x, y.z);
            MULTIPLY(TYPE)(s[4], s[5], s[6], s[7], x.x, x.y, x.z, x.w, y.y, y.w);
        }
    for (i32 i = 0; i < 16; i++) {
        i32 m = first + lane / 4 + i / 2 % 2 * 8, n = i / 4 * 8 + lane % 4 * 2 + i % 2;
        c[A_MN_MAJOR ? n * 64 + m : m * 32 + n] = kiln_f32_to_f16(d[i]);
    }
}
#endif
