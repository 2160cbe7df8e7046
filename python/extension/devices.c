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

KILN_PY_BIND(device, "D", kiln_device *, a[0].device, describe(result))
KILN_PY_BIND(devices, "", int, kiln_device_count(), describe_all(result))
KILN_PY_BIND_STATUS(synchronize, "D", kiln_synchronize(a[0].device))
KILN_PY_BIND_STATUS(synchronize_all, "", kiln_synchronize_all())
KILN_PY_BIND_STATUS(reset_counters, "", (kiln_reset_counters(), KILN_OK))

static PyObject *py_counters(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyObject *list = PyList_New(0);
    for (kiln_counter i = 0; list && i <= KILN_COUNTER_BYTES_ALLOCATED; i++)
        kiln_py_append(&list, PyLong_FromUnsignedLongLong(kiln_counter_value(i)));
    return list;
}

PyMethodDef kiln_py_devices[] = {
    KILN_PY_ROW(device, NULL),
    KILN_PY_ROW(devices, NULL),
    KILN_PY_ROW(synchronize, NULL),
    KILN_PY_ROW(synchronize_all, NULL),
    KILN_PY_ROW(reset_counters, NULL),
    {"counters", py_counters, METH_NOARGS, NULL},
    {0},
};
