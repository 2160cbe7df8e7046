/* Computing results before they are asked for, where waiting would change their values or hold
 * memory without bound. */
#include "execute/settle.h"

#include "base/error.h"
#include "base/integers.h"
#include "execute/evaluate.h"
#include "graph/composite.h"
#include "graph/pending.h"
#include "graph/trace.h"

#include <stdlib.h>

/* The few nodes of one operation that read shared memory, each once. No other thread has seen them.
 */
typedef struct readers {
    kiln_node **nodes;
    size_t count, capacity, shared_bytes;
} readers;

static bool add_reader(readers *all, kiln_node *node) {
    for (size_t i = 0; i < all->count; i++)
        if (all->nodes[i] == node) return true;
    if (!KILN_RESERVE(all->nodes, all->capacity, all->count + 1)) return false;
    all->nodes[all->count++] = node;
    return true;
}

static kiln_status find_readers(readers *all, kiln_node *result) {
    if (!add_reader(all, result)) return KILN_E_NOMEM;
    for (size_t i = 0; i < all->count; i++)
        for (size_t k = 0; k < all->nodes[i]->operation.source_count; k++) {
            kiln_node *source = all->nodes[i]->sources[k];
            if (kiln_node_is_shared(source))
                all->shared_bytes += kiln_operation_bytes(&source->operation);
            else if (kiln_node_reads_shared(source) && !add_reader(all, source))
                return KILN_E_NOMEM;
        }
    return KILN_OK;
}

/* A reference to a node with the present values of a shared one. */
static kiln_node *copy_of(kiln_node *shared) {
    kiln_graph_lock();
    shared->references++;
    kiln_graph_unlock();
    kiln_scope scope = kiln_scope_open();
    kiln_node *copy = kiln_tensor_node(kiln_copy(kiln_tensor_wrap(shared)));
    kiln_scope_close(scope);
    return copy;
}

static kiln_status read_copies(const readers *all) {
    for (size_t i = 0; i < all->count; i++) {
        kiln_node *reader = all->nodes[i];
        for (size_t k = 0; k < reader->operation.source_count; k++) {
            if (!kiln_node_is_shared(reader->sources[k])) continue;
            kiln_node *copy = copy_of(reader->sources[k]);
            if (!copy) return kiln_earlier_failure();
            kiln_graph_lock();
            kiln_node_release_locked(reader->sources[k]);
            reader->sources[k] = copy;
            kiln_graph_unlock();
        }
        reader->reads_shared = false;
    }
    return KILN_OK;
}

/* A result that is much larger than its sources, such as a broadcast, stays lazy and reads copies.
 */
static kiln_status unshare(kiln_tensor *result) {
    enum { INFLATION = 4, SMALL_BYTES = 1 << 16 };
    kiln_node *node = result->node;
    if (kiln_node_is_shared(node)) return kiln_tensor_set_node(result, copy_of(node));
    if (!kiln_node_reads_shared(node)) return KILN_OK;
    size_t bytes = kiln_operation_bytes(&node->operation);
    readers all = {0};
    kiln_status status = bytes > SMALL_BYTES ? find_readers(&all, node) : KILN_OK;
    if (status == KILN_OK)
        status = all.count && bytes / INFLATION > all.shared_bytes ? read_copies(&all)
                                                                   : kiln_realize(result);
    free((void *)all.nodes);
    return status;
}

/* A few at a time, so that the values that a loop carries share their work. */
static kiln_status compute_hoarders(void) {
    enum { BATCH = 8 };
    size_t count;
    kiln_node **nodes = kiln_take_hoarders(&count);
    kiln_status status = KILN_OK;
    for (size_t done = 0; done < count; done += BATCH) {
        size_t batch = (size_t)kiln_least((int64_t)(count - done), BATCH);
        if (status == KILN_OK) status = kiln_realize_nodes(nodes + done, batch);
        for (size_t i = 0; i < batch; i++) kiln_node_release(nodes[done + i]);
    }
    free((void *)nodes);
    return status;
}

kiln_status kiln_settle(kiln_tensor *result) {
    if (!result) return kiln_earlier_failure();
    if (kiln_trace_id()) return KILN_OK;
    if (result->composite) {
        KILN_EACH_PART(i, result->composite) KILN_TRY(unshare(result->composite->parts[i]));
    } else {
        KILN_TRY(unshare(result));
    }
    return compute_hoarders();
}
