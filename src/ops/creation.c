/* Tensors from data, constants and ranges. */
#include "ops/creation.h"

#include "execute/guards.h"
#include "sharding/shards.h"

#include <math.h>

kiln_status kiln_check_new_tensor(const char *operation, const kiln_device *device,
                                  kiln_dtype *dtype, kiln_dtype usual, const kiln_shape *shape) {
    if (!device) return kiln_earlier_failure();
    if (*dtype == KILN_AUTO) *dtype = usual;
    KILN_TRY(kiln_check_dtype(operation, *dtype));
    return kiln_shape_check(operation, shape);
}

/* C lets a bool in memory be any byte, but kernels rely on 0 and 1. */
static bool has_stray_bools(const unsigned char *bytes, size_t count) {
    unsigned char seen = 0;
    for (size_t i = 0; i < count; i++) seen |= bytes[i];
    return seen > 1;
}

kiln_tensor *kiln_unwritten(kiln_device *device, kiln_dtype dtype, kiln_shape shape) {
    if (kiln_check_new_tensor("unwritten", device, &dtype, KILN_F32, &shape)) return NULL;
    size_t bytes = (size_t)kiln_shape_size(&shape) * kiln_dtype_size(dtype);
    if (bytes == 0 || device->mesh || dtype == KILN_BOOL) return kiln_zeros(device, dtype, shape);
    kiln_buffer *buffer = kiln_buffer_create_sparse(device, bytes);
    if (!buffer) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *tensor = kiln_graph_buffer(buffer, dtype, &shape);
    kiln_buffer_release(buffer);
    return kiln_finish(scope, tensor);
}

kiln_tensor *kiln_from_data(kiln_device *device, kiln_dtype dtype, kiln_shape shape,
                            const void *data, size_t bytes) {
    if (kiln_check_new_tensor("from_data", device, &dtype, KILN_F32, &shape)) return NULL;
    size_t needed = (size_t)kiln_shape_size(&shape) * kiln_dtype_size(dtype);
    if (bytes != needed)
        return KILN_REFUSE(KILN_E_SHAPE, "from_data: %s of %s takes %zu bytes, not %zu",
                           kiln_shape_text(&shape).chars, kiln_dtype_name(dtype), needed, bytes);
    if (bytes == 0) return kiln_graph_constant(device, dtype, &shape, 0);
    if (!data) return KILN_REFUSE(KILN_E_ARGUMENT, "from_data: the data is NULL");
    if (device->mesh) {
        kiln_scope scope = kiln_scope_open();
        return kiln_finish(
            scope,
            kiln_replicate(kiln_from_data(device->mesh->home, dtype, shape, data, bytes), device));
    }
    kiln_buffer *buffer = kiln_buffer_create(device, bytes);
    if (!buffer) return NULL;
    kiln_dtype stored = dtype == KILN_BOOL && has_stray_bools(data, bytes) ? KILN_U8 : dtype;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *tensor = NULL;
    if (kiln_buffer_write(buffer, 0, data, bytes) == KILN_OK)
        tensor = kiln_cast(kiln_graph_buffer(buffer, stored, &shape), dtype);
    kiln_buffer_release(buffer);
    /* These may be indices, and checking them later would wait for the device. */
    size_t count = bytes / kiln_dtype_size(dtype);
    if (tensor && (dtype == KILN_I32 || dtype == KILN_I64) && !device->driver->host_memory &&
        count <= 1 << 20)
        kiln_remember_range(tensor->node, kiln_range_of_data(dtype, data, count));
    return kiln_finish(scope, tensor);
}

static kiln_status copy_chunks(kiln_buffer *buffer, kiln_byte_source source, void *context) {
    enum { CHUNK_BYTES = 8 << 20 };
    for (size_t done = 0; done < buffer->bytes; done += CHUNK_BYTES) {
        size_t bytes = (size_t)kiln_least(CHUNK_BYTES, (int64_t)(buffer->bytes - done));
        KILN_TRY(kiln_check_interrupt());
        const void *chunk = source(context, done, bytes);
        KILN_TRY(chunk ? kiln_buffer_write(buffer, done, chunk, bytes) : kiln_earlier_failure());
    }
    return KILN_OK;
}

kiln_tensor *kiln_from_chunks(kiln_device *device, kiln_dtype dtype, const kiln_shape *shape,
                              kiln_byte_source source, void *context) {
    if (kiln_check_new_tensor("from_source", device, &dtype, KILN_F32, shape)) return NULL;
    size_t bytes = (size_t)kiln_shape_size(shape) * kiln_dtype_size(dtype);
    if (bytes == 0) return kiln_graph_constant(device, dtype, shape, 0);
    kiln_buffer *buffer = kiln_buffer_create(device->mesh ? device->mesh->home : device, bytes);
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *tensor = NULL;
    if (buffer && copy_chunks(buffer, source, context) == KILN_OK)
        tensor = kiln_graph_buffer(buffer, dtype == KILN_BOOL ? KILN_U8 : dtype, shape);
    kiln_buffer_release(buffer);
    return kiln_finish(scope, kiln_graph_to(kiln_cast(tensor, dtype), device));
}

static kiln_tensor *scalar(kiln_dtype dtype, kiln_bits bits) {
    static const kiln_shape no_axes = {0};
    return kiln_graph_constant(NULL, dtype, &no_axes, bits);
}

static kiln_bits bits_of(double value) { return kiln_bits_from_double(KILN_F64, value); }

kiln_tensor *kiln_scalar(double value) { return scalar(KILN_F64, bits_of(value)); }
kiln_tensor *kiln_scalar_int(int64_t value) { return scalar(KILN_I64, (kiln_bits)value); }
kiln_tensor *kiln_scalar_uint(uint64_t value) { return scalar(KILN_U64, value); }
kiln_tensor *kiln_scalar_bool(bool value) { return scalar(KILN_BOOL, value); }

kiln_tensor *kiln_scalar_complex(double real, double imaginary) {
    kiln_operation constant = {KILN_NODE_CONSTANT, .dtype = KILN_C128, .attribute_count = 1};
    return kiln_graph_apply(
        &(kiln_primitive){constant, &KILN_SCALAR_SHAPE, NULL, &imaginary, bits_of(real)});
}

static kiln_tensor *filled(const char *operation, kiln_device *device, kiln_dtype dtype,
                           const kiln_shape *shape, double value) {
    kiln_bits bits = bits_of(value);
    if (kiln_check_new_tensor(operation, device, &dtype, KILN_F32, shape) ||
        kiln_convert_value(operation, dtype, KILN_F64, &bits))
        return NULL;
    return kiln_graph_constant(device, dtype, shape, bits);
}

kiln_tensor *kiln_zeros(kiln_device *device, kiln_dtype dtype, kiln_shape shape) {
    return filled("zeros", device, dtype, &shape, 0);
}

kiln_tensor *kiln_ones(kiln_device *device, kiln_dtype dtype, kiln_shape shape) {
    return filled("ones", device, dtype, &shape, 1);
}

kiln_tensor *kiln_full(kiln_device *device, kiln_dtype dtype, kiln_shape shape, double value) {
    return filled("full", device, dtype, &shape, value);
}

kiln_tensor *kiln_full_of(kiln_device *device, kiln_dtype dtype, kiln_shape shape,
                          kiln_tensor *value) {
    if (!value || kiln_check_new_tensor("full", device, &dtype, kiln_tensor_dtype(value), &shape) ||
        kiln_check_broadcasts_to("full", value, &shape))
        return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *here = kiln_is_scalar(value) ? value : kiln_to(value, device);
    return kiln_finish(scope, kiln_operand_as("full", here, device, dtype, &shape));
}

/* 0, 1, ... in any type. */
static kiln_tensor *counting(kiln_device *device, kiln_dtype dtype, int64_t count) {
    return kiln_cast(kiln_graph_iota(device, kiln_index_type(count), &KILN_SHAPE(count)), dtype);
}

/* As in NumPy, the first two values are rounded to the type, and their difference is the step. */
static kiln_tensor *progression(kiln_device *device, kiln_dtype dtype, int64_t count,
                                kiln_dtype from, kiln_bits first, kiln_bits second) {
    kiln_shape shape = KILN_SHAPE(count);
    if (kiln_shape_check("arange", &shape)) return NULL;
    if (count == 0) return kiln_graph_constant(device, dtype, &shape, 0);
    if (kiln_convert_value("arange", dtype, from, &first)) return NULL;
    if (count == 1) return kiln_graph_constant(device, dtype, &shape, first);
    if (kiln_convert_value("arange", dtype, from, &second)) return NULL;
    if (dtype == KILN_BOOL && count > 2)
        return KILN_REFUSE(KILN_E_TYPE, "arange: a range of bools has at most two values");
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *values = NULL;
    if (kiln_dtype_is_inexact(dtype)) {
        double start = kiln_bits_to_double(dtype, first);
        values =
            counting(device, kiln_dtype_is_narrow(dtype) ? KILN_F32 : kiln_part_type(dtype), count);
        values = kiln_map_number(KILN_OP_MUL, values, kiln_bits_to_double(dtype, second) - start);
        values = kiln_map_number(KILN_OP_ADD, values, start);
    } else {
        values = counting(device, dtype == KILN_BOOL ? KILN_U8 : dtype, count);
        values = kiln_map_int(KILN_OP_MUL, values, (int64_t)(second - first));
        values = kiln_map_int(KILN_OP_ADD, values, (int64_t)first);
    }
    return kiln_finish(scope, kiln_cast(values, dtype));
}

kiln_tensor *kiln_arange(kiln_device *device, kiln_dtype dtype, double start, double stop,
                         double step) {
    if (kiln_check_new_tensor("arange", device, &dtype, KILN_F32, &KILN_SCALAR_SHAPE)) return NULL;
    double steps = (stop - start) / step;
    if (step == 0 || isnan(steps))
        return KILN_REFUSE(KILN_E_ARGUMENT, "arange: cannot count from %g to %g in steps of %g",
                           start, stop, step);
    /* A step so long that the quotient vanishes still leaves the first value. */
    bool has_values = step > 0 ? start < stop : start > stop;
    int64_t count = has_values ? (int64_t)kiln_bits_from_double(KILN_I64, fmax(ceil(steps), 1)) : 0;
    return progression(device, dtype, count, KILN_F64, bits_of(start), bits_of(start + step));
}

kiln_tensor *kiln_arange_int(kiln_device *device, kiln_dtype dtype, int64_t start, int64_t stop,
                             int64_t step) {
    if (kiln_check_new_tensor("arange", device, &dtype, KILN_I64, &KILN_SCALAR_SHAPE)) return NULL;
    if (step == 0) return KILN_REFUSE(KILN_E_ARGUMENT, "arange: the step is 0");
    uint64_t count = 0, first = (uint64_t)start;
    if (step > 0 && start < stop) count = ((uint64_t)stop - first - 1) / (uint64_t)step + 1;
    if (step < 0 && start > stop) count = (first - (uint64_t)stop - 1) / -(uint64_t)step + 1;
    return progression(device, dtype, count > INT64_MAX ? INT64_MAX : (int64_t)count, KILN_I64,
                       first, first + (uint64_t)step);
}

kiln_tensor *kiln_linspace(kiln_device *device, kiln_dtype dtype, double start, double stop,
                           int64_t count, bool endpoint) {
    if (kiln_check_new_tensor("linspace", device, &dtype, KILN_F32, &KILN_SHAPE(count)))
        return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *positions = counting(device, KILN_F64, count);
    double intervals = (double)kiln_most(count - endpoint, 1);
    kiln_tensor *values = kiln_map_number(KILN_OP_MUL, positions, (stop - start) / intervals);
    values = kiln_map_number(KILN_OP_ADD, values, start);
    if (endpoint)
        values = kiln_select(kiln_map_number(KILN_OP_EQ, positions, intervals),
                             kiln_like(values, stop), values);
    if (kiln_dtype_is_integer(dtype)) values = kiln_map1(KILN_OP_FLOOR, values);
    return kiln_finish(scope, kiln_astype(values, dtype));
}

kiln_tensor *kiln_diagonal_mask(kiln_device *device, int64_t rows, int64_t columns, kiln_op op,
                                int64_t diagonal) {
    kiln_dtype index = kiln_index_type(rows + columns + 1);
    kiln_shape shape = KILN_SHAPE(rows, columns);
    kiln_tensor *row = kiln_broadcast(kiln_graph_iota(device, index, &KILN_SHAPE(rows, 1)), &shape);
    kiln_tensor *column =
        kiln_broadcast(kiln_graph_iota(device, index, &KILN_SHAPE(columns)), &shape);
    return kiln_map_int(op, kiln_map2(KILN_OP_SUB, column, row),
                        kiln_clamp(diagonal, -rows, columns));
}

kiln_tensor *kiln_eye(kiln_device *device, kiln_dtype dtype, int64_t rows, int64_t columns,
                      int64_t diagonal) {
    if (kiln_check_new_tensor("eye", device, &dtype, KILN_F32, &KILN_SHAPE(rows, columns)))
        return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *mask = kiln_diagonal_mask(device, rows, columns, KILN_OP_EQ, diagonal);
    return kiln_finish(scope, kiln_cast(mask, dtype));
}
