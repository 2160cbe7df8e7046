/* The order that sorting and searching use. */
#include "graph/sorting.h"

#include "graph/compose.h"

static kiln_tensor *ascending_keys(kiln_tensor *x) {
    kiln_dtype dtype = kiln_tensor_dtype(x), type = kiln_key_type(dtype);
    if (dtype == KILN_U32 || dtype == KILN_U64)
        return kiln_map_int(KILN_OP_XOR, kiln_cast(x, type), (int64_t)kiln_bits_lowest(type));
    if (!kiln_dtype_is_float(dtype)) return kiln_cast(x, type);
    x = kiln_widen(x);
    kiln_tensor *bits = kiln_graph_map(KILN_OP_BITCAST, type, &x),
                *highest = kiln_like_int(bits, (int64_t)kiln_bits_highest(type));
    kiln_tensor *size = kiln_map2(KILN_OP_AND, bits, highest);
    kiln_tensor *keys =
        kiln_select(kiln_map_int(KILN_OP_LT, bits, 0), kiln_map1(KILN_OP_NEG, size), size);
    return kiln_select(kiln_map2(KILN_OP_NE, x, x), highest, keys);
}

kiln_tensor *kiln_sort_keys(kiln_tensor *x, bool descending) {
    return descending ? kiln_map1(KILN_OP_NOT, ascending_keys(x)) : ascending_keys(x);
}

kiln_tensor *kiln_refine_order(kiln_tensor *order, kiln_tensor *keys, bool descending) {
    if (!(keys = kiln_take_last(keys, order))) return NULL;
    const kiln_shape *shape = kiln_shape_of(keys);
    return kiln_take_last(
        order,
        kiln_graph_sort(keys, (kiln_sort_options){shape->dims[shape->rank - 1], descending, true}));
}
