/* Converting a call's arguments, by a format with one letter for each. */
#include "extension.h"

PyObject *kiln_py_hold(kiln_py_call *call, PyObject *object) {
    if (!object) return NULL;
    if (!call->held) call->held = PyList_New(0);
    bool held = call->held && PyList_Append(call->held, object) == 0;
    Py_DECREF(object);
    return held ? object : NULL;
}

void *kiln_py_scratch(kiln_py_call *call, size_t count, size_t size) {
    if (count > (size_t)PY_SSIZE_T_MAX / size) return PyErr_NoMemory();
    size_t units = count * size / sizeof *call->room + 1;
    if (units <= sizeof call->room / sizeof *call->room - call->room_used) {
        call->room_used += units;
        return memset(call->room + call->room_used - units, 0, count * size);
    }
    /* A byte array's storage is a block of its own, and so aligned for any type. */
    PyObject *bytes = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)(count * size));
    if (!kiln_py_hold(call, bytes)) return NULL;
    return memset(PyByteArray_AsString(bytes), 0, count * size);
}

static bool to_integer(kiln_py_call *call, PyObject *object, int64_t *integer) {
    int overflow;
    *integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (*integer == -1 && PyErr_Occurred())
        return kiln_py_expected(call->name, "an integer", object);
    if (overflow) kiln_fail(KILN_E_OVERFLOW, "%s: an integer does not fit 64 bits", call->name);
    return !overflow;
}

static bool to_axis(kiln_py_call *call, int64_t integer, int *axis) {
    *axis = (int)integer;
    if (*axis == integer) return true;
    kiln_fail(KILN_E_AXIS, "%s: axis %lld is out of range", call->name, (long long)integer);
    return false;
}

static bool to_shape(kiln_py_call *call, PyObject *object, kiln_shape *shape) {
    Py_ssize_t length = PyLong_Check(object) ? -1 : PySequence_Size(object);
    if (length < 0) {
        PyErr_Clear();
        shape->rank = 1;
        return to_integer(call, object, &shape->dims[0]);
    }
    if (length > KILN_MAX_RANK) {
        kiln_fail(KILN_E_LIMIT, "%s: %zd axes, but the limit is %d", call->name, length,
                  KILN_MAX_RANK);
        return false;
    }
    shape->rank = (int)length;
    for (int i = 0; i < shape->rank; i++) {
        PyObject *item = PySequence_GetItem(object, i);
        bool ok = item ? to_integer(call, item, &shape->dims[i])
                       : kiln_py_expected(call->name, "a sequence of integers", object);
        Py_XDECREF(item);
        if (!ok) return false;
    }
    return true;
}

static bool to_axes(kiln_py_call *call, PyObject *object, kiln_axes *axes) {
    *axes = KILN_ALL_AXES;
    if (object == Py_None) return true;
    kiln_shape list;
    if (!to_shape(call, object, &list)) return false;
    axes->count = list.rank;
    for (int i = 0; i < list.rank; i++)
        if (!to_axis(call, list.dims[i], &axes->axes[i])) return false;
    return true;
}

static bool to_window(kiln_py_call *call, PyObject *object, kiln_window *window) {
    kiln_shape list = {0};
    if (!to_shape(call, object, &list)) return false;
    const int64_t *v = list.dims;
    *window = (kiln_window){{v[0], v[1]}, {v[2], v[3]}, {v[4], v[5]}, {v[6], v[7]}};
    return true;
}

static bool to_text(kiln_py_call *call, PyObject *object, const char **text) {
    Py_ssize_t length = 0;
    if (PyBytes_Check(object)) {
        *text = PyBytes_AsString(object);
        length = PyBytes_Size(object);
    } else if (PyUnicode_Check(object)) {
        *text = PyUnicode_AsUTF8AndSize(object, &length);
    } else {
        return kiln_py_expected(call->name, "a string", object);
    }
    if (*text && strlen(*text) == (size_t)length) return true;
    PyErr_Clear();
    kiln_fail(KILN_E_ARGUMENT, "%s: a string holds a null character or a lone surrogate",
              call->name);
    return false;
}

static bool to_device(kiln_py_call *call, PyObject *object, kiln_device **device) {
    const char *name = NULL;
    if (object != Py_None && !to_text(call, object, &name)) return false;
    KILN_PY_UNLOCKED(*device = kiln_device_get(name));
    call->device = *device;
    return *device != NULL;
}

static bool to_dtype(kiln_py_call *call, PyObject *object, kiln_dtype *dtype) {
    *dtype = KILN_AUTO;
    if (object == Py_None) return true;
    PyObject *name = kiln_py_hold(call, kiln_py_hook("dtype_name", "(O)", object));
    const char *text = NULL;
    return name && to_text(call, name, &text) && kiln_dtype_parse(text, dtype) == KILN_OK;
}

static bool to_precision(kiln_py_call *call, PyObject *object, kiln_precision *precision) {
    const char *name = "full";
    if (object != Py_None && !to_text(call, object, &name)) return false;
    *precision = strcmp(name, "tf32") == 0    ? KILN_PRECISION_TF32
                 : strcmp(name, "split") == 0 ? KILN_PRECISION_SPLIT
                                              : KILN_PRECISION_FULL;
    if (*precision != KILN_PRECISION_FULL || strcmp(name, "full") == 0) return true;
    kiln_fail(KILN_E_ARGUMENT, "%s: precision is 'full', 'tf32' or 'split', not '%s'", call->name,
              name);
    return false;
}

static bool to_number(kiln_py_call *call, PyObject *object, double *number) {
    *number = PyFloat_AsDouble(object);
    if (*number != -1 || !PyErr_Occurred()) return true;
    if (!PyErr_ExceptionMatches(PyExc_OverflowError))
        return kiln_py_expected(call->name, "a number", object);
    PyErr_Clear();
    kiln_fail(KILN_E_OVERFLOW, "%s: an integer is too large for a float", call->name);
    return false;
}

static kiln_tensor *to_tensor(kiln_py_call *call, PyObject *object) {
    kiln_tensor *tensor = kiln_py_tensor(object);
    if (tensor) return tensor;
    const char *device = call->device ? kiln_device_name(call->device) : NULL;
    PyObject *made =
        kiln_py_hold(call, kiln_py_hook("operand", "(Ozs)", object, device, call->name));
    tensor = made ? kiln_py_tensor(made) : NULL;
    if (made && !tensor) kiln_py_expected(call->name, "a tensor", made);
    if (tensor && !call->device) call->device = kiln_tensor_device(tensor);
    return tensor;
}

/* NumPy's own scalars, some of which are subclasses of these, have a type of their own. */
static bool is_number(PyObject *object) {
    return PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object) ||
           PyComplex_CheckExact(object);
}

static kiln_tensor *to_scalar(kiln_py_call *call, PyObject *object) {
    if (PyBool_Check(object)) return kiln_scalar_bool(object == Py_True);
    if (PyFloat_CheckExact(object)) return kiln_scalar(PyFloat_AsDouble(object));
    if (PyComplex_CheckExact(object))
        return kiln_scalar_complex(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
    int overflow;
    int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (!overflow) return kiln_scalar_int(integer);
    uint64_t large = PyLong_AsUnsignedLongLong(object);
    if (!PyErr_Occurred()) return kiln_scalar_uint(large);
    PyErr_Clear();
    double number;
    if (call->floating) return to_number(call, object, &number) ? kiln_scalar(number) : NULL;
    kiln_fail(KILN_E_OVERFLOW, "%s: an integer does not fit 64 bits", call->name);
    return NULL;
}

static bool to_tensors(kiln_py_call *call, PyObject *tuple, kiln_py_value *value) {
    if (!PyTuple_Check(tuple)) return kiln_py_expected(call->name, "a tuple of tensors", tuple);
    size_t count = value->tensors.count = (size_t)PyTuple_Size(tuple);
    kiln_tensor **items = value->tensors.items = kiln_py_scratch(call, count, sizeof(void *));
    for (size_t i = 0; items && i < count; i++) {
        items[i] = to_tensor(call, PyTuple_GetItem(tuple, (Py_ssize_t)i));
        if (!items[i]) return false;
    }
    return items != NULL;
}

static bool to_texts(kiln_py_call *call, PyObject *tuple, kiln_py_value *value) {
    if (!PyTuple_Check(tuple)) return kiln_py_expected(call->name, "a tuple of strings", tuple);
    size_t count = value->texts.count = (size_t)PyTuple_Size(tuple);
    const char **items = value->texts.items = kiln_py_scratch(call, count, sizeof *items);
    for (size_t i = 0; items && i < count; i++)
        if (!to_text(call, PyTuple_GetItem(tuple, (Py_ssize_t)i), &items[i])) return false;
    return items != NULL;
}

static const char *capsule_name(char letter) {
    if (letter == 'E') return "kiln.export";
    if (letter == 'F') return "kiln.capture";
    if (letter == 'H') return "kiln.shader";
    if (letter == 'L') return "kiln.llm";
    if (letter == 'N') return "kiln.generation";
    if (letter == 'Z') return "kiln.tokenizer";
    if (letter == 'M') return "kiln.model";
    if (letter == 'P') return "kiln.pullback";
    if (letter == 'Q') return "kiln.sequence";
    if (letter == 'R') return "kiln.report";
    if (letter == 'U') return "kiln.guard";
    return letter == 'G' ? "kiln.graph" : "kiln.kernel";
}

static void free_capsule(PyObject *capsule) {
    void (*free_handle)(void *) = PyCapsule_GetContext(capsule);
    free_handle(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

PyObject *kiln_py_handle(char letter, void *handle, void (*free_handle)(void *)) {
    if (!handle) return NULL;
    PyObject *capsule = PyCapsule_New(handle, capsule_name(letter), free_capsule);
    if (capsule) PyCapsule_SetContext(capsule, free_handle);
    if (!capsule) free_handle(handle);
    return capsule;
}

bool kiln_py_convert(kiln_py_call *call, char letter, PyObject *object, kiln_py_value *value) {
    int64_t integer;
    switch (letter) {
    case 'o':
    case 't':
        value->tensor =
            letter == 'o' && is_number(object) ? to_scalar(call, object) : to_tensor(call, object);
        return value->tensor != NULL;
    case 'T': return to_tensors(call, object, value);
    case 'S': return to_texts(call, object, value);
    case 'D': return to_device(call, object, &value->device);
    case 'd':
        if (!to_dtype(call, object, &value->dtype)) return false;
        call->floating |= value->dtype >= KILN_F16;
        return true;
    case 's': return to_shape(call, object, &value->shape);
    case 'a': return to_axes(call, object, &value->axes);
    case 'x': return to_integer(call, object, &integer) && to_axis(call, integer, &value->axis);
    case 'i': return to_integer(call, object, &value->integer);
    case 'f': return to_number(call, object, &value->number);
    case 'b':
        integer = PyObject_IsTrue(object);
        value->flag = integer > 0;
        return integer >= 0;
    case 'c': return to_text(call, object, &value->text);
    case 'p': return to_precision(call, object, &value->precision);
    case 'w': return to_window(call, object, &value->window);
    case 'E':
    case 'F':
    case 'G':
    case 'L':
    case 'M':
    case 'N':
    case 'Z':
    case 'H':
    case 'P':
    case 'Q':
    case 'R':
    case 'K': return (value->handle = PyCapsule_GetPointer(object, capsule_name(letter))) != NULL;
    default: value->object = object; return true;
    }
}

static void notice(kiln_py_call *call, PyObject *object) {
    kiln_tensor *tensor = kiln_py_tensor(object);
    if (!tensor) return;
    if (!call->device) call->device = kiln_tensor_device(tensor);
    call->floating |= kiln_tensor_dtype(tensor) >= KILN_F16;
}

bool kiln_py_convert_all(kiln_py_call *call, PyObject *const *objects, size_t count,
                         kiln_py_value *value) {
    kiln_tensor **items = kiln_py_scratch(call, count, sizeof(void *));
    for (size_t i = 0; i < count && !call->device; i++) notice(call, objects[i]);
    for (size_t i = 0; items && i < count; i++)
        if (!(items[i] = to_tensor(call, objects[i]))) return false;
    *value = (kiln_py_value){.tensors = {items, count}};
    return items != NULL;
}

/* Takes the call's device and kind of type from the tensors among the arguments. Returns whether
 * all the operands are plain numbers, in which case one of them has to become a tensor. */
static bool survey(kiln_py_call *call, const char *format, PyObject *const *arguments) {
    bool only_numbers = true;
    for (int i = 0; format[i]; i++) {
        char letter = format[i];
        if (letter == 't' || letter == 'o') notice(call, arguments[i]);
        if (letter == 'T' && PyTuple_Check(arguments[i]))
            for (Py_ssize_t k = 0; k < PyTuple_Size(arguments[i]) && !call->device; k++)
                notice(call, PyTuple_GetItem(arguments[i], k));
        if (letter == 't' || letter == 'D' || (letter == 'o' && !is_number(arguments[i])))
            only_numbers = false;
    }
    return only_numbers;
}

static bool set_origin(kiln_py_call *call) {
    if (!kiln_origins_wanted()) return kiln_set_origin(NULL), true;
    PyObject *line = kiln_py_hold(call, kiln_py_hook("origin", "()"));
    if (line) kiln_set_origin(PyBytes_AsString(line));
    return line != NULL;
}

bool kiln_py_begin(kiln_py_call *call, const char *name, const char *format,
                   PyObject *const *arguments, Py_ssize_t count) {
    call->name = name;
    call->scope = kiln_scope_open();
    call->device = NULL;
    call->floating = false;
    call->held = NULL;
    call->room_used = 0;
    if ((size_t)count != strlen(format)) {
        kiln_fail(KILN_E_TYPE, "%s: expected %zu arguments, not %zd", name, strlen(format), count);
        return false;
    }
    if (!set_origin(call)) return false;
    bool only_numbers = survey(call, format, arguments);
    for (int i = 0; format[i]; i++) {
        char letter = (char)(only_numbers && format[i] == 'o' ? 't' : format[i]);
        if (!kiln_py_convert(call, letter, arguments[i], &call->values[i])) return false;
    }
    return true;
}

PyObject *kiln_py_end(kiln_py_call *call, PyObject *result) {
    /* A signal handler may have raised although the work went on to finish. */
    if (result && PyErr_Occurred()) Py_CLEAR(result);
    if (result) {
        kiln_scope_close(call->scope);
        Py_XDECREF(call->held);
        return result;
    }
    /* Releasing a borrowed tensor runs its owner's code, which must not meet the exception. */
    PyObject *type, *value, *traceback;
    kiln_py_raise();
    PyErr_Fetch(&type, &value, &traceback);
    kiln_scope_close(call->scope);
    Py_XDECREF(call->held);
    PyErr_Restore(type, value, traceback);
    return NULL;
}
