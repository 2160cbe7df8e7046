/* Devices and counters. */
#include "extension.h"

static PyObject *describe(const kiln_device *device) {
    if (!device) return NULL;
    return Py_BuildValue("(ss)", kiln_device_name(device), kiln_device_description(device));
}

static PyObject *describe_all(int count) {
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < count; i++) kiln_py_append(&list, describe(kiln_device_at(i)));
    return list;
}

static PyObject *describe_limits(const kiln_limits *of) {
    PyObject *features = PyList_New(0);
    for (unsigned bit = 1; features && bit <= of->features; bit *= 2)
        if (of->features & bit)
            kiln_py_append(&features, PyUnicode_FromString(kiln_feature_name(bit)));
    return Py_BuildValue("(i(iii)(LLL)inniKN)", of->max_threads, of->max_local_size[0],
                         of->max_local_size[1], of->max_local_size[2], (long long)of->max_groups[0],
                         (long long)of->max_groups[1], (long long)of->max_groups[2],
                         of->subgroup_size, (Py_ssize_t)of->shared_bytes,
                         (Py_ssize_t)of->push_constant_bytes, of->max_buffers,
                         (unsigned long long)of->max_buffer_bytes, features);
}

KILN_PY_BIND(device_limits, "D", const kiln_limits *, kiln_device_limits(a[0].device),
             describe_limits(result))
KILN_PY_BIND_STATUS(set_local_size, "Dxxx",
                    kiln_set_local_size(a[0].device, a[1].axis, a[2].axis, a[3].axis))
KILN_PY_BIND_STATUS(set_images, "Db", kiln_set_images(a[0].device, a[1].flag))
KILN_PY_BIND(device, "D", kiln_device *, a[0].device, describe(result))
KILN_PY_BIND(devices, "", int, kiln_device_count(), describe_all(result))
KILN_PY_BIND_STATUS(synchronize, "D", kiln_synchronize(a[0].device))
KILN_PY_BIND_STATUS(synchronize_all, "", kiln_synchronize_all())
KILN_PY_BIND_STATUS(reset_counters, "", (kiln_reset_counters(), KILN_OK))

static PyObject *py_counters(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyObject *list = PyList_New(0);
    for (kiln_counter i = 0; list && i <= KILN_COUNTER_COLLECTIVES; i++)
        kiln_py_append(&list, PyLong_FromUnsignedLongLong(kiln_counter_value(i)));
    return list;
}

PyMethodDef kiln_py_devices[] = {
    KILN_PY_ROW(device, NULL),
    KILN_PY_ROW(devices, NULL),
    KILN_PY_ROW(device_limits, NULL),
    KILN_PY_ROW(set_local_size, NULL),
    KILN_PY_ROW(set_images, NULL),
    KILN_PY_ROW(synchronize, NULL),
    KILN_PY_ROW(synchronize_all, NULL),
    KILN_PY_ROW(reset_counters, NULL),
    {"counters", py_counters, METH_NOARGS, NULL},
    {0},
};
