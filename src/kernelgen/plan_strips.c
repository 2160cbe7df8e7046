/* Windows that slide in registers: depthwise convolutions, small groups and pooling. */
#include "kernelgen/planner.h"

#include "base/error.h"
#include "base/integers.h"

#include <stdlib.h>

enum { FEW_CHANNELS = 8, MOST_TAPS = 16 };

/* The load of the weights, if those of neighbouring channels lie apart. */
static kiln_term_id scattered_filter(const kiln_plan *plan, int channel) {
    const kiln_group *columns = &plan->groups[KILN_ROLE_COLUMNS];
    const kiln_expression *expression = plan->expression;
    for (size_t i = 1; i < expression->term_count; i++) {
        const kiln_term *term = &expression->terms[i];
        if (plan->usage.terms[i] && term->kind == KILN_TERM_LOAD &&
            term->variables >> plan->strip.tap & 1 && !(term->variables >> plan->strip.pixel & 1) &&
            term->variables >> channel & 1 &&
            kiln_contiguous_run(plan, columns, term->index) <
                kiln_variables_size(kiln_indices_of(plan), columns->set & term->variables))
            return (kiln_term_id)i;
    }
    return 0;
}

static bool kiln_suits_strips(const kiln_plan *plan) {
    return kiln_target_is_gpu(plan->target) && !plan->target->is_cpu &&
           plan->reduction_count == 1 && !kiln_stores_along_k(plan->expression);
}

/* Those of the sum's operand that has any, whose largest load is then `*load`. */
static kiln_slides slides_of_sum(const kiln_plan *plan, const kiln_term **load) {
    const kiln_term *sum = &plan->expression->terms[plan->reduction];
    kiln_slides slides = {0};
    for (int k = 0; k < 3 && !slides.count; k++)
        if (sum->args[k] && kiln_find_main_load(plan->expression, sum->args[k], load, &slides))
            return (kiln_slides){0};
    return slides;
}

bool kiln_plan_strips(kiln_plan *plan, const kiln_term *load) {
    enum { LARGEST = 1024 };
    const kiln_expression *expression = plan->expression;
    if (!kiln_suits_strips(plan) || kiln_plan_outputs(plan) < 4 * KILN_FEWEST_WINDOWS ||
        kiln_variables_size(kiln_indices_of(plan), expression->reduced) > LARGEST)
        return false;
    kiln_slides slides = slides_of_sum(plan, &load);
    int first = kiln_fastest_variable(plan, expression->kept, expression->stores->index);
    for (const kiln_slide *slide = slides.items; slide < slides.items + slides.count; slide++) {
        kiln_variable_set pixel = kiln_variable_bit(slide->pixel),
                          tap = kiln_variable_bit(slide->tap);
        if (slide->pixel == first || !(pixel & expression->kept) || (pixel | tap) & plan->varies ||
            kiln_variable_size(kiln_indices_of(plan), slide->tap) > MOST_TAPS)
            continue;
        kiln_take_variables(plan, KILN_ROLE_ROWS, pixel, 0);
        kiln_take_variables(plan, KILN_ROLE_COLUMNS, expression->kept & ~pixel,
                            expression->stores->index);
        /* The channels of a group are loaded as one vector. */
        int channel = kiln_unit_variable(plan, expression->reduced & ~tap, load->index);
        bool is_short = channel != KILN_NO_VARIABLE &&
                        kiln_variable_size(kiln_indices_of(plan), channel) <= FEW_CHANNELS &&
                        !kiln_index_stride(kiln_indices_of(plan), load->index, first) &&
                        !(plan->varies >> channel & 1);
        if (is_short) tap |= kiln_variable_bit(channel);
        kiln_take_variables(plan, KILN_ROLE_K, tap, load->index);
        kiln_take_variables(plan, KILN_ROLE_STEPS, expression->reduced & ~tap, load->index);
        plan->strip = *slide;
        plan->factors[1].term = scattered_filter(plan, first);
        return plan->has_strips = true;
    }
    return false;
}

bool kiln_plan_filter_strips(kiln_plan *plan, const kiln_term *load) {
    enum { FEWEST_POINTS = 1 << 20, LONGEST_STRIDE = 2 };
    const kiln_expression *expression = plan->expression;
    if (!kiln_suits_strips(plan) ||
        kiln_variables_size(kiln_indices_of(plan), expression->kept | expression->reduced) <
            FEWEST_POINTS)
        return false;
    kiln_slides slides = slides_of_sum(plan, &load);
    int across = kiln_fastest_variable(plan, expression->reduced, load->index);
    if (across != KILN_NO_VARIABLE &&
        llabs(kiln_index_stride(kiln_indices_of(plan), load->index, across)) > LONGEST_STRIDE)
        across = KILN_NO_VARIABLE;
    for (const kiln_slide *slide = slides.items; slide < slides.items + slides.count; slide++) {
        kiln_variable_set pixel = kiln_variable_bit(slide->pixel),
                          tap = kiln_variable_bit(slide->tap);
        if (!(tap & expression->kept) || (pixel | tap) & plan->varies || tap == expression->kept ||
            kiln_variable_size(kiln_indices_of(plan), slide->tap) > MOST_TAPS ||
            kiln_index_stride(kiln_indices_of(plan), load->index, slide->tap) == 1)
            continue;
        if (across != KILN_NO_VARIABLE) {
            kiln_group_append(plan, &plan->short_run, across);
            return false;
        }
        kiln_take_variables(plan, KILN_ROLE_ROWS, tap, 0);
        kiln_take_variables(plan, KILN_ROLE_COLUMNS, expression->kept & ~tap, load->index);
        kiln_take_variables(plan, KILN_ROLE_K, pixel, 0);
        kiln_take_variables(plan, KILN_ROLE_STEPS, expression->reduced & ~pixel, load->index);
        plan->strip = (kiln_slide){slide->tap, slide->pixel, slide->dilation, slide->step};
        return plan->has_strips = plan->has_long_strips = true;
    }
    return false;
}

bool kiln_has_small_groups(const kiln_plan *plan, const kiln_variable_set own[2]) {
    return plan->expression->kept & ~own[0] & ~own[1] &&
           kiln_least(kiln_variables_size(kiln_indices_of(plan), own[0]),
                      kiln_variables_size(kiln_indices_of(plan), own[1])) <= FEW_CHANNELS;
}

/* The variables along which a CPU's vectors would lie in a strip: the fastest of the result, and
 * the next too if the first is short, as the outputs of a group are. None if that would gather. */
static kiln_variable_set strip_columns(const kiln_plan *plan, const kiln_term *input) {
    const kiln_expression *expression = plan->expression;
    const kiln_indices *indices = kiln_indices_of(plan);
    kiln_index order = expression->stores->index;
    int64_t lanes = plan->target->vector_bytes /
                    (int64_t)kiln_dtype_size(expression->terms[plan->reduction].dtype);
    int first = kiln_fastest_variable(plan, expression->kept, order);
    int64_t size = kiln_variable_size(indices, first),
            stride = kiln_index_stride(indices, input->index, first);
    if (stride < 0 || stride > 2 || indices->sums[input->index].non_affine) return 0;
    int group = kiln_fastest_variable(plan, expression->kept & ~kiln_variable_bit(first), order);
    if (size < lanes && group != KILN_NO_VARIABLE) {
        int64_t apart = kiln_index_stride(indices, input->index, group);
        if (kiln_variable_continues(indices, order, first, group) && lanes % size == 0 &&
            size * kiln_variable_size(indices, group) % lanes == 0 &&
            !(expression->terms[input->args[0]].variables >> group & 1) &&
            (stride ? apart == stride * size : llabs(apart) <= 2 * size))
            return kiln_variable_bit(first) | kiln_variable_bit(group);
    }
    return (stride ? 3 : 2) * size >= lanes ? kiln_variable_bit(first) : 0;
}

bool kiln_plan_cpu_strips(kiln_plan *plan) {
    enum { MOST_TAPS = 16, SMALL_POOL = 9 };
    const kiln_expression *expression = plan->expression;
    const kiln_indices *indices = kiln_indices_of(plan);
    const kiln_term *sum = &expression->terms[plan->reduction], *input;
    int64_t length = kiln_variables_size(indices, expression->reduced);
    if (plan->target->language != KILN_LANGUAGE_C || plan->is_tiny || plan->reduction_count != 1 ||
        kiln_stores_along_k(expression) || length > KILN_MOST_STRIP_TAPS ||
        plan->varies & expression->reduced || sum->variables != expression->kept ||
        (!sum->args[1] && length <= SMALL_POOL))
        return false;
    kiln_slides slides = {0};
    int k = 0;
    for (; k < 3 && !slides.count; k++)
        if (sum->args[k] && kiln_find_main_load(expression, sum->args[k], &input, &slides))
            return false;
    kiln_variable_set columns = slides.count ? strip_columns(plan, input) : 0;
    if (!columns) return false;
    kiln_variable_set outputs = expression->kept & ~input->variables;
    if (kiln_variables_size(indices, outputs) >
        KILN_MOST_STRIP_OUTPUTS * (outputs & columns ? 2 : 1))
        return false;
    for (const kiln_slide *slide = slides.items; slide < slides.items + slides.count; slide++) {
        kiln_variable_set pixel = kiln_variable_bit(slide->pixel),
                          tap = kiln_variable_bit(slide->tap);
        if (pixel & (columns | ~expression->kept) ||
            kiln_variable_size(indices, slide->tap) > MOST_TAPS)
            continue;
        kiln_take_variables(plan, KILN_ROLE_OUTER, expression->kept & ~pixel & ~columns,
                            expression->stores->index);
        kiln_take_variables(plan, KILN_ROLE_ROWS, pixel, 0);
        kiln_take_variables(plan, KILN_ROLE_COLUMNS, columns, expression->stores->index);
        kiln_take_variables(plan, KILN_ROLE_STEPS, expression->reduced & ~tap, input->index);
        kiln_take_variables(plan, KILN_ROLE_K, tap, 0);
        plan->strip = *slide;
        plan->factors[1].term =
            scattered_filter(plan, plan->groups[KILN_ROLE_COLUMNS].variables[0]);
        return plan->has_strips = true;
    }
    return false;
}
