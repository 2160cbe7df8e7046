/* Checking a call's Python state against a guard, at every replay. kiln/_jit_guard.py makes the
 * guards, and kiln/_jit_state.py explains each access and check. */
#include "guard.h"

#include <stdlib.h>

typedef enum access_kind { ROOT, CONSTANT, ATTRIBUTE, ITEM, INSTANCE_DICT } access_kind;
typedef enum check_kind {
    TYPE,
    ABSENT,
    SAME,
    WEAKLY_SAME,
    ALIAS,
    EQUAL,
    LENGTH,
    ITEMS,
    INPUT,
    CONTENTS
} check_kind;

/* Its objects are borrowed from the Python guard. */
typedef struct row {
    Py_ssize_t parent;
    int access, check, is_distinct;
    PyObject *key, *type, *expected;
    Py_ssize_t position, number; /* `key` and `expected`, where they are integers */
} row;

struct kiln_py_guard {
    Py_ssize_t count, distinct_count;
    row rows[];
};

static bool read_row(PyObject *tuple, Py_ssize_t index, row *to) {
    if (!PyArg_ParseTuple(tuple, "niOOiOp", &to->parent, &to->access, &to->key, &to->type,
                          &to->check, &to->expected, &to->is_distinct))
        return false;
    to->position = PyLong_Check(to->key) ? PyNumber_AsSsize_t(to->key, NULL) : -1;
    to->number = PyLong_Check(to->expected) ? PyNumber_AsSsize_t(to->expected, NULL) : -1;
    bool is_valid = to->access == ROOT
                        ? to->position >= 0 && to->position < KILN_PY_ROOTS
                        : to->access == CONSTANT || (size_t)to->parent < (size_t)index;
    if (is_valid && (to->check != ALIAS || (size_t)to->number < (size_t)index)) return true;
    PyErr_SetString(PyExc_ValueError, "a guard's row refers to a later one");
    return false;
}

/* guard(rows) */
KILN_PY_FUNCTION(guard) {
    Py_ssize_t rows = count == 1 ? PyTuple_Size(arguments[0]) : -1;
    if (rows < 0) return PyErr_Format(PyExc_TypeError, "guard takes a tuple");
    kiln_py_guard *guard = calloc(1, sizeof *guard + (size_t)rows * sizeof(row));
    if (!guard) return PyErr_NoMemory();
    for (; guard->count < rows; guard->count++) {
        row *next = &guard->rows[guard->count];
        if (!read_row(PyTuple_GetItem(arguments[0], guard->count), guard->count, next)) break;
        guard->distinct_count += next->is_distinct;
    }
    if (guard->count == rows) return kiln_py_handle('U', guard, free);
    free(guard);
    return NULL;
}

const kiln_py_guard *kiln_py_guard_of(PyObject *object) {
    PyObject *handle = PyTuple_GetItem(object, 0);
    return handle ? PyCapsule_GetPointer(handle, "kiln.guard") : NULL;
}

/* A new reference, or NULL if there is none. */
static PyObject *fetch(const row *self, PyObject *const *roots, PyObject *const *values) {
    if (self->access == ROOT) return Py_NewRef(roots[self->position]);
    if (self->access == CONSTANT) return Py_NewRef(self->key);
    PyObject *owner = values[self->parent];
    if (!owner) return NULL;
    if (self->access == ATTRIBUTE) return PyObject_GetAttr(owner, self->key);
    if (self->access == INSTANCE_DICT) return PyObject_GenericGetDict(owner, NULL);
    unsigned long flags =
        PyDict_CheckExact(owner) ? Py_TPFLAGS_DICT_SUBCLASS : PyType_GetFlags(Py_TYPE(owner));
    if (flags & Py_TPFLAGS_DICT_SUBCLASS)
        return Py_XNewRef(PyDict_GetItemWithError(owner, self->key));
    if (flags & Py_TPFLAGS_TUPLE_SUBCLASS)
        return Py_XNewRef(PyTuple_GetItem(owner, self->position));
    if (flags & Py_TPFLAGS_LIST_SUBCLASS) return Py_XNewRef(PyList_GetItem(owner, self->position));
    return PyObject_GetItem(owner, self->key);
}

/* Stricter than ==, by which 1 is True and 0.0 is -0.0, and NaN is not itself. */
static bool is_equal(PyObject *a, PyObject *b) {
    if (a == b) return true;
    if (Py_TYPE(a) != Py_TYPE(b)) return false;
    if (!PyFloat_Check(a)) return PyObject_RichCompareBool(a, b, Py_EQ) > 0;
    union {
        double number;
        uint64_t bits;
    } x = {PyFloat_AsDouble(a)}, y = {PyFloat_AsDouble(b)};
    return x.bits == y.bits;
}

static bool has_items(PyObject *value, PyObject *expected) {
    Py_ssize_t count = PyTuple_Size(expected);
    if (PyObject_Size(value) != count) return false;
    bool same = true;
    if (PyDict_CheckExact(value)) { /* the usual case, which needs no iterator */
        PyObject *key;
        for (Py_ssize_t at = 0, i = 0; same && PyDict_Next(value, &at, &key, NULL); i++)
            same = i < count && is_equal(key, PyTuple_GetItem(expected, i));
        return same;
    }
    PyObject *items = PyObject_GetIter(value);
    for (Py_ssize_t i = 0; same && i < count; i++) {
        PyObject *item = items ? PyIter_Next(items) : NULL;
        same = item && is_equal(item, PyTuple_GetItem(expected, i));
        Py_XDECREF(item);
    }
    Py_XDECREF(items);
    return same;
}

static bool is_accepted(PyObject *predicate, PyObject *value) {
    PyObject *answer = PyObject_CallFunctionObjArgs(predicate, value, NULL);
    Py_XDECREF(answer);
    return answer == Py_True;
}

static bool passes(const row *self, PyObject *value, PyObject *const *values) {
    if (!value || (PyObject *)Py_TYPE(value) != self->type) return !value && self->check == ABSENT;
    switch (self->check) {
    case TYPE: return true;
    case SAME: return value == self->expected;
    case WEAKLY_SAME: return (uintptr_t)value == (uintptr_t)self->number;
    case ALIAS: return value == values[self->number];
    case EQUAL: return is_equal(value, self->expected);
    case LENGTH: return PyObject_Size(value) == self->number;
    case ITEMS: return has_items(value, self->expected);
    /* A write to a loop's row is an error, which a new capture raises. */
    case INPUT:
        return self->expected != Py_True || !kiln_py_tensor(value) ||
               !((kiln_py_tensor_object *)value)->is_loop_row;
    case CONTENTS: return is_accepted(self->expected, value);
    default: return false;
    }
}

/* The first row that must be distinct and has an earlier such row's value, or -1. */
static Py_ssize_t first_repeat(const kiln_py_guard *guard, PyObject *const *values) {
    size_t size = 2 * (size_t)guard->distinct_count + 1;
    PyObject **table = PyMem_Calloc(size, sizeof(PyObject *));
    Py_ssize_t repeat = table ? -1 : 0;
    for (Py_ssize_t i = 0; repeat < 0 && i < guard->count; i++) {
        if (!guard->rows[i].is_distinct) continue;
        size_t at = (uintptr_t)values[i] % size;
        while (table[at] && table[at] != values[i]) at = (at + 1) % size;
        if (table[at]) repeat = i;
        table[at] = values[i];
    }
    PyMem_Free((void *)table);
    return repeat;
}

void kiln_py_match_end(kiln_py_match *match) {
    for (Py_ssize_t i = 0; i < match->value_count; i++) Py_XDECREF(match->values[i]);
    if (match->values != match->room) PyMem_Free((void *)match->values);
}

bool kiln_py_match_begin(kiln_py_match *match, const kiln_py_guard *guard, PyObject *const *roots) {
    size_t needed = 2 * (size_t)guard->count;
    match->values = needed <= sizeof match->room / sizeof(PyObject *)
                        ? match->room
                        : PyMem_Malloc(needed * sizeof(PyObject *));
    match->value_count = match->input_count = 0;
    match->mismatch = -1;
    if (!match->values) return PyErr_NoMemory();
    match->inputs = match->values + guard->count;
    for (Py_ssize_t i = 0; i < guard->count && match->mismatch < 0; i++) {
        const row *self = &guard->rows[i];
        PyObject *value = match->values[match->value_count++] = fetch(self, roots, match->values);
        if (self->check == INPUT) match->inputs[match->input_count++] = value;
        bool has_passed = passes(self, value, match->values);
        if (!has_passed) match->mismatch = i;
        if ((has_passed && value) || !PyErr_Occurred()) continue;
        if (!PyErr_ExceptionMatches(PyExc_Exception)) return false; /* such as Ctrl-C */
        PyErr_Clear();
    }
    if (match->mismatch < 0 && guard->distinct_count > 1)
        match->mismatch = first_repeat(guard, match->values);
    return true;
}

/* first_mismatch(guard, roots): the row that fails, or -1. */
KILN_PY_FUNCTION(first_mismatch) {
    PyObject *roots[KILN_PY_ROOTS];
    if (count != 2) return PyErr_Format(PyExc_TypeError, "first_mismatch takes 2 arguments");
    const kiln_py_guard *guard = kiln_py_guard_of(arguments[0]);
    if (!guard || !PyArg_ParseTuple(arguments[1], "OOO", &roots[0], &roots[1], &roots[2]))
        return NULL;
    kiln_py_match match;
    bool has_run = kiln_py_match_begin(&match, guard, roots);
    kiln_py_match_end(&match);
    return has_run ? PyLong_FromSsize_t(match.mismatch) : NULL;
}

PyMethodDef kiln_py_guards[] = {KILN_PY_ROW(guard, NULL), KILN_PY_ROW(first_mismatch, NULL), {0}};
