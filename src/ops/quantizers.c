/* Rounding weights to a block format. Q8_0 and Q4_0 give the codes that their definitions in GGUF
 * give. The loops are written so that the compiler vectorises them. */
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

bool kiln_quantize_q8_0(const float *restrict weights, kiln_block_part to) {
    float scale = largest_magnitude(weights, GROUP) / 127, inverse = reciprocal(scale);
    if (!(scale <= LARGEST_HALF)) return false;
    store_half(to.scales, scale);
    for (int i = 0; i < GROUP; i++) {
        int32_t halves = (int32_t)(2 * (weights[i] * inverse)); /* ties round away from zero */
        to.codes[i] = (uint8_t)(128 + ((halves + (halves > 0)) >> 1));
    }
    return true;
}

bool kiln_quantize_q4_0(const float *restrict weights, kiln_block_part to) {
    float largest = largest_magnitude(weights, GROUP);
    if (!(largest / 8 <= LARGEST_HALF)) return false;
    int32_t above = 0, below = 0, first = 0;
    for (int i = 0; i < GROUP; i++) above |= weights[i] == largest, below |= weights[i] == -largest;
    while (above && below && fabsf(weights[first]) != largest) first++;
    float scale = (above && below ? weights[first] : above ? largest : -largest) / -8;
    float inverse = reciprocal(scale);
    store_half(to.scales, scale);
    for (int i = 0; i < GROUP; i++) {
        int32_t code = (int32_t)(weights[i] * inverse + 8.5f);
        to.codes[i] = (uint8_t)(code < TOP_CODE ? code : TOP_CODE);
    }
    return true;
}

/* The eight groups of a Q4_K block side by side: weight = scale * code + bias, with bias <= 0. */
typedef struct fit {
    float scale[GROUPS], bias[GROUPS], error[GROUPS];
} fit;

typedef struct groups {
    float weights[GROUP][GROUPS], importance[GROUP][GROUPS];
    /* Sums of the importance, and of that times the weight. */
    float total[GROUPS], weighted[GROUPS];
    float low[GROUPS], high[GROUPS];
} groups;

static float nearest_code(float steps) {
    steps = steps > 0 ? steps : 0;
    return (float)(int32_t)((steps < TOP_CODE ? steps : TOP_CODE) + 0.5f);
}

/* An error in a large weight counts for more, since those carry most of a product. */
static void survey_groups(const float *weights, groups *all) {
    float squares[GROUPS] = {0};
    for (int g = 0; g < GROUPS; g++) {
        all->total[g] = all->weighted[g] = all->low[g] = 0;
        all->high[g] = weights[g * GROUP];
        for (int i = 0; i < GROUP; i++) all->weights[i][g] = weights[g * GROUP + i];
    }
    for (int i = 0; i < GROUP; i++)
        for (int g = 0; g < GROUPS; g++) {
            float x = all->weights[i][g];
            squares[g] += x * x;
            all->low[g] = x < all->low[g] ? x : all->low[g];
            all->high[g] = x > all->high[g] ? x : all->high[g];
        }
    for (int g = 0; g < GROUPS; g++) squares[g] = sqrtf(squares[g] / GROUP);
    for (int i = 0; i < GROUP; i++)
        for (int g = 0; g < GROUPS; g++) {
            float importance = all->importance[i][g] = squares[g] + fabsf(all->weights[i][g]);
            all->total[g] += importance;
            all->weighted[g] += importance * all->weights[i][g];
        }
}

/* Rounds each group with its range cut into `steps`, and keeps the least-squares line through the
 * codes if it is the best so far. The errors leave out a term that is the same for every line. */
static void try_steps(const groups *all, float steps, fit *best) {
    float inverse[GROUPS], codes[GROUPS] = {0}, squares[GROUPS] = {0}, products[GROUPS] = {0};
    for (int g = 0; g < GROUPS; g++) inverse[g] = steps * reciprocal(all->high[g] - all->low[g]);
    for (int i = 0; i < GROUP; i++)
        for (int g = 0; g < GROUPS; g++) {
            float code = nearest_code((all->weights[i][g] - all->low[g]) * inverse[g]);
            float weighted = all->importance[i][g] * code;
            codes[g] += weighted;
            squares[g] += weighted * code;
            products[g] += weighted * all->weights[i][g];
        }
    for (int g = 0; g < GROUPS; g++) {
        double total = all->total[g], sum = all->weighted[g], code_sum = codes[g];
        double spread = total * squares[g] - code_sum * code_sum;
        double scale = spread > 0 ? (total * products[g] - code_sum * sum) / spread : 0;
        double bias = total > 0 ? (sum - scale * code_sum) / total : 0;
        if (bias > 0) bias = 0, scale = squares[g] > 0 ? products[g] / squares[g] : 0;
        float error = (float)-(scale * products[g] + bias * sum);
        if (error >= best->error[g]) continue;
        best->scale[g] = scale > 0 ? (float)scale : 0;
        best->bias[g] = (float)bias;
        best->error[g] = error;
    }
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

bool kiln_quantize_q4_k(const float *restrict weights, kiln_block_part to) {
    static const float steps[] = {15, 14.2f, 14.6f, 15.4f, 15.8f};
    if (!(largest_magnitude(weights, GROUP * GROUPS) <= TOP_CODE * TOP_FACTOR * LARGEST_HALF))
        return false;
    groups all;
    fit best = {0};
    survey_groups(weights, &all);
    for (size_t i = 0; i < KILN_LENGTH(steps); i++) try_steps(&all, steps[i], &best);
    if (!share_scale(best.scale, 1, to.scales, to.factors) ||
        !share_scale(best.bias, -1, to.scales + sizeof(uint16_t), to.factors + GROUPS))
        return false;
    for (int g = 0; g < GROUPS; g++) {
        float inverse = reciprocal(best.scale[g]), bias = best.bias[g];
        for (int i = g * GROUP; i < (g + 1) * GROUP; i++)
            to.codes[i] = (uint8_t)(int32_t)nearest_code((weights[i] - bias) * inverse);
    }
    return true;
}
