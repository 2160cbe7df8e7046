/* The values of a run: who holds them, and moving them between the host and the device. */
#include "onnx/run.h"

#include <stdlib.h>

onnx_value kiln_onnx_retain(onnx_value value) {
    kiln_retain(value.tensor);
    if (value.sequence) value.sequence->references++;
    return value;
}

/* The items of a sequence are tensors. */
void kiln_onnx_release(onnx_value value) {
    kiln_release(value.tensor);
    if (!value.sequence || --value.sequence->references) return;
    for (size_t i = 0; i < value.sequence->count; i++)
        kiln_release(value.sequence->items[i].tensor);
    free(value.sequence);
}

void kiln_onnx_release_all(onnx_value *values, size_t count) {
    for (size_t i = 0; i < count && values; i++) kiln_onnx_release(values[i]);
    free(values);
}

onnx_sequence *kiln_onnx_new_sequence(size_t count) {
    onnx_sequence *sequence = kiln_allocate(count + 1, sizeof(onnx_value));
    _Static_assert(sizeof(onnx_sequence) <= sizeof(onnx_value), "the header takes one item's room");
    if (sequence) sequence->references = 1, sequence->count = count;
    return sequence;
}

void kiln_onnx_set(onnx_run *run, int number, onnx_value value) {
    if (number == ONNX_ABSENT) {
        kiln_onnx_release(value);
        return;
    }
    kiln_onnx_release(run->values[number]);
    run->values[number] = value;
    if (!run->on_host) return;
    kiln_release(run->on_host[number]);
    run->on_host[number] = NULL;
}

/* A weight gets a second name, so that a capture which is passed that does not take it for the
 * weight itself. */
kiln_status kiln_onnx_get(const onnx_run *run, int number, onnx_value *value) {
    const kiln_model *model = run->model;
    const onnx_constant *constant = &model->values[number].constant;
    *value = run->values[number];
    if (value->tensor || !constant->shape) return KILN_OK;
    *value = (onnx_value){.is_zero = constant->is_zero, .narrow = constant->narrow};
    if (!constant->tensor)
        value->tensor = kiln_from_data(model->host, constant->dtype, *constant->shape,
                                       constant->bytes, kiln_onnx_bytes(constant));
    else if (kiln_onnx_is_mixed(model) && kiln_tensor_dtype(constant->tensor) != constant->dtype)
        value->tensor = kiln_astype(constant->tensor, constant->dtype);
    else
        value->tensor = kiln_copy(constant->tensor);
    return value->tensor ? KILN_OK : kiln_earlier_failure();
}

static size_t bytes_of(const kiln_tensor *x) {
    return (size_t)kiln_tensor_size(x) * kiln_dtype_size(kiln_tensor_dtype(x));
}

void *kiln_onnx_elements(kiln_tensor *x) {
    void *elements = x ? kiln_allocate(bytes_of(x), 1) : NULL;
    if (!elements || kiln_read(x, elements, bytes_of(x)) == KILN_OK) return elements;
    free(elements);
    return NULL;
}

kiln_tensor *kiln_onnx_copied(kiln_tensor *x, kiln_device *device) {
    void *elements = kiln_onnx_elements(x);
    x = elements ? kiln_from_data(device, kiln_tensor_dtype(x), kiln_tensor_shape(x), elements,
                                  bytes_of(x))
                 : NULL;
    free(elements);
    return x;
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
    if (!value.tensor) {
        kiln_fail(KILN_E_TYPE, "expected a tensor, not %s",
                  value.sequence ? "a sequence" : "an empty optional");
        return NULL;
    }
    if (kiln_tensor_device(value.tensor) == device) return value.tensor;
    if (kiln_tensor_device(value.tensor) != model->host) return kiln_to(value.tensor, device);
    kiln_tensor *x = kiln_onnx_promoted(model, value.tensor);
    return kiln_tensor_size(x) == 1 && !value.from_shapes ? as_literal(x, device)
                                                          : kiln_onnx_copied(x, device);
}
