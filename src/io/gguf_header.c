/* Parsing the header of a GGUF file, of version 2 or 3. */
#include "io/gguf.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STRING = 8, ARRAY = 9, DEEPEST_ARRAY = 8, USUAL_ALIGNMENT = 32 };

/* By GGUF's number for the type of a value. */
static const kiln_dtype value_types[] = {KILN_U8,  KILN_I8,  KILN_U16,  KILN_I16,  KILN_U32,
                                         KILN_I32, KILN_F32, KILN_BOOL, KILN_AUTO, KILN_AUTO,
                                         KILN_U64, KILN_I64, KILN_F64};

/* By GGUF's number for the type of a tensor. Bool is not among them. */
static const kiln_dtype plain_types[] = {
    [0] = KILN_F32,  [1] = KILN_F16,  [24] = KILN_I8,  [25] = KILN_I16,
    [26] = KILN_I32, [27] = KILN_I64, [28] = KILN_F64, [30] = KILN_BF16};
static const char *const lacking_types[] = {
    [9] = "q8_1",   [15] = "q8_k",  [16] = "iq2_xxs", [17] = "iq2_xs", [18] = "iq3_xxs",
    [19] = "iq1_s", [21] = "iq3_s", [22] = "iq2_s",   [29] = "iq1_m",  [34] = "tq1_0",
    [35] = "tq2_0", [40] = "nvfp4", [41] = "q1_0"};

typedef struct parser {
    const unsigned char *start, *next, *end;
    kiln_arena *arena;
} parser;

/* That the rest could hold so many items of at least `size` bytes. */
static kiln_status need(const parser *self, uint64_t count, size_t size) {
    if (count <= (size_t)(self->end - self->next) / size) return KILN_OK;
    if (self->end - self->start == KILN_GGUF_MOST_HEADER_BYTES)
        return kiln_fail(KILN_E_LIMIT, "the header is damaged, or is over the limit of %d MiB",
                         KILN_GGUF_MOST_HEADER_BYTES >> 20);
    return kiln_fail(KILN_E_FORMAT, "cut off: the file ends inside its header");
}

static kiln_status take_integer(parser *self, size_t bytes, uint64_t *value) {
    KILN_TRY(need(self, 1, bytes));
    *value = kiln_io_little_endian(self->next, bytes);
    self->next += bytes;
    return KILN_OK;
}

/* A copy, with a zero byte after it. */
static kiln_status take_items(parser *self, uint64_t count, size_t size, void **items) {
    KILN_TRY(need(self, count, size));
    if (!(*items = kiln_arena_zeroed(self->arena, count * size + 1, 1))) return KILN_E_NOMEM;
    memcpy(*items, self->next, count * size);
    self->next += count * size;
    return KILN_OK;
}

static kiln_status take_string(parser *self, kiln_string *string) {
    uint64_t length;
    void *chars;
    KILN_TRY(take_integer(self, 8, &length));
    KILN_TRY(take_items(self, length, 1, &chars));
    *string = (kiln_string){chars, length};
    return KILN_OK;
}

static kiln_status take_name(parser *self, const char **name) {
    kiln_string string;
    KILN_TRY(take_string(self, &string));
    *name = string.chars;
    return strlen(*name) == string.length
               ? KILN_OK
               : kiln_fail(KILN_E_FORMAT, "the name '%.200s' goes on after a zero byte", *name);
}

static kiln_status take_value(parser *self, uint64_t type, int depth, kiln_metadata_value *value);

static kiln_status take_arrays(parser *self, int depth, kiln_metadata_value *value) {
    if (depth == DEEPEST_ARRAY)
        return kiln_fail(KILN_E_LIMIT, "its arrays nest more than %d deep", DEEPEST_ARRAY);
    KILN_TRY(need(self, value->count, 12));
    kiln_metadata_value *arrays = kiln_arena_zeroed(self->arena, value->count, sizeof *arrays);
    if (!(value->arrays = arrays)) return KILN_E_NOMEM;
    for (size_t i = 0; i < value->count; i++) {
        arrays[i].key = value->key;
        KILN_TRY(take_value(self, ARRAY, depth + 1, &arrays[i]));
    }
    return KILN_OK;
}

static kiln_status take_strings(parser *self, kiln_metadata_value *value) {
    KILN_TRY(need(self, value->count, 8));
    kiln_string *strings = kiln_arena_zeroed(self->arena, value->count, sizeof *strings);
    if (!(value->strings = strings)) return KILN_E_NOMEM;
    for (size_t i = 0; i < value->count; i++) KILN_TRY(take_string(self, &strings[i]));
    return KILN_OK;
}

static kiln_status take_value(parser *self, uint64_t type, int depth, kiln_metadata_value *value) {
    uint64_t count = 1;
    if ((value->is_array = type == ARRAY)) {
        KILN_TRY(take_integer(self, 4, &type));
        KILN_TRY(take_integer(self, 8, &count));
    }
    if (type >= KILN_LENGTH(value_types))
        return kiln_fail(KILN_E_FORMAT, "%" PRIu64 " is not a type of value", type);
    value->count = count;
    value->dtype = value_types[type];
    if (type == ARRAY) return take_arrays(self, depth, value);
    if (type == STRING) return take_strings(self, value);
    void *numbers;
    KILN_TRY(take_items(self, count, kiln_dtype_size(value->dtype), &numbers));
    for (size_t i = 0; value->dtype == KILN_BOOL && i < count; i++)
        ((unsigned char *)numbers)[i] = ((unsigned char *)numbers)[i] != 0;
    value->numbers = numbers;
    return KILN_OK;
}

static int compare_keys(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static kiln_status take_metadata(parser *self, kiln_gguf_header *header) {
    size_t count = header->value_count;
    const char **keys = kiln_arena_zeroed(self->arena, count, sizeof *keys);
    header->values = kiln_arena_zeroed(self->arena, count, sizeof *header->values);
    if (!keys || !header->values) return KILN_E_NOMEM;
    for (size_t i = 0; i < count; i++) {
        kiln_metadata_value *value = &header->values[i];
        uint64_t type;
        KILN_TRY(take_name(self, &value->key));
        keys[i] = value->key;
        kiln_status status = take_integer(self, 4, &type);
        if (status == KILN_OK) status = take_value(self, type, 0, value);
        if (status != KILN_OK)
            return kiln_fail(status, "%s, at the key '%.200s'", kiln_last_error()->message,
                             keys[i]);
    }
    qsort((void *)keys, count, sizeof *keys, compare_keys);
    for (size_t i = 1; i < count; i++)
        if (strcmp(keys[i - 1], keys[i]) == 0)
            return kiln_fail(KILN_E_FORMAT, "the key '%.200s' appears twice", keys[i]);
    return KILN_OK;
}

/* Names the type, and gives its blocks. Those of one that Kiln lacks take no bytes. */
static kiln_quantization describe_type(uint64_t type, kiln_stored_tensor *tensor) {
    kiln_quantization found = {type < KILN_LENGTH(lacking_types) ? lacking_types[type] : NULL, 0,
                               1};
    tensor->entry.dtype = KILN_AUTO;
    if (type < KILN_LENGTH(plain_types) && plain_types[type]) {
        tensor->entry.dtype = plain_types[type];
        found.name = kiln_dtype_name(plain_types[type]);
        found.block_bytes = (int)kiln_dtype_size(plain_types[type]);
    }
    for (size_t i = 0; kiln_quantization_at(i); i++)
        if ((uint64_t)kiln_quantization_at(i)->gguf_type == type) {
            found = *kiln_quantization_at(i);
            tensor->entry.dtype = KILN_F32;
        }
    if (found.name)
        (void)snprintf(tensor->type_name, sizeof tensor->type_name, "%s", found.name);
    else
        (void)snprintf(tensor->type_name, sizeof tensor->type_name, "%" PRIu32, (uint32_t)type);
    return found;
}

/* The file lists the sizes from the last axis to the first. */
static kiln_status take_tensor(parser *self, int64_t alignment, kiln_stored_tensor *tensor) {
    const int64_t farthest = INT64_MAX / 4;
    kiln_shape *shape = &tensor->entry.shape;
    uint64_t rank, size, type, offset;
    KILN_TRY(take_name(self, &tensor->entry.name));
    const char *name = tensor->entry.name;
    KILN_TRY(take_integer(self, 4, &rank));
    if (rank > KILN_MAX_RANK)
        return kiln_fail(KILN_E_LIMIT, "tensor '%.200s' has %" PRIu64 " axes; the limit is %d",
                         name, rank, KILN_MAX_RANK);
    for (shape->rank = (int)rank; rank-- > 0; shape->dims[rank] = (int64_t)size)
        KILN_TRY(take_integer(self, 8, &size));
    KILN_TRY(take_integer(self, 4, &type));
    KILN_TRY(take_integer(self, 8, &offset));
    kiln_quantization blocks = describe_type(type, tensor);
    int64_t elements = kiln_io_extent(shape, 1);
    if (elements < 0 || elements > KILN_MAX_ELEMENTS)
        return kiln_fail(KILN_E_FORMAT, "tensor '%.200s' has the impossible shape %s", name,
                         kiln_shape_text(shape).chars);
    if ((shape->rank ? shape->dims[shape->rank - 1] : 1) % blocks.block_size)
        return kiln_fail(KILN_E_FORMAT, "tensor '%.200s' has the shape %s, but %s has blocks of %d",
                         name, kiln_shape_text(shape).chars, blocks.name, blocks.block_size);
    if (offset > (uint64_t)farthest || offset % (uint64_t)alignment)
        return kiln_fail(KILN_E_FORMAT, "tensor '%.200s' starts at %" PRIu64 ", which is %s", name,
                         offset, offset % (uint64_t)alignment ? "not aligned" : "beyond any file");
    tensor->begin = (int64_t)offset;
    tensor->end = tensor->begin + elements / blocks.block_size * blocks.block_bytes;
    return KILN_OK;
}

static kiln_status take_counts(parser *self, kiln_gguf_header *header) {
    uint64_t magic, version, tensors, values;
    KILN_TRY(take_integer(self, 4, &magic));
    KILN_TRY(take_integer(self, 4, &version));
    if (version && !(version & UINT16_MAX))
        return kiln_fail(KILN_E_FORMAT, "this GGUF file is big-endian, which is not supported");
    if (version != 2 && version != 3)
        return kiln_fail(KILN_E_FORMAT, "GGUF version %" PRIu64 " is not supported, only 2 and 3",
                         version);
    KILN_TRY(take_integer(self, 8, &tensors));
    KILN_TRY(take_integer(self, 8, &values));
    if (tensors > KILN_GGUF_MOST_ENTRIES || values > KILN_GGUF_MOST_ENTRIES)
        return kiln_fail(KILN_E_LIMIT,
                         "the header claims %" PRIu64 " tensors and %" PRIu64
                         " keys; the limit of each is %d",
                         tensors, values, KILN_GGUF_MOST_ENTRIES);
    header->tensor_count = tensors;
    header->value_count = values;
    return need(self, tensors + values, 12);
}

kiln_status kiln_gguf_parse(const unsigned char *bytes, size_t count, kiln_arena *arena,
                            kiln_gguf_header *header) {
    parser self = {bytes, bytes, bytes + count, arena};
    KILN_TRY(take_counts(&self, header));
    KILN_TRY(take_metadata(&self, header));
    int64_t alignment = USUAL_ALIGNMENT;
    const kiln_metadata_value *given =
        kiln_find_value(header->values, header->value_count, "general.alignment");
    if (given && (!kiln_value_as_integer(given, &alignment) || alignment < 1 ||
                  alignment > INT32_MAX || alignment & (alignment - 1)))
        return kiln_fail(KILN_E_FORMAT, "general.alignment must be a power of two");
    header->tensors = kiln_arena_zeroed(arena, header->tensor_count, sizeof *header->tensors);
    if (!header->tensors) return KILN_E_NOMEM;
    for (size_t i = 0; i < header->tensor_count; i++)
        KILN_TRY(take_tensor(&self, alignment, &header->tensors[i]));
    header->data_start = kiln_round_up(self.next - bytes, alignment);
    return KILN_OK;
}
