/* The module itself: its link to the Python layer, its errors, the GIL and Ctrl-C. */
#include "extension.h"

#include <stdlib.h>

#include <errno.h>
#include <stdarg.h>

static PyObject *hooks;

PyObject *kiln_py_hook(const char *name, const char *format, ...) {
    if (!hooks) return PyErr_Format(PyExc_ImportError, "kiln is not fully imported");
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *function = arguments ? PyObject_GetAttrString(hooks, name) : NULL;
    PyObject *result = function ? PyObject_CallObject(function, arguments) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    return result;
}

PyObject *kiln_py_raise(void) {
    int reason = errno;
    if (PyErr_Occurred()) return NULL;
    const kiln_error *last = kiln_last_error();
    int status = last->status;
    PyObject *message =
        PyUnicode_DecodeUTF8(last->message, (Py_ssize_t)strlen(last->message), "backslashreplace");
    /* Ctrl-C also kills a compiler that is running, and then explains its failure. */
    bool wanted = message && PyErr_CheckSignals() == 0;
    PyObject *error = wanted ? kiln_py_hook("error", "(iOi)", status, message, reason) : NULL;
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(message);
    return NULL;
}

bool kiln_py_expected(const char *operation, const char *wanted, PyObject *found) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_TypeError)) return false;
    PyErr_Clear();
    PyObject *type = PyType_GetName(Py_TYPE(found));
    const char *name = type ? PyUnicode_AsUTF8AndSize(type, NULL) : NULL;
    if (name) kiln_fail(KILN_E_TYPE, "%s: expected %s, not %s", operation, wanted, name);
    Py_XDECREF(type);
    return false;
}

PyObject *kiln_py_take_text(char *text) {
    PyObject *result =
        text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape") : NULL;
    free(text);
    return result;
}

void kiln_py_append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) < 0) Py_CLEAR(*list);
    Py_XDECREF(item);
}

/* Set while this thread runs Kiln without the GIL. Kiln's own threads never have one. */
static _Thread_local PyThreadState *unlocked_thread;

PyThreadState *kiln_py_unlock(void) { return unlocked_thread = PyEval_SaveThread(); }

void kiln_py_relock(PyThreadState *state) {
    unlocked_thread = NULL;
    PyEval_RestoreThread(state);
}

/* Runs Python's signal handlers, whose exception stays set until the call returns. Taking the
 * GIL can mean waiting for another thread, so it is done only now and then. */
static bool interrupted(void) {
    static const double interval = 0.02;
    static _Thread_local double next_check;
    PyThreadState *state = unlocked_thread;
    if (!state || kiln_seconds() < next_check) return false;
    kiln_py_relock(state);
    bool stop = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    kiln_py_unlock();
    next_check = stop ? 0 : kiln_seconds() + interval;
    return stop;
}

KILN_PY_FUNCTION(connect) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "connect takes 2 arguments");
    if (!kiln_py_set_tensor_class(arguments[0])) return NULL;
    PyObject *previous = hooks;
    hooks = Py_NewRef(arguments[1]);
    Py_XDECREF(previous);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {KILN_PY_ROW(connect, NULL), {0}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "kiln._core",
    .m_doc = "Kiln's C API, for the rest of the package.",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__core(void) {
    PyMethodDef *topics[] = {
        kiln_py_operations, kiln_py_devices, kiln_py_exchange, kiln_py_files,    kiln_py_model,
        kiln_py_export,     kiln_py_jit,     kiln_py_kernel,   kiln_py_shader,   kiln_py_sharding,
        kiln_py_measuring,  kiln_py_writes,  kiln_py_guards,   kiln_py_indexing, kiln_py_training,
        kiln_py_llm,        kiln_py_foreign};
    PyObject *module = PyModule_Create(&definition);
    bool ok = module && kiln_py_add_tensor_type(module) && kiln_py_add_launcher_type(module) &&
              kiln_py_add_jit_types(module) &&
              PyModule_AddStringConstant(module, "version", kiln_version()) == 0;
    for (size_t i = 0; ok && i < sizeof topics / sizeof(PyMethodDef *); i++)
        ok = PyModule_AddFunctions(module, topics[i]) == 0;
    if (!ok) {
        Py_XDECREF(module);
        return NULL;
    }
    kiln_set_interrupt_check(interrupted);
    return module;
}
