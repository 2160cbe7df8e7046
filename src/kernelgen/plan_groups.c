/* Groups of variables, by the strides that they have in memory. */
#include "kernelgen/planner.h"

#include "base/error.h"
#include "base/integers.h"

#include <stdlib.h>

const kiln_indices *kiln_indices_of(const kiln_plan *plan) { return &plan->expression->indices; }

int64_t kiln_variable_size(const kiln_indices *indices, int variable) {
    return indices->variables[variable].size;
}

bool kiln_variable_continues(const kiln_indices *indices, kiln_index index, int faster,
                             int slower) {
    int64_t stride;
    return !__builtin_mul_overflow(kiln_index_stride(indices, index, faster),
                                   kiln_variable_size(indices, faster), &stride) &&
           stride == kiln_index_stride(indices, index, slower);
}

int kiln_group_run(const kiln_indices *indices, const kiln_group *group, int first,
                   kiln_index index) {
    int end = first + 1;
    while (end < group->count && kiln_variable_continues(indices, index, group->variables[end - 1],
                                                         group->variables[end]))
        end++;
    return end - first;
}

bool kiln_continues_everywhere(const kiln_plan *plan, int faster, int slower) {
    for (size_t i = 1; i < kiln_indices_of(plan)->sum_count; i++)
        if (plan->usage.indices[i] &&
            !kiln_variable_continues(kiln_indices_of(plan), (kiln_index)i, faster, slower))
            return false;
    return true;
}

void kiln_group_append(const kiln_plan *plan, kiln_group *group, int variable) {
    group->variables[group->count++] = (uint8_t)variable;
    group->set |= kiln_variable_bit(variable);
    group->size = kiln_variables_size(kiln_indices_of(plan), group->set);
}

int kiln_fastest_variable(const kiln_plan *plan, kiln_variable_set variables, kiln_index index) {
    int best = KILN_NO_VARIABLE;
    uint64_t shortest = 0;
    for (; variables; variables &= variables - 1) {
        int variable = __builtin_ctzll(variables);
        uint64_t stride =
            (uint64_t)llabs(kiln_index_stride(kiln_indices_of(plan), index, variable)) - 1;
        if (best != KILN_NO_VARIABLE && stride >= shortest) continue;
        best = variable;
        shortest = stride;
    }
    return best;
}

void kiln_fill_group(kiln_plan *plan, kiln_role role, kiln_variable_set *rest, kiln_index order,
                     int64_t least) {
    kiln_group *group = &plan->groups[role];
    while (*rest) {
        int next = kiln_fastest_variable(plan, *rest, order);
        if (group->count && group->size >= least &&
            !kiln_continues_everywhere(plan, group->variables[group->count - 1], next))
            return;
        kiln_group_append(plan, group, next);
        *rest &= ~kiln_variable_bit(next);
    }
}

void kiln_take_variables(kiln_plan *plan, kiln_role role, kiln_variable_set all, kiln_index order) {
    kiln_fill_group(plan, role, &all, order, INT64_MAX);
}

const kiln_term *kiln_largest_load(const kiln_expression *expression, const uint8_t *terms,
                                   kiln_variable_set variables) {
    const kiln_term *best = expression->terms;
    for (size_t i = 1; i < expression->term_count; i++) {
        const kiln_term *term = &expression->terms[i];
        if (terms[i] && term->kind == KILN_TERM_LOAD && term->variables & variables &&
            (!best->kind ||
             kiln_load_footprint(expression, term) > kiln_load_footprint(expression, best)))
            best = term;
    }
    return best;
}

int kiln_unit_variable(const kiln_plan *plan, kiln_variable_set variables, kiln_index index) {
    int variable = kiln_fastest_variable(plan, variables, index);
    return variable != KILN_NO_VARIABLE &&
                   llabs(kiln_index_stride(kiln_indices_of(plan), index, variable)) == 1
               ? variable
               : KILN_NO_VARIABLE;
}

kiln_status kiln_find_main_load(const kiln_expression *expression, kiln_term_id term,
                                const kiln_term **load, kiln_slides *slides) {
    kiln_usage usage = {0};
    KILN_TRY(kiln_usage_add_term(&usage, expression, term));
    *load = kiln_largest_load(expression, usage.terms, ~(kiln_variable_set)0);
    if (slides && slides->count)
        kiln_review_slides(expression, &usage, *load, slides);
    else if (slides)
        *slides = kiln_find_slides(expression, &usage, *load);
    kiln_usage_free(&usage);
    return KILN_OK;
}

int64_t kiln_contiguous_run(const kiln_plan *plan, const kiln_group *group, kiln_index index) {
    if (!group->count || kiln_index_stride(kiln_indices_of(plan), index, group->variables[0]) != 1)
        return 1;
    int64_t run = 1;
    for (int i = kiln_group_run(kiln_indices_of(plan), group, 0, index); i-- > 0;)
        run *= kiln_variable_size(kiln_indices_of(plan), group->variables[i]);
    return run;
}
