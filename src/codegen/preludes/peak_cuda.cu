/* As many multiply-adds as a multiprocessor can start. Given CHAINS, and one of WGMMA or MMA (the
 * instruction, with TAIL for the operands that only some types have) or REAL. */

#if defined(WGMMA)

#define TEN(tens)                                                                                  \
    "d" #tens "0,d" #tens "1,d" #tens "2,d" #tens "3,d" #tens "4,d" #tens "5,d" #tens "6,d" #tens  \
    "7,d" #tens "8,d" #tens "9,"
#define SUMS "{" TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) "d60,d61,d62,d63}"
#define PRODUCT(add) WGMMA SUMS ", %1, %1, " add ", 1, 1" TAIL ";\n"
#define FOUR_PRODUCTS PRODUCT("yes") PRODUCT("yes") PRODUCT("yes") PRODUCT("yes")

extern "C" __global__ void kiln_main(unsigned long long steps, float *sink) {
    __shared__ __align__(1024) unsigned tile[4096];
    for (int i = threadIdx.x; i < 4096; i += blockDim.x) tile[i] = 0;
    __syncthreads();
    /* Rows of 128 bytes, swizzled, with 1024 bytes between groups of eight. */
    unsigned long long descriptor =
        __cvta_generic_to_shared(tile) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
    float sum;
    /* clang-format off */
    asm volatile("{ .reg .f32 d<64>; .reg .pred yes, no, more; .reg .u64 left;\n"
                 "setp.ne.u64 yes, %2, 0; setp.eq.u64 no, %2, 0; mov.u64 left, %2;\n"
                 "wgmma.fence.sync.aligned;\n"
                 PRODUCT("no")
                 "again:\n"
                 "wgmma.fence.sync.aligned;\n"
                 FOUR_PRODUCTS FOUR_PRODUCTS
                 "wgmma.commit_group.sync.aligned;\n"
                 "wgmma.wait_group.sync.aligned 0;\n"
                 "sub.u64 left, left, 1; setp.ne.u64 more, left, 0; @more bra.uni again;\n"
                 "mov.f32 %0, d0; }"
                 : "=f"(sum) : "l"(descriptor), "l"(steps) : "memory");
    /* clang-format on */
    if (sink) *sink = sum;
}

#elif defined(MMA)

extern "C" __global__ void kiln_main(unsigned long long steps, float *sink) {
    float sums[CHAINS][4] = {};
    for (unsigned long long step = 0; step < steps; step++) {
#pragma unroll
        for (int i = 0; i < CHAINS; i++)
            asm volatile(MMA "{%0,%1,%2,%3}, {%4,%4,%4,%4}, {%5,%5}, {%0,%1,%2,%3};"
                         : "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
                         : "r"(threadIdx.x), "r"(threadIdx.x + i));
    }
    for (int i = 0; sink && i < CHAINS; i++) sink[i] = sums[i][0];
}

#else

extern "C" __global__ void kiln_main(unsigned long long steps, REAL *sink) {
    REAL factor = (REAL)1 / (REAL)(steps + threadIdx.x + 1), sums[CHAINS];
    for (int i = 0; i < CHAINS; i++) sums[i] = factor + i;
#pragma unroll 32
    for (unsigned step = 0; step < (unsigned)steps; step++) {
#pragma unroll
        for (int i = 0; i < CHAINS; i++) sums[i] = fma(sums[i], factor, (REAL)0.5);
    }
    for (int i = 0; sink && i < CHAINS; i++) sink[i] = sums[i];
}

#endif
