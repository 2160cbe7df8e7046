/* Stored tensors: in the model's file in any of its encodings, or in a file beside it. */
#include "onnx/model.h"

#include "io/files.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

kiln_tensor *kiln_onnx_promoted(const kiln_model *model, kiln_tensor *x) {
    return model->floats == KILN_F64 && kiln_tensor_dtype(x) == KILN_F32 ? kiln_astype(x, KILN_F64)
                                                                         : x;
}

kiln_status kiln_onnx_make_constant(const kiln_model *model, kiln_dtype dtype, kiln_shape shape,
                                    const void *bytes, onnx_constant *constant) {
    size_t size = (size_t)kiln_io_extent(&shape, kiln_dtype_size(dtype));
    constant->dtype = dtype;
    if (!(constant->shape = kiln_duplicate(&shape, 1, sizeof shape))) return KILN_E_NOMEM;
    constant->is_zero =
        size && !*(const char *)bytes && memcmp(bytes, (const char *)bytes + 1, size - 1) == 0;
    if (constant->is_read || size <= ONNX_MOST_ON_HOST * kiln_dtype_size(dtype)) {
        constant->bytes = kiln_duplicate(bytes, size, 1);
        return constant->bytes ? KILN_OK : KILN_E_NOMEM;
    }
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *tensor = kiln_from_data(model->device, dtype, shape, bytes, size);
    /* Flat, so that all weights share the kernel that converts them. */
    bool is_narrowed = kiln_onnx_is_mixed(model) && constant->is_factor && !constant->has_other_use;
    if (dtype == KILN_F32 && (is_narrowed || model->floats == KILN_F64)) {
        tensor = kiln_astype(kiln_flatten(tensor), model->floats);
        tensor = kiln_realize(tensor) == KILN_OK ? kiln_reshape(tensor, shape) : NULL;
    }
    constant->tensor = kiln_retain(tensor);
    kiln_scope_close(scope);
    return kiln_realize(constant->tensor);
}

void kiln_onnx_free_constant(onnx_constant *constant) {
    kiln_release(constant->tensor);
    free(constant->bytes);
    free(constant->shape);
    *constant = (onnx_constant){0};
}

static const char *external_entry(const onnx_tensor_proto *proto, const char *key) {
    for (size_t i = 0; i < proto->n_external_data; i++)
        if (proto->external_data[i]->key && strcmp(proto->external_data[i]->key, key) == 0)
            return proto->external_data[i]->value;
    return NULL;
}

static bool read_count(const char *text, int64_t *count) {
    if (!text) return true;
    char *end;
    errno = 0;
    *count = strtoll(text, &end, 10);
    return !errno && end != text && !*end && *count >= 0;
}

/* Cuts `path` to its folder, with a slash at the end. */
static char *folder_of(char *path) {
    strrchr(path, '/')[1] = 0;
    return path;
}

/* External data must resolve to within the model's folder. In Hugging Face's cache the model and
 * its data are both symlinks into one `blobs` folder, so the folder of the model's target is
 * allowed too. */
static kiln_status find_external_file(const kiln_model *model, const char *location,
                                      char resolved[PATH_MAX]) {
    char named[PATH_MAX], folder[PATH_MAX], store[PATH_MAX];
    const char *slash = strrchr(model->path, '/');
    int prefix = slash ? (int)(slash + 1 - model->path) : 0;
    bool is_inside = *location != '/';
    for (const char *dots = location; (dots = strstr(dots, "..")); dots++)
        if ((dots == location || dots[-1] == '/') && (!dots[2] || dots[2] == '/'))
            is_inside = false;
    if (is_inside) {
        (void)snprintf(named, sizeof named, "%.*s.", prefix, model->path);
        if (!realpath(named, folder) || !realpath(model->path, store))
            return kiln_io_system_failure("find the model's folder");
        errno = ENAMETOOLONG;
        if (snprintf(named, sizeof named, "%s/%s", folder, location) >= PATH_MAX ||
            !realpath(named, resolved)) {
            kiln_io_system_failure("open");
            return kiln_io_blame(location);
        }
        size_t length = strlen(folder);
        is_inside =
            (strncmp(resolved, folder, length) == 0 && (resolved[length] == '/' || length == 1)) ||
            strcmp(folder_of(store), folder_of(memcpy(named, resolved, strlen(resolved) + 1))) == 0;
    }
    return is_inside ? KILN_OK
                     : kiln_fail(KILN_E_FORMAT, "its data, %.300s, is outside the model's folder",
                                 location);
}

static unsigned char *read_external(const kiln_model *model, const onnx_tensor_proto *proto,
                                    int64_t bytes) {
    const char *location = external_entry(proto, "location");
    int64_t offset = 0, length = bytes;
    if (!location || !read_count(external_entry(proto, "offset"), &offset) ||
        !read_count(external_entry(proto, "length"), &length) || length != bytes) {
        kiln_fail(KILN_E_FORMAT,
                  "its external data needs a location, and a length of %" PRId64 " bytes", bytes);
        return NULL;
    }
    char path[PATH_MAX];
    kiln_input_file file;
    if (find_external_file(model, location, path) != KILN_OK ||
        kiln_input_open(&file, path) != KILN_OK)
        return NULL;
    file.position = offset;
    unsigned char *data = file.size >= 0 ? kiln_input_take(&file, (uint64_t)bytes, location) : NULL;
    if (file.size < 0) kiln_fail(KILN_E_FORMAT, "%.300s is not a regular file", location);
    kiln_input_close(&file);
    return data;
}

/* Reads the repeated fields, such as float_data. A type without a field of its own, such as int8,
 * is stored in the low bytes of a wider field's items. */
static unsigned char *read_listed(const onnx_tensor_proto *proto, kiln_dtype dtype, size_t size) {
    const struct {
        const void *items;
        size_t count, width;
    } lists[] = {{proto->int32_data, proto->n_int32_data, 4},
                 {proto->float_data, proto->n_float_data, 4},
                 {proto->int64_data, proto->n_int64_data, 8},
                 {proto->double_data, proto->n_double_data, 8},
                 {proto->uint64_data, proto->n_uint64_data, 8}};
    int which = dtype == KILN_F32                        ? 1
                : dtype == KILN_I64                      ? 2
                : dtype == KILN_F64                      ? 3
                : dtype == KILN_U32 || dtype == KILN_U64 ? 4
                                                         : 0;
    if (lists[which].count != size) {
        kiln_fail(KILN_E_FORMAT, "it has %zu values, but its shape has %zu", lists[which].count,
                  size);
        return NULL;
    }
    size_t unit = kiln_dtype_size(dtype);
    unsigned char *data = kiln_allocate(size, unit);
    for (size_t i = 0; i < size && data; i++)
        memcpy(data + i * unit, (const char *)lists[which].items + i * lists[which].width, unit);
    return data;
}

/* In the repeated fields, 6-bit floats are the only narrow ones that are not packed. */
static kiln_status take_tensor(const kiln_model *model, onnx_tensor_proto *proto, bool frees,
                               onnx_constant *constant) {
    const onnx_type *type = kiln_onnx_type(proto->data_type);
    if (!type) return kiln_earlier_failure();
    if (proto->n_dims > KILN_MAX_RANK)
        return kiln_fail(KILN_E_LIMIT, "it has more than %d axes", KILN_MAX_RANK);
    kiln_shape shape = {(int)proto->n_dims};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = proto->dims[i];
    if (kiln_io_extent(&shape, sizeof(int64_t)) < 0)
        return kiln_fail(KILN_E_FORMAT, "%s is no shape", kiln_shape_text(&shape).chars);
    int spacing = type->bits == 6 && proto->n_int32_data ? 8 : type->bits;
    int64_t count = kiln_io_extent(&shape, 1),
            bytes = type->name ? kiln_divide_up(count * spacing, 8)
                               : count * (int64_t)kiln_dtype_size(type->dtype);
    unsigned char *data = proto->raw_data.data;
    if (proto->data_location == KILN_ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
        data = read_external(model, proto, bytes);
    else if (!proto->raw_data.len)
        data = read_listed(proto, type->name ? KILN_U8 : type->dtype,
                           (size_t)(type->name ? bytes : count));
    else if (proto->raw_data.len != (size_t)bytes)
        return kiln_fail(KILN_E_FORMAT, "it has %zu bytes, but its shape needs %" PRId64,
                         proto->raw_data.len, bytes);
    else if (frees)
        proto->raw_data = (ProtobufCBinaryData){0};
    void *elements =
        data && type->name ? kiln_onnx_unpack(type, data, (size_t)count, spacing) : data;
    constant->narrow = type->name ? type : NULL;
    kiln_status status =
        elements ? kiln_onnx_make_constant(model, type->dtype, shape, elements, constant)
                 : kiln_earlier_failure();
    if (elements != data) free(elements);
    if (data != proto->raw_data.data) free(data);
    return status;
}

kiln_status kiln_onnx_take_tensor(const kiln_model *model, onnx_tensor_proto *proto, bool frees,
                                  onnx_constant *constant) {
    kiln_status status = take_tensor(model, proto, frees, constant);
    if (status == KILN_OK) return status;
    int reason = errno;
    kiln_fail(status, "the tensor '%.200s': %s", kiln_onnx_text(proto->name),
              kiln_last_error()->message);
    errno = reason;
    return status;
}
