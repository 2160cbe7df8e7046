/* Arithmetic on indices that keeps the uniform base apart from the offsets of the lanes. */
#include "codegen/cpu/lowering.h"

enum { LARGEST_MULTIPLE = 1 << 30 };

cpu_index kiln_cpu_index_of(cpu_lowering *c, cpu_value value) {
    if (value.is_vector) return (cpu_index){.base = kiln_cpu_number(&c->w, 0), .varying = value};
    bool is_small =
        value.is_constant && value.number > -LARGEST_MULTIPLE && value.number < LARGEST_MULTIPLE;
    return (cpu_index){.base = kiln_cpu_cast(&c->w, KILN_I64, value),
                       .multiple = is_small ? kiln_gcd(value.number, 0) : 1};
}

static bool has_pattern(const cpu_lowering *c, const cpu_index *index, int64_t step) {
    for (int lane = 0; lane < c->w.lanes; lane++)
        if (index->pattern[lane] != lane * step) return false;
    return true;
}

bool kiln_cpu_index_steps_by(const cpu_lowering *c, const cpu_index *index, int64_t step) {
    return !index->varying.text && has_pattern(c, index, step);
}

static cpu_value pattern_vector(cpu_lowering *c, const cpu_index *index, kiln_dtype type) {
    cpu_writer *w = &c->w;
    const char *text = CPU_FORMAT(w, "(%s){", kiln_cpu_type_name(type, true));
    for (int lane = 0; lane < w->lanes; lane++) {
        kiln_bits bits = kiln_bits_wrap(type, (uint64_t)index->pattern[lane]);
        text = CPU_FORMAT(w, "%s%s%s", text, kiln_cpu_constant(w, type, bits).text,
                          lane + 1 < w->lanes ? ", " : "}");
    }
    return kiln_cpu_define(w, type, true, 0, text);
}

cpu_value kiln_cpu_index_offsets(cpu_lowering *c, const cpu_index *index, kiln_dtype type) {
    if (!index->varying.text) return pattern_vector(c, index, type);
    cpu_value varying = kiln_cpu_cast(&c->w, type, index->varying);
    if (has_pattern(c, index, 0)) return varying;
    return kiln_cpu_binary(&c->w, KILN_OP_ADD, varying, pattern_vector(c, index, type));
}

cpu_value kiln_cpu_index_value(cpu_lowering *c, const cpu_index *index, kiln_dtype type) {
    cpu_value base = kiln_cpu_cast(&c->w, type, index->base);
    if (kiln_cpu_index_steps_by(c, index, 0)) return base;
    cpu_value offsets = kiln_cpu_index_offsets(c, index, type);
    return kiln_cpu_is(base, 0) ? offsets : kiln_cpu_binary(&c->w, KILN_OP_ADD, base, offsets);
}

/* Whether adding it moves the counter by whole periods, and leaves the offset alone. */
static bool keeps_period(const cpu_lowering *c, const cpu_index *term, int64_t period) {
    return kiln_cpu_index_steps_by(c, term, 0) && term->multiple % period == 0 &&
           !term->base.is_constant && !term->base.offset;
}

cpu_index kiln_cpu_index_sum(cpu_lowering *c, cpu_index a, const cpu_index *b, kiln_dtype type) {
    cpu_writer *w = &c->w;
    int64_t period = a.period && keeps_period(c, b, a.period)      ? a.period
                     : b->period && keeps_period(c, &a, b->period) ? b->period
                                                                   : 0;
    a.base = kiln_cpu_sum(w, a.base, b->base);
    a.multiple = kiln_gcd(a.multiple, b->multiple);
    a.period = period;
    for (int lane = 0; lane < w->lanes; lane++)
        a.pattern[lane] = (int64_t)((uint64_t)a.pattern[lane] + (uint64_t)b->pattern[lane]);
    if (a.varying.text && b->varying.text)
        a.varying = kiln_cpu_binary(w, KILN_OP_ADD, kiln_cpu_cast(w, type, a.varying),
                                    kiln_cpu_cast(w, type, b->varying));
    else if (b->varying.text)
        a.varying = b->varying;
    return a;
}

cpu_index kiln_cpu_index_scale(cpu_lowering *c, cpu_index a, const cpu_index *factor,
                               kiln_dtype type) {
    cpu_writer *w = &c->w;
    cpu_index scaled = {.base = kiln_cpu_product(w, a.base, factor->base)};
    scaled.multiple = a.multiple * factor->multiple;
    if (scaled.multiple > LARGEST_MULTIPLE) scaled.multiple = a.multiple;
    if (kiln_cpu_index_steps_by(c, &a, 0)) return scaled;
    if (factor->base.is_constant && !a.varying.text) {
        for (int lane = 0; lane < w->lanes; lane++)
            scaled.pattern[lane] =
                (int64_t)((uint64_t)a.pattern[lane] * (uint64_t)factor->base.number);
        return scaled;
    }
    scaled.varying = kiln_cpu_binary(w, KILN_OP_MUL, kiln_cpu_index_offsets(c, &a, type),
                                     kiln_cpu_cast(w, type, factor->base));
    return scaled;
}

/* The base divides exactly, so the pattern can be divided apart from it. */
static void divide_pattern(cpu_lowering *c, kiln_op op, cpu_index *a, int64_t divisor) {
    for (int lane = 0; lane < c->w.lanes; lane++) {
        int64_t rest = (a->pattern[lane] % divisor + divisor) % divisor;
        a->pattern[lane] =
            op == KILN_OP_INDEX_DIV ? kiln_divide_down(a->pattern[lane], divisor) : rest;
    }
    bool has_base = op == KILN_OP_INDEX_DIV && !kiln_cpu_is(a->base, 0);
    a->base = has_base
                  ? kiln_cpu_binary(&c->w, KILN_OP_DIV, a->base, kiln_cpu_number(&c->w, divisor))
                  : kiln_cpu_number(&c->w, 0);
    a->multiple = has_base ? a->multiple / divisor : 0;
}

/* The counter and the offset divide apart, so the steps of an unrolled loop share the counter's
 * quotient, and their remainders are constants. */
static bool divide_by_period(cpu_lowering *c, kiln_op op, cpu_index *a, int64_t divisor) {
    cpu_writer *w = &c->w;
    int64_t period = a->period, offset = a->base.offset;
    if (!period || (period % divisor && divisor % period)) return false;
    bool is_exact = period % divisor == 0, is_quotient = op == KILN_OP_INDEX_DIV;
    cpu_value counter = is_exact && !is_quotient ? kiln_cpu_number(w, 0)
                                                 : kiln_cpu_binary(w, op, kiln_cpu_root_of(a->base),
                                                                   kiln_cpu_number(w, divisor));
    offset = is_quotient ? offset / divisor : offset % divisor;
    *a = kiln_cpu_index_of(c, kiln_cpu_sum(w, counter, kiln_cpu_number(w, offset)));
    if (!counter.is_constant) a->period = is_quotient ? period / divisor : period;
    return true;
}

bool kiln_cpu_index_divide(cpu_lowering *c, kiln_op op, cpu_index *a, int64_t divisor) {
    if (a->varying.text || divisor <= 0 || divisor > LARGEST_MULTIPLE) return false;
    if (divide_by_period(c, op, a, divisor)) return true;
    int64_t common = kiln_gcd(a->multiple, divisor);
    if (common == divisor) {
        divide_pattern(c, op, a, divisor);
        return true;
    }
    /* Otherwise the lanes must all fall between the same two multiples of the divisor. */
    for (int lane = 0; lane < c->w.lanes; lane++)
        if (a->pattern[lane] < 0 || a->pattern[lane] >= common) return false;
    a->base = kiln_cpu_binary(&c->w, op, a->base, kiln_cpu_number(&c->w, divisor));
    a->multiple = common;
    if (op == KILN_OP_INDEX_DIV) *a = (cpu_index){.base = a->base, .multiple = 1};
    return true;
}
