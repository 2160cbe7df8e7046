/* Dequantising, written out. Each step has the shape [panels, 16, blocks, weights of a block]. */
#include "graph/decompose.h"

#include "graph/compose.h"

typedef struct decoder {
    const kiln_encoding *encoding;
    kiln_block_layout layout;
    kiln_tensor *words;    /* [words of a block, panels, 16, blocks] */
    kiln_tensor *position; /* of each weight within its block, as a u32 vector */
    kiln_shape shape;
} decoder;

/* For each weight, the element of the field at `index`, which is a vector like the position. */
static kiln_tensor *field(const decoder *d, kiln_field which, kiln_tensor *index) {
    const struct kiln_field_layout *own = &d->layout.fields[which];
    const kiln_view weights_last = {d->shape, {1, 2, 3, 0}, {1, 1, 1, 1}};
    kiln_tensor *value = NULL;
    for (const kiln_plane *plane = own->planes; plane < own->planes + own->plane_count; plane++) {
        int each = 32 / plane->width, side_by_side = (int)kiln_least(each, 4);
        kiln_tensor *word =
            kiln_map_int(KILN_OP_ADD, kiln_map_int(KILN_OP_DIV, index, each), plane->first_word);
        kiln_tensor *lane = kiln_map_int(KILN_OP_REM, index, side_by_side);
        kiln_tensor *layer =
            kiln_map_int(KILN_OP_DIV, kiln_map_int(KILN_OP_REM, index, each), side_by_side);
        kiln_tensor *shift =
            kiln_map2(KILN_OP_ADD, kiln_map_int(KILN_OP_MUL, lane, 32 / side_by_side),
                      kiln_map_int(KILN_OP_MUL, layer, plane->width));
        kiln_tensor *bits =
            kiln_viewed(kiln_graph_gather(d->words, kiln_cast(word, KILN_I32)), &weights_last);
        bits = kiln_map2(KILN_OP_SHR, bits, kiln_broadcast(shift, &d->shape));
        bits = kiln_map_int(KILN_OP_AND, bits, ((int64_t)1 << plane->width) - 1);
        bits = kiln_map_int(KILN_OP_SHL, bits, plane->low_bit);
        value = plane == own->planes ? bits : kiln_map2(KILN_OP_OR, value, bits);
    }
    return value;
}

/* The index of each weight's element in a field with one for each `span`, and then those of the
 * biases. */
static kiln_tensor *shared_by(const decoder *d, int span, bool is_bias) {
    return kiln_map_int(KILN_OP_ADD, kiln_map_int(KILN_OP_DIV, d->position, span),
                        is_bias * d->encoding->block / span);
}

static kiln_tensor *coefficient(const decoder *d, bool is_bias) {
    const kiln_encoding *encoding = d->encoding;
    kiln_tensor *bits =
        field(d, KILN_FIELD_SCALES, shared_by(d, kiln_scale_span(encoding), is_bias));
    if (kiln_dtype_is_half(encoding->scale_type)) bits = kiln_cast(bits, KILN_U16);
    kiln_tensor *value = kiln_widen(kiln_graph_map(KILN_OP_BITCAST, encoding->scale_type, &bits));
    if (!encoding->factor_bits) return value;
    kiln_tensor *factor =
        kiln_cast(field(d, KILN_FIELD_FACTORS, shared_by(d, encoding->group, is_bias)), KILN_F32);
    return kiln_map2(KILN_OP_MUL, value, kiln_map_int(KILN_OP_SUB, factor, encoding->factor_zero));
}

static kiln_tensor *levels(const decoder *d) {
    const kiln_encoding *encoding = d->encoding;
    kiln_tensor *code = field(d, KILN_FIELD_CODES, d->position), *level = code;
    for (int i = 0; encoding->has_levels && i < (int)sizeof encoding->levels; i++)
        level = kiln_select(kiln_map_int(KILN_OP_EQ, code, i),
                            kiln_like_int(code, encoding->levels[i]), level);
    kiln_tensor *zero = encoding->has_zeros
                            ? field(d, KILN_FIELD_ZEROS, shared_by(d, encoding->group, false))
                            : kiln_like_int(code, encoding->zero);
    return kiln_map2(KILN_OP_SUB, kiln_cast(level, KILN_F32), kiln_cast(zero, KILN_F32));
}

kiln_tensor *kiln_decompose_dequantize(kiln_tensor *words, const kiln_encoding *encoding,
                                       const kiln_shape *shape) {
    if (!words) return NULL;
    decoder d = {encoding, kiln_block_layout_of(encoding)};
    int64_t panels = kiln_shape_of(words)->dims[0], length = shape->dims[shape->rank - 1];
    int64_t blocks = kiln_divide_up(length, encoding->block);
    d.shape = KILN_SHAPE(panels, KILN_PANEL_ROWS, blocks, encoding->block);
    d.words =
        kiln_viewed(words, &(kiln_view){KILN_SHAPE(d.layout.words, panels, KILN_PANEL_ROWS, blocks),
                                        {1, 0, 2, 1},
                                        {1, 1, 1, d.layout.words}});
    d.position = kiln_cast(
        kiln_graph_iota(kiln_tensor_device(words), KILN_I32, &KILN_SHAPE(encoding->block)),
        KILN_U32);
    kiln_tensor *all = kiln_map2(KILN_OP_MUL, coefficient(&d, false), levels(&d));
    if (encoding->has_biases) all = kiln_map2(KILN_OP_ADD, all, coefficient(&d, true));
    all = kiln_reshaped(all, &KILN_SHAPE(panels * KILN_PANEL_ROWS, blocks * encoding->block));
    all = kiln_narrowed(kiln_narrowed(all, 0, 0, kiln_shape_size(shape) / length), 1, 0, length);
    return kiln_reshaped(all, shape);
}
