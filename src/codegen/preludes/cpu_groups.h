/* Products of narrow integers. A word holds a group that is consecutive along K, and one
 * instruction adds the dot product of two groups to an accumulator. All of these wrap. In mixed
 * quads and byte pairs, the first operand is unsigned and the second signed. Byte pairs give two
 * sums of 16 bits in each word, which must not overflow. */
typedef u8 bytes __attribute__((vector_size(sizeof(u32v))));
#ifdef X86_BINARY
#if LANES * WORD_BITS == 512
#define VNNI(instruction) instruction
#else
#define VNNI(instruction) "%{vex%} " instruction
#endif
#define GROUP_PRODUCT(name, instruction)                                                           \
    INLINE i32v multiply_add_##name(i32v a, i32v b, i32v c) {                                      \
        __asm__(VNNI(instruction) " %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));                       \
        return c;                                                                                  \
    }
GROUP_PRODUCT(vnni_pairs, "vpdpwssd")
GROUP_PRODUCT(mixed_quads, "vpdpbusd")
X86_BINARY(multiply_pairs, i32, "vpmaddwd")
X86_BINARY(multiply_byte_pairs, i32, "vpmaddubsw")
/* In assembly, or the compiler would put off all the additions of a chain to its end. */
X86_BINARY(add_pairs, i32, "vpaddw")
X86_BINARY(shuffle_bytes, u32, "vpshufb")
#define multiply_pairs multiply_pairs_i32
#define multiply_byte_pairs multiply_byte_pairs_i32
#define add_pairs add_pairs_i32
#define TABLE_WORD(lane, x) (u32)((lane & 2 ? high : low) >> lane % 2 * 32)
INLINE u32v look_up_bytes(u64 low, u64 high, u32v indices) {
    return shuffle_bytes_u32((u32v){EACH(TABLE_WORD, 0)}, indices);
}
#else
typedef i16 pairs __attribute__((vector_size(sizeof(u32v))));
typedef u16 unsigned_pairs __attribute__((vector_size(sizeof(u32v))));
#define LOW_HALVES(x) ((i32v)((u32v)x << 16) >> 16)
#define multiply_pairs(a, b) (LOW_HALVES(a) * LOW_HALVES(b) + (a >> 16) * (b >> 16))
#define add_pairs(a, b) (i32v)((pairs)a + (pairs)b)
INLINE i32v multiply_byte_pairs(i32v a, i32v b) {
    pairs low = ((pairs)a & 255) * ((pairs)((unsigned_pairs)b << 8) >> 8);
    return (i32v)(low + (pairs)((unsigned_pairs)a >> 8) * ((pairs)b >> 8));
}
INLINE u32v look_up_bytes(u64 low, u64 high, u32v indices) {
    typedef u64 __attribute__((vector_size(16))) halves;
    typedef u8 __attribute__((vector_size(16))) entries;
    entries table = (entries)(halves){low, high};
    bytes found = (bytes)indices;
#if defined __aarch64__ && WORD_BITS == 32
    __asm__("tbl %0.16b, {%1.16b}, %0.16b" : "+w"(found) : "w"(table));
#else
    for (unsigned i = 0; i < sizeof found; i++) found[i] = table[found[i] & 15];
#endif
    return (u32v)found;
}
#endif
#define multiply_add_pairs(a, b, c) (i32v)((u32v)multiply_pairs(a, b) + (u32v)c)
#define multiply_add_byte_pairs(a, b, c) add_pairs(multiply_byte_pairs(a, b), c)

#ifdef __aarch64__
#define GROUP_PRODUCT(name, instruction)                                                           \
    INLINE i32v multiply_add_##name(i32v a, i32v b, i32v c) {                                      \
        __asm__(instruction " %0.4s, %1.16b, %2.16b" : "+w"(c) : "w"(a), "w"(b));                  \
        return c;                                                                                  \
    }
GROUP_PRODUCT(signed_quads, "sdot")
GROUP_PRODUCT(unsigned_quads, "udot")
#endif
