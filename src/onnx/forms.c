/* Telling which stretches differ only in their weights, by a hash of all else that their traces
 * depend on. */
#include "onnx/run.h"

#include <stdlib.h>

/* A tensor or a graph in an attribute is a constant or a subgraph of the step's. */
static void hash_operation(kiln_hash *hash, const onnx_step *step) {
    const onnx_node_proto *proto = step->proto;
    kiln_hash_word(hash, (uintptr_t)step->kind);
    kiln_hash_word(hash, proto->n_input << 32 | proto->n_output);
    for (size_t i = 0; i < proto->n_attribute; i++) {
        const onnx_attribute *each = proto->attribute[i];
        kiln_hash_string(hash, kiln_onnx_text(each->name));
        kiln_hash_word(hash, (uint64_t)each->i);
        kiln_hash_bytes(hash, &each->f, sizeof each->f);
        kiln_hash_bytes(hash, each->s.data, each->s.len);
        kiln_hash_bytes(hash, each->ints, each->n_ints * sizeof *each->ints);
        kiln_hash_bytes(hash, each->floats, each->n_floats * sizeof *each->floats);
        for (size_t k = 0; k < each->n_strings; k++)
            kiln_hash_bytes(hash, each->strings[k].data, each->strings[k].len);
    }
}

/* Small floats and bytes, such as scales and zero points, may differ. They then become weights. */
static void hash_constant(kiln_hash *hash, const onnx_constant *constant) {
    if (!constant->shape) return;
    kiln_hash_word(hash, (uintptr_t)constant->narrow + (constant->tensor && constant->is_zero));
    kiln_hash_word(hash,
                   (uint64_t)constant->dtype << 8 | (uint8_t)kiln_tensor_dtype(constant->tensor));
    kiln_hash_word(hash, (uint64_t)constant->scale_type << 1 | constant->has_zero_points);
    kiln_hash_bytes(hash, constant->shape->dims, (size_t)constant->shape->rank * sizeof(int64_t));
    if (constant->bytes &&
        (constant->is_read || constant->dtype == KILN_I64 || constant->dtype == KILN_BOOL))
        kiln_hash_bytes(hash, constant->bytes, kiln_onnx_bytes(constant));
}

static void sign_graph(const kiln_model *model, const onnx_facts *facts, const onnx_graph *graph,
                       uint64_t *signatures) {
    for (size_t position = 0; position < graph->order_count; position++) {
        const onnx_step *step = graph->order[position];
        kiln_hash hash = {0};
        hash_operation(&hash, step);
        for (size_t i = 0; i < step->proto->n_input; i++) {
            int x = step->inputs[i];
            kiln_hash_word(&hash, x != ONNX_ABSENT && facts[x].sinks ? signatures[x] : 0);
            if (x != ONNX_ABSENT) hash_constant(&hash, &model->values[x].constant);
        }
        if (step->own != ONNX_ABSENT) hash_constant(&hash, &model->values[step->own].constant);
        for (size_t i = 0; i < step->proto->n_output; i++)
            if (step->outputs[i] != ONNX_ABSENT) signatures[step->outputs[i]] = hash.low;
        for (size_t k = 0; k < step->subgraph_count; k++)
            sign_graph(model, facts, &step->subgraphs[k], signatures);
    }
}

uint64_t *kiln_onnx_signatures(const kiln_model *model, const onnx_facts *facts) {
    uint64_t *signatures = kiln_allocate(model->value_count, sizeof *signatures);
    if (signatures) sign_graph(model, facts, &model->graph, signatures);
    return signatures;
}

static void hash_values(kiln_hash *hash, const size_t *numbers, const int *values, size_t count) {
    kiln_hash_word(hash, count);
    for (size_t i = 0; i < count; i++)
        kiln_hash_word(hash, values[i] == ONNX_ABSENT ? 0 : numbers[values[i]]);
}

/* Values count by the order in which the stretch meets them, which is kept in `numbers`. */
static kiln_hash hash_stretch(const kiln_model *model, const onnx_facts *facts,
                              const onnx_stretch *stretch, size_t *numbers) {
    kiln_hash hash = {0};
    size_t count = 0;
    for (size_t i = 0; i < stretch->inputs.count; i++) {
        numbers[stretch->inputs.at[i]] = ++count;
        kiln_hash_word(&hash, facts[stretch->inputs.at[i]].is_read);
    }
    for (size_t i = 0; i < stretch->constants.count; i++) {
        numbers[stretch->constants.at[i]] = ++count;
        hash_constant(&hash, &model->values[stretch->constants.at[i]].constant);
    }
    for (size_t position = 0; position < stretch->step_count; position++) {
        const onnx_step *step = stretch->steps[position];
        if (step->subgraph_count) kiln_hash_word(&hash, (uintptr_t)step);
        hash_operation(&hash, step);
        for (size_t i = 0; i < step->proto->n_output; i++)
            if (step->outputs[i] != ONNX_ABSENT) numbers[step->outputs[i]] = ++count;
        hash_values(&hash, numbers, step->inputs, step->proto->n_input + step->proto->n_output);
        hash_values(&hash, numbers, &step->own, 1);
    }
    hash_values(&hash, numbers, stretch->outputs.at, stretch->outputs.count);
    return hash;
}

typedef struct hashed {
    kiln_hash hash;
    onnx_stretch *stretch;
} hashed;

static int by_hash(const void *a, const void *b) { return memcmp(a, b, sizeof(kiln_hash)); }

static const onnx_constant *constant_at(const kiln_model *model, const hashed *each, size_t at) {
    return &model->values[each->stretch->constants.at[at]].constant;
}

static bool may_differ(const kiln_model *model, const hashed *group, size_t count, size_t at) {
    const onnx_constant *first = constant_at(model, group, at);
    for (size_t i = 1; i < count && first->bytes; i++)
        if (memcmp(first->bytes, constant_at(model, &group[i], at)->bytes,
                   kiln_onnx_bytes(first)) != 0)
            return true;
    return first->tensor;
}

static kiln_status add_weight(const kiln_model *model, const hashed *each, size_t at) {
    onnx_stretch *stretch = each->stretch;
    const onnx_constant *constant = constant_at(model, each, at);
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *weight = kiln_retain(
        constant->tensor
            ? constant->tensor
            : kiln_onnx_promoted(model,
                                 kiln_from_data(model->device, constant->dtype, *constant->shape,
                                                constant->bytes, kiln_onnx_bytes(constant))));
    kiln_scope_close(scope);
    stretch->weight_values[stretch->weight_count] = stretch->constants.at[at];
    stretch->weights[stretch->weight_count++] = weight;
    return kiln_realize(weight);
}

static kiln_status list_weights(const kiln_model *model, onnx_plan *plan, const hashed *group,
                                size_t count) {
    size_t most = group->stretch->constants.count;
    for (const hashed *each = group; each < group + count; each++) {
        each->stretch->weights = kiln_arena_zeroed(&plan->arena, most, sizeof(kiln_tensor *));
        each->stretch->weight_values = kiln_arena_zeroed(&plan->arena, most, sizeof(int));
        if (!each->stretch->weights || !each->stretch->weight_values) return KILN_E_NOMEM;
    }
    for (size_t at = 0; at < most; at++) {
        if (!may_differ(model, group, count, at)) continue;
        for (size_t i = 0; i < count; i++) KILN_TRY(add_weight(model, &group[i], at));
    }
    return KILN_OK;
}

static onnx_form *add_form(onnx_plan *plan) {
    onnx_form *form = kiln_onnx_new_form();
    if (!form) return NULL;
    form->next = plan->forms;
    return plan->forms = form;
}

static kiln_status share(const kiln_model *model, onnx_plan *plan, hashed *all, size_t count) {
    qsort(all, count, sizeof *all, by_hash);
    for (size_t first = 0, end = 0; first < count; first = end) {
        onnx_form *form = add_form(plan);
        if (!form) return KILN_E_NOMEM;
        for (; end < count && kiln_hash_equal(all[end].hash, all[first].hash); end++) {
            all[end].stretch->forms[0] = form;
            all[end].stretch->instance = form->instance_count++;
        }
        if (end - first > 1) KILN_TRY(list_weights(model, plan, all + first, end - first));
    }
    return KILN_OK;
}

static kiln_status list_stretches(const kiln_model *model, onnx_plan *plan, size_t *numbers,
                                  hashed *all, size_t *count) {
    for (const onnx_stretches *graph = plan->graphs; graph < plan->graphs + plan->graph_count;
         graph++)
        for (size_t i = 0; i < graph->count; i++) {
            onnx_stretch *stretch = &graph->at[i];
            if (stretch->mode == ONNX_CAPTURED)
                all[(*count)++] =
                    (hashed){hash_stretch(model, plan->facts, stretch, numbers), stretch};
            bool iterates = stretch->steps[stretch->step_count - 1]->kind->traits & ONNX_ITERATES;
            for (int part = 0; part < ONNX_MOST_PARTS && iterates; part++)
                if (!(stretch->forms[part] = add_form(plan))) return KILN_E_NOMEM;
        }
    return KILN_OK;
}

kiln_status kiln_onnx_share_forms(const kiln_model *model, onnx_plan *plan) {
    size_t most = 0, count = 0;
    for (size_t i = 0; i < plan->graph_count; i++) most += plan->graphs[i].count;
    hashed *all = kiln_allocate(most, sizeof *all);
    size_t *numbers = all ? kiln_allocate(model->value_count, sizeof *numbers) : NULL;
    kiln_status status = numbers ? list_stretches(model, plan, numbers, all, &count) : KILN_E_NOMEM;
    if (status == KILN_OK) status = share(model, plan, all, count);
    free(all);
    free(numbers);
    return status;
}

void kiln_onnx_free_forms(onnx_plan *plan) {
    for (onnx_form *next; plan->forms; plan->forms = next) {
        next = plan->forms->next;
        kiln_onnx_free_form(plan->forms);
    }
    for (size_t i = 0; i < plan->graph_count; i++)
        for (size_t k = 0; k < plan->graphs[i].count; k++) {
            const onnx_stretch *stretch = &plan->graphs[i].at[k];
            for (size_t w = 0; w < stretch->weight_count; w++) kiln_release(stretch->weights[w]);
        }
}
