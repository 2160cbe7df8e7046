/* What a dot needs to pack and multiply narrow operands in words, beyond cpu_groups.h. */
#define multiply_add_swapped_quads(a, b, c) multiply_add_mixed_quads(b, a, c)
#if defined HAS_BF16 || defined CHECKS_FOR_BF16
INLINE f32v multiply_add_bf16_pairs(i32v a, i32v b, f32v c) {
#ifdef __aarch64__
    __asm__("bfdot %0.4s, %1.8h, %2.8h" : "+w"(c) : "w"(a), "w"(b));
#else
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
#endif
    return c;
}
#endif

#define VECTOR_BYTES (4 * LANES)
#define TOP_BITS splat_i32((i32)0x80808080)

/* Fewer bytes than a vector has, and then zeros. */
INLINE i32v load_bytes(const char *from, i64 count) {
    i32v v = {0};
#if LANES == 16
    __asm__("vmovdqu8 %1, %0%{%2%}" : "+v"(v) : "m"(AT(i32, from)), "Yk"((1ull << count) - 1));
#else
    __builtin_memcpy(&v, from, count);
#endif
    return v;
}

/* Pads to whole vectors. It may work in place. */
INLINE void copy_words(void *to, const void *from, i64 count, int flips) {
    i64 whole = count / VECTOR_BYTES * VECTOR_BYTES;
    i32v flip = flips ? TOP_BITS : splat_i32(0);
    for (i64 at = 0; at < whole && (flips || to != from); at += VECTOR_BYTES)
        AT(i32, (char *)to + at) = AT(i32, (const char *)from + at) ^ flip;
    if (whole < count)
        AT(i32, (char *)to + whole) = load_bytes((const char *)from + whole, count - whole) ^ flip;
}

INLINE void store_transposed(i32 *to, i64 stride, i32v *rows) {
    EXCHANGE(i32, 1)
    EXCHANGE(i32, 2)
    EXCHANGE(i32, 4) EXCHANGE(i32, 8) FOR_ROWS AT(i32, to + row * stride) = rows[row];
}

/* Lines of `count` bytes become the lanes of a panel, which is padded to whole squares. */
OUTLINE void transpose_words(i32 *panel, i64 width, const void **lines, i64 count) {
    for (i64 at = 0; at < count; at += VECTOR_BYTES, panel += LANES * width) {
        i32v rows[LANES], ragged[LANES];
        if (__builtin_expect(count - at >= VECTOR_BYTES, 1)) {
            FOR_ROWS rows[row] = AT(i32, (const char *)lines[row] + at);
        } else {
            for (int row = 0; row < LANES; row++)
                ragged[row] = load_bytes((const char *)lines[row] + at, count - at);
            FOR_ROWS rows[row] = ragged[row];
        }
        store_transposed(panel, width, rows);
    }
}

/* Minus what a row of flipped zeros would add to a vector of columns. */
#define UNDO_FLIP(name, panel, step, count)                                                        \
    ({                                                                                             \
        u32v total = {0};                                                                          \
        for (i64 word = 0; word < count; word++)                                                   \
            total -=                                                                               \
                (u32v)multiply_add_##name(TOP_BITS, AT(i32, panel + word * step), splat_i32(0));   \
        (i32v) total;                                                                              \
    })
