/* AVX2, which has masked moves for words only. */
#define NATIVE_TYPE(T, I, kind)                                                                    \
    PORTABLE_TESTS(T, I)                                                                           \
    INLINE T##v load_##T(T##v v, const T *p, mask m) {                                             \
        words loaded;                                                                              \
        __asm__("vmaskmov" kind " %1, %2, %0" : "=x"(loaded) : "m"(AT(T, p)), "x"(m));             \
        return (T##v)(loaded | ((words)v & ~m));                                                   \
    }                                                                                              \
    /* A masked store is very slow on some of these processors. */                                 \
    INLINE void store_##T(T##v v, T *p, mask m) {                                                  \
        if (__builtin_expect(all(m), 1))                                                           \
            AT(T, p) = v;                                                                          \
        else                                                                                       \
            __asm__("vmaskmov" kind " %1, %2, %0" : "+m"(AT(T, p)) : "x"(v), "x"(m));              \
    }                                                                                              \
    INLINE T##v gather_##T(T##v v, const T *p, i32v offsets, mask m) {                             \
        __asm__("vgatherd" kind " %1, (%2,%3,%c4), %0"                                             \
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
NATIVE_TYPE(i32, i32, "ps")
NATIVE_TYPE(u32, i32, "ps")
NATIVE_TYPE(f32, i32, "ps")
PORTABLE_TYPE(i64, i64)
PORTABLE_TYPE(u64, i64)
PORTABLE_TYPE(f64, i64)
X86_FLOATS(f32, ps, 256, "vround")
PORTABLE_FLOATS(f64, )
#else
PORTABLE_TYPE(i32, i32)
PORTABLE_TYPE(u32, i32)
PORTABLE_TYPE(f32, i32)
NATIVE_TYPE(i64, i64, "pd")
NATIVE_TYPE(u64, i64, "pd")
NATIVE_TYPE(f64, i64, "pd")
X86_FLOATS(f32, ps, 128, "vround")
X86_FLOATS(f64, pd, 256, "vround")
#endif
