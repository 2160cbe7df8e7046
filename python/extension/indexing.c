/* x[key] and x[key] = value. */
#include "extension.h"

/* Each axis can be named once and added once, and there may be an ellipsis. */
enum { MAX_SUBSCRIPTS = 2 * KILN_MAX_RANK + 1 };

typedef struct subscripts {
    kiln_subscript items[MAX_SUBSCRIPTS];
    size_t count;
} subscripts;

static bool read_slice(PyObject *slice, kiln_subscript *to) {
    Py_ssize_t start, stop, step;
    if (PySlice_Unpack(slice, &start, &stop, &step) == 0) {
        /* Bounds that were left out or are too large come clamped, perhaps to KILN_OPEN. */
        *to = (kiln_subscript){KILN_SUBSCRIPT_SLICE, start + (start == KILN_OPEN),
                               stop + (stop == KILN_OPEN), step, NULL};
        return true;
    }
    /* A step of zero gives a plain ValueError. A subclass of it comes from a bound's __index__. */
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    bool zero_step = type == PyExc_ValueError;
    PyErr_Restore(type, error, traceback);
    if (!zero_step && !PyErr_ExceptionMatches(PyExc_TypeError)) return false;
    PyErr_Clear();
    if (zero_step) kiln_fail(KILN_E_ARGUMENT, "index: a slice's step cannot be zero");
    if (!zero_step) kiln_fail(KILN_E_TYPE, "index: a slice takes integers or None");
    return false;
}

static bool read_integer(PyObject *integer, kiln_subscript *to) {
    int overflow;
    to->kind = KILN_SUBSCRIPT_INTEGER;
    to->start = PyLong_AsLongLongAndOverflow(integer, &overflow);
    if (overflow) kiln_fail(KILN_E_INDEX, "index: an index does not fit 64 bits");
    return !overflow;
}

static bool read_subscript(kiln_py_call *call, PyObject *item, kiln_subscript *to) {
    *to = (kiln_subscript){0};
    if (item == Py_None || item == Py_Ellipsis) {
        to->kind = item == Py_None ? KILN_SUBSCRIPT_NEW_AXIS : KILN_SUBSCRIPT_ELLIPSIS;
        return true;
    }
    if (PySlice_Check(item)) return read_slice(item, to);
    if (!PyLong_CheckExact(item)) {
        const char *device = kiln_device_name(call->device);
        item = kiln_py_hold(call, kiln_py_hook("subscript", "(Os)", item, device));
        if (!item) return false;
    }
    if (PyLong_CheckExact(item)) return read_integer(item, to);
    to->kind = KILN_SUBSCRIPT_TENSOR;
    to->tensor = kiln_py_tensor(item);
    return to->tensor || kiln_py_expected(call->name, "an integer or a tensor", item);
}

static bool read_key(kiln_py_call *call, PyObject *key, subscripts *to) {
    bool several = PyTuple_Check(key);
    to->count = several ? (size_t)PyTuple_Size(key) : 1;
    if (to->count > MAX_SUBSCRIPTS) {
        kiln_fail(KILN_E_INDEX, "index: too many indices (%zu)", to->count);
        return false;
    }
    for (size_t i = 0; i < to->count; i++) {
        PyObject *item = several ? PyTuple_GetItem(key, (Py_ssize_t)i) : key;
        if (!read_subscript(call, item, &to->items[i])) return false;
    }
    return true;
}

static PyObject *get_item(PyObject *self, PyObject *key) {
    kiln_py_call call;
    subscripts list;
    kiln_tensor *result = NULL;
    if (kiln_py_begin(&call, "index", "t", &self, 1) && read_key(&call, key, &list))
        KILN_PY_UNLOCKED(result = kiln_get_item(call.values[0].tensor, list.items, list.count));
    return kiln_py_end(&call, kiln_py_view_of(self, kiln_py_wrap(result)));
}

static int set_item(PyObject *self, PyObject *key, PyObject *value) {
    if (!value) {
        kiln_fail(KILN_E_ARGUMENT, "cannot delete elements of a tensor");
        kiln_py_raise();
        return -1;
    }
    if (!kiln_py_check_assignment(self)) return -1;
    kiln_py_call call;
    subscripts list;
    kiln_status status = KILN_E_ARGUMENT;
    const kiln_py_value *a = call.values;
    if (kiln_py_begin(&call, "assign", "to", (PyObject *[]){self, value}, 2) &&
        read_key(&call, key, &list))
        KILN_PY_UNLOCKED(status = kiln_set_item(a[0].tensor, list.items, list.count, a[1].tensor));
    PyObject *none = kiln_py_end(&call, kiln_py_none(status));
    Py_XDECREF(none);
    return none ? 0 : -1;
}

/* at(x, key, update, values) */
KILN_PY_FUNCTION(at) {
    if (count != 4) return PyErr_Format(PyExc_TypeError, "at takes 4 arguments");
    kiln_py_call call;
    subscripts list;
    kiln_tensor *result = NULL;
    const kiln_py_value *a = call.values;
    if (kiln_py_begin(&call, "at", "toi", (PyObject *[]){arguments[0], arguments[3], arguments[2]},
                      3) &&
        read_key(&call, arguments[1], &list))
        KILN_PY_UNLOCKED(result = kiln_at(a[0].tensor, list.items, list.count,
                                          (kiln_update)a[2].integer, a[1].tensor));
    return kiln_py_end(&call, kiln_py_wrap(result));
}

PyMethodDef kiln_py_indexing[] = {KILN_PY_ROW(at, NULL), {0}};

const PyType_Slot kiln_py_indexing_slots[] = {
    {Py_mp_subscript, get_item},
    {Py_mp_ass_subscript, set_item},
    {0},
};
