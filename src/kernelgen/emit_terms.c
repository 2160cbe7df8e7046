/* The IR of terms and indices. */
#include "kernelgen/emitter.h"

#include "base/integers.h"
#include "graph/dag.h"
#include "ir/threefry.h"
#include "kernelgen/emit_weights.h"

#include <stdio.h>

enum { OWNERS_PER_INDEX = 1024 };

static kiln_ref find_param(const kiln_emitter *e, int64_t owner, int kind) {
    for (int i = 0; i < e->ir->param_count; i++)
        if (e->owners[i] == owner && (int)e->bindings[i].kind == kind) return e->ir->params[i].ref;
    return 0;
}

static kiln_ref bind(kiln_emitter *e, kiln_ref param, int64_t owner, kiln_binding binding) {
    if (!param) return 0;
    e->owners[e->ir->param_count - 1] = owner;
    e->bindings[e->ir->param_count - 1] = binding;
    return param;
}

static kiln_short_text param_name(const kiln_emitter *e, const char *stem) {
    kiln_short_text name;
    (void)snprintf(name.chars, sizeof name.chars, "%s%d", stem, e->ir->param_count);
    return name;
}

/* A count of tiles that may vary is a parameter even if it has been equal so far. */
static kiln_ref number(kiln_emitter *e, int64_t owner, int64_t value, bool is_count) {
    kiln_ref param = find_param(e, owner, KILN_BIND_LITERAL);
    if (param) return param;
    kiln_number_history known = {.multiple = kiln_promised_multiple(value)};
    if (e->form && !kiln_form_observe(e->form, owner, value, &known)) e->ir->status = KILN_E_NOMEM;
    bool varies = known.varies || is_count;
    /* A stride of 2, as between complex numbers, needs shuffles where an unknown one needs gathers.
     */
    int small = e->plan->is_tiny ? 1 : 2;
    bool is_trivial = owner >= 0 && value >= -small && value <= small;
    if (!varies && (is_trivial || e->specialized)) return kiln_emit_int(e, value);
    if (!e->liftable) return kiln_emit_int(e, value);
    e->liftable--;
    param = kiln_ir_scalar(e->ir, param_name(e, "n").chars, e->index_type,
                           e->promises && !is_count ? known.multiple : 1);
    return bind(e, param, owner, (kiln_binding){KILN_BIND_LITERAL, (uint64_t)value});
}

kiln_ref kiln_emit_number(kiln_emitter *e, int64_t owner, int64_t value) {
    return number(e, owner, value, false);
}

kiln_ref kiln_emit_group_number(kiln_emitter *e, kiln_role role, kiln_number which, int64_t value) {
    kiln_variable_set counted =
        which >= KILN_ITERATIONS ? e->expression->reduced : e->plan->groups[role].set;
    bool is_size =
        which == KILN_OUTPUTS || (which == KILN_SIZE && e->plan->kind != KILN_PLAN_BLOCKS);
    bool is_count = !is_size && counted & e->plan->varies;
    return number(e, -1 - 8 * (int64_t)role - which, value, is_count);
}

kiln_ref kiln_emit_variable_size(kiln_emitter *e, int variable) {
    return number(e, -1 - 8 * (int64_t)KILN_ROLE_COUNT - variable,
                  e->expression->indices.variables[variable].size, e->plan->varies >> variable & 1);
}

kiln_ref kiln_emit_buffer(kiln_emitter *e, int operand) {
    if (e->buffers[operand]) return e->buffers[operand];
    const kiln_operand *about = &e->expression->operands[operand];
    for (int i = 0; i < e->expression->store_count && !about->written; i++) {
        int result = e->expression->stores[i].operand;
        if (e->expression->operands[result].slot != about->slot) continue;
        e->writes_an_input = true;
        return kiln_emit_buffer(e, result);
    }
    uint32_t alignment = e->promises && about->aligned ? KILN_VECTOR_ALIGNMENT
                                                       : (uint32_t)kiln_dtype_size(about->dtype);
    kiln_ref param = kiln_ir_buffer(e->ir, param_name(e, about->written ? "out" : "in").chars,
                                    about->dtype, about->written, alignment);
    return e->buffers[operand] =
               bind(e, param, operand, (kiln_binding){KILN_BIND_SLOT, (uint64_t)about->slot});
}

static kiln_ref add(kiln_emitter *e, kiln_ref a, kiln_ref b) {
    return !a || !b ? a | b : kiln_ir_binary(e->ir, KILN_OP_ADD, a, b);
}

static kiln_ref whole(kiln_emitter *e, kiln_counting count) {
    return add(e, count.base, count.axis ? kiln_ir_cast(e->ir, e->index_type, count.axis) : 0);
}

/* Where tiles and the divisor are multiples of one another, the base and the lane divide apart, so
 * that only one of them needs computing for each lane and the other for each tile. */
static kiln_counting divide(kiln_emitter *e, kiln_op op, kiln_counting count, int64_t divisor,
                            int64_t owner) {
    kiln_ir *ir = e->ir;
    kiln_ref by = kiln_emit_number(e, owner, divisor);
    if (!count.axis || !count.tile || !kiln_ir_is_const(ir, by) ||
        (divisor % count.tile && count.tile % divisor))
        return (kiln_counting){kiln_ir_binary(ir, op, whole(e, count), by)};
    kiln_ref base = kiln_ir_binary(ir, op, count.base, by);
    if (divisor % count.tile == 0)
        return op == KILN_OP_INDEX_DIV ? (kiln_counting){base}
                                       : (kiln_counting){base, count.axis, count.tile};
    kiln_ref lane = kiln_ir_binary(ir, op, count.axis, kiln_ir_int(ir, KILN_I32, divisor));
    return op == KILN_OP_INDEX_DIV ? (kiln_counting){base, lane, count.tile / divisor}
                                   : (kiln_counting){kiln_emit_int(e, 0), lane, divisor};
}

/* The summands of the index that are variables of this group. */
static kiln_ref group_part(kiln_emitter *e, kiln_role role, kiln_index index) {
    const kiln_indices *indices = &e->expression->indices;
    const kiln_group *group = &e->plan->groups[role];
    kiln_ref part = 0;
    int64_t below = 1;
    for (int first = 0, end; first < group->count && !e->coordinates[*group->variables];
         first = end) {
        /* TMA needs an image's taps, and the digits of its pixels, each by itself. */
        bool has_taps = e->pixels && (role == KILN_ROLE_STEPS || role == KILN_ROLE_OUTER);
        int run = kiln_group_run(indices, group, first, index);
        end = first + (has_taps || (role && role == e->pixels && run < group->count) ? 1 : run);
        int64_t stride = kiln_index_stride(indices, index, group->variables[first]), size = 1;
        for (int i = first; i < end; i++) size *= indices->variables[group->variables[i]].size;
        /* The divisors are the group's own, so all indices share them. */
        int64_t sizes = OWNERS_PER_INDEX * ((int64_t)indices->sum_count + group->variables[first]);
        if (stride) {
            kiln_counting count = e->counts[role];
            if (first) count = divide(e, KILN_OP_INDEX_DIV, count, below, sizes);
            if (end < group->count) count = divide(e, KILN_OP_INDEX_MOD, count, size, sizes + end);
            int64_t owner = (int64_t)OWNERS_PER_INDEX * index + group->variables[first];
            part = add(e, part,
                       kiln_ir_binary(e->ir, KILN_OP_MUL, whole(e, count),
                                      kiln_emit_number(e, owner, stride)));
        }
        below *= size;
    }
    return part;
}

static kiln_ref non_affine_part(kiln_emitter *e, const kiln_summand *summand, int64_t owner) {
    kiln_ir *ir = e->ir;
    kiln_ref value;
    if (summand->kind == KILN_SUMMAND_OPAQUE) {
        value = kiln_ir_cast(ir, e->index_type, kiln_emit_term(e, summand->operand));
    } else {
        value = kiln_emit_index(e, summand->operand);
        value = kiln_ir_binary(
            ir, summand->kind == KILN_SUMMAND_DIV ? KILN_OP_INDEX_DIV : KILN_OP_INDEX_MOD, value,
            kiln_emit_number(e, owner, summand->divisor));
    }
    return kiln_ir_binary(ir, KILN_OP_MUL, value, kiln_emit_number(e, owner + 1, summand->factor));
}

/* What changes least often is added first, so that loops can keep the partial sums. */
kiln_ref kiln_emit_index(kiln_emitter *e, kiln_index index) {
    if (e->indices[index]) return e->indices[index];
    const kiln_indices *indices = &e->expression->indices;
    const kiln_index_sum *sum = &indices->sums[index];
    int64_t owner = (int64_t)OWNERS_PER_INDEX * index + KILN_MAX_VARIABLES;
    kiln_ref offset = kiln_emit_number(e, owner++, sum->constant);
    kiln_ref value = e->window < 0 ? offset : 0, inner = e->counts[KILN_ROLE_INNER].axis;
    /* A tile then has one address, whichever of those two roles it is read in. */
    bool shares_axis = inner && inner == e->counts[KILN_ROLE_COLUMNS].axis;
    for (kiln_role role = 0; role < KILN_ROLE_COUNT; role++) {
        kiln_ref part = role == KILN_ROLE_COLUMNS && shares_axis ? 0 : group_part(e, role, index);
        if (role == KILN_ROLE_INNER && shares_axis)
            part = add(e, part, group_part(e, KILN_ROLE_COLUMNS, index));
        if (role == KILN_ROLE_STEPS && e->window >= 0) part = add(e, part, offset);
        value = add(e, value, part);
    }
    for (size_t i = 0; i < sum->count; i++, owner += 2) {
        const kiln_summand *summand = &indices->summands[sum->first + i];
        if (summand->kind != KILN_SUMMAND_VARIABLE)
            value = add(e, value, non_affine_part(e, summand, owner));
        else if (e->coordinates[summand->operand])
            value = add(e, value,
                        kiln_ir_binary(e->ir, KILN_OP_MUL, e->coordinates[summand->operand],
                                       kiln_emit_number(e, owner, summand->factor)));
    }
    return e->indices[index] = value;
}

/* The range of an index, narrowed by the step of the window. */
static kiln_index_sum range_of(const kiln_emitter *e, kiln_index index) {
    const kiln_indices *indices = &e->expression->indices;
    const kiln_group *steps = &e->plan->groups[KILN_ROLE_STEPS];
    kiln_index_sum range = indices->sums[index];
    int64_t rest = e->window;
    for (int i = 0; i < steps->count && rest >= 0; i++) {
        int64_t size = indices->variables[steps->variables[i]].size, at = rest % size;
        int64_t stride = kiln_index_stride(indices, index, steps->variables[i]);
        range.low += stride * (stride > 0 ? at : at - (size - 1));
        range.high += stride * (stride > 0 ? at - (size - 1) : at);
        rest /= size;
    }
    return range;
}

static int64_t owner_of_term(const kiln_emitter *e, kiln_term_id id) {
    return OWNERS_PER_INDEX * ((int64_t)e->expression->indices.sum_count + KILN_MAX_VARIABLES) + id;
}

static kiln_ref comparison(kiln_emitter *e, kiln_term_id id) {
    const kiln_term *term = &e->expression->terms[id];
    int64_t bound = (int64_t)term->value;
    kiln_index_sum range = range_of(e, term->index);
    bool is_below = term->kind == KILN_TERM_BELOW;
    bool may_move = e->plan->varies & range.variables && is_below;
    if (!may_move && (range.high < bound || range.low >= bound))
        return kiln_ir_const(e->ir, KILN_BOOL, (range.high < bound) == is_below);
    kiln_ref index = kiln_emit_index(e, term->index);
    kiln_ref limit = kiln_emit_number(e, owner_of_term(e, id), bound);
    return is_below ? kiln_ir_binary(e->ir, KILN_OP_LT, index, limit)
                    : kiln_ir_binary(e->ir, KILN_OP_LE, limit, index);
}

void kiln_emit_forget(kiln_emitter *e, kiln_variable_set variables) {
    const kiln_expression *expression = e->expression;
    for (size_t i = 1; i < expression->term_count; i++)
        if (expression->terms[i].variables & variables) e->terms[i] = 0;
    for (size_t i = 1; i < expression->indices.sum_count; i++)
        if (expression->indices.sums[i].variables & variables) e->indices[i] = 0;
}

static kiln_ref accumulate(kiln_emitter *e, const kiln_term *reduction, kiln_ref total) {
    const kiln_term *body = &e->expression->terms[reduction->args[0]];
    if (total && reduction->op == KILN_OP_ADD && body->kind == KILN_TERM_APPLY &&
        body->op == KILN_OP_MUL && kiln_dtype_is_float(body->dtype)) {
        kiln_ref a = kiln_emit_term(e, body->args[0]), b = kiln_emit_term(e, body->args[1]);
        return kiln_ir_apply(e->ir, KILN_OP_FMA, body->dtype, (kiln_ref[]){a, b, total});
    }
    kiln_ref value = kiln_emit_term(e, reduction->args[0]);
    return total ? kiln_ir_binary(e->ir, reduction->op, total, value) : value;
}

/* A long window has several totals, so that no step waits for the one before it. */
static kiln_ref window(kiln_emitter *e, const kiln_term *reduction) {
    enum { MOST_TOTALS = 4, STEPS_PER_TOTAL = 8 };
    int64_t steps = kiln_plan_size(e->plan, KILN_ROLE_STEPS);
    int64_t count = kiln_clamp(steps / STEPS_PER_TOTAL, 1, MOST_TOTALS);
    /* A sum starts from zero here too, so that it gives the same sign of zero as a loop. */
    kiln_ref totals[MOST_TOTALS] = {
        reduction->op == KILN_OP_ADD ? kiln_ir_const(e->ir, reduction->dtype, 0) : 0};
    for (e->window = 0; e->window < steps; e->window++) {
        e->counts[KILN_ROLE_STEPS] = (kiln_counting){kiln_emit_int(e, e->window)};
        kiln_emit_forget(e, e->expression->reduced);
        totals[e->window % count] = accumulate(e, reduction, totals[e->window % count]);
    }
    e->window = -1;
    while (--count) totals[0] = kiln_ir_binary(e->ir, reduction->op, totals[0], totals[count]);
    return totals[0];
}

static kiln_ref scalar(kiln_emitter *e, const kiln_term *term) {
    kiln_ref param = find_param(e, (int64_t)term->value, KILN_BIND_SCALAR);
    if (param) return param;
    param = kiln_ir_scalar(e->ir, param_name(e, "s").chars, term->dtype, 1);
    return bind(e, param, (int64_t)term->value, (kiln_binding){KILN_BIND_SCALAR, term->value});
}

/* A wide integer is most often a size, such as the bound of an index. */
static kiln_ref literal(kiln_emitter *e, kiln_term_id id) {
    const kiln_term *term = &e->expression->terms[id];
    kiln_number_history known = {0};
    int64_t owner = owner_of_term(e, id) + (int64_t)e->expression->term_count;
    if (e->form && !kiln_form_observe(e->form, owner, (int64_t)term->value, &known))
        e->ir->status = KILN_E_NOMEM;
    if (known.varies && e->liftable) { /* such as the count that a mean divides by */
        kiln_ref param = find_param(e, owner, KILN_BIND_LITERAL);
        e->liftable -= !param;
        return param ? param
                     : bind(e, kiln_ir_scalar(e->ir, param_name(e, "c").chars, term->dtype, 1),
                            owner, (kiln_binding){KILN_BIND_LITERAL, term->value});
    }
    if ((term->dtype != KILN_I32 && term->dtype != KILN_I64) || term->value <= 2 ||
        term->value >= 1 << 30)
        return kiln_ir_const(e->ir, term->dtype, term->value);
    return kiln_ir_cast(e->ir, term->dtype,
                        kiln_emit_number(e, owner_of_term(e, id), (int64_t)term->value));
}

static kiln_ref compute(kiln_emitter *e, kiln_term_id id) {
    kiln_ir *ir = e->ir;
    const kiln_term *term = &e->expression->terms[id];
    if (term->kind == KILN_TERM_REDUCE)
        return (e->plan->product_count ? kiln_emit_prologue : window)(e, term);
    if (term->kind == KILN_TERM_DEQUANTIZE) return kiln_emit_weight(e, term);
    kiln_ref args[3];
    for (int k = 0; k < 3; k++) args[k] = kiln_emit_term(e, term->args[k]);
    switch (term->kind) {
    case KILN_TERM_CONSTANT: return literal(e, id);
    case KILN_TERM_SCALAR: return scalar(e, term);
    case KILN_TERM_INDEX: return kiln_ir_cast(ir, term->dtype, kiln_emit_index(e, term->index));
    case KILN_TERM_AT_LEAST:
    case KILN_TERM_BELOW: return comparison(e, id);
    case KILN_TERM_RANDOM:
        return kiln_threefry(ir, term->dtype, args[0], kiln_emit_index(e, term->index));
    case KILN_TERM_LOAD: {
        kiln_ref buffer = kiln_emit_buffer(e, (int)term->value);
        if (e->live_keys && term->variables & e->expression->reduced)
            args[0] =
                args[0] ? kiln_ir_binary(ir, KILN_OP_AND, args[0], e->live_keys) : e->live_keys;
        return kiln_ir_load(ir, buffer, kiln_emit_index(e, term->index), args[0], 0);
    }
    default: return kiln_ir_apply(ir, term->op, term->dtype, args);
    }
}

kiln_ref kiln_emit_term(kiln_emitter *e, kiln_term_id term) {
    if (term && !e->terms[term]) e->terms[term] = compute(e, term);
    return e->terms[term];
}

void kiln_emit_product(kiln_emitter *e, kiln_ref sums, kiln_ref a, kiln_ref b, kiln_role along,
                       const kiln_term *product, bool by_dot) {
    kiln_ir *ir = e->ir;
    kiln_ref axis = e->counts[along].axis;
    if (by_dot)
        kiln_ir_dot(ir, sums, a, b, axis, (int)product->value);
    else
        kiln_ir_reduce(ir, KILN_OP_ADD, sums,
                       kiln_emit_apply(e, KILN_OP_MUL, kiln_ir_cast(ir, product->dtype, a),
                                       kiln_ir_cast(ir, product->dtype, b)),
                       axis);
}
