/* The JSON header of a safetensors file, parsed and formatted. */
#include "io/json.h"
#include "io/safetensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void kiln_safetensors_free(kiln_safetensors_header *header) {
    for (size_t i = 0; i < header->count; i++) free((char *)header->tensors[i].entry.name);
    for (size_t i = 0; i < header->metadata_count; i++) {
        free((char *)header->metadata[i].key);
        free((char *)header->metadata[i].value);
    }
    free(header->tensors);
    free(header->metadata);
}

#if KILN_HAVE_JANSSON

#define METADATA_KEY "__metadata__"

static const char *const type_names[] = {
    [KILN_BOOL] = "BOOL",       [KILN_I8] = "I8",
    [KILN_I16] = "I16",         [KILN_I32] = "I32",
    [KILN_I64] = "I64",         [KILN_U8] = "U8",
    [KILN_U16] = "U16",         [KILN_U32] = "U32",
    [KILN_U64] = "U64",         [KILN_F16] = "F16",
    [KILN_F32] = "F32",         [KILN_BF16] = "BF16",
    [KILN_F64] = "F64",         [KILN_F8_E4M3FN] = "F8_E4M3",
    [KILN_F8_E5M2] = "F8_E5M2", [KILN_C64] = "C64",
};

static kiln_dtype find_type(const char *name) {
    for (size_t dtype = 0; dtype < KILN_LENGTH(type_names); dtype++)
        if (strcmp(name, type_names[dtype]) == 0) return (kiln_dtype)dtype;
    return KILN_AUTO;
}

static kiln_status parse_tensor(const json_t *record, kiln_stored_tensor *tensor) {
    kiln_checkpoint_entry *entry = &tensor->entry;
    const char *type_name = kiln_json_text(record, "dtype");
    if (!type_name) return KILN_E_FORMAT;
    (void)snprintf(tensor->type_name, sizeof tensor->type_name, "%s", type_name);
    entry->dtype = find_type(type_name);
    size_t unit = entry->dtype == KILN_AUTO ? 1 : kiln_dtype_size(entry->dtype);
    kiln_shape offsets = {0};
    kiln_status status = kiln_json_shape(record, unit, &entry->shape);
    if (status == KILN_OK) status = kiln_json_integers(record, "data_offsets", &offsets);
    if (status != KILN_OK) return status;
    tensor->begin = offsets.dims[0];
    tensor->end = offsets.dims[1];
    if (offsets.rank != 2 || tensor->begin < 0 || tensor->end < tensor->begin)
        return kiln_json_refuse(record, "data_offsets", "[begin, end], with 0 <= begin <= end");
    int64_t bytes = kiln_io_extent(&entry->shape, unit);
    if (entry->dtype == KILN_AUTO || bytes == tensor->end - tensor->begin) return KILN_OK;
    return kiln_fail(KILN_E_FORMAT, "%s %s needs %" PRId64 " bytes, but its offsets span %" PRId64,
                     kiln_dtype_name(entry->dtype), kiln_shape_text(&entry->shape).chars, bytes,
                     tensor->end - tensor->begin);
}

static kiln_status parse_tensors(json_t *root, kiln_safetensors_header *header) {
    header->tensors = kiln_allocate(json_object_size(root), sizeof *header->tensors);
    if (!header->tensors) return KILN_E_NOMEM;
    for (void *at = json_object_iter(root); at; at = json_object_iter_next(root, at)) {
        const char *name = json_object_iter_key(at);
        if (strcmp(name, METADATA_KEY) == 0) continue;
        kiln_stored_tensor *tensor = &header->tensors[header->count++];
        tensor->entry.name = kiln_duplicate_text(name);
        if (!tensor->entry.name) return KILN_E_NOMEM;
        kiln_status status = parse_tensor(json_object_iter_value(at), tensor);
        if (status != KILN_OK)
            return kiln_fail(status, "tensor '%.200s': %s", name, kiln_last_error()->message);
    }
    return KILN_OK;
}

static kiln_status parse_metadata(json_t *root, kiln_safetensors_header *header) {
    json_t *pairs = json_object_get(root, METADATA_KEY);
    if (pairs && !json_is_null(pairs) && !json_is_object(pairs))
        return kiln_json_refuse(root, METADATA_KEY, "an object");
    header->metadata = kiln_allocate(json_object_size(pairs), sizeof *header->metadata);
    if (!header->metadata) return KILN_E_NOMEM;
    for (void *at = json_object_iter(pairs); at; at = json_object_iter_next(pairs, at)) {
        const char *value = kiln_json_text(pairs, json_object_iter_key(at));
        if (!value) return kiln_io_blame("metadata");
        kiln_metadata *pair = &header->metadata[header->metadata_count++];
        pair->key = kiln_duplicate_text(json_object_iter_key(at));
        pair->value = kiln_duplicate_text(value);
        if (!pair->key || !pair->value) return KILN_E_NOMEM;
    }
    return KILN_OK;
}

kiln_status kiln_safetensors_parse(const char *json, size_t length,
                                   kiln_safetensors_header *header) {
    json_t *root = kiln_json_parse_object(json, length);
    if (!root) return kiln_io_blame("damaged header");
    kiln_status status = parse_tensors(root, header);
    if (status == KILN_OK) status = parse_metadata(root, header);
    json_decref(root);
    return status;
}

/* Takes over `value`, which is NULL if it could not be made. */
static kiln_status add_field(json_t *object, const char *key, json_t *value) {
    if (json_object_get(object, key)) {
        json_decref(value);
        return kiln_fail(KILN_E_ARGUMENT, "the name '%.200s' is used twice", key);
    }
    if (json_object_set_new(object, key, value) == 0) return KILN_OK;
    return kiln_fail(KILN_E_ARGUMENT, "cannot store '%.200s': names and values must be UTF-8", key);
}

static kiln_status add_tensor(json_t *root, const kiln_stored_tensor *tensor) {
    const kiln_checkpoint_entry *entry = &tensor->entry;
    if (strcmp(entry->name, METADATA_KEY) == 0)
        return kiln_fail(KILN_E_ARGUMENT, "the name '" METADATA_KEY "' is reserved");
    if ((size_t)entry->dtype >= KILN_LENGTH(type_names))
        return kiln_fail(KILN_E_TYPE, "safetensors has no type for %s",
                         kiln_dtype_name(entry->dtype));
    json_t *record = json_pack("{s:s, s:[], s:[I,I]}", "dtype", type_names[entry->dtype], "shape",
                               "data_offsets", (json_int_t)tensor->begin, (json_int_t)tensor->end);
    json_t *shape = json_object_get(record, "shape");
    bool failed = !shape;
    for (int axis = 0; axis < entry->shape.rank; axis++)
        failed |= json_array_append_new(shape, json_integer(entry->shape.dims[axis])) != 0;
    if (!failed) return add_field(root, entry->name, record);
    json_decref(record);
    return kiln_fail(KILN_E_NOMEM, "out of memory for the header");
}

char *kiln_safetensors_format(const kiln_stored_tensor *tensors, size_t count,
                              const kiln_metadata *metadata, size_t metadata_count) {
    json_t *root = metadata_count ? json_pack("{s:{}}", METADATA_KEY) : json_object();
    json_t *pairs = json_object_get(root, METADATA_KEY);
    kiln_status status = KILN_OK;
    for (size_t i = 0; root && status == KILN_OK && i < metadata_count; i++)
        status = add_field(pairs, metadata[i].key, json_string(metadata[i].value));
    for (size_t i = 0; root && status == KILN_OK && i < count; i++)
        status = add_tensor(root, &tensors[i]);
    /* Not json_dumps(), whose result belongs to an allocator that the host may have replaced. */
    char *json = NULL;
    if (status == KILN_OK) {
        size_t length = json_dumpb(root, NULL, 0, JSON_COMPACT);
        json = kiln_allocate(length + 1, 1);
        if (json && (!length || json_dumpb(root, json, length, JSON_COMPACT) != length)) {
            kiln_fail(KILN_E_NOMEM, "out of memory for the header");
            free(json);
            json = NULL;
        }
    }
    json_decref(root);
    return json;
}

#else

kiln_status kiln_safetensors_parse(const char *json, size_t length,
                                   kiln_safetensors_header *header) {
    (void)json, (void)length, (void)header;
    return kiln_io_lacks_json();
}

char *kiln_safetensors_format(const kiln_stored_tensor *tensors, size_t count,
                              const kiln_metadata *metadata, size_t metadata_count) {
    (void)tensors, (void)count, (void)metadata, (void)metadata_count;
    kiln_io_lacks_json();
    return NULL;
}

#endif
