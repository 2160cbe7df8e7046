/* The primitives that sm_90a adds to cuda_ptx.cu. Barriers and tiles in shared memory are named by
 * their byte offsets. */
#ifndef KILN_EMULATED

struct __align__(128) kiln_map {
    u64 opaque[16];
};

/* Makes this thread's stores to shared memory visible to wgmma and TMA. */
KILN_INLINE void kiln_fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
/* A barrier among some whole warps. Number 0 is kiln_barrier()'s. */
KILN_INLINE void kiln_barrier_among(i32 number, i32 threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

/* Counts toward such a barrier, and goes on. */
KILN_INLINE void kiln_barrier_arrive(i32 number, i32 threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

/* The shuffle tells the compiler that the value is uniform across the warp. */
KILN_INLINE i32 kiln_warp_group() { return __shfl_sync(0xffffffffu, threadIdx.x / 128, 0); }

/* A warp group gives registers up, or waits to be given them. */
template <int count> KILN_INLINE void kiln_release_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}
template <int count> KILN_INLINE void kiln_claim_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

/* An mbarrier ends a phase once it has had its arrivals, and the bytes that it was told to
 * expect. */
KILN_INLINE void kiln_mbarrier_init(i32 barrier, i32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(kiln_shared_address(barrier)),
                 "r"(arrivals)
                 : "memory");
}
KILN_INLINE void kiln_mbarrier_arrive(i32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(kiln_shared_address(barrier))
                 : "memory");
}
KILN_INLINE void kiln_mbarrier_expect_tx(i32 barrier, i32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(
                     kiln_shared_address(barrier)),
                 "r"(bytes)
                 : "memory");
}
/* Waits for the end of a phase of this parity. A new barrier has just ended an odd one. */
KILN_INLINE void kiln_mbarrier_wait(i32 barrier, i32 parity) {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
                 " @!p bra again; }" ::"r"(kiln_shared_address(barrier)),
                 "r"(parity)
                 : "memory");
}

KILN_INLINE void kiln_prefetch_map(const kiln_map &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

/* TMA copies of the box that starts at coordinates `c`. What lies outside the array is read as zero
 * and is not written. A load counts its bytes on `barrier`. */
#define KILN_DEFINE_TMA_COPIES(rank, coordinates, ...)                                             \
    KILN_INLINE void kiln_tma_load(i32 to, const kiln_map &map, const i32(&c)[rank],               \
                                   i32 barrier) {                                                  \
        asm volatile("cp.async.bulk.tensor." #rank "d.shared::cluster.global.mbarrier::"           \
                     "complete_tx::bytes [%0], [%1, {" coordinates                                 \
                     "}], [%2];" ::"r"(kiln_shared_address(to)),                                   \
                     "l"(&map), "r"(kiln_shared_address(barrier)), __VA_ARGS__                     \
                     : "memory");                                                                  \
    }                                                                                              \
    KILN_INLINE void kiln_tma_store(i32 from, const kiln_map &map, const i32(&c)[rank]) {          \
        asm volatile("cp.async.bulk.tensor." #rank "d.global.shared::cta.bulk_group "              \
                     "[%1, {" coordinates "}], [%0];" ::"r"(kiln_shared_address(from)),            \
                     "l"(&map), "n"(0), __VA_ARGS__                                                \
                     : "memory");                                                                  \
    }
KILN_DEFINE_TMA_COPIES(2, "%3, %4", "r"(c[0]), "r"(c[1]))
KILN_DEFINE_TMA_COPIES(3, "%3, %4, %5", "r"(c[0]), "r"(c[1]), "r"(c[2]))
KILN_DEFINE_TMA_COPIES(4, "%3, %4, %5, %6", "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]))
KILN_DEFINE_TMA_COPIES(5, "%3, %4, %5, %6, %7", "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]),
                       "r"(c[4]))
/* The same for a run of an image's pixels, each moved by a tap (im2col). */
KILN_INLINE void kiln_tma_load_pixels(i32 to, const kiln_map &map, const i32 (&c)[4], u16 across,
                                      u16 down, i32 barrier) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(kiln_shared_address(to)),
        "l"(&map), "r"(kiln_shared_address(barrier)), "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]),
        "h"(across), "h"(down)
        : "memory");
}
KILN_INLINE void kiln_tma_stores_commit() { asm volatile("cp.async.bulk.commit_group;"); }
/* Waits until all but the latest of this thread's committed stores are done with shared memory. */
template <int pending> KILN_INLINE void kiln_tma_stores_wait() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

/* stmatrix: the reverse of kiln_load_matrices(). */
#define KILN_DEFINE_STORE_MATRICES(name, modifier)                                                 \
    KILN_INLINE void name(i32 row, u32x4 v) {                                                      \
        asm volatile("stmatrix.sync.aligned.m8n8.x4" modifier                                      \
                     ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(kiln_shared_address(row)),        \
                     "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)                                        \
                     : "memory");                                                                  \
    }
KILN_DEFINE_STORE_MATRICES(kiln_store_matrices, "")
KILN_DEFINE_STORE_MATRICES(kiln_store_matrices_transposed, ".trans")

KILN_INLINE void kiln_wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KILN_INLINE void kiln_wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;"); }
template <int pending> KILN_INLINE void kiln_wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}
/* Keeps the compiler from moving a use of the register across the wgmma step next to this. */
KILN_INLINE void kiln_fence_operand(f32 &value) { asm volatile("" : "+f"(value)::"memory"); }
KILN_INLINE void kiln_fence_operand(i32 &value) { asm volatile("" : "+r"(value)::"memory"); }
KILN_INLINE void kiln_fence_operand(u32 &value) { asm volatile("" : "+r"(value)::"memory"); }

/* Defines d[64, n] = a[64, k] * b[k, n] + (add ? d : 0), where k is 32 bytes. A thread holds parts
 * of two rows of d. `b` is a descriptor, and `a` a descriptor or a fragment. An operand is
 * `mn_major` if M or N is its contiguous axis. The last three arguments depend on n: two pieces of
 * the instruction's text, then KILN_SUMS(i) for every second element i of a row. */
#define KILN_SUMS(i) "+f"(upper[i]), "+f"(upper[i + 1]), "+f"(lower[i]), "+f"(lower[i + 1])
#define KILN_INTEGER_SUMS(i) "+r"(upper[i]), "+r"(upper[i + 1]), "+r"(lower[i]), "+r"(lower[i + 1])
#define KILN_WGMMA(n, type, add, operands, mn_major)                                               \
    "{ .reg .pred p; setp.ne.b32 p, " add                                                          \
    ", 0; wgmma.mma_async.sync.aligned.m64n" #n KILN_WGMMA_##type(operands ", p", mn_major) "; }"
#define KILN_WGMMA_f16(operands, mn_major) "k16.f32.f16.f16 " operands ", 1, 1" mn_major
#define KILN_WGMMA_bf16(operands, mn_major) "k16.f32.bf16.bf16 " operands ", 1, 1" mn_major
#define KILN_WGMMA_tf32(operands, mn_major) "k8.f32.tf32.tf32 " operands ", 1, 1"
#define KILN_WGMMA_f8e4m3(operands, mn_major) "k32.f32.e4m3.e4m3 " operands ", 1, 1"
#define KILN_WGMMA_f8e5m2(operands, mn_major) "k32.f32.e5m2.e5m2 " operands ", 1, 1"
#define KILN_WGMMA_i8(operands, mn_major) "k32.s32.s8.s8 " operands
#define KILN_WGMMA_u8(operands, mn_major) "k32.s32.u8.u8 " operands
#define KILN_DEFINE_WGMMA_SHARED(name, n, type, a_mn_major, b_mn_major, add_operand, operands,     \
                                 ...)                                                              \
    template <class Sum> KILN_INLINE void name(Sum *upper, Sum *lower, u64 a, u64 b, bool add) {   \
        asm volatile(KILN_WGMMA(n, type, add_operand, operands, ", " #a_mn_major ", " #b_mn_major) \
                     : __VA_ARGS__                                                                 \
                     : "r"((u32)add), "l"(b), "l"(a));                                             \
    }
#define KILN_DEFINE_WGMMA_FRAGMENT(name, n, type, a_mn_major, b_mn_major, add_operand, operands,   \
                                   ...)                                                            \
    template <class Sum> KILN_INLINE void name(Sum *upper, Sum *lower, u32x4 a, u64 b, bool add) { \
        asm volatile(KILN_WGMMA(n, type, add_operand, operands, ", " #b_mn_major)                  \
                     : __VA_ARGS__                                                                 \
                     : "r"((u32)add), "l"(b), "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w));             \
    }

#endif

/* wgmma's matrix descriptor of a tile that is swizzled in rows of 32, 64 or 128 bytes. Groups of 8
 * rows follow one another. In an MN-major tile, `panel_bytes` is the stride between panels along M
 * or N. Adding n / 16 to a descriptor advances it by n bytes. */
KILN_INLINE u64 kiln_descriptor(i32 tile, i32 row_bytes, i32 panel_bytes) {
    u32 swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
    u32 low = (kiln_shared_address(tile) & 0x3ffff) >> 4 | panel_bytes >> 4 << 16;
    return (u64)(swizzle << 30 | 8 * row_bytes >> 4) << 32 | low;
}

template <class Sum, int count> KILN_INLINE void kiln_fence_operands(Sum (&sums)[count]) {
    _Pragma("unroll") for (i32 i = 0; i < count; i++) kiln_fence_operand(sums[i]);
}
KILN_INLINE u32x4 kiln_fenced_fragment(u32x4 v) {
    kiln_fence_operand(v.x), kiln_fence_operand(v.y), kiln_fence_operand(v.z),
        kiln_fence_operand(v.w);
    return v;
}
/* Adds a part's two rows to those at `sums`, which are `width` apart. */
template <int count> KILN_INLINE void kiln_add_part(f32 *sums, i32 width, f32 (&part)[count]) {
    _Pragma("unroll") for (i32 i = 0; i < count; i++) {
        f32 &sum = sums[i / (count / 2) * width + i % (count / 2)];
        sum += part[i];
        kiln_fence_operand(sum); /* or the next part would need registers of its own */
    }
}

KILN_INLINE i32 kiln_warp() { return threadIdx.x / 32; }
KILN_INLINE void kiln_mbarrier_arrive_as_warp(i32 barrier) {
    kiln_sync_warp();
    if (threadIdx.x % 32 == 0) kiln_mbarrier_arrive(barrier);
}
KILN_INLINE void kiln_skip_stages(i32 &stage, i32 &parity, i64 count, u32 stages) {
    const u32 place = stage + (count > 0 ? (u32)count : 0u);
    stage = place % stages, parity ^= place / stages & 1;
}

/* A persistent block's instance. Waves go to and fro, which evens out the work if the longest
 * instances come first. */
KILN_INLINE u32 kiln_instance_in(u32 wave) {
    return wave * gridDim.x + (wave & 1 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
}
