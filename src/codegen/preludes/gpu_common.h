/* Code common to the GPU dialects. It follows the dialect's own prelude, which defines the types
 * and casts. */

/* An instance's program ids, from its number. */
KILN_INLINE u32x4 kiln_linear_program_id(u32 instance, u32 grid0, u32 grid1) {
    if (instance < grid0) return kiln_u32x4(instance, 0u, 0u, 0u);
    return kiln_u32x4(instance % grid0, instance / grid0 % grid1, instance / grid0 / grid1, 0u);
}
/* The same in Triton's grouped order: tiles of a product that run together form a block instead of
 * a line, so they share more operands in L2. */
KILN_INLINE u32x4 kiln_grouped_program_id(u32 instance, u32 grid0, u32 grid1) {
    const u32 band = 16u, plane = grid0 * grid1, inside = instance % plane;
    const u32 first = inside / (band * grid1) * band, rest = inside - first * grid1;
    /* No divisor depends on the instance, so a persistent kernel finds their reciprocals once. */
    const u32 last = (grid0 - 1u) % band + 1u, width = first + band > grid0 ? last : band;
    const u32 across = width == band ? rest / band : rest / last;
    return kiln_u32x4(first + rest - across * width, across, instance / plane, 0u);
}

KILN_INLINE f32 kiln_bf16_to_f32(bf16 value) { return kiln_f32_from_bits(to_u32(value) << 16); }

#ifndef KILN_HAS_FLOAT_INSTRUCTIONS
KILN_INLINE bf16 kiln_f32_to_bf16(f32 value) {
    const u32 bits = kiln_f32_bits(value);
    if ((bits & 0x7fffffffu) > 0x7f800000u) return to_bf16(0x7fffu);
    return to_bf16((bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}
#define kiln_pack_bf16(low, high)                                                                  \
    (to_u32(kiln_f32_to_bf16(low)) | to_u32(kiln_f32_to_bf16(high)) << 16)
#ifndef kiln_pack_f16
#define kiln_pack_f16(low, high)                                                                   \
    (to_u32(kiln_f32_to_f16(low)) | to_u32(kiln_f32_to_f16(high)) << 16)
#endif
/* NaN wins. */
KILN_INLINE f32 kiln_max_f32(f32 a, f32 b) { return kiln_is_nan(b) || a < b ? b : a; }
KILN_INLINE f32 kiln_min_f32(f32 a, f32 b) { return kiln_is_nan(b) || a > b ? b : a; }
#endif

KILN_INLINE f32 kiln_f8e5m2_to_f32(f8e5m2 value) {
    return kiln_f16_to_f32(to_f16(to_u32(value) << 8));
}

#ifdef KILN_HAS_FLOAT8_INSTRUCTIONS
KILN_INLINE f32 kiln_f8e4m3_to_f32(f8e4m3 value) {
    return kiln_f16_to_f32(kiln_e4m3_to_f16(value));
}
KILN_INLINE u32 kiln_pack_signs(f32 low, f32 high) {
    return (kiln_f32_bits(low) >> 24 & 0x80u) | (kiln_f32_bits(high) >> 16 & 0x8000u);
}
KILN_INLINE u32 kiln_pack_f8e4m3(f32 low, f32 high) {
    return kiln_saturate_e4m3(low, high) | kiln_pack_signs(low, high);
}
/* The infinity follows the largest number, and 61440 is half-way to it. */
KILN_INLINE u32 kiln_pack_f8e5m2(f32 low, f32 high) {
    const u32 overflows = to_u32(fabsf(low) >= 61440.0f) | to_u32(fabsf(high) >= 61440.0f) << 8;
    return (kiln_saturate_e5m2(low, high) | kiln_pack_signs(low, high)) + overflows;
}
#else
KILN_INLINE f32 kiln_f8e4m3_to_f32(f8e4m3 value) {
    const u32 magnitude = to_u32(value) & 0x7fu;
    const u32 bits = magnitude == 0x7fu ? 0x7fc00000u
                     : magnitude < 8u   ? kiln_f32_bits(to_f32(magnitude) * 0.001953125f)
                                        : (magnitude + (120u << 3)) << 20;
    return kiln_f32_from_bits(bits | (to_u32(value) & 0x80u) << 24);
}
/* `normal` is float32's exponent field of the least normal number. */
KILN_INLINE u32 kiln_to_float8(f32 value, u32 mantissa, u32 normal, u32 overflow) {
    const u32 bits = kiln_f32_bits(value), magnitude = bits & 0x7fffffffu, field = magnitude >> 23;
    const u32 kept =
        field < normal ? (magnitude & 0x7fffffu) | 0x800000u : magnitude - ((normal - 1u) << 23);
    const u32 dropped = min(23u - mantissa + normal - min(field, normal), 31u);
    const u32 rounded = (kept + (1u << (dropped - 1u)) - 1u + (kept >> dropped & 1u)) >> dropped;
    return (magnitude > 0x7f800000u ? 0x7fu : min(rounded, overflow)) | (bits >> 24 & 0x80u);
}
#define kiln_pack_f8e4m3(low, high)                                                                \
    (kiln_to_float8(low, 3u, 121u, 0x7eu) | kiln_to_float8(high, 3u, 121u, 0x7eu) << 8)
#define kiln_pack_f8e5m2(low, high)                                                                \
    (kiln_to_float8(low, 2u, 113u, 0x7cu) | kiln_to_float8(high, 2u, 113u, 0x7cu) << 8)
#endif
#define kiln_f32_to_f8e4m3(value) to_u8(kiln_pack_f8e4m3(value, 0.0f))
#define kiln_f32_to_f8e5m2(value) to_u8(kiln_pack_f8e5m2(value, 0.0f))

#ifndef KILN_HAS_DOT4
KILN_INLINE u32 kiln_byte_product(u32 a, u32 b, u32 shift) {
    return (a >> shift & 0xffu) * to_u32(to_i32(b << (24u - shift)) >> 24);
}
KILN_INLINE u32 kiln_dot4(u32 a, u32 b, u32 c) {
    return c + kiln_byte_product(a, b, 0u) + kiln_byte_product(a, b, 8u) +
           kiln_byte_product(a, b, 16u) + kiln_byte_product(a, b, 24u);
}
#endif

#if defined(KILN_INT64) && !defined(KILN_HAS_LOOKUP4)
KILN_INLINE u32 kiln_lookup_byte(u64 low, u64 high, u32 indices, u32 shift) {
    const u32 index = indices >> shift;
    return (to_u32(((index & 8u) != 0u ? high : low) >> (index & 7u) * 8u) & 0xffu) << shift;
}
KILN_INLINE u32 kiln_lookup4(u64 low, u64 high, u32 indices) {
    return kiln_lookup_byte(low, high, indices, 0u) | kiln_lookup_byte(low, high, indices, 8u) |
           kiln_lookup_byte(low, high, indices, 16u) | kiln_lookup_byte(low, high, indices, 24u);
}
#endif

/* The divisor is made harmless before it is used, since a device may evaluate both sides of a
 * ?:. With no branch around a division, the lanes share the work on a common divisor. */
#define KILN_INTEGER_FUNCTIONS(I, U, to_I, to_U)                                                   \
    KILN_INLINE U kiln_quotient_##U(U a, U b) {                                                    \
        return a / (b == 0 ? to_U(1) : b) * (b == 0 ? to_U(0) : to_U(1));                          \
    }                                                                                              \
    KILN_INLINE U kiln_remainder_##U(U a, U b) { return a % (b == 0 ? to_U(1) : b); }              \
    KILN_INLINE I kiln_quotient_##I(I a, I b) {                                                    \
        const bool is_special = b == 0 || b == -1;                                                 \
        return to_I(to_U(a / (is_special ? to_I(1) : b)) * to_U(is_special ? b : to_I(1)));        \
    }                                                                                              \
    KILN_INLINE I kiln_remainder_##I(I a, I b) {                                                   \
        return to_I(to_U(b == 0 ? to_I(0) : a) - to_U(kiln_quotient_##I(a, b)) * to_U(b));         \
    }                                                                                              \
    KILN_INLINE U kiln_power_##U(U base, U exponent) {                                             \
        U result = to_U(1);                                                                        \
        for (; exponent != 0; exponent >>= 1, base *= base)                                        \
            if ((exponent & 1) != 0) result *= base;                                               \
        return result;                                                                             \
    }                                                                                              \
    KILN_INLINE I kiln_power_##I(I base, I exponent) {                                             \
        if (exponent >= 0) return to_I(kiln_power_##U(to_U(base), to_U(exponent)));                \
        return base != 1 && base != -1 ? to_I(0) : (exponent & 1) != 0 ? base : to_I(1);           \
    }                                                                                              \
    KILN_INLINE I kiln_multiply_add_##I(I a, I b, I c) { return to_I(to_U(a) * to_U(b) + to_U(c)); }

KILN_INTEGER_FUNCTIONS(i32, u32, to_i32, to_u32)
KILN_INLINE f32 kiln_multiply_add_f32(f32 a, f32 b, f32 c) { return KILN_FMA_F32(a, b, c); }

#ifdef KILN_INT64
KILN_INTEGER_FUNCTIONS(i64, u64, to_i64, to_u64)
#endif

#ifdef KILN_FLOAT64
KILN_INLINE f64 kiln_max_f64(f64 a, f64 b) { return kiln_is_nan(b) || a < b ? b : a; }
KILN_INLINE f64 kiln_min_f64(f64 a, f64 b) { return kiln_is_nan(b) || a > b ? b : a; }
KILN_INLINE f64 kiln_multiply_add_f64(f64 a, f64 b, f64 c) { return fma(a, b, c); }
/* Rounding to an odd float first keeps a second rounding right. */
KILN_INLINE f32 kiln_round_to_odd(f64 value) {
    const f32 nearest = to_f32(value);
    if (to_f64(nearest) == value || kiln_is_nan(value)) return nearest;
    const bool is_beyond = value > 0 ? to_f64(nearest) > value : to_f64(nearest) < value;
    return kiln_f32_from_bits((kiln_f32_bits(nearest) - to_u32(is_beyond)) | 1u);
}
#endif

/* The outer products, in serpentine order through bands of H rows (1 or 2), so that consecutive
 * FMAs reuse an operand register. */
#define KILN_ADD_PRODUCTS(multiply_add, sums, K, M, N, H)                                          \
    KILN_UNROLLED for (i32 h = 0; h < K; h++) {                                                    \
        KILN_UNROLLED for (i32 band = 0; band < M / H; band++) {                                   \
            KILN_UNROLLED for (i32 step = 0; step < H * N; step++) {                               \
                const i32 i = band * H + (step + 1) / 2 % H;                                       \
                const i32 j = band % 2 != 0 ? N - 1 - step / H : step / H;                         \
                sums[i * N + j] = multiply_add(rows[h][i], columns[h][j], sums[i * N + j]);        \
            }                                                                                      \
        }                                                                                          \
    }
