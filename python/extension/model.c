/* ONNX models. */
#include "extension.h"

#include <stdlib.h>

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
    for (size_t i = 0; list && i < count; i++) {
        kiln_model_type type = kiln_model_port_type(model, &ports[i]);
        kiln_py_append(
            &list,
            Py_BuildValue("(NNzzii)", PyUnicode_DecodeFSDefault(ports[i].name),
                          describe_axes(&ports[i]),
                          ports[i].dtype == KILN_AUTO ? NULL : kiln_dtype_name(ports[i].dtype),
                          type.narrow, type.is_sequence, type.is_optional));
    }
    return list;
}

/* From a tensor, a tuple of them for a sequence, or None. */
static bool convert_input(kiln_py_call *call, PyObject *object, kiln_model_value *input) {
    kiln_py_value converted = {0};
    bool is_sequence = PyTuple_Check(object);
    if (object != Py_None && !(is_sequence ? kiln_py_convert(call, 'T', object, &converted)
                                           : kiln_py_convert_all(call, &object, 1, &converted)))
        return false;
    *input = (kiln_model_value){object == Py_None ? KILN_MODEL_NONE
                                : is_sequence     ? KILN_MODEL_SEQUENCE
                                                  : KILN_MODEL_TENSOR,
                                converted.tensors.items, converted.tensors.count};
    return true;
}

static PyObject *wrap_outputs(const kiln_model_value *outputs, size_t count) {
    PyObject *list = PyList_New(0);
    for (const kiln_model_value *y = outputs; y < outputs + count; y++) {
        if (list)
            kiln_py_append(&list, y->kind == KILN_MODEL_NONE ? Py_NewRef(Py_None)
                                  : y->kind == KILN_MODEL_TENSOR
                                      ? kiln_py_wrap(y->tensors[0])
                                      : kiln_py_wrap_all(y->tensors, y->count));
        free((void *)y->tensors);
    }
    return list;
}

static PyObject *run_model(kiln_py_call *call, kiln_model *model, const kiln_py_value *names,
                           PyObject *given) {
    size_t count = names->texts.count, output_count;
    if (!PyTuple_Check(given) || (size_t)PyTuple_Size(given) != count) {
        kiln_fail(KILN_E_ARGUMENT, "Model: each input needs one name");
        return NULL;
    }
    kiln_model_outputs(model, &output_count);
    kiln_model_value *values = kiln_py_scratch(call, count + output_count, sizeof *values);
    if (!values) return NULL;
    for (size_t i = 0; i < count; i++)
        if (!convert_input(call, PyTuple_GetItem(given, (Py_ssize_t)i), &values[i])) return NULL;
    kiln_status status;
    KILN_PY_UNLOCKED(
        status = kiln_model_run_values(model, names->texts.items, values, count, values + count));
    return status == KILN_OK ? wrap_outputs(values + count, output_count) : NULL;
}

KILN_PY_FUNCTION(model_run) {
    kiln_py_call call;
    bool has_begun = kiln_py_begin(&call, "Model", "MSO", arguments, count);
    return kiln_py_end(&call, has_begun ? run_model(&call, call.values[0].handle, &call.values[1],
                                                    call.values[2].object)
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
