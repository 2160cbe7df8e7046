/* Capturing a Python function of tensors, and replaying it. kiln/_jit.py is the other half. */
#include "guard.h"

#include <structmember.h>

/* Captures: a cache whose keys are the addresses of guards, and whose payloads are Python's. */
typedef struct captures_object {
    PyObject base;
    kiln_capture_cache *cache;
    PyObject *guards; /* a tuple of those that the payloads hold */
} captures_object;

enum { PAYLOAD_GUARD, PAYLOAD_FINISH, PAYLOAD_NEEDED };

static PyTypeObject *captures_class;

static void free_payload(void *payload) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)payload);
    PyGILState_Release(state);
}

static PyObject *create(PyTypeObject *type, PyObject *Py_UNUSED(arguments),
                        PyObject *Py_UNUSED(keywords)) {
    captures_object *self = (captures_object *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->cache = kiln_capture_cache_create(KILN_JIT_MAX_CAPTURES, free_payload);
    self->guards = PyTuple_New(0);
    if (self->cache && self->guards) return (PyObject *)self;
    Py_DECREF(self);
    return kiln_py_raise();
}

typedef struct visitor {
    visitproc visit;
    void *context;
} visitor;

static int visit_payload(void *payload, void *context) {
    const visitor *self = context;
    return self->visit(payload, self->context);
}

/* A guard refers to the function's globals, and so usually to the jit function itself. */
static int traverse(PyObject *object, visitproc visit, void *arg) {
    captures_object *self = (captures_object *)object;
    Py_VISIT(Py_TYPE(object));
    Py_VISIT(self->guards);
    return kiln_capture_cache_visit(self->cache, visit_payload, &(visitor){visit, arg});
}

static int clear(PyObject *object) {
    captures_object *self = (captures_object *)object;
    kiln_capture_cache *cache = self->cache;
    self->cache = NULL;
    /* Releasing a borrowed tensor runs its owner's code, which must not meet an exception. */
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    kiln_capture_cache_free(cache);
    PyErr_Restore(type, error, traceback);
    Py_CLEAR(self->guards);
    return 0;
}

static void destroy(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    ((inquiry)PyType_GetSlot(type, Py_tp_clear))(self);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

/* The module keeps the type alive. */
static PyTypeObject *add_type(PyObject *module, const char *name, int size, PyType_Slot *slots) {
    PyType_Spec specification = {
        name, size, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(&specification);
    return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}

static bool add_captures_type(PyObject *module) {
    static PyMemberDef members[] = {
        {"guards", T_OBJECT_EX, offsetof(captures_object, guards), 0, NULL}, {0}};
    PyType_Slot slots[] = {{Py_tp_new, create},      {Py_tp_traverse, traverse},
                           {Py_tp_clear, clear},     {Py_tp_dealloc, destroy},
                           {Py_tp_members, members}, {0}};
    captures_class = add_type(module, "kiln._core.Captures", sizeof(captures_object), slots);
    return captures_class;
}

/* The first of exactly `wanted` arguments. */
static captures_object *captures_of(PyObject *const *arguments, Py_ssize_t count, int wanted) {
    if (count == wanted && PyObject_TypeCheck(arguments[0], captures_class) &&
        ((captures_object *)arguments[0])->guards)
        return (captures_object *)arguments[0];
    PyErr_Format(PyExc_TypeError, "expected captures, and %d arguments in all", wanted);
    return NULL;
}

/* The outputs belong to the call's scope. */
static kiln_tensor **replay(kiln_py_call *call, const kiln_cached_capture *cached,
                            const kiln_py_value *inputs) {
    kiln_tensor **outputs = kiln_py_scratch(call, cached->output_count, sizeof(void *));
    if (!outputs) return NULL;
    kiln_status status;
    KILN_PY_UNLOCKED(status = kiln_capture_replay(cached->capture, inputs->tensors.items,
                                                  inputs->tensors.count, outputs));
    return status == KILN_OK && !PyErr_Occurred() ? outputs : NULL;
}

/* Calls the payload's `finish` on the outputs and the state that it needs, if it has one. */
static PyObject *finish(kiln_py_call *call, const kiln_cached_capture *cached,
                        kiln_tensor *const *outputs, const kiln_py_match *match) {
    PyObject *function = PyTuple_GetItem(cached->payload, PAYLOAD_FINISH);
    if (function == Py_None) return kiln_py_wrap(outputs[0]);
    PyObject *needed = PyTuple_GetItem(cached->payload, PAYLOAD_NEEDED), *leaves = PyList_New(0);
    for (size_t i = 0; leaves && i < cached->output_count; i++)
        kiln_py_append(&leaves, kiln_py_wrap(outputs[i]));
    for (Py_ssize_t i = 0; leaves && i < PyTuple_Size(needed); i++)
        kiln_py_append(&leaves,
                       Py_NewRef(match->values[PyLong_AsSsize_t(PyTuple_GetItem(needed, i))]));
    return kiln_py_hold(call, leaves) ? PyObject_CallFunctionObjArgs(function, leaves, NULL) : NULL;
}

/* Sets `*result` if the state passes the guard and a capture fits the inputs. */
static bool try_guard(kiln_py_call *call, captures_object *self, PyObject *object,
                      PyObject *const *roots, PyObject **result) {
    const kiln_py_guard *guard = kiln_py_guard_of(object);
    if (!guard) return false;
    kiln_py_match match;
    kiln_py_value inputs;
    const kiln_cached_capture *cached = NULL;
    bool ok = kiln_py_match_begin(&match, guard, roots);
    if (ok && match.mismatch < 0 &&
        (ok = kiln_py_convert_all(call, match.inputs, (size_t)match.input_count, &inputs)))
        cached = kiln_capture_cache_find(self->cache, (uintptr_t)guard, inputs.tensors.items,
                                         inputs.tensors.count);
    if (cached) {
        kiln_tensor **outputs = replay(call, cached, &inputs);
        ok = outputs && (*result = finish(call, cached, outputs, &match));
        kiln_cached_capture_release(cached);
    }
    kiln_py_match_end(&match);
    return ok;
}

/* Jitted(captures, function): calling it replays a capture, or has `captures` make one. */
typedef struct jitted_object {
    PyObject base;
    PyObject *captures, *function;
} jitted_object;

static PyObject *no_options; /* an empty dict, which only guards see */

static PyObject *call_jitted(PyObject *object, PyObject *arguments, PyObject *options) {
    jitted_object *self = (jitted_object *)object;
    captures_object *captures = captures_of(&self->captures, self->captures != NULL, 1);
    if (!captures) return NULL;
    if (kiln_capturing() || kiln_differentiating())
        return PyObject_Call(self->function, arguments, options);
    PyObject *roots[KILN_PY_ROOTS] = {arguments, options ? options : no_options, self->function};
    kiln_py_call call;
    PyObject *guards = Py_NewRef(captures->guards), *result = NULL;
    bool ok = kiln_py_begin(&call, "jit", "", NULL, 0);
    for (Py_ssize_t i = 0; ok && !result && i < PyTuple_Size(guards); i++)
        ok = try_guard(&call, captures, PyTuple_GetItem(guards, i), roots, &result);
    Py_DECREF(guards);
    if (result || !ok) return kiln_py_end(&call, result);
    Py_XDECREF(kiln_py_end(&call, Py_NewRef(Py_None)));
    return PyObject_CallMethod(self->captures, "capture", "ONO", arguments, PyDict_Copy(roots[1]),
                               self->function);
}

static int initialize_jitted(PyObject *object, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    jitted_object *self = (jitted_object *)object;
    PyObject *captures, *function;
    if (!PyArg_ParseTuple(arguments, "O!O", captures_class, &captures, &function)) return -1;
    if (self->captures) return 0; /* a call in progress relies on those that it has */
    self->captures = Py_NewRef(captures);
    self->function = Py_NewRef(function);
    return 0;
}

static int traverse_jitted(PyObject *object, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(object));
    Py_VISIT(((jitted_object *)object)->captures);
    Py_VISIT(((jitted_object *)object)->function);
    return 0;
}

static int clear_jitted(PyObject *object) {
    Py_CLEAR(((jitted_object *)object)->captures);
    Py_CLEAR(((jitted_object *)object)->function);
    return 0;
}

static bool add_jitted_type(PyObject *module) {
    static PyMemberDef members[] = {
        {"_captures", T_OBJECT_EX, offsetof(jitted_object, captures), READONLY, NULL},
        {"_function", T_OBJECT_EX, offsetof(jitted_object, function), READONLY, NULL},
        {0}};
    PyType_Slot slots[] = {{Py_tp_init, initialize_jitted},
                           {Py_tp_call, call_jitted},
                           {Py_tp_traverse, traverse_jitted},
                           {Py_tp_clear, clear_jitted},
                           {Py_tp_dealloc, destroy},
                           {Py_tp_members, members},
                           {0}};
    no_options = PyDict_New();
    return no_options && add_type(module, "kiln._core.Jitted", sizeof(jitted_object), slots);
}

bool kiln_py_add_jit_types(PyObject *module) {
    return add_captures_type(module) && add_jitted_type(module);
}

PyObject *kiln_py_trace(kiln_py_call *call, PyObject *function, const kiln_py_value *inputs,
                        kiln_capture **capture) {
    size_t count = inputs->tensors.count;
    kiln_tensor **placeholders = kiln_py_scratch(call, count, sizeof(void *));
    if (!placeholders) return NULL;
    KILN_PY_UNLOCKED(*capture = kiln_capture_begin(inputs->tensors.items, count, placeholders));
    if (!*capture || PyErr_Occurred()) return NULL;
    PyObject *arguments = kiln_py_hold(call, kiln_py_wrap_all(placeholders, count));
    return arguments ? kiln_py_hold(call, PyObject_CallObject(function, arguments)) : NULL;
}

/* Ends the capture and caches it. `traced` has its outputs, all its inputs, and its payload. */
static const kiln_cached_capture *add(kiln_py_call *call, kiln_capture_cache *cache,
                                      kiln_capture *capture, PyObject *traced, size_t direct_count,
                                      kiln_py_value *inputs) {
    PyObject *results, *sources, *payload, *guard_object, *function, *needed;
    kiln_py_value outputs;
    if (!PyArg_ParseTuple(traced, "OOO!", &results, &sources, &PyTuple_Type, &payload) ||
        !PyArg_ParseTuple(payload, "OOO!", &guard_object, &function, &PyTuple_Type, &needed) ||
        !kiln_py_convert(call, 'T', sources, inputs) ||
        !kiln_py_convert(call, 'T', results, &outputs))
        return NULL;
    const kiln_py_guard *guard = kiln_py_guard_of(guard_object);
    kiln_tensor **all = inputs->tensors.items;
    size_t count = inputs->tensors.count;
    if (!guard || kiln_capture_add_inputs(capture, all + direct_count, count - direct_count))
        return NULL;
    const kiln_cached_capture *cached;
    Py_INCREF(payload);
    KILN_PY_UNLOCKED(cached = kiln_capture_cache_add(cache, (uintptr_t)guard, capture, all, count,
                                                     outputs.tensors.items, outputs.tensors.count,
                                                     payload));
    if (!cached) Py_DECREF(payload);
    return cached;
}

/* capture(captures, trace, direct_inputs): captures `trace`, and gives a first replay's outputs. */
KILN_PY_FUNCTION(capture) {
    captures_object *self = captures_of(arguments, count, 3);
    if (!self) return NULL;
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_capture *capture = NULL;
    kiln_py_value inputs;
    PyObject *traced = kiln_py_begin(&call, "jit", "OOT", arguments, count)
                           ? kiln_py_trace(&call, a[1].object, &a[2], &capture)
                           : NULL;
    const kiln_cached_capture *cached =
        traced ? add(&call, self->cache, capture, traced, a[2].tensors.count, &inputs) : NULL;
    if (!cached) kiln_capture_free(capture);
    kiln_tensor **outputs = cached && !PyErr_Occurred() ? replay(&call, cached, &inputs) : NULL;
    PyObject *result = outputs ? kiln_py_wrap_all(outputs, cached->output_count) : NULL;
    kiln_cached_capture_release(cached);
    return kiln_py_end(&call, result);
}

/* forget_captures(captures, guard) */
KILN_PY_FUNCTION(forget_captures) {
    captures_object *self = captures_of(arguments, count, 2);
    const kiln_py_guard *guard = self ? kiln_py_guard_of(arguments[1]) : NULL;
    if (guard) kiln_capture_cache_remove(self->cache, (uintptr_t)guard);
    return guard ? Py_NewRef(Py_None) : NULL;
}

static int list_payload(void *payload, void *list) { return PyList_Append(list, payload); }

/* payloads(captures): the most recently used first. */
KILN_PY_FUNCTION(payloads) {
    captures_object *self = captures_of(arguments, count, 1);
    PyObject *list = self ? PyList_New(0) : NULL;
    if (list && kiln_capture_cache_visit(self->cache, list_payload, list)) Py_CLEAR(list);
    return list;
}

static PyObject *as_tensors(PyObject *given, const kiln_py_value *converted) {
    PyObject *tuple = kiln_py_wrap_all(converted->tensors.items, converted->tensors.count);
    for (Py_ssize_t i = 0; tuple && i < PyTuple_Size(given); i++)
        if (kiln_py_tensor(PyTuple_GetItem(given, i)))
            PyTuple_SetItem(tuple, i, Py_NewRef(PyTuple_GetItem(given, i)));
    return tuple;
}

/* tensors(inputs): each of them as a tensor. Arrays go to the device of the first tensor. */
KILN_PY_FUNCTION(tensors) {
    kiln_py_call call;
    if (!kiln_py_begin(&call, "jit", "T", arguments, count)) return kiln_py_end(&call, NULL);
    return kiln_py_end(&call, as_tensors(arguments[0], &call.values[0]));
}

static PyObject *py_capturing(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(kiln_capturing());
}

PyMethodDef kiln_py_jit[] = {
    KILN_PY_ROW(capture, NULL),
    KILN_PY_ROW(forget_captures, NULL),
    KILN_PY_ROW(payloads, NULL),
    KILN_PY_ROW(tensors, NULL),
    {"capturing", py_capturing, METH_NOARGS, NULL},
    {0},
};
