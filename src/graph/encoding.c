/* The layout of a block of quantised weights. */
#include "graph/encoding.h"

static void add_field(kiln_block_layout *layout, kiln_field which, int count, int bits) {
    struct kiln_field_layout *field = &layout->fields[which];
    field->count = count;
    for (int width = 32, low_bit = 0; width; width /= 2) {
        if (!(bits & width)) continue;
        int words = (int)kiln_divide_up(count * width, 32);
        field->planes[field->plane_count++] = (kiln_plane){layout->words, words, width, low_bit};
        layout->words += words;
        low_bit += width;
    }
}

kiln_block_layout kiln_block_layout_of(const kiln_encoding *encoding) {
    kiln_block_layout layout = {0};
    int groups = encoding->block / encoding->group, kinds = 1 + encoding->has_biases;
    add_field(&layout, KILN_FIELD_SCALES, kinds * encoding->block / kiln_scale_span(encoding),
              8 * (int)kiln_dtype_size(encoding->scale_type));
    add_field(&layout, KILN_FIELD_FACTORS, kinds * groups, encoding->factor_bits);
    add_field(&layout, KILN_FIELD_ZEROS, groups, 8 * encoding->has_zeros);
    add_field(&layout, KILN_FIELD_CODES, encoding->block, encoding->bits);
    return layout;
}

int64_t kiln_row_words(const kiln_encoding *encoding, int64_t weights) {
    return kiln_divide_up(weights, encoding->block) * kiln_block_layout_of(encoding).words;
}
