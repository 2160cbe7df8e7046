/* Finding layers: tandem repeats among the steps' signatures. This only proposes cuts. Whether two
 * stretches are really alike is for forms.c to say. */
#include "onnx/plan.h"

#include <stdlib.h>

/* A replay must be worth its own overhead, and no search may take long. */
enum { FEWEST_HEAVY_STEPS = 3, MOST_TWINS = 32, LONGEST_PERIOD = 4096, MOST_REPEATS = 64 };

typedef struct finder {
    const kiln_model *model;
    const onnx_facts *facts;
    const onnx_step *const *steps;
    uint64_t *signatures;  /* of each step */
    size_t *heavy_before;  /* the count of heavy steps before each */
    size_t *images_before; /* and that of convolutions of images */
    size_t *matched_until; /* for each period */
    size_t *position_of;   /* for each value: that of its step, plus one */
    bool *starts;
    int repeats_left;
} finder;

typedef struct repeat {
    size_t first, end, period;
} repeat;

static size_t steps_saved(repeat found) {
    return found.period ? ((found.end - found.first) / found.period - 1) * found.period : 0;
}

/* Convolutions of images keep a layout of their own from one to the next, which a cut would undo.
 */
static bool is_layer(const finder *self, size_t first, size_t period) {
    return self->heavy_before[first + period] - self->heavy_before[first] >= FEWEST_HEAVY_STEPS &&
           self->images_before[first + period] == self->images_before[first];
}

static repeat extended(const finder *self, size_t first, size_t end, size_t at, size_t period) {
    const uint64_t *s = self->signatures;
    repeat found = {at, at + period, period};
    while (found.first > first && s[found.first - 1] == s[found.first - 1 + period]) found.first--;
    while (found.end < end && s[found.end] == s[found.end - period]) found.end++;
    return found;
}

static repeat longest_repeat(const finder *self, size_t first, size_t end) {
    repeat best = {0};
    memset(self->matched_until, 0, (LONGEST_PERIOD + 1) * sizeof(size_t));
    for (size_t at = first; at < end; at++) {
        if (!(self->steps[at]->kind->traits & ONNX_HEAVY)) continue;
        for (size_t period = 1, twins = 0;
             period <= LONGEST_PERIOD && at + period < end && twins < MOST_TWINS; period++) {
            if (self->signatures[at + period] != self->signatures[at]) continue;
            twins++;
            if (at + period < self->matched_until[period] || !is_layer(self, at, period)) continue;
            repeat found = extended(self, first, end, at, period);
            self->matched_until[period] = found.end;
            if (steps_saved(found) > steps_saved(best)) best = found;
        }
    }
    return best;
}

/* How each step's results are used. */
typedef struct usage {
    size_t last, count;
    bool is_factor;
} usage;

static void find_uses(const finder *self, size_t first, size_t count, size_t end, usage *uses) {
    for (size_t at = first; at < end; at++)
        for (size_t i = 0; i < self->steps[at]->use_count; i++) {
            int value = self->steps[at]->uses[i];
            const onnx_step *source = self->model->values[value].step;
            if (self->facts[value].sinks && source->use_count) value = source->uses[0];
            size_t made = self->position_of[value] - 1;
            if (made < first || made >= first + count) continue;
            usage *own = &uses[made - first];
            *own = (usage){at - first, own->count + 1,
                           own->is_factor || self->steps[at]->kind->traits & ONNX_HEAVY};
        }
}

/* The offset within the period at which the fewest values cross. Those that would be stored anyway
 * count for less. An offset that leaves one layer fewer has its steps traced twice. */
static kiln_status best_offset(const finder *self, repeat found, size_t *offset) {
    enum { LOST_LAYER = 3 };
    size_t count = 2 * found.period, spare = (found.end - found.first) % found.period;
    usage *uses = kiln_allocate(count, sizeof *uses);
    int64_t *changes = kiln_allocate(count + 1, sizeof *changes);
    if (uses && changes)
        find_uses(self, found.first, count,
                  found.end - found.first > 3 * found.period ? found.first + 3 * found.period
                                                             : found.end,
                  uses);
    int64_t cost = 0, least = INT64_MAX;
    for (size_t at = 0; at < count && uses && changes; at++) {
        cost += changes[at];
        int64_t total = cost + (at > found.period + spare ? LOST_LAYER : 0);
        if (at >= found.period && total < least) least = total, *offset = at - found.period;
        int64_t own = !uses[at].count ? 0 : uses[at].is_factor ? 2 : uses[at].count > 1 ? 3 : 4;
        cost += own;
        changes[uses[at].last < count ? uses[at].last + 1 : count] -= own;
    }
    free(uses);
    free(changes);
    return least < INT64_MAX ? KILN_OK : KILN_E_NOMEM;
}

static kiln_status cut(finder *self, size_t first, size_t end, size_t count) {
    repeat found = self->repeats_left-- > 0 ? longest_repeat(self, first, end) : (repeat){0};
    if (!steps_saved(found)) return KILN_OK;
    size_t offset = 0;
    KILN_TRY(best_offset(self, found, &offset));
    for (size_t at = found.first + offset; at <= found.end && at < count; at += found.period)
        self->starts[at] = true;
    KILN_TRY(cut(self, first, found.first, count));
    return cut(self, found.end, end, count);
}

static bool convolves_images(const kiln_model *model, const onnx_step *step) {
    if (!strstr(step->kind->name, "Conv")) return false;
    for (size_t i = 0; i < step->use_count; i++) {
        const onnx_definition *use = &model->values[step->uses[i]];
        if (use->constant.shape && use->constant.shape->rank == 3) return false;
    }
    return true;
}

kiln_status kiln_onnx_find_layers(const kiln_model *model, const onnx_facts *facts,
                                  const uint64_t *signatures, const onnx_step *const *steps,
                                  size_t count, size_t *scratch, bool *starts) {
    if (count < (size_t)2 * FEWEST_HEAVY_STEPS) return KILN_OK;
    size_t *numbers = kiln_allocate(2 * (count + 1) + LONGEST_PERIOD + 1, sizeof *numbers);
    uint64_t *own = numbers ? kiln_allocate(count, sizeof *own) : NULL;
    finder self = {model, facts, steps, own, numbers, .position_of = scratch, starts, MOST_REPEATS};
    for (size_t at = 0; at < count && own; at++) {
        self.images_before = numbers + count + 1, self.matched_until = numbers + 2 * (count + 1);
        self.heavy_before[at + 1] = self.heavy_before[at] + (steps[at]->kind->traits & ONNX_HEAVY);
        self.images_before[at + 1] = self.images_before[at] + convolves_images(model, steps[at]);
        for (size_t i = 0; i < steps[at]->proto->n_output; i++) {
            int value = steps[at]->outputs[i];
            if (value != ONNX_ABSENT) own[at] = signatures[value], scratch[value] = at + 1;
        }
    }
    kiln_status status = own ? cut(&self, 0, count, count) : KILN_E_NOMEM;
    for (size_t at = 0; at < count; at++)
        for (size_t i = 0; i < steps[at]->proto->n_output; i++)
            if (steps[at]->outputs[i] != ONNX_ABSENT) scratch[steps[at]->outputs[i]] = 0;
    free(numbers);
    free(own);
    return status;
}
