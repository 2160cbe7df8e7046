/* How quantised weights lie in memory. Every format is repacked into this one form as it is loaded,
 * and the form is the same on every device:
 *
 *     weight = (level(code) - zero) * scale * (factor - factor_zero) + bias * bias_factor
 *
 * A row is a list of 32-bit words, in blocks. Sixteen rows are interleaved word by word into a
 * panel, so the memory is u32 [panels, words of a row, 16]. A CPU's vector and a GPU thread's
 * 16-byte load then hold the same word of several rows, which share their activations. */
#ifndef KILN_GRAPH_ENCODING_H
#define KILN_GRAPH_ENCODING_H

#include "base/dtype.h"
#include "base/integers.h"

enum { KILN_PANEL_ROWS = 16, KILN_LARGEST_BLOCK = 256 };

/* A precision that only graph passes give. The contraction's second source is quantised, and its
 * first may be rounded to int8, in steps of so many elements. */
enum { KILN_PRECISION_BLOCKS = 16, KILN_BLOCK_STEP = 32 };

/* It has no padding, since it is compared and hashed as bytes. */
typedef struct kiln_encoding {
    char name[8];
    int32_t block; /* the weights of a block: a power of two from 32 */
    int32_t bits;  /* of a code */
    int32_t group; /* the weights that share a scale, a zero and a bias: a power of two from 16 */
    int32_t zero;
    int32_t has_zeros;  /* each group has a zero of its own, in a byte */
    int32_t scale_type; /* the kiln_dtype of scales and biases */
    int32_t has_biases;
    /* If not 0, a block has one scale and one bias, and each group an integer factor for each. */
    int32_t factor_bits;
    int32_t factor_zero;
    int32_t has_levels; /* else a code is its own level */
    uint8_t levels[16];
} kiln_encoding;

/* The fields of a block, in order. In the first two, those of the biases follow those of the
 * scales. */
typedef enum kiln_field {
    KILN_FIELD_SCALES,
    KILN_FIELD_FACTORS,
    KILN_FIELD_ZEROS,
    KILN_FIELD_CODES,
    KILN_FIELD_COUNT
} kiln_field;

/* A field is stored as bit planes whose widths are powers of two: a six-bit code as a plane of its
 * low four bits, and one of its high two. Four consecutive elements of a plane lie in the four
 * bytes of one word, and the next four above them in the same bytes, until those are full. So one
 * shift and one mask give four elements as bytes. Elements wider than a byte simply lie in order.
 */
typedef struct kiln_plane {
    int first_word, words; /* within the block */
    int width;             /* in bits */
    int low_bit;           /* the bit of the element that it starts at */
} kiln_plane;

typedef struct kiln_block_layout {
    int words;
    struct kiln_field_layout {
        int count; /* of elements */
        int plane_count;
        kiln_plane planes[3];
    } fields[KILN_FIELD_COUNT];
} kiln_block_layout;

kiln_block_layout kiln_block_layout_of(const kiln_encoding *encoding);
/* The words of a row of so many weights. Its last block is padded. */
int64_t kiln_row_words(const kiln_encoding *encoding, int64_t weights);

/* Whether groups differ in more than their scales. */
static inline bool kiln_has_offsets(const kiln_encoding *encoding) {
    return encoding->has_biases || encoding->has_zeros;
}

/* The weights that share one element of KILN_FIELD_SCALES. */
static inline int kiln_scale_span(const kiln_encoding *encoding) {
    return encoding->factor_bits ? encoding->block : encoding->group;
}

#endif
