/* Refusing writes that nobody could see.
 *
 * A view is a value, so a write to it leaves its source alone. That is a mistake when the view has
 * no name to read it by, as in x[0][1] = 5, or is the current row of a loop, or is named only by a
 * parameter that is not read again. Reference counts tell how many names a view has. */
#include "extension.h"

static kiln_py_tensor_object *fields(PyObject *tensor) { return (kiln_py_tensor_object *)tensor; }

static bool has_live_origin(PyObject *view) {
    PyObject *origin = fields(view)->origin;
    if (!origin || origin == Py_None) return origin;
    PyObject *source = PyObject_CallNoArgs(origin);
    Py_XDECREF(source);
    return source != Py_None;
}

PyObject *kiln_py_view_of(PyObject *source, PyObject *view) {
    if (!view || !kiln_py_tensor(source)) return view;
    kiln_py_tensor_object *from = fields(source);
    bool inherits = has_live_origin(source);
    if (!inherits && !from->weak_self) from->weak_self = PyWeakref_NewRef(source, NULL);
    fields(view)->origin = Py_XNewRef(inherits ? from->origin : from->weak_self);
    if (!fields(view)->origin) Py_CLEAR(view);
    return view;
}

/* Asks a function of kiln._hooks about the caller's frame. A failure counts as yes. */
static bool ask(const char *question, PyObject *object) {
    PyObject *answer = kiln_py_hook(question, "(O)", object);
    Py_XDECREF(answer);
    return answer != Py_False;
}

/* From Python 3.14 on, the stack borrows a local variable's reference instead of adding one, so a
 * local has the reference count of a temporary. */
static bool is_local(PyObject *object) {
    return Py_Version >= 0x030E0000 && !PyErr_Occurred() && ask("is_local", object);
}

/* A view whose only references are the `expected` ones that the operation in progress holds. */
static bool looks_temporary(PyObject *object, Py_ssize_t expected) {
    return Py_REFCNT(object) <= expected && kiln_py_tensor(object) && has_live_origin(object);
}

/* The items of a list or a tuple, and none of anything else. */
static Py_ssize_t item_count(PyObject *object) {
    return PyList_CheckExact(object) || PyTuple_CheckExact(object) ? Py_SIZE(object) : 0;
}

static PyObject *item_at(PyObject *object, Py_ssize_t i) {
    return (PyList_CheckExact(object) ? PyList_GetItem : PyTuple_GetItem)(object, i);
}

/* Marks `object` if it is a temporary view, or the views that only it holds if it is a temporary
 * list or tuple. */
static void mark_temporaries(PyObject *object, Py_ssize_t expected) {
    if (looks_temporary(object, expected) && !is_local(object)) fields(object)->is_temporary = true;
    for (Py_ssize_t i = 0; Py_REFCNT(object) <= expected && i < item_count(object); i++)
        if (looks_temporary(item_at(object, i), 1) && !is_local(object))
            fields(item_at(object, i))->is_temporary = true;
}

/* As in fill(x[0]). The stack has one reference, and the parameter the other. */
static bool is_unread_parameter(PyObject *tensor) {
    return looks_temporary(tensor, 2) && !PyErr_Occurred() && ask("is_unread_parameter", tensor);
}

static bool refuse(PyObject *tensor) {
    if (!PyErr_Occurred()) Py_XDECREF(kiln_py_hook("refuse_write", "(O)", tensor));
    return false;
}

bool kiln_py_loses_stores(PyObject *tensor) {
    kiln_py_tensor_object *self = fields(tensor);
    self->is_written = true;
    return self->is_loop_row || (self->is_temporary && !kiln_shares_memory(self->handle));
}

bool kiln_py_check_assignment(PyObject *tensor) {
    kiln_py_tensor_object *self = fields(tensor);
    self->is_written = true;
    mark_temporaries(tensor, 1);
    if (self->is_loop_row || self->is_temporary || is_unread_parameter(tensor))
        return refuse(tensor);
    return !PyErr_Occurred();
}

/* `x[0] += 1` works on a temporary and then assigns it, so a temporary is not refused. A row with
 * no axes is a scalar in NumPy, where `+=` does not change the array either. */
bool kiln_py_check_in_place(PyObject *tensor) {
    kiln_py_tensor_object *self = fields(tensor);
    bool is_scalar = kiln_tensor_shape(self->handle).rank == 0;
    if (self->is_loop_row && is_scalar) return true;
    self->is_written = true;
    if (self->is_loop_row || (!is_scalar && is_unread_parameter(tensor))) return refuse(tensor);
    return true;
}

/* The arguments of f(a, b) are on the stack and in the call's tuple or dict. Those of f(*a, **b)
 * are only in the tuple or dict. */
static void mark_argument(PyObject *tuple, PyObject *argument) {
    bool is_suspect = looks_temporary(argument, 2);
    for (Py_ssize_t i = 0; i < item_count(argument); i++)
        is_suspect |= looks_temporary(item_at(argument, i), 1);
    if (!is_suspect || PyErr_Occurred()) return;
    if (!ask("is_unpacking", Py_None))
        mark_temporaries(argument, 2);
    else if (!is_local(tuple))
        mark_temporaries(argument, 1);
}

static PyObject *buffers_name, *launch_name;

/* Launcher: a base class whose instances, when called, mark the temporaries among the arguments
 * and then call their method `_launch`. A __call__ in Python would add references of its own. */
static PyObject *call(PyObject *self, PyObject *arguments, PyObject *keywords) {
    Py_ssize_t count = Py_REFCNT(arguments) == 1 ? PyTuple_Size(arguments) : 0;
    for (Py_ssize_t i = 0; i < count; i++) mark_argument(arguments, PyTuple_GetItem(arguments, i));
    PyObject *buffers = keywords ? PyDict_GetItem(keywords, buffers_name) : NULL;
    if (buffers) mark_argument(arguments, buffers);
    PyObject *method = PyErr_Occurred() ? NULL : PyObject_GetAttr(self, launch_name);
    PyObject *result = method ? PyObject_Call(method, arguments, keywords) : NULL;
    Py_XDECREF(method);
    return result;
}

bool kiln_py_add_launcher_type(PyObject *module) {
    PyType_Slot slots[] = {{Py_tp_call, call}, {0}};
    PyType_Spec specification = {"kiln._core.Launcher", sizeof(PyObject), 0,
                                 Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    buffers_name = PyUnicode_InternFromString("buffers");
    launch_name = buffers_name ? PyUnicode_InternFromString("_launch") : NULL;
    PyObject *type = launch_name ? PyType_FromSpec(&specification) : NULL;
    bool added = type && PyModule_AddObjectRef(module, "Launcher", type) == 0;
    Py_XDECREF(type);
    return added;
}

/* mark_temporaries(argument, probe), in a Python method: `probe` is a new object that only a local
 * variable names, so it has as many references as an argument that the caller did not name. */
KILN_PY_FUNCTION(mark_temporaries) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "mark_temporaries takes 2 arguments");
    mark_temporaries(arguments[0], Py_REFCNT(arguments[1]));
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyMethodDef kiln_py_writes[] = {KILN_PY_ROW(mark_temporaries, NULL), {0}};
