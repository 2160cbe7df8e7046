/* Helpers over Jansson, for builds that have it. */
#ifndef KILN_IO_JSON_H
#define KILN_IO_JSON_H

#include "io/common.h"

#if KILN_HAVE_JANSSON
#include <jansson.h>

/* A JSON object without repeated keys, for json_decref(). */
json_t *kiln_json_parse_object(const char *text, size_t length);
/* The same, with more of Jansson's decoding flags. */
json_t *kiln_json_parse_object_with(const char *text, size_t length, size_t flags);

/* Reads a whole number, be it written 3 or 3.0. */
bool kiln_json_integer(const json_t *value, int64_t *integer);
/* Reads `object[key]`, a list of at most KILN_MAX_RANK whole numbers. */
kiln_status kiln_json_integers(const json_t *object, const char *key, kiln_shape *list);
/* Reads `object["shape"]`, and refuses sizes that are negative or overflow in `unit` bytes each. */
kiln_status kiln_json_shape(const json_t *object, size_t unit, kiln_shape *shape);
/* `object[key]`, which must be a string. */
const char *kiln_json_text(const json_t *object, const char *key);
/* KILN_E_FORMAT: `object[key]` is missing, or is not `wanted`. */
kiln_status kiln_json_refuse(const json_t *object, const char *key, const char *wanted);
#endif

#endif
