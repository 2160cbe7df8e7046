/* In mixed precision, a float32 value is stored in the half type where its range allows: if a
 * product rounds it anyway, or if it is the result of products with only biases, scales and
 * activations since. A residual stream that starts from an embedding stays in float32, since it can
 * outgrow float16, and so do logits, to which masks add huge numbers. Bfloat16 has the range for
 * anything, so it passes through all that PyTorch's autocast would compute in it. */
#include "transform/passes.h"

#include <stdlib.h>

typedef enum size_bound {
    UNKNOWN,
    GATE,    /* about 1 at most, like a sigmoid */
    POWER,   /* an exponential */
    OVER_ONE /* 1 plus an exponential, which makes a gate of whatever it divides */
} size_bound;

/* Weights and numbers neither make a value narrow nor stop it from being so. */
static bool is_neutral(const kiln_dag *dag, int item) {
    return dag->items[item].constant || dag->items[item].kind == KILN_NODE_CONSTANT;
}

/* The one source that is not neutral, or -1. */
static int sole_source(const kiln_dag *dag, int item) {
    int found = -1;
    for (int k = 0; k < dag->items[item].source_count; k++) {
        if (is_neutral(dag, kiln_item_source(dag, item, k))) continue;
        if (found >= 0) return -1;
        found = kiln_item_source(dag, item, k);
    }
    return found;
}

static size_bound bound_of(const kiln_dag *dag, int item, const size_bound *bounds) {
    int source = sole_source(dag, item);
    if (source < 0) return UNKNOWN;
    if (kiln_item_is_view(dag, item)) return bounds[source];
    if (dag->items[item].kind != KILN_NODE_MAP) return UNKNOWN;
    switch (kiln_item_operation(dag, item)->op) {
    case KILN_OP_ERF:
    case KILN_OP_TANH: return GATE;
    case KILN_OP_EXP: return POWER;
    case KILN_OP_MIN: return kiln_item_is_map(dag, source, KILN_OP_MAX) ? GATE : UNKNOWN;
    case KILN_OP_ADD: return bounds[source] == POWER ? OVER_ONE : bounds[source];
    case KILN_OP_MUL: return bounds[source] == GATE ? GATE : UNKNOWN;
    case KILN_OP_DIV: return bounds[source] == OVER_ONE ? GATE : UNKNOWN;
    default: return UNKNOWN;
    }
}

/* The half type whose range the item inherits from its sources, or KILN_NOT_NARROWED. */
static kiln_dtype inherited_type(const kiln_dag *dag, int item, const size_bound *bounds) {
    const kiln_item *own = &dag->items[item];
    kiln_op op = own->node->operation.op;
    bool scales = own->kind == KILN_NODE_MAP && (op == KILN_OP_MUL || op == KILN_OP_DIV);
    bool keeps_range = kiln_item_is_view(dag, item) || own->kind == KILN_NODE_PAD ||
                       own->kind == KILN_NODE_CONCAT ||
                       (own->kind == KILN_NODE_REDUCE && op == KILN_OP_MAX) ||
                       (own->kind == KILN_NODE_MAP &&
                        (op == KILN_OP_ADD || op == KILN_OP_SUB || op == KILN_OP_MAX ||
                         op == KILN_OP_MIN || op == KILN_OP_SELECT));
    kiln_dtype found = KILN_NOT_NARROWED;
    for (int k = op == KILN_OP_SELECT; k < own->source_count && (scales || keeps_range); k++) {
        int source = kiln_item_source(dag, item, k);
        if (is_neutral(dag, source) ||
            (scales && bounds[source] == (op == KILN_OP_MUL ? GATE : OVER_ONE)))
            continue;
        if (!dag->items[source].storage || (scales && found) || (op == KILN_OP_DIV && k))
            return KILN_NOT_NARROWED;
        found = dag->items[source].storage;
    }
    return found;
}

/* How many axes of more than one element a broadcast value is made from, or -1 if it is none. */
static int broadcast_axes(const kiln_dag *dag, int item) {
    const kiln_operation *own = kiln_item_operation(dag, item);
    if (dag->items[item].kind != KILN_NODE_VIEW) return -1;
    const int64_t *steps = kiln_unpack_view(kiln_attributes(own), own->rank).step;
    int moving = 0, repeating = 0;
    for (int axis = 0; axis < own->rank; axis++)
        *(steps[axis] ? &moving : &repeating) += own->dims[axis] > 1;
    return repeating ? moving : -1;
}

/* Whether it is made from bfloat16 values, with nothing else but scales, biases and numbers. */
static bool inherits_bfloat16(const kiln_dag *dag, int item) {
    enum { MOST_TAPS = 9 };
    const kiln_item *own = &dag->items[item];
    kiln_op op = own->node->operation.op;
    bool sums_window = own->kind == KILN_NODE_REDUCE && op == KILN_OP_ADD &&
                       kiln_item_operation(dag, kiln_item_source(dag, item, 0))->size <=
                           MOST_TAPS * own->node->operation.size;
    if (!sums_window && (own->kind != KILN_NODE_MAP || kiln_ops[op].flags & KILN_COSTLY))
        return false;
    bool inherits = false, adds = op == KILN_OP_ADD || op == KILN_OP_SUB;
    for (int k = op == KILN_OP_SELECT; k < own->source_count; k++) {
        int source = kiln_item_source(dag, item, k), axes = broadcast_axes(dag, source);
        if (dag->items[source].storage == KILN_BF16)
            inherits = true;
        else if (!is_neutral(dag, source) && (axes < 0 || (adds && axes > 1)))
            return false;
    }
    return inherits;
}

/* The cast from float32 that an operand is a view of, or -1. Quantised weights stay packed. */
static int cast_below(const kiln_dag *dag, int operand) {
    while (kiln_item_is_view(dag, operand) || dag->items[operand].kind == KILN_NODE_PAD)
        operand = kiln_item_source(dag, operand, 0);
    if (!kiln_item_is_map(dag, operand, KILN_OP_CAST)) return -1;
    const kiln_operation *wide = kiln_item_operation(dag, kiln_item_source(dag, operand, 0));
    return wide->dtype == KILN_F32 && wide->kind != KILN_NODE_DEQUANTIZE ? operand : -1;
}

/* A product reads a matrix fastest if it is in memory already. */
static bool is_read_often(const kiln_dag *dag, int product, int cast) {
    enum { FEWEST_USES = 8 };
    int64_t points = kiln_item_operation(dag, kiln_item_source(dag, product, 0))->size;
    int64_t size = kiln_item_operation(dag, cast)->size;
    bool is_vector = points / kiln_item_operation(dag, product)->size == size;
    return dag->items[product].kind == KILN_NODE_ATTENTION ||
           (!is_vector && (dag->has_varying_sizes || points / FEWEST_USES >= size));
}

static void mark_operand(kiln_dag *dag, int operand, kiln_dtype half) {
    int cast = cast_below(dag, operand);
    if (cast < 0) return;
    kiln_item *wide = &dag->items[kiln_item_source(dag, cast, 0)];
    if (wide->constant)
        dag->items[cast].stored = true;
    else if (!kiln_item_is_input(wide))
        wide->storage = (uint8_t)half;
}

static bool needs_wide_sources(const kiln_dag *dag, int item, const bool *feeds_exp) {
    const kiln_item *own = &dag->items[item];
    bool joins_wide_sum = kiln_item_is_map(dag, item, KILN_OP_ADD) && !own->storage;
    return joins_wide_sum || (feeds_exp[item] && kiln_item_is_map(dag, item, KILN_OP_SUB));
}

/* Only a kernel that Kiln generates can convert as it stores or loads. */
static bool is_generated(const kiln_item *item) {
    kiln_node_kind kind = item->kind;
    return kind >= KILN_NODE_MAP && kind <= KILN_NODE_GATHER && kind != KILN_NODE_UPDATE &&
           kind != KILN_NODE_SCAN;
}

/* Two kernels must agree on a softmax's maximum, of which one may have it before it is rounded. */
static void keep_shift_wide(kiln_dag *dag, int item) {
    while (dag->items[item].source_count) {
        dag->items[item].storage = 0;
        if (!kiln_item_is_view(dag, item) && !kiln_item_is_map(dag, item, KILN_OP_SELECT)) return;
        item = kiln_item_source(dag, item, dag->items[item].source_count - 1);
    }
}

static void keep_some_wide(kiln_dag *dag, bool *feeds_exp) {
    for (int i = (int)dag->item_count; i-- > 0;) {
        kiln_item *item = &dag->items[i];
        bool widens = needs_wide_sources(dag, i, feeds_exp) ||
                      (!is_generated(item) && !kiln_item_is_log_sum_exp(dag, i));
        for (int k = 0; k < item->source_count; k++) {
            int source = kiln_item_source(dag, i, k);
            feeds_exp[source] |= kiln_item_is_map(dag, i, KILN_OP_EXP);
            if (widens || (item->kind == KILN_NODE_ATTENTION && k == 0))
                dag->items[source].storage = 0;
        }
        if (feeds_exp[i] && kiln_item_is_map(dag, i, KILN_OP_SUB))
            keep_shift_wide(dag, kiln_item_source(dag, i, 1));
        if (kiln_item_is_root(item) || !is_generated(item)) item->storage = 0;
    }
}

/* An operand that has to stay wide for another reader, as a residual does, is stored in both types.
 */
static void store_casts_of_wide_operands(kiln_dag *dag) {
    for (int i = 0; i < (int)dag->item_count; i++)
        for (int k = dag->items[i].kind == KILN_NODE_ATTENTION; k < 2 && kiln_mixed_type(dag, i);
             k++) {
            int cast = cast_below(dag, kiln_item_source(dag, i, k));
            const kiln_item *wide = cast < 0 ? NULL : &dag->items[kiln_item_source(dag, cast, 0)];
            if (wide && !wide->storage &&
                (wide->consumer_count > 1 || wide->wanted || kiln_item_is_input(wide)))
                dag->items[cast].stored |= is_read_often(dag, i, cast);
        }
}

kiln_status kiln_narrow_storage(kiln_transformed *graph) {
    kiln_dag *dag = &graph->dag;
    bool is_mixed = false;
    for (int i = 0; i < (int)dag->item_count; i++) {
        kiln_dtype half = kiln_mixed_type(dag, i);
        if (!half) continue;
        is_mixed = true;
        dag->items[i].storage = (uint8_t)half;
        for (int k = dag->items[i].kind == KILN_NODE_ATTENTION; k < 2; k++)
            mark_operand(dag, kiln_item_source(dag, i, k), half);
    }
    if (!is_mixed) return KILN_OK;
    size_bound *bounds = kiln_allocate(dag->item_count, sizeof *bounds + sizeof(bool));
    if (!bounds) return KILN_E_NOMEM;
    for (int i = 0; i < (int)dag->item_count; i++) {
        bounds[i] = bound_of(dag, i, bounds);
        if (!dag->items[i].storage && kiln_item_operation(dag, i)->dtype == KILN_F32)
            dag->items[i].storage =
                (uint8_t)(inherits_bfloat16(dag, i) ? KILN_BF16 : inherited_type(dag, i, bounds));
    }
    keep_some_wide(dag, (bool *)(bounds + dag->item_count));
    store_casts_of_wide_operands(dag);
    free(bounds);
    return KILN_OK;
}
