/* Which convolutions suit Winograd's method, and the roles of their variables in it. */
#include "kernelgen/planner.h"

#include "base/integers.h"
#include "kernelgen/winograd.h"

/* With fewer, the transforms cost more than they save: in a convolution, and in the gradient of its
 * filters, which transforms both factors. */
static const int64_t fewest_channels[] = {32, 48}, fewest_tiles[] = {48, 128};
enum { MOST_FILTERS = 1 << 20 }; /* which take 64 MiB when they are transformed */

int64_t kiln_winograd_tile_count(const kiln_plan *plan) {
    int64_t count =
        kiln_variables_size(kiln_indices_of(plan), plan->groups[plan->winograd.tiles].set);
    for (int i = 0; i < KILN_MOST_SLIDES; i++) {
        int64_t pixels = kiln_variable_size(kiln_indices_of(plan), plan->winograd.slides[i].pixel);
        count = count / pixels * kiln_divide_up(pixels, 2);
    }
    return count;
}

int64_t kiln_winograd_filter_size(const kiln_plan *plan, const kiln_tiling *tiling) {
    return KILN_WINOGRAD_POINTS * kiln_plan_size(plan, KILN_ROLE_OUTER) *
           kiln_round_up(kiln_plan_size(plan, KILN_ROLE_K), tiling->k) *
           kiln_round_up(kiln_plan_size(plan, KILN_ROLE_COLUMNS), tiling->columns);
}

/* Whether factor 0 is a load through dense windows of 3x3. */
static bool find_windows(kiln_plan *plan, kiln_variable_set *pixels, kiln_variable_set *taps) {
    const kiln_term *load;
    kiln_slides slides = {0};
    kiln_term_id image = plan->factors[0].term;
    if (plan->expression->terms[image].kind != KILN_TERM_LOAD ||
        kiln_find_main_load(plan->expression, image, &load, &slides) != KILN_OK ||
        slides.count != KILN_MOST_SLIDES)
        return false;
    for (int i = 0; i < slides.count; i++) {
        kiln_slide slide = plan->winograd.slides[i] = slides.items[i];
        if (slide.step != 1 || slide.dilation != 1 ||
            kiln_variable_size(kiln_indices_of(plan), slide.tap) != 3)
            return false;
        *pixels |= kiln_variable_bit(slide.pixel);
        *taps |= kiln_variable_bit(slide.tap);
    }
    return true;
}

static bool has_channels_last(const kiln_plan *plan, kiln_role channels, kiln_index index) {
    return kiln_contiguous_run(plan, &plan->groups[channels], index) >=
           fewest_channels[kiln_winograd_is_gradient(plan)];
}

static bool regroup(kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    kiln_variable_set pixels = 0, taps = 0, kept = expression->kept;
    if (!find_windows(plan, &pixels, &taps)) return false;
    const kiln_term *image = &expression->terms[plan->factors[0].term],
                    *other = &expression->terms[plan->factors[1].term];
    bool is_gradient = !(pixels & kept);
    if (((pixels | taps) & kept) != (is_gradient ? taps : pixels) ||
        other->variables & (pixels | taps) & kept || (is_gradient && other->kind != KILN_TERM_LOAD))
        return false;
    kiln_index outputs = is_gradient ? other->index : expression->stores->index;
    for (int role = 0; role < KILN_ROLE_COUNT; role++) plan->groups[role] = (kiln_group){.size = 1};
    kiln_variable_set rows = kept & image->variables & ~other->variables & ~taps,
                      columns = kept & other->variables & ~image->variables;
    kiln_take_variables(plan, KILN_ROLE_ROWS, rows, image->index);
    kiln_take_variables(plan, KILN_ROLE_COLUMNS, columns, outputs);
    kiln_take_variables(plan, KILN_ROLE_K, expression->reduced & ~taps, image->index);
    kiln_take_variables(plan, KILN_ROLE_OUTER, kept & ~rows & ~columns & ~taps, outputs);
    kiln_role tiles = plan->winograd.tiles = is_gradient ? KILN_ROLE_K : KILN_ROLE_ROWS,
              inputs = is_gradient ? KILN_ROLE_ROWS : KILN_ROLE_K;
    plan->groups[tiles].size = kiln_winograd_tile_count(plan);
    plan->has_panels = plan->streams = false;
    plan->panel_word = !is_gradient;
    return has_channels_last(plan, inputs, image->index) &&
           has_channels_last(plan, KILN_ROLE_COLUMNS, outputs) &&
           kiln_plan_size(plan, tiles) >= fewest_tiles[is_gradient] &&
           kiln_plan_size(plan, KILN_ROLE_OUTER) * kiln_plan_size(plan, inputs) *
                   kiln_plan_size(plan, KILN_ROLE_COLUMNS) <=
               MOST_FILTERS &&
           (!is_gradient || kiln_plan_can_split(plan));
}

bool kiln_plan_winograd(kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    if (plan->kind != KILN_PLAN_CONTRACTION || plan->target->language != KILN_LANGUAGE_C ||
        expression->terms[plan->reduction].dtype != KILN_F32 || expression->scatter.may_collide)
        return false;
    for (int side = 0; side < 2; side++)
        if (expression->terms[plan->factors[side].term].dtype != KILN_F32) return false;
    for (int side = 0; side < 2; side++) {
        kiln_plan regrouped = *plan;
        regrouped.factors[0] = plan->factors[side];
        regrouped.factors[1] = plan->factors[!side];
        if (!regroup(&regrouped)) continue;
        *plan = regrouped;
        return true;
    }
    return false;
}
