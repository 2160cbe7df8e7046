/* Matrix products. A sum that ends in a product starts the product's accumulator, and an assignment
 * of it in a loop makes the variable itself the accumulator. */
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
    lang_tile result = {.dtype = kiln_dtype_is_half(common) ? KILN_F32 : common};
    if (kiln_dtype_is_unsigned(common)) operands = result.dtype = common - (KILN_U8 - KILN_I8);
    if (operands == KILN_BOOL) operands = common;
    p->left = kiln_lang_cast(b, p->at, p->left, operands);
    p->right = kiln_lang_cast(b, p->at, p->right, operands);
    for (int i = 0; i < x->rank; i++)
        kiln_lang_add_size(b, p->at, &result, (i == COLUMN ? y : x)->sizes[i], 0);
    return result;
}

/* The axis at a position, if the tile has it from a stored one and it is not taken. */
static kiln_ref held_axis(lang_builder *b, const lang_tile *tile, int position,
                          kiln_axis_set taken) {
    return kiln_ir_axes(b->ir, tile->axes[position]) & tile->held & ~taken ? tile->axes[position]
                                                                           : 0;
}

static void add_to(lang_builder *b, product p, kiln_ref var, const kiln_ref axes[2]) {
    kiln_axis_set taken = kiln_ir_axes(b->ir, var);
    kiln_ref inner = held_axis(b, &p.left, COLUMN, taken);
    if (!inner) inner = held_axis(b, &p.right, ROW, taken);
    if (!inner) inner = kiln_lang_shared_axis(b, p.left.sizes[COLUMN], taken);
    kiln_lang_rename(b, &p.left, (kiln_ref[]){axes[ROW], inner});
    kiln_lang_rename(b, &p.right, (kiln_ref[]){inner, axes[COLUMN]});
    kiln_ir_dot(b->ir, var, p.left.ref, p.right.ref, inner, p.precision);
}

static lang_tile multiply(lang_builder *b, product p, lang_tile sums) {
    /* An accumulator has two axes, even if a size is 1. */
    lang_tile padded = sums;
    for (int i = 0; i < 2; i++)
        if (sums.sizes[i] == 1)
            padded.axes[i] = kiln_lang_shared_axis(b, 1, kiln_lang_axes_of(b, &padded));
    kiln_ref var = kiln_lang_hold(b, &padded);
    add_to(b, p, var, padded.axes);
    padded.ref = kiln_ir_read(b->ir, var);
    for (int i = 0; i < 2; i++)
        if (sums.sizes[i] == 1) kiln_lang_pick(b, &padded, i, kiln_ir_int(b->ir, KILN_I32, 0));
    return padded;
}

static lang_tile multiply_batches(lang_builder *b, product p, lang_tile sums) {
    kiln_ir *ir = b->ir;
    lang_tile one = sums;
    kiln_ref var = kiln_lang_hold(b, &sums),
             batch = kiln_ir_loop(ir, kiln_ir_int(ir, KILN_I32, sums.sizes[BATCH]));
    lang_tile *parts[] = {&p.left, &p.right, &one};
    for (size_t i = 0; i < KILN_LENGTH(parts); i++) {
        kiln_lang_pick(b, parts[i], BATCH, batch);
        parts[i]->rank = 2;
    }
    one = multiply(b, p, one);
    kiln_lang_rename(b, &one, sums.axes);
    kiln_ref is_own =
        kiln_ir_binary(ir, KILN_OP_EQ, sums.axes[BATCH] ? sums.axes[BATCH] : batch, batch);
    kiln_ir_write(ir, var, kiln_ir_select(ir, is_own, one.ref, kiln_ir_read(ir, var)));
    kiln_ir_end(ir);
    sums.ref = kiln_ir_read(ir, var);
    return sums;
}

static bool is_like(const lang_tile *tile, const lang_tile *model) {
    bool same = tile->dtype == model->dtype && !tile->is_pointer && tile->rank == model->rank;
    for (int i = 0; i < tile->rank && same; i++) same = tile->sizes[i] == model->sizes[i];
    return same;
}

static lang_carried *accumulator_of(lang_builder *b, const lang_variable *target,
                                    const lang_tile *sums) {
    lang_carried *carried = b->construct && target ? b->construct->carried : NULL;
    while (carried && carried->variable != target) carried = carried->next;
    bool has_two_axes = sums->rank == 2 && sums->sizes[ROW] > 1 && sums->sizes[COLUMN] > 1;
    return carried && has_two_axes && is_like(&carried->stored, sums) ? carried : NULL;
}

static bool can_start(const lang_tile *start, const lang_tile *sums) {
    bool fits = !start->is_pointer && start->rank <= sums->rank &&
                kiln_lang_common_type(start, sums) == sums->dtype;
    for (int i = 1; i <= start->rank && fits; i++)
        fits = start->sizes[start->rank - i] == 1 ||
               start->sizes[start->rank - i] == sums->sizes[sums->rank - i];
    return fits;
}

static lang_tile accumulate(lang_builder *b, product p, const lang_tile *start,
                            lang_variable *target) {
    kiln_dtype common = kiln_lang_common_type(&p.left, &p.right);
    lang_tile sums = check(b, &p);
    bool is_signless = kiln_dtype_is_unsigned(common);
    bool starts = start && !is_signless && can_start(start, &sums);
    sums = kiln_lang_convert(
        b, p.at, starts ? *start : kiln_lang_scalar(b, kiln_ir_int(b->ir, sums.dtype, 0)), &sums);
    lang_carried *carried = starts ? accumulator_of(b, target, &sums) : NULL;
    if (carried) {
        kiln_lang_rename(b, &sums, carried->stored.axes);
        if (sums.ref != carried->stored.ref) kiln_ir_write(b->ir, carried->var, sums.ref);
        add_to(b, p, carried->var, sums.axes);
        carried->stored.ref = kiln_ir_read(b->ir, carried->var);
        return carried->stored;
    }
    sums = (sums.rank == 3 ? multiply_batches : multiply)(b, p, sums);
    if (is_signless) sums = kiln_lang_cast(b, p.at, sums, common);
    return start && !starts ? kiln_lang_binary(b, p.at, KILN_OP_ADD, *start, sums) : sums;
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
    product p = {node->at, kiln_lang_whole_value(b, node->parts[0]),
                 .precision = kiln_lang_is(node->at, "dot_tf32") ? KILN_PRECISION_TF32
                                                                 : KILN_PRECISION_FULL};
    p.right = kiln_lang_whole_value(b, second);
    if (is_call && second->next) start = kiln_lang_whole_value(b, second->next);
    kiln_lang_step(b, node->at);
    return accumulate(b, p, start.ref ? &start : NULL, target);
}
