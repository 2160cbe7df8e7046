/* ONNX models. */
#include "extension.h"

static void free_model(void *model) { kiln_model_free(model); }

/* A size, an axis's name, or None. */
static PyObject *describe_axes(const kiln_model_port *port) {
    if (!port->has_shape) Py_RETURN_NONE;
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < port->shape.rank; i++)
        kiln_py_append(&list, port->shape.dims[i] >= 0 ? PyLong_FromLongLong(port->shape.dims[i])
                              : port->axis_names[i] ? PyUnicode_DecodeFSDefault(port->axis_names[i])
                                                    : Py_NewRef(Py_None));
    return list;
}

static PyObject *describe_ports(const kiln_model *model,
                                const kiln_model_port *(*get)(const kiln_model *, size_t *)) {
    size_t count;
    const kiln_model_port *ports = get(model, &count);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        kiln_py_append(
            &list, Py_BuildValue(
                       "(NNs)", PyUnicode_DecodeFSDefault(ports[i].name), describe_axes(&ports[i]),
                       ports[i].dtype == KILN_AUTO ? NULL : kiln_dtype_name(ports[i].dtype)));
    return list;
}

static PyObject *run_model(kiln_py_call *call, kiln_model *model, const kiln_py_value *names,
                           const kiln_py_value *inputs) {
    if (names->texts.count != inputs->tensors.count) {
        kiln_fail(KILN_E_ARGUMENT, "Model: each input needs one name");
        return NULL;
    }
    size_t count;
    kiln_model_outputs(model, &count);
    kiln_tensor **outputs = kiln_py_scratch(call, count, sizeof(void *));
    kiln_status status = KILN_E_NOMEM;
    if (outputs)
        KILN_PY_UNLOCKED(status =
                             kiln_model_run_named(model, names->texts.items, inputs->tensors.items,
                                                  inputs->tensors.count, outputs));
    return status == KILN_OK ? kiln_py_wrap_all(outputs, count) : NULL;
}

KILN_PY_FUNCTION(model_run) {
    kiln_py_call call;
    bool has_begun = kiln_py_begin(&call, "Model", "MST", arguments, count);
    return kiln_py_end(
        &call, has_begun ? run_model(&call, call.values[0].handle, &call.values[1], &call.values[2])
                         : NULL);
}

KILN_PY_BIND(model_load, "Dcd", kiln_model *, kiln_model_load(a[0].device, a[1].text, a[2].dtype),
             kiln_py_handle('M', result, free_model))
KILN_PY_BIND(model_describe, "M", kiln_model *, a[0].handle,
             Py_BuildValue("(NNN)", describe_ports(result, kiln_model_inputs),
                           describe_ports(result, kiln_model_optional_inputs),
                           describe_ports(result, kiln_model_outputs)))
KILN_PY_BIND(model_operator, "i", const char *, kiln_model_operator((size_t)a[0].integer),
             Py_BuildValue("z", result))

PyMethodDef kiln_py_model[] = {
    KILN_PY_ROW(model_load, NULL),
    KILN_PY_ROW(model_describe, NULL),
    KILN_PY_ROW(model_run, NULL),
    KILN_PY_ROW(model_operator, NULL),
    {0},
};
