/* Typed fields of JSON objects, with errors that name the field. */
#include "io/json.h"

#if KILN_HAVE_JANSSON

json_t *kiln_json_parse_object(const char *text, size_t length) {
    return kiln_json_parse_object_with(text, length, 0);
}

json_t *kiln_json_parse_object_with(const char *text, size_t length, size_t flags) {
    json_error_t error;
    json_t *root = json_loadb(text, length, JSON_REJECT_DUPLICATES | flags, &error);
    if (json_is_object(root)) return root;
    if (root)
        kiln_fail(KILN_E_FORMAT, "the JSON is a list, where an object is expected");
    else if (json_error_code(&error) == json_error_out_of_memory || !error.text[0])
        kiln_fail(KILN_E_NOMEM, "out of memory for %zu bytes of JSON", length);
    else
        kiln_fail(KILN_E_FORMAT, "invalid JSON at line %d, column %d: %s", error.line, error.column,
                  error.text);
    json_decref(root);
    return NULL;
}

kiln_status kiln_json_refuse(const json_t *object, const char *key, const char *wanted) {
    if (!json_object_get(object, key))
        kiln_fail(KILN_E_FORMAT, "\"%s\" is missing", key);
    else
        kiln_fail(KILN_E_FORMAT, "\"%s\" must be %s", key, wanted);
    return KILN_E_FORMAT;
}

bool kiln_json_integer(const json_t *value, int64_t *integer) {
    const double exact_below = 0x1p53;
    *integer = json_integer_value(value);
    if (!json_is_real(value)) return json_is_integer(value);
    double real = json_real_value(value);
    if (real <= -exact_below || real >= exact_below) return false;
    *integer = (int64_t)real;
    return (double)*integer == real;
}

kiln_status kiln_json_integers(const json_t *object, const char *key, kiln_shape *list) {
    const json_t *array = json_object_get(object, key);
    if (!json_is_array(array)) return kiln_json_refuse(object, key, "a list of integers");
    if (json_array_size(array) > KILN_MAX_RANK)
        return kiln_fail(KILN_E_LIMIT, "\"%s\" has %zu entries; the limit is %d", key,
                         json_array_size(array), KILN_MAX_RANK);
    list->rank = (int)json_array_size(array);
    for (int i = 0; i < list->rank; i++)
        if (!kiln_json_integer(json_array_get(array, (size_t)i), &list->dims[i]))
            return kiln_json_refuse(object, key, "a list of integers");
    return KILN_OK;
}

kiln_status kiln_json_shape(const json_t *object, size_t unit, kiln_shape *shape) {
    kiln_status status = kiln_json_integers(object, "shape", shape);
    if (status != KILN_OK || kiln_io_extent(shape, unit) >= 0) return status;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < 0)
            return kiln_fail(KILN_E_FORMAT, "shape %s has a negative size",
                             kiln_shape_text(shape).chars);
    return kiln_fail(KILN_E_FORMAT, "the size of shape %s overflows 64 bits",
                     kiln_shape_text(shape).chars);
}

const char *kiln_json_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    if (!text) kiln_json_refuse(object, key, "a string");
    return text;
}

#endif
