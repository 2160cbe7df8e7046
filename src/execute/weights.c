/* Packing and folding weights, unless another capture has done so. A key holds the addresses of
 * nodes, buffers and executables, which stay unique since each user of the entry holds those. */
#include "execute/weights.h"

#include "base/error.h"
#include "base/integers.h"
#include "execute/memory.h"
#include "graph/packed.h"

#include <stdlib.h>

static kiln_hash packing_key(const kiln_node *node, const kiln_layout *layout) {
    kiln_hash key = {0};
    kiln_hash_word(&key, (uintptr_t)node);
    kiln_hash_bytes(&key, layout->order, (size_t)layout->rank);
    kiln_hash_bytes(&key, layout->dims, (size_t)layout->rank * sizeof *layout->dims);
    return key;
}

/* Once for each value, so that captures with other layouts go on seeing the same node. */
static kiln_status replace_node(kiln_tensor *tensor, kiln_buffer *buffer, const kiln_layout *layout,
                                kiln_node **node) {
    if ((*node)->operation.kind == KILN_NODE_PACKED) return KILN_OK;
    kiln_node *fresh = kiln_packed_node(tensor, buffer, layout);
    if (!fresh) return KILN_E_NOMEM;
    kiln_graph_lock();
    if (tensor->node == *node) {
        kiln_node_release_locked(tensor->node);
        tensor->node = fresh;
        fresh->references++;
    }
    kiln_node_release_locked(*node);
    *node = fresh;
    kiln_graph_unlock();
    return KILN_OK;
}

static kiln_kept *pack(kiln_tensor *tensor, const kiln_layout *layout, bool replaces,
                       bool is_shared, kiln_node **node) {
    kiln_scope scope = kiln_scope_open();
    kiln_buffer *buffer = kiln_tensor_memory(kiln_in_layout(*node, layout), false);
    kiln_scope_close(scope);
    kiln_kept *kept = NULL;
    if (buffer &&
        (!replaces || is_shared || replace_node(tensor, buffer, layout, node) == KILN_OK)) {
        kiln_hash key = packing_key(*node, layout);
        if (is_shared) kiln_make_unique(&key);
        kept = kiln_kept_add(key, buffer);
    }
    kiln_buffer_release(buffer);
    return kept;
}

/* While `packed` holds a node, a write to the tensor gives it another. Only memory that is shared
 * with another library changes unseen, so that is packed every time. */
kiln_status kiln_pack_tensor(kiln_tensor *tensor, const kiln_layout *layout, bool replaces,
                             kiln_packed *packed) {
    bool is_shared = kiln_tensor_is_shared(tensor);
    kiln_graph_lock();
    kiln_node *node = tensor->node == packed->node ? NULL : tensor->node;
    if (node) node->references++;
    kiln_graph_unlock();
    if (!node) return KILN_OK;
    kiln_packed_free(packed);
    packed->kept = is_shared ? NULL : kiln_kept_find(packing_key(node, layout));
    if (!packed->kept) packed->kept = pack(tensor, layout, replaces, is_shared, &node);
    if (packed->kept && !is_shared)
        packed->node = node;
    else
        kiln_node_release(node);
    return packed->kept ? KILN_OK : kiln_earlier_failure();
}

void kiln_packed_free(kiln_packed *packed) {
    kiln_kept_release(packed->kept);
    if (packed->node) kiln_node_release(packed->node);
    *packed = (kiln_packed){0};
}

/* A slot's key covers every step that has led to its value. */
static void follow_step(const kiln_step *step, kiln_hash *keys) {
    kiln_hash key = {0};
    int count = 0, slots[KILN_MAX_PARAMS];
    kiln_hash_word(&key, (uintptr_t)step->executable);
    kiln_hash_bytes(&key, step->grid, sizeof step->grid);
    if (step->executable) kiln_executable_params(step->executable, &count);
    for (int i = 0; i < count; i++)
        if (step->bindings[i].kind == KILN_BIND_LITERAL)
            kiln_hash_word(&key, step->bindings[i].value);
    count = kiln_step_slots(step, slots);
    for (int k = 0; k < count; k++) kiln_hash_bytes(&key, &keys[slots[k]], sizeof key);
    for (int k = 0; k < count; k++) {
        kiln_hash_word(&key, 0);
        if (kiln_step_writes(step, slots[k])) keys[slots[k]] = key;
    }
}

static kiln_status fold(const kiln_stage *setup, kiln_buffer *const *inputs, kiln_folded *folded,
                        kiln_hash *keys, kiln_buffer **outputs) {
    const kiln_program *program = setup->program;
    for (size_t i = 0; i < program->slot_count; i++) {
        const kiln_slot *slot = &program->slots[i];
        kiln_hash_word(&keys[i], slot->input < 0 ? slot->bytes : (uintptr_t)inputs[slot->input]);
        if (slot->input < 0) continue;
        if (inputs[slot->input]->shared)
            kiln_make_unique(&keys[i]);
        else
            folded->inputs[i] = kiln_buffer_retain(inputs[slot->input]);
    }
    for (size_t i = 0; i < program->step_count; i++) follow_step(&program->steps[i], keys);
    for (size_t i = 0; i < program->slot_count; i++) {
        int output = program->slots[i].output;
        if (output < 0 || (folded->outputs[output] = kiln_kept_find(keys[i]))) continue;
        if (!outputs[output]) KILN_TRY(kiln_program_run(program, inputs, NULL, outputs));
        if (!(folded->outputs[output] = kiln_kept_add(keys[i], outputs[output])))
            return KILN_E_NOMEM;
    }
    return KILN_OK;
}

static bool is_up_to_date(const kiln_program *program, kiln_buffer *const *inputs,
                          const kiln_folded *folded) {
    for (size_t i = 0; folded->inputs && i < program->slot_count; i++) {
        int input = program->slots[i].input;
        if (input >= 0 && (inputs[input] != folded->inputs[i] || inputs[input]->shared))
            return false;
    }
    return folded->inputs;
}

kiln_status kiln_fold_weights(const kiln_stage *setup, kiln_buffer *const *inputs,
                              kiln_folded *folded) {
    if (!setup->output_count || is_up_to_date(setup->program, inputs, folded)) return KILN_OK;
    kiln_folded_free(setup, folded);
    size_t slots = setup->program->slot_count;
    *folded = (kiln_folded){kiln_allocate(slots, sizeof(kiln_buffer *)),
                            kiln_allocate(setup->output_count, sizeof(kiln_kept *))};
    kiln_hash *keys = kiln_allocate(slots, sizeof *keys);
    kiln_buffer **outputs = kiln_allocate(setup->output_count, sizeof(kiln_buffer *));
    kiln_status status = folded->inputs && folded->outputs && keys && outputs
                             ? fold(setup, inputs, folded, keys, outputs)
                             : KILN_E_NOMEM;
    for (size_t i = 0; outputs && i < setup->output_count; i++) kiln_buffer_release(outputs[i]);
    free((void *)outputs);
    free(keys);
    if (status != KILN_OK) kiln_folded_free(setup, folded);
    return status;
}

void kiln_folded_free(const kiln_stage *setup, kiln_folded *folded) {
    for (size_t i = 0; folded->outputs && i < setup->output_count; i++)
        kiln_kept_release(folded->outputs[i]);
    for (size_t i = 0; folded->inputs && i < setup->program->slot_count; i++)
        kiln_buffer_release(folded->inputs[i]);
    free((void *)folded->inputs);
    free((void *)folded->outputs);
    *folded = (kiln_folded){0};
}

kiln_kept *kiln_keep_contents(kiln_buffer *buffer) {
    enum { CHUNK_BYTES = 1 << 20 };
    kiln_hash key = {0};
    kiln_hash_word(&key, (uintptr_t)buffer->device);
    size_t room = (size_t)kiln_least((int64_t)buffer->bytes, CHUNK_BYTES);
    void *chunk = kiln_allocate(room, 1);
    kiln_status status = chunk ? KILN_OK : KILN_E_NOMEM;
    for (size_t done = 0; done < buffer->bytes && status == KILN_OK; done += room) {
        size_t bytes = buffer->bytes - done < room ? buffer->bytes - done : room;
        status = kiln_buffer_read(buffer, done, chunk, bytes);
        kiln_hash_bytes(&key, chunk, bytes);
    }
    free(chunk);
    return status == KILN_OK ? kiln_kept_add(key, buffer) : NULL;
}
