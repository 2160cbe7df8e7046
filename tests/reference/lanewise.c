/* The reference's elementwise operations: types, broadcasting, and how doubt spreads. */
#include "reference/reference.h"

#include <float.h>
#include <string.h>

const ref_function *ref_function_named(const char *name) {
    for (size_t i = 0; i < ref_function_count; i++)
        if (strcmp(ref_functions[i].name, name) == 0) return &ref_functions[i];
    KILN_FAIL("the reference has no function %s", name);
}

static kiln_dtype real_type(kiln_dtype dtype) {
    return kiln_dtype_is_float(dtype) ? dtype : ref_promote(dtype, KILN_F16);
}

/* KILN_AUTO if the function refuses these. */
static kiln_dtype operand_type(ref_type_rule rule, kiln_dtype a, kiln_dtype b) {
    kiln_dtype both = ref_promote(a, b), number = both == KILN_BOOL ? KILN_I8 : both;
    bool is_float = kiln_dtype_is_float(both);
    switch (rule) {
    case REF_NO_BOOL: return both == KILN_BOOL ? KILN_AUTO : both;
    case REF_NUMBERS: return number;
    case REF_BITS: return is_float ? KILN_AUTO : both;
    case REF_SHIFT: return is_float ? KILN_AUTO : number;
    case REF_REAL: return is_float ? both : ref_promote(real_type(a), real_type(b));
    case REF_QUOTIENT: return is_float ? both : KILN_F64;
    case REF_LAYER: return is_float ? both : KILN_F32;
    default: return both;
    }
}

static ref_element of_integers(const ref_function *function, kiln_dtype result, ref_element a,
                               ref_element b) {
    __int128 x = a.value < 0 ? (__int128)(int64_t)a.value : (__int128)(uint64_t)a.value;
    __int128 y = b.value < 0 ? (__int128)(int64_t)b.value : (__int128)(uint64_t)b.value;
    return (ref_element){.value = ref_wrap(result, (uint64_t)function->on_integers(x, y))};
}

/* Where the answer hangs on the sign of a zero, which sums and maxima leave open; or, for a floored
 * quotient, on how a division with no digits to spare was rounded. */
static bool is_unsettled(const ref_function *function, kiln_dtype dtype, ref_element a,
                         ref_element b) {
    if (function->unary == kiln_reciprocal || function->unary == kiln_rsqrt) return a.value == 0;
    if (function->binary == kiln_pow) return a.value == 0 && b.value < 0;
    if (function->binary == kiln_div) return fabsl(b.value) <= b.slack;
    return function->binary == kiln_floor_div &&
           fabsl(a.value) >= ldexpl(fabsl(b.value), ref_digits(ref_working_type(dtype)) - 3);
}

bool ref_may_flush;

static ref_element of_floats(const ref_function *function, kiln_dtype dtype, kiln_dtype result,
                             ref_element a, ref_element b) {
    bool exact = a.slack == 0 && b.slack == 0;
    if ((!exact && !function->extremes_at_ends) || is_unsettled(function, dtype, a, b))
        return REF_UNKNOWN;
    double value = function->on_floats((double)a.value, (double)b.value), low = value, high = value;
    for (int corner = 0; !exact && corner < 4; corner++) {
        double end = function->on_floats((double)(a.value + (corner & 1 ? a.slack : -a.slack)),
                                         (double)(b.value + (corner & 2 ? b.slack : -b.slack)));
        if (isnan(end) != isnan(value)) return REF_UNKNOWN;
        low = fmin(low, end);
        high = fmax(high, end);
    }
    if (isnan(value)) return (ref_element){.value = value};
    kiln_dtype working = ref_working_type(dtype);
    ref_number least_normal = working == KILN_F64 ? DBL_MIN : FLT_MIN;
    ref_number error = ref_may_flush && value != 0 && fabs(value) < least_normal ? least_normal : 0;
    if (function->ulps && (isfinite(low) || isfinite(high)))
        error = ldexpl(fmax(fabs(low), fabs(high)), 1 - ref_digits(working)) * function->ulps +
                least_normal;
    ref_element element =
        ref_between(result, ref_round(working, value), ref_round(working, low - error),
                    ref_round(working, high + error));
    if (function->binary == kiln_mul || function->unary == kiln_square)
        element.rounding = isfinite(a.value * b.value)
                               ? (double)fabsl(a.value * b.value - element.value) + element.slack
                               : 0;
    return element;
}

ref_array *ref_apply(const char *name, ref_array *a, ref_array *b) {
    const ref_function *function = ref_function_named(name);
    if (function->unary) b = a;
    kiln_shape shape;
    if (!a || !b || !ref_broadcast_shapes(&a->shape, &b->shape, &shape)) return NULL;
    kiln_dtype dtype = operand_type(function->rule, a->dtype, b->dtype);
    if (dtype == KILN_AUTO) return NULL;
    ref_array *result = ref_zeros(function->rule == REF_TEST ? KILN_BOOL : dtype, shape);
    bool by_value = function->rule == REF_TEST && !kiln_dtype_is_float(a->dtype) &&
                    !kiln_dtype_is_float(b->dtype);
    if (!by_value) {
        a = ref_astype(a, dtype);
        b = ref_astype(b, dtype);
    }
    int64_t index[KILN_MAX_RANK] = {0};
    for (int64_t i = 0; i < result->size; i++, ref_advance(index, &shape)) {
        ref_element x = *ref_at(a, index, shape.rank), y = *ref_at(b, index, shape.rank);
        if (isinf(x.slack) || isinf(y.slack))
            result->elements[i] = REF_UNKNOWN;
        else if (kiln_dtype_is_float(a->dtype))
            result->elements[i] = of_floats(function, dtype, result->dtype, x, y);
        else
            result->elements[i] = of_integers(function, result->dtype, x, y);
    }
    return result;
}

ref_array *ref_where(ref_array *condition, ref_array *a, ref_array *b) {
    kiln_shape values, shape;
    if (!condition || !a || !b || !ref_broadcast_shapes(&a->shape, &b->shape, &values) ||
        !ref_broadcast_shapes(&condition->shape, &values, &shape))
        return NULL;
    ref_array *result = ref_zeros(ref_promote(a->dtype, b->dtype), shape);
    condition = ref_astype(condition, KILN_BOOL);
    a = ref_astype(a, result->dtype);
    b = ref_astype(b, result->dtype);
    int64_t index[KILN_MAX_RANK] = {0};
    for (int64_t i = 0; i < result->size; i++, ref_advance(index, &shape)) {
        const ref_element *choice = ref_at(condition, index, shape.rank);
        result->elements[i] = choice->slack > 0
                                  ? REF_UNKNOWN
                                  : *ref_at(choice->value != 0 ? a : b, index, shape.rank);
    }
    return result;
}
