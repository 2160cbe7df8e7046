/* Einsum, as a sequence of contractions of two terms. */
#include <kiln/views.h>

#include "ops/contraction.h"
#include "ops/equation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Choosing the order takes time in the cube of this. */
enum { MAX_OPERANDS = 256 };

/* A bit for each label. */
typedef unsigned __int128 label_set;

static label_set only(int label) { return (label_set)1 << label; }

static label_set labels_of(const kiln_term *term) {
    label_set set = 0;
    for (int axis = 0; axis < term->rank; axis++) set |= only(term->labels[axis]);
    return set;
}

/* -1 if the term lacks the label. */
static int axis_of(const kiln_term *term, int label) {
    const uint8_t *found = memchr(term->labels, label, (size_t)term->rank);
    return found ? (int)(found - term->labels) : -1;
}

static double size_of(const kiln_equation *equation, label_set set) {
    double size = 1;
    for (int label = 0; set; label++, set >>= 1)
        if (set & 1) size *= (double)equation->sizes[label];
    return size;
}

/* Drops the axes of size 1, and takes the diagonal of those that share a label. */
static void simplify_term(kiln_term *term) {
    const kiln_shape *own = kiln_shape_of(term->tensor);
    kiln_term simple = {0};
    kiln_shape shape = {0}, strides = {0};
    for (int axis = 0; axis < term->rank; axis++) {
        if (own->dims[axis] == 1) continue;
        if (axis_of(&simple, term->labels[axis]) < 0) {
            shape.dims[simple.rank] = own->dims[axis];
            simple.labels[simple.rank++] = term->labels[axis];
        }
        strides.dims[axis_of(&simple, term->labels[axis])] += kiln_stride_of(own, axis);
    }
    shape.rank = strides.rank = simple.rank;
    bool has_diagonal = kiln_shape_size(&shape) != kiln_shape_size(own);
    simple.tensor = has_diagonal ? kiln_as_strided(term->tensor, shape, strides, 0)
                                 : kiln_reshaped(term->tensor, &shape);
    *term = simple;
}

/* Sums of bools go back to bool at each step, before a count could wrap to zero. */
static kiln_tensor *partial_result(const kiln_contraction *contraction, kiln_tensor *sums) {
    return contraction->result == KILN_BOOL ? kiln_cast(sums, KILN_BOOL) : sums;
}

static void sum_labels(const kiln_contraction *contraction, kiln_term *term, label_set kept) {
    kiln_term left = {0};
    uint32_t mask = 0;
    for (int axis = 0; axis < term->rank; axis++) {
        if (kept & only(term->labels[axis]))
            left.labels[left.rank++] = term->labels[axis];
        else
            mask |= 1U << axis;
    }
    if (!mask) return;
    kiln_tensor *sums = kiln_reduce(KILN_OP_ADD, kiln_cast(term->tensor, contraction->sums), mask);
    left.tensor = partial_result(contraction, kiln_squeezed(sums, mask));
    *term = left;
}

/* The labels that at least one, two and three of the terms and the output have. */
typedef struct label_uses {
    label_set once, twice, thrice;
} label_uses;

static label_uses count_uses(const kiln_equation *equation, label_set *sets) {
    label_uses uses = {.once = labels_of(&equation->output)};
    for (size_t i = 0; i < equation->count; i++) {
        sets[i] = labels_of(&equation->terms[i]);
        uses.thrice |= uses.twice & sets[i];
        uses.twice |= uses.once & sets[i];
        uses.once |= sets[i];
    }
    return uses;
}

typedef struct term_pair {
    size_t first, second;
    label_set kept; /* the labels that are still needed after it */
} term_pair;

/* The pair that takes the least work and leaves the least data. Outer products come last. */
static term_pair best_pair(const kiln_equation *equation) {
    label_set sets[MAX_OPERANDS];
    label_uses uses = count_uses(equation, sets);
    term_pair best = {0};
    double least = INFINITY;
    bool best_shares = false;
    for (size_t second = 1; second < equation->count; second++) {
        for (size_t first = 0; first < second; first++) {
            label_set a = sets[first], b = sets[second];
            bool shares = (a & b) != 0;
            if (best_shares && !shares) continue;
            label_set kept = (a ^ b) | (a & b & uses.thrice);
            double cost = size_of(equation, a | b) + size_of(equation, kept) -
                          size_of(equation, a) - size_of(equation, b);
            if (best.second && shares == best_shares && cost >= least) continue;
            best = (term_pair){first, second, kept};
            least = cost;
            best_shares = shares;
        }
    }
    return best;
}

/* Adds to the product, in the order of `order`, those of its labels that are in `wanted`, and
 * takes them out of `wanted`. */
static void add_labels(const kiln_equation *equation, const term_pair *pair, const kiln_term *order,
                       label_set *wanted, kiln_factors *factors, kiln_term *product) {
    for (int i = 0; i < order->rank; i++) {
        int label = order->labels[i], axis = factors->views[0].shape.rank;
        if (!(*wanted & only(label))) continue;
        *wanted &= ~only(label);
        int a_axis = axis_of(&equation->terms[pair->first], label);
        int b_axis = axis_of(&equation->terms[pair->second], label);
        kiln_factors_add_axis(factors, equation->sizes[label], a_axis, a_axis >= 0, b_axis,
                              b_axis >= 0);
        if (axis < KILN_MAX_RANK) product->labels[axis] = (uint8_t)label;
    }
}

/* Replaces the best pair with its contraction, laid out as much like the output as it can be. */
static kiln_status contract_pair(const kiln_contraction *contraction, kiln_equation *equation) {
    term_pair pair = best_pair(equation);
    kiln_term *a = &equation->terms[pair.first], *b = &equation->terms[pair.second], product = {0};
    kiln_factors factors;
    kiln_factors_begin(&factors, a->tensor, b->tensor);
    label_set kept = pair.kept, summed = labels_of(a) & ~pair.kept;
    add_labels(equation, &pair, &equation->output, &kept, &factors, &product);
    add_labels(equation, &pair, a, &kept, &factors, &product);
    add_labels(equation, &pair, b, &kept, &factors, &product);
    product.rank = factors.views[0].shape.rank;
    add_labels(equation, &pair, a, &summed, &factors, &product);
    product.tensor =
        partial_result(contraction, kiln_contract(contraction, &factors,
                                                  factors.views[0].shape.rank - product.rank));
    *a = product;
    *b = equation->terms[--equation->count];
    return product.tensor ? KILN_OK : kiln_earlier_failure();
}

static kiln_tensor *arrange_output(const kiln_equation *equation) {
    const kiln_term *last = &equation->terms[0];
    kiln_view view;
    kiln_view_begin(&view);
    for (int i = 0; i < equation->output.rank; i++) {
        int label = equation->output.labels[i], axis = axis_of(last, label);
        kiln_view_add_axis(&view, equation->sizes[label], axis < 0 ? 0 : axis, axis >= 0);
    }
    return kiln_viewed(last->tensor, &view);
}

static kiln_tensor *evaluate(const kiln_contraction *contraction, kiln_equation *equation) {
    for (size_t i = 0; i < equation->count; i++) {
        kiln_term *term = &equation->terms[i];
        if (kiln_is_scalar(term->tensor))
            term->tensor = kiln_operand_as("einsum", term->tensor, contraction->device,
                                           contraction->operands, &KILN_SCALAR_SHAPE);
        if (!term->tensor) return NULL;
        simplify_term(term);
    }
    label_set sets[MAX_OPERANDS], needed = count_uses(equation, sets).twice;
    for (size_t i = 0; i < equation->count; i++)
        sum_labels(contraction, &equation->terms[i], needed);
    while (equation->count > 1)
        if (contract_pair(contraction, equation)) return NULL;
    return kiln_cast(arrange_output(equation), contraction->result);
}

kiln_tensor *kiln_einsum_with(const char *equation, kiln_tensor *const *operands, size_t count,
                              kiln_dtype accumulator, kiln_precision precision) {
    if (count > MAX_OPERANDS)
        return KILN_REFUSE(KILN_E_LIMIT, "einsum: %zu operands, but the limit is %d", count,
                           MAX_OPERANDS);
    kiln_contraction contraction;
    if (kiln_contraction_begin(&contraction, "einsum", operands, count, accumulator, precision))
        return NULL;
    if (!equation) return KILN_REFUSE(KILN_E_ARGUMENT, "einsum: the equation is NULL");
    kiln_equation parsed = {equation, kiln_allocate(count, sizeof(kiln_term)), .count = count};
    if (!parsed.terms) return NULL;
    for (size_t i = 0; i < count; i++) parsed.terms[i].tensor = operands[i];
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *result = kiln_equation_parse(&parsed) ? NULL : evaluate(&contraction, &parsed);
    free(parsed.terms);
    return kiln_finish_distinct(scope, result, operands[0]);
}

kiln_tensor *kiln_einsum(const char *equation, kiln_tensor *const *operands, size_t count) {
    return kiln_einsum_with(equation, operands, count, KILN_AUTO, KILN_PRECISION_FULL);
}
