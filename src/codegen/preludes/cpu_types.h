/* Types and scalar helpers. Every vector has LANES lanes, whatever its type, and a vector of
 * words fills a register. The lowering defines LANES, WORD_BITS and EACH(f, x), which lists
 * f(lane, x) for all lanes. */
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wpsabi"
#define INLINE static inline __attribute__((always_inline, unused))
#define OUTLINE static __attribute__((noinline, unused))

/* Scratch memory is reused for other types. Exported code turns off GCC's strict aliasing by a
 * pragma, but Clang has none. */
#ifdef __clang__
#define MAY_ALIAS __attribute__((may_alias))
#else
#define MAY_ALIAS
#endif

#define LANE_NUMBER(lane, x) lane
#define SAME(lane, x) x
#define TYPE(T, c_type)                                                                            \
    typedef c_type MAY_ALIAS T;                                                                    \
    typedef T T##v __attribute__((vector_size(LANES * sizeof(T))));                                \
    typedef T##v T##_unaligned __attribute__((aligned(1), may_alias));                             \
    INLINE T##v splat_##T(T x) { return (T##v){EACH(SAME, x)}; }
TYPE(i8, signed char)
TYPE(i16, short)
TYPE(i32, int)
TYPE(i64, long long)
TYPE(u8, unsigned char)
TYPE(u16, unsigned short)
TYPE(u32, unsigned)
TYPE(u64, unsigned long long)
TYPE(f32, float)
TYPE(f64, double)
#define JOIN_AS_IS(a, b) a##b
#define JOIN(a, b) JOIN_AS_IS(a, b)
#define WORD JOIN(i, WORD_BITS)
typedef JOIN(WORD, v) words;

#define AT(T, address) (*(T##_unaligned *)(address))
#define NUMBERS(T) ((T##v){EACH(LANE_NUMBER, 0)})
#define CONVERT __builtin_convertvector
#define BITCAST(To, From, x)                                                                       \
    ((union {                                                                                      \
         From from;                                                                                \
         To to;                                                                                    \
     }){x}                                                                                         \
         .to)
#define EACH_LANE(Vector, expression)                                                              \
    ({                                                                                             \
        Vector each = {0};                                                                         \
        for (int lane = 0; lane < LANES; lane++) each[lane] = expression;                          \
        each;                                                                                      \
    })

/* PERMUTE takes the listed lanes of `a` followed by `b`. In SHUFFLE, lane i takes source(i, x). */
#ifdef __clang__
#define PERMUTE __builtin_shufflevector
#else
#define LANE_LIST(v) __typeof__((v == v)[0]) __attribute__((vector_size(sizeof(v))))
#define PERMUTE(a, b, ...) __builtin_shuffle(a, b, (LANE_LIST(a)){__VA_ARGS__})
#endif
#define SHUFFLE(a, b, source, x) PERMUTE(a, b, EACH(source, x))
#define PARTNER(lane, distance) (lane ^ distance)
#define SWAP(v, distance) SHUFFLE(v, v, PARTNER, distance)
#define REVERSE(v) SWAP(v, (LANES - 1))
/* For a scan: in each block of twice `half` lanes, the upper half takes the last of the lower. */
#define LOWER_HALF(lane, half) (lane & half ? lane / half * half - 1 : LANES + lane)

/* One step of a transposition: rows swap the blocks that are off their diagonal. */
#define UPPER(lane, distance) (lane & distance ? LANES + lane - distance : lane) % (2 * LANES)
#define LOWER(lane, distance) (lane & distance ? LANES + lane : lane + distance) % (2 * LANES)
#define FOR_ROWS _Pragma("GCC unroll 32") for (int row = 0; row < LANES; row++)
#define EXCHANGE(T, distance)                                                                      \
    if (distance < LANES) FOR_ROWS if (!(row & distance)) {                                        \
            T##v upper = rows[row], lower = rows[row + distance];                                  \
            rows[row] = SHUFFLE(upper, lower, UPPER, distance);                                    \
            rows[row + distance] = SHUFFLE(upper, lower, LOWER, distance);                         \
        }
/* Rows of the square from `count` on are taken as zeros. */
#define TRANSPOSE(T)                                                                               \
    OUTLINE void transpose_##T(T *to, i64 stride, T##v *square, i64 count) {                       \
        for (; count < LANES; count++) square[count] = splat_##T(0);                               \
        T##v rows[LANES];                                                                          \
        FOR_ROWS rows[row] = square[row];                                                          \
        EXCHANGE(T, 1)                                                                             \
        EXCHANGE(T, 2)                                                                             \
        EXCHANGE(T, 4)                                                                             \
        EXCHANGE(T, 8) EXCHANGE(T, 16) FOR_ROWS AT(T, to + row * stride) = rows[row];              \
    }

INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }

/* The ids are counted, since dividing takes as long as a small instance. */
typedef struct program_ids {
    u64 x, y, z;
} program_ids;
#define FOR_INSTANCES(id, grid, first, end)                                                        \
    for (program_ids id = first < end ? (program_ids){first % grid[0], first / grid[0] % grid[1],  \
                                                      first / grid[0] / grid[1]}                   \
                                      : (program_ids){0};                                          \
         first < end; first++, next_ids(&id, grid))
INLINE void next_ids(program_ids *id, const i64 *grid) {
    if (++id->x < (u64)grid[0]) return;
    id->x = 0;
    if (++id->y < (u64)grid[1]) return;
    id->y = 0;
    id->z++;
}

INLINE int changes(i64 *last, i64 now) {
    i64 before = *last;
    *last = now;
    return before != now;
}

/* Adds lanes of work to the count since the last poll, and polls if one is due. */
#define STOPS_AFTER(lanes)                                                                         \
    (__builtin_expect((unpolled += lanes) >= 1 << 20, 0) &&                                        \
     (unpolled = 0, should_stop && should_stop()))

int fflush(void *);
#define PRINT(format, value) (__builtin_printf(format, value), fflush(0))

#define multiply_add_f32 fma_f32
#define multiply_add_f64 fma_f64
#define multiply_add_i32(a, b, c) (i32v)((u32v)a * (u32v)b + (u32v)c)
#define multiply_add_i64(a, b, c) (i64v)((u64v)a * (u64v)b + (u64v)c)

/* Between integer types. Compilers vectorise a conversion only between sizes that are close. */
#define STEPWISE(To, From, x)                                                                      \
    __builtin_choose_expr(sizeof(To) > 2 * sizeof(From) || sizeof(From) > 2 * sizeof(To),          \
                          CONVERT(CONVERT(x, BETWEEN(To, From)), To##v), CONVERT(x, To##v))
#define BETWEEN(A, B)                                                                              \
    __typeof__(__builtin_choose_expr(sizeof(A) + sizeof(B) < 8, (i16v){0}, (i32v){0}))
#define RESIZE STEPWISE
#define WORD_CONVERSIONS(I, W)                                                                     \
    INLINE words words_from_##I(I##v x) { return RESIZE(W, I, x); }                                \
    INLINE I##v I##_from_words(words x) { return RESIZE(I, W, x); }
#define ALL_WORD_CONVERSIONS(W)                                                                    \
    WORD_CONVERSIONS(i8, W)                                                                        \
    WORD_CONVERSIONS(i16, W) WORD_CONVERSIONS(i32, W) WORD_CONVERSIONS(i64, W)

/* The families of operations on a type T, in forms that need nothing of the instruction set. Its
 * prelude follows: that defines `mask`, and takes each family from here or supplies a faster one.
 * I is the signed integer of T's size. */
#define PORTABLE_COMPARE(name, T, I, operator)                                                     \
    INLINE mask name##_##T(T##v a, T##v b) { return mask_of(words_from_##I((I##v)(a operator b))); }
#define PORTABLE_COMPARES(T, I)                                                                    \
    PORTABLE_COMPARE(eq, T, I, ==)                                                                 \
    PORTABLE_COMPARE(ne, T, I, !=)                                                                 \
    PORTABLE_COMPARE(lt, T, I, <)                                                                  \
    PORTABLE_COMPARE(le, T, I, <=)
#define PORTABLE_TESTS(T, I)                                                                       \
    PORTABLE_COMPARES(T, I)                                                                        \
    INLINE T##v select_##T(mask m, T##v a, T##v b) {                                               \
        I##v chosen = I##_from_words(words_of(m));                                                 \
        return (T##v)((chosen & (I##v)a) | (~chosen & (I##v)b));                                   \
    }

#define FOR_LANES_OF(m)                                                                            \
    for (u32 left = bits_of(m), lane; left && (lane = __builtin_ctz(left), 1); left &= left - 1)
/* Masked loads and stores, which touch no memory in the other lanes. There a load keeps `v`. */
#define IS_LONG_PREFIX(m) (LANES > 8 && !(bits_of(m) & (bits_of(m) + 1)))
#define PREFIX_BYTES(m, T) (__builtin_ctz(~bits_of(m)) * sizeof(T))
#define PORTABLE_MOVES(T)                                                                          \
    OUTLINE T##v load_some_##T(T##v v, const T *p, mask m) {                                       \
        if (IS_LONG_PREFIX(m))                                                                     \
            __builtin_memcpy(&v, p, PREFIX_BYTES(m, T));                                           \
        else                                                                                       \
            FOR_LANES_OF(m) v[lane] = p[lane];                                                     \
        return v;                                                                                  \
    }                                                                                              \
    OUTLINE void store_some_##T(T##v v, T *p, mask m) {                                            \
        if (IS_LONG_PREFIX(m))                                                                     \
            __builtin_memcpy(p, &v, PREFIX_BYTES(m, T));                                           \
        else                                                                                       \
            FOR_LANES_OF(m) p[lane] = v[lane];                                                     \
    }                                                                                              \
    INLINE T##v load_##T(T##v v, const T *p, mask m) {                                             \
        if (__builtin_expect(all(m), 1)) return AT(T, p);                                          \
        return load_some_##T(v, p, m);                                                             \
    }                                                                                              \
    INLINE void store_##T(T##v v, T *p, mask m) {                                                  \
        if (__builtin_expect(all(m), 1))                                                           \
            AT(T, p) = v;                                                                          \
        else                                                                                       \
            store_some_##T(v, p, m);                                                               \
    }
#define GATHERED(lane, p) p[offsets[lane]]
#define PORTABLE_GATHER(T)                                                                         \
    OUTLINE T##v gather_some_##T(T##v v, const T *p, i32v offsets, mask m) {                       \
        FOR_LANES_OF(m) v[lane] = p[offsets[lane]];                                                \
        return v;                                                                                  \
    }                                                                                              \
    INLINE T##v gather_##T(T##v v, const T *p, i32v offsets, mask m) {                             \
        return __builtin_expect(all(m), 1) ? (T##v){EACH(GATHERED, p)}                             \
                                           : gather_some_##T(v, p, offsets, m);                    \
    }
#define PORTABLE_TYPE(T, I) PORTABLE_TESTS(T, I) PORTABLE_MOVES(T) PORTABLE_GATHER(T)

/* `greater` and `lesser` give b if either operand is NaN. */
#define PORTABLE_ORDER(T)                                                                          \
    INLINE T##v greater_##T(T##v a, T##v b) { return select_##T(lt_##T(b, a), a, b); }             \
    INLINE T##v lesser_##T(T##v a, T##v b) { return select_##T(lt_##T(a, b), a, b); }
#define PORTABLE_FUNCTION(name, T, suffix)                                                         \
    INLINE T##v name##_##T(T##v x) { return EACH_LANE(T##v, __builtin_##name##suffix(x[lane])); }
#if defined __FMA__ || defined HAS_FMA || defined __ARM_FEATURE_FMA
#define FUSES
#define FMA(suffix, a, b, c) __builtin_fma##suffix(a, b, c)
#define PORTABLE_FMA(T, suffix) EACH_LANE(T##v, FMA(suffix, a[lane], b[lane], c[lane]))
#else
#define FMA(suffix, a, b, c) (a * b + c)
#define PORTABLE_FMA(T, suffix) (a * b + c)
#endif
#define PORTABLE_FLOATS(T, suffix)                                                                 \
    PORTABLE_ORDER(T)                                                                              \
    PORTABLE_FUNCTION(sqrt, T, suffix)                                                             \
    PORTABLE_FUNCTION(floor, T, suffix)                                                            \
    PORTABLE_FUNCTION(ceil, T, suffix)                                                             \
    PORTABLE_FUNCTION(trunc, T, suffix)                                                            \
    PORTABLE_FUNCTION(rint, T, suffix)                                                             \
    INLINE T##v fma_##T(T##v a, T##v b, T##v c) { return PORTABLE_FMA(T, suffix); }
