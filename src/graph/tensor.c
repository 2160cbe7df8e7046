/* Tensor handles, and the scopes that own them. */
#include "graph/tensor.h"

#include "base/error.h"
#include "graph/composite.h"
#include "graph/trace.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The tensors of all this thread's open scopes, innermost last. */
typedef struct scopes {
    kiln_tensor **tensors;
    size_t count, capacity;
    int depth;
} scopes;

static _Thread_local scopes open_scopes;
static pthread_key_t thread_exit;
static atomic_size_t live_tensors;

static void close_all_scopes(void *unused) {
    (void)unused;
    kiln_scope_close((kiln_scope){0});
    free((void *)open_scopes.tensors);
    open_scopes = (scopes){0};
}

__attribute__((constructor)) static void watch_thread_exits(void) {
    pthread_key_create(&thread_exit, close_all_scopes);
}

__attribute__((destructor)) static void stop_watching_thread_exits(void) {
    pthread_key_delete(thread_exit);
}

kiln_status kiln_give_to_scope(kiln_tensor *const *tensors, size_t count) {
    scopes *own = &open_scopes;
    if (own->depth == 0) return KILN_OK;
    if (!own->tensors) pthread_setspecific(thread_exit, own);
    bool has_room = KILN_RESERVE(own->tensors, own->capacity, own->count + count);
    for (size_t i = 0; i < count; i++) {
        if (has_room)
            own->tensors[own->count++] = tensors[i];
        else
            kiln_release(tensors[i]);
    }
    return has_room ? KILN_OK : KILN_E_NOMEM;
}

static kiln_tensor *give_to_scope(kiln_tensor *tensor) {
    return tensor && kiln_give_to_scope(&tensor, 1) == KILN_OK ? tensor : NULL;
}

kiln_scope kiln_scope_open(void) {
    scopes *own = &open_scopes;
    return (kiln_scope){own->count, own->depth++};
}

void kiln_scope_close(kiln_scope scope) {
    scopes *own = &open_scopes;
    if (scope.depth_ >= own->depth) return;
    while (own->count > scope.mark_) kiln_release(own->tensors[--own->count]);
    own->depth = scope.depth_;
}

kiln_tensor *kiln_scope_return(kiln_scope scope, kiln_tensor *result) {
    kiln_retain(result);
    kiln_scope_close(scope);
    return give_to_scope(result);
}

kiln_tensor *kiln_tensor_create(kiln_node *node) {
    if (!node) return NULL;
    kiln_tensor *tensor = kiln_allocate(1, sizeof *tensor);
    if (!tensor) {
        kiln_node_release(node);
        return NULL;
    }
    const kiln_operation *operation = &node->operation;
    atomic_init(&tensor->references, 1);
    tensor->node = node;
    atomic_init(&tensor->packing, node->packing);
    tensor->trace = kiln_trace_id();
    tensor->device = operation->device;
    tensor->dtype = operation->dtype;
    tensor->shape.rank = operation->rank;
    memcpy(tensor->shape.dims, operation->dims, (size_t)operation->rank * sizeof(int64_t));
    live_tensors++;
    return tensor;
}

kiln_tensor *kiln_tensor_wrap(kiln_node *node) { return give_to_scope(kiln_tensor_create(node)); }

static void free_composite(kiln_composite *composite) {
    KILN_EACH_PART(i, composite) kiln_release(composite->parts[i]);
    free(composite);
}

kiln_tensor *kiln_tensor_of_composite(kiln_composite *composite, kiln_device *device,
                                      kiln_dtype dtype, const kiln_shape *shape) {
    kiln_tensor made = {
        1, .composite = composite, .trace = kiln_trace_id(), .device = device, dtype, *shape};
    kiln_tensor *tensor = kiln_duplicate(&made, 1, sizeof made);
    if (tensor)
        live_tensors++;
    else
        free_composite(composite);
    return give_to_scope(tensor);
}

kiln_tensor *kiln_retain(kiln_tensor *tensor) {
    if (tensor) tensor->references++;
    return tensor;
}

void kiln_release(kiln_tensor *tensor) {
    if (!tensor || --tensor->references) return;
    if (tensor->composite) free_composite(tensor->composite);
    kiln_node_release(tensor->node);
    free(tensor);
    live_tensors--;
}

size_t kiln_live_tensors(void) { return live_tensors; }

kiln_node *kiln_tensor_node(kiln_tensor *tensor) {
    tensor = kiln_trace_resolve(tensor);
    if (!tensor) return NULL;
    kiln_graph_lock();
    kiln_node *node = tensor->node;
    node->references++;
    kiln_graph_unlock();
    return node;
}

kiln_status kiln_tensor_set_node(kiln_tensor *tensor, kiln_node *node) {
    if (!node) return kiln_earlier_failure();
    tensor = kiln_trace_resolve(tensor);
    kiln_graph_lock();
    kiln_node_release_locked(tensor ? tensor->node : node);
    if (tensor) tensor->node = node, tensor->packing = node->packing;
    kiln_graph_unlock();
    return tensor ? KILN_OK : kiln_earlier_failure();
}

const kiln_shape *kiln_shape_of(const kiln_tensor *tensor) { return &tensor->shape; }

kiln_shape kiln_tensor_shape(const kiln_tensor *tensor) {
    return tensor ? tensor->shape : KILN_SCALAR_SHAPE;
}

kiln_dtype kiln_tensor_dtype(const kiln_tensor *tensor) {
    return tensor ? tensor->dtype : KILN_AUTO;
}

kiln_device *kiln_tensor_device(const kiln_tensor *tensor) {
    return tensor ? tensor->device : NULL;
}

int64_t kiln_tensor_size(const kiln_tensor *tensor) {
    return tensor ? kiln_shape_size(&tensor->shape) : 0;
}
