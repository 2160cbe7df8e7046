/* Plans for TMA's im2col mode. */
#include "kernelgen/images.h"

#include "base/integers.h"

enum { STEP_BYTES = 32, LINE_BYTES = 128, GRANULE_BYTES = 16 };

bool kiln_plan_suits_wgmma(const kiln_plan *plan) {
    const kiln_term *terms = plan->expression->terms, *sum = &terms[plan->reduction];
    if (plan->kind != KILN_PLAN_CONTRACTION || !(plan->target->matrix_units & KILN_MATRIX_WGMMA))
        return false;
    kiln_dtype type = terms[plan->factors[0].term].dtype;
    if (sum->dtype == KILN_I32) return type == KILN_I8 || type == KILN_U8;
    return sum->dtype == KILN_F32 &&
           (kiln_dtype_is_narrow(type) || sum->value == KILN_PRECISION_TF32);
}

static int64_t bytes_of(const kiln_plan *plan, int side, kiln_variable_set variables) {
    return kiln_variables_size(&plan->expression->indices, variables) *
           (int64_t)kiln_dtype_size(plan->expression->terms[plan->factors[side].term].dtype);
}

/* Moves these variables to the end of another group. */
static void move(kiln_plan *plan, kiln_variable_set variables, kiln_role from, kiln_role to) {
    kiln_group all = plan->groups[from];
    plan->groups[from] = (kiln_group){.size = 1};
    for (int i = 0; i < all.count; i++)
        kiln_group_append(
            plan, &plan->groups[variables & kiln_variable_bit(all.variables[i]) ? to : from],
            all.variables[i]);
}

static void put_last(kiln_plan *plan, kiln_role role, int variable) {
    kiln_group *group = &plan->groups[role];
    for (int i = 0; i + 1 < group->count; i++)
        if (group->variables[i] == variable)
            group->variables[i] = group->variables[i + 1],
            group->variables[i + 1] = (uint8_t)variable;
}

static kiln_variable_set first_run(const kiln_plan *plan, kiln_role role, kiln_index index) {
    const kiln_group *group = &plan->groups[role];
    kiln_variable_set run = 0;
    for (int i = kiln_group_run(&plan->expression->indices, group, 0, index); i-- > 0;)
        run |= kiln_variable_bit(group->variables[i]);
    return run;
}

static bool is_one_run(const kiln_plan *plan, kiln_role role, kiln_index index) {
    return first_run(plan, role, index) == plan->groups[role].set;
}

bool kiln_image_has_offset(const kiln_plan *plan, int side) {
    kiln_variable_set outer = plan->groups[KILN_ROLE_OUTER].set;
    for (int i = 0; i < plan->factors[side].slides.count; i++)
        outer &= ~kiln_variable_bit(plan->factors[side].slides.items[i].tap);
    return outer & plan->expression->terms[plan->factors[side].term].variables;
}

/* The taps leave the channels' group. Beside a few channels, the first stays to fill the tile. */
static void separate_taps(kiln_plan *plan, int side, kiln_slides slides) {
    bool is_gradient = plan->expression->reduced >> slides.items[0].pixel & 1;
    kiln_role pixels = is_gradient ? KILN_ROLE_K : KILN_ROLE_ROWS + side,
              channels = is_gradient ? KILN_ROLE_ROWS + side : KILN_ROLE_K;
    kiln_variable_set taps = 0;
    for (const kiln_slide *slide = slides.items; slide < slides.items + slides.count; slide++) {
        if (!(plan->groups[pixels].set >> slide->pixel & 1) ||
            !(plan->groups[channels].set >> slide->tap & 1) ||
            (slide->step > 1 && slide->dilation > 1))
            return;
        taps |= kiln_variable_bit(slide->tap);
    }
    int64_t bytes = bytes_of(plan, side, plan->groups[channels].set & ~taps);
    bool is_grouped = kiln_image_has_offset(plan, side);
    if ((is_grouped && bytes % STEP_BYTES) || (bytes < STEP_BYTES && slides.count == 1)) return;
    /* A gradient's whole window may fit one tile, and then the other factor is read only once. */
    if (is_gradient && bytes_of(plan, side, plan->groups[channels].set) <= LINE_BYTES) return;
    if (bytes < STEP_BYTES) {
        taps &= ~kiln_variable_bit(slides.items[0].tap);
        put_last(plan, channels, slides.items[0].tap); /* so that few steps of it pad the line */
        slides.items[0] = slides.items[1];
        slides.count--;
    }
    move(plan, taps, channels, is_gradient ? KILN_ROLE_OUTER : KILN_ROLE_STEPS);
    plan->factors[side].pixels = pixels;
    plan->factors[side].slides = slides;
}

/* Windows that do not overlap, or a 1x1 convolution of channels-first data. */
static void separate_runs(kiln_plan *plan, int side, const kiln_term *load) {
    const kiln_indices *indices = &plan->expression->indices;
    if (!load->kind || !plan->groups[KILN_ROLE_K].count) return;
    kiln_variable_set run = first_run(plan, KILN_ROLE_K, load->index);
    bool is_along_k =
        kiln_index_stride(indices, load->index, plan->groups[KILN_ROLE_K].variables[0]) == 1;
    int64_t bytes = bytes_of(plan, side, run);
    if (is_along_k && bytes % STEP_BYTES == 0 && (bytes % LINE_BYTES == 0 || bytes > LINE_BYTES))
        move(plan, ~run, KILN_ROLE_K, KILN_ROLE_STEPS);
    if (!is_one_run(plan, KILN_ROLE_ROWS + side, load->index) || load->args[0])
        plan->factors[side].pixels = KILN_ROLE_ROWS + side;
}

/* With the channels first, TMA can store a tile, or load one, only within an image. */
static void keep_one_image(kiln_plan *plan) {
    enum { LONG_ENOUGH = 192 };
    kiln_variable_set run = first_run(plan, KILN_ROLE_COLUMNS, plan->expression->stores->index);
    if (kiln_variables_size(&plan->expression->indices, run) >= LONG_ENOUGH &&
        bytes_of(plan, 1, run) % GRANULE_BYTES == 0 &&
        bytes_of(plan, 1, plan->groups[KILN_ROLE_K].set) % STEP_BYTES == 0)
        move(plan, ~run, KILN_ROLE_COLUMNS, KILN_ROLE_OUTER);
}

/* The phases of a transposed convolution pick other weights, which no stride reaches. */
static void keep_one_matrix(kiln_plan *plan, int side, const kiln_term *load) {
    enum { LONG_ENOUGH = 128 };
    kiln_variable_set run = first_run(plan, KILN_ROLE_ROWS + side, load->index);
    if (kiln_variables_size(&plan->expression->indices, run) >= LONG_ENOUGH)
        move(plan, ~run, KILN_ROLE_ROWS + side, KILN_ROLE_OUTER);
}

/* Pixels count along the width first. */
static void sort_pixels(kiln_plan *plan, kiln_role role, kiln_index index) {
    const kiln_indices *indices = &plan->expression->indices;
    uint8_t *variables = plan->groups[role].variables;
    for (int i = 1; i < plan->groups[role].count; i++)
        for (int at = i; at && kiln_index_stride(indices, index, variables[at]) <
                                   kiln_index_stride(indices, index, variables[at - 1]);
             at--) {
            uint8_t later = variables[at];
            variables[at] = variables[at - 1], variables[at - 1] = later;
        }
}

void kiln_plan_images(kiln_plan *plan, const kiln_term *const loads[2],
                      const kiln_slides slides[2]) {
    int side = slides[0].count != slides[1].count
                   ? slides[1].count > slides[0].count
                   : plan->groups[KILN_ROLE_COLUMNS].count > plan->groups[KILN_ROLE_ROWS].count;
    if (!slides[side].count && loads[side]->kind &&
        plan->expression->operands[loads[side]->value].is_packed)
        side = !side;
    if (slides[side].count)
        separate_taps(plan, side, slides[side]);
    else
        separate_runs(plan, side, loads[side]);
    if (plan->factors[side].pixels == KILN_ROLE_K)
        sort_pixels(plan, KILN_ROLE_K, loads[side]->index);
    if (loads[!side]->kind && plan->groups[KILN_ROLE_ROWS + !side].count)
        keep_one_matrix(plan, !side, loads[!side]);
    if (plan->factors[1].pixels == KILN_ROLE_COLUMNS) keep_one_image(plan);
}

static bool tests_only_edges(const kiln_expression *expression, kiln_term_id mask) {
    const kiln_term *term = &expression->terms[mask];
    if (term->kind == KILN_TERM_APPLY && term->op == KILN_OP_AND)
        return tests_only_edges(expression, term->args[0]) &&
               tests_only_edges(expression, term->args[1]);
    return !mask || ((term->kind == KILN_TERM_AT_LEAST || term->kind == KILN_TERM_BELOW) &&
                     !expression->indices.sums[term->index].non_affine);
}

bool kiln_factor_is_image(const kiln_plan *plan, int side, const kiln_term *load) {
    enum { MOST_DIGITS = 3 };
    const kiln_expression *expression = plan->expression;
    const kiln_factor *factor = &plan->factors[side];
    const kiln_group *pixels = &plan->groups[factor->pixels],
                     *channels = &plan->groups[kiln_plan_channels(plan, side)];
    if (!factor->pixels || load != &expression->terms[factor->term] || pixels->count < 2 ||
        pixels->count > MOST_DIGITS || expression->indices.sums[load->index].non_affine)
        return false;
    kiln_variable_set may_vary =
        pixels->count == MOST_DIGITS ? kiln_variable_bit(pixels->variables[2]) : 0;
    return (factor->pixels == KILN_ROLE_K ? factor->own_run : factor->k_run) == channels->size &&
           factor->has_aligned_runs && tests_only_edges(expression, load->args[0]) &&
           !(expression->terms[load->args[0]].variables & channels->set) &&
           !(plan->varies & (pixels->set | channels->set) & ~may_vary);
}
