/* Typed access to a checkpoint's metadata. */
#include "base/dtype.h"
#include "io/checkpoint.h"
#include "io/gguf.h"

#include <string.h>

const kiln_metadata_value *kiln_find_value(const kiln_metadata_value *values, size_t count,
                                           const char *key) {
    for (size_t i = 0; key && i < count; i++)
        if (strcmp(values[i].key, key) == 0) return &values[i];
    return NULL;
}

bool kiln_value_as_integer(const kiln_metadata_value *value, int64_t *integer) {
    if (!value->numbers || value->is_array || kiln_dtype_is_float(value->dtype)) return false;
    kiln_bits bits = kiln_bits_load(value->dtype, value->numbers);
    if (value->dtype == KILN_U64 && bits > INT64_MAX) return false;
    *integer = (int64_t)bits;
    return true;
}

const kiln_metadata_value *kiln_checkpoint_values(const kiln_checkpoint *checkpoint,
                                                  size_t *count) {
    *count = checkpoint ? checkpoint->value_count : 0;
    return checkpoint ? checkpoint->values : NULL;
}

const kiln_metadata_value *kiln_checkpoint_value(const kiln_checkpoint *checkpoint,
                                                 const char *key) {
    return checkpoint ? kiln_find_value(checkpoint->values, checkpoint->value_count, key) : NULL;
}

static kiln_status refuse(const kiln_checkpoint *checkpoint, const char *key, const char *wanted) {
    if (!checkpoint) return kiln_earlier_failure();
    kiln_fail(KILN_E_FORMAT, "the key '%.200s' %s%s", key ? key : "",
              kiln_checkpoint_value(checkpoint, key) ? "must be " : "is missing: it should be ",
              wanted);
    return kiln_io_blame(checkpoint->path);
}

kiln_status kiln_checkpoint_integer(const kiln_checkpoint *checkpoint, const char *key,
                                    int64_t *integer) {
    const kiln_metadata_value *value = kiln_checkpoint_value(checkpoint, key);
    return value && kiln_value_as_integer(value, integer) ? KILN_OK
                                                          : refuse(checkpoint, key, "an integer");
}

kiln_status kiln_checkpoint_number(const kiln_checkpoint *checkpoint, const char *key,
                                   double *number) {
    const kiln_metadata_value *value = kiln_checkpoint_value(checkpoint, key);
    if (!value || !value->numbers || value->is_array) return refuse(checkpoint, key, "a number");
    *number = kiln_bits_to_double(value->dtype, kiln_bits_load(value->dtype, value->numbers));
    return KILN_OK;
}

const char *kiln_checkpoint_string(const kiln_checkpoint *checkpoint, const char *key) {
    const kiln_metadata_value *value = kiln_checkpoint_value(checkpoint, key);
    if (value && value->strings && !value->is_array) return value->strings->chars;
    refuse(checkpoint, key, "a string");
    return NULL;
}
