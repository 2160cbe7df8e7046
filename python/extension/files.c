/* Tensor files, checkpoints and graph files. */
#include "extension.h"

KILN_PY_BIND_TENSOR(load, "Dc", kiln_load(a[0].device, a[1].text))
KILN_PY_BIND_STATUS(save, "ct", kiln_save(a[0].text, a[1].tensor))
KILN_PY_BIND(is_checkpoint, "c", kiln_file_format, kiln_file_format_of(a[0].text),
             PyBool_FromLong(result == KILN_FORMAT_SAFETENSORS || result == KILN_FORMAT_GGUF ||
                             result == KILN_FORMAT_NPZ))

/* A GGUF file's strings need not be UTF-8. Those that are not can be encoded back the same way. */
static PyObject *text_of(const char *chars, size_t length) {
    return PyUnicode_DecodeUTF8(chars, (Py_ssize_t)length, "surrogateescape");
}

static PyObject *named(const char *name, PyObject *item) {
    return item ? Py_BuildValue("(NN)", text_of(name, strlen(name)), item) : NULL;
}

static PyObject *load_entries(kiln_checkpoint *checkpoint, kiln_device *device) {
    if (!checkpoint) return NULL;
    size_t count;
    const kiln_checkpoint_entry *entries = kiln_checkpoint_entries(checkpoint, &count);
    PyObject *list = PyList_New(0);
    /* A type that Kiln lacks is refused before gigabytes have been read. */
    for (size_t i = 0; list && i < count; i++)
        if (entries[i].dtype == KILN_AUTO &&
            !kiln_checkpoint_load(checkpoint, device, entries[i].name))
            Py_CLEAR(list);
    for (size_t i = 0; list && i < count; i++) {
        kiln_tensor *tensor;
        KILN_PY_UNLOCKED(tensor = kiln_checkpoint_load(checkpoint, device, entries[i].name));
        PyObject *item = PyErr_CheckSignals() == 0 ? kiln_py_wrap(tensor) : NULL;
        kiln_py_append(&list, named(entries[i].name, item));
    }
    kiln_checkpoint_close(checkpoint);
    return list;
}

static PyObject *items_of(const kiln_metadata_value *value);

static PyObject *object_of(const kiln_metadata_value *value) {
    PyObject *items = items_of(value);
    if (!items || value->is_array) return items;
    PyObject *only = PySequence_GetItem(items, 0);
    Py_DECREF(items);
    return only;
}

static PyObject *items_of(const kiln_metadata_value *value) {
    if (value->numbers)
        return kiln_py_hook("numbers", "(sy#)", kiln_dtype_name(value->dtype), value->numbers,
                            (Py_ssize_t)(value->count * kiln_dtype_size(value->dtype)));
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < value->count; i++)
        kiln_py_append(&list, value->arrays
                                  ? object_of(&value->arrays[i])
                                  : text_of(value->strings[i].chars, value->strings[i].length));
    return list;
}

static PyObject *load_metadata(kiln_checkpoint *checkpoint) {
    if (!checkpoint) return NULL;
    size_t count;
    const kiln_metadata_value *values = kiln_checkpoint_values(checkpoint, &count);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        kiln_py_append(&list, named(values[i].key, object_of(&values[i])));
    kiln_checkpoint_close(checkpoint);
    return list;
}

KILN_PY_BIND(load_checkpoint, "Dc", kiln_checkpoint *, kiln_checkpoint_open(a[1].text),
             load_entries(result, a[0].device))
KILN_PY_BIND(load_metadata, "c", kiln_checkpoint *, kiln_checkpoint_open(a[0].text),
             load_metadata(result))

/* The arguments: the path, the names, the tensors, and the metadata's keys and values in turn. */
static kiln_status save_checkpoint(const kiln_py_value *a, kiln_metadata *pairs) {
    if (a[1].texts.count != a[2].tensors.count)
        return kiln_fail(KILN_E_ARGUMENT, "save: each tensor needs one name");
    size_t count = a[3].texts.count / 2;
    for (size_t i = 0; i < count; i++)
        pairs[i] = (kiln_metadata){a[3].texts.items[2 * i], a[3].texts.items[2 * i + 1]};
    return kiln_checkpoint_save(a[0].text, a[1].texts.items, a[2].tensors.items, a[2].tensors.count,
                                pairs, count);
}

KILN_PY_FUNCTION(save_checkpoint) {
    kiln_py_call call;
    kiln_metadata *pairs = NULL;
    kiln_status status = KILN_E_ARGUMENT;
    if (kiln_py_begin(&call, "save", "cSTS", arguments, count))
        pairs = kiln_py_scratch(&call, call.values[3].texts.count / 2, sizeof *pairs);
    if (pairs) KILN_PY_UNLOCKED(status = save_checkpoint(call.values, pairs));
    return kiln_py_end(&call, kiln_py_none(status));
}

static void close_graph(void *graph) { kiln_graph_file_close(graph); }

static PyObject *describe_graph(const kiln_graph_file *graph) {
    size_t count;
    const kiln_graph_input *inputs = kiln_graph_file_inputs(graph, &count);
    PyObject *list = PyList_New(0);
    for (const kiln_graph_input *input = inputs; list && input < inputs + count; input++)
        kiln_py_append(&list, Py_BuildValue("(sNsO)", input->name, kiln_py_shape(&input->shape),
                                            kiln_dtype_name(input->dtype),
                                            input->values ? Py_True : Py_False));
    return Py_BuildValue("(sN)", kiln_graph_file_name(graph), list);
}

static kiln_tensor *make_input(const kiln_graph_file *graph, int64_t position, kiln_device *device,
                               kiln_dtype dtype) {
    size_t count;
    const kiln_graph_input *inputs = kiln_graph_file_inputs(graph, &count);
    if ((size_t)position < count) return kiln_graph_input_make(&inputs[position], device, dtype);
    kiln_fail(KILN_E_INDEX, "the graph has only %zu inputs", count);
    return NULL;
}

KILN_PY_BIND(graph_open, "c", kiln_graph_file *, kiln_graph_file_open(a[0].text),
             kiln_py_handle('G', result, close_graph))
KILN_PY_BIND(graph_describe, "G", kiln_graph_file *, a[0].handle, describe_graph(result))
KILN_PY_BIND_TENSOR(graph_input, "GiDd",
                    make_input(a[0].handle, a[1].integer, a[2].device, a[3].dtype))
KILN_PY_BIND_TENSOR(graph_apply, "GTp",
                    kiln_graph_file_apply(a[0].handle, a[1].tensors.items, a[1].tensors.count,
                                          a[2].precision))

PyMethodDef kiln_py_files[] = {
    KILN_PY_ROW(load, NULL),
    KILN_PY_ROW(save, NULL),
    KILN_PY_ROW(is_checkpoint, NULL),
    KILN_PY_ROW(load_checkpoint, NULL),
    KILN_PY_ROW(load_metadata, NULL),
    KILN_PY_ROW(save_checkpoint, NULL),
    KILN_PY_ROW(graph_open, NULL),
    KILN_PY_ROW(graph_describe, NULL),
    KILN_PY_ROW(graph_input, NULL),
    KILN_PY_ROW(graph_apply, NULL),
    {0},
};
