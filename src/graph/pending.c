/* `total += Tensor(batch).mean()` would keep every batch. As in a garbage collector, the lazy nodes
 * are looked through whenever enough has been allocated. */
#include "graph/pending.h"

#include "base/memory.h"

#include <stdlib.h>

enum {
    LIMIT_BYTES = 128 << 20,
    BYTES_BETWEEN_LOOKS = 64 << 20,
    NODE_BYTES = 1024 /* with what scheduling it will take */
};

/* Guarded by the graph lock. */
static kiln_node *oldest, *newest;
static size_t pending_count;
static _Atomic int64_t until_next_look = BYTES_BETWEEN_LOOKS;

void kiln_count_node_memory(size_t bytes) {
    atomic_fetch_sub_explicit(&until_next_look, (int64_t)bytes, memory_order_relaxed);
}

void kiln_list_pending(kiln_node *node) {
    node->older = newest;
    *(newest ? &newest->newer : &oldest) = node;
    newest = node;
    pending_count++;
    kiln_count_node_memory(NODE_BYTES);
}

void kiln_unlist_pending(kiln_node *node) {
    if (!node->older && oldest != node) return;
    *(node->older ? &node->older->newer : &oldest) = node->newer;
    *(node->newer ? &node->newer->older : &newest) = node->older;
    node->older = node->newer = NULL;
    pending_count--;
}

/* Sets each source's `position` to its number of uses by lazy nodes. */
static void count_uses(void) {
    for (kiln_node *node = oldest; node; node = node->newer) {
        node->position = 0;
        for (size_t k = 0; k < node->operation.source_count; k++) node->sources[k]->position = 0;
    }
    for (kiln_node *node = oldest; node; node = node->newer)
        for (size_t k = 0; k < node->operation.source_count; k++) node->sources[k]->position++;
}

static bool is_named(const kiln_node *node) { return node->references > (size_t)node->position; }

/* What the node keeps alive, with an equal share of what it keeps together with others. Negative
 * if it needs a collective, which every rank has to run at the same point. */
static float weigh(const kiln_node *node) {
    float held = NODE_BYTES;
    for (size_t k = 0; k < node->operation.source_count; k++) {
        const kiln_node *source = node->sources[k];
        if (!source->buffer && source->held < 0) return -1;
        if (!is_named(source))
            held += (source->buffer ? (float)source->buffer->bytes : source->held) /
                    (float)source->position;
    }
    return node->operation.kind == KILN_NODE_COLLECTIVE ? -1 : held;
}

static bool hoards(const kiln_node *node) {
    return is_named(node) &&
           node->held >= (float)(2 * kiln_operation_bytes(&node->operation) + NODE_BYTES);
}

kiln_node **kiln_take_hoarders(size_t *count) {
    *count = 0;
    if (atomic_load_explicit(&until_next_look, memory_order_relaxed) > 0) return NULL;
    kiln_graph_lock();
    until_next_look = BYTES_BETWEEN_LOOKS + (int64_t)pending_count * NODE_BYTES / 2;
    count_uses();
    double held = 0;
    size_t found = 0;
    for (kiln_node *node = oldest; node; node = node->newer) {
        node->held = weigh(node);
        held += hoards(node) ? node->held : 0;
        found += hoards(node);
    }
    kiln_node **nodes = held >= LIMIT_BYTES ? kiln_allocate(found, sizeof(kiln_node *)) : NULL;
    for (kiln_node *node = nodes ? oldest : NULL; node; node = node->newer)
        if (hoards(node)) (nodes[(*count)++] = node)->references++;
    kiln_graph_unlock();
    return nodes;
}
