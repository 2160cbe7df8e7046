/* Conversions between float32 and the half types, which are held as their bits. */
INLINE f32v widen_bf16(u16v x) { return (f32v)(CONVERT(x, u32v) << 16); }
INLINE u16v narrow_bf16(f32v x) {
    u32v bits = (u32v)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return CONVERT(select_u32(ne_f32(x, x), bits | 0x400000, rounded) >> 16, u16v);
}

#ifndef HAS_F16
INLINE f32v widen_f16(u16v x) {
    u32v bits = CONVERT(x, u32v), magnitude = (bits & 0x7fff) << 13;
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
    return CONVERT(result | ((u32v)x >> 16 & 0x8000), u16v);
}
#endif
