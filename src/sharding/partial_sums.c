/* Sums over members that have yet to be taken. In a data-parallel backward pass each weight's
 * gradient is one. A linear primitive works on the members' shares as they are, so all of them can
 * wait for a few large all-reduces at the end. Any other completes its operand first. */
#include "sharding/shards.h"

#include "graph/compose.h"

#include <stdlib.h>

enum { BUCKET_BYTES = 64 << 20 };

_Thread_local bool kiln_defers_sums;

kiln_tensor *kiln_as_partial(kiln_tensor *x) {
    if (x) x->composite->is_partial = true;
    return x;
}

/* Only the handle changes, and for an equal value. */
static void take_parts(kiln_tensor *x, kiln_tensor *const *parts) {
    KILN_EACH_PART(i, x->composite) {
        kiln_release(x->composite->parts[i]);
        x->composite->parts[i] = kiln_retain(parts[i]);
    }
    x->composite->is_partial = false;
}

static kiln_status complete_bucket(kiln_tensor *const *bucket, size_t count) {
    kiln_tensor **flat = kiln_allocate(count, sizeof(kiln_tensor *)), *parts[KILN_MAX_SHARDS];
    if (!flat) return KILN_E_NOMEM;
    const kiln_mesh *mesh = bucket[0]->device->mesh;
    KILN_EACH_MEMBER(i, mesh) {
        for (size_t k = 0; k < count; k++)
            flat[k] = kiln_widen(kiln_flattened(bucket[k]->composite->parts[i]));
        parts[i] = kiln_graph_concat(flat, count, 0);
    }
    free((void *)flat);
    const kiln_tensor *sums = kiln_all_reduce(KILN_OP_ADD, bucket[0]->device, parts);
    if (!sums) return kiln_earlier_failure();
    int64_t start = 0;
    for (kiln_tensor *const *x = bucket; x < bucket + count; start += kiln_tensor_size(*x++)) {
        KILN_EACH_MEMBER(i, mesh) {
            kiln_tensor *own =
                kiln_narrowed(sums->composite->parts[i], 0, start, kiln_tensor_size(*x));
            if (!(parts[i] =
                      kiln_graph_alias(kiln_cast(kiln_reshaped(own, &(*x)->shape), (*x)->dtype))))
                return kiln_earlier_failure();
        }
        take_parts(*x, parts);
    }
    return KILN_OK;
}

static bool can_join(kiln_tensor *const *bucket, size_t count, const kiln_tensor *x) {
    for (size_t k = 0; k < count; k++)
        if (bucket[k] == x) return false;
    return x->device == bucket[0]->device &&
           (x->dtype == KILN_F64) == (bucket[0]->dtype == KILN_F64);
}

kiln_status kiln_complete_sums(kiln_tensor *const *tensors, size_t count) {
    kiln_tensor **bucket = NULL;
    kiln_status status = KILN_OK;
    for (size_t first = 0; first < count && status == KILN_OK; first++) {
        if (!kiln_is_partial(tensors[first])) continue;
        if (!bucket && !(bucket = kiln_allocate(count, sizeof(kiln_tensor *)))) return KILN_E_NOMEM;
        size_t size = 0;
        int64_t bytes = 0;
        for (kiln_tensor *const *x = tensors + first; x < tensors + count; x++) {
            int64_t more = kiln_tensor_size(*x) * (int64_t)kiln_dtype_size(kiln_tensor_dtype(*x));
            if (size && !(kiln_is_partial(*x) && bytes + more <= BUCKET_BYTES &&
                          can_join(bucket, size, *x)))
                continue;
            bucket[size++] = *x;
            bytes += more;
        }
        kiln_scope scope = kiln_scope_open();
        status = complete_bucket(bucket, size);
        kiln_scope_close(scope);
    }
    free((void *)bucket);
    return status;
}

kiln_tensor *kiln_first_share(kiln_tensor *x, kiln_device *mesh) {
    if (kiln_is_partial(x)) return x;
    if (!(x = kiln_reshard(x, mesh, &kiln_replicated))) return NULL;
    kiln_tensor *parts[KILN_MAX_SHARDS];
    KILN_EACH_MEMBER(i, mesh->mesh)
    parts[i] = i ? kiln_like(x->composite->parts[i], 0) : x->composite->parts[i];
    return kiln_as_partial(kiln_assemble(mesh, &x->shape, &kiln_replicated, parts, 0));
}

typedef enum linearity { NOT_LINEAR, IN_ALL, IN_FIRST, IN_EITHER } linearity;

/* A view that repeats would make the all-reduce larger. */
static linearity linearity_of(const kiln_primitive *primitive) {
    const kiln_operation *own = &primitive->operation;
    switch (own->kind) {
    case KILN_NODE_VIEW:
        return kiln_shape_size(primitive->shape) <= kiln_tensor_size(primitive->sources[0])
                   ? IN_ALL
                   : NOT_LINEAR;
    case KILN_NODE_PAD: return *(const int64_t *)primitive->attributes ? NOT_LINEAR : IN_ALL;
    case KILN_NODE_REDUCE: return own->op == KILN_OP_ADD ? IN_ALL : NOT_LINEAR;
    case KILN_NODE_RESHAPE:
    case KILN_NODE_CONCAT: return IN_ALL;
    case KILN_NODE_MAP:
        if (own->op == KILN_OP_MUL || own->op == KILN_OP_DIV)
            return own->op == KILN_OP_MUL ? IN_EITHER : IN_FIRST;
        return own->op == KILN_OP_ADD || own->op == KILN_OP_SUB || own->op == KILN_OP_NEG ||
                       (own->op == KILN_OP_CAST && kiln_dtype_is_float(own->dtype))
                   ? IN_ALL
                   : NOT_LINEAR;
    default: return NOT_LINEAR;
    }
}

static bool keeps_shares(const kiln_primitive *primitive, linearity kind) {
    kiln_tensor *const *sources = primitive->sources;
    for (size_t k = 0; k < primitive->operation.source_count; k++)
        if (kiln_shard_axis(sources[k]) != KILN_REPLICATED ||
            (sources[k]->composite && sources[k]->device != sources[0]->device &&
             sources[0]->composite))
            return false;
    return kind == IN_ALL || (kind == IN_FIRST && !kiln_is_partial(sources[1])) ||
           (kind == IN_EITHER && kiln_is_partial(sources[0]) != kiln_is_partial(sources[1]));
}

kiln_tensor *kiln_apply_to_partials(const kiln_primitive *primitive, const kiln_tensor *partial,
                                    kiln_tensor *(*rule)(const kiln_primitive *)) {
    size_t count = primitive->operation.source_count;
    linearity kind = linearity_of(primitive);
    if (!keeps_shares(primitive, kind))
        return kiln_complete_sums(primitive->sources, count) == KILN_OK ? rule(primitive) : NULL;
    kiln_tensor **sources =
        kiln_duplicate((const void *)primitive->sources, count, sizeof(kiln_tensor *));
    kiln_scope scope = kiln_scope_open();
    bool is_ready = sources;
    for (size_t k = 0; k < count && is_ready && kind == IN_ALL; k++)
        is_ready = (sources[k] = kiln_first_share(sources[k], partial->device));
    kiln_primitive own = *primitive;
    own.sources = sources;
    kiln_tensor *result = is_ready ? kiln_as_partial(rule(&own)) : NULL;
    free((void *)sources);
    return kiln_scope_return(scope, result);
}
