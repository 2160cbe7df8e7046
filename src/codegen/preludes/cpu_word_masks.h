/* Masks for instruction sets without mask registers: each lane is a word of ones or of zeros. */
typedef words mask;
#define ALL_LANES ((mask){EACH(SAME, -1)})
INLINE mask mask_of(words lanes) { return lanes; }
INLINE words words_of(mask m) { return m; }
INLINE mask splat_mask(int condition) { return (mask){EACH(SAME, -condition)}; }
#define IS_IN(lane, bits) -(i32)(bits >> lane & 1)
INLINE mask lanes_in(u32 bits) { return (mask){EACH(IS_IN, bits)}; }
INLINE mask first_lanes(i64 count) {
    return (mask){EACH(LANE_NUMBER, 0)} <
           (mask){EACH(SAME, (WORD)(WORD_BITS < 32 ? least(count, LANES) : count))};
}

/* Half of the lanes of `m`, interleaved with zeros: the mask of a load with a stride of 2. */
#define INTERLEAVE(lane, half) (lane % 2 ? LANES : (half * LANES + lane) / 2)
INLINE mask interleave_low(mask m) { return SHUFFLE(m, (m ^ m), INTERLEAVE, 0); }
INLINE mask interleave_high(mask m) { return SHUFFLE(m, (m ^ m), INTERLEAVE, 1); }

#if LANES * WORD_BITS == 256
INLINE u32 bits_of(mask m) {
    u32 bits;
#if WORD_BITS == 32
    __asm__("vmovmskps %1, %0" : "=r"(bits) : "x"(m));
#elif WORD_BITS == 64
    __asm__("vmovmskpd %1, %0" : "=r"(bits) : "x"(m));
#elif WORD_BITS == 8
    __asm__("vpmovmskb %1, %0" : "=r"(bits) : "x"(m));
#else
    __asm__("vpacksswb %1, %1, %1; vpermq $8, %1, %1; vpmovmskb %x1, %0" : "=r"(bits), "+x"(m));
#endif
    return bits;
}
INLINE int all(mask m) { return bits_of(m) == (1ull << LANES) - 1; }
#else
INLINE u32 bits_of(mask m) {
    u32 bits = 0;
    for (int lane = 0; lane < LANES; lane++) bits |= (u32)m[lane] & 1u << lane;
    return bits;
}
INLINE int all(mask m) {
    typedef i64 pair __attribute__((vector_size(16)));
    return (((pair)m)[0] & ((pair)m)[1]) == -1;
}
#endif
