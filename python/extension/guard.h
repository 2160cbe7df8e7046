/* Guards: what a call's Python state must be like, for a capture to be replayed. */
#ifndef KILN_PYTHON_GUARD_H
#define KILN_PYTHON_GUARD_H

#include "extension.h"

/* A call's state is reached from its arguments, its keyword arguments and its function. */
enum { KILN_PY_ROOTS = 3 };

typedef struct kiln_py_guard kiln_py_guard;

/* The one inside a Guard of kiln._jit_guard, which must outlive it; or NULL, with an exception. */
const kiln_py_guard *kiln_py_guard_of(PyObject *object);

/* What a guard found in one call's state. */
typedef struct kiln_py_match {
    Py_ssize_t mismatch; /* the first row that failed, or -1 */
    PyObject **values;   /* a reference for each row up to that one; NULL where it is absent */
    PyObject **inputs;   /* those of them that are the capture's inputs */
    Py_ssize_t value_count, input_count;
    PyObject *room[64];
} kiln_py_match;

/* False only with an exception. End the match either way. */
bool kiln_py_match_begin(kiln_py_match *match, const kiln_py_guard *guard, PyObject *const *roots);
void kiln_py_match_end(kiln_py_match *match);

#endif
