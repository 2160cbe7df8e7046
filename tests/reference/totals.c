/* The reference's sums, products and extremes, with the error that any order of them may have. */
#include "reference/reference.h"

#include <float.h>

/* Kiln keeps long sums accurate, as if none had more terms than this. */
enum { LONGEST_CHAIN = 1024 };
/* Sums are exact while they fit the significand. Terms are measured in these units to tell. */
static const double UNITS_IN_ONE = 0x1p16;

ref_total ref_total_begin(ref_fold fold, kiln_dtype dtype) {
    int identity = fold == REF_PRODUCT;
    return (ref_total){.fold = fold,
                       .dtype = dtype,
                       .bits = (uint64_t)identity,
                       .value = identity,
                       .magnitude = identity,
                       .least = 1};
}

static void add_float(ref_total *total, ref_number term, double slack) {
    total->value += term;
    total->slack += slack;
    if (!isfinite(term)) return;
    total->magnitude += fabsl(term);
    double units = fabs((double)term) * UNITS_IN_ONE;
    bool is_whole = units < 0x1p62 && (double)(int64_t)units == units && (double)term == term;
    total->bits |= is_whole ? (uint64_t)(int64_t)units : UINT64_MAX;
}

/* `magnitude` and `least` bound every partial product, and `slack` is relative. */
static void multiply_float(ref_total *total, ref_element term) {
    ref_number size = fabsl(term.value);
    total->value *= term.value;
    if (term.slack > 0) total->slack += (double)(term.slack / size);
    if (size > 1 && isfinite(size)) total->magnitude *= size;
    if (size < 1 && size > 0) total->least *= size;
}

void ref_total_add(ref_total *total, ref_element term) {
    bool first = total->count++ == 0;
    if (total->fold == REF_MAX || total->fold == REF_MIN) {
        bool beats = total->fold == REF_MAX ? term.value > total->value : term.value < total->value;
        if (first || beats || isnan(term.value)) total->value = term.value;
        total->slack = fmax(total->slack, term.slack);
    } else if (!kiln_dtype_is_float(total->dtype)) {
        uint64_t bits = ref_bits(term.value);
        total->bits = total->fold == REF_SUM ? total->bits + bits : total->bits * bits;
        total->slack += term.slack;
    } else if (total->fold == REF_SUM) {
        add_float(total, term.value, term.slack + term.rounding);
    } else {
        multiply_float(total, term);
    }
}

void ref_total_add_product(ref_total *total, const ref_element *a, const ref_element *b) {
    total->count++;
    if (!kiln_dtype_is_float(total->dtype)) {
        total->bits += ref_bits(a->value) * ref_bits(b->value);
        total->slack += a->slack + b->slack;
        return;
    }
    double slack = 0;
    if (a->slack > 0 || b->slack > 0)
        slack = a->slack * fabs((double)b->value) + b->slack * (fabs((double)a->value) + a->slack);
    add_float(total, a->value * b->value, isnan(slack) ? INFINITY : slack);
}

static ref_element within(const ref_total *total, ref_number error) {
    if (!isfinite(total->value)) return (ref_element){.value = total->value};
    return ref_between(total->dtype, total->value, total->value - error, total->value + error);
}

static ref_element float_sum(const ref_total *total, ref_number unit) {
    ref_number magnitude = total->magnitude + total->slack;
    if (magnitude > ref_highest(total->dtype) / 2) return REF_UNKNOWN;
    ref_number quantum = (ref_number)(total->bits & -total->bits) / UNITS_IN_ONE;
    if (total->slack == 0 && total->bits != UINT64_MAX && magnitude * unit <= quantum)
        return within(total, 0);
    int64_t chain = total->sequential ? total->count : kiln_least(total->count, LONGEST_CHAIN);
    ref_number underflow = total->dtype == KILN_F64 ? DBL_MIN : FLT_MIN;
    return within(total, total->slack + (chain + 1) * unit * magnitude + underflow);
}

static ref_element float_product(const ref_total *total, ref_number unit) {
    ref_number limit = ref_highest(total->dtype) / 16,
               relative = total->slack + total->count * unit;
    if (total->magnitude > limit || total->least < 1 / limit || relative > 0.25) return REF_UNKNOWN;
    return within(total, 2 * relative * fabsl(total->value));
}

ref_element ref_total_result(const ref_total *total) {
    if (!isfinite(total->slack)) return REF_UNKNOWN;
    if (total->fold == REF_MAX || total->fold == REF_MIN) return within(total, total->slack);
    if (!kiln_dtype_is_float(total->dtype))
        return (ref_element){.value = ref_wrap(total->dtype, total->bits)};
    ref_number unit = total->dtype == KILN_F64 ? 0x1p-53L : 0x1p-24L;
    return total->fold == REF_SUM ? float_sum(total, unit) : float_product(total, unit);
}
