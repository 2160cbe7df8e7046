/* Python's operators on tensors. */
#include "extension.h"

typedef kiln_tensor *(*binary_function)(kiln_tensor *, kiln_tensor *);

/* Anything else gets the chance to handle the operator itself. */
static bool is_operand(PyObject *object) {
    return kiln_py_tensor(object) || PyFloat_Check(object) || PyLong_Check(object) ||
           PyComplex_Check(object) || PyList_Check(object) || PyTuple_Check(object) ||
           PyObject_HasAttrString((PyObject *)Py_TYPE(object), "__array__") ||
           PyObject_HasAttrString((PyObject *)Py_TYPE(object), "__dlpack__");
}

static PyObject *unary(const char *name, kiln_tensor *(*function)(kiln_tensor *), PyObject *x) {
    kiln_py_call call;
    kiln_tensor *result = NULL;
    if (kiln_py_begin(&call, name, "t", &x, 1))
        KILN_PY_UNLOCKED(result = function(call.values[0].tensor));
    return kiln_py_end(&call, kiln_py_wrap(result));
}

static PyObject *binary(const char *name, binary_function function, PyObject *a, PyObject *b) {
    if (!is_operand(a) || !is_operand(b)) Py_RETURN_NOTIMPLEMENTED;
    kiln_py_call call;
    kiln_tensor *result = NULL;
    if (kiln_py_begin(&call, name, "oo", (PyObject *[]){a, b}, 2))
        KILN_PY_UNLOCKED(result = function(call.values[0].tensor, call.values[1].tensor));
    return kiln_py_end(&call, kiln_py_wrap(result));
}

static PyObject *in_place(const char *name, binary_function function, PyObject *a, PyObject *b) {
    if (!is_operand(b)) Py_RETURN_NOTIMPLEMENTED;
    if (!kiln_py_check_in_place(a)) return NULL;
    kiln_py_call call;
    if (!kiln_py_begin(&call, name, "to", (PyObject *[]){a, b}, 2)) return kiln_py_end(&call, NULL);
    kiln_tensor *target = call.values[0].tensor;
    kiln_status status;
    KILN_PY_UNLOCKED(status =
                         kiln_assign_in_place(target, function(target, call.values[1].tensor)));
    return kiln_py_end(&call, status == KILN_OK ? Py_NewRef(a) : NULL);
}

/* The slot, and the C function without its prefix. */
#define BINARY_OPERATORS(X)                                                                        \
    X(add, add)                                                                                    \
    X(subtract, sub)                                                                               \
    X(multiply, mul)                                                                               \
    X(true_divide, div)                                                                            \
    X(floor_divide, floor_div)                                                                     \
    X(remainder, remainder)                                                                        \
    X(matrix_multiply, matmul)                                                                     \
    X(lshift, shift_left)                                                                          \
    X(rshift, shift_right)                                                                         \
    X(and, bitwise_and)                                                                            \
    X(or, bitwise_or)                                                                              \
    X(xor, bitwise_xor)

#define DEFINE(slot, function)                                                                     \
    static PyObject *binary_##slot(PyObject *a, PyObject *b) {                                     \
        return binary(#function, kiln_##function, a, b);                                           \
    }                                                                                              \
    static PyObject *in_place_##slot(PyObject *a, PyObject *b) {                                   \
        return in_place(#function, kiln_##function, a, b);                                         \
    }
BINARY_OPERATORS(DEFINE)

static PyObject *binary_power(PyObject *a, PyObject *b, PyObject *modulus) {
    return modulus == Py_None ? binary("pow", kiln_pow, a, b) : Py_NewRef(Py_NotImplemented);
}

static PyObject *in_place_power(PyObject *a, PyObject *b, PyObject *Py_UNUSED(modulus)) {
    return in_place("pow", kiln_pow, a, b);
}

static PyObject *negative(PyObject *x) { return unary("negative", kiln_negative, x); }
static PyObject *positive(PyObject *x) { return unary("positive", kiln_copy, x); }
static PyObject *absolute(PyObject *x) { return unary("abs", kiln_abs, x); }
static PyObject *invert(PyObject *x) { return unary("bitwise_not", kiln_bitwise_not, x); }

static PyObject *compare(PyObject *a, PyObject *b, int relation) {
    static const struct {
        const char *name;
        binary_function function;
    } relations[] = {
        [Py_LT] = {"less", kiln_less},       [Py_LE] = {"less_equal", kiln_less_equal},
        [Py_EQ] = {"equal", kiln_equal},     [Py_NE] = {"not_equal", kiln_not_equal},
        [Py_GT] = {"greater", kiln_greater}, [Py_GE] = {"greater_equal", kiln_greater_equal},
    };
    return binary(relations[relation].name, relations[relation].function, a, b);
}

#define SLOTS(slot, function)                                                                      \
    {Py_nb_##slot, binary_##slot}, {Py_nb_inplace_##slot, in_place_##slot},

const PyType_Slot kiln_py_operator_slots[] = {
    /* clang-format off */
    BINARY_OPERATORS(SLOTS)
    SLOTS(power, pow)
    /* clang-format on */
    {Py_nb_negative, negative},
    {Py_nb_positive, positive},
    {Py_nb_absolute, absolute},
    {Py_nb_invert, invert},
    {Py_tp_richcompare, compare},
    {0},
};
