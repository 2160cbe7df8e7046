/* Getting data in and out: copies, DLPack capsules and the buffer protocol. */
#include "extension.h"

KILN_PY_FUNCTION(from_data) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_tensor *result = NULL;
    Py_buffer data;
    if (kiln_py_begin(&call, "Tensor", "DdsO", arguments, count) &&
        PyObject_GetBuffer(a[3].object, &data, PyBUF_SIMPLE) == 0) {
        size_t bytes = (size_t)data.len;
        KILN_PY_UNLOCKED(result =
                             kiln_from_data(a[0].device, a[1].dtype, a[2].shape, data.buf, bytes));
        PyBuffer_Release(&data);
    }
    return kiln_py_end(&call, kiln_py_wrap(result));
}

KILN_PY_FUNCTION(from_blocks) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_tensor *result = NULL;
    Py_buffer data;
    if (kiln_py_begin(&call, "from_blocks", "DcsO", arguments, count) &&
        PyObject_GetBuffer(a[3].object, &data, PyBUF_SIMPLE) == 0) {
        size_t bytes = (size_t)data.len;
        KILN_PY_UNLOCKED(result =
                             kiln_from_blocks(a[0].device, a[1].text, a[2].shape, data.buf, bytes));
        PyBuffer_Release(&data);
    }
    return kiln_py_end(&call, kiln_py_wrap(result));
}

/* The last three arguments are the codes, the scales, and the zero points or None. */
KILN_PY_FUNCTION(from_groups) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_tensor *result = NULL;
    Py_buffer parts[3] = {0};
    bool is_ready = kiln_py_begin(&call, "from_groups", "DsxxdOOO", arguments, count);
    for (int i = 0; i < 3 && is_ready; i++)
        is_ready = a[5 + i].object == Py_None ||
                   PyObject_GetBuffer(a[5 + i].object, &parts[i], PyBUF_SIMPLE) == 0;
    if (is_ready) {
        kiln_groups groups = {a[2].axis,    a[3].axis,    parts[0].buf, parts[1].buf, a[4].dtype,
                              parts[2].buf, parts[0].len, parts[1].len, parts[2].len};
        KILN_PY_UNLOCKED(result = kiln_from_groups(a[0].device, a[1].shape, &groups));
    }
    for (int i = 0; i < 3; i++) PyBuffer_Release(&parts[i]);
    return kiln_py_end(&call, kiln_py_wrap(result));
}

KILN_PY_FUNCTION(read) {
    kiln_py_call call;
    kiln_status status = KILN_E_ARGUMENT;
    Py_buffer out;
    if (kiln_py_begin(&call, "numpy", "tO", arguments, count) &&
        PyObject_GetBuffer(call.values[1].object, &out, PyBUF_WRITABLE) == 0) {
        KILN_PY_UNLOCKED(status = kiln_read(call.values[0].tensor, out.buf, (size_t)out.len));
        PyBuffer_Release(&out);
    }
    return kiln_py_end(&call, kiln_py_none(status));
}

/* A consumer renames the capsule when it takes over the tensor inside. */
static const char versioned_name[] = "dltensor_versioned", legacy_name[] = "dltensor";
static const char used_versioned_name[] = "used_dltensor_versioned";
static const char used_legacy_name[] = "used_dltensor";

static void free_unused_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, versioned_name))
        kiln_dlpack_free(PyCapsule_GetPointer(capsule, versioned_name));
    if (PyCapsule_IsValid(capsule, legacy_name))
        kiln_dlpack_free_legacy(PyCapsule_GetPointer(capsule, legacy_name));
}

static void *lend(kiln_tensor *tensor, bool versioned, bool copy) {
    kiln_sharing sharing = copy ? KILN_SHARE_COPY : KILN_SHARE_WRITABLE;
    if (versioned) return kiln_to_dlpack(tensor, sharing);
    return kiln_to_dlpack_legacy(tensor, sharing);
}

static PyObject *capsule_of(void *managed, bool versioned) {
    if (!managed) return NULL;
    PyObject *capsule =
        PyCapsule_New(managed, versioned ? versioned_name : legacy_name, free_unused_capsule);
    if (!capsule && versioned) kiln_dlpack_free(managed);
    if (!capsule && !versioned) kiln_dlpack_free_legacy(managed);
    return capsule;
}

KILN_PY_BIND(to_dlpack, "tbb", void *, lend(a[0].tensor, a[1].flag, a[2].flag),
             capsule_of(result, a[1].flag))

static kiln_tensor *take_over(PyObject *capsule) {
    bool versioned = PyCapsule_IsValid(capsule, versioned_name);
    if (!versioned && !PyCapsule_IsValid(capsule, legacy_name)) {
        kiln_py_expected("from_dlpack", "a DLPack capsule that has not been used", capsule);
        return NULL;
    }
    /* Renamed before the GIL goes, so that no other thread takes it too. */
    const char *name = versioned ? versioned_name : legacy_name;
    void *managed = PyCapsule_GetPointer(capsule, name);
    PyCapsule_SetName(capsule, versioned ? used_versioned_name : used_legacy_name);
    kiln_tensor *tensor;
    KILN_PY_UNLOCKED(tensor =
                         versioned ? kiln_from_dlpack(managed) : kiln_from_dlpack_legacy(managed));
    if (!tensor) PyCapsule_SetName(capsule, name);
    return tensor;
}

/* from_dlpack(capsule, is_copy) */
KILN_PY_FUNCTION(from_dlpack) {
    kiln_py_call call;
    bool ready = kiln_py_begin(&call, "from_dlpack", "Ob", arguments, count);
    PyObject *tensor = ready ? kiln_py_wrap(take_over(arguments[0])) : NULL;
    if (tensor && !call.values[1].flag)
        ((kiln_py_tensor_object *)tensor)->origin = Py_NewRef(Py_None);
    return kiln_py_end(&call, tensor);
}

static PyObject *dlpack_pair(const kiln_device *device) {
    int32_t type, id;
    if (kiln_device_to_dlpack(device, &type, &id) != KILN_OK) return NULL;
    return Py_BuildValue("(ii)", type, id);
}

KILN_PY_BIND(dlpack_device, "D", kiln_device *, a[0].device, dlpack_pair(result))
KILN_PY_BIND(dlpack_stream, "xx", kiln_device *, kiln_device_from_dlpack(a[0].axis, a[1].axis),
             result ? PyLong_FromUnsignedLongLong(kiln_device_stream(result)) : NULL)
KILN_PY_BIND_STATUS(stream_wait, "Di", kiln_stream_wait(a[0].device, (uint64_t)a[1].integer))

PyMethodDef kiln_py_exchange[] = {
    KILN_PY_ROW(from_data, NULL),     KILN_PY_ROW(from_blocks, NULL),
    KILN_PY_ROW(from_groups, NULL),   KILN_PY_ROW(read, NULL),
    KILN_PY_ROW(to_dlpack, NULL),     KILN_PY_ROW(from_dlpack, NULL),
    KILN_PY_ROW(dlpack_device, NULL), KILN_PY_ROW(dlpack_stream, NULL),
    KILN_PY_ROW(stream_wait, NULL),   {0},
};

/* What a Py_buffer points into. */
typedef struct exported {
    struct DLManagedTensorVersioned *memory;
    Py_ssize_t shape[KILN_MAX_RANK], strides[KILN_MAX_RANK];
} exported;

/* The struct module's letters, which have none for bfloat16 and float8. */
static char *const formats[] = {
    [KILN_BOOL] = "?", [KILN_I8] = "b",  [KILN_I16] = "h",  [KILN_I32] = "i",   [KILN_I64] = "l",
    [KILN_U8] = "B",   [KILN_U16] = "H", [KILN_U32] = "I",  [KILN_U64] = "L",   [KILN_F16] = "e",
    [KILN_F32] = "f",  [KILN_F64] = "d", [KILN_C64] = "Zf", [KILN_C128] = "Zd",
};
_Static_assert(sizeof(long) == sizeof(int64_t), "the formats l and L stand for 64 bits");

static const char *obstacle(kiln_tensor *tensor, int flags) {
    enum { DLPACK_CPU = 1 };
    int32_t type, id;
    if (kiln_device_to_dlpack(kiln_tensor_device(tensor), &type, &id) != KILN_OK ||
        type != DLPACK_CPU)
        return "the tensor is not in the host's memory";
    size_t dtype = (size_t)kiln_tensor_dtype(tensor);
    if (dtype >= Py_ARRAY_LENGTH(formats) || !formats[dtype])
        return "the buffer protocol has no bfloat16 or float8";
    if (flags & PyBUF_WRITABLE) return "a tensor's buffer is read-only; DLPack can write";
    if ((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS && kiln_tensor_shape(tensor).rank > 1)
        return "a tensor's buffer is row-major";
    return NULL;
}

static void describe(kiln_tensor *tensor, exported *held, int flags, Py_buffer *view) {
    kiln_shape shape = kiln_tensor_shape(tensor);
    kiln_dtype dtype = kiln_tensor_dtype(tensor);
    Py_ssize_t bytes = (Py_ssize_t)kiln_dtype_size(dtype);
    *view = (Py_buffer){.buf = kiln_dlpack_data(held->memory), .itemsize = bytes, .readonly = 1};
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        held->shape[axis] = shape.dims[axis];
        held->strides[axis] = bytes;
        bytes *= shape.dims[axis];
    }
    view->len = bytes;
    view->ndim = flags & PyBUF_ND ? shape.rank : 1;
    view->internal = held;
    if (flags & PyBUF_FORMAT) view->format = formats[dtype];
    if (flags & PyBUF_ND) view->shape = held->shape;
    if ((flags & PyBUF_STRIDES) == PyBUF_STRIDES) view->strides = held->strides;
}

static void release_buffer(PyObject *Py_UNUSED(self), Py_buffer *view) {
    exported *held = view->internal;
    kiln_dlpack_free(held->memory);
    PyMem_Free(held);
}

/* NumPy drops any exception that comes from asking for a buffer, so Ctrl-C is sent again. */
static int refuse_buffer(void) {
    kiln_py_raise();
    if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
        PyErr_SetString(PyExc_BufferError, "interrupted");
        PyErr_SetInterrupt();
    }
    return -1;
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    kiln_tensor *tensor = kiln_py_tensor(self);
    view->obj = NULL;
    const char *reason = obstacle(tensor, flags);
    if (reason) {
        Py_XDECREF(kiln_py_hook("refuse_buffer", "(s)", reason));
        return -1;
    }
    struct DLManagedTensorVersioned *memory;
    KILN_PY_UNLOCKED(memory = kiln_to_dlpack(tensor, KILN_SHARE_READ_ONLY));
    if (!memory) return refuse_buffer();
    exported *held = PyErr_Occurred() ? NULL : PyMem_Malloc(sizeof *held);
    if (!held) {
        kiln_dlpack_free(memory);
        kiln_fail(KILN_E_NOMEM, "out of memory");
        return refuse_buffer();
    }
    held->memory = memory;
    describe(tensor, held, flags, view);
    view->obj = Py_NewRef(self);
    return 0;
}

const PyType_Slot kiln_py_buffer_slots[] = {
    {Py_bf_getbuffer, get_buffer},
    {Py_bf_releasebuffer, release_buffer},
    {0},
};
