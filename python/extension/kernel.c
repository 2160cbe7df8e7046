/* Kernels in the tile language. */
#include "extension.h"

#include <stdlib.h>

static void free_kernel(void *kernel) { kiln_kernel_free(kernel); }

/* The arguments: the source, its file name, the entry or "", and alternating names and values. */
static kiln_kernel *create(const kiln_py_value *a, kiln_define *defines) {
    kiln_kernel_options options = {.file_name = a[1].text,
                                   .entry = *a[2].text ? a[2].text : NULL,
                                   .defines = defines,
                                   .define_count = a[3].texts.count / 2,
                                   .quiet = true};
    for (size_t i = 0; i < options.define_count; i++)
        defines[i] = (kiln_define){a[3].texts.items[2 * i], a[3].texts.items[2 * i + 1]};
    return kiln_kernel_create(a[0].text, &options);
}

KILN_PY_FUNCTION(kernel_create) {
    kiln_py_call call;
    kiln_define *defines = NULL;
    kiln_kernel *kernel = NULL;
    if (kiln_py_begin(&call, "Kernel", "cccS", arguments, count))
        defines = kiln_py_scratch(&call, call.values[3].texts.count / 2, sizeof *defines);
    if (defines) KILN_PY_UNLOCKED(kernel = create(call.values, defines));
    return kiln_py_end(&call, kiln_py_handle('K', kernel, free_kernel));
}

static PyObject *integer_list(const int32_t *values, size_t count) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++) kiln_py_append(&list, PyLong_FromLong(values[i]));
    return list;
}

static PyObject *describe_parameters(const kiln_kernel *kernel) {
    size_t count;
    const kiln_kernel_parameter *all = kiln_kernel_parameters(kernel, &count);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        kiln_py_append(&list, Py_BuildValue("(ssNN)", all[i].name, kiln_dtype_name(all[i].dtype),
                                            PyBool_FromLong(all[i].is_pointer),
                                            PyBool_FromLong(all[i].is_written)));
    return list;
}

static PyObject *describe_tunables(const kiln_kernel *kernel) {
    size_t count;
    const kiln_tunable *all = kiln_kernel_tunables(kernel, &count);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        kiln_py_append(&list, Py_BuildValue("(sN)", all[i].name,
                                            integer_list(all[i].values, all[i].value_count)));
    return list;
}

KILN_PY_BIND(kernel_describe, "K", kiln_kernel *, a[0].handle,
             Py_BuildValue("(syNN)", kiln_kernel_name(result), kiln_kernel_warnings(result),
                           describe_parameters(result), describe_tunables(result)))

/* The range is checked here, since in C -1 and 2^64 - 1 have the same bits. */
static bool read_uint64(kiln_py_call *call, const char *name, PyObject *object, int64_t *bits) {
    PyObject *integer = kiln_py_hold(call, PyNumber_Index(object));
    if (!integer) return false;
    *bits = (int64_t)PyLong_AsUnsignedLongLong(integer);
    if (!PyErr_Occurred()) return true;
    PyErr_Clear();
    kiln_fail(KILN_E_OVERFLOW, "%s: the value of %s is out of range for uint64", call->name, name);
    return false;
}

/* A pair of an address and a size in bytes. */
static bool read_memory(PyObject *pair, kiln_kernel_argument *to) {
    PyObject *address = PyTuple_GetItem(pair, 0),
             *bytes = address ? PyTuple_GetItem(pair, 1) : NULL;
    if (bytes) *to = kiln_memory_argument(PyLong_AsVoidPtr(address), PyLong_AsSize_t(bytes));
    return !PyErr_Occurred();
}

static bool read_argument(kiln_py_call *call, const kiln_kernel_parameter *parameter,
                          PyObject *object, bool is_foreign, kiln_kernel_argument *to) {
    if (is_foreign && parameter->is_pointer) return read_memory(object, to);
    *to = kiln_tensor_argument(kiln_py_tensor(object));
    if (to->tensor && parameter->is_written && kiln_py_loses_stores(object)) {
        Py_XDECREF(kiln_py_hook("refuse_store", "(ss)", call->name, parameter->name));
        return false;
    }
    if (to->tensor) return true;
    if (parameter->is_pointer) {
        char wanted[128];
        PyOS_snprintf(wanted, sizeof wanted, "a kiln.Tensor for %s", parameter->name);
        return kiln_py_expected(call->name, wanted, object);
    }
    bool integer = PyIndex_Check(object) && parameter->dtype < KILN_F16;
    to->kind = integer ? KILN_ARGUMENT_INTEGER : KILN_ARGUMENT_REAL;
    if (integer && parameter->dtype == KILN_U64)
        return read_uint64(call, parameter->name, object, &to->integer);
    kiln_py_value value;
    if (!kiln_py_convert(call, integer ? 'i' : 'f', object, &value)) return false;
    if (integer) to->integer = value.integer;
    if (!integer) to->real = value.number;
    return true;
}

/* A wrong count is left for the launch to refuse. */
static kiln_kernel_argument *read_arguments(kiln_py_call *call, const kiln_kernel *kernel,
                                            PyObject *tuple, size_t count, bool is_foreign) {
    size_t expected;
    const kiln_kernel_parameter *parameters = kiln_kernel_parameters(kernel, &expected);
    kiln_kernel_argument *all = kiln_py_scratch(call, count, sizeof *all);
    for (size_t i = 0; all && count == expected && i < count; i++)
        if (!read_argument(call, &parameters[i], PyTuple_GetItem(tuple, (Py_ssize_t)i), is_foreign,
                           &all[i]))
            return NULL;
    return all;
}

static bool read_grid(kiln_py_call *call, PyObject *object, int64_t grid[3]) {
    kiln_py_value sizes;
    if (!object || !kiln_py_convert(call, 's', object, &sizes)) return false;
    if (sizes.shape.rank < 1 || sizes.shape.rank > 3) {
        kiln_fail(KILN_E_ARGUMENT, "%s: a grid has 1 to 3 sizes, not %d", call->name,
                  sizes.shape.rank);
        return false;
    }
    memcpy(grid, sizes.shape.dims, (size_t)sizes.shape.rank * sizeof *grid);
    return true;
}

typedef struct grid_function {
    kiln_py_call *call;
    PyObject *function; /* of a list of the tunables' values */
    size_t tunable_count;
    PyThreadState *thread;
} grid_function;

static kiln_status call_grid_function(void *context, const int32_t *tunables, int64_t grid[3]) {
    grid_function *self = context;
    kiln_py_relock(self->thread);
    PyObject *values = PyErr_Occurred() ? NULL : integer_list(tunables, self->tunable_count);
    PyObject *sizes = values ? PyObject_CallFunctionObjArgs(self->function, values, NULL) : NULL;
    Py_XDECREF(values);
    bool ok = read_grid(self->call, kiln_py_hold(self->call, sizes), grid);
    if (!ok) kiln_py_raise();
    kiln_py_unlock();
    return ok ? KILN_OK : kiln_fail(KILN_E_INTERRUPTED, "the grid function raised an exception");
}

static bool launch(kiln_py_call *call, kiln_kernel *kernel, PyObject *tuple, PyObject *grid) {
    call->name = kiln_kernel_name(kernel);
    if (!PyTuple_Check(tuple)) return kiln_py_expected(call->name, "a tuple of arguments", tuple);
    size_t count = (size_t)PyTuple_Size(tuple);
    const kiln_kernel_argument *all = read_arguments(call, kernel, tuple, count, false);
    if (!all) return false;
    kiln_status status;
    if (PyUnicode_Check(grid)) {
        kiln_py_value text;
        if (!kiln_py_convert(call, 'c', grid, &text)) return false;
        KILN_PY_UNLOCKED(status = kiln_kernel_launch(kernel, all, count, text.text));
    } else if (PyCallable_Check(grid)) {
        grid_function context = {.call = call, .function = grid, .thread = PyThreadState_Get()};
        kiln_kernel_tunables(kernel, &context.tunable_count);
        KILN_PY_UNLOCKED(
            status = kiln_kernel_launch_with(kernel, all, count, call_grid_function, &context));
    } else {
        int64_t sizes[3] = {1, 1, 1};
        if (!read_grid(call, grid, sizes)) return false;
        KILN_PY_UNLOCKED(status = kiln_kernel_launch_with(kernel, all, count, NULL, sizes));
    }
    return status == KILN_OK;
}

KILN_PY_FUNCTION(kernel_launch) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    bool launched = kiln_py_begin(&call, "Kernel", "KOO", arguments, count) &&
                    launch(&call, a[0].handle, a[1].object, a[2].object);
    return kiln_py_end(&call, launched ? Py_NewRef(Py_None) : NULL);
}

/* The kernel, a tuple of arguments, the grid, the device and the stream. */
static bool launch_on(kiln_py_call *call, const kiln_py_value *a) {
    call->name = kiln_kernel_name(a[0].handle);
    Py_ssize_t count = PyTuple_Size(a[1].object);
    const kiln_kernel_argument *all =
        count < 0 ? NULL : read_arguments(call, a[0].handle, a[1].object, (size_t)count, true);
    kiln_status status = KILN_E_ARGUMENT;
    if (all)
        KILN_PY_UNLOCKED(status =
                             kiln_kernel_launch_on(a[0].handle, a[3].device, (uint64_t)a[4].integer,
                                                   all, (size_t)count, a[2].text));
    return status == KILN_OK;
}

KILN_PY_FUNCTION(kernel_launch_on) {
    kiln_py_call call;
    bool launched =
        kiln_py_begin(&call, "Kernel", "KOcDi", arguments, count) && launch_on(&call, call.values);
    return kiln_py_end(&call, launched ? Py_NewRef(Py_None) : NULL);
}

KILN_PY_FUNCTION(kernel_compile) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    char *code = NULL;
    size_t bytes = 0;
    if (kiln_py_begin(&call, "compile", "Kcx", arguments, count))
        KILN_PY_UNLOCKED(code = kiln_kernel_compile(a[0].handle, a[1].text, a[2].axis, &bytes));
    PyObject *result = code ? PyBytes_FromStringAndSize(code, (Py_ssize_t)bytes) : NULL;
    free(code);
    return kiln_py_end(&call, result);
}

PyMethodDef kiln_py_kernel[] = {
    KILN_PY_ROW(kernel_create, NULL),  KILN_PY_ROW(kernel_describe, NULL),
    KILN_PY_ROW(kernel_launch, NULL),  KILN_PY_ROW(kernel_launch_on, NULL),
    KILN_PY_ROW(kernel_compile, NULL), {0},
};
