/* Conversions between float32 and the narrower floats, which are held as their bits. */

/* Rounds to odd at 14 bits, so that rounding again to a narrow float is as good as rounding once.
 */
INLINE f32v narrow_to_odd(f64v x) {
    const u64 dropped = (1ull << 39) - 1;
    return CONVERT((f64v)(((u64v)x | (((u64v)x & dropped) + dropped)) & ~dropped), f32v);
}

INLINE f32v widen_bf16(u16v x) { return (f32v)(RESIZE(u32, u16, x) << 16); }
INLINE u16v narrow_bf16(f32v x) {
#if defined HAS_BF16 && LANES == 16 && WORD_BITS == 32
    /* The instruction would flush subnormals. */
    mask subnormals;
    __asm__("vfpclassps $0x20, %1, %0" : "=Yk"(subnormals) : "v"(x));
    u16v result;
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(result) : "v"(x));
    if (__builtin_expect(!subnormals, 1)) return result;
#endif
    u32v bits = (u32v)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    rounded = select_u32(ne_f32(x, x), bits | 0x400000, rounded) >> 16;
    return RESIZE(u16, u32, rounded);
}

/* Words of two bfloat16 for a product, which would flush their subnormals anyway. */
INLINE u32v narrow_bf16_pairs(f32v low, f32v high) {
#if defined HAS_BF16 && LANES == 16 && WORD_BITS == 32
#define PAIR_SOURCES(lane, x) (lane | (lane + LANES) << 16)
    u32v halves, words;
    __asm__("vcvtne2ps2bf16 %2, %1, %0" : "=v"(halves) : "v"(high), "v"(low));
    __asm__("vpermw %2, %1, %0" : "=v"(words) : "v"((u32v){EACH(PAIR_SOURCES, 0)}), "v"(halves));
    return words;
#else
    return RESIZE(u32, u16, narrow_bf16(low)) | RESIZE(u32, u16, narrow_bf16(high)) << 16;
#endif
}

#ifndef HAS_F16
INLINE f32v widen_f16(u16v x) {
    u32v bits = RESIZE(u32, u16, x), magnitude = (bits & 0x7fff) << 13;
    u32v finite = (u32v)((f32v)magnitude * 0x1p112f);
    mask is_finite = lt_u32(magnitude, splat_u32(0x7c00 << 13));
    return (f32v)(select_u32(is_finite, finite, magnitude | 0x7f800000) | (bits & 0x8000) << 16);
}
INLINE u16v narrow_f16(f32v x) {
    u32v magnitude = (u32v)x & 0x7fffffff;
    u32v result = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* One ulp of 0.5 is the smallest float16, so adding 0.5 does the rounding. */
    u32v denormal = (u32v)((f32v)magnitude + 0.5f) - 0x3f000000;
    result = select_u32(lt_f32((f32v)magnitude, splat_f32(0x1p-14f)), denormal, result);
    result = select_u32(lt_f32((f32v)magnitude, splat_f32(0x1p16f)), result, splat_u32(0x7c00));
    result = select_u32(ne_f32(x, x), splat_u32(0x7e00), result);
    return RESIZE(u16, u32, result | ((u32v)x >> 16 & 0x8000));
}
#endif

/* A float8 is a float16 with a shorter significand, and for e4m3 a bias that is lower by 8. */
INLINE f32v widen_f8e5m2(u8v x) { return widen_f16(RESIZE(u16, u8, x) << 8); }
INLINE f32v widen_f8e4m3(u8v x) {
    u16v bits = RESIZE(u16, u8, x), magnitude = (bits & 0x7f) << 7;
    u16v is_nan = (magnitude + 0x80) & 0x4000;
    return widen_f16(magnitude | is_nan | (bits & 0x80) << 8) * 256;
}

INLINE u8v narrow_float8(f32v x, int mantissa, int bias, f32 largest) {
    int dropped = 23 - mantissa;
    f32v magnitude = lesser_f32((f32v)((u32v)x & 0x7fffffff), splat_f32(largest));
    u32v bits = (u32v)magnitude - ((127 - bias) << 23);
    u32v result = (bits + ((1 << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped;
    /* One ulp of this is the smallest float8, so adding it does the rounding. */
    u32v rounder = splat_u32((128 - bias + dropped) << 23);
    mask is_denormal = lt_i32((i32v)bits, splat_i32(1 << 23));
    result = select_u32(is_denormal, (u32v)(magnitude + (f32v)rounder) - rounder, result);
    result = select_u32(ne_f32(x, x), splat_u32(0x7f), result) | ((u32v)x >> 24 & 0x80);
    return RESIZE(u8, u32, result);
}
INLINE u8v narrow_f8e4m3(f32v x) { return narrow_float8(x, 3, 7, 448); }
INLINE u8v narrow_f8e5m2(f32v x) { return narrow_float8(x, 2, 15, 65536); }
