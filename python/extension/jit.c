/* Capturing a Python function of tensors, and replaying it. */
#include "extension.h"

#include <stdlib.h>

typedef struct captured {
    kiln_capture *capture;
    size_t output_count;
} captured;

static void free_captured(void *handle) {
    captured *self = handle;
    kiln_capture_free(self->capture);
    free(self);
}

bool kiln_py_trace(kiln_py_call *call, PyObject *function, const kiln_py_value *inputs,
                   kiln_capture **capture, kiln_py_value *outputs) {
    size_t count = inputs->tensors.count;
    kiln_tensor **placeholders = kiln_py_scratch(call, count, sizeof(void *));
    if (!placeholders) return false;
    KILN_PY_UNLOCKED(*capture = kiln_capture_begin(inputs->tensors.items, count, placeholders));
    if (!*capture || PyErr_Occurred()) return false;

    PyObject *arguments = kiln_py_hold(call, kiln_py_wrap_all(placeholders, count));
    PyObject *results = arguments ? PyObject_CallObject(function, arguments) : NULL;
    return kiln_py_hold(call, results) && kiln_py_convert(call, 'T', results, outputs);
}

static bool record(kiln_py_call *call, captured *self, PyObject *function,
                   const kiln_py_value *inputs) {
    kiln_py_value outputs;
    if (!kiln_py_trace(call, function, inputs, &self->capture, &outputs)) return false;
    self->output_count = outputs.tensors.count;
    kiln_status status;
    KILN_PY_UNLOCKED(
        status = kiln_capture_end(self->capture, outputs.tensors.items, self->output_count));
    return status == KILN_OK;
}

/* capture(function, inputs): `function` takes the placeholders and gives a tuple of tensors. */
KILN_PY_FUNCTION(capture) {
    kiln_py_call call;
    if (!kiln_py_begin(&call, "jit", "OT", arguments, count)) return kiln_py_end(&call, NULL);
    captured *self = calloc(1, sizeof *self);
    if (!self) return kiln_py_end(&call, PyErr_NoMemory());
    /* Held by the call, so that a capture that fails is abandoned when the call ends. */
    PyObject *handle = kiln_py_hold(&call, kiln_py_handle('C', self, free_captured));
    bool recorded = handle && record(&call, self, call.values[0].object, &call.values[1]);
    return kiln_py_end(&call, recorded ? Py_NewRef(handle) : NULL);
}

static PyObject *replay(kiln_py_call *call, const captured *self, kiln_tensor *const *inputs,
                        size_t count) {
    if (!kiln_capture_matches(self->capture, inputs, count)) Py_RETURN_NONE;
    kiln_tensor **outputs = kiln_py_scratch(call, self->output_count, sizeof(void *));
    if (!outputs) return NULL;
    kiln_status status;
    KILN_PY_UNLOCKED(status = kiln_capture_replay(self->capture, inputs, count, outputs));
    return status == KILN_OK ? kiln_py_wrap_all(outputs, self->output_count) : NULL;
}

/* replay(capture, inputs): the outputs, or None if the inputs are not like the captured ones. */
KILN_PY_FUNCTION(replay) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    if (!kiln_py_begin(&call, "jit", "CT", arguments, count)) return kiln_py_end(&call, NULL);
    return kiln_py_end(&call, replay(&call, a[0].handle, a[1].tensors.items, a[1].tensors.count));
}

/* replay_plain(capture, arguments): the same, but None also if an argument is not a tensor, or if
 * this thread is capturing. */
KILN_PY_FUNCTION(replay_plain) {
    bool is_plain = count == 2 && PyTuple_Check(arguments[1]) && !kiln_capturing();
    for (Py_ssize_t i = is_plain ? PyTuple_Size(arguments[1]) : 0; is_plain && i-- > 0;)
        is_plain = kiln_py_tensor(PyTuple_GetItem(arguments[1], i));
    return is_plain ? py_replay(NULL, arguments, count) : Py_NewRef(Py_None);
}

/* tensors(inputs): each of them as a tensor. Arrays go to the device of the first tensor. */
KILN_PY_FUNCTION(tensors) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    if (!kiln_py_begin(&call, "jit", "T", arguments, count)) return kiln_py_end(&call, NULL);
    return kiln_py_end(&call, kiln_py_wrap_all(a[0].tensors.items, a[0].tensors.count));
}

static PyObject *py_capturing(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(kiln_capturing());
}

PyMethodDef kiln_py_jit[] = {
    KILN_PY_ROW(capture, NULL),
    KILN_PY_ROW(replay, NULL),
    KILN_PY_ROW(replay_plain, NULL),
    KILN_PY_ROW(tensors, NULL),
    {"capturing", py_capturing, METH_NOARGS, NULL},
    {0},
};
