/* A node's inputs and attributes, and a few helpers for its tensors. */
#include "onnx/node.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

kiln_tensor *kiln_onnx_required(onnx_node *node, kiln_tensor *x) {
    node->has_failed |= !x;
    return x;
}

kiln_tensor *kiln_onnx_own(onnx_node *node) {
    onnx_value own = {0};
    if (node->step->own != ONNX_ABSENT)
        node->has_failed |= kiln_onnx_get(node->run, node->step->own, &own) != KILN_OK;
    return own.tensor;
}

bool kiln_onnx_has_input(const onnx_node *node, size_t position) {
    return position < node->input_count &&
           (node->inputs[position].tensor || node->inputs[position].sequence);
}

bool kiln_onnx_wants_output(const onnx_node *node, size_t position) {
    return position < node->output_count && node->step->outputs[position] != ONNX_ABSENT;
}

static onnx_value value_at(onnx_node *node, size_t position) {
    if (!kiln_onnx_has_input(node, position))
        (void)ONNX_FAIL(node, KILN_E_FORMAT, "input %zu is missing", position);
    return node->has_failed ? (onnx_value){0} : node->inputs[position];
}

kiln_tensor *kiln_onnx_input(onnx_node *node, size_t position) {
    onnx_value value = value_at(node, position);
    kiln_tensor *x =
        node->has_failed ? NULL : kiln_onnx_moved(node->run->model, value, node->device);
    node->has_failed |= !x;
    return x;
}

kiln_tensor *kiln_onnx_input_or(onnx_node *node, size_t position, int64_t number) {
    return kiln_onnx_has_input(node, position) ? kiln_onnx_input(node, position)
                                               : kiln_scalar_int(number);
}

kiln_tensor *kiln_onnx_wide_input(onnx_node *node, size_t position) {
    return kiln_onnx_widened(kiln_onnx_input(node, position));
}

kiln_dtype kiln_onnx_input_dtype(const onnx_node *node, size_t position) {
    const kiln_model *model = node->run->model;
    kiln_dtype dtype =
        position < node->input_count ? kiln_tensor_dtype(node->inputs[position].tensor) : KILN_AUTO;
    return dtype == KILN_F32 && model->floats == KILN_F64 && node->device != model->host ? KILN_F64
                                                                                         : dtype;
}

kiln_tensor *kiln_onnx_like_input(const onnx_node *node, size_t position, kiln_tensor *y) {
    return y && !node->has_failed ? kiln_astype(y, kiln_onnx_input_dtype(node, position)) : NULL;
}

/* An input that must be a tensor, where it is. */
static kiln_tensor *tensor_at(onnx_node *node, size_t position) {
    onnx_value value = value_at(node, position);
    return value.tensor || node->has_failed ? value.tensor : kiln_onnx_input(node, position);
}

kiln_shape kiln_onnx_input_shape(onnx_node *node, size_t position) {
    return kiln_tensor_shape(tensor_at(node, position));
}

kiln_shape kiln_onnx_ranked(onnx_node *node, size_t position, int rank) {
    kiln_shape shape = kiln_onnx_input_shape(node, position);
    if (shape.rank != rank)
        (void)ONNX_FAIL(node, KILN_E_SHAPE, "input %zu needs %d axes, and has the shape %s",
                        position, rank, kiln_shape_text(&shape).chars);
    return node->has_failed ? (kiln_shape){rank} : shape;
}

bool kiln_onnx_is_known(const onnx_node *node, size_t position) {
    return position < node->input_count &&
           kiln_tensor_device(node->inputs[position].tensor) == node->run->model->host;
}

void kiln_onnx_set_output(const onnx_node *node, size_t position, onnx_value value) {
    if (position < node->output_count)
        kiln_onnx_set(node->run, node->step->outputs[position], kiln_onnx_retain(value));
}

/* Python's check takes its interpreter's lock. */
kiln_status kiln_onnx_check_interrupt(onnx_run *run) {
    const double seconds_between = 0.02;
    double now = kiln_seconds();
    if (now < run->next_check) return KILN_OK;
    bool is_first = !run->next_check;
    run->next_check = now + seconds_between;
    return is_first ? KILN_OK : kiln_check_interrupt();
}

/* The input on the host, where converting a small one compiles nothing. */
static kiln_tensor *readable(onnx_node *node, size_t position, kiln_dtype dtype) {
    enum { MOST_CONVERTED = 1 << 16 };
    kiln_tensor *x = tensor_at(node, position);
    if (x && !kiln_onnx_is_known(node, position)) {
        if (!kiln_onnx_has_bit(node->step->kind->reads, position))
            return ONNX_FAIL(node, KILN_E_FORMAT, "it takes no input %zu", position);
        if (node->inputs[position].from_inputs && kiln_capturing())
            return ONNX_FAIL(
                node, KILN_E_ARGUMENT,
                "its result's shape depends on the values of the inputs, so it cannot be captured");
        x = kiln_onnx_copied(kiln_tensor_size(x) > MOST_CONVERTED ? kiln_astype(x, dtype) : x,
                             node->run->model->host);
    }
    return kiln_tensor_dtype(x) == dtype ? x : kiln_astype(x, dtype);
}

int kiln_onnx_read(onnx_node *node, size_t position, kiln_dtype dtype, void *out, size_t most) {
    if (!kiln_onnx_has_input(node, position)) return 0;
    int64_t count = kiln_tensor_size(tensor_at(node, position));
    if ((uint64_t)count > most)
        (void)ONNX_FAIL(node, KILN_E_LIMIT, "input %zu has more than %zu values", position, most);
    if (node->has_failed || kiln_read(readable(node, position, dtype), out,
                                      (size_t)count * kiln_dtype_size(dtype)) != KILN_OK)
        node->has_failed = true;
    return node->has_failed ? 0 : (int)count;
}

void *kiln_onnx_read_all(onnx_node *node, size_t position, kiln_dtype dtype) {
    void *elements = kiln_onnx_elements(readable(node, position, dtype));
    node->has_failed |= !elements;
    return elements;
}

int64_t kiln_onnx_read_integer(onnx_node *node, size_t position, int64_t otherwise) {
    kiln_onnx_read(node, position, KILN_I64, &otherwise, 1);
    return otherwise;
}

double kiln_onnx_read_real(onnx_node *node, size_t position, double otherwise) {
    kiln_onnx_read(node, position, KILN_F64, &otherwise, 1);
    return otherwise;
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

int64_t kiln_onnx_bounded(onnx_node *node, const char *name, int64_t otherwise, int64_t low,
                          int64_t high) {
    int64_t value = kiln_onnx_integer(node, name, otherwise);
    if (value < low || value > high)
        (void)ONNX_FAIL(node, KILN_E_FORMAT, "%s must be from %" PRId64 " to %" PRId64, name, low,
                        high);
    return node->has_failed ? low : value;
}

bool kiln_onnx_has_attribute(const onnx_node *node, const char *name) {
    return attribute(node, name);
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

void kiln_onnx_refuse_inputs(onnx_node *node, size_t first, size_t end) {
    for (size_t i = first; i < end; i++)
        if (kiln_onnx_has_input(node, i))
            (void)ONNX_FAIL(node, KILN_E_UNAVAILABLE, "its input %zu is not supported", i);
}

void kiln_onnx_refuse_attribute(onnx_node *node, const char *name) {
    if (kiln_onnx_integer(node, name, 0))
        (void)ONNX_FAIL(node, KILN_E_UNAVAILABLE, "%s is not supported", name);
}

int kiln_onnx_find_word(ProtobufCBinaryData text, const char *words) {
    int position = 0;
    for (const char *word = words; *word; position++) {
        size_t length = strcspn(word, " ");
        if (length == text.len && strncasecmp(word, (const char *)text.data, length) == 0)
            return position;
        word += length + (word[length] == ' ');
    }
    return -1;
}

int kiln_onnx_choice(onnx_node *node, const char *name, const char *words) {
    const onnx_attribute *found = attribute(node, name);
    int position = found && found->s.len ? kiln_onnx_find_word(found->s, words) : 0;
    if (position >= 0) return position;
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
    kiln_dtype dtype = kiln_tensor_dtype(x);
    return dtype >= KILN_F16 && kiln_dtype_size(dtype) < sizeof(float) ? kiln_astype(x, KILN_F32)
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

kiln_tensor *kiln_onnx_select(kiln_tensor *x, int axis, int64_t at) {
    return kiln_squeeze(kiln_slice(x, axis, at, at == -1 ? KILN_OPEN : at + 1, 1), KILN_AXES(axis));
}

kiln_tensor *kiln_onnx_chunk(kiln_tensor *x, int64_t at, int64_t count) {
    kiln_shape shape = kiln_tensor_shape(x);
    int64_t size = shape.rank ? shape.dims[shape.rank - 1] / count : 0;
    return kiln_slice(x, -1, at * size, (at + 1) * size, 1);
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
