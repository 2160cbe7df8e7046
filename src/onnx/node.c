/* A node's inputs and attributes, and a few helpers for its tensors. */
#include "onnx/node.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool kiln_onnx_has_input(const onnx_node *node, size_t position) {
    return position < node->input_count && node->step->inputs[position] != ONNX_ABSENT;
}

bool kiln_onnx_wants_output(const onnx_node *node, size_t position) {
    return position < node->output_count && node->step->outputs[position] != ONNX_ABSENT;
}

kiln_tensor *kiln_onnx_constant(const kiln_model *model, int value) {
    const onnx_constant *constant = &model->constants[value];
    if (constant->tensor)
        return kiln_onnx_is_mixed(model) ? kiln_astype(constant->tensor, constant->dtype)
                                         : constant->tensor;
    return kiln_from_data(
        model->host, constant->dtype, *constant->shape, constant->bytes,
        (size_t)kiln_io_extent(constant->shape, kiln_dtype_size(constant->dtype)));
}

static kiln_tensor *as_literal(kiln_tensor *x, kiln_device *device) {
    kiln_dtype dtype = kiln_tensor_dtype(x), wide = dtype >= KILN_F16   ? KILN_F64
                                                    : dtype == KILN_U64 ? KILN_U64
                                                                        : KILN_I64;
    union {
        double real;
        int64_t integer;
    } value;
    if (kiln_read(kiln_astype(x, wide), &value, sizeof value) != KILN_OK) return NULL;
    kiln_tensor *number = wide == KILN_F64   ? kiln_scalar(value.real)
                          : wide == KILN_U64 ? kiln_scalar_uint((uint64_t)value.integer)
                                             : kiln_scalar_int(value.integer);
    return kiln_full_of(device, dtype, kiln_tensor_shape(x), number);
}

kiln_tensor *kiln_onnx_moved(const kiln_model *model, onnx_value value, kiln_device *device) {
    if (kiln_tensor_device(value.tensor) == device) return value.tensor;
    if (kiln_tensor_device(value.tensor) != model->host || value.from_inputs)
        return kiln_to(value.tensor, device);
    kiln_tensor *x = kiln_onnx_promoted(model, value.tensor);
    if (kiln_tensor_size(x) == 1 && !value.from_shapes) return as_literal(x, device);
    size_t count = (size_t)kiln_tensor_size(x) * kiln_dtype_size(kiln_tensor_dtype(x));
    void *bytes = kiln_allocate(count, 1);
    x = bytes && kiln_read(x, bytes, count) == KILN_OK
            ? kiln_from_data(device, kiln_tensor_dtype(x), kiln_tensor_shape(x), bytes, count)
            : NULL;
    free(bytes);
    return x;
}

static onnx_value value_at(onnx_node *node, size_t position) {
    if (!kiln_onnx_has_input(node, position))
        (void)ONNX_FAIL(node, KILN_E_FORMAT, "input %zu is missing", position);
    return node->has_failed ? (onnx_value){0} : node->run->values[node->step->inputs[position]];
}

kiln_tensor *kiln_onnx_input(onnx_node *node, size_t position) {
    onnx_value value = value_at(node, position);
    kiln_tensor *x = value.tensor ? kiln_onnx_moved(node->run->model, value, node->device) : NULL;
    node->has_failed |= !x;
    return x;
}

kiln_tensor *kiln_onnx_input_or(onnx_node *node, size_t position, int64_t number) {
    return kiln_onnx_has_input(node, position) ? kiln_onnx_input(node, position)
                                               : kiln_scalar_int(number);
}

kiln_shape kiln_onnx_input_shape(onnx_node *node, size_t position) {
    return kiln_tensor_shape(value_at(node, position).tensor);
}

int kiln_onnx_read(onnx_node *node, size_t position, kiln_dtype dtype, void *out, size_t most) {
    if (!kiln_onnx_has_input(node, position) || node->has_failed) return 0;
    onnx_value value = value_at(node, position);
    int64_t count = kiln_tensor_size(value.tensor);
    if (!kiln_onnx_reads(node->step->kind, position))
        (void)ONNX_FAIL(node, KILN_E_FORMAT, "it takes no input %zu", position);
    if ((uint64_t)count > most)
        (void)ONNX_FAIL(node, KILN_E_LIMIT, "input %zu has more than %zu values", position, most);
    if (value.from_inputs && kiln_capturing()) {
        *node->run->reads_inputs = true;
        (void)ONNX_FAIL(
            node, KILN_E_ARGUMENT,
            "its result's shape depends on the values of the inputs, so it cannot be captured");
    }
    kiln_tensor *x = value.from_inputs || kiln_capturing()
                         ? value.tensor
                         : kiln_to(value.tensor, node->run->model->host);
    if (!node->has_failed)
        node->has_failed = kiln_read(kiln_astype(x, dtype), out,
                                     (size_t)count * kiln_dtype_size(dtype)) != KILN_OK;
    return node->has_failed ? 0 : (int)count;
}

onnx_list kiln_onnx_input_list(onnx_node *node, size_t position) {
    onnx_list list = {0};
    list.count = kiln_onnx_read(node, position, KILN_I64, list.at, KILN_LENGTH(list.at));
    return list;
}

static const onnx_attribute *attribute(const onnx_node *node, const char *name) {
    return kiln_onnx_find_attribute(node->step->proto, name);
}

onnx_list kiln_onnx_list_or_input(onnx_node *node, const char *name, size_t position) {
    return attribute(node, name) ? kiln_onnx_list(node, name)
                                 : kiln_onnx_input_list(node, position);
}

int64_t kiln_onnx_integer(const onnx_node *node, const char *name, int64_t otherwise) {
    return attribute(node, name) ? attribute(node, name)->i : otherwise;
}

double kiln_onnx_real(const onnx_node *node, const char *name, double otherwise) {
    return attribute(node, name) ? attribute(node, name)->f : otherwise;
}

onnx_list kiln_onnx_list(onnx_node *node, const char *name) {
    const onnx_attribute *found = attribute(node, name);
    onnx_list list = {0};
    if (found && found->n_ints > KILN_LENGTH(list.at))
        (void)ONNX_FAIL(node, KILN_E_LIMIT, "%s is too long", name);
    for (; found && !node->has_failed && (size_t)list.count < found->n_ints; list.count++)
        list.at[list.count] = found->ints[list.count];
    return list;
}

int kiln_onnx_choice(onnx_node *node, const char *name, const char *words) {
    const onnx_attribute *found = attribute(node, name);
    if (!found || !found->s.len) return 0;
    int position = 0;
    for (const char *word = words; *word; position++) {
        size_t length = strcspn(word, " ");
        if (length == found->s.len && memcmp(word, found->s.data, length) == 0) return position;
        word += length + (word[length] == ' ');
    }
    (void)ONNX_FAIL(node, KILN_E_UNAVAILABLE, "%s is '%.*s', and not one of: %s", name,
                    (int)(found->s.len < 100 ? found->s.len : 100), found->s.data, words);
    return 0;
}

int kiln_onnx_axis(onnx_node *node, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank && rank <= KILN_MAX_RANK + 1)
        return (int)(axis < 0 ? axis + rank : axis);
    (void)ONNX_FAIL(node, KILN_E_AXIS, "axis %" PRId64 " is out of range for %d axes", axis, rank);
    return 0;
}

kiln_shape kiln_onnx_shape(onnx_node *node, onnx_list list) {
    if (list.count > KILN_MAX_RANK)
        (void)ONNX_FAIL(node, KILN_E_LIMIT, "a tensor may have %d axes", KILN_MAX_RANK);
    kiln_shape shape = {node->has_failed ? 0 : list.count};
    memcpy(shape.dims, list.at, sizeof shape.dims);
    return shape;
}

kiln_axes kiln_onnx_axes(onnx_node *node, onnx_list list, int rank) {
    kiln_axes axes = {kiln_onnx_shape(node, list).rank};
    for (int i = 0; i < axes.count; i++) axes.axes[i] = kiln_onnx_axis(node, list.at[i], rank);
    return axes;
}

kiln_axes kiln_onnx_axis_range(int first, int end) {
    kiln_axes axes = {0};
    for (; first + axes.count < end; axes.count++) axes.axes[axes.count] = first + axes.count;
    return axes;
}

int64_t kiln_onnx_product(const kiln_shape *shape, int first, int end) {
    int64_t product = 1;
    for (int i = first; i < end; i++) product *= shape->dims[i];
    return product;
}

kiln_tensor *kiln_onnx_widened(kiln_tensor *x) {
    return kiln_tensor_dtype(x) == KILN_F16 || kiln_tensor_dtype(x) == KILN_BF16
               ? kiln_astype(x, KILN_F32)
               : x;
}

kiln_tensor *kiln_onnx_unsqueezed(kiln_tensor *x, int before, int after) {
    for (int i = 0; i < before + after; i++) x = kiln_unsqueeze(x, i < before ? 0 : -1);
    return x;
}

kiln_tensor *kiln_onnx_split_axis(kiln_tensor *x, int axis, int64_t groups) {
    if (!(x = kiln_unsqueeze(x, axis))) return NULL;
    kiln_shape shape = kiln_tensor_shape(x);
    int64_t size = axis + 1 < shape.rank ? shape.dims[axis + 1] : 1;
    if (groups < 1 || size % groups || axis + 1 == shape.rank) {
        kiln_fail(KILN_E_SHAPE,
                  "cannot split axis %d, of size %" PRId64 ", into %" PRId64 " groups", axis, size,
                  groups);
        return NULL;
    }
    shape.dims[axis] = groups, shape.dims[axis + 1] = size / groups;
    return kiln_reshape(x, shape);
}

kiln_tensor *kiln_onnx_merge_axes(kiln_tensor *x, int axis) {
    kiln_shape shape = kiln_tensor_shape(x);
    shape.dims[axis + 1] *= shape.dims[axis], shape.dims[axis] = 1;
    return kiln_squeeze(kiln_reshape(x, shape), KILN_AXES(axis));
}

kiln_tensor *kiln_onnx_iota(const onnx_node *node, int64_t count, int axis, int rank) {
    return node->has_failed
               ? NULL
               : kiln_onnx_unsqueezed(kiln_arange_int(node->device, KILN_I64, 0, count, 1), axis,
                                      rank - 1 - axis);
}

kiln_tensor *kiln_onnx_padded(kiln_tensor *x, int axis, int64_t before, int64_t after,
                              kiln_tensor *fill) {
    kiln_shape widths[2] = {{kiln_tensor_shape(x).rank}, {kiln_tensor_shape(x).rank}};
    widths[0].dims[axis] = before > 0 ? before : 0;
    widths[1].dims[axis] = after > 0 ? after : 0;
    x = kiln_pad(x, widths[0], widths[1], fill);
    return before >= 0 && after >= 0
               ? x
               : kiln_slice(x, axis, before < 0 ? -(before + 1) + (before > INT64_MIN) : 0,
                            after < 0 ? after : KILN_OPEN, 1);
}

kiln_tensor *kiln_onnx_type_limit(kiln_dtype dtype, bool is_highest) {
    if (dtype >= KILN_F16) return kiln_scalar(is_highest ? INFINITY : -INFINITY);
    if (dtype <= KILN_BOOL) return kiln_scalar_bool(is_highest);
    uint64_t highest = UINT64_MAX >> (64 - 8 * kiln_dtype_size(dtype) + (dtype <= KILN_I64));
    return is_highest ? kiln_scalar_uint(highest)
                      : kiln_scalar_int(dtype <= KILN_I64 ? -(int64_t)highest - 1 : 0);
}
