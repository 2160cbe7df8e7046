/* Making each kind of node. Empty tensors and rearranged constants become constants here, so the
 * scheduler never meets them. */
#include "graph/primitives.h"

#include "base/error.h"
#include "base/integers.h"
#include "graph/complex.h"
#include "graph/composite.h"
#include "graph/decompose.h"
#include "graph/pending.h"
#include "graph/quantized.h"
#include "graph/structure.h"
#include "graph/tape.h"
#include "graph/trace.h"

#include <stdlib.h>
#include <string.h>

_Thread_local bool kiln_is_rewriting;

static bool is_empty(const kiln_tensor *x) { return kiln_shape_size(&x->shape) == 0; }

kiln_tensor *kiln_graph_alias(kiln_tensor *x) {
    if (!x) return NULL;
    return x->composite ? kiln_composite_alias(x) : kiln_tensor_wrap(kiln_tensor_node(x));
}

/* An operation with one source, whose type and device it keeps. */
static kiln_operation operation_on(const kiln_tensor *x, kiln_node_kind kind) {
    return (kiln_operation){
        .kind = kind, .dtype = x->dtype, .device = x->device, .source_count = 1};
}

static bool link_sources(kiln_node *node, kiln_tensor *const *tensors) {
    size_t count = node->operation.source_count;
    for (size_t i = 0; i < count && kiln_trace_id(); i++)
        if (!kiln_trace_resolve(tensors[i])) return false;
    kiln_graph_lock();
    for (size_t i = 0; i < count; i++) {
        kiln_node *source = node->sources[i] = kiln_trace_resolve(tensors[i])->node;
        source->references++;
        node->reads_shared |= kiln_node_reads_shared(source);
        if (source->trace > node->trace) node->trace = source->trace;
    }
    if (!kiln_trace_id() && !node->trace && !kiln_is_rewriting) kiln_list_pending(node);
    kiln_graph_unlock();
    return true;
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
    if (operation->source_count && !link_sources(node, primitive->sources)) {
        kiln_node_release(node);
        return NULL;
    }
    node->packing = kiln_packing_of(node);
    return kiln_tensor_wrap(node);
}

/* Shows a step to the gradient that is being traced. */
static kiln_tensor *recorded(const kiln_primitive *primitive, kiln_tensor *value) {
    const kiln_operation *own = &primitive->operation;
    return kiln_record((kiln_entry){own->kind, own->op, value, primitive->sources,
                                    own->source_count, primitive->attributes,
                                    own->attribute_count * sizeof(int64_t)});
}

kiln_tensor *kiln_graph_append(kiln_operation operation, const kiln_shape *shape,
                               kiln_tensor *const *sources, const void *attributes) {
    if (kiln_shape_check("tensor", shape) != KILN_OK) return NULL;
    if (kiln_shape_size(shape) == 0)
        return kiln_graph_constant(operation.device, operation.dtype, shape, 0);
    kiln_primitive primitive = {operation, shape, sources, attributes};
    return recorded(&primitive, add_node(&primitive));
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
    kiln_tensor *const *sources = primitive->sources;
    kiln_bits value;
    if (kiln_shape_size(primitive->shape) == 0) return constant_for(primitive, 0);
    kiln_tensor *rearranged;
    if (own->source_count && sources[0]->packing && kiln_rearrange_words(primitive, &rearranged))
        return rearranged;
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
    bool needs_parts = kiln_needs_parts(primitive);
    if (needs_parts && !kiln_has_own_derivative(&primitive->operation))
        return kiln_in_parts(primitive);
    kiln_tape *tape = kiln_tape_pause();
    kiln_tensor *value = needs_parts                  ? kiln_in_parts(primitive)
                         : device && device->delegate ? device->delegate->apply(primitive)
                                                      : simplified(primitive);
    kiln_tape_resume(tape);
    return tape ? recorded(primitive, value) : value;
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

bool kiln_graph_is_write(kiln_tensor *tensor) {
    if (tensor->composite) return true;
    kiln_graph_lock();
    kiln_node_kind kind = tensor->node->operation.kind;
    kiln_graph_unlock();
    return kind == KILN_NODE_UPDATE || kind == KILN_NODE_SCATTER;
}

static kiln_shape reduced_shape(const kiln_tensor *x, uint32_t axes) {
    kiln_shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++)
        if (axes >> i & 1) shape.dims[i] = 1;
    return shape;
}

kiln_tensor *kiln_graph_reduce(kiln_op op, kiln_tensor *x, uint32_t axes) {
    if (!x) return NULL;
    kiln_shape shape = reduced_shape(x, axes);
    if (is_empty(x))
        return kiln_graph_constant(x->device, x->dtype, &shape, kiln_op_identity(op, x->dtype));
    kiln_operation operation = operation_on(x, KILN_NODE_REDUCE);
    operation.op = op;
    operation.attribute_count = 1;
    return apply(operation, &shape, &x, &(int64_t){axes});
}

kiln_tensor *kiln_graph_contract(kiln_tensor *a, kiln_tensor *b, uint32_t axes, kiln_dtype dtype,
                                 kiln_precision precision) {
    if (!a || !b) return NULL;
    kiln_shape shape = reduced_shape(a, axes);
    if (is_empty(a))
        return kiln_graph_constant(b->composite ? b->device : a->device, dtype, &shape, 0);
    kiln_operation operation = {KILN_NODE_CONTRACTION, KILN_OP_ADD,       dtype,
                                .device = a->device,   .source_count = 2, .attribute_count = 2};
    return apply(operation, &shape, (kiln_tensor *[]){a, b}, (int64_t[]){axes, precision});
}

kiln_tensor *kiln_graph_attention(kiln_tensor *logits, kiln_tensor *values, kiln_tensor *lengths,
                                  kiln_attention_options options, kiln_tensor **log_sum_exp) {
    if (log_sum_exp) *log_sum_exp = NULL;
    if (!logits || !values) return NULL;
    int last = logits->shape.rank - 1;
    kiln_tensor *sources[] = {logits, values, lengths};
    /* A kernel needs keys to loop over, and whole heads for a second result. */
    bool cuts_heads = false;
    for (size_t i = 0; i < KILN_LENGTH(sources); i++)
        cuts_heads |= sources[i] && sources[i]->composite &&
                      sources[i]->composite->partition.axis >= last - 1;
    if (logits->shape.dims[last] < 2 || is_empty(logits) || is_empty(values) ||
        (log_sum_exp && cuts_heads))
        return kiln_decompose_attention(logits, values, lengths, options, log_sum_exp);
    kiln_shape shape = logits->shape;
    shape.dims[last] = values->shape.dims[last];
    kiln_operation operation = operation_on(logits, KILN_NODE_ATTENTION);
    operation.source_count = lengths ? 3 : 2;
    operation.attribute_count = 4;
    kiln_tensor *result =
        apply(operation, &shape, sources,
              (int64_t[]){options.causal, options.masked_rows, options.precision, options.pass});
    if (!log_sum_exp || !result) return result;
    shape.dims[last] = 1;
    *log_sum_exp = apply(operation_on(result, KILN_NODE_RESULT), &shape, &result, NULL);
    return *log_sum_exp ? result : NULL;
}

static kiln_tensor *scan(kiln_op op, kiln_tensor *x, int axis, bool keeps_order) {
    if (!x) return NULL;
    if (x->shape.dims[axis] == 1) return kiln_graph_alias(x);
    kiln_operation operation = operation_on(x, KILN_NODE_SCAN);
    operation.op = op;
    operation.attribute_count = 2;
    return apply(operation, &x->shape, &x, (int64_t[]){axis, keeps_order});
}

kiln_tensor *kiln_graph_scan(kiln_op op, kiln_tensor *x, int axis) {
    return scan(op, x, axis, op == KILN_OP_MUL && kiln_dtype_is_float(kiln_tensor_dtype(x)));
}

kiln_tensor *kiln_graph_scan_in_any_order(kiln_op op, kiln_tensor *x, int axis) {
    return scan(op, x, axis, false);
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

kiln_tensor *kiln_graph_scatter(const kiln_scatter *scatter, kiln_tensor *base, kiln_tensor *values,
                                kiln_tensor *const *indices) {
    if (!base || !values) return NULL;
    if (is_empty(values) || is_empty(base)) return kiln_graph_alias(base);
    int count = scatter->index_count;
    bool may_repeat = values->shape.dims[0] > 1 || scatter->order == KILN_SCATTER_PERMUTES;
    int64_t packed[2 + 4 * KILN_MAX_RANK] = {may_repeat ? scatter->order : KILN_SCATTER_UNIQUE,
                                             count};
    kiln_tensor *sources[2 + KILN_MAX_RANK] = {base, values};
    for (int k = 0; k < count; k++) {
        packed[2 + k] = scatter->axes[k];
        sources[2 + k] = indices[k];
    }
    kiln_operation operation = operation_on(base, KILN_NODE_SCATTER);
    operation.op = scatter->op;
    operation.source_count = 2 + (size_t)count;
    operation.attribute_count =
        2 + (size_t)count + pack_view(&scatter->view, base->shape.rank, packed + 2 + count);
    return apply(operation, &base->shape, sources, packed);
}

kiln_scatter kiln_scatter_unpack(kiln_op op, const int64_t *packed, const kiln_shape *values,
                                 int base_rank) {
    kiln_packed_scatter own = kiln_unpack_scatter(packed);
    kiln_scatter scatter = {op, own.order, own.index_count,
                            .view = kiln_view_unpack(values, own.view, base_rank)};
    for (int k = 0; k < own.index_count; k++) scatter.axes[k] = (int)own.axes[k];
    return scatter;
}

kiln_tensor *kiln_graph_sort(kiln_tensor *x, kiln_sort_options options) {
    if (!x) return NULL;
    kiln_shape shape = x->shape;
    shape.dims[shape.rank - 1] = options.count;
    kiln_operation operation = operation_on(x, KILN_NODE_SORT);
    operation.attribute_count = 3;
    if (options.gives_positions) operation.dtype = KILN_I64;
    return apply(operation, &shape, &x,
                 (int64_t[]){options.count, options.descending, options.gives_positions});
}

static const kiln_delegate *delegate_of(const kiln_device *a, const kiln_device *b) {
    return a && a->delegate ? a->delegate : b ? b->delegate : NULL;
}

kiln_status kiln_graph_rebind(kiln_tensor *target, kiln_tensor *value) {
    if (!target || !value) return kiln_earlier_failure();
    const kiln_delegate *delegate = delegate_of(target->device, value->device);
    if (!delegate) return kiln_tensor_set_node(target, kiln_tensor_node(value));
    if (!target->composite) return delegate->rebind(target, value);
    if (target == value) return KILN_OK;
    kiln_tape *tape = kiln_tape_pause();
    kiln_status status = delegate->rebind(target, value);
    kiln_tape_resume(tape);
    target->composite->serial = kiln_new_serial();
    KILN_TRY(status);
    return kiln_record((kiln_entry){KILN_NODE_TRANSFER, .value = target, &value, 1})
               ? KILN_OK
               : kiln_earlier_failure();
}

kiln_tensor *kiln_graph_to(kiln_tensor *tensor, kiln_device *device) {
    if (!tensor || !device) return NULL;
    kiln_bits value;
    if (kiln_graph_is_constant(tensor, &value))
        return kiln_graph_constant(device, tensor->dtype, &tensor->shape, value);
    if (device == tensor->device) return kiln_graph_alias(tensor);
    const kiln_delegate *delegate = delegate_of(device, tensor->device);
    kiln_scope scope = kiln_scope_open();
    kiln_tape *tape = kiln_tape_pause();
    kiln_tensor *moved =
        delegate ? delegate->move(tensor, device) : kiln_transferred(tensor, device);
    kiln_tape_resume(tape);
    return kiln_scope_return(scope, kiln_record_move(moved, tensor));
}
