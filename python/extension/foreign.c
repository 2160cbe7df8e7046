/* Captures that run in another framework's memory. kiln/_torch/segment.py is the other half. */
#include "extension.h"

static void free_capture(void *capture) { kiln_capture_free(capture); }

static PyObject *handle_of(kiln_capture *capture) {
    return kiln_py_handle('F', capture, free_capture);
}

static bool end_capture(kiln_py_call *call, kiln_capture *capture, PyObject *results,
                        PyObject *earlier_handle) {
    kiln_py_value outputs, earlier = {0};
    if (!kiln_py_convert(call, 'T', results, &outputs) ||
        (earlier_handle != Py_None && !kiln_py_convert(call, 'F', earlier_handle, &earlier)))
        return false;
    kiln_status status = KILN_OK;
    if (earlier.handle) KILN_PY_UNLOCKED(status = kiln_capture_follow(capture, earlier.handle));
    if (status == KILN_OK)
        KILN_PY_UNLOCKED(
            status = kiln_capture_end(capture, outputs.tensors.items, outputs.tensors.count));
    return status == KILN_OK;
}

/* foreign_capture(function, inputs, earlier): `earlier` is one for other sizes, or None. */
KILN_PY_FUNCTION(foreign_capture) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_capture *capture = NULL;
    PyObject *results = kiln_py_begin(&call, "jit", "OTO", arguments, count)
                            ? kiln_py_trace(&call, a[0].object, &a[1], &capture)
                            : NULL;
    if (results && end_capture(&call, capture, results, a[2].object))
        return kiln_py_end(&call, handle_of(capture));
    kiln_capture_free(capture);
    return kiln_py_end(&call, NULL);
}

static kiln_capture *with_weights(const kiln_py_value *a) {
    if (a[1].tensors.count == a[2].tensors.count)
        return kiln_capture_with_weights(a[0].handle, a[1].tensors.items, a[2].tensors.items,
                                         a[1].tensors.count);
    kiln_fail(KILN_E_ARGUMENT, "jit: each weight needs one to replace it");
    return NULL;
}

KILN_PY_BIND(foreign_with_weights, "FTT", kiln_capture *, with_weights(a), handle_of(result))

static Py_ssize_t workspace_of(kiln_capture *capture) {
    size_t bytes = 0;
    return kiln_capture_workspace(capture, &bytes) == KILN_OK ? (Py_ssize_t)bytes : -1;
}

KILN_PY_BIND(foreign_workspace, "F", Py_ssize_t, workspace_of(a[0].handle),
             result < 0 ? NULL : PyLong_FromSsize_t(result))
KILN_PY_BIND_TENSOR(borrow_constant, "Ddsi",
                    kiln_borrow_constant(a[0].device, a[1].dtype, a[2].shape,
                                         (uint64_t)a[3].integer))

KILN_PY_BIND_TENSOR(attention_resume, "tttobftt",
                    kiln_attention_resume(a[0].tensor, a[1].tensor, a[2].tensor, a[3].tensor,
                                          a[4].flag, a[5].number, a[6].tensor, a[7].tensor))

KILN_PY_FUNCTION(attention_forward) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_tensor *results[2] = {0};
    if (kiln_py_begin(&call, "attention", "tttobf", arguments, count))
        KILN_PY_UNLOCKED(kiln_attention_forward(a[0].tensor, a[1].tensor, a[2].tensor, a[3].tensor,
                                                a[4].flag, a[5].number, &results[0], &results[1]));
    return kiln_py_end(&call, kiln_py_wrap_all(results, 2));
}

static bool read_addresses(kiln_py_call *call, PyObject *list, const uint64_t **addresses,
                           size_t *count) {
    if (!PyList_Check(list)) return kiln_py_expected(call->name, "a list of addresses", list);
    *count = (size_t)PyList_Size(list);
    uint64_t *items = kiln_py_scratch(call, *count, sizeof *items);
    for (size_t i = 0; items && i < *count; i++)
        items[i] = PyLong_AsUnsignedLongLong(PyList_GetItem(list, (Py_ssize_t)i));
    *addresses = items;
    return items && !PyErr_Occurred();
}

/* foreign_replay(capture, inputs, outputs, workspace, stream, seed) */
KILN_PY_FUNCTION(foreign_replay) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_foreign_call foreign = {0};
    if (!kiln_py_begin(&call, "jit", "FOOiii", arguments, count) ||
        !read_addresses(&call, a[1].object, &foreign.inputs, &foreign.input_count) ||
        !read_addresses(&call, a[2].object, &foreign.outputs, &foreign.output_count))
        return kiln_py_end(&call, NULL);
    foreign.workspace = (uint64_t)a[3].integer;
    foreign.stream = (uint64_t)a[4].integer;
    foreign.seed = (uint64_t)a[5].integer;
    kiln_status status;
    KILN_PY_UNLOCKED(status = kiln_capture_replay_foreign(a[0].handle, &foreign));
    return kiln_py_end(&call, kiln_py_none(status));
}

PyMethodDef kiln_py_foreign[] = {
    KILN_PY_ROW(foreign_capture, NULL),   KILN_PY_ROW(foreign_with_weights, NULL),
    KILN_PY_ROW(foreign_workspace, NULL), KILN_PY_ROW(foreign_replay, NULL),
    KILN_PY_ROW(borrow_constant, NULL),   KILN_PY_ROW(attention_forward, NULL),
    KILN_PY_ROW(attention_resume, NULL),  {0},
};
