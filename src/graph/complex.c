/* Each primitive on complex tensors, in terms of their parts. */
#include "graph/complex.h"

#include "base/error.h"
#include "graph/sorting.h"

#include <stdlib.h>
#include <string.h>

kiln_tensor *kiln_graph_pair(kiln_parts parts) {
    if (!parts.re || !parts.im) return NULL;
    kiln_operation pair = {KILN_NODE_PAIR, .dtype = kiln_complex_type(parts.re->dtype),
                           .device = parts.re->device, .source_count = 2};
    return kiln_graph_apply(
        &(kiln_primitive){pair, &parts.re->shape, (kiln_tensor *[]){parts.re, parts.im}});
}

kiln_tensor *kiln_graph_part(kiln_tensor *z, bool imaginary) {
    if (!kiln_is_complex(z)) return imaginary ? kiln_like(z, 0) : z;
    kiln_operation part = {KILN_NODE_PART, .dtype = kiln_part_type(z->dtype), .device = z->device,
                           .source_count = 1, .attribute_count = 1};
    return kiln_graph_apply(&(kiln_primitive){part, &z->shape, &z, &(int64_t){imaginary}});
}

kiln_tensor *kiln_conjugate(kiln_tensor *z) {
    if (!kiln_is_complex(z)) return z;
    kiln_parts parts = kiln_parts_of(z);
    return kiln_graph_pair((kiln_parts){parts.re, kiln_map1(KILN_OP_NEG, parts.im)});
}

kiln_tensor *kiln_squared_size(kiln_tensor *z) {
    if (!kiln_is_complex(z)) return kiln_map2(KILN_OP_MUL, z, z);
    kiln_parts parts = kiln_parts_of(z);
    return kiln_map2(KILN_OP_ADD, kiln_squared_size(parts.re), kiln_squared_size(parts.im));
}

static kiln_tensor *refuse(const char *operation, kiln_dtype dtype) {
    kiln_fail(KILN_E_TYPE, "%s: not defined for %s", operation, kiln_dtype_name(dtype));
    return NULL;
}

/* The same primitive on one part of each complex source. A constant or a fill is real. */
static kiln_tensor *on_part(const kiln_primitive *primitive, bool imaginary) {
    size_t count = primitive->operation.source_count;
    kiln_tensor **sources = kiln_allocate(count + 1, sizeof *sources);
    if (!sources) return NULL;
    for (size_t i = 0; i < count; i++) {
        kiln_tensor *source = primitive->sources[i];
        sources[i] = kiln_is_complex(source) ? kiln_graph_part(source, imaginary) : source;
    }
    kiln_primitive own = *primitive;
    own.operation.dtype = kiln_part_type(own.operation.dtype);
    own.sources = sources;
    int64_t padding[1 + 2 * KILN_MAX_RANK];
    if (imaginary) own.scalar = 0;
    if (imaginary && own.operation.kind == KILN_NODE_PAD) {
        own.attributes =
            memcpy(padding, own.attributes, own.operation.attribute_count * sizeof *padding);
        padding[0] = 0;
    }
    kiln_tensor *result = kiln_graph_apply(&own);
    free((void *)sources);
    return result;
}

static kiln_tensor *on_both_parts(const kiln_primitive *primitive) {
    kiln_tensor *re = on_part(primitive, false);
    return kiln_graph_pair((kiln_parts){re, on_part(primitive, true)});
}

/* To a real type is refused, so that no operation drops the imaginary part unawares. */
static kiln_tensor *cast(kiln_tensor *x, kiln_dtype dtype) {
    kiln_dtype part = kiln_part_type(dtype);
    if (dtype == KILN_BOOL) return kiln_map_number(KILN_OP_NE, x, 0);
    if (part == dtype) {
        kiln_fail(KILN_E_TYPE,
                  "expected real numbers, not %s: take the real part, or the absolute value",
                  kiln_dtype_name(x->dtype));
        return NULL;
    }
    kiln_parts parts = kiln_parts_of(kiln_is_complex(x) ? x : kiln_cast(x, part));
    return kiln_graph_pair((kiln_parts){kiln_cast(parts.re, part), kiln_cast(parts.im, part)});
}

static kiln_tensor *map(const kiln_primitive *primitive) {
    kiln_op op = primitive->operation.op;
    kiln_tensor *const *sources = primitive->sources;
    switch (op) {
    case KILN_OP_CAST: return cast(sources[0], primitive->operation.dtype);
    case KILN_OP_BITCAST: return refuse("bitcast", KILN_C64);
    case KILN_OP_NEG:
    case KILN_OP_ADD:
    case KILN_OP_SUB:
    case KILN_OP_RINT:
    case KILN_OP_SELECT: return on_both_parts(primitive);
    case KILN_OP_EQ:
    case KILN_OP_NE:
        return kiln_map2(op == KILN_OP_EQ ? KILN_OP_AND : KILN_OP_OR, on_part(primitive, false),
                         on_part(primitive, true));
    default: break;
    }
    kiln_parts operands[3], result;
    for (int k = 0; k < kiln_ops[op].arity; k++) operands[k] = kiln_parts_of(sources[k]);
    if (op == KILN_OP_ABS) return kiln_map2(KILN_OP_HYPOT, operands->re, operands->im);
    return kiln_complex_function(op, operands, &result)
               ? kiln_graph_pair(result)
               : refuse(kiln_ops[op].name, sources[0]->dtype);
}

static kiln_tensor *padded_with_ones(kiln_tensor *z, int axis, int64_t before, int64_t after) {
    int64_t widths[2][KILN_MAX_RANK] = {0};
    widths[0][axis] = before, widths[1][axis] = after;
    return kiln_padded(z, widths[0], widths[1], kiln_bits_from_double(kiln_tensor_dtype(z), 1));
}

/* A tree of products: each step multiplies the two halves of an axis. */
static kiln_tensor *product(kiln_tensor *z, uint32_t axes) {
    for (int axis = 0; z && axis < z->shape.rank; axis++)
        while (z && axes >> axis & 1 && z->shape.dims[axis] > 1) {
            int64_t size = z->shape.dims[axis], half = size / 2;
            kiln_tensor *parts[] = {kiln_map2(KILN_OP_MUL, kiln_narrowed(z, axis, 0, half),
                                              kiln_narrowed(z, axis, half, half)),
                                    kiln_narrowed(z, axis, 2 * half, size % 2)};
            z = size % 2 ? kiln_graph_concat(parts, 2, axis) : parts[0];
        }
    return z;
}

/* Hillis and Steele's scan, whose steps double their reach. */
static kiln_tensor *running_product(kiln_tensor *z, int axis) {
    int64_t size = z->shape.dims[axis];
    for (int64_t reach = 1; z && reach < size; reach *= 2)
        z = kiln_map2(KILN_OP_MUL, z,
                      padded_with_ones(kiln_narrowed(z, axis, 0, size - reach), axis, reach, 0));
    return z;
}

/* By the real part and then the imaginary one, with NumPy's order of NaNs: after all numbers come
 * those with NaN in the imaginary part, the real part, and both. */
static kiln_tensor *sort(kiln_tensor *z, kiln_sort_options options) {
    kiln_parts parts = kiln_parts_of(z);
    int last = z->shape.rank - 1;
    kiln_tensor *kind =
        kiln_select(kiln_map2(KILN_OP_NE, parts.re, parts.re), kiln_like(parts.re, 2),
                    kiln_cast(kiln_map2(KILN_OP_NE, parts.im, parts.im), kiln_part_type(z->dtype)));
    kiln_tensor *order = kiln_graph_sort(
        parts.im, (kiln_sort_options){z->shape.dims[last], options.descending, true});
    order = kiln_refine_order(order, parts.re, options.descending);
    order = kiln_refine_order(order, kiln_cast(kind, KILN_I32), options.descending);
    order = kiln_narrowed(order, last, 0, options.count);
    return options.gives_positions ? order : kiln_take_last(z, order);
}

static kiln_tensor *expand(const kiln_primitive *primitive) {
    const kiln_operation *own = &primitive->operation;
    const int64_t *attributes = primitive->attributes;
    switch (own->kind) {
    case KILN_NODE_MAP: return map(primitive);
    case KILN_NODE_CONSTANT:
    case KILN_NODE_PAD:
    case KILN_NODE_CONCAT:
    case KILN_NODE_GATHER: return on_both_parts(primitive);
    case KILN_NODE_SORT: return sort(primitive->sources[0], kiln_unpack_sort(attributes));
    case KILN_NODE_REDUCE:
    case KILN_NODE_SCAN:
        if (own->op == KILN_OP_ADD) return on_both_parts(primitive);
        if (own->op != KILN_OP_MUL) break;
        return own->kind == KILN_NODE_SCAN
                   ? running_product(primitive->sources[0], (int)*attributes)
                   : product(primitive->sources[0], (uint32_t)*attributes);
    default: break;
    }
    bool has_op = own->op && own->kind != KILN_NODE_CONTRACTION;
    return refuse(has_op ? kiln_ops[own->op].name : kiln_node_names[own->kind],
                  kiln_dtype_is_complex(own->dtype) ? own->dtype : primitive->sources[0]->dtype);
}

static bool takes_them_whole(const kiln_primitive *primitive) {
    const kiln_operation *own = &primitive->operation;
    switch (own->kind) {
    case KILN_NODE_CONSTANT: return !own->device || !kiln_shape_size(primitive->shape);
    case KILN_NODE_SCATTER: return own->op == KILN_OP_NOP || own->op == KILN_OP_ADD;
    case KILN_NODE_VIEW:
    case KILN_NODE_RESHAPE:
    case KILN_NODE_UPDATE:
    case KILN_NODE_PAIR:
    case KILN_NODE_PART:
    case KILN_NODE_FFT: return true;
    default: return false;
    }
}

bool kiln_needs_parts(const kiln_primitive *primitive) {
    bool is_complex = kiln_dtype_is_complex(primitive->operation.dtype);
    for (size_t i = 0; i < primitive->operation.source_count; i++)
        is_complex |= kiln_is_complex(primitive->sources[i]);
    return is_complex && !takes_them_whole(primitive);
}

kiln_tensor *kiln_in_parts(const kiln_primitive *primitive) {
    kiln_scope scope = kiln_scope_open();
    return kiln_scope_return(scope, expand(primitive));
}

bool kiln_has_own_derivative(const kiln_operation *own) {
    return own->kind == KILN_NODE_MAP && kiln_dtype_is_complex(own->dtype) &&
           own->op != KILN_OP_CAST && own->op != KILN_OP_MUL && own->op != KILN_OP_ABS;
}
