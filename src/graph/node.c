/* The life of graph nodes, and the lock over them. */
#include "graph/node.h"

#include "graph/pending.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

const char *const kiln_node_names[KILN_NODE_KINDS] = {
    "buffer",  "placeholder", "constant",   "iota",       "random", "map",         "view",
    "reshape", "pad",         "concat",     "update",     "reduce", "contraction", "attention",
    "scan",    "gather",      "scatter",    "dequantize", "sort",   "pair",        "part",
    "fft",     "transfer",    "collective", "call",       "result", "packed"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t loan_ended = PTHREAD_COND_INITIALIZER;
static kiln_node *dead_nodes;

void kiln_graph_lock(void) { pthread_mutex_lock(&lock); }

void kiln_graph_unlock(void) {
    kiln_node *dead = dead_nodes;
    dead_nodes = NULL;
    pthread_mutex_unlock(&lock);
    while (dead) {
        kiln_node *next = dead->older;
        kiln_buffer_release(dead->buffer);
        kiln_executable_release(kiln_called_executable(&dead->operation));
        free(dead);
        dead = next;
    }
}

void kiln_graph_await_loans(void) { pthread_cond_wait(&loan_ended, &lock); }
void kiln_graph_announce_loans(void) { pthread_cond_broadcast(&loan_ended); }

/* A child must not inherit the lock from a thread that it does not have. */
__attribute__((constructor)) static void hold_lock_across_fork(void) {
    pthread_atfork(kiln_graph_lock, kiln_graph_unlock, kiln_graph_unlock);
}

kiln_node *kiln_node_create(kiln_operation operation, const kiln_shape *shape) {
    size_t words = (size_t)shape->rank + operation.attribute_count;
    kiln_node *node = kiln_allocate(1, sizeof *node + words * sizeof(int64_t) +
                                           operation.source_count * sizeof(kiln_node *));
    if (!node) return NULL;
    operation.rank = shape->rank;
    operation.size = kiln_shape_size(shape);
    operation.dims = (int64_t *)(node + 1);
    memcpy(operation.dims, shape->dims, (size_t)shape->rank * sizeof(int64_t));
    node->operation = operation;
    node->sources = (kiln_node **)(operation.dims + words);
    node->references = 1;
    static _Thread_local uint32_t made;
    node->serial = made++;
    node->origin = kiln_origin;
    return node;
}

kiln_node *kiln_node_of_buffer(kiln_buffer *buffer, kiln_dtype dtype, const kiln_shape *shape) {
    kiln_node *node = kiln_node_create(
        (kiln_operation){.kind = KILN_NODE_BUFFER, .dtype = dtype, .device = buffer->device},
        shape);
    if (!node) return NULL;
    node->sources = NULL;
    node->buffer = kiln_buffer_retain(buffer);
    kiln_count_node_memory(buffer->bytes);
    return node;
}

static void drop_reference(kiln_node *node, kiln_node **dying) {
    if (!node || --node->references) return;
    kiln_unlist_pending(node);
    node->older = *dying;
    *dying = node;
}

/* By a work list, since a chain of nodes can be far deeper than the stack. */
void kiln_node_release_locked(kiln_node *node) {
    kiln_node *dying = NULL;
    drop_reference(node, &dying);
    while (dying) {
        kiln_node *dead = dying;
        dying = dead->older;
        for (size_t i = 0; dead->sources && i < dead->operation.source_count; i++)
            drop_reference(dead->sources[i], &dying);
        dead->older = dead_nodes;
        dead_nodes = dead;
    }
}

void kiln_node_release(kiln_node *node) {
    kiln_graph_lock();
    kiln_node_release_locked(node);
    kiln_graph_unlock();
}

void kiln_node_fulfil(kiln_node *node, kiln_buffer *buffer) {
    if (node->buffer) return;
    kiln_unlist_pending(node);
    kiln_count_node_memory(buffer->bytes);
    node->buffer = kiln_buffer_retain(buffer);
    for (size_t i = 0; i < node->operation.source_count; i++)
        kiln_node_release_locked(node->sources[i]);
    node->sources = NULL;
}
