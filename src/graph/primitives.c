/* Making each kind of node. Empty tensors and rearranged constants become constants here, so the
 * scheduler never meets them. */
#include "graph/primitives.h"

#include "base/error.h"
#include "graph/composite.h"
#include "graph/structure.h"
#include "graph/trace.h"

#include <stdlib.h>
#include <string.h>

static bool is_empty(const kiln_tensor *x) { return kiln_shape_size(&x->shape) == 0; }

kiln_tensor *kiln_graph_alias(kiln_tensor *x) {
    return x->composite ? kiln_composite_alias(x) : kiln_tensor_wrap(kiln_tensor_node(x));
}

/* An operation with one source, whose type and device it keeps. */
static kiln_operation operation_on(const kiln_tensor *x, kiln_node_kind kind) {
    return (kiln_operation){
        .kind = kind, .dtype = x->dtype, .device = x->device, .source_count = 1};
}

static kiln_tensor *add_node(const kiln_primitive *primitive) {
    const kiln_operation *operation = &primitive->operation;
    kiln_node *node = kiln_node_create(*operation, primitive->shape);
    if (!node) return NULL;
    node->scalar = primitive->scalar;
    if (operation->kind == KILN_NODE_RANDOM) node->trace = kiln_trace_id();
    if (primitive->attributes)
        memcpy(kiln_attributes(&node->operation), primitive->attributes,
               operation->attribute_count * sizeof(int64_t));
    kiln_executable_retain(kiln_called_executable(&node->operation));
    for (size_t i = 0; i < operation->source_count; i++) {
        kiln_node *source = node->sources[i] = kiln_tensor_node(primitive->sources[i]);
        if (!source) {
            kiln_node_release(node);
            return NULL;
        }
        if (source->trace > node->trace) node->trace = source->trace;
    }
    return kiln_tensor_wrap(node);
}

kiln_tensor *kiln_graph_append(kiln_operation operation, const kiln_shape *shape,
                               kiln_tensor *const *sources, const void *attributes) {
    if (kiln_shape_check("tensor", shape) != KILN_OK) return NULL;
    if (kiln_shape_size(shape) == 0)
        return kiln_graph_constant(operation.device, operation.dtype, shape, 0);
    return add_node(&(kiln_primitive){operation, shape, sources, attributes});
}

/* An axis that does not move has one spelling, so that equal views hash alike. */
static kiln_tensor *add_view(kiln_primitive primitive, int rank, const int64_t *dims) {
    int64_t packed[3 * KILN_MAX_RANK];
    memcpy(packed, primitive.attributes, primitive.operation.attribute_count * sizeof *packed);
    for (int i = 0; i < rank; i++)
        if (!packed[rank + i] || dims[i] == 1) packed[i] = packed[rank + i] = 0;
    primitive.attributes = packed;
    return add_node(&primitive);
}

static kiln_tensor *add_concat(kiln_primitive primitive) {
    size_t count = primitive.operation.source_count, kept = 0;
    kiln_tensor **filled = kiln_allocate(count, sizeof(kiln_tensor *));
    if (!filled) return NULL;
    for (size_t i = 0; i < count; i++)
        if (!is_empty(primitive.sources[i])) filled[kept++] = primitive.sources[i];
    primitive.sources = filled;
    primitive.operation.source_count = kept;
    kiln_tensor *result = kept == 1 ? kiln_graph_alias(filled[0]) : add_node(&primitive);
    free((void *)filled);
    return result;
}

static kiln_tensor *constant_for(const kiln_primitive *primitive, kiln_bits value) {
    const kiln_operation *own = &primitive->operation;
    return add_node(
        &(kiln_primitive){{KILN_NODE_CONSTANT, .dtype = own->dtype, .device = own->device},
                          primitive->shape,
                          .scalar = value});
}

/* On ordinary tensors. */
static kiln_tensor *simplified(const kiln_primitive *primitive) {
    const kiln_operation *own = &primitive->operation;
    kiln_tensor *const *sources = primitive->sources, *sum;
    const int64_t *attributes = primitive->attributes;
    kiln_bits value;
    if (kiln_shape_size(primitive->shape) == 0) return constant_for(primitive, 0);
    switch (own->kind) {
    case KILN_NODE_MAP:
        if ((own->op == KILN_OP_CAST || own->op == KILN_OP_BITCAST) &&
            kiln_graph_is_constant(sources[0], &value))
            return constant_for(primitive,
                                kiln_op_apply(own->op, own->dtype, sources[0]->dtype, &value));
        break;
    case KILN_NODE_VIEW:
        if (kiln_graph_is_constant(sources[0], &value)) return constant_for(primitive, value);
        return add_view(*primitive, primitive->shape->rank, primitive->shape->dims);
    case KILN_NODE_RESHAPE:
        if (kiln_graph_is_constant(sources[0], &value)) return constant_for(primitive, value);
        break;
    case KILN_NODE_UPDATE:
        return add_view(*primitive, sources[1]->shape.rank, sources[1]->shape.dims);
    case KILN_NODE_CONCAT: return add_concat(*primitive);
    case KILN_NODE_REDUCE:
        if (own->op == KILN_OP_ADD &&
            kiln_sum_around_padding(sources[0], (uint32_t)attributes[0], attributes[1], &sum))
            return sum;
        break;
    case KILN_NODE_GATHER:
        if (is_empty(sources[0])) return constant_for(primitive, 0);
        break;
    default: break;
    }
    return add_node(primitive);
}

kiln_tensor *kiln_graph_apply(const kiln_primitive *primitive) {
    if (kiln_shape_check("tensor", primitive->shape) != KILN_OK) return NULL;
    const kiln_device *device = primitive->operation.device;
    for (size_t i = 0; i < primitive->operation.source_count; i++) {
        if (!primitive->sources[i]) return NULL;
        if (primitive->sources[i]->composite) device = primitive->sources[i]->device;
    }
    return device && device->delegate ? device->delegate->apply(primitive) : simplified(primitive);
}

static kiln_tensor *apply(kiln_operation operation, const kiln_shape *shape,
                          kiln_tensor *const *sources, const void *attributes) {
    return kiln_graph_apply(&(kiln_primitive){operation, shape, sources, attributes});
}

static kiln_tensor *leaf(kiln_node_kind kind, kiln_device *device, kiln_dtype dtype,
                         const kiln_shape *shape, kiln_bits scalar) {
    return kiln_graph_apply(
        &(kiln_primitive){{kind, .dtype = dtype, .device = device}, shape, .scalar = scalar});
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
    if (!tensor || tensor->composite || (trace && tensor->device && tensor->trace != trace))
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

kiln_tensor *kiln_graph_random(kiln_device *device, kiln_dtype dtype, const kiln_shape *shape,
                               kiln_bits key) {
    return leaf(KILN_NODE_RANDOM, device, dtype, shape, key);
}

kiln_tensor *kiln_graph_map(kiln_op op, kiln_dtype dtype, kiln_tensor *const *operands) {
    const kiln_op_info *info = &kiln_ops[op];
    kiln_tensor *last = operands[info->arity - 1];
    if (!last) return NULL;
    kiln_operation operation = operation_on(last, KILN_NODE_MAP);
    operation.op = op;
    operation.source_count = (size_t)info->arity;
    if (info->flags & KILN_COMPARES) operation.dtype = KILN_BOOL;
    if (op == KILN_OP_CAST || op == KILN_OP_BITCAST) {
        if (dtype == last->dtype) return kiln_graph_alias(last);
        operation.dtype = dtype;
    }
    return apply(operation, &last->shape, operands, NULL);
}

static size_t pack_view(const kiln_view *view, int source_rank, int64_t *packed) {
    int rank = view->shape.rank;
    for (int i = 0; i < rank; i++) {
        packed[i] = view->axis[i];
        packed[rank + i] = view->step[i];
    }
    memcpy(packed + rank + rank, view->start, (size_t)source_rank * sizeof *packed);
    return (size_t)rank + (size_t)rank + (size_t)source_rank;
}

kiln_view kiln_view_unpack(const kiln_shape *shape, const int64_t *packed, int source_rank) {
    kiln_view view = {*shape};
    int rank = shape->rank;
    for (int i = 0; i < rank; i++) view.axis[i] = (int)packed[i], view.step[i] = packed[rank + i];
    memcpy(view.start, packed + rank + rank, (size_t)source_rank * sizeof *view.start);
    return view;
}

bool kiln_view_is_whole(const kiln_view *view, const kiln_shape *source) {
    if (!kiln_shape_equal(&view->shape, source)) return false;
    for (int i = 0; i < source->rank; i++)
        if (source->dims[i] > 1 && (view->axis[i] != i || view->step[i] != 1)) return false;
    return true;
}

kiln_tensor *kiln_graph_view(kiln_tensor *x, const kiln_view *view) {
    if (!x || kiln_shape_check("tensor", &view->shape) != KILN_OK) return NULL;
    if (kiln_view_is_whole(view, &x->shape)) return kiln_graph_alias(x);
    int64_t packed[3 * KILN_MAX_RANK];
    kiln_operation operation = operation_on(x, KILN_NODE_VIEW);
    operation.attribute_count = pack_view(view, x->shape.rank, packed);
    return apply(operation, &view->shape, &x, packed);
}

kiln_tensor *kiln_graph_reshape(kiln_tensor *x, const kiln_shape *shape) {
    if (!x) return NULL;
    if (kiln_shape_equal(shape, &x->shape)) return kiln_graph_alias(x);
    return apply(operation_on(x, KILN_NODE_RESHAPE), shape, &x, NULL);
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
    if (kiln_shape_equal(&shape, &x->shape)) return kiln_graph_alias(x);
    if (is_empty(x)) return kiln_graph_constant(x->device, x->dtype, &shape, fill);
    kiln_operation operation = operation_on(x, KILN_NODE_PAD);
    operation.attribute_count = 1 + 2 * (size_t)shape.rank;
    return apply(operation, &shape, &x, attributes);
}

kiln_tensor *kiln_graph_concat(kiln_tensor *const *parts, size_t count, int axis) {
    for (size_t i = 0; i < count; i++)
        if (!parts[i]) return NULL;
    kiln_operation operation = operation_on(parts[0], KILN_NODE_CONCAT);
    operation.source_count = count;
    operation.attribute_count = 1;
    kiln_shape shape = parts[0]->shape;
    for (size_t i = 1; i < count; i++)
        shape.dims[axis] = add_sizes(shape.dims[axis], parts[i]->shape.dims[axis]);
    return apply(operation, &shape, parts, &(int64_t){axis});
}

kiln_tensor *kiln_graph_update(kiln_tensor *base, const kiln_view *view, kiln_tensor *value) {
    if (!base || !value) return NULL;
    if (is_empty(value)) return kiln_graph_alias(base);
    if (kiln_view_is_whole(view, &base->shape) && value->device == base->device)
        return kiln_graph_alias(value);
    int64_t packed[3 * KILN_MAX_RANK];
    kiln_operation operation = operation_on(base, KILN_NODE_UPDATE);
    operation.source_count = 2;
    operation.attribute_count = pack_view(view, base->shape.rank, packed);
    return apply(operation, &base->shape, (kiln_tensor *[]){base, value}, packed);
}

bool kiln_graph_is_update(kiln_tensor *tensor) {
    if (tensor->composite) return true;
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
    kiln_operation operation = operation_on(x, KILN_NODE_REDUCE);
    operation.op = op;
    operation.attribute_count = 2;
    return apply(operation, &shape, &x, (int64_t[]){axes, precision});
}

kiln_tensor *kiln_graph_scan(kiln_op op, kiln_tensor *x, int axis) {
    if (!x) return NULL;
    if (x->shape.dims[axis] == 1) return kiln_graph_alias(x);
    kiln_operation operation = operation_on(x, KILN_NODE_SCAN);
    operation.op = op;
    operation.attribute_count = 1;
    return apply(operation, &x->shape, &x, &(int64_t){axis});
}

kiln_tensor *kiln_graph_gather(kiln_tensor *x, kiln_tensor *rows) {
    if (!x || !rows) return NULL;
    kiln_shape shape = rows->shape;
    for (int i = 1; i < x->shape.rank; i++, shape.rank++)
        if (shape.rank < KILN_MAX_RANK) shape.dims[shape.rank] = x->shape.dims[i];
    kiln_operation operation = operation_on(x, KILN_NODE_GATHER);
    operation.source_count = 2;
    return apply(operation, &shape, (kiln_tensor *[]){x, rows}, NULL);
}

kiln_tensor *kiln_graph_last_writer(kiln_tensor *rows, int64_t length) {
    if (!rows) return NULL;
    if (is_empty(rows))
        return kiln_graph_constant(rows->device, KILN_I32, &KILN_SHAPE(length), (kiln_bits)-1);
    if (kiln_shape_size(&rows->shape) > INT32_MAX) {
        kiln_fail(KILN_E_LIMIT, "a write through index tensors can name at most 2^31 - 1 places");
        return NULL;
    }
    kiln_operation operation = operation_on(rows, KILN_NODE_LAST_WRITER);
    operation.dtype = KILN_I32;
    return apply(operation, &KILN_SHAPE(length), &rows, NULL);
}

static const kiln_delegate *delegate_of(const kiln_device *a, const kiln_device *b) {
    return a && a->delegate ? a->delegate : b ? b->delegate : NULL;
}

kiln_status kiln_graph_rebind(kiln_tensor *target, kiln_tensor *value) {
    if (!target || !value) return kiln_earlier_failure();
    const kiln_delegate *delegate = delegate_of(target->device, value->device);
    if (delegate) return delegate->rebind(target, value);
    return kiln_tensor_set_node(target, kiln_tensor_node(value));
}

kiln_tensor *kiln_to(kiln_tensor *tensor, kiln_device *device) {
    if (!tensor || !device) return NULL;
    kiln_bits value;
    if (kiln_graph_is_constant(tensor, &value))
        return kiln_graph_constant(device, tensor->dtype, &tensor->shape, value);
    if (device == tensor->device) return kiln_graph_alias(tensor);
    const kiln_delegate *delegate = delegate_of(device, tensor->device);
    return delegate ? delegate->move(tensor, device) : kiln_transferred(tensor, device);
}
