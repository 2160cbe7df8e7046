/* AVX2, which has masked moves for words only. */

/* Each half of a register shuffles the low bytes of its elements into their places. */
#define NARROWED(i) ((i) % 16 / kept == (i) / 16 ? (i) % kept / to * from + (i) % to : 128)
#define FOUR_NARROWED(i) NARROWED(i), NARROWED(i + 1), NARROWED(i + 2), NARROWED(i + 3)
INLINE ymm narrowing_order(int to, int from) {
    int kept = 16 / from * to;
    return (ymm){FOUR_NARROWED(0),
                 FOUR_NARROWED(4),
                 128,
                 128,
                 128,
                 128,
                 128,
                 128,
                 128,
                 128,
                 FOUR_NARROWED(16),
                 FOUR_NARROWED(20),
                 FOUR_NARROWED(24),
                 FOUR_NARROWED(28)};
}
#define NARROW(To, From, x)                                                                        \
    ({                                                                                             \
        HOLDER(To##v) narrowed;                                                                    \
        ymm order = narrowing_order(sizeof(To), sizeof(From)), halves;                             \
        __asm__("vpshufb %2, %t1, %0" : "=x"(halves) : "x"(HELD(From##v, x)), "xm"(order));        \
        __asm__("vextracti128 $1, %1, %x0; vpor %x1, %x0, %x0" : "=&x"(narrowed) : "x"(halves));   \
        BITCAST(To##v, HOLDER(To##v), narrowed);                                                   \
    })
#undef RESIZE
#define RESIZE(To, From, x)                                                                        \
    CHOOSE(sizeof(To) == sizeof(From) || sizeof(To##v) > 32 || sizeof(From##v) > 32,               \
           STEPWISE(To, From, x),                                                                  \
           CHOOSE(sizeof(To) > sizeof(From), WIDEN(To, From, x), NARROW(To, From, x)))
ALL_WORD_CONVERSIONS(WORD)

/* The lesser or the greater, of integers that fit a register. */
#define X86_EXTREME(instruction, T, a, b)                                                          \
    ({                                                                                             \
        HOLDER(T##v) extreme;                                                                      \
        __asm__(instruction LETTER_##T " %2, %1, %0"                                               \
                : "=x"(extreme)                                                                    \
                : "x"(HELD(T##v, a)), "x"(HELD(T##v, b)));                                         \
        BITCAST(T##v, HOLDER(T##v), extreme);                                                      \
    })

/* AVX2 has no conversions of 64-bit integers. These take each half of one through the low bits of a
 * float64. The second is for a number that is in range. */
#define F64_FROM_64_BITS(x, is_signed)                                                             \
    (((f64v)((u64v)(x) >> 32 ^ (0x45300000ull << 32 | (u64)is_signed << 31)) -                     \
      (0x1p84 + is_signed * 0x1p63 + 0x1p52)) +                                                    \
     (f64v)(((u64v)(x)&0xffffffff) | 0x43300000ull << 32))
#define F64_TO_64_BITS(x)                                                                          \
    ({                                                                                             \
        f64v whole = trunc_f64(x), high = floor_f64(whole * 0x1p-32);                              \
        ((u64v)(high + 0x1.8p52) << 32) | ((u64v)(whole - high * 0x1p32 + 0x1p52) & 0xffffffff);   \
    })

#define NATIVE_TYPE(T, I, kind, Float)                                                             \
    PORTABLE_COMPARES(T, I)                                                                        \
    INLINE T##v select_##T(mask m, T##v a, T##v b) {                                               \
        return (T##v)__builtin_ia32_blendv##kind##256((Float)b, (Float)a, (Float)m);               \
    }                                                                                              \
    INLINE T##v load_##T(T##v v, const T *p, mask m) {                                             \
        words loaded;                                                                              \
        __asm__("vmaskmov" #kind " %1, %2, %0" : "=x"(loaded) : "m"(AT(T, p)), "x"(m));            \
        return (T##v)(loaded | ((words)v & ~m));                                                   \
    }                                                                                              \
    /* A masked store is very slow on some of these processors. */                                 \
    INLINE void store_##T(T##v v, T *p, mask m) {                                                  \
        if (__builtin_expect(all(m), 1))                                                           \
            AT(T, p) = v;                                                                          \
        else                                                                                       \
            __asm__("vmaskmov" #kind " %1, %2, %0" : "+m"(AT(T, p)) : "x"(v), "x"(m));             \
    }                                                                                              \
    INLINE T##v gather_##T(T##v v, const T *p, i32v offsets, mask m) {                             \
        __asm__("vgatherd" #kind " %1, (%2,%3,%c4), %0"                                            \
                : "+&x"(v), "+&x"(m)                                                               \
                : "r"(p), "x"(offsets), "i"(WORD_BITS / 8)                                         \
                : "memory");                                                                       \
        return v;                                                                                  \
    }

PORTABLE_TYPE(i8, i8)
PORTABLE_TYPE(u8, i8)
PORTABLE_TYPE(i16, i16)
PORTABLE_TYPE(u16, i16)
#if WORD_BITS == 32
NATIVE_TYPE(i32, i32, ps, f32v)
NATIVE_TYPE(u32, i32, ps, f32v)
NATIVE_TYPE(f32, i32, ps, f32v)
X86_FLOATS(f32, ps, 256, "vround")
#else
PORTABLE_TYPE(i32, i32)
PORTABLE_TYPE(u32, i32)
PORTABLE_TYPE(f32, i32)
#endif
#if WORD_BITS == 64
NATIVE_TYPE(i64, i64, pd, f64v)
NATIVE_TYPE(u64, i64, pd, f64v)
NATIVE_TYPE(f64, i64, pd, f64v)
X86_FLOATS(f32, ps, 128, "vround")
X86_FLOATS(f64, pd, 256, "vround")
#else
PORTABLE_TYPE(i64, i64)
PORTABLE_TYPE(u64, i64)
PORTABLE_TYPE(f64, i64)
PORTABLE_FLOATS(f64, )
#endif
#if WORD_BITS < 32
PORTABLE_FLOATS(f32, f)
#endif
