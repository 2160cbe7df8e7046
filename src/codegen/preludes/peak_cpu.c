/* As many multiply-adds as a core can start. Given REAL, VECTOR_BYTES and CHAINS. */
#pragma GCC optimize("fp-contract=fast")
#pragma clang fp contract(fast)

typedef REAL vector __attribute__((vector_size(VECTOR_BYTES)));

void kiln_main(const unsigned long *words, const long *grid, long first, long end, void *scratch) {
    vector factor = (vector){0} + (REAL)1 / (REAL)(words[0] + 1), sums[CHAINS];
#pragma GCC unroll 32
    for (int i = 0; i < CHAINS; i++) sums[i] = factor + (REAL)i;
    for (unsigned long step = words[0] * (end - first); step > 0; step--) {
#pragma GCC unroll 32
        for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + factor;
    }
#pragma GCC unroll 32
    for (int i = 0; i < CHAINS; i++) ((vector *)scratch)[i] = sums[i];
}
