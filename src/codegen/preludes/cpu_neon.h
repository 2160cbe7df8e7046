/* Floats on 64-bit ARM. */
#define NEON_UNARY(name, T, instruction, shape)                                                    \
    INLINE T##v name##_##T(T##v x) {                                                               \
        T##v result;                                                                               \
        __asm__(instruction " %0." shape ", %1." shape : "=w"(result) : "w"(x));                   \
        return result;                                                                             \
    }
#define NEON_FLOATS(T, shape)                                                                      \
    PORTABLE_ORDER(T)                                                                              \
    NEON_UNARY(sqrt, T, "fsqrt", shape)                                                            \
    NEON_UNARY(rint, T, "frintn", shape)                                                           \
    NEON_UNARY(floor, T, "frintm", shape)                                                          \
    NEON_UNARY(ceil, T, "frintp", shape)                                                           \
    NEON_UNARY(trunc, T, "frintz", shape)                                                          \
    INLINE T##v fma_##T(T##v a, T##v b, T##v c) {                                                  \
        __asm__("fmla %0." shape ", %1." shape ", %2." shape : "+w"(c) : "w"(a), "w"(b));          \
        return c;                                                                                  \
    }

#if WORD_BITS == 32
NEON_FLOATS(f32, "4s")
PORTABLE_FLOATS(f64, )
#define HAS_F16
INLINE f32v widen_f16(u16v x) {
    f32v result;
    __asm__("fcvtl %0.4s, %1.4h" : "=w"(result) : "w"(x));
    return result;
}
INLINE u16v narrow_f16(f32v x) {
    u16v result;
    __asm__("fcvtn %0.4h, %1.4s" : "=w"(result) : "w"(x));
    return result;
}
#elif WORD_BITS == 64
NEON_FLOATS(f32, "2s")
NEON_FLOATS(f64, "2d")
#else
PORTABLE_FLOATS(f32, f)
PORTABLE_FLOATS(f64, )
#endif
