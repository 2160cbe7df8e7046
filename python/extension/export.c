/* Exporting functions and kernels. An option that is left out comes as "". */
#include "extension.h"

static const char *or_null(const char *text) { return *text ? text : NULL; }

static void free_export(void *exported) { kiln_export_free(exported); }

/* The name, target and threads. */
KILN_PY_BIND(export_begin, "ccx", kiln_export *,
             kiln_export_begin(&(kiln_export_options){or_null(a[0].text), or_null(a[1].text),
                                                      .threads = a[2].axis}),
             kiln_py_handle('E', result, free_export))

/* export_add(export, function, inputs) */
KILN_PY_FUNCTION(export_add) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_capture *capture = NULL;
    kiln_py_value outputs;
    kiln_status status = KILN_E_ARGUMENT;
    PyObject *traced = kiln_py_begin(&call, "export", "EOT", arguments, count)
                           ? kiln_py_trace(&call, a[1].object, &a[2], &capture)
                           : NULL;
    if (traced && kiln_py_convert(&call, 'T', traced, &outputs))
        KILN_PY_UNLOCKED(status = kiln_export_add(a[0].handle, capture, outputs.tensors.items,
                                                  outputs.tensors.count));
    kiln_capture_free(capture);
    return kiln_py_end(&call, kiln_py_none(status));
}

KILN_PY_BIND_STATUS(export_write, "Ec", kiln_export_write(a[0].handle, a[1].text))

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
    KILN_PY_ROW(export_begin, NULL),
    KILN_PY_ROW(export_add, NULL),
    KILN_PY_ROW(export_write, NULL),
    KILN_PY_ROW(export_kernel, NULL),
    KILN_PY_ROW(export_source, NULL),
    KILN_PY_ROW(export_cache, NULL),
    {0},
};
