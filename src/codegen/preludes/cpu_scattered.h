/* Loads and stores whose lanes are not simply consecutive. The lowering says SCATTERED(T) for
 * each type that needs them. */

/* A vector of offsets, as a few runs in each of which a lane is `step` past the one before. */
enum { MOST_RUNS = 4 };
typedef struct runs {
    int is_consecutive, step, count; /* the count is 0 if there are too many */
    i32 start[MOST_RUNS];            /* where lane 0 would be */
    mask lanes[MOST_RUNS];
} runs;

INLINE int split_into_runs(runs *found, i32v offsets, mask left, int step, int limit) {
    i32v starts = (i32v)((u32v)offsets - NUMBERS(u32) * (u32)step);
    int count = 0;
    for (; bits_of(left); count++) {
        if (count == limit) return 0;
        found->start[count] = starts[__builtin_ctz(bits_of(left))];
        found->lanes[count] = left & eq_i32(starts, splat_i32(found->start[count]));
        left ^= found->lanes[count];
    }
    found->step = step;
    return found->count = count;
}

/* Searching for several runs pays only if the offsets are used more than once. */
INLINE runs find_runs(i32v offsets, mask live, int search) {
    runs found;
    mask apart = ne_u32((u32v)offsets - NUMBERS(u32), splat_u32(offsets[0]));
    found.is_consecutive = !bits_of(apart & live);
    found.count = 0;
    found.start[0] = offsets[0];
    if (search && !found.is_consecutive &&
        !split_into_runs(&found, offsets, live, 1, LANES > 8 ? MOST_RUNS : 2))
        split_into_runs(&found, offsets, live, 2, 2);
    return found;
}

/* Offsets of 64 bits relative to the first, and the mask of those that then overflow 32 bits. */
#define FROM_FIRST(offsets) CONVERT((u64v)offsets - (u64)offsets[0], i32v)
#define FAR_FROM_FIRST(offsets)                                                                    \
    ne_i32(CONVERT(((u64v)offsets - (u64)offsets[0] + 0x80000000ull) >> 32, i32v), splat_i32(0))

#define EVEN(lane, x) (2 * lane)
#define EVEN_THEN_ODD(lane, x) (2 * lane + (2 * lane >= LANES))
#define IN_TURN(lane, half) (lane + half * LANES) / 2 + lane % 2 * LANES
#define SCATTERED(T)                                                                               \
    INLINE T##v load_reversed_##T(T##v v, const T *p, mask m) {                                    \
        if (all(m)) return REVERSE(AT(T, p - (LANES - 1)));                                        \
        words lanes = words_of(m);                                                                 \
        v = load_##T(REVERSE(v), p - (LANES - 1), mask_of(REVERSE(lanes)));                        \
        return REVERSE(v);                                                                         \
    }                                                                                              \
    INLINE T##v load_even_##T(T##v v, const T *p, mask m) {                                        \
        /* The second vector starts one early, so that it ends at the last element. */             \
        if (all(m)) return SHUFFLE(AT(T, p), AT(T, p + LANES - 1), EVEN_THEN_ODD, 0);              \
        T##v low = load_##T(splat_##T(0), p, interleave_low(m));                                   \
        T##v high = load_##T(splat_##T(0), p + LANES, interleave_high(m));                         \
        return select_##T(m, SHUFFLE(low, high, EVEN, 0), v);                                      \
    }                                                                                              \
    INLINE T##v load_runs_##T(T##v v, const T *p, i32v offsets, const runs *r, mask m) {           \
        if (r->is_consecutive) return load_##T(v, p + r->start[0], m);                             \
        if (!r->count) return gather_##T(v, p, offsets, m);                                        \
        for (int i = 0; i < r->count; i++)                                                         \
            v = r->step == 1 ? load_##T(v, p + r->start[i], m & r->lanes[i])                       \
                             : load_even_##T(v, p + r->start[i], m & r->lanes[i]);                 \
        return v;                                                                                  \
    }                                                                                              \
    OUTLINE void scatter_##T(T##v v, T *p, i32v offsets, mask m) {                                 \
        if (all(m))                                                                                \
            FOR_ROWS p[offsets[row]] = v[row];                                                     \
        else                                                                                       \
            FOR_LANES_OF(m) p[offsets[lane]] = v[lane];                                            \
    }                                                                                              \
    INLINE void store_pair_##T(T##v a, T *p, mask m, T##v b, T *q, mask n) {                       \
        if (__builtin_expect(all(m & n) && (q == p + 1 || p == q + 1), 1)) {                       \
            T##v first = p < q ? a : b, second = p < q ? b : a;                                    \
            AT(T, p < q ? p : q) = SHUFFLE(first, second, IN_TURN, 0);                             \
            AT(T, (p < q ? p : q) + LANES) = SHUFFLE(first, second, IN_TURN, 1);                   \
            return;                                                                                \
        }                                                                                          \
        if (q == p + 1) {                                                                          \
            words first = words_of(m), second = words_of(n);                                       \
            store_##T(SHUFFLE(a, b, IN_TURN, 0), p, mask_of(SHUFFLE(first, second, IN_TURN, 0)));  \
            store_##T(SHUFFLE(a, b, IN_TURN, 1), p + LANES,                                        \
                      mask_of(SHUFFLE(first, second, IN_TURN, 1)));                                \
            return;                                                                                \
        }                                                                                          \
        scatter_##T(a, p, NUMBERS(i32) * 2, m);                                                    \
        scatter_##T(b, q, NUMBERS(i32) * 2, n);                                                    \
    }                                                                                              \
    INLINE void store_runs_##T(T##v v, T *p, i32v offsets, const runs *r, mask m) {                \
        if (r->is_consecutive)                                                                     \
            store_##T(v, p + r->start[0], m);                                                      \
        else if (!r->count || r->step != 1)                                                        \
            scatter_##T(v, p, offsets, m);                                                         \
        else                                                                                       \
            for (int i = 0; i < r->count; i++) store_##T(v, p + r->start[i], m & r->lanes[i]);     \
    }                                                                                              \
    OUTLINE T##v load_far_##T(T##v v, const T *p, const i64v *offsets, mask m) {                   \
        FOR_LANES_OF(m) v[lane] = p[(*offsets)[lane]];                                             \
        return v;                                                                                  \
    }                                                                                              \
    OUTLINE void store_far_##T(T##v v, T *p, const i64v *offsets, mask m) {                        \
        FOR_LANES_OF(m) p[(*offsets)[lane]] = v[lane];                                             \
    }
