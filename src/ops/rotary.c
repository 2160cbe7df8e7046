/* The rotary position embedding (RoPE). */
#include <kiln/nn.h>

#include "ops/layers.h"

/* The positions, with an axis of size 1 for each of x's that they lack. */
static kiln_tensor *aligned_positions(kiln_tensor *x, kiln_tensor *positions, kiln_dtype dtype) {
    kiln_shape tokens = *kiln_shape_of(x), given = *kiln_shape_of(positions);
    tokens.rank--;
    /* [batch, tokens] beside [batch, heads, tokens, width], as models hold them. */
    if (tokens.rank == 3 && kiln_shape_equal(&given, &KILN_SHAPE(tokens.dims[0], tokens.dims[2])))
        positions = kiln_reshaped(positions, &KILN_SHAPE(tokens.dims[0], 1, tokens.dims[2]));
    if (kiln_check_broadcasts_to("rotary", positions, &tokens)) return NULL;
    given = *kiln_shape_of(positions);
    positions = kiln_operand_as("rotary", positions, kiln_tensor_device(x), dtype, &given);
    given.dims[given.rank++] = 1;
    return kiln_reshaped(positions, &given);
}

/* [positions..., pairs]: pair i turns by base^(-i / pairs) for each position. */
static kiln_tensor *angles_of(kiln_tensor *positions, int64_t pairs, double base) {
    kiln_shape shape = *kiln_shape_of(positions);
    shape.dims[shape.rank - 1] = pairs;
    kiln_tensor *i = kiln_cast(
        kiln_graph_iota(kiln_tensor_device(positions), kiln_index_type(pairs), &KILN_SHAPE(pairs)),
        kiln_tensor_dtype(positions));
    kiln_tensor *frequencies =
        kiln_map2(KILN_OP_POW, kiln_like(i, base), kiln_map_number(KILN_OP_DIV, i, (double)-pairs));
    return kiln_map2(KILN_OP_MUL, kiln_broadcast(positions, &shape),
                     kiln_broadcast(frequencies, &shape));
}

/* A table of angles, repeated over the shape that has the two members of a pair along `axis`. */
static kiln_tensor *for_both(kiln_tensor *table, const kiln_shape *paired, int axis) {
    if (!table) return NULL;
    kiln_shape shape = *kiln_shape_of(table);
    int last = shape.rank++;
    bool is_last = axis == paired->rank - 1;
    shape.dims[last] = is_last ? 1 : shape.dims[last - 1];
    if (!is_last) shape.dims[last - 1] = 1;
    return kiln_broadcast(kiln_reshaped(table, &shape), paired);
}

static kiln_tensor *rotated(kiln_tensor *x, kiln_tensor *cos, kiln_tensor *sin, bool interleaved) {
    if (!x) return NULL;
    kiln_shape paired = *kiln_shape_of(x);
    int last = paired.rank++, axis = interleaved ? last : last - 1;
    paired.dims[last - 1] = paired.dims[last] = paired.dims[last - 1] / 2;
    paired.dims[axis] = 2;
    kiln_tensor *both = kiln_reshaped(x, &paired);
    kiln_tensor *swapped[] = {kiln_map1(KILN_OP_NEG, kiln_narrowed(both, axis, 1, 1)),
                              kiln_narrowed(both, axis, 0, 1)};
    kiln_tensor *along = kiln_map2(KILN_OP_MUL, both, for_both(cos, &paired, axis));
    kiln_tensor *across =
        kiln_map2(KILN_OP_MUL, kiln_graph_concat(swapped, 2, axis), for_both(sin, &paired, axis));
    return kiln_reshaped(kiln_map2(KILN_OP_ADD, along, across), kiln_shape_of(x));
}

static kiln_status check_pairs(kiln_tensor *const *operands, size_t count) {
    KILN_TRY(kiln_check_tensor("rotary", *operands));
    if (!kiln_common_device("rotary", operands, count)) return kiln_earlier_failure();
    const kiln_shape *shape = kiln_shape_of(*operands);
    if (shape->rank == 0 || shape->dims[shape->rank - 1] % 2)
        return kiln_fail(KILN_E_SHAPE, "rotary: the last axis of %s must have an even size",
                         KILN_SHAPE_CHARS(*operands));
    return kiln_check_rank("rotary", shape->rank + 1);
}

kiln_tensor *kiln_rotary(kiln_tensor *x, kiln_tensor *positions, double base, bool interleaved) {
    if (check_pairs((kiln_tensor *[]){x, positions}, 2)) return NULL;
    if (!(base > 0)) return KILN_REFUSE(KILN_E_ARGUMENT, "rotary: the base must be positive");
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *wide = kiln_layer_input(x);
    if (!wide || !(positions = aligned_positions(wide, positions, kiln_tensor_dtype(wide))))
        return kiln_finish(scope, NULL);
    const kiln_shape *shape = kiln_shape_of(x);
    kiln_tensor *angles = angles_of(positions, shape->dims[shape->rank - 1] / 2, base);
    kiln_tensor *result =
        rotated(wide, kiln_map1(KILN_OP_COS, angles), kiln_map1(KILN_OP_SIN, angles), interleaved);
    return kiln_finish(scope, kiln_cast(result, kiln_layer_type(kiln_tensor_dtype(x))));
}

/* A table with a last axis of the pairs, in the type of x. */
static kiln_tensor *table_for(kiln_tensor *x, kiln_tensor *table) {
    kiln_shape pairs = *kiln_shape_of(x), own = *kiln_shape_of(table);
    pairs.dims[pairs.rank - 1] /= 2;
    if (kiln_check_broadcasts_to("rotary", table, &pairs)) return NULL;
    own.rank = (int)kiln_most(own.rank, 1);
    own.dims[own.rank - 1] = pairs.dims[pairs.rank - 1];
    return kiln_operand_as("rotary", table, kiln_tensor_device(x), kiln_tensor_dtype(x), &own);
}

kiln_tensor *kiln_rotary_with(kiln_tensor *x, kiln_tensor *cos, kiln_tensor *sin,
                              bool interleaved) {
    if (check_pairs((kiln_tensor *[]){x, cos, sin}, 3)) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *wide = kiln_layer_input(x);
    kiln_tensor *result =
        wide ? rotated(wide, table_for(wide, cos), table_for(wide, sin), interleaved) : NULL;
    return kiln_finish(scope, kiln_cast(result, kiln_layer_type(kiln_tensor_dtype(x))));
}
