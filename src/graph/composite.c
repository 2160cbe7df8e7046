/* Making composite tensors and taking them apart. */
#include "graph/composite.h"

#include "graph/trace.h"

#include <string.h>

const kiln_partition kiln_replicated = {KILN_REPLICATED};

uint64_t kiln_new_serial(void) {
    static _Atomic uint64_t last;
    return ++last;
}

static const kiln_tensor *first_part(const kiln_composite *composite) {
    KILN_EACH_PART(i, composite) return composite->parts[i];
    return NULL;
}

kiln_tensor *kiln_composite_tensor(kiln_device *device, const kiln_shape *shape,
                                   const kiln_composite *composite) {
    kiln_composite *own = kiln_duplicate(composite, 1, sizeof *own);
    if (!own) return NULL;
    own->serial = kiln_new_serial();
    KILN_EACH_PART(i, own) kiln_retain(own->parts[i]);
    return kiln_tensor_of_composite(own, device, kiln_tensor_dtype(first_part(own)), shape);
}

uint32_t kiln_composite_repeats(const kiln_tensor *x) {
    bool is_outside = kiln_trace_id() && x->trace != kiln_trace_id();
    return is_outside ? 0 : x->composite->repeats;
}

kiln_tensor *kiln_composite_alias(kiln_tensor *x) {
    kiln_scope scope = kiln_scope_open();
    kiln_composite same = *x->composite;
    same.repeats = kiln_composite_repeats(x);
    KILN_EACH_PART(i, x->composite) {
        if (!(same.parts[i] = kiln_graph_alias(same.parts[i])))
            return kiln_scope_return(scope, NULL);
    }
    kiln_tensor *alias = kiln_composite_tensor(x->device, &x->shape, &same);
    if (alias) alias->composite->serial = same.serial;
    return kiln_scope_return(scope, alias);
}

kiln_tensor *kiln_composite_whole(kiln_tensor *x) {
    return x->device->delegate->move(x, kiln_tensor_device(first_part(x->composite)));
}

bool kiln_same_partition(int count, const kiln_partition *a, const kiln_partition *b) {
    return a->axis == b->axis &&
           (a->axis == KILN_REPLICATED ||
            memcmp(a->bounds, b->bounds, (size_t)count * sizeof *a->bounds) == 0);
}

kiln_shape kiln_part_shape(const kiln_shape *whole, const kiln_partition *partition, int part) {
    kiln_shape shape = *whole;
    if (partition->axis != KILN_REPLICATED)
        shape.dims[partition->axis] = partition->bounds[part + 1] - partition->bounds[part];
    return shape;
}

kiln_tensor **kiln_list_parts(kiln_tensor *const *tensors, size_t count, size_t *part_count) {
    size_t most = 0;
    for (size_t t = 0; t < count; t++)
        most += tensors[t] && tensors[t]->composite ? (size_t)tensors[t]->composite->count : 1;
    kiln_tensor **parts = kiln_allocate(most, sizeof *parts);
    *part_count = 0;
    for (size_t t = 0; t < count && parts; t++) {
        const kiln_composite *composite = tensors[t] ? tensors[t]->composite : NULL;
        if (!composite) {
            parts[(*part_count)++] = tensors[t];
            continue;
        }
        KILN_EACH_PART(i, composite) parts[(*part_count)++] = composite->parts[i];
    }
    return parts;
}
