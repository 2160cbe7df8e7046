/* Exporting functions and kernels. An option that is left out comes as "". */
#include "extension.h"

static const char *or_null(const char *text) { return *text ? text : NULL; }

/* export_function(function, inputs, folder, name, target) */
KILN_PY_FUNCTION(export_function) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_capture *capture = NULL;
    kiln_py_value outputs;
    kiln_status status = KILN_E_ARGUMENT;
    PyObject *traced = kiln_py_begin(&call, "export", "OTccc", arguments, count)
                           ? kiln_py_trace(&call, a[0].object, &a[1], &capture)
                           : NULL;
    if (traced && kiln_py_convert(&call, 'T', traced, &outputs)) {
        kiln_export_options options = {or_null(a[3].text), or_null(a[4].text)};
        KILN_PY_UNLOCKED(status = kiln_export_capture(capture, outputs.tensors.items,
                                                      outputs.tensors.count, a[2].text, &options));
    }
    kiln_capture_free(capture);
    return kiln_py_end(&call, kiln_py_none(status));
}

/* The kernel, format, grid, outputs, name, target, CUDA target and folder. */
static kiln_export_options options_of(const kiln_py_value *a) {
    return (kiln_export_options){or_null(a[4].text),
                                 or_null(a[5].text),
                                 .grid = a[2].text,
                                 a[3].axes.axes,
                                 (size_t)(a[3].axes.count > 0 ? a[3].axes.count : 0),
                                 or_null(a[6].text)};
}

static kiln_status export_kernel(const kiln_py_value *a) {
    kiln_export_options options = options_of(a);
    return kiln_export_kernel(a[0].handle, a[1].axis, a[7].text, &options);
}

static char *export_source(const kiln_py_value *a) {
    kiln_export_options options = options_of(a);
    return kiln_export_source(a[0].handle, a[1].axis, &options);
}

KILN_PY_BIND_STATUS(export_kernel, "Kxcacccc", export_kernel(a))
KILN_PY_BIND(export_source, "Kxcaccc", char *, export_source(a), kiln_py_take_text(result))
KILN_PY_BIND(export_cache, "", char *, kiln_export_cache(), kiln_py_take_text(result))

PyMethodDef kiln_py_export[] = {
    KILN_PY_ROW(export_function, NULL),
    KILN_PY_ROW(export_kernel, NULL),
    KILN_PY_ROW(export_source, NULL),
    KILN_PY_ROW(export_cache, NULL),
    {0},
};
