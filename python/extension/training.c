/* Gradients and optimisers. kiln/_grad.py and kiln/optim.py are the other half. */
#include "extension.h"

/* An exception from a callback waits here, since Kiln goes on to release tensors, and releasing a
 * borrowed one runs its owner's code. */
static _Thread_local struct { PyObject *type, *value, *traceback; } raised;

/* Kiln calls back without the GIL. */
static void enter_python(void) { kiln_py_relock(PyGILState_GetThisThreadState()); }

static kiln_status leave_python(bool succeeded) {
    if (!succeeded) {
        kiln_py_raise();
        PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
    }
    kiln_py_unlock();
    return succeeded ? KILN_OK : kiln_fail(KILN_E_ARGUMENT, "the function raised an exception");
}

static PyObject *end(kiln_py_call *call, PyObject *result) {
    if (raised.type) PyErr_Restore(raised.type, raised.value, raised.traceback);
    raised.type = NULL;
    return kiln_py_end(call, result);
}

typedef struct callback {
    kiln_py_call *call;
    PyObject *function, *result;
} callback;

/* The function takes no arguments. If there is room for an output, it returns a tensor. */
static kiln_status call_back(void *context, kiln_tensor *const *Py_UNUSED(inputs),
                             size_t Py_UNUSED(count), kiln_tensor **output) {
    callback *self = context;
    enter_python();
    self->result = kiln_py_hold(self->call, PyObject_CallNoArgs(self->function));
    if (self->result && output && !(*output = kiln_py_tensor(self->result)))
        return leave_python(kiln_py_expected("grad", "a tensor for the result", self->result));
    return leave_python(self->result);
}

/* grad(function, inputs, wants_value): the gradients, and then any value. */
KILN_PY_FUNCTION(grad) {
    kiln_py_call call;
    if (!kiln_py_begin(&call, "grad", "OTb", arguments, count)) return kiln_py_end(&call, NULL);
    const kiln_py_value *a = call.values;
    size_t inputs = a[1].tensors.count;
    callback self = {&call, a[0].object};
    kiln_tensor **results = kiln_py_scratch(&call, inputs + 1, sizeof(void *));
    bool ok = results;
    if (ok && a[2].flag)
        KILN_PY_UNLOCKED(ok = (results[inputs] = kiln_value_and_grad(
                                   call_back, &self, a[1].tensors.items, inputs, results)));
    else if (ok)
        KILN_PY_UNLOCKED(ok = kiln_grad(call_back, &self, a[1].tensors.items, inputs, results) ==
                              KILN_OK);
    return end(&call, ok ? kiln_py_wrap_all(results, inputs + a[2].flag) : NULL);
}

static void free_pullback(void *pullback) { kiln_pullback_free(pullback); }

/* vjp(function, inputs): the function takes no arguments, and returns a tuple of tensors. */
KILN_PY_FUNCTION(vjp) {
    kiln_py_call call;
    if (!kiln_py_begin(&call, "vjp", "OT", arguments, count)) return kiln_py_end(&call, NULL);
    const kiln_py_value *a = call.values;
    kiln_pullback *pullback = kiln_vjp_begin(a[1].tensors.items, a[1].tensors.count);
    PyObject *result = pullback ? kiln_py_hold(&call, PyObject_CallNoArgs(a[0].object)) : NULL;
    kiln_py_value outputs;
    if (result && kiln_py_convert(&call, 'T', result, &outputs) &&
        kiln_vjp_end(pullback, outputs.tensors.items, outputs.tensors.count) == KILN_OK)
        return kiln_py_end(&call, kiln_py_handle('P', pullback, free_pullback));
    PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
    kiln_pullback_free(pullback);
    return end(&call, NULL);
}

/* Tensors and numbers, from a tuple of exactly so many. */
static bool convert_operands(kiln_py_call *call, PyObject *tuple, size_t count,
                             kiln_tensor **operands) {
    if (!PyTuple_Check(tuple) || (size_t)PyTuple_Size(tuple) != count)
        return kiln_py_expected(call->name, "a tuple with an item for each tensor", tuple);
    for (size_t i = 0; i < count; i++) {
        kiln_py_value value;
        if (!kiln_py_convert(call, 'o', PyTuple_GetItem(tuple, (Py_ssize_t)i), &value))
            return false;
        operands[i] = value.tensor;
    }
    return true;
}

/* pull_back(pullback, cotangents, output_count, input_count) */
KILN_PY_FUNCTION(pull_back) {
    kiln_py_call call;
    if (!kiln_py_begin(&call, "vjp", "POii", arguments, count)) return kiln_py_end(&call, NULL);
    const kiln_py_value *a = call.values;
    size_t outputs = (size_t)a[2].integer, inputs = (size_t)a[3].integer;
    kiln_tensor **cotangents = kiln_py_scratch(&call, outputs + inputs, sizeof(void *));
    bool ok = cotangents && convert_operands(&call, a[1].object, outputs, cotangents);
    if (ok)
        KILN_PY_UNLOCKED(ok = kiln_pull_back(a[0].handle, cotangents, cotangents + outputs) ==
                              KILN_OK);
    return end(&call, ok ? kiln_py_wrap_all(cotangents + outputs, inputs) : NULL);
}

/* checkpoint(function): what the function returns. */
KILN_PY_FUNCTION(checkpoint) {
    kiln_py_call call;
    bool ok = kiln_py_begin(&call, "checkpoint", "O", arguments, count);
    callback self = {&call, ok ? call.values[0].object : NULL};
    if (ok)
        KILN_PY_UNLOCKED(ok = kiln_call_checkpointed(call_back, &self, NULL, 0, NULL) == KILN_OK);
    return end(&call, ok ? Py_NewRef(self.result) : NULL);
}

typedef struct backward {
    PyObject *function;
    size_t inputs, outputs;
} backward;

static kiln_status call_backward(void *context, kiln_tensor *const *inputs,
                                 kiln_tensor *const *outputs, kiln_tensor *const *cotangents,
                                 kiln_tensor **gradients) {
    const backward *self = context;
    enter_python();
    PyObject *result = PyObject_CallFunction(
        self->function, "NNN", kiln_py_wrap_all(inputs, self->inputs),
        kiln_py_wrap_all(outputs, self->outputs), kiln_py_wrap_all(cotangents, self->outputs));
    bool ok = result && ((PyTuple_Check(result) && (size_t)PyTuple_Size(result) == self->inputs) ||
                         kiln_py_expected("custom_vjp", "a tuple of gradients", result));
    for (size_t i = 0; ok && i < self->inputs; i++) {
        kiln_tensor *gradient = kiln_py_tensor(PyTuple_GetItem(result, (Py_ssize_t)i));
        ok = (gradients[i] = gradient ? kiln_copy(gradient) : kiln_scalar(0));
    }
    Py_XDECREF(result);
    return leave_python(ok);
}

static void free_backward(void *context) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(((backward *)context)->function);
    PyMem_Free(context);
    PyGILState_Release(state);
}

/* attach_backward(function, inputs, outputs): the new outputs. The function is given tuples of
 * inputs, outputs and cotangents, and returns a tensor or None for each input. */
KILN_PY_FUNCTION(attach_backward) {
    kiln_py_call call;
    if (!kiln_py_begin(&call, "custom_vjp", "OTT", arguments, count))
        return kiln_py_end(&call, NULL);
    const kiln_py_value *a = call.values;
    backward *self = PyMem_Malloc(sizeof *self);
    if (!self) return kiln_py_end(&call, PyErr_NoMemory());
    *self = (backward){Py_NewRef(a[0].object), a[1].tensors.count, a[2].tensors.count};
    kiln_status status = kiln_attach_backward((kiln_backward){call_backward, self, free_backward},
                                              a[1].tensors.items, a[1].tensors.count,
                                              a[2].tensors.items, a[2].tensors.count);
    return kiln_py_end(&call,
                       status ? NULL : kiln_py_wrap_all(a[2].tensors.items, a[2].tensors.count));
}

static PyObject *py_differentiating(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(kiln_differentiating());
}

KILN_PY_BIND(set_default_precision, "i", kiln_precision,
             kiln_set_default_precision((kiln_precision)a[0].integer), PyLong_FromLong(result))
KILN_PY_BIND_STATUS(random_resume, "ii",
                    (kiln_random_resume((uint64_t)a[0].integer, (uint64_t)a[1].integer), KILN_OK))

static PyObject *py_random_position(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    uint64_t seed, draws;
    kiln_random_position(&seed, &draws);
    return Py_BuildValue("LL", (long long)seed, (long long)draws);
}

/* The first arguments of a step: a tuple of parameters, gradients and then `states` more runs of
 * tensors; the learning rate; the weight decay; and a byte for each parameter that is exempt. */
static bool begin_step(kiln_py_call *call, size_t states, kiln_step_options *step) {
    const kiln_py_value *a = call->values;
    size_t count = a[0].tensors.count / (2 + states);
    if (!PyBytes_Check(a[3].object) || (size_t)PyBytes_Size(a[3].object) != count)
        return kiln_py_expected(call->name, "a byte for each parameter", a[3].object);
    *step = (kiln_step_options){a[0].tensors.items,
                                a[0].tensors.items + count,
                                count,
                                a[1].tensor,
                                a[2].number,
                                (const bool *)PyBytes_AsString(a[3].object)};
    return true;
}

KILN_PY_FUNCTION(sgd_step) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_step_options step;
    bool ok = kiln_py_begin(&call, "sgd", "TtfOfb", arguments, count) &&
              begin_step(&call, a[4].number != 0, &step);
    if (ok)
        KILN_PY_UNLOCKED(
            ok = !kiln_sgd_step(&step, step.gradients + step.count, a[4].number, a[5].flag));
    return kiln_py_end(&call, ok ? Py_NewRef(Py_None) : NULL);
}

KILN_PY_FUNCTION(adamw_step) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_step_options step;
    bool ok =
        kiln_py_begin(&call, "adamw", "TtfOtfff", arguments, count) && begin_step(&call, 2, &step);
    if (ok)
        KILN_PY_UNLOCKED(ok = !kiln_adamw_step(&step, step.gradients + step.count,
                                               step.gradients + 2 * step.count, a[4].tensor,
                                               a[5].number, a[6].number, a[7].number));
    return kiln_py_end(&call, ok ? Py_NewRef(Py_None) : NULL);
}

KILN_PY_BIND_TENSOR(optimizer_state, "t", kiln_optimizer_state(a[0].tensor))
KILN_PY_BIND_TENSOR(clip_grad_norm, "Tf",
                    kiln_clip_grad_norm(a[0].tensors.items, a[0].tensors.count, a[1].number))

PyMethodDef kiln_py_training[] = {
    KILN_PY_ROW(grad, NULL),
    KILN_PY_ROW(vjp, NULL),
    KILN_PY_ROW(pull_back, NULL),
    KILN_PY_ROW(checkpoint, NULL),
    KILN_PY_ROW(attach_backward, NULL),
    {"differentiating", py_differentiating, METH_NOARGS, NULL},
    KILN_PY_ROW(set_default_precision, NULL),
    KILN_PY_ROW(random_resume, NULL),
    {"random_position", py_random_position, METH_NOARGS, NULL},
    KILN_PY_ROW(sgd_step, NULL),
    KILN_PY_ROW(adamw_step, NULL),
    KILN_PY_ROW(optimizer_state, NULL),
    KILN_PY_ROW(clip_grad_norm, NULL),
    {0},
};
