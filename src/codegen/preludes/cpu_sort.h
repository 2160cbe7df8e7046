/* Sorting of signed integer keys: a vectorised quicksort down to bitonic networks, and a merge. The
 * lowering includes this once for each type of key, and defines KEY, KEY_BITS, FOR_KEY(name)
 * and EACH_KEY, which is EACH for a register of keys. Loads and stores overrun every array by up to
 * a leaf, 16 vectors. */
/* clang-format off */
#ifndef KEY_LANES
#define KEY_LANES (LANES * WORD_BITS / KEY_BITS)
#define HIGHEST_KEY ((KEY)(~0ull >> (65 - KEY_BITS)))
#define LEAF_VECTORS 16
#define keys FOR_KEY(keys)
#define KEYS_AT(address) (*(FOR_KEY(unaligned_keys) *)(address))
#ifdef __clang__
#define UNROLLED_FOR _Pragma("clang loop unroll(full)") for
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define UNROLLED_FOR _Pragma("GCC unroll 32") for
#endif
#define KEY_NUMBERS ((keys){EACH_KEY(LANE_NUMBER, 0)})
#define SWAPPED(lane, distance) (lane ^ distance) % KEY_LANES
#define BLENDED(lane, bit) lane + (lane & bit ? KEY_LANES : 0)
#define ZIPPED(lane, half) (lane + half * KEY_LANES) / 2 + lane % 2 * KEY_LANES
/* Clang needs the lanes of a shuffle spelled out, so each distance is a case of its own. */
#define SHUFFLE_CASE(source, x)                                                                    \
    case x: return PERMUTE(a, b, EACH_KEY(source, x));
typedef int sort_words __attribute__((vector_size(LANES * WORD_BITS / 8)));
#endif

typedef KEY keys __attribute__((vector_size(LANES * WORD_BITS / 8)));
typedef keys FOR_KEY(unaligned_keys) __attribute__((aligned(1), may_alias));

INLINE keys FOR_KEY(swap)(keys a, int distance) {
    keys b = a;
    switch (distance) {
        SHUFFLE_CASE(SWAPPED, 1) SHUFFLE_CASE(SWAPPED, 2) SHUFFLE_CASE(SWAPPED, 3)
        SHUFFLE_CASE(SWAPPED, 4) SHUFFLE_CASE(SWAPPED, 7) SHUFFLE_CASE(SWAPPED, 8)
        SHUFFLE_CASE(SWAPPED, 15)
    }
    return a;
}

/* Lanes with this bit in their number come from `b`. */
INLINE keys FOR_KEY(blend)(keys a, keys b, int bit) {
    switch (bit) {
        SHUFFLE_CASE(BLENDED, 1) SHUFFLE_CASE(BLENDED, 2) SHUFFLE_CASE(BLENDED, 4)
        SHUFFLE_CASE(BLENDED, 8)
    }
    return a;
}

INLINE keys FOR_KEY(zip)(keys a, keys b, int half) {
    switch (half) { SHUFFLE_CASE(ZIPPED, 0) SHUFFLE_CASE(ZIPPED, 1) }
    return a;
}

/* A compare-exchange in every lane. */
INLINE void FOR_KEY(order)(keys *low, keys *high) {
    keys a = *low, b = *high;
#if LANES * WORD_BITS >= 256 && KEY_BITS == 32
    __asm__("vpminsd %2, %1, %0" : "=v"(*low) : "v"(a), "v"(b));
    __asm__("vpmaxsd %2, %1, %0" : "=v"(*high) : "v"(a), "v"(b));
#elif LANES * WORD_BITS == 512
    __asm__("vpminsq %2, %1, %0" : "=v"(*low) : "v"(a), "v"(b));
    __asm__("vpmaxsq %2, %1, %0" : "=v"(*high) : "v"(a), "v"(b));
#elif LANES * WORD_BITS == 256
    keys swaps = a > b;
    __asm__("vblendvpd %3, %2, %1, %0" : "=x"(*low) : "x"(a), "x"(b), "x"(swaps));
    __asm__("vblendvpd %3, %2, %1, %0" : "=x"(*high) : "x"(b), "x"(a), "x"(swaps));
#else
    keys change = (a ^ b) & (a > b);
    *low = a ^ change, *high = b ^ change;
#endif
}

/* The lanes up to the pivot come first. Gives how many are above it. */
INLINE int FOR_KEY(split)(keys *v, keys pivot) {
    sort_words words = (sort_words)*v, above = (sort_words)(*v > pivot);
#if LANES * WORD_BITS == 512
    u16 bits, rest, top;
    sort_words low, high;
    __asm__("vpmovd2m %1, %0" : "=Yk"(bits) : "v"(above));
    rest = ~bits, top = 0xffff0000u >> __builtin_popcount(bits);
    __asm__("vpcompressd %1, %0%{%2%}%{z%}" : "=v"(low) : "v"(words), "Yk"(rest));
    __asm__("vpcompressd %1, %0%{%2%}%{z%}" : "=v"(high) : "v"(words), "Yk"(bits));
    __asm__("vpexpandd %1, %0%{%2%}" : "+v"(low) : "v"(high), "Yk"(top));
    *v = (keys)low;
#elif LANES * WORD_BITS == 256
    u32 bits;
    __asm__("vmovmskps %1, %0" : "=r"(bits) : "x"(above));
    sort_words from = (int)split_orders[bits] >> (sort_words){0, 4, 8, 12, 16, 20, 24, 28};
    __asm__("vpermd %2, %1, %0" : "=x"(*v) : "x"(from), "x"(words));
#else
    above &= (sort_words){1, 2, 4, 8};
    u32 bits = above[0] | above[1] | above[2] | above[3], from = split_orders[bits];
    *v = (keys)(sort_words){words[from & 3], words[from >> 4 & 3], words[from >> 8 & 3],
                            words[from >> 12 & 3]};
    return (0x4332322132212110ull >> 4 * bits & 7) * 32 / KEY_BITS;
#endif
    return __builtin_popcount(bits) * 32 / KEY_BITS;
}

/* The lanes from `count` on hold the highest key. */
INLINE keys FOR_KEY(load_keys)(const KEY *from, KEY count) {
    keys dead = KEY_NUMBERS >= count;
    return (KEYS_AT(from) & ~dead) | (HIGHEST_KEY & dead);
}

/* The steps of a bitonic merge between whole vectors, and then those within each. */
INLINE void FOR_KEY(clean_vectors)(keys *v, int count, int distance) {
    UNROLLED_FOR(int bit = 4; bit >= 0; bit--) UNROLLED_FOR(int i = 0; i < count; i++)
        if (1 << bit <= distance && !(i >> bit & 1)) FOR_KEY(order)(&v[i], &v[i + (1 << bit)]);
}
INLINE void FOR_KEY(clean_lanes)(keys *v, int count, int distance) {
    UNROLLED_FOR(int bit = 3; bit >= 0; bit--) UNROLLED_FOR(int i = 0; i < count; i++) {
        if (1 << bit > distance) continue;
        keys other = FOR_KEY(swap)(v[i], 1 << bit);
        FOR_KEY(order)(&v[i], &other);
        v[i] = FOR_KEY(blend)(v[i], other, 1 << bit);
    }
}

/* Ranks run down the columns, so that most steps are between whole vectors. Perfect shuffles then
 * transpose them. */
INLINE void FOR_KEY(network)(KEY *to, const KEY *from, int size, int count) {
    keys v[LEAF_VECTORS], zipped[LEAF_VECTORS];
    UNROLLED_FOR(int i = 0; i < count; i++)
        v[i] = i < count / 2 ? (keys)KEYS_AT(from + i * KEY_LANES)
                             : FOR_KEY(load_keys)(from + i * KEY_LANES, size - i * KEY_LANES);
    UNROLLED_FOR(int bit = 0; bit < __builtin_ctz(count); bit++) {
        UNROLLED_FOR(int i = 0; i < count; i++)
            if (!(i >> bit & 1)) FOR_KEY(order)(&v[i], &v[i ^ ((2 << bit) - 1)]);
        FOR_KEY(clean_vectors)(v, count, (1 << bit) / 2);
    }
    UNROLLED_FOR(int bit = 0; bit < __builtin_ctz(KEY_LANES); bit++) {
        UNROLLED_FOR(int i = 0; i < (count + 1) / 2; i++) {
            keys low = v[i], high = FOR_KEY(swap)(v[count - 1 - i], (2 << bit) - 1);
            FOR_KEY(order)(&low, &high);
            keys mirrored = FOR_KEY(blend)(high, low, 1 << bit);
            v[count - 1 - i] = FOR_KEY(swap)(mirrored, (2 << bit) - 1);
            v[i] = FOR_KEY(blend)(low, high, 1 << bit);
        }
        FOR_KEY(clean_lanes)(v, count, (1 << bit) / 2);
        FOR_KEY(clean_vectors)(v, count, count / 2);
    }
    UNROLLED_FOR(int round = 0; round < __builtin_ctz(count); round++) {
        UNROLLED_FOR(int i = 0; i < count; i++)
            zipped[i] = FOR_KEY(zip)(v[i / 2], v[(i + count) / 2], i % 2);
        UNROLLED_FOR(int i = 0; i < count; i++) v[i] = zipped[i];
    }
    UNROLLED_FOR(int i = 0; i < count; i++) KEYS_AT(to + i * KEY_LANES) = v[i];
}

OUTLINE void FOR_KEY(sort_leaf)(KEY *to, const KEY *from, int size) {
    if (size <= KEY_LANES) FOR_KEY(network)(to, from, size, 1);
    else if (size <= 2 * KEY_LANES) FOR_KEY(network)(to, from, size, 2);
    else if (size <= 4 * KEY_LANES) FOR_KEY(network)(to, from, size, 4);
    else if (size <= 8 * KEY_LANES) FOR_KEY(network)(to, from, size, 8);
    else FOR_KEY(network)(to, from, size, 16);
}

/* Each vector is stored at both ends of the gap, which later ones fill. Gives how many keys are up to
 * the pivot. */
INLINE int FOR_KEY(partition)(KEY *to, const KEY *from, int size, KEY pivot) {
    i64 left = 0, right = size, at = 0;
    for (; at < size % KEY_LANES; at++) {
        to[left] = to[right - 1] = from[at];
        left += from[at] <= pivot, right -= from[at] > pivot;
    }
    _Pragma("GCC unroll 2") for (; at < size; at += KEY_LANES) {
        keys v = KEYS_AT(from + at);
        int above = FOR_KEY(split)(&v, (keys){0} + pivot);
        KEYS_AT(to + left) = KEYS_AT(to + right - KEY_LANES) = v;
        left += KEY_LANES - above, right -= above;
    }
    return left;
}

/* The same in place, which halves the traffic to memory. A block from each end waits in `spare`, and the next
 * is read from the side with the smaller gap, so both have room for its stores. */
INLINE int FOR_KEY(partition_in_place)(KEY *all, KEY *spare, int size, KEY pivot) {
    enum { VECTORS = 8, BLOCK = VECTORS * KEY_LANES };
    i64 left = 0, right = size, first = BLOCK + size % BLOCK, end = size - BLOCK;
    __builtin_memcpy(spare, all + end, BLOCK * sizeof *all);
    for (int at = 0; at < first; at += KEY_LANES) KEYS_AT(spare + BLOCK + at) = KEYS_AT(all + at);
    while (first < end) {
        i64 step = first - left <= right - end ? BLOCK : 0;
        const KEY *from = all + (step ? first : end - BLOCK);
        first += step, end -= BLOCK - step;
        keys v[VECTORS];
        UNROLLED_FOR(int i = 0; i < VECTORS; i++) v[i] = KEYS_AT(from + i * KEY_LANES);
        UNROLLED_FOR(int i = 0; i < VECTORS; i++) {
            __builtin_prefetch(from + (step ? 4 * BLOCK : -4 * BLOCK) + i * KEY_LANES);
            int above = FOR_KEY(split)(&v[i], (keys){0} + pivot);
            KEYS_AT(all + left) = KEYS_AT(all + right - KEY_LANES) = v[i];
            left += KEY_LANES - above, right -= above;
        }
    }
    return left + FOR_KEY(partition)(all + left, spare, right - left, pivot);
}

INLINE KEY FOR_KEY(median)(KEY a, KEY b, KEY c) {
    KEY low = a < b ? a : b, high = a < b ? b : a;
    high = high < c ? high : c;
    return low < high ? high : low;
}

INLINE KEY FOR_KEY(choose_pivot)(const KEY *from, int size) {
    enum { SAMPLES = 8 * KEY_LANES };
    if (size < 64 * SAMPLES) {
        i64 step = size / 9;
        from += step / 2;
        return FOR_KEY(median)(FOR_KEY(median)(from[0], from[3 * step], from[6 * step]),
                               FOR_KEY(median)(from[step], from[4 * step], from[7 * step]),
                               FOR_KEY(median)(from[2 * step], from[5 * step], from[8 * step]));
    }
    KEY sample[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) sample[i] = from[i * ((size / SAMPLES - 1) | 1)];
    FOR_KEY(sort_leaf)(sample, sample, SAMPLES);
    return sample[SAMPLES / 2];
}

/* Partitions of what fits the cache go back and forth between `from` and `spare`. All keys are from
 * `low` to `high`. Once the tries are spent, the pivot halves that range, so no input takes quadratic
 * time. */
OUTLINE void FOR_KEY(quicksort)(KEY *to, KEY *from, KEY *spare, int size, KEY low, KEY high,
                                int tries) {
    enum { CACHED_BYTES = 16 << 10 };
    while (size > LEAF_VECTORS * KEY_LANES && low < high) {
        KEY pivot = tries-- > 0 ? FOR_KEY(choose_pivot)(from, size) : (low >> 1) + (high >> 1);
        pivot = pivot < low ? low : pivot - (pivot == high);
        int left;
        if (size > CACHED_BYTES / (int)sizeof *from) {
            left = FOR_KEY(partition_in_place)(from, spare, size, pivot);
            FOR_KEY(quicksort)(to, from, spare, left, low, pivot, tries);
            from += left;
        } else {
            left = FOR_KEY(partition)(spare, from, size, pivot);
            FOR_KEY(quicksort)(to, spare, from, left, low, pivot, tries);
            KEY *rest = spare + left;
            spare = from + left, from = rest;
        }
        to += left, size -= left, low = pivot + 1;
    }
    if (low < high) return FOR_KEY(sort_leaf)(to, from, size);
    for (int at = 0; at < size; at += KEY_LANES) KEYS_AT(to + at) = (keys){0} + low;
}

/* Overwrites `from`. */
INLINE void FOR_KEY(sort)(KEY *to, KEY *from, KEY *spare, int size) {
    FOR_KEY(quicksort)(to, from, spare, size, ~HIGHEST_KEY, HIGHEST_KEY, 48);
}

/* Of two sorted runs, the second of which starts at `split`. Each step takes a block from the run
 * whose next key is less, merges it with the block that it holds, and stores the lower half. */
OUTLINE void FOR_KEY(merge)(KEY *to, const KEY *from, int split, int size) {
    enum { HALF = 4, BLOCK = HALF * KEY_LANES };
    keys v[2 * HALF];
    UNROLLED_FOR(int i = 0; i < HALF; i++)
        v[i] = FOR_KEY(load_keys)(from + i * KEY_LANES, split - i * KEY_LANES);
    int first = least(BLOCK, split), second = split;
    for (KEY *end = to + size; to < end; to += BLOCK) {
        int takes_first = (first < split) & ((second == size) | (from[first] < from[second]));
        int at = takes_first ? first : second, count = least((takes_first ? split : size) - at, BLOCK);
        first += count & -takes_first, second += count & (takes_first - 1);
        UNROLLED_FOR(int i = 0; i < HALF; i++) {
            keys next = FOR_KEY(load_keys)(from + at + i * KEY_LANES, count - i * KEY_LANES);
            v[2 * HALF - 1 - i] = FOR_KEY(swap)(next, KEY_LANES - 1);
        }
        FOR_KEY(clean_vectors)(v, 2 * HALF, HALF);
        FOR_KEY(clean_lanes)(v, 2 * HALF, KEY_LANES / 2);
        UNROLLED_FOR(int i = 0; i < HALF; i++) KEYS_AT(to + i * KEY_LANES) = v[i], v[i] = v[HALF + i];
    }
}

#undef KEY
#undef KEY_BITS
#undef FOR_KEY
#undef EACH_KEY
/* clang-format on */
