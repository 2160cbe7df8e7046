/* Reading the fields of a block of quantised weights. */
#include "kernelgen/emit_weights.h"

enum { QUAD = 4 }; /* elements in the bytes of a word */

static kiln_digit digit_quotient(kiln_ir *ir, kiln_digit d, int64_t divisor) {
    if (!d.value || divisor / d.unit >= d.count) return (kiln_digit){0};
    int64_t rest = kiln_most(divisor / d.unit, 1);
    return (kiln_digit){kiln_ir_with(ir, KILN_OP_INDEX_DIV, d.value, rest),
                        kiln_most(d.unit / divisor, 1), d.count / rest};
}

static kiln_digit digit_modulo(kiln_ir *ir, kiln_digit d, int64_t divisor) {
    if (!d.value || divisor <= d.unit) return (kiln_digit){0};
    int64_t count = divisor / d.unit;
    if (count >= d.count) return d;
    kiln_ref value = kiln_ir_with(ir, KILN_OP_INDEX_MOD, d.value, count);
    return (kiln_digit){kiln_ir_cast(ir, KILN_I32, value), d.unit, count};
}

static kiln_position quotient(kiln_ir *ir, kiln_position p, int64_t divisor) {
    return (kiln_position){digit_quotient(ir, p.lanes, divisor),
                           digit_quotient(ir, p.tile, divisor), p.offset / divisor};
}

static kiln_position modulo(kiln_ir *ir, kiln_position p, int64_t divisor) {
    return (kiln_position){digit_modulo(ir, p.lanes, divisor), digit_modulo(ir, p.tile, divisor),
                           p.offset % divisor};
}

/* `base + p * factor`, in the type of the base. The constant comes last, so that all words of a
 * block share the rest of their index. */
static kiln_ref add_times(kiln_ir *ir, kiln_ref base, kiln_position p, int64_t factor) {
    const kiln_digit digits[] = {p.tile, p.lanes};
    for (const kiln_digit *d = digits; d < digits + KILN_LENGTH(digits); d++)
        if (d->value)
            base =
                kiln_ir_offset(ir, base, kiln_ir_with(ir, KILN_OP_MUL, d->value, d->unit * factor));
    return kiln_ir_with(ir, KILN_OP_ADD, base, p.offset * factor);
}

static kiln_ref shifted_down(kiln_ir *ir, kiln_ref word, kiln_position count, int bits) {
    return kiln_ir_binary(ir, KILN_OP_SHR, word,
                          add_times(ir, kiln_ir_int(ir, KILN_U32, 0), count, bits));
}

static kiln_ref plane_word(const kiln_block_reader *r, const kiln_plane *plane,
                           kiln_position word) {
    word.offset += plane->first_word;
    kiln_ref load = kiln_ir_load(r->ir, r->buffer,
                                 add_times(r->ir, r->first, word, KILN_PANEL_ROWS), r->mask, 0);
    kiln_early_words *early = r->early;
    for (int i = 0; early && i < early->count; i++)
        if (early->loads[i] == load) return early->values[i];
    if (!early || early->count == KILN_LENGTH(early->loads)) return load;
    early->loads[early->count] = load;
    return early->values[early->count++] =
               kiln_ir_read(r->ir, kiln_ir_var(r->ir, kiln_ir_axes(r->ir, load), load));
}

/* The elements of a field that share a word with the one at `position`, as its bytes. */
static kiln_ref quad_at(const kiln_block_reader *r, kiln_field which, kiln_position position) {
    kiln_ir *ir = r->ir;
    const struct kiln_field_layout *field = &r->layout.fields[which];
    kiln_position quad = quotient(ir, position, QUAD);
    kiln_ref value = kiln_ir_int(ir, KILN_U32, 0);
    for (const kiln_plane *plane = field->planes; plane < field->planes + field->plane_count;
         plane++) {
        int layers = 8 / plane->width;
        kiln_position layer = modulo(ir, quad, layers);
        kiln_ref bits = plane_word(r, plane, quotient(ir, quad, layers));
        int64_t down = layer.offset * plane->width - plane->low_bit;
        layer.offset = 0;
        bits = shifted_down(ir, bits, layer, plane->width);
        bits =
            kiln_ir_with(ir, down < 0 ? KILN_OP_SHL : KILN_OP_SHR, bits, down < 0 ? -down : down);
        int64_t mask = (((int64_t)1 << plane->width) - 1) << plane->low_bit;
        value = kiln_ir_binary(ir, KILN_OP_OR, value,
                               kiln_ir_with(ir, KILN_OP_AND, bits, mask * 0x01010101));
    }
    return value;
}

static kiln_ref byte_of(kiln_ir *ir, kiln_ref quad, kiln_position position) {
    return kiln_ir_with(ir, KILN_OP_AND, shifted_down(ir, quad, modulo(ir, position, QUAD), 8),
                        UINT8_MAX);
}

static kiln_ref byte_at(const kiln_block_reader *r, kiln_field which, kiln_position position) {
    return byte_of(r->ir, quad_at(r, which, position), position);
}

static kiln_ref scale_at(const kiln_block_reader *r, kiln_position position) {
    kiln_ir *ir = r->ir;
    const kiln_plane *plane = r->layout.fields[KILN_FIELD_SCALES].planes;
    int each = 32 / plane->width;
    kiln_ref bits = shifted_down(ir, plane_word(r, plane, quotient(ir, position, each)),
                                 modulo(ir, position, each), plane->width);
    if (each > 1) bits = kiln_ir_cast(ir, KILN_U16, bits);
    return kiln_ir_cast(ir, KILN_F32,
                        kiln_ir_apply(ir, KILN_OP_BITCAST, r->encoding->scale_type, &bits));
}

static kiln_ref as_float(kiln_ir *ir, kiln_ref integer, kiln_ref zero) {
    integer = kiln_ir_binary(ir, KILN_OP_SUB, integer, zero);
    return kiln_ir_cast(ir, KILN_F32, kiln_ir_apply(ir, KILN_OP_BITCAST, KILN_I32, &integer));
}

static kiln_position group_of(const kiln_block_reader *r) {
    return quotient(r->ir, r->column, r->encoding->group);
}

/* The scale of the group, or its bias. */
static kiln_ref coefficient(const kiln_block_reader *r, bool is_bias) {
    kiln_ir *ir = r->ir;
    const kiln_encoding *encoding = r->encoding;
    kiln_position group = group_of(r);
    group.offset += is_bias * encoding->block / encoding->group;
    if (!encoding->factor_bits) return scale_at(r, group);
    kiln_ref factor = as_float(ir, byte_at(r, KILN_FIELD_FACTORS, group),
                               kiln_ir_int(ir, KILN_U32, encoding->factor_zero));
    kiln_position own = {.offset = is_bias};
    return kiln_ir_binary(ir, KILN_OP_MUL, scale_at(r, own), factor);
}

static kiln_ref zero_of(const kiln_block_reader *r) {
    return r->encoding->has_zeros ? byte_at(r, KILN_FIELD_ZEROS, group_of(r))
                                  : kiln_ir_int(r->ir, KILN_U32, r->encoding->zero);
}

kiln_block_reader kiln_open_block(kiln_emitter *e, const kiln_term *weights, kiln_ref panel,
                                  kiln_ref row, kiln_ref start, kiln_position column) {
    kiln_ir *ir = e->ir;
    const kiln_operand *words = &e->expression->operands[weights->value];
    const kiln_encoding *encoding = &words->encoding;
    kiln_block_reader r = {ir, encoding, kiln_block_layout_of(encoding),
                           kiln_emit_buffer(e, (int)weights->value),
                           kiln_emit_term(e, weights->args[0])};
    int64_t block_step = r.layout.words * KILN_PANEL_ROWS;
    r.first = kiln_ir_offset(
        ir, kiln_ir_with(ir, KILN_OP_MUL, panel, words->row_words * KILN_PANEL_ROWS), row);
    start = kiln_ir_with(ir, KILN_OP_INDEX_DIV, start, encoding->block);
    r.first = kiln_ir_offset(ir, r.first, kiln_ir_with(ir, KILN_OP_MUL, start, block_step));
    r.first = add_times(ir, r.first, quotient(ir, column, encoding->block), block_step);
    r.column = modulo(ir, column, encoding->block);
    return r;
}

kiln_ref kiln_read_levels(const kiln_block_reader *r) {
    kiln_ref operands[] = {0, 0, quad_at(r, KILN_FIELD_CODES, r->column)};
    if (!r->encoding->has_levels) return operands[2];
    for (int half = 0; half < 2; half++)
        operands[half] = kiln_ir_const(r->ir, KILN_U64,
                                       kiln_bits_load(KILN_U64, r->encoding->levels + 8 * half));
    return kiln_ir_apply(r->ir, KILN_OP_LOOKUP4, KILN_U32, operands);
}

kiln_ref kiln_read_scale(const kiln_block_reader *r) { return coefficient(r, false); }

kiln_ref kiln_read_offset(const kiln_block_reader *r) {
    kiln_ir *ir = r->ir;
    kiln_ref bias = r->encoding->has_biases ? coefficient(r, true) : 0;
    if (!r->encoding->has_zeros && !r->encoding->zero) return bias;
    kiln_ref shift = kiln_ir_binary(ir, KILN_OP_MUL, coefficient(r, false),
                                    as_float(ir, kiln_ir_int(ir, KILN_U32, 0), zero_of(r)));
    return bias ? kiln_ir_binary(ir, KILN_OP_ADD, shift, bias) : shift;
}

/* If a tile of K is a run of columns, its lanes stay apart from its start. A GPU's thread can then
 * tell which of its lanes share a word. */
static kiln_position column_of(kiln_emitter *e, const kiln_term *term) {
    const kiln_counting *k = &e->counts[KILN_ROLE_K];
    if (k->axis && k->tile && k->tile == kiln_power_of_two_above(k->tile) &&
        kiln_plan_reads_whole_rows(e->plan, term))
        return (kiln_position){{k->axis, 1, k->tile},
                               {kiln_ir_with(e->ir, KILN_OP_INDEX_DIV, k->base, k->tile), k->tile,
                                KILN_MAX_POINTS / k->tile}};
    kiln_ref column = kiln_emit_index(e, e->expression->terms[term->args[1]].index);
    return (kiln_position){{column, 1, KILN_MAX_POINTS}};
}

/* A byte in the low bits of 2^23 is a float already. On CUDA one `dot4` puts it there, and leaves
 * the busier integer unit alone. */
static kiln_ref level_less_zero(const kiln_emitter *e, const kiln_block_reader *r) {
    enum { TWO_TO_23 = 0x4b000000 };
    kiln_ir *ir = r->ir;
    kiln_ref levels = kiln_read_levels(r), magic = kiln_ir_int(ir, KILN_U32, TWO_TO_23);
    if (e->plan->target->language != KILN_LANGUAGE_CUDA)
        return as_float(ir, byte_of(ir, levels, r->column), zero_of(r));
    kiln_ref shift = add_times(ir, kiln_ir_int(ir, KILN_U32, 0), modulo(ir, r->column, QUAD), 8);
    kiln_ref selector = kiln_ir_binary(ir, KILN_OP_SHL, kiln_ir_int(ir, KILN_U32, 1), shift);
    kiln_ref level =
        kiln_ir_apply(ir, KILN_OP_DOT4, KILN_U32, (kiln_ref[]){levels, selector, magic});
    kiln_ref zero = kiln_ir_binary(ir, KILN_OP_OR, zero_of(r), magic);
    return kiln_ir_binary(ir, KILN_OP_SUB, kiln_ir_apply(ir, KILN_OP_BITCAST, KILN_F32, &level),
                          kiln_ir_apply(ir, KILN_OP_BITCAST, KILN_F32, &zero));
}

/* Where there are biases, the product is exact, so fusing the sum changes nothing. */
kiln_ref kiln_emit_weight(kiln_emitter *e, const kiln_term *term) {
    kiln_ir *ir = e->ir;
    kiln_ref row = kiln_emit_index(e, term->index);
    kiln_block_reader r =
        kiln_open_block(e, term, kiln_ir_with(ir, KILN_OP_INDEX_DIV, row, KILN_PANEL_ROWS),
                        kiln_ir_with(ir, KILN_OP_INDEX_MOD, row, KILN_PANEL_ROWS),
                        kiln_emit_int(e, 0), column_of(e, term));
    bool has_biases = r.encoding->has_biases;
    kiln_ref operands[] = {coefficient(&r, false), 0, 0};
    operands[1] = level_less_zero(e, &r);
    if (has_biases) operands[2] = coefficient(&r, true);
    return kiln_ir_apply(ir, has_biases ? KILN_OP_FMA : KILN_OP_MUL, KILN_F32, operands);
}
