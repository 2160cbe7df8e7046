/* The tensor operations: those of operations.def, and the few that do not give one tensor. */
#include "extension.h"

#define UNARY(name, function, text) KILN_PY_BIND_TENSOR(name, "t", function(a[0].tensor))
#define BINARY(name, function, text)                                                               \
    KILN_PY_BIND_TENSOR(name, "oo", function(a[0].tensor, a[1].tensor))
#define OPERATION KILN_PY_BIND_TENSOR
#define VIEW KILN_PY_BIND_VIEW
#include "operations.def"
#undef UNARY
#undef BINARY
#undef OPERATION
#undef VIEW

KILN_PY_BIND_STATUS(realize, "T", kiln_realize_all(a[0].tensors.items, a[0].tensors.count))
KILN_PY_BIND_STATUS(seed, "i", (kiln_seed((uint64_t)a[0].integer), KILN_OK))
KILN_PY_BIND(promote_types, "dd", kiln_dtype, kiln_promote_types(a[0].dtype, a[1].dtype),
             result == KILN_AUTO ? NULL : PyUnicode_FromString(kiln_dtype_name(result)))

static PyObject *split(kiln_py_call *call, PyObject *source, PyObject *positions, int axis) {
    Py_ssize_t length = PyTuple_Size(positions);
    if (length < 0) return NULL;
    size_t count = (size_t)length;
    int64_t *cuts = kiln_py_scratch(call, count, sizeof *cuts);
    kiln_tensor **parts = cuts ? kiln_py_scratch(call, count + 1, sizeof(void *)) : NULL;
    if (!parts) return NULL;
    for (Py_ssize_t i = 0; i < length; i++) {
        kiln_py_value cut;
        if (!kiln_py_convert(call, 'i', PyTuple_GetItem(positions, i), &cut)) return NULL;
        cuts[i] = cut.integer;
    }
    kiln_status status;
    KILN_PY_UNLOCKED(status = kiln_split(call->values[0].tensor, cuts, count, axis, parts));
    PyObject *list = status == KILN_OK ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i <= count; i++)
        kiln_py_append(&list, kiln_py_view_of(source, kiln_py_wrap(parts[i])));
    return list;
}

KILN_PY_FUNCTION(split) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    bool ready = kiln_py_begin(&call, "split", "tOx", arguments, count);
    return kiln_py_end(&call, ready ? split(&call, arguments[0], a[1].object, a[2].axis) : NULL);
}

KILN_PY_FUNCTION(topk) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_tensor *results[2] = {0};
    if (kiln_py_begin(&call, "topk", "tixb", arguments, count))
        KILN_PY_UNLOCKED(
            kiln_topk(a[0].tensor, a[1].integer, a[2].axis, a[3].flag, &results[0], &results[1]));
    return kiln_py_end(&call, kiln_py_wrap_all(results, 2));
}

/* unique(x, axis, equal_nan, positions, inverse, counts) gives the values, and those that are true.
 */
KILN_PY_FUNCTION(unique) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_tensor *results[4] = {0}, **places[3];
    size_t wanted = 1;
    if (kiln_py_begin(&call, "unique", "txbbbb", arguments, count)) {
        for (int i = 0; i < 3; i++) places[i] = a[3 + i].flag ? &results[wanted++] : NULL;
        kiln_unique_results all = {results, places[0], places[1], places[2]};
        KILN_PY_UNLOCKED(kiln_unique(a[0].tensor, a[1].axis, a[2].flag, all));
    }
    return kiln_py_end(&call, kiln_py_wrap_all(results, wanted));
}

PyMethodDef kiln_py_operations[] = {
#define UNARY(name, function, text) KILN_PY_ROW(name, #name "($module, x, /)\n--\n\n" text),
#define BINARY(name, function, text) KILN_PY_ROW(name, #name "($module, a, b, /)\n--\n\n" text),
#define OPERATION(name, format, expression) KILN_PY_ROW(name, NULL),
#define VIEW OPERATION
#include "operations.def"
    KILN_PY_ROW(realize, NULL),
    KILN_PY_ROW(seed, NULL),
    KILN_PY_ROW(promote_types, NULL),
    KILN_PY_ROW(split, NULL),
    KILN_PY_ROW(topk, NULL),
    KILN_PY_ROW(unique, NULL),
    {0},
};
