/* The quantised formats, and the repacking of their blocks into the form of graph/encoding.h. */
#ifndef KILN_OPS_BLOCK_FORMATS_H
#define KILN_OPS_BLOCK_FORMATS_H

#include <kiln/quantization.h>

#include "graph/encoding.h"

/* The fields of the blocks that hold KILN_LARGEST_BLOCK weights, unpacked to a byte for each
 * element. Scales keep their own width. They start as zeros. */
typedef struct kiln_block_fields {
    uint8_t scales[64], factors[32], zeros[32];
    uint8_t codes[KILN_LARGEST_BLOCK];
} kiln_block_fields;

/* Where a file's block goes within those. */
typedef struct kiln_block_part {
    uint8_t *scales, *factors, *codes;
} kiln_block_part;

typedef struct kiln_block_format {
    kiln_quantization about;
    kiln_encoding encoding; /* without its name */
    void (*unpack)(const uint8_t *from, const kiln_block_part *to);
    /* Rounds one file block's weights, or is NULL. False if they are beyond the format's range. */
    bool (*quantize)(const float *weights, const kiln_block_part *to);
} kiln_block_format;

/* By its name, in any case of letters. NULL, with no error, if there is none. */
const kiln_block_format *kiln_find_block_format(const char *name);

/* Adds a field of `count` elements that are `width` bits wide to `to`, from its bit `low_bit` on.
 * In `from`, `run` consecutive elements lie in consecutive bytes, and the next run above them in
 * the same bytes, until those are full. */
static inline void kiln_unpack_bits(uint8_t *restrict to, int count, const uint8_t *restrict from,
                                    int width, int run, int low_bit) {
    for (; count > 0; from += run)
        for (int shift = 0; shift < 8 && count > 0; shift += width, to += run, count -= run)
            for (int i = 0; i < run; i++)
                to[i] |= (uint8_t)((from[i] >> shift & ((1 << width) - 1)) << low_bit);
}

/* quantizers.c */
bool kiln_quantize_q8_0(const float *weights, const kiln_block_part *to);
bool kiln_quantize_q4_0(const float *weights, const kiln_block_part *to);
bool kiln_quantize_q4_k(const float *weights, const kiln_block_part *to);

/* block_packing.c */

/* Gives the blocks of a tensor. */
typedef struct kiln_block_source {
    /* Called in order, before any block of these rows is asked for. May be NULL. */
    kiln_status (*open_rows)(struct kiln_block_source *, int64_t first, int64_t count);
    /* Called on any thread, for the `count` weights from `column`. False if they cannot be had. */
    bool (*fill)(const struct kiln_block_source *, int64_t row, int64_t column, int count,
                 kiln_block_fields *block);
    int64_t row_bytes; /* of the source */
} kiln_block_source;

/* The quantised tensor, which is not empty, on an ordinary device. KILN_E_OVERFLOW if `fill` fails.
 */
kiln_tensor *kiln_pack_blocks(kiln_device *device, const kiln_encoding *encoding,
                              const kiln_shape *shape, kiln_block_source *source);

#endif
