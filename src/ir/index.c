/* Building and simplifying index expressions. */
#include "ir/index.h"

#include "base/integers.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_SUMMANDS = 128 };

/* A sum under construction, with its summands in order. */
typedef struct draft {
    int64_t constant;
    size_t count;
    kiln_summand summands[MAX_SUMMANDS];
} draft;

static void refuse(kiln_indices *table, const char *what) {
    if (table->status == KILN_OK)
        table->status = kiln_fail(KILN_E_LIMIT, "the index of a view needs %s", what);
}

/* a + b * factor, leaving room to subtract two results. */
static int64_t scaled_sum(kiln_indices *table, int64_t a, int64_t b, int64_t factor) {
    const int64_t limit = INT64_MAX / 4;
    int64_t result;
    if (!__builtin_mul_overflow(b, factor, &result) &&
        !__builtin_add_overflow(a, result, &result) && result > -limit && result < limit)
        return result;
    refuse(table, "more than 61 bits");
    return 0;
}

static int compare_atoms(const kiln_summand *a, const kiln_summand *b) {
    if (a->kind != b->kind) return (int)a->kind - (int)b->kind;
    if (a->operand != b->operand) return a->operand - b->operand;
    return (a->divisor > b->divisor) - (a->divisor < b->divisor);
}

static void begin(draft *sum, int64_t constant) {
    sum->constant = constant;
    sum->count = 0;
}

static void add_summand(kiln_indices *table, draft *sum, kiln_summand summand, int64_t factor) {
    if (!factor) return;
    size_t at = sum->count;
    while (at > 0 && compare_atoms(&sum->summands[at - 1], &summand) >= 0) at--;
    kiln_summand *place = &sum->summands[at];
    if (at < sum->count && compare_atoms(place, &summand) == 0) {
        place->factor = scaled_sum(table, place->factor, factor, 1);
        if (!place->factor) memmove(place, place + 1, (--sum->count - at) * sizeof *place);
    } else if (sum->count == MAX_SUMMANDS) {
        refuse(table, "more than 128 terms");
    } else {
        memmove(place + 1, place, (sum->count++ - at) * sizeof *place);
        *place = summand;
        place->factor = factor;
    }
}

static void add_sum(kiln_indices *table, draft *sum, kiln_index index, int64_t factor) {
    const kiln_index_sum *other = &table->sums[index];
    sum->constant = scaled_sum(table, sum->constant, other->constant, factor);
    for (size_t i = 0; i < other->count; i++) {
        kiln_summand summand = table->summands[other->first + i];
        add_summand(table, sum, summand, scaled_sum(table, 0, summand.factor, factor));
    }
}

/* Before its factor. The least is always 0. */
static int64_t greatest_value(const kiln_indices *table, const kiln_summand *summand) {
    if (summand->kind == KILN_SUMMAND_VARIABLE) return table->variables[summand->operand].size - 1;
    if (summand->kind != KILN_SUMMAND_DIV) return summand->divisor - 1;
    return table->sums[summand->operand].high / summand->divisor;
}

static kiln_index_sum describe(kiln_indices *table, const draft *sum) {
    kiln_index_sum result = {sum->constant, sum->constant, sum->constant, .count = sum->count};
    for (size_t i = 0; i < sum->count; i++) {
        const kiln_summand *summand = &sum->summands[i];
        int64_t *end = summand->factor < 0 ? &result.low : &result.high;
        *end = scaled_sum(table, *end, greatest_value(table, summand), summand->factor);
        result.variables |= summand->variables;
        if (summand->kind != KILN_SUMMAND_VARIABLE) result.non_affine |= summand->variables;
    }
    return result;
}

static kiln_index intern(kiln_indices *table, const draft *sum) {
    kiln_index_sum fresh = describe(table, sum);
    if (table->status != KILN_OK) return 0;
    size_t bytes = sum->count * sizeof(kiln_summand);
    for (size_t i = table->sum_count; i-- > 0;) {
        const kiln_index_sum *old = &table->sums[i];
        if (old->high == fresh.high && old->constant == fresh.constant &&
            old->count == fresh.count &&
            (!bytes || memcmp(table->summands + old->first, sum->summands, bytes) == 0))
            return (kiln_index)i;
    }
    if (!KILN_RESERVE(table->sums, table->sum_capacity, table->sum_count + 1) ||
        !KILN_RESERVE(table->summands, table->summand_capacity,
                      table->summand_count + sum->count)) {
        table->status = KILN_E_NOMEM;
        return 0;
    }
    fresh.first = table->summand_count;
    if (bytes) memcpy(table->summands + fresh.first, sum->summands, bytes);
    table->summand_count += sum->count;
    table->sums[table->sum_count] = fresh;
    return (kiln_index)table->sum_count++;
}

static kiln_index of_summand(kiln_indices *table, kiln_summand summand) {
    draft sum;
    begin(&sum, 0);
    add_summand(table, &sum, summand, 1);
    return intern(table, &sum);
}

kiln_status kiln_indices_restart(kiln_indices *table) {
    if (table->split_size) {
        kiln_variable *faster = &table->variables[table->variable_to_split];
        int slower = table->variable_count++;
        table->variables[slower] = (kiln_variable){faster->size / table->split_size, faster->outer};
        *faster = (kiln_variable){table->split_size, slower};
        table->split_size = 0;
    }
    table->sum_count = table->summand_count = 0;
    draft zero;
    begin(&zero, 0);
    intern(table, &zero);
    return table->status;
}

kiln_status kiln_indices_clone(kiln_indices *clone, const kiln_indices *table) {
    *clone = *table;
    clone->sums = kiln_duplicate(table->sums, table->sum_count, sizeof *table->sums);
    clone->summands =
        kiln_duplicate(table->summands, table->summand_count, sizeof *table->summands);
    clone->sum_capacity = table->sum_count;
    clone->summand_capacity = table->summand_count;
    return clone->sums && clone->summands ? KILN_OK : KILN_E_NOMEM;
}

void kiln_indices_free(kiln_indices *table) {
    free(table->sums);
    free(table->summands);
    *table = (kiln_indices){0};
}

int kiln_indices_add_variable(kiln_indices *table, int64_t size) {
    if (size > 1 && table->variable_count == KILN_MAX_VARIABLES)
        refuse(table, "more than 64 loops");
    if (size <= 1 || table->status != KILN_OK) return KILN_NO_VARIABLE;
    table->variables[table->variable_count] = (kiln_variable){size, KILN_NO_VARIABLE};
    return table->variable_count++;
}

kiln_variable_set kiln_variable_parts(const kiln_indices *table, int variable) {
    kiln_variable_set parts = 0;
    for (; variable != KILN_NO_VARIABLE; variable = table->variables[variable].outer)
        parts |= kiln_variable_bit(variable);
    return parts;
}

int64_t kiln_variables_size(const kiln_indices *table, kiln_variable_set variables) {
    int64_t size = 1;
    for (; variables; variables &= variables - 1)
        if (__builtin_mul_overflow(size, table->variables[__builtin_ctzll(variables)].size, &size))
            return INT64_MAX;
    return size;
}

static kiln_summand variable_summand(int variable) {
    return (kiln_summand){KILN_SUMMAND_VARIABLE, variable,
                          .variables = kiln_variable_bit(variable)};
}

kiln_index kiln_index_variable(kiln_indices *table, int variable) {
    return variable == KILN_NO_VARIABLE ? 0 : of_summand(table, variable_summand(variable));
}

kiln_index kiln_index_flatten(kiln_indices *table, int variable, kiln_variable_set parts) {
    draft sum;
    begin(&sum, 0);
    for (int64_t stride = 1; variable != KILN_NO_VARIABLE;
         variable = table->variables[variable].outer) {
        if (!(parts & kiln_variable_bit(variable))) continue;
        add_summand(table, &sum, variable_summand(variable), stride);
        stride *= table->variables[variable].size;
    }
    return intern(table, &sum);
}

kiln_index kiln_index_opaque(kiln_indices *table, int32_t name, int64_t limit,
                             kiln_variable_set variables) {
    if (limit <= 1) return 0;
    return of_summand(table, (kiln_summand){KILN_SUMMAND_OPAQUE, name, limit, 1, variables});
}

kiln_index kiln_index_add(kiln_indices *table, kiln_index a, kiln_index b, int64_t factor) {
    if (!b || !factor) return a;
    if (!a && factor == 1) return b;
    draft sum;
    begin(&sum, 0);
    add_sum(table, &sum, a, 1);
    add_sum(table, &sum, b, factor);
    return intern(table, &sum);
}

kiln_index kiln_index_offset(kiln_indices *table, kiln_index a, int64_t offset) {
    if (!offset) return a;
    draft sum;
    begin(&sum, offset);
    add_sum(table, &sum, a, 1);
    return intern(table, &sum);
}

/* Writes the index as `quotient * divisor + remainder`, factor by factor. The remainder's least
 * value is from 0 to below the divisor, but its greatest may be anything. */
static kiln_division take_multiples(kiln_indices *table, kiln_index index, int64_t divisor) {
    kiln_index_sum whole = table->sums[index];
    draft multiples, rest;
    begin(&multiples, 0);
    begin(&rest, whole.constant);
    for (size_t i = 0; i < whole.count; i++) {
        kiln_summand summand = table->summands[whole.first + i];
        add_summand(table, &multiples, summand, summand.factor / divisor);
        add_summand(table, &rest, summand, summand.factor % divisor);
    }
    multiples.constant = kiln_divide_down(describe(table, &rest).low, divisor);
    rest.constant -= multiples.constant * divisor;
    kiln_index quotient = intern(table, &multiples);
    return (kiln_division){quotient, intern(table, &rest)};
}

/* A variable that spans whole periods of the divisor can be split at the period. */
static void request_split(kiln_indices *table, const kiln_summand *summand, int64_t divisor) {
    enum { SPARE_VARIABLES = 4 }; /* for the table's owner */
    if (summand->kind != KILN_SUMMAND_VARIABLE || table->split_size ||
        table->variable_count >= KILN_MAX_VARIABLES - SPARE_VARIABLES)
        return;
    int64_t size = table->variables[summand->operand].size;
    int64_t period = divisor / kiln_gcd(divisor, summand->factor);
    if (period >= size || size % period) return;
    table->variable_to_split = summand->operand;
    table->split_size = period;
}

/* For an index with no multiples left to take, whose range passes the divisor. */
static kiln_division divide_rest(kiln_indices *table, kiln_index index, int64_t divisor) {
    kiln_index_sum sum = table->sums[index];
    /* (g a + b) / (g d) is a / d, if b stays below g. */
    for (size_t i = 0; i < sum.count; i++) {
        int64_t common = kiln_gcd(divisor, table->summands[sum.first + i].factor);
        if (common == 1) continue;
        kiln_division fine = take_multiples(table, index, common);
        if (table->sums[fine.remainder].high >= common) continue;
        kiln_division coarse = kiln_index_divide(table, fine.quotient, divisor / common);
        coarse.remainder = kiln_index_add(table, fine.remainder, coarse.remainder, common);
        return coarse;
    }
    for (size_t i = 0; i < sum.count; i++)
        request_split(table, &table->summands[sum.first + i], divisor);
    kiln_summand summand = {KILN_SUMMAND_DIV, index, divisor, 1, sum.variables};
    kiln_index quotient = of_summand(table, summand);
    summand.kind = KILN_SUMMAND_MOD;
    return (kiln_division){quotient, of_summand(table, summand)};
}

kiln_division kiln_index_divide(kiln_indices *table, kiln_index index, int64_t divisor) {
    if (divisor == 1) return (kiln_division){index, 0};
    kiln_division whole = take_multiples(table, index, divisor);
    if (table->sums[whole.remainder].high < divisor) return whole;
    kiln_division rest = divide_rest(table, whole.remainder, divisor);
    return (kiln_division){kiln_index_add(table, whole.quotient, rest.quotient, 1), rest.remainder};
}

void kiln_indices_reverse(kiln_indices *table, int variable) {
    for (kiln_index_sum *sum = table->sums; sum < table->sums + table->sum_count; sum++)
        for (size_t i = 0; i < sum->count; i++) {
            kiln_summand *summand = &table->summands[sum->first + i];
            if (summand->kind != KILN_SUMMAND_VARIABLE || summand->operand != variable) continue;
            sum->constant += summand->factor * (table->variables[variable].size - 1);
            summand->factor = -summand->factor;
        }
}

/* Each stride must be longer than all the shorter ones can reach together. */
bool kiln_index_is_injective(const kiln_indices *table, kiln_index index) {
    const kiln_index_sum *sum = &table->sums[index];
    const kiln_summand *first = table->summands + sum->first, *end = first + sum->count;
    for (const kiln_summand *own = first; own < end; own++) {
        int64_t reach = 0;
        for (const kiln_summand *other = first; other < end; other++)
            if (other != own && llabs(other->factor) <= llabs(own->factor))
                reach += llabs(other->factor) * greatest_value(table, other);
        if (reach >= llabs(own->factor)) return false;
    }
    return !sum->non_affine;
}

int64_t kiln_index_stride(const kiln_indices *table, kiln_index index, int variable) {
    const kiln_index_sum *sum = &table->sums[index];
    for (size_t i = 0; i < sum->count; i++) {
        const kiln_summand *summand = &table->summands[sum->first + i];
        if (summand->kind == KILN_SUMMAND_VARIABLE && summand->operand == variable)
            return summand->factor;
    }
    return 0;
}
