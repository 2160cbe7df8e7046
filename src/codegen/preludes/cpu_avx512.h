/* AVX-512: a mask is a set of bits, and fits vectors of every type. */
typedef u16 mask;
#define ALL_LANES ((mask)((1 << LANES) - 1))
INLINE u32 bits_of(mask m) { return m; }
INLINE int all(mask m) { return m == ALL_LANES; }
INLINE mask splat_mask(int condition) { return -condition & ALL_LANES; }
INLINE mask lanes_in(u32 bits) { return bits; }
INLINE mask first_lanes(i64 count) { return (1u << least(count, LANES)) - 1; }

/* Half of the lanes of `m`, interleaved with zeros: the mask of a load with a stride of 2. */
INLINE u32 interleave(u32 bits) {
    __asm__("pdep %1, %0, %0" : "+r"(bits) : "r"(0x55555555));
    return bits;
}
INLINE mask interleave_low(mask m) { return interleave(m) & ALL_LANES; }
INLINE mask interleave_high(mask m) { return interleave(m) >> LANES; }

#define COMPARE(name, T, instruction)                                                              \
    INLINE mask name##_##T(T##v a, T##v b) {                                                       \
        mask m;                                                                                    \
        __asm__(instruction ", %2, %1, %0" : "=Yk"(m) : "v"(a), "v"(b));                           \
        return m;                                                                                  \
    }
#define NATIVE_TYPE(T, compare, letter, bits)                                                      \
    COMPARE(eq, T, compare " $0")                                                                  \
    COMPARE(lt, T, compare " $1")                                                                  \
    COMPARE(le, T, compare " $2")                                                                  \
    COMPARE(ne, T, compare " $4")                                                                  \
    INLINE T##v select_##T(mask m, T##v a, T##v b) {                                               \
        T##v result;                                                                               \
        __asm__("vpblendm" letter " %1, %2, %0%{%3%}" : "=v"(result) : "v"(a), "v"(b), "Yk"(m));   \
        return result;                                                                             \
    }                                                                                              \
    INLINE T##v load_##T(T##v v, const T *p, mask m) {                                             \
        __asm__("vmovdqu" #bits " %1, %0%{%2%}" : "+v"(v) : "m"(AT(T, p)), "Yk"(m));               \
        return v;                                                                                  \
    }                                                                                              \
    INLINE void store_##T(T##v v, T *p, mask m) {                                                  \
        __asm__("vmovdqu" #bits " %1, %0%{%2%}" : "+m"(AT(T, p)) : "v"(v), "Yk"(m));               \
    }                                                                                              \
    GATHER_##bits(T, letter)
#define NATIVE_GATHER(T, letter, bytes)                                                            \
    INLINE T##v gather_##T(T##v v, const T *p, i32v offsets, mask m) {                             \
        __asm__("vpgatherd" letter " (%2,%3," #bytes "), %0%{%1%}"                                 \
                : "+&v"(v), "+Yk"(m)                                                               \
                : "r"(p), "v"(offsets)                                                             \
                : "memory");                                                                       \
        return v;                                                                                  \
    }
#define GATHER_8(T, letter) PORTABLE_GATHER(T)
#define GATHER_16(T, letter) PORTABLE_GATHER(T)
#define GATHER_32(T, letter) NATIVE_GATHER(T, letter, 4)
#define GATHER_64(T, letter) NATIVE_GATHER(T, letter, 8)

#undef RESIZE
#define RESIZE(To, From, x)                                                                        \
    CHOOSE(sizeof(To) == sizeof(From) || sizeof(To##v) > 64 || sizeof(From##v) > 64,               \
           STEPWISE(To, From, x),                                                                  \
           CHOOSE(sizeof(To) > sizeof(From), WIDEN(To, From, x),                                   \
                  X86_CONVERT("vpmov" LETTER_##From LETTER_##To, To##v, From##v, x)))
ALL_WORD_CONVERSIONS(WORD)
NATIVE_TYPE(i16, "vpcmpw", "w", 16)
NATIVE_TYPE(u16, "vpcmpuw", "w", 16)
NATIVE_TYPE(i32, "vpcmpd", "d", 32)
NATIVE_TYPE(u32, "vpcmpud", "d", 32)
NATIVE_TYPE(f32, "vcmpps", "d", 32)
#if WORD_BITS == 32
INLINE mask mask_of(words lanes) { return lt_i32(lanes, splat_i32(0)); }
INLINE words words_of(mask m) { return select_i32(m, splat_i32(-1), splat_i32(0)); }
NATIVE_TYPE(i8, "vpcmpb", "b", 8)
NATIVE_TYPE(u8, "vpcmpub", "b", 8)
PORTABLE_TYPE(i64, i64)
PORTABLE_TYPE(u64, i64)
PORTABLE_TYPE(f64, i64)
X86_FLOATS(f32, ps, 512, "vrndscale")
PORTABLE_FLOATS(f64, )
#else
NATIVE_TYPE(i64, "vpcmpq", "q", 64)
NATIVE_TYPE(u64, "vpcmpuq", "q", 64)
NATIVE_TYPE(f64, "vcmppd", "q", 64)
INLINE mask mask_of(words lanes) { return lt_i64(lanes, splat_i64(0)); }
INLINE words words_of(mask m) { return select_i64(m, splat_i64(-1), splat_i64(0)); }
PORTABLE_TYPE(i8, i8)
PORTABLE_TYPE(u8, i8)
X86_FLOATS(f32, ps, 256, "vrndscale")
X86_FLOATS(f64, pd, 512, "vrndscale")
#endif

#define HAS_SCALE
X86_BINARY(scale, f32, "vscalefps")
#if WORD_BITS == 64
X86_BINARY(scale, f64, "vscalefpd")
#endif
