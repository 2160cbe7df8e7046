/* A .npy file is a magic string, a version, the header's length, the header as a Python
 * dictionary, and the elements. */
#include "io/npy.h"

#include "base/dtype.h"
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, LENGTH_AT = 8, MOST_HEADER_BYTES = 1 << 20, DATA_ALIGNMENT = 64 };

/* The codes of bfloat16 and float8 are those that NumPy writes for the arrays of ml_dtypes. */
static const char *const type_codes[] = {
    [KILN_BOOL] = "b1",  [KILN_I8] = "i1",        [KILN_I16] = "i2",     [KILN_I32] = "i4",
    [KILN_I64] = "i8",   [KILN_U8] = "u1",        [KILN_U16] = "u2",     [KILN_U32] = "u4",
    [KILN_U64] = "u8",   [KILN_F16] = "f2",       [KILN_F32] = "f4",     [KILN_BF16] = "V2",
    [KILN_F64] = "f8",   [KILN_F8_E4M3FN] = "V1", [KILN_F8_E5M2] = "f1", [KILN_C64] = "c8",
    [KILN_C128] = "c16",
};

typedef struct npy_header {
    kiln_dtype dtype; /* KILN_AUTO for one that Kiln lacks */
    char type_name[32];
    bool big_endian, fortran_order;
    kiln_shape shape;
} npy_header;

static kiln_status expected(const char *what) {
    return kiln_fail(KILN_E_FORMAT, "damaged .npy header: expected %s", what);
}

static bool accept(const char **text, const char *token) {
    *text += strspn(*text, " \t\r\n");
    if (strncmp(*text, token, strlen(token)) != 0) return false;
    *text += strlen(token);
    return true;
}

static bool accept_string(const char **text, char *out, size_t room) {
    if (!accept(text, "'") && !accept(text, "\"")) return false;
    size_t length = 0;
    while ((*text)[length] >= ' ' && (*text)[length] != (*text)[-1]) length++;
    if ((*text)[length] != (*text)[-1] || length >= room) return false;
    memcpy(out, *text, length);
    out[length] = 0;
    *text += length + 1;
    return true;
}

static kiln_status parse_type(const char **text, npy_header *header) {
    char *name = header->type_name;
    if (accept(text, "[")) return kiln_fail(KILN_E_TYPE, "structured arrays are not supported");
    if (!accept_string(text, name, sizeof header->type_name))
        return expected("a type after 'descr'");
    header->big_endian = name[0] == '>';
    header->dtype = KILN_AUTO;
    const char *code = name + (name[0] && strchr("<>|=", name[0]));
    for (size_t dtype = 0; dtype < KILN_LENGTH(type_codes); dtype++)
        if (strcmp(code, type_codes[dtype]) == 0) header->dtype = (kiln_dtype)dtype;
    return KILN_OK;
}

static kiln_status parse_order(const char **text, npy_header *header) {
    header->fortran_order = accept(text, "True");
    if (header->fortran_order || accept(text, "False")) return KILN_OK;
    return expected("True or False after 'fortran_order'");
}

static kiln_status parse_shape(const char **text, npy_header *header) {
    kiln_shape *shape = &header->shape;
    if (!accept(text, "(")) return expected("a tuple after 'shape'");
    for (bool more = true; !accept(text, ")"); more = accept(text, ",")) {
        if (!more || **text < '0' || **text > '9') return expected("a size in the shape");
        if (shape->rank == KILN_MAX_RANK)
            return kiln_fail(KILN_E_LIMIT, "the array has more than %d axes", KILN_MAX_RANK);
        char *end;
        errno = 0;
        shape->dims[shape->rank++] = strtoll(*text, &end, 10);
        if (errno) return kiln_fail(KILN_E_FORMAT, "a size in the shape overflows 64 bits");
        *text = end + (*end == 'L'); /* Python 2 marked long integers */
    }
    return KILN_OK;
}

static const struct {
    const char *key;
    kiln_status (*parse)(const char **text, npy_header *header);
} fields[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};

static kiln_status parse_header(const char *text, npy_header *header) {
    const char *all_fields = "'descr', 'fortran_order' and 'shape', once each";
    unsigned seen = 0;
    if (!accept(&text, "{")) return expected("a dictionary");
    for (bool more = true; !accept(&text, "}"); more = accept(&text, ",")) {
        char key[32];
        if (!more || !accept_string(&text, key, sizeof key) || !accept(&text, ":"))
            return expected("a key and a colon");
        size_t field = 0;
        while (field < KILN_LENGTH(fields) && strcmp(key, fields[field].key) != 0) field++;
        if (field == KILN_LENGTH(fields) || seen >> field & 1) return expected(all_fields);
        seen |= 1U << field;
        kiln_status status = fields[field].parse(&text, header);
        if (status != KILN_OK) return status;
    }
    if (text[strspn(text, " \t\r\n")]) return expected("only spaces after the dictionary");
    return seen + 1 == 1U << KILN_LENGTH(fields) ? KILN_OK : expected(all_fields);
}

static kiln_status read_header(kiln_input_file *file, const unsigned char *start,
                               npy_header *header) {
    int major = start[MAGIC_BYTES], minor = start[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor != 0)
        return kiln_fail(KILN_E_FORMAT, "unknown .npy version %d.%d", major, minor);
    size_t high_count = major == 1 ? 1 : 3;
    unsigned char *high = kiln_input_take(file, high_count, "the header's length");
    if (!high) return kiln_earlier_failure();
    uint64_t length = start[LENGTH_AT] | kiln_io_little_endian(high, high_count) << 8;
    free(high);
    if (length > MOST_HEADER_BYTES)
        return kiln_fail(KILN_E_LIMIT, "the header claims %" PRIu64 " bytes; the limit is %d",
                         length, MOST_HEADER_BYTES);
    char *text = (char *)kiln_input_take(file, length, "the header");
    if (!text) return kiln_earlier_failure();
    kiln_status status = parse_header(text, header);
    free(text);
    return status;
}

static void swap_bytes(unsigned char *data, size_t bytes, size_t unit) {
    for (size_t at = 0; at < bytes; at += unit)
        for (size_t low = at, high = at + unit - 1; low < high; low++, high--) {
            unsigned char kept = data[low];
            data[low] = data[high];
            data[high] = kept;
        }
}

/* Column-major data is the row-major data of the transposed array. */
static kiln_tensor *upload_transposed(kiln_device *device, const npy_header *header,
                                      const void *data, size_t bytes) {
    kiln_shape reversed = {.rank = header->shape.rank};
    for (int axis = 0; axis < reversed.rank; axis++)
        reversed.dims[axis] = header->shape.dims[reversed.rank - 1 - axis];
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *stored = kiln_from_data(device, header->dtype, reversed, data, bytes);
    return kiln_scope_return(scope, kiln_permute(stored, KILN_ALL_AXES));
}

bool kiln_npy_recognize(const unsigned char *start, size_t count) {
    return count >= MAGIC_BYTES && memcmp(start, MAGIC, MAGIC_BYTES) == 0;
}

kiln_status kiln_npy_describe(kiln_input_file *file, const unsigned char *start,
                              kiln_stored_tensor *stored) {
    npy_header header = {0};
    KILN_TRY(read_header(file, start, &header));
    stored->entry.dtype = header.dtype;
    stored->entry.shape = header.shape;
    (void)snprintf(stored->type_name, sizeof stored->type_name, "%.15s", header.type_name);
    return KILN_OK;
}

kiln_tensor *kiln_npy_read(kiln_input_file *file, const unsigned char *start, kiln_device *device) {
    npy_header header = {0};
    if (read_header(file, start, &header) != KILN_OK) return NULL;
    if (header.dtype == KILN_AUTO) {
        kiln_fail(KILN_E_TYPE,
                  "the type '%s' is not supported: only booleans, integers, and real or complex "
                  "floats of up to 64 bits are",
                  header.type_name);
        return NULL;
    }
    size_t unit = kiln_dtype_size(header.dtype);
    int64_t extent = kiln_io_extent(&header.shape, unit);
    kiln_short_text shape = kiln_shape_text(&header.shape);
    if (extent < 0) {
        kiln_fail(KILN_E_FORMAT, "the size of shape %s overflows 64 bits", shape.chars);
        return NULL;
    }
    size_t bytes = (size_t)extent;
    char part[sizeof shape + 32];
    (void)snprintf(part, sizeof part, "%s %s", kiln_dtype_name(header.dtype), shape.chars);
    unsigned char *data = kiln_input_take(file, bytes, part);
    if (!data) return NULL;
    if (header.big_endian) swap_bytes(data, bytes, kiln_dtype_size(kiln_part_type(header.dtype)));
    kiln_tensor *tensor = header.fortran_order
                              ? upload_transposed(device, &header, data, bytes)
                              : kiln_from_data(device, header.dtype, header.shape, data, bytes);
    free(data);
    return tensor;
}

kiln_npy_preamble kiln_npy_preamble_of(const kiln_tensor *tensor) {
    enum { TEXT_AT = LENGTH_AT + 2 };
    kiln_dtype dtype = kiln_tensor_dtype(tensor);
    kiln_shape shape = kiln_tensor_shape(tensor);
    kiln_short_text sizes = kiln_shape_text(&shape);
    kiln_npy_preamble preamble = {MAGIC "\x01"};
    char *header = preamble.bytes;
    size_t length = TEXT_AT;
    length +=
        (size_t)snprintf(header + length, sizeof preamble.bytes - length,
                         "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                         kiln_dtype_size(dtype) == 1 ? '|' : '<', type_codes[dtype],
                         (int)strlen(sizes.chars) - 2, sizes.chars + 1, shape.rank == 1 ? "," : "");
    while ((length + 1) % DATA_ALIGNMENT) header[length++] = ' ';
    header[length++] = '\n';
    uint16_t text_length = (uint16_t)(length - TEXT_AT);
    memcpy(header + LENGTH_AT, &text_length, sizeof text_length);
    preamble.length = length;
    return preamble;
}

kiln_status kiln_npy_write(const char *path, kiln_tensor *tensor) {
    if (kiln_realize(tensor) != KILN_OK) return kiln_earlier_failure();
    kiln_output_file file;
    kiln_status status = kiln_output_open(&file, path, KILN_FORMAT_NPY);
    kiln_npy_preamble preamble = kiln_npy_preamble_of(tensor);
    if (status == KILN_OK) status = kiln_output_write(&file, preamble.bytes, preamble.length);
    if (status == KILN_OK) status = kiln_output_write_tensor(&file, tensor);
    return kiln_output_close(&file, status);
}
