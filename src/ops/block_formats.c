/* The block formats of GGUF. Each has a row of the table, and a function that says where the fields
 * lie in its bytes. Nothing else knows any format. */
#include "ops/block_formats.h"

#include <string.h>
#include <strings.h>

enum { HALF = 2, SIGN = 0x80 };

/* In a K format, the biases are subtracted. */
static void unpack_scale_and_minimum(const uint8_t *from, const kiln_block_part *to) {
    memcpy(to->scales, from, 2 * HALF);
    to->scales[2 * HALF - 1] ^= SIGN;
}

static void unpack_signed(uint8_t *restrict to, int count, const uint8_t *restrict from) {
    for (int i = 0; i < count; i++) to[i] = from[i] ^ SIGN;
}

static void unpack_q4_0(const uint8_t *from, const kiln_block_part *to) {
    memcpy(to->scales, from, HALF);
    kiln_unpack_bits(to->codes, 32, from + 2, 4, 16, 0);
}

static void unpack_q4_1(const uint8_t *from, const kiln_block_part *to) {
    memcpy(to->scales, from, 2 * HALF);
    kiln_unpack_bits(to->codes, 32, from + 4, 4, 16, 0);
}

static void unpack_q5_0(const uint8_t *from, const kiln_block_part *to) {
    memcpy(to->scales, from, HALF);
    kiln_unpack_bits(to->codes, 32, from + 6, 4, 16, 0);
    kiln_unpack_bits(to->codes, 32, from + 2, 1, 1, 4);
}

static void unpack_q5_1(const uint8_t *from, const kiln_block_part *to) {
    memcpy(to->scales, from, 2 * HALF);
    kiln_unpack_bits(to->codes, 32, from + 8, 4, 16, 0);
    kiln_unpack_bits(to->codes, 32, from + 4, 1, 1, 4);
}

static void unpack_q8_0(const uint8_t *from, const kiln_block_part *to) {
    memcpy(to->scales, from, HALF);
    unpack_signed(to->codes, 32, from + 2);
}

static void unpack_q2_k(const uint8_t *from, const kiln_block_part *to) {
    unpack_scale_and_minimum(from + 80, to);
    kiln_unpack_bits(to->factors, 32, from, 4, 16, 0);
    kiln_unpack_bits(to->codes, 256, from + 16, 2, 32, 0);
}

static void unpack_q3_k(const uint8_t *from, const kiln_block_part *to) {
    memcpy(to->scales, from + 108, HALF);
    kiln_unpack_bits(to->factors, 16, from + 96, 4, 8, 0);
    kiln_unpack_bits(to->factors, 16, from + 104, 2, 4, 4);
    kiln_unpack_bits(to->codes, 256, from + 32, 2, 32, 0);
    kiln_unpack_bits(to->codes, 256, from, 1, 32, 2);
}

/* Twelve bytes hold eight factors of scales and eight of biases. The first four of each have a byte
 * of their own, whose top bits belong to the last four. */
static void unpack_k_scales(const uint8_t *from, const kiln_block_part *to) {
    unpack_scale_and_minimum(from, to);
    for (int kind = 0; kind < 2; kind++)
        for (int i = 0; i < 4; i++) {
            uint8_t own = from[4 + 4 * kind + i];
            to->factors[8 * kind + i] = own & 63;
            to->factors[8 * kind + 4 + i] =
                (uint8_t)((from[12 + i] >> 4 * kind & 15) | own >> 6 << 4);
        }
}

static void unpack_q4_k(const uint8_t *from, const kiln_block_part *to) {
    unpack_k_scales(from, to);
    kiln_unpack_bits(to->codes, 256, from + 16, 4, 32, 0);
}

static void unpack_q5_k(const uint8_t *from, const kiln_block_part *to) {
    unpack_k_scales(from, to);
    kiln_unpack_bits(to->codes, 256, from + 48, 4, 32, 0);
    kiln_unpack_bits(to->codes, 256, from + 16, 1, 32, 4);
}

static void unpack_q6_k(const uint8_t *from, const kiln_block_part *to) {
    memcpy(to->scales, from + 208, HALF);
    unpack_signed(to->factors, 16, from + 192);
    kiln_unpack_bits(to->codes, 256, from, 4, 64, 0);
    kiln_unpack_bits(to->codes, 256, from + 128, 2, 32, 4);
}

static void unpack_iq4_xs(const uint8_t *from, const kiln_block_part *to) {
    memcpy(to->scales, from, HALF);
    kiln_unpack_bits(to->factors, 8, from + 4, 4, 1, 0);
    kiln_unpack_bits(to->factors, 8, from + 2, 2, 1, 4);
    kiln_unpack_bits(to->codes, 256, from + 8, 4, 16, 0);
}

/* The scale is 2^(byte - 128), which a bfloat16 holds exactly, for 0 and 1 as a subnormal. */
static void unpack_mxfp4(const uint8_t *from, const kiln_block_part *to) {
    uint16_t scale = (uint16_t)(*from < 2 ? 0x20 << *from : (*from - 1) << 7);
    memcpy(to->scales, &scale, HALF);
    kiln_unpack_bits(to->codes, 32, from + 1, 4, 16, 0);
}

/* Levels are stored above their zero. Those of MXFP4 are twice the values of FP4. */
#define IQ4_LEVELS                                                                                 \
    .zero = 128, .has_levels = true,                                                               \
    .levels = {1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241}
#define FP4_LEVELS                                                                                 \
    .zero = 12, .has_levels = true,                                                                \
    .levels = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0}
#define F16 .scale_type = KILN_F16
#define BIASED F16, .has_biases = true

/* A block in memory is two of the file's where that fills a word with their scales. */
/* clang-format off */
static const kiln_block_format formats[] = {
    /* name, GGUF's number, weights, bytes; block, bits, group, ... */
    {{"q4_0",    2,  32,  18}, {"",  64, 4, 32, .zero = 8, F16},   unpack_q4_0, kiln_quantize_q4_0},
    {{"q4_1",    3,  32,  20}, {"",  32, 4, 32, BIASED},           unpack_q4_1},
    {{"q5_0",    6,  32,  22}, {"",  64, 5, 32, .zero = 16, F16},  unpack_q5_0},
    {{"q5_1",    7,  32,  24}, {"",  32, 5, 32, BIASED},           unpack_q5_1},
    {{"q8_0",    8,  32,  34}, {"",  64, 8, 32, .zero = 128, F16}, unpack_q8_0, kiln_quantize_q8_0},
    {{"q2_k",   10, 256,  84}, {"", 256, 2, 16, BIASED, .factor_bits = 4}, unpack_q2_k},
    {{"q3_k",   11, 256, 110}, {"", 256, 3, 16, .zero = 4, F16, .factor_bits = 6,
                                .factor_zero = 32},                unpack_q3_k},
    {{"q4_k",   12, 256, 144}, {"", 256, 4, 32, BIASED, .factor_bits = 6},
                                                                   unpack_q4_k, kiln_quantize_q4_k},
    {{"q5_k",   13, 256, 176}, {"", 256, 5, 32, BIASED, .factor_bits = 6}, unpack_q5_k},
    {{"q6_k",   14, 256, 210}, {"", 256, 6, 16, .zero = 32, F16, .factor_bits = 8,
                                .factor_zero = 128},               unpack_q6_k},
    {{"iq4_nl", 20,  32,  18}, {"",  64, 4, 32, F16, IQ4_LEVELS},  unpack_q4_0},
    {{"iq4_xs", 23, 256, 136}, {"", 256, 4, 32, F16, .factor_bits = 6, .factor_zero = 32,
                                IQ4_LEVELS},                       unpack_iq4_xs},
    {{"mxfp4",  39,  32,  17}, {"",  64, 4, 32, .scale_type = KILN_BF16, FP4_LEVELS}, unpack_mxfp4},
};
/* clang-format on */

const kiln_quantization *kiln_quantization_at(size_t position) {
    return position < KILN_LENGTH(formats) ? &formats[position].about : NULL;
}

const kiln_block_format *kiln_find_block_format(const char *name) {
    for (size_t i = 0; name && i < KILN_LENGTH(formats); i++)
        if (strcasecmp(name, formats[i].about.name) == 0) return &formats[i];
    return NULL;
}
