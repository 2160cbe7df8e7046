/* Reading the fields of a block of quantised weights. */
#include "kernelgen/emit_weights.h"

/* One block of one row. */
typedef struct reader {
    kiln_ir *ir;
    const kiln_encoding *encoding;
    kiln_block_layout layout;
    kiln_ref buffer, first, mask; /* `first` is the index of its first word */
} reader;

static kiln_ref with_number(kiln_ir *ir, kiln_op op, kiln_ref value, int64_t number) {
    return kiln_ir_binary(ir, op, value, kiln_ir_int(ir, kiln_ir_type(ir, value), number));
}

static kiln_ref add(kiln_ir *ir, kiln_ref a, kiln_ref b) {
    return kiln_ir_binary(ir, KILN_OP_ADD, a, kiln_ir_cast(ir, kiln_ir_type(ir, a), b));
}

static kiln_ref plane_word(const reader *r, const kiln_plane *plane, kiln_ref word) {
    kiln_ir *ir = r->ir;
    kiln_ref index = add(ir, r->first, with_number(ir, KILN_OP_MUL, word, KILN_PANEL_ROWS));
    index = with_number(ir, KILN_OP_ADD, index, plane->first_word * KILN_PANEL_ROWS);
    return kiln_ir_load(ir, r->buffer, index, r->mask, 0);
}

/* The element at the i32 `position` of a field, as a u32. */
static kiln_ref element(const reader *r, kiln_field which, kiln_ref position) {
    kiln_ir *ir = r->ir;
    const struct kiln_field_layout *field = &r->layout.fields[which];
    kiln_ref value = kiln_ir_int(ir, KILN_U32, 0);
    for (const kiln_plane *plane = field->planes; plane < field->planes + field->plane_count;
         plane++) {
        int each = 32 / plane->width, side_by_side = (int)kiln_least(each, 4);
        kiln_ref word = with_number(ir, KILN_OP_INDEX_DIV, position, each);
        kiln_ref layer = with_number(ir, KILN_OP_INDEX_DIV, position, side_by_side);
        layer = with_number(ir, KILN_OP_INDEX_MOD, layer, each / side_by_side);
        kiln_ref lane = with_number(ir, KILN_OP_INDEX_MOD, position, side_by_side);
        kiln_ref shift = add(ir, with_number(ir, KILN_OP_MUL, lane, 32 / side_by_side),
                             with_number(ir, KILN_OP_MUL, layer, plane->width));
        kiln_ref bits = kiln_ir_binary(ir, KILN_OP_SHR, plane_word(r, plane, word),
                                       kiln_ir_cast(ir, KILN_U32, shift));
        bits = with_number(ir, KILN_OP_AND, bits, ((int64_t)1 << plane->width) - 1);
        value = kiln_ir_binary(ir, KILN_OP_OR, value,
                               with_number(ir, KILN_OP_SHL, bits, plane->low_bit));
    }
    return value;
}

static kiln_ref as_float(kiln_ir *ir, kiln_ref integer, kiln_ref zero) {
    integer = kiln_ir_binary(ir, KILN_OP_SUB, integer, zero);
    return kiln_ir_cast(ir, KILN_F32, kiln_ir_apply(ir, KILN_OP_BITCAST, KILN_I32, &integer));
}

/* The scale of a group, or its bias. */
static kiln_ref coefficient(const reader *r, kiln_ref group, bool is_bias) {
    kiln_ir *ir = r->ir;
    const kiln_encoding *encoding = r->encoding;
    int groups = encoding->block / encoding->group;
    kiln_ref position = with_number(ir, KILN_OP_ADD, group, is_bias * groups);
    kiln_ref bits = element(r, KILN_FIELD_SCALES,
                            encoding->factor_bits ? kiln_ir_int(ir, KILN_I32, is_bias) : position);
    if (kiln_dtype_is_half(encoding->scale_type)) bits = kiln_ir_cast(ir, KILN_U16, bits);
    kiln_ref value =
        kiln_ir_cast(ir, KILN_F32, kiln_ir_apply(ir, KILN_OP_BITCAST, encoding->scale_type, &bits));
    if (!encoding->factor_bits) return value;
    kiln_ref factor = as_float(ir, element(r, KILN_FIELD_FACTORS, position),
                               kiln_ir_int(ir, KILN_U32, encoding->factor_zero));
    return kiln_ir_binary(ir, KILN_OP_MUL, value, factor);
}

static kiln_ref level_of(const reader *r, kiln_ref code) {
    kiln_ir *ir = r->ir;
    kiln_ref word = 0;
    for (int i = 4; i-- > 0;) {
        kiln_ref own =
            kiln_ir_const(ir, KILN_U32, kiln_bits_load(KILN_U32, r->encoding->levels + 4 * i));
        word = word ? kiln_ir_select(ir, with_number(ir, KILN_OP_LT, code, 4 * i + 4), own, word)
                    : own;
    }
    word = kiln_ir_binary(ir, KILN_OP_SHR, word, with_number(ir, KILN_OP_MUL, code, 8));
    return with_number(ir, KILN_OP_AND, word, UINT8_MAX);
}

kiln_ref kiln_emit_weight(kiln_emitter *e, const kiln_term *term) {
    kiln_ir *ir = e->ir;
    const kiln_operand *words = &e->expression->operands[term->value];
    const kiln_encoding *encoding = &words->encoding;
    reader r = {ir, encoding, kiln_block_layout_of(encoding), kiln_emit_buffer(e, (int)term->value),
                .mask = kiln_emit_term(e, term->args[0])};
    kiln_ref row = kiln_emit_index(e, term->index),
             column = kiln_emit_index(e, e->expression->terms[term->args[1]].index);
    kiln_ref panel = with_number(ir, KILN_OP_INDEX_DIV, row, KILN_PANEL_ROWS),
             block = with_number(ir, KILN_OP_INDEX_DIV, column, encoding->block);
    r.first = add(ir, with_number(ir, KILN_OP_MUL, panel, words->row_words * KILN_PANEL_ROWS),
                  with_number(ir, KILN_OP_INDEX_MOD, row, KILN_PANEL_ROWS));
    r.first =
        add(ir, r.first, with_number(ir, KILN_OP_MUL, block, r.layout.words * KILN_PANEL_ROWS));
    kiln_ref position =
        kiln_ir_cast(ir, KILN_I32, with_number(ir, KILN_OP_INDEX_MOD, column, encoding->block));
    kiln_ref group = with_number(ir, KILN_OP_INDEX_DIV, position, encoding->group);
    kiln_ref code = element(&r, KILN_FIELD_CODES, position);
    kiln_ref zero = encoding->has_zeros ? element(&r, KILN_FIELD_ZEROS, group)
                                        : kiln_ir_int(ir, KILN_U32, encoding->zero);
    kiln_ref value =
        kiln_ir_binary(ir, KILN_OP_MUL, coefficient(&r, group, false),
                       as_float(ir, encoding->has_levels ? level_of(&r, code) : code, zero));
    return encoding->has_biases
               ? kiln_ir_binary(ir, KILN_OP_ADD, value, coefficient(&r, group, true))
               : value;
}
