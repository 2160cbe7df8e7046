/* Users' shaders, and sequences of them. */
#include "extension.h"

static void free_shader(void *shader) { kiln_shader_free(shader); }
static void free_sequence(void *sequence) { kiln_sequence_free(sequence); }

static kiln_kernel_argument *read_numbers(kiln_py_call *call, PyObject *tuple, size_t *count) {
    if (!PyTuple_Check(tuple) && !kiln_py_expected(call->name, "a tuple of numbers", tuple))
        return NULL;
    *count = (size_t)PyTuple_Size(tuple);
    kiln_kernel_argument *all = kiln_py_scratch(call, *count, sizeof *all);
    for (size_t i = 0; all && i < *count; i++) {
        PyObject *object = PyTuple_GetItem(tuple, (Py_ssize_t)i);
        bool is_integer = PyIndex_Check(object);
        kiln_py_value value;
        if (!kiln_py_convert(call, is_integer ? 'i' : 'f', object, &value)) return NULL;
        all[i] =
            is_integer ? kiln_integer_argument(value.integer) : kiln_real_argument(value.number);
    }
    return all;
}

static bool read_sizes(const kiln_shape *given, const char *what, int64_t missing,
                       int64_t sizes[3]) {
    for (int axis = 0; axis < 3; axis++)
        sizes[axis] = axis < given->rank ? given->dims[axis] : missing;
    return given->rank <= 3 || kiln_fail(KILN_E_ARGUMENT, "%s has at most 3 sizes, not %d", what,
                                         given->rank) == KILN_OK;
}

/* The arguments: the device, the language, the bytes, the entry or "", the local size and the
 * constants. */
static kiln_shader *create(kiln_py_call *call) {
    const kiln_py_value *a = call->values;
    kiln_shader_options options = {*a[3].text ? a[3].text : NULL};
    char *source;
    Py_ssize_t bytes;
    int64_t size[3];
    if (PyBytes_AsStringAndSize(a[2].object, &source, &bytes) < 0 ||
        !read_sizes(&a[4].shape, "local_size", 0, size) ||
        !(options.constants = read_numbers(call, a[5].object, &options.constant_count)))
        return NULL;
    for (int axis = 0; axis < 3; axis++)
        options.local_size[axis] = size[axis] < 0           ? -1
                                   : size[axis] > INT32_MAX ? INT32_MAX
                                                            : (int)size[axis];
    kiln_shader *shader;
    KILN_PY_UNLOCKED(
        shader = kiln_shader_create(a[0].device, a[1].axis, source, (size_t)bytes, &options));
    return shader;
}

KILN_PY_FUNCTION(shader_create) {
    kiln_py_call call;
    kiln_shader *shader =
        kiln_py_begin(&call, "Shader", "DxOcsO", arguments, count) ? create(&call) : NULL;
    return kiln_py_end(&call, kiln_py_handle('H', shader, free_shader));
}

KILN_PY_BIND(shader_local_size, "H", const int *, kiln_shader_local_size(a[0].handle),
             Py_BuildValue("(iii)", result[0], result[1], result[2]))

/* The first arguments: the shader, its tensors, the groups and the push constants. */
static bool dispatch(kiln_py_call *call, kiln_sequence *sequence) {
    const kiln_py_value *a = call->values;
    kiln_dispatch given = {a[1].tensors.items, a[1].tensors.count};
    if (!read_sizes(&a[2].shape, "groups", 1, given.groups) ||
        !(given.push_constants = read_numbers(call, a[3].object, &given.push_constant_count)))
        return false;
    kiln_status status;
    KILN_PY_UNLOCKED(status = sequence ? kiln_sequence_dispatch(sequence, a[0].handle, &given)
                                       : kiln_shader_launch(a[0].handle, &given));
    return status == KILN_OK;
}

/* The positions of the tensors in which the shader's stores would be lost. */
static PyObject *lost_stores(const kiln_shader *shader, PyObject *tuple, size_t count) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *item = PyTuple_GetItem(tuple, (Py_ssize_t)i);
        if (kiln_shader_writes(shader, i) && kiln_py_tensor(item) && kiln_py_loses_stores(item))
            kiln_py_append(&list, PyLong_FromSize_t(i));
    }
    return list;
}

KILN_PY_BIND(shader_lost_stores, "HT", kiln_shader *, a[0].handle,
             lost_stores(result, arguments[1], a[1].tensors.count))

KILN_PY_FUNCTION(shader_launch) {
    kiln_py_call call;
    bool ok = kiln_py_begin(&call, "Shader", "HTsO", arguments, count) && dispatch(&call, NULL);
    return kiln_py_end(&call, ok ? Py_NewRef(Py_None) : NULL);
}

KILN_PY_FUNCTION(sequence_dispatch) {
    kiln_py_call call;
    bool ok = kiln_py_begin(&call, "dispatch", "HTsOQ", arguments, count) &&
              dispatch(&call, call.values[4].handle);
    return kiln_py_end(&call, ok ? Py_NewRef(Py_None) : NULL);
}

KILN_PY_BIND(sequence_create, "D", kiln_sequence *, kiln_sequence_create(a[0].device),
             kiln_py_handle('Q', result, free_sequence))
KILN_PY_BIND_STATUS(sequence_run, "Qb", kiln_sequence_run(a[0].handle, a[1].flag))
KILN_PY_BIND_STATUS(sequence_clear, "Q", (kiln_sequence_clear(a[0].handle), KILN_OK))

PyMethodDef kiln_py_shader[] = {
    KILN_PY_ROW(shader_create, NULL),
    KILN_PY_ROW(shader_local_size, NULL),
    KILN_PY_ROW(shader_launch, NULL),
    KILN_PY_ROW(sequence_create, NULL),
    KILN_PY_ROW(sequence_dispatch, NULL),
    KILN_PY_ROW(sequence_run, NULL),
    KILN_PY_ROW(sequence_clear, NULL),
    KILN_PY_ROW(shader_lost_stores, NULL),
    {0},
};
