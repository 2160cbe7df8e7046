/* Walking the graph into a snapshot, and handing results back to it. */
#include "graph/snapshot.h"

#include "base/error.h"
#include "base/integers.h"
#include "graph/packed.h"
#include "graph/quantized.h"
#include "graph/trace.h"
#include "runtime/observe.h"

#include <stdlib.h>

typedef struct frame {
    kiln_node *node;
    size_t next_source;
} frame;

/* By a stack of its own, since a chain of nodes can be far deeper than the thread's. */
typedef struct walk {
    kiln_snapshot *snapshot;
    uint64_t visit;
    frame *frames;
    size_t depth, capacity;
    bool met_loan, met_packed;
} walk;

static size_t pending_sources(const kiln_node *node) {
    return node->buffer ? 0 : node->operation.source_count;
}

static kiln_status enter(walk *self, kiln_node *node) {
    if (node->visit == self->visit) return KILN_OK;
    if (node->trace && node->trace != self->snapshot->trace)
        return kiln_fail(KILN_E_ARGUMENT, "a tensor that was made inside a jit function has no "
                                          "value outside it: return it from the function");
    if (!KILN_RESERVE(self->frames, self->capacity, self->depth + 1)) return KILN_E_NOMEM;
    node->visit = self->visit;
    self->met_loan |= node->lent;
    self->met_packed |= node->operation.kind == KILN_NODE_PACKED && !node->buffer;
    self->frames[self->depth++] = (frame){node, 0};
    return KILN_OK;
}

static kiln_status add_item(kiln_dag *dag, kiln_node *node) {
    size_t count = pending_sources(node);
    if (count > INT32_MAX)
        return kiln_fail(KILN_E_LIMIT, "an operation can have at most 2^31 - 1 operands");
    node->position = (int)dag->item_count;
    int *sources = kiln_dag_add(
        dag, (kiln_item){node, node->buffer ? KILN_NODE_BUFFER : node->operation.kind,
                         .source_count = (int)count, .argument = -1, node->serial, node->origin});
    if (!sources) return kiln_earlier_failure();
    for (size_t i = 0; i < count; i++)
        dag->items[sources[i] = node->sources[i]->position].consumer_count++;
    return KILN_OK;
}

static kiln_status add_all_below(walk *self, kiln_node *root) {
    KILN_TRY(enter(self, root));
    while (self->depth) {
        frame *top = &self->frames[self->depth - 1];
        if (top->next_source < pending_sources(top->node)) {
            KILN_TRY(enter(self, top->node->sources[top->next_source++]));
        } else {
            KILN_TRY(add_item(&self->snapshot->dag, top->node));
            self->depth--;
        }
    }
    self->snapshot->dag.items[root->position].wanted = true;
    return KILN_OK;
}

/* An attention that gets its value lets go of its sources, so this has to be computed with it. */
static kiln_node *pending_log_sum_exp(const kiln_node *attention) {
    if (attention->operation.kind != KILN_NODE_ATTENTION) return NULL;
    for (kiln_node *node = attention->newer; node; node = node->newer)
        if (node->operation.kind == KILN_NODE_RESULT && node->sources[0] == attention) return node;
    return NULL;
}

static kiln_status walk_tensors(walk *self, kiln_tensor *const *tensors, size_t count,
                                int *positions) {
    static uint64_t last_visit; /* guarded by the graph lock */
    self->visit = ++last_visit;
    self->met_loan = self->met_packed = false;
    self->snapshot->dag.item_count = self->snapshot->dag.source_count = 0;
    uint64_t capturing = kiln_trace_id();
    for (size_t i = 0; i < count; i++) {
        kiln_node *node = tensors[i]->node;
        if (node->packing && !self->snapshot->trace) node = kiln_dequantize_node(node)->sources[0];
        bool captured = capturing && (node->trace == capturing || tensors[i]->trace != capturing);
        if (!self->snapshot->trace && (node->buffer || captured || !tensors[i]->device)) continue;
        KILN_TRY(add_all_below(self, node));
        if (positions) positions[i] = node->position;
        kiln_node *second = self->snapshot->trace ? NULL : pending_log_sum_exp(node);
        if (second) KILN_TRY(add_all_below(self, second));
    }
    return KILN_OK;
}

/* These are written into the kernel, where they simplify it. */
static bool is_common_constant(kiln_dtype dtype, kiln_bits bits) {
    static const double common[] = {0, 1, -1, 2, 0.5};
    for (size_t i = 0; i < KILN_LENGTH(common); i++)
        if (bits == kiln_bits_from_double(dtype, common[i])) return true;
    return bits == kiln_bits_lowest(dtype) || bits == kiln_bits_highest(dtype);
}

/* The base of a write that is asked for, where nothing else can see its memory. */
static void find_spare_input(kiln_snapshot *snapshot, int update) {
    kiln_item *base = &snapshot->dag.items[kiln_item_source(&snapshot->dag, update, 0)];
    if (base->kind != KILN_NODE_BUFFER || base->visible || base->shared) return;
    const kiln_buffer *buffer = base->node->buffer;
    if (buffer->read_only || buffer->references > 2) return; /* the node's and the snapshot's */
    base->spare = base->node->lent = true;
    kiln_hash_word(&snapshot->hash, (uint64_t)update);
}

static void take_arguments(kiln_snapshot *snapshot, kiln_item *item) {
    const kiln_node *node = item->node;
    if (kiln_item_is_input(item)) {
        kiln_buffer *buffer = node->buffer ? kiln_buffer_retain(node->buffer) : NULL;
        item->aligned = !buffer || buffer->address % KILN_VECTOR_ALIGNMENT == 0;
        item->shared = buffer && buffer->shared;
        item->padded = node->operation.kind == KILN_NODE_PAD &&
                       !*kiln_attributes(&node->operation) && !node->exposed && !item->shared;
        item->argument = (int)snapshot->input_count;
        snapshot->inputs[snapshot->input_count++] = buffer;
    } else if (item->kind == KILN_NODE_RANDOM ||
               (item->kind == KILN_NODE_CONSTANT && !snapshot->trace &&
                !is_common_constant(node->operation.dtype, node->scalar))) {
        item->argument = (int)snapshot->scalar_count;
        snapshot->scalars[snapshot->scalar_count++] = node->scalar;
    }
}

static void hash_item(kiln_snapshot *snapshot, const kiln_item *item) {
    const kiln_operation *operation = &item->node->operation;
    kiln_hash so_far = snapshot->hash, *hash = &so_far; /* a copy can stay in registers */
    bool is_input = kiln_item_is_input(item) && !item->padded;
    uint64_t flags = (uint64_t)item->wanted | item->visible << 1 | item->aligned << 2 |
                     item->shared << 3 | (item->argument < 0) << 4;
    kiln_hash_word(hash, flags | (uint64_t)item->kind << 5 | (uint64_t)operation->dtype << 10 |
                             (uint64_t)operation->rank << 16 |
                             (uint64_t)(is_input ? 0 : operation->op) << 24 |
                             (uint64_t)item->source_count << 32);
    kiln_hash_word(hash, (uintptr_t)operation->device);
    if (item->kind == KILN_NODE_CONSTANT && item->argument < 0)
        kiln_hash_word(hash, item->node->scalar);
    size_t words = (size_t)operation->rank + (is_input ? 0 : operation->attribute_count);
    const int64_t *dims = operation->dims;
    for (size_t i = 0; i < words; i++) kiln_hash_word(hash, (uint64_t)dims[i]);
    for (int i = 0; i < item->source_count; i++)
        kiln_hash_word(hash, (uint64_t)snapshot->dag.sources[item->first_source + (size_t)i]);
    snapshot->hash = so_far;
}

static kiln_status hold_items(kiln_snapshot *snapshot, bool is_observed) {
    size_t count = snapshot->dag.item_count;
    if (!count) return KILN_OK;
    snapshot->scalars = kiln_allocate(count, sizeof(kiln_bits) + sizeof(kiln_buffer *));
    if (!snapshot->scalars) return KILN_E_NOMEM;
    snapshot->inputs = (kiln_buffer **)(snapshot->scalars + count);
    for (size_t i = 0; i < count; i++) {
        kiln_item *item = &snapshot->dag.items[i];
        /* A program that was scheduled for another line would report that line. */
        if (is_observed && !kiln_item_is_input(item))
            kiln_hash_word(&snapshot->hash, (uintptr_t)item->origin);
        item->visible = !snapshot->trace && item->node->references > (size_t)item->consumer_count;
        item->node->references++;
        take_arguments(snapshot, item);
        hash_item(snapshot, item);
        if (item->wanted && !snapshot->trace && kiln_item_is_write(&snapshot->dag, (int)i))
            find_spare_input(snapshot, (int)i);
    }
    return KILN_OK;
}

/* Lets go of the graph lock meanwhile, so the walk has to be made again. */
static kiln_status unpack_weights(const kiln_dag *dag) {
    const kiln_item *end = dag->items + dag->item_count;
    for (const kiln_item *item = dag->items; item < end; item++)
        if (item->kind == KILN_NODE_PACKED) item->node->references++;
    kiln_graph_unlock();
    kiln_status status = KILN_OK;
    for (const kiln_item *item = dag->items; item < end; item++) {
        if (item->kind != KILN_NODE_PACKED) continue;
        if (status == KILN_OK) status = kiln_unpack_node(item->node);
        kiln_node_release(item->node);
    }
    kiln_graph_lock();
    return status;
}

kiln_status kiln_snapshot_take(kiln_snapshot *snapshot, uint64_t trace, kiln_tensor *const *tensors,
                               size_t count, int *positions) {
    snapshot->trace = trace;
    walk self = {.snapshot = snapshot};
    bool is_observed = !trace && kiln_launches_observed();
    kiln_graph_lock();
    kiln_status status;
    while ((status = walk_tensors(&self, tensors, count, positions)) == KILN_OK) {
        if (self.met_loan)
            kiln_graph_await_loans();
        else if (!self.met_packed || (status = unpack_weights(&snapshot->dag)) != KILN_OK)
            break;
    }
    if (status == KILN_OK) status = hold_items(snapshot, is_observed);
    if (status != KILN_OK) snapshot->dag.item_count = 0;
    kiln_graph_unlock();
    free(self.frames);
    return status;
}

void kiln_snapshot_free(kiln_snapshot *snapshot, const int *output_of,
                        kiln_buffer *const *outputs) {
    if (snapshot->dag.item_count) {
        kiln_graph_lock();
        for (size_t i = 0; i < snapshot->dag.item_count; i++) {
            const kiln_item *item = &snapshot->dag.items[i];
            if (outputs && output_of[i] >= 0) kiln_node_fulfil(item->node, outputs[output_of[i]]);
            if (item->spare && item->kind == KILN_NODE_BUFFER) {
                item->node->lent = false;
                kiln_graph_announce_loans();
            }
            kiln_node_release_locked(item->node);
        }
        kiln_graph_unlock();
    }
    for (size_t i = 0; i < snapshot->input_count; i++) kiln_buffer_release(snapshot->inputs[i]);
    kiln_dag_free(&snapshot->dag);
    free(snapshot->scalars);
    *snapshot = (kiln_snapshot){0};
}
