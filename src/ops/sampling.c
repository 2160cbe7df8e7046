/* Drawing positions at random. */
#include <kiln/creation.h>
#include <kiln/reductions.h>

#include "graph/random.h"
#include "ops/creation.h"
#include "ops/scan.h"
#include "ops/sorting.h"

#include <inttypes.h>
#include <math.h>

/* Keys of 64 bits, since ties among fewer would leave a long permutation partly in order. */
/* Keys sort faster with their positions in their low bits, if that leaves them 40 random ones. */
static kiln_tensor *order_of(kiln_tensor *keys, int64_t count) {
    enum { MOST_PACKED = 1 << 24 };
    if (!keys || count > MOST_PACKED)
        return kiln_graph_sort(keys, (kiln_sort_options){count, .gives_positions = true});
    int64_t low = kiln_power_of_two_above(count) - 1;
    keys = kiln_map2(KILN_OP_OR, kiln_map_int(KILN_OP_AND, kiln_cast(keys, KILN_I64), ~low),
                     kiln_cast(kiln_counted(keys, 0), KILN_I64));
    return kiln_map_int(KILN_OP_AND, kiln_graph_sort(keys, (kiln_sort_options){count}), low);
}

kiln_tensor *kiln_randperm(kiln_device *device, int64_t count) {
    if (kiln_check_new_tensor("randperm", device, &(kiln_dtype){KILN_I64}, KILN_I64,
                              &KILN_SHAPE(count)))
        return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *keys = kiln_graph_random(device, KILN_U64, &KILN_SHAPE(count), kiln_random_draw());
    if (kiln_check_sortable("randperm", keys, &(int){0})) keys = NULL;
    return kiln_finish(scope, order_of(keys, count));
}

/* In (0, 1), with 31 random bits near 0, where the far tail of the noise comes from. */
static kiln_tensor *open_uniform(const kiln_tensor *like) {
    if (!like) return NULL;
    kiln_tensor *bits = kiln_graph_random(kiln_tensor_device(like), KILN_U32, kiln_shape_of(like),
                                          kiln_random_draw());
    kiln_tensor *whole =
        kiln_cast(kiln_cast(kiln_map_int(KILN_OP_SHR, bits, 1), KILN_I32), kiln_tensor_dtype(like));
    return kiln_map_number(
        KILN_OP_MIN,
        kiln_map_number(KILN_OP_MUL, kiln_map_number(KILN_OP_ADD, whole, 0.5), 0x1p-31),
        1 - 0x1p-24);
}

/* The Gumbel-max trick: with this noise, the largest logits are a sample without replacement. */
static kiln_tensor *with_gumbel_noise(kiln_tensor *logits) {
    kiln_tensor *waits = kiln_map1(
        KILN_OP_NEG, kiln_map1(KILN_OP_LOG1P, kiln_map1(KILN_OP_NEG, open_uniform(logits))));
    return kiln_map2(KILN_OP_SUB, logits, kiln_map1(KILN_OP_LOG, waits));
}

static kiln_tensor *as_floats(kiln_tensor *x) {
    return kiln_cast(x, kiln_tensor_dtype(x) == KILN_F64 ? KILN_F64 : KILN_F32);
}

kiln_tensor *kiln_categorical(kiln_tensor *logits, int axis) {
    if (kiln_check_axis("categorical", logits, &axis)) return NULL;
    if (!kiln_shape_of(logits)->dims[axis])
        return KILN_REFUSE(KILN_E_SHAPE, "categorical: axis %d of %s is empty", axis,
                           KILN_SHAPE_CHARS(logits));
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope,
                       kiln_argmax(with_gumbel_noise(as_floats(logits)), KILN_AXES(axis), false));
}

/* Searches the running sums. They are of integers, which never decrease by rounding, so a weight of
 * 0 is never drawn. */
static kiln_tensor *draw_with_replacement(kiln_tensor *weights, int64_t count) {
    if (!weights) return NULL;
    kiln_shape shape = *kiln_shape_of(weights);
    int last = shape.rank - 1;
    int64_t length = shape.dims[last];
    kiln_tensor *scaled =
        kiln_map2(KILN_OP_DIV, weights,
                  kiln_broadcast(kiln_reduce(KILN_OP_MAX, weights, 1u << last), &shape));
    scaled = kiln_map_number(KILN_OP_MUL, scaled, 0x1p52 / (double)kiln_power_of_two_above(length));
    kiln_tensor *sums = kiln_running(KILN_OP_ADD, kiln_cast(scaled, KILN_I64), last);
    shape.dims[last] = count;
    kiln_tensor *total =
        kiln_cast(kiln_broadcast(kiln_narrowed(sums, last, length - 1, 1), &shape), KILN_U64);
    kiln_tensor *bits =
        kiln_graph_random(kiln_tensor_device(weights), KILN_U64, &shape, kiln_random_draw());
    return kiln_cast(
        kiln_search(sums, kiln_cast(kiln_map2(KILN_OP_REM, bits, total), KILN_I64), true),
        KILN_I64);
}

static kiln_status check_distributions(kiln_tensor *weights, int64_t needed) {
    if (!weights) return kiln_earlier_failure();
    uint32_t last = 1u << (kiln_shape_of(weights)->rank - 1);
    kiln_tensor *zero = kiln_like(weights, 0);
    kiln_tensor *is_valid = kiln_map2(KILN_OP_AND, kiln_map2(KILN_OP_LE, zero, weights),
                                      kiln_map_number(KILN_OP_LT, weights, INFINITY));
    kiln_tensor *positive =
        kiln_reduce(KILN_OP_ADD, kiln_cast(kiln_map2(KILN_OP_LT, zero, weights), KILN_I32), last);
    return kiln_require(
        kiln_map2(
            KILN_OP_AND,
            kiln_cast(kiln_reduce(KILN_OP_MIN, kiln_cast(is_valid, KILN_I32), last), KILN_BOOL),
            kiln_map2(KILN_OP_LE, kiln_like_int(positive, needed), positive)),
        "multinomial: the weights must be finite and not negative, with enough of them above 0");
}

kiln_tensor *kiln_multinomial(kiln_tensor *weights, int64_t count, bool replacement) {
    int axis = -1;
    if (kiln_check_sortable("multinomial", weights, &axis)) return NULL;
    int64_t needed = replacement ? 1 : count;
    if (count < 0 || count > KILN_MAX_ELEMENTS || kiln_shape_of(weights)->dims[axis] < needed)
        return KILN_REFUSE(KILN_E_ARGUMENT,
                           "multinomial: cannot draw %" PRId64 " from weights of shape %s%s", count,
                           KILN_SHAPE_CHARS(weights), replacement ? "" : " without replacement");
    kiln_scope scope = kiln_scope_open();
    weights = as_floats(weights);
    if (check_distributions(weights, needed)) return kiln_finish(scope, NULL);
    if (replacement || count == 1) return kiln_finish(scope, draw_with_replacement(weights, count));
    return kiln_finish(scope, kiln_select_first(with_gumbel_noise(kiln_map1(KILN_OP_LOG, weights)),
                                                count, true, NULL));
}
