/* Making each kind of node. Empty tensors and rearranged constants become constants here, so the
 * scheduler never meets them. */
#include "graph/primitives.h"

#include "base/error.h"
#include "graph/random.h"
#include "graph/sharded/shards.h"
#include "graph/structure.h"
#include "graph/trace.h"

#include <stdlib.h>
#include <string.h>

static bool is_empty(const kiln_tensor *x) { return kiln_shape_size(&x->shape) == 0; }

/* Another name for the same node. */
static kiln_tensor *alias(kiln_tensor *x) {
    return x->shards ? kiln_sharded_alias(x) : kiln_tensor_wrap(kiln_tensor_node(x));
}

/* An operation with one source, whose type and device it keeps. */
static kiln_operation operation_on(const kiln_tensor *x, kiln_node_kind kind) {
    return (kiln_operation){
        .kind = kind, .dtype = x->dtype, .device = x->device, .source_count = 1};
}

static kiln_tensor *leaf(kiln_node_kind kind, kiln_device *device, kiln_dtype dtype,
                         const kiln_shape *shape, kiln_bits scalar) {
    if (kiln_shape_check("tensor", shape) != KILN_OK) return NULL;
    if (device && device->mesh) {
        kiln_tensor *parts[KILN_MAX_SHARDS];
        kiln_scope scope = kiln_scope_open();
        KILN_EACH_MEMBER(i, device->mesh)
        parts[i] = leaf(kind, device->mesh->members[i], dtype, shape, scalar);
        uint32_t repeats = kind == KILN_NODE_CONSTANT ? UINT32_MAX : 0;
        return kiln_scope_return(scope,
                                 kiln_assemble(device, shape, &kiln_replicated, parts, repeats));
    }
    if (kiln_shape_size(shape) == 0) kind = KILN_NODE_CONSTANT;
    kiln_node *node =
        kiln_node_create((kiln_operation){.kind = kind, .dtype = dtype, .device = device}, shape);
    if (!node) return NULL;
    node->scalar = scalar;
    if (kind == KILN_NODE_RANDOM) node->trace = kiln_trace_id();
    return kiln_tensor_wrap(node);
}

kiln_tensor *kiln_graph_append(kiln_operation operation, const kiln_shape *shape,
                               kiln_tensor *const *sources, const void *attributes) {
    if (kiln_shape_check("tensor", shape) != KILN_OK) return NULL;
    if (kiln_shape_size(shape) == 0)
        return kiln_graph_constant(operation.device, operation.dtype, shape, 0);
    kiln_node *node = kiln_node_create(operation, shape);
    if (!node) return NULL;
    if (attributes)
        memcpy(kiln_attributes(&node->operation), attributes,
               operation.attribute_count * sizeof(int64_t));
    for (size_t i = 0; i < operation.source_count; i++) {
        kiln_node *source = node->sources[i] = kiln_tensor_node(sources[i]);
        if (!source) {
            kiln_node_release(node);
            return NULL;
        }
        if (source->trace > node->trace) node->trace = source->trace;
    }
    return kiln_tensor_wrap(node);
}

kiln_tensor *kiln_graph_buffer(kiln_buffer *buffer, kiln_dtype dtype, const kiln_shape *shape) {
    if (!buffer || kiln_shape_check("tensor", shape) != KILN_OK) return NULL;
    return kiln_tensor_wrap(kiln_node_of_buffer(buffer, dtype, shape));
}

kiln_tensor *kiln_graph_constant(kiln_device *device, kiln_dtype dtype, const kiln_shape *shape,
                                 kiln_bits value) {
    return leaf(KILN_NODE_CONSTANT, device, dtype, shape, value);
}

bool kiln_graph_is_constant(kiln_tensor *tensor, kiln_bits *value) {
    uint64_t trace = kiln_trace_id();
    if (!tensor || tensor->shards || (trace && tensor->device && tensor->trace != trace))
        return false;
    kiln_graph_lock();
    /* Once it has memory, a user's kernel or another library may have written to it. */
    bool constant = tensor->node->operation.kind == KILN_NODE_CONSTANT && !tensor->node->buffer;
    if (constant) *value = tensor->node->scalar;
    kiln_graph_unlock();
    return constant;
}

kiln_tensor *kiln_graph_iota(kiln_device *device, kiln_dtype dtype, const kiln_shape *shape) {
    return leaf(KILN_NODE_IOTA, device, dtype, shape, 0);
}

kiln_tensor *kiln_graph_random(kiln_device *device, kiln_dtype dtype, const kiln_shape *shape) {
    kiln_trace *trace = kiln_trace_current();
    return leaf(KILN_NODE_RANDOM, device, dtype, shape,
                trace ? trace->random_draws++ : kiln_random_key(kiln_random_take(1), 0));
}

kiln_tensor *kiln_graph_map(kiln_op op, kiln_dtype dtype, kiln_tensor *const *operands) {
    const kiln_op_info *info = &kiln_ops[op];
    for (int k = 0; k < info->arity; k++)
        if (!operands[k]) return NULL;
    if (kiln_any_sharded(operands, (size_t)info->arity))
        return kiln_sharded_map(op, dtype, operands);
    kiln_tensor *last = operands[info->arity - 1];
    kiln_operation operation = operation_on(last, KILN_NODE_MAP);
    operation.op = op;
    operation.source_count = (size_t)info->arity;
    if (info->flags & KILN_COMPARES) operation.dtype = KILN_BOOL;
    if (op == KILN_OP_CAST || op == KILN_OP_BITCAST) {
        kiln_bits value;
        if (dtype == last->dtype) return alias(last);
        if (kiln_graph_is_constant(last, &value))
            return kiln_graph_constant(last->device, dtype, &last->shape,
                                       kiln_op_apply(op, dtype, last->dtype, &value));
        operation.dtype = dtype;
    }
    return kiln_graph_append(operation, &last->shape, operands, NULL);
}

static size_t pack_view(const kiln_view *view, int source_rank, int64_t *packed) {
    int rank = view->shape.rank;
    for (int i = 0; i < rank; i++) {
        bool moves = view->step[i] && view->shape.dims[i] > 1;
        packed[i] = moves ? view->axis[i] : 0;
        packed[rank + i] = moves ? view->step[i] : 0;
    }
    memcpy(packed + rank + rank, view->start, (size_t)source_rank * sizeof *packed);
    return (size_t)rank + (size_t)rank + (size_t)source_rank;
}

static bool is_identity(const kiln_view *view, const kiln_shape *source) {
    if (!kiln_shape_equal(&view->shape, source)) return false;
    for (int i = 0; i < source->rank; i++)
        if (source->dims[i] > 1 && (view->axis[i] != i || view->step[i] != 1)) return false;
    return true;
}

/* For operations that only move elements about. */
static kiln_tensor *rearrange(kiln_tensor *x, kiln_operation operation, const kiln_shape *shape,
                              const int64_t *attributes) {
    kiln_bits value;
    if (kiln_graph_is_constant(x, &value))
        return kiln_graph_constant(x->device, x->dtype, shape, value);
    return kiln_graph_append(operation, shape, &x, attributes);
}

kiln_tensor *kiln_graph_view(kiln_tensor *x, const kiln_view *view) {
    if (!x || kiln_shape_check("tensor", &view->shape) != KILN_OK) return NULL;
    if (is_identity(view, &x->shape)) return alias(x);
    if (x->shards) return kiln_sharded_view(x, view);
    int64_t packed[3 * KILN_MAX_RANK];
    kiln_operation operation = operation_on(x, KILN_NODE_VIEW);
    operation.attribute_count = pack_view(view, x->shape.rank, packed);
    return rearrange(x, operation, &view->shape, packed);
}

kiln_tensor *kiln_graph_reshape(kiln_tensor *x, const kiln_shape *shape) {
    if (!x) return NULL;
    if (kiln_shape_equal(shape, &x->shape)) return alias(x);
    if (x->shards) return kiln_sharded_reshape(x, shape);
    return rearrange(x, operation_on(x, KILN_NODE_RESHAPE), shape, NULL);
}

/* Saturates, so that a sum beyond the limit is refused rather than wrapped. */
static int64_t add_sizes(int64_t a, int64_t b) { return a > INT64_MAX - b ? INT64_MAX : a + b; }

kiln_tensor *kiln_graph_pad(kiln_tensor *x, const int64_t *before, const int64_t *after,
                            kiln_bits fill) {
    if (!x) return NULL;
    kiln_shape shape = x->shape;
    int64_t attributes[1 + 2 * KILN_MAX_RANK] = {(int64_t)fill};
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = add_sizes(add_sizes(shape.dims[i], before[i]), after[i]);
        attributes[1 + i] = before[i];
        attributes[1 + shape.rank + i] = after[i];
    }
    if (kiln_shape_equal(&shape, &x->shape)) return alias(x);
    if (is_empty(x)) return kiln_graph_constant(x->device, x->dtype, &shape, fill);
    if (x->shards) return kiln_sharded_pad(x, &shape, before, after, fill);
    kiln_operation operation = operation_on(x, KILN_NODE_PAD);
    operation.attribute_count = 1 + 2 * (size_t)shape.rank;
    return kiln_graph_append(operation, &shape, &x, attributes);
}

kiln_tensor *kiln_graph_concat(kiln_tensor *const *parts, size_t count, int axis) {
    for (size_t i = 0; i < count; i++)
        if (!parts[i]) return NULL;
    kiln_tensor **filled = kiln_allocate(count, sizeof(kiln_tensor *));
    if (!filled) return NULL;
    kiln_operation operation = operation_on(parts[0], KILN_NODE_CONCAT);
    operation.source_count = 0;
    operation.attribute_count = 1;
    kiln_shape shape = parts[0]->shape;
    shape.dims[axis] = 0;
    for (size_t i = 0; i < count; i++) {
        shape.dims[axis] = add_sizes(shape.dims[axis], parts[i]->shape.dims[axis]);
        if (!is_empty(parts[i])) filled[operation.source_count++] = parts[i];
    }
    kiln_tensor *result = kiln_any_sharded(parts, count)
                              ? kiln_sharded_concat(parts, count, axis, &shape)
                          : operation.source_count == 1
                              ? alias(filled[0])
                              : kiln_graph_append(operation, &shape, filled, &(int64_t){axis});
    free((void *)filled);
    return result;
}

kiln_tensor *kiln_graph_update(kiln_tensor *base, const kiln_view *view, kiln_tensor *value) {
    if (!base || !value) return NULL;
    if (is_empty(value)) return alias(base);
    if (base->shards || value->shards) return kiln_sharded_update(base, view, value);
    if (is_identity(view, &base->shape)) return alias(value);
    int64_t packed[3 * KILN_MAX_RANK];
    kiln_operation operation = operation_on(base, KILN_NODE_UPDATE);
    operation.source_count = 2;
    operation.attribute_count = pack_view(view, base->shape.rank, packed);
    return kiln_graph_append(operation, &base->shape, (kiln_tensor *[]){base, value}, packed);
}

bool kiln_graph_is_update(kiln_tensor *tensor) {
    if (tensor->shards) return true;
    kiln_graph_lock();
    bool is_update = tensor->node->operation.kind == KILN_NODE_UPDATE;
    kiln_graph_unlock();
    return is_update;
}

kiln_tensor *kiln_graph_reduce(kiln_op op, kiln_tensor *x, uint32_t axes,
                               kiln_precision precision) {
    if (!x) return NULL;
    kiln_shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++)
        if (axes >> i & 1) shape.dims[i] = 1;
    if (is_empty(x))
        return kiln_graph_constant(x->device, x->dtype, &shape, kiln_op_identity(op, x->dtype));
    if (x->shards) return kiln_sharded_reduce(op, x, axes, precision, &shape);
    kiln_tensor *sum;
    if (op == KILN_OP_ADD && kiln_sum_around_padding(x, axes, precision, &sum)) return sum;
    kiln_operation operation = operation_on(x, KILN_NODE_REDUCE);
    operation.op = op;
    operation.attribute_count = 2;
    return kiln_graph_append(operation, &shape, &x, (int64_t[]){axes, precision});
}

kiln_tensor *kiln_graph_scan(kiln_op op, kiln_tensor *x, int axis) {
    if (!x) return NULL;
    if (x->shape.dims[axis] == 1) return alias(x);
    if (x->shards) return kiln_sharded_scan(op, x, axis);
    kiln_operation operation = operation_on(x, KILN_NODE_SCAN);
    operation.op = op;
    operation.attribute_count = 1;
    return kiln_graph_append(operation, &x->shape, &x, &(int64_t){axis});
}

kiln_tensor *kiln_graph_gather(kiln_tensor *x, kiln_tensor *rows) {
    if (!x || !rows) return NULL;
    kiln_shape shape = rows->shape;
    for (int i = 1; i < x->shape.rank; i++, shape.rank++)
        if (shape.rank < KILN_MAX_RANK) shape.dims[shape.rank] = x->shape.dims[i];
    if (x->shards || rows->shards) return kiln_sharded_gather(x, rows, &shape);
    if (is_empty(x)) return kiln_graph_constant(x->device, x->dtype, &shape, 0);
    kiln_operation operation = operation_on(x, KILN_NODE_GATHER);
    operation.source_count = 2;
    return kiln_graph_append(operation, &shape, (kiln_tensor *[]){x, rows}, NULL);
}

kiln_tensor *kiln_graph_last_writer(kiln_tensor *rows, int64_t length) {
    if (!rows) return NULL;
    if (is_empty(rows))
        return kiln_graph_constant(rows->device, KILN_I32, &KILN_SHAPE(length), (kiln_bits)-1);
    if (kiln_shape_size(&rows->shape) > INT32_MAX) {
        kiln_fail(KILN_E_LIMIT, "a write through index tensors can name at most 2^31 - 1 places");
        return NULL;
    }
    if (rows->shards) return kiln_sharded_last_writer(rows, length);
    kiln_operation operation = operation_on(rows, KILN_NODE_LAST_WRITER);
    operation.dtype = KILN_I32;
    return kiln_graph_append(operation, &KILN_SHAPE(length), &rows, NULL);
}

kiln_status kiln_graph_rebind(kiln_tensor *target, kiln_tensor *value) {
    if (!target || !value) return kiln_earlier_failure();
    if (target->shards || value->shards) return kiln_sharded_rebind(target, value);
    return kiln_tensor_set_node(target, kiln_tensor_node(value));
}

kiln_tensor *kiln_to(kiln_tensor *tensor, kiln_device *device) {
    if (!tensor || !device) return NULL;
    kiln_bits value;
    if (kiln_graph_is_constant(tensor, &value))
        return kiln_graph_constant(device, tensor->dtype, &tensor->shape, value);
    if (device == tensor->device) return alias(tensor);
    if (device->mesh) return kiln_replicate(tensor, device);
    return tensor->shards ? kiln_gathered(tensor, device) : kiln_transferred(tensor, device);
}
