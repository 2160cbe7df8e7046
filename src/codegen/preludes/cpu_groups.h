/* Products of narrow integers. A word holds a group that is consecutive along K, and one
 * instruction adds the dot product of two groups to an accumulator. All of these wrap. */
#ifdef __aarch64__
#define GROUP_PRODUCT(name, instruction)                                                           \
    INLINE i32v multiply_add_##name(i32v a, i32v b, i32v c) {                                      \
        __asm__(instruction " %0.4s, %1.16b, %2.16b" : "+w"(c) : "w"(a), "w"(b));                  \
        return c;                                                                                  \
    }
GROUP_PRODUCT(signed_quads, "sdot")
GROUP_PRODUCT(unsigned_quads, "udot")
#else
X86_BINARY(multiply_pairs, i32, "vpmaddwd")
#define multiply_add_pairs(a, b, c) (i32v)((u32v)multiply_pairs_i32(a, b) + (u32v)c)
INLINE i32v multiply_add_vnni_pairs(i32v a, i32v b, i32v c) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
}
#endif

/* Interleaves each `group` rows of a panel into one. Rows past `k_size` count as zeros, so it does
 * not matter what the other operand holds there. */
INLINE void group_rows(i32 *panel, i64 width, i64 k_size, int group) {
    int bits = 32 / group;
    for (i64 k = 0; k < k_size; k += group)
        for (i64 at = 0; at < width; at += LANES) {
            u32v grouped = {0};
            for (int i = 0; i < group && k + i < k_size; i++)
                grouped |= (AT(u32, panel + (k + i) * width + at) & ((1u << bits) - 1)) << bits * i;
            AT(u32, panel + k / group * width + at) = grouped;
        }
}
