/* What the files of the extension module, kiln._core, share.
 *
 * A function that fails here returns false or NULL, with either a Python exception or Kiln's last
 * error set. kiln_py_raise() turns either into the exception that the caller sees. */
#ifndef KILN_PYTHON_EXTENSION_H
#define KILN_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <kiln/kiln.h>

#include <string.h>

/* module.c: the link to the Python layer, and errors. */

/* Calls a function of kiln._hooks, with a tuple of arguments described as for Py_BuildValue(). */
PyObject *kiln_py_hook(const char *name, const char *format, ...);
/* Always returns NULL. */
PyObject *kiln_py_raise(void);
/* Fails with "`operation`: expected `wanted`, not <the object's type>". Always returns false. */
bool kiln_py_expected(const char *operation, const char *wanted, PyObject *found);

/* Takes over `item`, which may be NULL, as the next of a list. On failure the list goes too. */
void kiln_py_append(PyObject **list, PyObject *item);

/* Takes over `text`, which may be NULL, and frees it. */
PyObject *kiln_py_take_text(char *text);

/* Runs a statement without the GIL, letting Kiln check for Ctrl-C meanwhile. */
#define KILN_PY_UNLOCKED(statement)                                                                \
    do {                                                                                           \
        PyThreadState *unlocked_state = kiln_py_unlock();                                          \
        statement;                                                                                 \
        kiln_py_relock(unlocked_state);                                                            \
    } while (0)
PyThreadState *kiln_py_unlock(void);
void kiln_py_relock(PyThreadState *state);

/* tensor.c: the base class of kiln.Tensor. */

typedef struct kiln_py_tensor_object {
    PyObject base;
    kiln_tensor *handle; /* never NULL, and never replaced */
    /* For a view, a weak reference to the oldest living tensor that it came from, or None if that
     * is another library's. Otherwise NULL. */
    PyObject *origin;
    PyObject *weak_self;            /* the origin of its views, made with the first */
    bool is_loop_row, is_temporary; /* see writes.c */
    bool is_written;                /* through this object, since it was made */
} kiln_py_tensor_object;

bool kiln_py_add_tensor_type(PyObject *module);
/* Names the subclass that results are made as. */
bool kiln_py_set_tensor_class(PyObject *subclass);
/* The handle inside `object`, or NULL, with no error, if it is not a tensor. */
kiln_tensor *kiln_py_tensor(PyObject *object);
/* These retain the handles. A NULL one gives NULL. */
PyObject *kiln_py_wrap(kiln_tensor *tensor);
PyObject *kiln_py_wrap_all(kiln_tensor *const *tensors, size_t count);
PyObject *kiln_py_shape(const kiln_shape *shape);

/* writes.c: writes that would be lost. */

bool kiln_py_add_launcher_type(PyObject *module);
/* Records that the new tensor `view` is a view of `source`, and returns it. Passes NULL on. */
PyObject *kiln_py_view_of(PyObject *source, PyObject *view);
/* Call one of these before writing to a tensor: for x[key] = value, for x += value, and for a
 * kernel's stores. The first two raise an exception if the write would be lost. */
bool kiln_py_check_assignment(PyObject *tensor);
bool kiln_py_check_in_place(PyObject *tensor);
bool kiln_py_loses_stores(PyObject *tensor);

/* call.c: from Python's arguments to C's, and back. */

/* One converted argument. The letters stand for them in a format. */
typedef union kiln_py_value {
    kiln_tensor *tensor; /* t: anything like an array; o: the same, or a number as a scalar */
    struct {
        kiln_tensor **items;
        size_t count;
    } tensors; /* T: a tuple of t */
    struct {
        const char **items;
        size_t count;
    } texts;                  /* S: a tuple of c */
    kiln_device *device;      /* D: a name, or None for the default */
    kiln_dtype dtype;         /* d: None is KILN_AUTO */
    kiln_shape shape;         /* s: an integer or a sequence of them */
    kiln_axes axes;           /* a: the same, or None for all */
    int axis;                 /* x */
    int64_t integer;          /* i */
    double number;            /* f */
    bool flag;                /* b */
    const char *text;         /* c: str or bytes */
    kiln_precision precision; /* p: its name */
    kiln_window window;       /* w: its eight integers */
    void *handle;             /* E, F, G, H, K, L, M, N, P, Q, Z: as capsule_name() has them */
    PyObject *object;         /* O: as it is */
} kiln_py_value;

enum { KILN_PY_MAX_ARGUMENTS = 8 };

/* One call into Kiln. Its temporary objects and tensors are released when it ends. */
typedef struct kiln_py_call {
    const char *name;
    kiln_scope scope;
    kiln_device *device; /* where arrays among the arguments go */
    bool floating;       /* whether a tensor among the arguments is of a float type */
    PyObject *held;      /* a list, made on first use */
    kiln_py_value values[KILN_PY_MAX_ARGUMENTS];
    size_t room_used;
    max_align_t room[8]; /* inline scratch memory, so that most calls allocate none */
} kiln_py_call;

/* Converts the arguments into `call->values`. End the call whether or not this succeeds. */
bool kiln_py_begin(kiln_py_call *call, const char *name, const char *format,
                   PyObject *const *arguments, Py_ssize_t count);
/* Ends the call with `result`, or with an exception if that is NULL. */
PyObject *kiln_py_end(kiln_py_call *call, PyObject *result);

/* Takes over `object`, which may be NULL, and returns it borrowed. */
PyObject *kiln_py_hold(kiln_py_call *call, PyObject *object);
void *kiln_py_scratch(kiln_py_call *call, size_t count, size_t size);
bool kiln_py_convert(kiln_py_call *call, char letter, PyObject *object, kiln_py_value *value);
/* As for the letter T, from an array of objects. */
bool kiln_py_convert_all(kiln_py_call *call, PyObject *const *objects, size_t count,
                         kiln_py_value *value);

/* An object that owns `handle`, which may be NULL, and converts by `letter`. */
PyObject *kiln_py_handle(char letter, void *handle, void (*free_handle)(void *));

/* Defines a function of the module, and its row in a table of them. */
#define KILN_PY_FUNCTION(name)                                                                     \
    static PyObject *py_##name(PyObject *Py_UNUSED(module), PyObject *const *arguments,            \
                               Py_ssize_t count)
#define KILN_PY_ROW(name, documentation)                                                           \
    { #name, (PyCFunction)(void (*)(void))py_##name, METH_FASTCALL, documentation }

/* Defines a function that converts its arguments into `a`, evaluates `expression` to a `type`
 * without the GIL, and returns `outcome`, an expression of that `result`. */
#define KILN_PY_BIND(name, format, type, expression, outcome)                                      \
    KILN_PY_FUNCTION(name) {                                                                       \
        kiln_py_call call;                                                                         \
        if (!kiln_py_begin(&call, #name, format, arguments, count))                                \
            return kiln_py_end(&call, NULL);                                                       \
        const kiln_py_value *a __attribute__((unused)) = call.values;                              \
        type result;                                                                               \
        KILN_PY_UNLOCKED(result = (expression));                                                   \
        return kiln_py_end(&call, outcome);                                                        \
    }
#define KILN_PY_BIND_STATUS(name, format, expression)                                              \
    KILN_PY_BIND(name, format, kiln_status, expression, kiln_py_none(result))
#define KILN_PY_BIND_TENSOR(name, format, expression)                                              \
    KILN_PY_BIND(name, format, kiln_tensor *, expression, kiln_py_wrap(result))
#define KILN_PY_BIND_VIEW(name, format, expression)                                                \
    KILN_PY_BIND(name, format, kiln_tensor *, expression,                                          \
                 kiln_py_view_of(arguments[0], kiln_py_wrap(result)))

static inline PyObject *kiln_py_none(kiln_status status) {
    return status == KILN_OK ? Py_NewRef(Py_None) : NULL;
}

/* jit.c: captures. */

bool kiln_py_add_jit_types(PyObject *module);
/* Begins a capture, for the caller to free, and calls `function` on the placeholders. The call
 * holds the result. */
PyObject *kiln_py_trace(kiln_py_call *call, PyObject *function, const kiln_py_value *inputs,
                        kiln_capture **capture);

/* Each topic's functions and slots. Every table ends with a row of zeros. */

extern PyMethodDef kiln_py_operations[], kiln_py_devices[], kiln_py_exchange[], kiln_py_files[],
    kiln_py_model[], kiln_py_export[], kiln_py_jit[], kiln_py_kernel[], kiln_py_shader[],
    kiln_py_sharding[], kiln_py_measuring[], kiln_py_writes[], kiln_py_guards[], kiln_py_indexing[],
    kiln_py_training[], kiln_py_llm[], kiln_py_foreign[];
extern const PyType_Slot kiln_py_operator_slots[], kiln_py_indexing_slots[], kiln_py_buffer_slots[];

#endif
