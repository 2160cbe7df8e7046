/* Sequences and optionals. These only keep lists of tensors, and compute nothing. */
#include "onnx/node.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LONGEST_SPLIT = 1 << 24 };

static const onnx_sequence *sequence_of(onnx_node *node) {
    if (!node->inputs[0].sequence) (void)ONNX_FAIL(node, KILN_E_TYPE, "input 0 is not a sequence");
    return node->inputs[0].sequence;
}

/* Takes over the sequence, whose items are borrowed so far. Passes NULL on. */
static kiln_status give(const onnx_node *node, onnx_sequence *sequence) {
    if (!sequence) return kiln_earlier_failure();
    bool are_tensors = true;
    for (size_t i = 0; i < sequence->count; i++)
        are_tensors &= kiln_retain(sequence->items[i].tensor) != NULL;
    kiln_onnx_set(node->run, node->step->outputs[0], (onnx_value){.sequence = sequence});
    if (node->has_failed) return kiln_earlier_failure();
    return are_tensors ? KILN_OK : kiln_fail(KILN_E_TYPE, "a sequence can hold only tensors");
}

/* A position from 0 to `last`, which is also the default. Negative ones count from `count`. */
static size_t position_of(onnx_node *node, size_t input, size_t count, int64_t last) {
    int64_t given = kiln_onnx_read_integer(node, input, last),
            at = given < 0 ? given + (int64_t)count : given;
    if (at < 0 || at > last)
        (void)ONNX_FAIL(node, KILN_E_INDEX, "position %" PRId64 " is out of range for %zu items",
                        given, count);
    return (size_t)at;
}

static kiln_status construct(onnx_node *node) {
    onnx_sequence *made = kiln_onnx_new_sequence(node->input_count);
    for (size_t i = 0; made && i < node->input_count; i++) made->items[i] = node->inputs[i];
    return give(node, made);
}

static kiln_status insert(onnx_node *node) {
    const onnx_sequence *old = sequence_of(node);
    size_t at = old ? position_of(node, 2, old->count, (int64_t)old->count) : 0;
    onnx_sequence *made = old && !node->has_failed ? kiln_onnx_new_sequence(old->count + 1) : NULL;
    for (size_t i = 0; made && i < made->count; i++)
        made->items[i] = i == at ? node->inputs[1] : old->items[i - (i > at)];
    return give(node, made);
}

static kiln_status erase(onnx_node *node) {
    const onnx_sequence *old = sequence_of(node);
    size_t at = old ? position_of(node, 1, old->count, (int64_t)old->count - 1) : 0;
    onnx_sequence *made = old && !node->has_failed ? kiln_onnx_new_sequence(old->count - 1) : NULL;
    for (size_t i = 0; made && i < made->count; i++) made->items[i] = old->items[i + (i >= at)];
    return give(node, made);
}

static kiln_status item_at(onnx_node *node) {
    const onnx_sequence *all = sequence_of(node);
    size_t at = all ? position_of(node, 1, all->count, (int64_t)all->count - 1) : 0;
    if (!all || node->has_failed) return kiln_earlier_failure();
    onnx_value item = all->items[at];
    item.from_shapes |= node->inputs[1].from_shapes;
    kiln_onnx_set_output(node, 0, item);
    return KILN_OK;
}

static kiln_status give_number(const onnx_node *node, kiln_dtype dtype, int64_t number) {
    kiln_tensor *x =
        kiln_full_of(node->run->model->host, dtype, KILN_SCALAR_SHAPE, kiln_scalar_int(number));
    kiln_onnx_set_output(node, 0, (onnx_value){x, .from_shapes = true});
    return x ? KILN_OK : kiln_earlier_failure();
}

static kiln_status length(onnx_node *node) {
    const onnx_sequence *all = sequence_of(node);
    return all ? give_number(node, KILN_I64, (int64_t)all->count) : kiln_earlier_failure();
}

/* With a list of `sizes`, or else in parts of `each`, of which the last may be shorter. */
static onnx_sequence *parts_of(onnx_node *node, int axis, const int64_t *sizes, int64_t each) {
    kiln_tensor *x = node->inputs[0].tensor;
    int64_t whole = kiln_tensor_shape(x).dims[axis], start = 0,
            count = sizes ? kiln_tensor_size(node->inputs[1].tensor) : kiln_divide_up(whole, each);
    if (count > LONGEST_SPLIT)
        (void)ONNX_FAIL(node, KILN_E_LIMIT, "it may give at most %d parts", LONGEST_SPLIT);
    onnx_sequence *made = node->has_failed ? NULL : kiln_onnx_new_sequence((size_t)count);
    bool drops_axis = !kiln_onnx_has_input(node, 1) && !kiln_onnx_integer(node, "keepdims", 1);
    for (int64_t i = 0; made && i < count && !node->has_failed; i++) {
        int64_t size = sizes ? sizes[i] : kiln_least(each, whole - start);
        if (size < 0 || size > whole - start) size = whole + 1 - start, count = 0;
        made->items[i] = node->inputs[0];
        made->items[i].from_shapes = true;
        made->items[i].tensor =
            drops_axis ? kiln_onnx_select(x, axis, i) : kiln_slice(x, axis, start, start + size, 1);
        node->has_failed |= !made->items[i].tensor;
        start += size;
    }
    if (made && start != whole)
        (void)ONNX_FAIL(node, KILN_E_SHAPE, "its parts do not add up to %" PRId64, whole);
    return made;
}

static kiln_status split(onnx_node *node) {
    int axis = kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", 0),
                              kiln_onnx_input_shape(node, 0).rank);
    bool is_listed = kiln_onnx_has_input(node, 1) && kiln_onnx_input_shape(node, 1).rank;
    int64_t *sizes = is_listed ? kiln_onnx_read_all(node, 1, KILN_I64) : NULL,
            each = is_listed ? 1 : kiln_onnx_read_integer(node, 1, 1);
    if (each < 1) (void)ONNX_FAIL(node, KILN_E_SHAPE, "the size of its parts must be positive");
    kiln_status status = give(node, node->has_failed ? NULL : parts_of(node, axis, sizes, each));
    free(sizes);
    return status;
}

static kiln_status concatenate(onnx_node *node) {
    const onnx_sequence *all = sequence_of(node);
    if (!all) return kiln_earlier_failure();
    if (!all->count) return kiln_fail(KILN_E_SHAPE, "the sequence is empty");
    bool stacks = kiln_onnx_integer(node, "new_axis", 0);
    int axis = kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", 0),
                              kiln_tensor_shape(all->items->tensor).rank + stacks);
    kiln_tensor **parts =
        node->has_failed ? NULL : kiln_allocate(all->count, sizeof(kiln_tensor *));
    if (!parts) return kiln_earlier_failure();
    onnx_value y = {.from_shapes = true, .narrow = all->items->narrow};
    for (size_t i = 0; i < all->count; i++) {
        parts[i] = kiln_onnx_moved(node->run->model, all->items[i], node->device);
        y.from_inputs |= all->items[i].from_inputs;
    }
    y.tensor = (stacks ? kiln_stack : kiln_concat)(parts, all->count, axis);
    free((void *)parts);
    kiln_onnx_set_output(node, 0, y);
    return y.tensor ? KILN_OK : kiln_earlier_failure();
}

static bool has_element(const onnx_node *node) {
    return node->input_count && (node->inputs[0].tensor || node->inputs[0].sequence);
}

static kiln_status optional(onnx_node *node) {
    kiln_onnx_set_output(node, 0, node->input_count ? node->inputs[0] : (onnx_value){0});
    return KILN_OK;
}

static kiln_status get_element(onnx_node *node) {
    return has_element(node) ? optional(node) : kiln_fail(KILN_E_ARGUMENT, "the optional is empty");
}

static kiln_status tell_element(onnx_node *node) {
    return give_number(node, KILN_BOOL, has_element(node));
}

/* clang-format off */
const onnx_operator kiln_onnx_sequences[] = {
    {"ConcatFromSequence", 11, 1, .run = concatenate},
    {"Optional", 15, 0, .run = optional, .traits = ONNX_BOXES},
    {"OptionalGetElement", 15, 1, .run = get_element, .traits = ONNX_BOXES},
    {"OptionalHasElement", 15, 0, .run = tell_element, .measures = ONNX_INPUT(0)},
    {"SequenceAt", 11, 2, .run = item_at, .reads = ONNX_INPUT(1)},
    {"SequenceConstruct", 11, 1, .run = construct, .traits = ONNX_BOXES | ONNX_SINKS},
    {"SequenceEmpty", 11, 0, .run = construct, .traits = ONNX_BOXES},
    {"SequenceErase", 11, 1, .run = erase, .reads = ONNX_INPUT(1), .traits = ONNX_BOXES},
    {"SequenceInsert", 11, 2, .run = insert, .reads = ONNX_INPUT(2), .traits = ONNX_BOXES},
    {"SequenceLength", 11, 1, .run = length, .measures = ONNX_INPUT(0)},
    {"SplitToSequence", 11, 1, .run = split, .reads = ONNX_INPUT(1),
     .traits = ONNX_BOXES | ONNX_SINKS},
    {0},
};
/* clang-format on */
