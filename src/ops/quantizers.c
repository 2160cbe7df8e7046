/* Rounding weights to a block format. Q8_0 and Q4_0 give the codes that their definitions in GGUF
 * give. */
#include "ops/block_formats.h"

#include <math.h>
#include <string.h>

enum { GROUP = 32, GROUPS = 8, TOP_CODE = 15, TOP_FACTOR = 63 };

/* Below this, a scale is zero as a float16, and its reciprocal could overflow. */
static const float NEGLIGIBLE = 1e-15f;
static const float LARGEST_HALF = 65504;

static float reciprocal(float x) { return fabsf(x) > NEGLIGIBLE ? 1 / x : 0; }

/* Compared as integers, so that NaN wins. */
static float largest_magnitude(const float *weights, int count) {
    int32_t largest = 0, bits;
    for (int i = 0; i < count; i++) {
        memcpy(&bits, &weights[i], sizeof bits);
        largest = (bits & INT32_MAX) > largest ? bits & INT32_MAX : largest;
    }
    float magnitude;
    memcpy(&magnitude, &largest, sizeof magnitude);
    return magnitude;
}

/* To nearest even. The value is within the range of float16. */
static void store_half(uint8_t *to, float value) {
    float magnitude = fabsf(value), shifted = magnitude + 0.5f; /* whose ulp is the least float16 */
    uint32_t bits, subnormal;
    memcpy(&bits, &magnitude, sizeof bits);
    memcpy(&subnormal, &shifted, sizeof subnormal);
    uint16_t half =
        (uint16_t)(magnitude < 0x1p-14f ? subnormal
                                        : (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13);
    half |= signbit(value) ? 0x8000 : 0;
    memcpy(to, &half, sizeof half);
}

bool kiln_quantize_q8_0(const float *restrict weights, const kiln_block_part *to) {
    float scale = largest_magnitude(weights, GROUP) / 127, inverse = reciprocal(scale);
    if (!(scale <= LARGEST_HALF)) return false;
    store_half(to->scales, scale);
    uint8_t *codes = to->codes;
    for (int i = 0; i < GROUP; i++) {
        int32_t halves = (int32_t)(2 * (weights[i] * inverse)); /* ties round away from zero */
        codes[i] = (uint8_t)(128 + ((halves + (halves > 0)) >> 1));
    }
    return true;
}

bool kiln_quantize_q4_0(const float *restrict weights, const kiln_block_part *to) {
    float largest = largest_magnitude(weights, GROUP);
    if (!(largest / 8 <= LARGEST_HALF)) return false;
    int32_t above = 0, below = 0, first = 0;
    for (int i = 0; i < GROUP; i++) above |= weights[i] == largest, below |= weights[i] == -largest;
    while (above && below && fabsf(weights[first]) != largest) first++;
    float scale = (above && below ? weights[first] : above ? largest : -largest) / -8;
    float inverse = reciprocal(scale);
    store_half(to->scales, scale);
    uint8_t *codes = to->codes;
    for (int i = 0; i < GROUP; i++) {
        int32_t code = (int32_t)(weights[i] * inverse + 8.5f);
        codes[i] = (uint8_t)(code < TOP_CODE ? code : TOP_CODE);
    }
    return true;
}

/* Four groups of a Q4_K block side by side: weight = scale * code + bias, with bias <= 0. */
typedef float floats __attribute__((vector_size(16)));
typedef int32_t integers __attribute__((vector_size(16)));
enum { LANES = 4 };

typedef struct fit {
    floats scale, bias, error;
} fit;

typedef struct groups {
    floats weights[GROUP], importance[GROUP];
    floats total, weighted; /* sums of the importance, and of that times the weight */
    floats low, high;
} groups;

static floats choose(integers condition, floats a, floats b) {
    return (floats)((condition & (integers)a) | (~condition & (integers)b));
}

static floats quotient_or_zero(floats a, floats b) {
    integers is_positive = b > NEGLIGIBLE * NEGLIGIBLE;
    return choose(is_positive, a / choose(is_positive, b, (floats){0} + 1), (floats){0});
}

static floats nearest_code(floats steps) {
    const floats zero = {0}, top = zero + (float)TOP_CODE;
    steps = choose(steps < top, choose(steps > zero, steps, zero), top);
    return (steps + 0x1p23f) - 0x1p23f;
}

/* An error in a large weight counts for more, since those carry most of a product. */
static void survey_groups(const float *weights, groups *all) {
    floats squares = {0}, low = {0}, high = {0}, total = {0}, weighted = {0};
    for (int i = 0; i < GROUP; i++) {
        const float *first = weights + i;
        floats x = all->weights[i] =
            (floats){*first, first[GROUP], first[2 * GROUP], first[3 * GROUP]};
        squares += x * x;
        low = choose(x < low, x, low);
        high = i ? choose(x > high, x, high) : x;
    }
    for (int lane = 0; lane < LANES; lane++) squares[lane] = sqrtf(squares[lane] / GROUP);
    for (int i = 0; i < GROUP; i++) {
        all->importance[i] = squares + (floats)((integers)all->weights[i] & INT32_MAX);
        total += all->importance[i];
        weighted += all->importance[i] * all->weights[i];
    }
    all->total = total, all->weighted = weighted, all->low = low, all->high = high;
}

/* Rounds each group with its range cut into `steps`, and keeps the least-squares line through the
 * codes if it is the best so far. The errors leave out a term that is the same for every line. */
static void try_steps(const groups *all, float steps, fit *best) {
    floats inverse = quotient_or_zero((floats){0} + steps, all->high - all->low);
    floats codes = {0}, squares = {0}, products = {0};
    for (int i = 0; i < GROUP; i++) {
        floats code = nearest_code((all->weights[i] - all->low) * inverse);
        floats weighted = all->importance[i] * code;
        codes += weighted;
        squares += weighted * code;
        products += weighted * all->weights[i];
    }
    floats mean = quotient_or_zero(codes, all->total), spread = squares - mean * codes;
    floats scale = quotient_or_zero(products - mean * all->weighted,
                                    choose(spread > 1e-4f * squares, spread, (floats){0}));
    floats bias = quotient_or_zero(all->weighted - scale * codes, all->total);
    scale = choose(bias > 0, quotient_or_zero(products, squares), scale);
    bias = choose(bias > 0, (floats){0}, bias);
    floats error = -(scale * products + bias * all->weighted);
    integers is_better = (error < best->error) & (scale >= 0);
    *best = (fit){choose(is_better, scale, best->scale), choose(is_better, bias, best->bias),
                  choose(is_better, error, best->error)};
}

/* Writes the values as a float16 times six-bit factors, and rounds them to that. */
static bool share_scale(float *values, float sign, uint8_t *half, uint8_t *factors) {
    float shared = largest_magnitude(values, GROUPS) / TOP_FACTOR;
    if (!(shared <= LARGEST_HALF)) return false;
    store_half(half, sign * shared);
    shared = (float)kiln_bits_to_double(KILN_F16, kiln_bits_load(KILN_F16, half));
    for (int g = 0; g < GROUPS; g++) {
        factors[g] =
            (uint8_t)kiln_least((int64_t)(values[g] * reciprocal(shared) + 0.5f), TOP_FACTOR);
        values[g] = shared * (float)factors[g];
    }
    return true;
}

bool kiln_quantize_q4_k(const float *restrict weights, const kiln_block_part *to) {
    static const float steps[] = {15, 14.2f, 14.6f, 15.4f, 15.8f};
    if (!(largest_magnitude(weights, GROUP * GROUPS) <= TOP_CODE * TOP_FACTOR * LARGEST_HALF))
        return false;
    float scales[GROUPS], biases[GROUPS];
    for (int first = 0; first < GROUPS; first += LANES) {
        groups all;
        fit best = {0};
        survey_groups(weights + first * GROUP, &all);
        for (size_t i = 0; i < KILN_LENGTH(steps); i++) try_steps(&all, steps[i], &best);
        memcpy(scales + first, &best.scale, sizeof best.scale);
        memcpy(biases + first, &best.bias, sizeof best.bias);
    }
    if (!share_scale(scales, 1, to->scales, to->factors) ||
        !share_scale(biases, -1, to->scales + sizeof(uint16_t), to->factors + GROUPS))
        return false;
    uint8_t *codes = to->codes;
    for (int g = 0; g < GROUPS; g++) {
        int32_t own[GROUP];
        float inverse = reciprocal(scales[g]);
        for (int i = 0; i < GROUP; i += LANES) {
            floats x;
            memcpy(&x, weights + g * GROUP + i, sizeof x);
            integers code =
                __builtin_convertvector(nearest_code((x - biases[g]) * inverse), integers);
            memcpy(own + i, &code, sizeof code);
        }
        for (int i = 0; i < GROUP; i++) codes[g * GROUP + i] = (uint8_t)own[i];
    }
    return true;
}
