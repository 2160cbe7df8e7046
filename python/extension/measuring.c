/* Profiles, the device's clock, its peak rates, and the autotuner's settings. */
#include "extension.h"

static PyObject *describe_kernels(const kiln_profile *profile) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < kiln_profile_count(profile); i++) {
        const kiln_kernel_record *kernel = kiln_profile_at(profile, i);
        kiln_shape grid = KILN_SHAPE(kernel->grid[0], kernel->grid[1], kernel->grid[2]);
        kiln_py_append(&list, Py_BuildValue("(ssNdKKz)", kernel->name,
                                            kiln_device_name(kernel->device), kiln_py_shape(&grid),
                                            kernel->seconds, (unsigned long long)kernel->flops,
                                            (unsigned long long)kernel->bytes, kernel->origin));
    }
    return list;
}

static PyObject *run_profiled(kiln_py_call *call, kiln_profile *profile, PyObject *function) {
    bool ran = profile && kiln_py_hold(call, PyObject_CallNoArgs(function));
    PyObject *kernels = ran ? describe_kernels(profile) : NULL;
    kiln_profile_free(profile);
    return kernels;
}

static PyObject *run_timed(kiln_py_call *call, kiln_timer *timer, PyObject *function) {
    if (!timer) return NULL;
    bool ran = !PyErr_Occurred() && kiln_py_hold(call, PyObject_CallNoArgs(function));
    double seconds;
    kiln_status status;
    KILN_PY_UNLOCKED(status = kiln_timer_stop(timer, &seconds));
    return ran && status == KILN_OK ? PyFloat_FromDouble(seconds) : NULL;
}

KILN_PY_BIND(profile, "O", kiln_profile *, kiln_profile_begin(),
             run_profiled(&call, result, a[0].object))
KILN_PY_BIND(elapsed, "OD", kiln_timer *, kiln_timer_start(a[1].device),
             run_timed(&call, result, a[0].object))

static kiln_status call_function(void *function) {
    PyObject *result = PyObject_CallNoArgs(function);
    Py_XDECREF(result);
    return result ? KILN_OK : KILN_E_INTERRUPTED;
}

static void free_report(void *report) { kiln_report_free(report); }

static PyObject *explained(kiln_report *report) {
    PyObject *handle = kiln_py_handle('R', report, free_report);
    return handle ? Py_BuildValue("(NN)", handle, describe_kernels(kiln_report_profile(report)))
                  : NULL;
}

KILN_PY_FUNCTION(explain) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    if (!kiln_py_begin(&call, "explain", "cO", arguments, count)) return kiln_py_end(&call, NULL);
    return kiln_py_end(&call, explained(kiln_explain(a[0].text, call_function, a[1].object)));
}

KILN_PY_BIND(report_text, "R", char *, kiln_report_text(a[0].handle), kiln_py_take_text(result))
KILN_PY_BIND(report_page, "R", char *, kiln_report_page(a[0].handle), kiln_py_take_text(result))
KILN_PY_BIND_STATUS(report_save, "Rc", kiln_report_save(a[0].handle, a[1].text))

static PyObject *rate_or_null(double rate) { return rate < 0 ? NULL : PyFloat_FromDouble(rate); }

static double flops(kiln_device *device, kiln_dtype dtype, kiln_precision precision) {
    double rate;
    return kiln_peak_flops(device, dtype, precision, &rate) == KILN_OK ? rate : -1;
}

static double bandwidth(kiln_device *device) {
    double rate;
    return kiln_peak_bandwidth(device, &rate) == KILN_OK ? rate : -1;
}

KILN_PY_BIND(peak_flops, "Ddp", double, flops(a[0].device, a[1].dtype, a[2].precision),
             rate_or_null(result))
KILN_PY_BIND(peak_bandwidth, "D", double, bandwidth(a[0].device), rate_or_null(result))

KILN_PY_BIND_STATUS(set_tuning, "b", (kiln_set_tuning(a[0].flag), KILN_OK))
KILN_PY_BIND(tuning_enabled, "", bool, kiln_tuning_enabled(), PyBool_FromLong(result))
KILN_PY_BIND_STATUS(set_tuning_budget, "f", kiln_set_tuning_budget(a[0].number))
KILN_PY_BIND(tuning_budget, "", double, kiln_tuning_budget(), PyFloat_FromDouble(result))
KILN_PY_BIND_STATUS(tuning_save, "c", kiln_tuning_save(a[0].text))
KILN_PY_BIND_STATUS(tuning_load, "c", kiln_tuning_load(a[0].text))
KILN_PY_BIND(tuning_count, "", size_t, kiln_tuning_count(), PyLong_FromSize_t(result))
KILN_PY_BIND_STATUS(tuning_clear, "", kiln_tuning_clear())

PyMethodDef kiln_py_measuring[] = {
    KILN_PY_ROW(profile, NULL),
    KILN_PY_ROW(explain, NULL),
    KILN_PY_ROW(report_text, NULL),
    KILN_PY_ROW(report_page, NULL),
    KILN_PY_ROW(report_save, NULL),
    KILN_PY_ROW(elapsed, NULL),
    KILN_PY_ROW(peak_flops, NULL),
    KILN_PY_ROW(peak_bandwidth, NULL),
    KILN_PY_ROW(set_tuning, NULL),
    KILN_PY_ROW(tuning_enabled, NULL),
    KILN_PY_ROW(set_tuning_budget, NULL),
    KILN_PY_ROW(tuning_budget, NULL),
    KILN_PY_ROW(tuning_save, NULL),
    KILN_PY_ROW(tuning_load, NULL),
    KILN_PY_ROW(tuning_count, NULL),
    KILN_PY_ROW(tuning_clear, NULL),
    {0},
};
