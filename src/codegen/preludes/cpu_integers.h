/* The integer arithmetic that vector units lack. */

/* The same bits as half as many lanes of twice the width. */
typedef u16 u8_pairs __attribute__((vector_size(sizeof(u8v))));
typedef u32 u16_pairs __attribute__((vector_size(sizeof(u16v))));
typedef u64 u32_pairs __attribute__((vector_size(sizeof(u32v))));

INLINE u8v multiply_bytes(u8v a, u8v b) {
    u8_pairs x = (u8_pairs)a, y = (u8_pairs)b;
    return (u8v)((x * y & 0xff) | (x & 0xff00) * (y >> 8));
}

/* Bytes are shifted in pairs. */
#define SHIFT_RIGHT(U, x, count)                                                                   \
    __builtin_choose_expr(sizeof(U) == 1,                                                          \
                          (u8v)((u8_pairs)CONVERT(x, u8v) >> (count)) & (u8)(0xff >> (count) % 8), \
                          (x) >> (count))

/* The products of the low halves of the lanes. */
#define LOW_PRODUCTS(a, b, half) (((a) & (half)) * ((b) & (half)))
#define PRODUCTS_u8(a, b) LOW_PRODUCTS(a, b, 0xff)
#define PRODUCTS_u16(a, b) LOW_PRODUCTS(a, b, 0xffff)
#define X86_LOW_PRODUCTS(a, b)                                                                     \
    ({                                                                                             \
        __typeof__(a) products;                                                                    \
        __asm__("vpmuludq %2, %1, %0" : "=v"(products) : "v"(a), "v"(b));                          \
        products;                                                                                  \
    })
#if defined X86_BINARY && WORD_BITS >= 32
#define PRODUCTS_u32 X86_LOW_PRODUCTS
#else
#define PRODUCTS_u32(a, b) LOW_PRODUCTS(a, b, 0xffffffff)
#endif
#if defined X86_BINARY && WORD_BITS == 64
#define PRODUCTS_u64 X86_LOW_PRODUCTS
#else
#define PRODUCTS_u64(a, b) LOW_PRODUCTS(a, b, 0xffffffff)
#endif

/* The high half of each product with `factor`. */
#define MULTIPLY_HIGH(U, bits)                                                                     \
    INLINE U##v multiply_high_##U(U##v a, U factor) {                                              \
        U##_pairs x = (U##_pairs)a, y = (U##_pairs)splat_##U(factor);                              \
        return (U##v)(PRODUCTS_##U(x, y) >> bits | PRODUCTS_##U(x >> bits, y) >> bits << bits);    \
    }
MULTIPLY_HIGH(u8, 8)
MULTIPLY_HIGH(u32, 32)
#if defined X86_BINARY && WORD_BITS >= 16 && LANES >= 8
X86_BINARY(high_products, u16, "vpmulhuw")
#define multiply_high_u16(a, factor) high_products_u16(a, splat_u16(factor))
#else
MULTIPLY_HIGH(u16, 16)
#endif
INLINE u64v multiply_high_u64(u64v a, u64 factor) {
    u64v low = splat_u64(factor), high = splat_u64(factor >> 32);
    u64v first = PRODUCTS_u64(a >> 32, low) + (PRODUCTS_u64(a, low) >> 32);
    u64v second = PRODUCTS_u64(a, high) + (first & 0xffffffff);
    return PRODUCTS_u64(a >> 32, high) + (first >> 32) + (second >> 32);
}

/* Division by a divisor that is the same in every lane, as Granlund and Montgomery do it. Its
 * reciprocal is found once, outside the loops. A divisor of 0 gives 0. */
INLINE int bits_to_count(u64 size) { return size > 1 ? 64 - __builtin_clzll(size - 1) : 0; }
OUTLINE __attribute__((const)) u64 reciprocal_of(u64 size, int bits) {
    if (!size) return 0;
    u64 rest = (bits_to_count(size) < 64 ? 1ull << bits_to_count(size) : 0) - size, quotient = 0;
    if (bits < 64) return (rest << bits) / size + 1;
    /* Long division, since not every compiler has integers of 128 bits. */
    for (int bit = 0; bit < 64; bit++) {
        u64 fits = rest >= size - rest;
        rest += rest - (size & -fits);
        quotient += quotient + fits;
    }
    return quotient + 1;
}
#define QUOTIENTS(I, U)                                                                            \
    INLINE U##v quotient_##U(U##v a, U size, U reciprocal) {                                       \
        int shift = bits_to_count(size), first = shift > 0;                                        \
        U##v high = multiply_high_##U(a, reciprocal);                                              \
        return SHIFT_RIGHT(U, high + SHIFT_RIGHT(U, a - high, first), shift - first) &             \
               (U) - (size != 0);                                                                  \
    }                                                                                              \
    INLINE I##v quotient_##I(I##v a, I divisor, U reciprocal) {                                    \
        U##v sign = (U##v)(a < 0), flips = sign ^ (U) - (divisor < 0);                             \
        U##v size = quotient_##U(((U##v)a ^ sign) - sign, divisor < 0 ? -(U)divisor : (U)divisor,  \
                                 reciprocal);                                                      \
        return (I##v)((size ^ flips) - flips);                                                     \
    }
QUOTIENTS(i8, u8)
QUOTIENTS(i16, u16)
QUOTIENTS(i32, u32)
QUOTIENTS(i64, u64)

/* By squaring, for as long as any lane has bits left. U is the unsigned type of T's size. */
#define POWER(T, U, a, b)                                                                          \
    ({                                                                                             \
        U##v one = splat_##U(1), base = (U##v)a, left = (U##v)b, power = one;                      \
        mask is_negative = lt_##T(b, splat_##T(0));                                                \
        base = select_##U(is_negative & ne_##U(base, one) & ne_##U(base, -one), one - 1, base);    \
        left = select_##U(is_negative, 2 - (left & 1), left);                                      \
        for (; bits_of(ne_##U(left, one - 1)); left >>= 1, base *= base)                           \
            power *= select_##U(eq_##U(left & 1, one), base, one);                                 \
        (T##v) power;                                                                              \
    })
