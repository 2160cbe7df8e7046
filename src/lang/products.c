/* Matrix products. In `x + a @ b`, x initialises the accumulator. In `c += a @ b` inside a loop, c
 * itself is the accumulator. */
#include "lang/builder.h"

#include <kiln/linalg.h>

enum { ROW, COLUMN, BATCH };

typedef struct product {
    const lang_token *at;
    lang_tile left, right;
    int precision;
} product;

static bool is_call_of_dot(const lang_node *node) {
    return node->kind == NODE_CALL && kiln_lang_is_among(node->at, " dot dot_tf32 ");
}

static bool is_binary(const lang_node *node, const char *symbol) {
    return node->kind == NODE_BINARY && kiln_lang_is(node->at, symbol);
}

static bool is_bare_product(const lang_node *node) {
    const lang_node *first = node->parts[0];
    return is_binary(node, "@") ||
           (is_call_of_dot(node) && first && first->next && !first->next->next);
}

/* Converts the operands, and gives the result's type and shape. */
static lang_tile check(lang_builder *b, product *p) {
    const lang_tile *x = &p->left, *y = &p->right;
    if (x->rank < 2 || x->rank > 3 || y->rank != x->rank || x->sizes[COLUMN] != y->sizes[ROW] ||
        (x->rank == 3 && x->sizes[BATCH] != y->sizes[BATCH]))
        LANG_FAIL(
            b, p->at,
            "expected a product of [M, K] by [K, N], or [M, K, B] by [K, N, B], but found %s by %s",
            kiln_lang_describe(b, x), kiln_lang_describe(b, y));
    kiln_dtype common = kiln_lang_common_type(x, y),
               operands = x->dtype == y->dtype ? x->dtype : common;
    lang_tile result = {.dtype = kiln_dtype_is_narrow(common) ? KILN_F32 : common};
    if (kiln_dtype_is_unsigned(common)) operands = result.dtype = common - (KILN_U8 - KILN_I8);
    if (operands == KILN_BOOL) operands = common;
    p->left = kiln_lang_cast(b, p->at, p->left, operands);
    p->right = kiln_lang_cast(b, p->at, p->right, operands);
    for (int i = 0; i < x->rank; i++)
        kiln_lang_add_size(b, p->at, &result, (i == COLUMN ? y : x)->sizes[i], 0);
    return result;
}

/* The axis at a position, if it is that of a materialised tile and is not taken. Otherwise 0. */
static kiln_ref stored_axis(lang_builder *b, const lang_tile *tile, int position,
                            kiln_axis_set taken) {
    return kiln_ir_axes(b->ir, tile->axes[position]) & tile->stored_axes & ~taken
               ? tile->axes[position]
               : 0;
}

static void add_to(lang_builder *b, product p, kiln_ref var, const kiln_ref axes[2]) {
    kiln_axis_set taken = kiln_ir_axes(b->ir, var);
    kiln_ref k_axis = stored_axis(b, &p.left, COLUMN, taken);
    if (!k_axis) k_axis = stored_axis(b, &p.right, ROW, taken);
    if (!k_axis) k_axis = kiln_lang_shared_axis(b, p.left.sizes[COLUMN], taken);
    kiln_lang_rename(b, &p.left, (kiln_ref[]){axes[ROW], k_axis});
    kiln_lang_rename(b, &p.right, (kiln_ref[]){k_axis, axes[COLUMN]});
    kiln_ir_dot(b->ir, var, p.left.ref, p.right.ref, k_axis, p.precision);
}

static lang_tile multiply(lang_builder *b, product p, lang_tile result) {
    /* An accumulator has two axes, even if a size is 1. */
    lang_tile matrix = result;
    for (int i = 0; i < 2; i++)
        if (result.sizes[i] == 1)
            matrix.axes[i] = kiln_lang_shared_axis(b, 1, kiln_lang_axes_of(b, &matrix));
    kiln_ref var = kiln_lang_materialize(b, &matrix);
    add_to(b, p, var, matrix.axes);
    matrix.ref = kiln_ir_read(b->ir, var);
    for (int i = 0; i < 2; i++)
        if (result.sizes[i] == 1) kiln_lang_reindex(b, &matrix, i, kiln_ir_int(b->ir, KILN_I32, 0));
    return matrix;
}

static lang_tile multiply_batches(lang_builder *b, product p, lang_tile result) {
    kiln_ir *ir = b->ir;
    lang_tile one = result;
    kiln_ref var = kiln_lang_materialize(b, &result),
             batch = kiln_ir_loop(ir, kiln_ir_int(ir, KILN_I32, result.sizes[BATCH]));
    lang_tile *parts[] = {&p.left, &p.right, &one};
    for (size_t i = 0; i < KILN_LENGTH(parts); i++) {
        kiln_lang_reindex(b, parts[i], BATCH, batch);
        parts[i]->rank = 2;
    }
    one = multiply(b, p, one);
    kiln_lang_rename(b, &one, result.axes);
    kiln_ref is_own =
        kiln_ir_binary(ir, KILN_OP_EQ, result.axes[BATCH] ? result.axes[BATCH] : batch, batch);
    kiln_ir_write(ir, var, kiln_ir_select(ir, is_own, one.ref, kiln_ir_read(ir, var)));
    kiln_ir_end(ir);
    result.ref = kiln_ir_read(ir, var);
    return result;
}

static bool is_like(const lang_tile *tile, const lang_tile *model) {
    bool same = tile->dtype == model->dtype && !tile->is_pointer && tile->rank == model->rank;
    for (int i = 0; i < tile->rank && same; i++) same = tile->sizes[i] == model->sizes[i];
    return same;
}

static lang_carried *accumulator_of(lang_builder *b, const lang_variable *target,
                                    const lang_tile *result) {
    lang_carried *carried = b->construct && target ? b->construct->carried : NULL;
    while (carried && carried->variable != target) carried = carried->next;
    bool has_two_axes = result->rank == 2 && result->sizes[ROW] > 1 && result->sizes[COLUMN] > 1;
    return carried && has_two_axes && is_like(&carried->stored, result) ? carried : NULL;
}

static bool can_initialize(const lang_tile *start, const lang_tile *result) {
    bool fits = !start->is_pointer && start->rank <= result->rank &&
                kiln_lang_common_type(start, result) == result->dtype;
    for (int i = 1; i <= start->rank && fits; i++)
        fits = start->sizes[start->rank - i] == 1 ||
               start->sizes[start->rank - i] == result->sizes[result->rank - i];
    return fits;
}

static lang_tile accumulate(lang_builder *b, product p, const lang_tile *start,
                            lang_variable *target) {
    kiln_dtype common = kiln_lang_common_type(&p.left, &p.right);
    lang_tile result = check(b, &p);
    bool is_signless = kiln_dtype_is_unsigned(common);
    bool starts = start && !is_signless && can_initialize(start, &result);
    result = kiln_lang_convert(
        b, p.at, starts ? *start : kiln_lang_scalar(b, kiln_ir_int(b->ir, result.dtype, 0)),
        &result);
    lang_carried *carried = starts ? accumulator_of(b, target, &result) : NULL;
    if (carried) {
        kiln_lang_rename(b, &result, carried->stored.axes);
        if (result.ref != carried->stored.ref) kiln_ir_write(b->ir, carried->var, result.ref);
        add_to(b, p, carried->var, result.axes);
        carried->stored.ref = kiln_ir_read(b->ir, carried->var);
        return carried->stored;
    }
    result = (result.rank == 3 ? multiply_batches : multiply)(b, p, result);
    if (is_signless) result = kiln_lang_cast(b, p.at, result, common);
    return start && !starts ? kiln_lang_binary(b, p.at, KILN_OP_ADD, *start, result) : result;
}

lang_tile kiln_lang_product(lang_builder *b, const lang_node *node, lang_variable *target,
                            bool adds_to_target) {
    lang_tile start = adds_to_target ? target->value : (lang_tile){0};
    if (!adds_to_target && is_binary(node, "+") && is_bare_product(node->parts[1])) {
        start = kiln_lang_value(b, node->parts[0]);
        node = node->parts[1];
    }
    if (!is_bare_product(node) && (adds_to_target || !is_call_of_dot(node))) return (lang_tile){0};
    bool is_call = node->kind == NODE_CALL;
    if (is_call) kiln_lang_count_arguments(b, node, 2, 3);
    const lang_node *second = is_call ? node->parts[0]->next : node->parts[1];
    product p = {node->at, kiln_lang_unmasked_value(b, node->parts[0]),
                 .precision = kiln_lang_is(node->at, "dot_tf32") ? KILN_PRECISION_TF32
                                                                 : KILN_PRECISION_FULL};
    p.right = kiln_lang_unmasked_value(b, second);
    if (is_call && second->next) start = kiln_lang_unmasked_value(b, second->next);
    kiln_lang_step(b, node->at);
    return accumulate(b, p, start.ref ? &start : NULL, target);
}
