/* TensorBase: an object that holds one tensor handle. kiln.Tensor adds the rest in Python. */
#include "extension.h"

#include <structmember.h>

typedef kiln_py_tensor_object tensor_object;

static PyTypeObject *base_class, *tensor_class;

kiln_tensor *kiln_py_tensor(PyObject *object) {
    bool is_tensor = Py_TYPE(object) == tensor_class || PyObject_TypeCheck(object, base_class);
    return is_tensor ? ((tensor_object *)object)->handle : NULL;
}

static PyObject *wrap_as(PyTypeObject *type, kiln_tensor *tensor) {
    PyObject *object = tensor ? PyType_GenericAlloc(type, 0) : NULL;
    if (object) ((tensor_object *)object)->handle = kiln_retain(tensor);
    return object;
}

PyObject *kiln_py_wrap(kiln_tensor *tensor) { return wrap_as(tensor_class, tensor); }

PyObject *kiln_py_wrap_all(kiln_tensor *const *tensors, size_t count) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *item = kiln_py_wrap(tensors[i]);
        if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

/* TensorBase.__new__(cls, tensor) is that same tensor, as an instance of `cls`. */
static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *source;
    if (!PyArg_ParseTuple(arguments, "O!", base_class, &source)) return NULL;
    return wrap_as(type, kiln_py_tensor(source));
}

static void destroy(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    /* Releasing a borrowed tensor runs its owner's code, which must not meet an exception. */
    PyObject *error_type, *error, *traceback;
    PyErr_Fetch(&error_type, &error, &traceback);
    kiln_release(((tensor_object *)self)->handle);
    Py_XDECREF(((tensor_object *)self)->origin);
    Py_XDECREF(((tensor_object *)self)->weak_self);
    PyErr_Restore(error_type, error, traceback);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

PyObject *kiln_py_shape(const kiln_shape *shape) {
    PyObject *tuple = PyTuple_New(shape->rank);
    for (int i = 0; tuple && i < shape->rank; i++) {
        PyObject *size = PyLong_FromLongLong(shape->dims[i]);
        if (!size || PyTuple_SetItem(tuple, i, size) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    kiln_shape shape = kiln_tensor_shape(kiln_py_tensor(self));
    return kiln_py_shape(&shape);
}

static PyObject *get_ndim(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(kiln_tensor_shape(kiln_py_tensor(self)).rank);
}

static PyObject *get_size(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLongLong(kiln_tensor_size(kiln_py_tensor(self)));
}

static PyObject *get_dtype_name(PyObject *self, void *Py_UNUSED(closure)) {
    return PyUnicode_FromString(kiln_dtype_name(kiln_tensor_dtype(kiln_py_tensor(self))));
}

static PyObject *get_device_name(PyObject *self, void *Py_UNUSED(closure)) {
    return PyUnicode_FromString(kiln_device_name(kiln_tensor_device(kiln_py_tensor(self))));
}

static PyObject *get_quantization(PyObject *self, void *Py_UNUSED(closure)) {
    return Py_BuildValue("z", kiln_tensor_quantization(kiln_py_tensor(self)));
}

static PyObject *realize(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    kiln_tensor *tensor = kiln_py_tensor(self);
    kiln_status status;
    KILN_PY_UNLOCKED(status = kiln_realize(tensor));
    return status == KILN_OK && !PyErr_Occurred() ? Py_NewRef(self) : kiln_py_raise();
}

static PyGetSetDef properties[] = {
    {"shape", get_shape, NULL, "The size of each axis.", NULL},
    {"ndim", get_ndim, NULL, "The number of axes.", NULL},
    {"size", get_size, NULL, "The number of elements.", NULL},
    {"quantization", get_quantization, NULL,
     "The format that it is packed in, such as \"q4_k\", or None if it is not quantised.", NULL},
    {"_dtype_name", get_dtype_name, NULL, NULL, NULL},
    {"_device_name", get_device_name, NULL, NULL, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"_is_loop_row", T_BOOL, offsetof(tensor_object, is_loop_row), 0, NULL},
    {"_is_temporary", T_BOOL, offsetof(tensor_object, is_temporary), READONLY, NULL},
    {"_is_written", T_BOOL, offsetof(tensor_object, is_written), READONLY, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"realize", realize, METH_NOARGS,
     "realize($self, /)\n--\n\n"
     "Computes the tensor, if that has not happened yet, and returns it.\n\n"
     "A GPU may still be busy on return: see `synchronize`."},
    {0},
};

static const PyType_Slot own_slots[] = {
    {Py_tp_new, create},      {Py_tp_dealloc, destroy}, {Py_tp_getset, properties},
    {Py_tp_members, members}, {Py_tp_methods, methods}, {0},
};

bool kiln_py_add_tensor_type(PyObject *module) {
    const PyType_Slot *topics[] = {own_slots, kiln_py_operator_slots, kiln_py_indexing_slots,
                                   kiln_py_buffer_slots};
    PyType_Slot slots[Py_am_send + 1] = {0}; /* room for every slot that there is */
    size_t count = 0;
    for (size_t i = 0; i < sizeof topics / sizeof(PyType_Slot *); i++)
        for (const PyType_Slot *slot = topics[i]; slot->slot; slot++) slots[count++] = *slot;
    PyType_Spec specification = {"kiln._core.TensorBase", sizeof(tensor_object), 0,
                                 Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    PyObject *type = PyType_FromSpec(&specification);
    base_class = (PyTypeObject *)type;
    return type && kiln_py_set_tensor_class(type) &&
           PyModule_AddObjectRef(module, "TensorBase", type) == 0;
}

bool kiln_py_set_tensor_class(PyObject *subclass) {
    if (!PyType_Check(subclass) || !PyType_IsSubtype((PyTypeObject *)subclass, base_class)) {
        PyErr_SetString(PyExc_TypeError, "expected a subclass of TensorBase");
        return false;
    }
    PyObject *previous = (PyObject *)tensor_class;
    tensor_class = (PyTypeObject *)Py_NewRef(subclass);
    Py_XDECREF(previous);
    return true;
}
