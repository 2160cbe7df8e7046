/* From the last entry to the first, each that has a cotangent applies its rule. What the rules
 * build is traced in turn if an outer differentiation is under way. */
#include "autodiff/walk.h"

#include "autodiff/rules.h"
#include "ops/promotion.h"
#include "sharding/shards.h"

#include <stdlib.h>

typedef struct walker {
    const kiln_pullback *pullback;
    kiln_adjoint *adjoints; /* one for each entry of the stretch */
    size_t count;
    kiln_arena arena;
} walker;

/* NULL for what is no part of the stretch. */
static kiln_adjoint *linked(const walker *self, size_t link) {
    size_t first = self->pullback->first;
    return link > first && link <= first + self->count ? &self->adjoints[link - 1 - first] : NULL;
}

static kiln_adjoint *active(const walker *self, size_t link) {
    kiln_adjoint *x = linked(self, link);
    return x && x->is_active ? x : NULL;
}

static bool carries_gradients(const kiln_entry *entry) {
    const kiln_tensor *value = entry->value;
    return entry->kind != KILN_NAMED_STOP &&
           (!value || (value->dtype != KILN_BOOL && !kiln_dtype_is_integer(value->dtype) &&
                       kiln_tensor_size(value)));
}

/* Integers pass no gradient on. But a float that is made from another's bits is no constant, so it
 * counts as active, and its rule refuses. */
static bool follow_bits(const walker *self, kiln_adjoint *y) {
    const kiln_entry *entry = y->entry;
    bool is_bitcast = entry->kind == KILN_NODE_MAP && entry->op == KILN_OP_BITCAST,
         has_bits = false;
    for (size_t k = 0; k < entry->source_count; k++) {
        const kiln_adjoint *source = linked(self, entry->links[k]);
        has_bits |= source && (source->is_bits || (is_bitcast && source->is_active));
    }
    y->is_bits = has_bits && entry->value && kiln_dtype_is_integer(entry->value->dtype) &&
                 entry->kind != KILN_NAMED_STOP;
    return has_bits && is_bitcast;
}

static bool is_weight(const walker *self, const kiln_entry *entry) {
    for (size_t k = 0; k < entry->source_count; k++) {
        const kiln_adjoint *source = linked(self, entry->links[k]);
        if (source ? !source->is_weight : kiln_shard_axis(entry->sources[k]) != KILN_REPLICATED)
            return false;
    }
    return kiln_shard_axis(entry->value) == KILN_REPLICATED;
}

static kiln_status find_active(walker *self) {
    for (size_t i = 0; i < self->count; i++) {
        const kiln_entry *entry = self->pullback->tape->entries[self->pullback->first + i];
        kiln_adjoint *y = &self->adjoints[i];
        *y = (kiln_adjoint){entry, entry->value, entry->sources,
                            kiln_arena_zeroed(&self->arena, entry->source_count, sizeof(void *))};
        if (!y->inputs) return KILN_E_NOMEM;
        bool is_reached = i < self->pullback->input_count ||
                          (entry->kind == KILN_NAMED_OUTPUT && active(self, *kiln_integers_of(y)));
        for (size_t k = 0; k < entry->source_count; k++)
            is_reached |= (y->inputs[k] = active(self, entry->links[k])) != NULL;
        is_reached |= follow_bits(self, y);
        y->is_weight = is_weight(self, entry);
        y->is_active = is_reached && carries_gradients(entry);
    }
    return KILN_OK;
}

static kiln_tensor *recomputed(const walker *self, const kiln_adjoint *y) {
    const kiln_entry *entry = y->entry;
    if (entry->kind >= KILN_NODE_KINDS) {
        const kiln_adjoint *primitive = linked(self, entry->replaces);
        bool is_same = entry->kind == KILN_NAMED_STOP || entry->kind == KILN_NAMED_OUTPUT;
        return is_same ? y->sources[0] : primitive ? primitive->value : y->value;
    }
    if (entry->kind == KILN_NODE_TRANSFER || entry->kind == KILN_NODE_CALL) return y->value;
    return kiln_applied_again(y, y->sources);
}

/* Gives a checkpoint's entries new nodes, so that nothing keeps the forward pass's. */
static kiln_status recompute(walker *self, const kiln_adjoint *marker) {
    for (kiln_adjoint *y = linked(self, *kiln_integers_of(marker) + 1); y && y < marker; y++) {
        const kiln_entry *entry = y->entry;
        kiln_tensor **sources =
            kiln_arena_zeroed(&self->arena, entry->source_count, sizeof(void *));
        if (!sources) return KILN_E_NOMEM;
        for (size_t k = 0; k < entry->source_count; k++) {
            const kiln_adjoint *source = linked(self, entry->links[k]);
            sources[k] = source ? source->value : entry->sources[k];
        }
        y->sources = sources;
        if (y->value && !(y->value = recomputed(self, y))) return kiln_earlier_failure();
    }
    return KILN_OK;
}

/* The whole cotangent, or zeros, placed as the value is. */
static kiln_tensor *final_cotangent(kiln_adjoint *x) {
    kiln_tensor *g;
    if (kiln_take_cotangent(x, &g) != KILN_OK) return NULL;
    return kiln_graph_alias(kiln_placed_like(g ? g : kiln_like(x->value, 0), x->value));
}

static kiln_status give_custom(const kiln_adjoint *y, size_t k, kiln_tensor *gradient) {
    const kiln_tensor *x = y->sources[k];
    if (!gradient)
        return kiln_fail(KILN_E_ARGUMENT, "custom_vjp: there is no gradient for input %zu", k);
    if (kiln_is_scalar(gradient) && !kiln_scalar_value(gradient)) return KILN_OK;
    if (!kiln_shape_equal(&gradient->shape, &x->shape) || kiln_is_scalar(gradient))
        return kiln_fail(KILN_E_SHAPE,
                         "custom_vjp: input %zu has shape %s, but its gradient has %s", k,
                         KILN_SHAPE_CHARS(x), KILN_SHAPE_CHARS(gradient));
    return kiln_accumulate(y->inputs[k], kiln_graph_alias(gradient));
}

/* The callback gets names of its own, which it may write to. An output that also depends on an
 * input in some other way, as through a closure, passes its cotangent on there too. */
static kiln_status run_custom(walker *self, kiln_adjoint *y) {
    const kiln_custom *custom = y->entry->attributes;
    size_t count = y->entry->source_count, results = custom->output_count;
    bool is_reached = false;
    for (size_t i = 1; i <= results; i++) is_reached |= y[i].cotangent || y[i].piece_count;
    if (!is_reached) return KILN_OK;
    kiln_tensor **inputs = kiln_arena_zeroed(&self->arena, 2 * (count + results), sizeof(void *));
    if (!inputs) return KILN_E_NOMEM;
    kiln_tensor **gradients = inputs + count, **outputs = gradients + count,
                **cotangents = outputs + results;
    for (size_t k = 0; k < count; k++)
        if (!(inputs[k] = kiln_graph_alias(y->sources[k]))) return kiln_earlier_failure();
    for (size_t i = 0; i < results; i++) {
        if (!(outputs[i] = kiln_graph_alias(y[1 + i].value)) ||
            !(cotangents[i] = final_cotangent(&y[1 + i])))
            return kiln_earlier_failure();
        KILN_GIVE(&y[1 + i], 0, kiln_graph_alias(cotangents[i]));
    }
    if (!y->is_active) return KILN_OK;
    bool defers = kiln_defers_sums;
    kiln_defers_sums = false;
    kiln_status status =
        custom->backward.function(custom->backward.context, inputs, outputs, cotangents, gradients);
    kiln_defers_sums = defers;
    KILN_TRY(status);
    for (size_t k = 0; k < count; k++)
        if (y->inputs[k]) KILN_TRY(give_custom(y, k, gradients[k]));
    return KILN_OK;
}

static kiln_status step_back(walker *self, kiln_adjoint *y) {
    int kind = y->entry->kind;
    if (kind == KILN_NAMED_CUSTOM) return run_custom(self, y);
    if (kind == KILN_NAMED_OUTPUT) return KILN_OK;
    /* New nodes would have no named entries, which an outer differentiation needs. */
    if (kind == KILN_NAMED_CHECKPOINT) return kiln_tape_current() ? KILN_OK : recompute(self, y);
    kiln_tensor *g;
    KILN_TRY(kiln_take_cotangent(y, &g));
    if (!g) return KILN_OK;
    /* Only a weight's cotangent waits for its all-reduce. */
    if (!y->is_weight) KILN_TRY(kiln_complete_sums(&g, 1));
    if (kiln_shard_axis(y->value) != KILN_REPLICATED && !(g = kiln_placed_like(g, y->value)))
        return kiln_earlier_failure();
    kiln_gradient_rule *rule = kiln_rule_for(kind);
    const char *origin = kiln_origin; /* a gradient comes from the line of its operation */
    if (y->value->node && y->value->node->origin) kiln_origin = y->value->node->origin;
    kiln_status status = (rule ? rule : kiln_refuse_gradient)(y, g);
    kiln_origin = origin;
    return status;
}

/* A tensor that is passed twice has two entries, of which the later rests on the earlier. */
static kiln_status walk(walker *self, kiln_tensor *const *cotangents, kiln_tensor **gradients) {
    const kiln_pullback *pullback = self->pullback;
    KILN_TRY(find_active(self));
    for (size_t i = 0; i < pullback->output_count; i++) {
        kiln_adjoint *y = active(self, pullback->outputs[i].link);
        kiln_tensor *g = cotangents[i];
        if (!y || (kiln_is_scalar(g) && !kiln_scalar_value(g))) continue;
        KILN_TRY(
            kiln_accumulate(y, kiln_is_scalar(g) ? kiln_like(y->value, kiln_scalar_value(g)) : g));
    }
    for (size_t i = self->count; i-- > pullback->input_count;)
        KILN_TRY(step_back(self, &self->adjoints[i]));
    for (size_t i = 0; i < pullback->input_count; i++) {
        KILN_TRY(kiln_take_cotangent(&self->adjoints[i], &gradients[i]));
        self->adjoints[i].cotangent = gradients[i];
    }
    KILN_TRY(kiln_complete_sums(gradients, pullback->input_count));
    for (size_t i = pullback->input_count; i-- > 0;) {
        if (!(gradients[i] = final_cotangent(&self->adjoints[i]))) return kiln_earlier_failure();
        KILN_GIVE(&self->adjoints[i], 0, gradients[i]);
    }
    return KILN_OK;
}

kiln_status kiln_walk_backwards(const kiln_pullback *pullback, kiln_tensor *const *cotangents,
                                kiln_tensor **gradients) {
    walker self = {pullback, .count = pullback->end - pullback->first};
    self.adjoints = kiln_arena_zeroed(&self.arena, self.count, sizeof *self.adjoints);
    bool deferred = kiln_defers_sums;
    kiln_defers_sums = !kiln_tape_current();
    kiln_status status = self.adjoints ? walk(&self, cotangents, gradients) : KILN_E_NOMEM;
    kiln_defers_sums = deferred;
    for (size_t i = 0; self.adjoints && i < self.count; i++) free(self.adjoints[i].pieces);
    kiln_arena_free(&self.arena);
    return status;
}
