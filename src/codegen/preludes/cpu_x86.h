/* What AVX2 and AVX-512 share. Assembly is spelled alike for every compiler and register width,
 * which builtins are not, and costs none of the time that <immintrin.h> takes to parse. */
#define X86_FROM_TO(name, To, From, instruction)                                                   \
    INLINE To name(From x) {                                                                       \
        To result;                                                                                 \
        __asm__(instruction " %1, %0" : "=v"(result) : "v"(x));                                    \
        return result;                                                                             \
    }
#define X86_UNARY(name, T, instruction) X86_FROM_TO(name##_##T, T##v, T##v, instruction)
#define X86_BINARY(name, T, instruction)                                                           \
    INLINE T##v name##_##T(T##v a, T##v b) {                                                       \
        T##v result;                                                                               \
        __asm__(instruction " %2, %1, %0" : "=v"(result) : "v"(a), "v"(b));                        \
        return result;                                                                             \
    }

/* The compiler has to see an FMA, to choose which operand it overwrites. */
#define X86_FMA_128(kind) __builtin_ia32_vfmadd##kind(a, b, c)
#define X86_FMA_256(kind) __builtin_ia32_vfmadd##kind##256(a, b, c)
#define X86_FMA_512(kind) __builtin_ia32_vfmadd##kind##512_mask(a, b, c, -1, 4)
#if __has_builtin(__builtin_elementwise_fma)
#define X86_FMA(kind, bits) __builtin_elementwise_fma(a, b, c)
#else
#define X86_FMA(kind, bits) X86_FMA_##bits(kind)
#endif

#define X86_FLOATS(T, kind, bits, round)                                                           \
    X86_BINARY(greater, T, "vmax" #kind)                                                           \
    X86_BINARY(lesser, T, "vmin" #kind)                                                            \
    X86_UNARY(sqrt, T, "vsqrt" #kind)                                                              \
    X86_UNARY(rint, T, round #kind " $8,")                                                         \
    X86_UNARY(floor, T, round #kind " $9,")                                                        \
    X86_UNARY(ceil, T, round #kind " $10,")                                                        \
    X86_UNARY(trunc, T, round #kind " $11,")                                                       \
    INLINE T##v fma_##T(T##v a, T##v b, T##v c) { return X86_FMA(kind, bits); }

/* A masked store that is non-temporal if the vector is whole and aligned, so its cache line is not
 * read first. Such stores are ordered only by a fence. */
#define STREAM(T, x, p, m)                                                                         \
    if (all(m) && (u64)(p) % sizeof(T##v) == 0)                                                    \
        __asm__("vmovntdq %1, %0" : "=m"(AT(T, p)) : "v"(x));                                      \
    else                                                                                           \
        store_##T(x, p, m)
#define FINISH_STREAMS() __asm__ volatile("sfence" ::: "memory")

/* A type of V's size that assembly can take in a vector register. It is never wider than one,
 * since Clang checks assembly even in a branch that is not chosen. */
typedef u8 xmm __attribute__((vector_size(16)));
typedef u8 ymm __attribute__((vector_size(32)));
typedef words widest;
#define BY_SIZE(V, size, then, otherwise) __builtin_choose_expr(sizeof(V) == size, then, otherwise)
#define HOLDER(V)                                                                                  \
    __typeof__(BY_SIZE(                                                                            \
        V, 4, 0.f,                                                                                 \
        BY_SIZE(V, 8, 0., BY_SIZE(V, 16, (xmm){0}, BY_SIZE(V, 32, (ymm){0}, (widest){0})))))
#define HELD(V, x) BITCAST(HOLDER(V), V, x)
#define X86_CONVERT(instruction, To, From, x)                                                      \
    ({                                                                                             \
        HOLDER(To) converted;                                                                      \
        __asm__(instruction " %1, %0" : "=v"(converted) : "v"(HELD(From, x)));                     \
        BITCAST(To, HOLDER(To), converted);                                                        \
    })

/* How each integer type is named in an instruction, and how it is widened. */
#define LETTER_i8 "b"
#define LETTER_i16 "w"
#define LETTER_i32 "d"
#define LETTER_i64 "q"
#define LETTER_u8 "b"
#define LETTER_u16 "w"
#define LETTER_u32 "d"
#define LETTER_u64 "q"
#define IS_SIGNED(T) ((T)-1 < 1)
#define CHOOSE __builtin_choose_expr
#define WIDEN(To, From, x)                                                                         \
    CHOOSE(IS_SIGNED(From), X86_CONVERT("vpmovsx" LETTER_##From LETTER_##To, To##v, From##v, x),   \
           X86_CONVERT("vpmovzx" LETTER_##From LETTER_##To, To##v, From##v, x))

#if WORD_BITS >= 32
#define HAS_F16
#if LANES == 4
INLINE f32v widen_f16(u16v x) { return X86_CONVERT("vcvtph2ps", f32v, u16v, x); }
INLINE u16v narrow_f16(f32v x) { return X86_CONVERT("vcvtps2ph $0,", u16v, f32v, x); }
#else
X86_FROM_TO(widen_f16, f32v, u16v, "vcvtph2ps")
X86_FROM_TO(narrow_f16, u16v, f32v, "vcvtps2ph $0,")
#endif
#endif
