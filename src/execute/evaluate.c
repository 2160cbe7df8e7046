/* Realizing tensors. The schedules of recent graphs are kept, so a repeat only walks and launches.
 */
#include "execute/evaluate.h"

#include "base/error.h"
#include "execute/direct.h"
#include "execute/guards.h"
#include "execute/schedule_cache.h"
#include "graph/composite.h"
#include "runtime/preferences.h"
#include "runtime/tuner.h"

#include <stdlib.h>

enum { FEW_OUTPUTS = 16 };

static kiln_status find_schedule(const kiln_snapshot *snapshot, kiln_schedule *schedule) {
    kiln_hash key = snapshot->hash;
    kiln_hash_word(&key, kiln_tuner_epoch() + kiln_preferences_epoch());
    if (kiln_schedule_cache_find(key, schedule)) return KILN_OK;
    KILN_TRY(kiln_schedule_make(snapshot, (kiln_schedule_options){0}, schedule));
    kiln_schedule_cache_add(key, schedule);
    return KILN_OK;
}

kiln_status kiln_await_shared(kiln_buffer *const *buffers, size_t count) {
    kiln_device *awaited = NULL;
    for (size_t i = 0; i < count; i++)
        if (buffers[i] && buffers[i]->shared && buffers[i]->device != awaited)
            KILN_TRY(kiln_synchronize(awaited = buffers[i]->device));
    return KILN_OK;
}

/* On success the nodes have their values, and the snapshot has been freed. */
static kiln_status run(kiln_snapshot *snapshot, const kiln_schedule *schedule) {
    kiln_buffer *few[FEW_OUTPUTS], **outputs = few;
    size_t count = schedule->output_count;
    if (count > FEW_OUTPUTS && !(outputs = kiln_allocate(count, sizeof(kiln_buffer *))))
        return KILN_E_NOMEM;
    kiln_status status =
        kiln_program_run(schedule->program, snapshot->inputs, snapshot->scalars, outputs);
    if (status == KILN_OK) {
        status = kiln_await_shared(snapshot->inputs, snapshot->input_count);
        kiln_snapshot_free(snapshot, schedule->output_of, outputs);
        for (size_t i = 0; i < count; i++) kiln_buffer_release(outputs[i]);
    }
    if (outputs != few) free((void *)outputs);
    return status;
}

/* A number that is passed to a replay, such as a position, is not worth a kernel. */
static bool is_one_number(const kiln_dag *dag) {
    return dag->item_count == 1 && dag->items->kind == KILN_NODE_CONSTANT &&
           dag->items->node->operation.size == 1;
}

static kiln_status write_number(kiln_snapshot *snapshot) {
    kiln_node *node = snapshot->dag.items->node;
    kiln_bits element;
    kiln_bits_store(node->operation.dtype, &element, node->scalar);
    kiln_buffer *buffer =
        kiln_buffer_create(node->operation.device, kiln_operation_bytes(&node->operation));
    kiln_status status =
        buffer ? kiln_buffer_write(buffer, 0, &element, buffer->bytes) : kiln_earlier_failure();
    if (kiln_dtype_is_integer(node->operation.dtype))
        kiln_remember_range(node, kiln_range_of_data(node->operation.dtype, &element, 1));
    if (status == KILN_OK) kiln_snapshot_free(snapshot, &(int){0}, &buffer);
    kiln_buffer_release(buffer);
    return status;
}

static kiln_status realize_parts(kiln_tensor *const *tensors, size_t count) {
    kiln_tensor **parts = kiln_list_parts(tensors, count, &count);
    kiln_status status = parts ? kiln_realize_all(parts, count) : KILN_E_NOMEM;
    free((void *)parts);
    return status;
}

static bool is_large_write(const kiln_dag *dag, int item) {
    enum { FEWEST_BYTES = 1 << 18 };
    return kiln_item_is_write(dag, item) &&
           kiln_operation_bytes(kiln_item_operation(dag, item)) >= FEWEST_BYTES;
}

/* A program may overwrite an input only in its last step, since a run that fails must leave the
 * graph whole. So the writes into a large tensor that nothing else can see are made first, each by
 * itself. Gives references to them. */
static kiln_node **take_early_writes(const kiln_dag *dag, size_t *count) {
    kiln_node **writes = NULL;
    size_t capacity = 0;
    int previous = -1;
    for (int i = 0; i < (int)dag->item_count; i++) {
        if (!is_large_write(dag, i)) continue;
        int source = kiln_item_source(dag, i, 0);
        const kiln_item *base = &dag->items[source];
        bool is_own = (base->kind == KILN_NODE_BUFFER && !base->shared) ||
                      (kiln_item_is_write(dag, source) && source <= previous);
        if (!is_own || base->visible || !KILN_RESERVE(writes, capacity, *count + 1)) continue;
        writes[(*count)++] = dag->items[previous = i].node;
    }
    if (*count == 1 && previous + 1 == (int)dag->item_count) *count = 0;
    if (!*count) return writes;
    kiln_graph_lock();
    for (size_t i = 0; i < *count; i++) writes[i]->references++;
    kiln_graph_unlock();
    return writes;
}

static kiln_status write_early(kiln_snapshot *snapshot, kiln_tensor *const *tensors, size_t count) {
    size_t write_count = 0;
    kiln_node **writes = take_early_writes(&snapshot->dag, &write_count);
    if (write_count) kiln_snapshot_free(snapshot, NULL, NULL);
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < write_count; i++) {
        if (status == KILN_OK) status = kiln_realize_nodes(&writes[i], 1);
        kiln_node_release(writes[i]);
    }
    free((void *)writes);
    return status == KILN_OK && write_count ? kiln_snapshot_take(snapshot, 0, tensors, count, NULL)
                                            : status;
}

kiln_status kiln_realize_all(kiln_tensor *const *tensors, size_t count) {
    if (count && !tensors) return kiln_fail(KILN_E_ARGUMENT, "realize: the tensors are NULL");
    for (size_t i = 0; i < count; i++)
        if (!tensors[i]) return kiln_earlier_failure();
    if (kiln_any_composite(tensors, count)) return realize_parts(tensors, count);
    kiln_snapshot snapshot = {0};
    kiln_schedule schedule = {0};
    kiln_status status = kiln_snapshot_take(&snapshot, 0, tensors, count, NULL);
    if (status == KILN_OK && is_one_number(&snapshot.dag)) status = write_number(&snapshot);
    if (status == KILN_OK && kiln_is_direct(&snapshot.dag))
        status = kiln_compute_directly(&snapshot);
    if (status == KILN_OK) status = write_early(&snapshot, tensors, count);
    if (status == KILN_OK && snapshot.dag.item_count) status = find_schedule(&snapshot, &schedule);
    if (schedule.program) status = run(&snapshot, &schedule);
    kiln_snapshot_free(&snapshot, NULL, NULL);
    kiln_program_release(schedule.program);
    return status;
}

kiln_status kiln_realize(kiln_tensor *tensor) { return kiln_realize_all(&tensor, 1); }

kiln_status kiln_realize_nodes(kiln_node *const *nodes, size_t count) {
    kiln_tensor **tensors = kiln_allocate(count, sizeof(kiln_tensor *));
    if (!tensors) return KILN_E_NOMEM;
    kiln_graph_lock();
    for (size_t i = 0; i < count; i++) nodes[i]->references++;
    kiln_graph_unlock();
    for (size_t i = 0; i < count; i++) tensors[i] = kiln_tensor_create(nodes[i]);
    kiln_status status = kiln_realize_all(tensors, count);
    for (size_t i = 0; i < count; i++) kiln_release(tensors[i]);
    free((void *)tensors);
    return status;
}
