/* Matching the kernels of a capture with those of earlier ones, and learning which numbers vary. */
#include "kernelgen/history.h"

#include "base/integers.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

/* A kernel's place in the captures. Kernels that were equal in the first, like those of a network's
 * layers, share one history. */
typedef struct occurrence {
    kiln_kernel_history *kernel;
    kiln_hash first;
    bool is_taken; /* by the capture in hand */
} occurrence;

struct kiln_history {
    atomic_int references;
    pthread_mutex_t lock;
    kiln_kernel_history *kernels;
    occurrence *occurrences;
    size_t occurrence_count, occurrence_capacity, first_free, first_new;
    int64_t *first_sizes;
    size_t size_count;
    /* The product of the arguments' sizes that differ: in the first capture, and in this one. */
    int64_t before, now;
};

kiln_history *kiln_history_create(void) {
    kiln_history *history = kiln_allocate(1, sizeof *history);
    if (history) *history = (kiln_history){1, PTHREAD_MUTEX_INITIALIZER};
    return history;
}

kiln_history *kiln_history_retain(kiln_history *history) {
    if (history) history->references++;
    return history;
}

static void free_kernels(kiln_kernel_history *kernel);

static void free_form(kiln_form *form) {
    free(form->numbers);
    free_kernels(form->helpers);
}

static void forget_forms(kiln_kernel_history *kernel) {
    while (kernel->form_count) free_form(&kernel->forms[--kernel->form_count]);
}

static void free_kernels(kiln_kernel_history *kernel) {
    for (kiln_kernel_history *next; kernel; kernel = next) {
        next = kernel->next;
        forget_forms(kernel);
        kiln_expression_free(&kernel->witness);
        free(kernel);
    }
}

void kiln_history_release(kiln_history *history) {
    if (!history || --history->references) return;
    free_kernels(history->kernels);
    free(history->occurrences);
    free(history->first_sizes);
    free(history);
}

kiln_status kiln_history_begin(kiln_history *history, const int64_t *sizes, size_t count) {
    pthread_mutex_lock(&history->lock);
    if (!history->first_sizes) {
        history->first_sizes = kiln_duplicate(sizes, count, sizeof *sizes);
        history->size_count = history->first_sizes ? count : 0;
    }
    history->before = history->now = 1;
    for (size_t i = 0; i < count && i < history->size_count; i++) {
        int64_t first = history->first_sizes[i];
        bool is_repeated = false; /* as the length of the tokens is in their mask */
        for (size_t k = 0; k < i; k++)
            is_repeated |= sizes[k] == sizes[i] && history->first_sizes[k] == first;
        if (first == sizes[i] || is_repeated || !first || !sizes[i] ||
            history->before > INT32_MAX / first || history->now > INT32_MAX / sizes[i])
            continue;
        history->before *= first;
        history->now *= sizes[i];
    }
    for (size_t i = 0; i < history->occurrence_count; i++) history->occurrences[i].is_taken = false;
    history->first_free = 0;
    history->first_new = history->occurrence_count;
    if (history->first_sizes) return KILN_OK;
    kiln_history_end(history);
    return KILN_E_NOMEM;
}

void kiln_history_end(kiln_history *history) { pthread_mutex_unlock(&history->lock); }

int64_t kiln_history_headroom(const kiln_history *history) {
    enum { USUAL_SIZE = 256 };
    return history->now > 1 ? kiln_divide_up(USUAL_SIZE, history->now) : 1;
}

static kiln_kernel_history *add_kernel(kiln_kernel_history **list,
                                       const kiln_expression *expression) {
    kiln_kernel_history *kernel = kiln_allocate(1, sizeof *kernel);
    if (!kernel) return NULL;
    kernel->next = *list;
    *list = kernel;
    if (kiln_expression_clone(&kernel->witness, expression) != KILN_OK) return NULL;
    kernel->structure = kiln_expression_structure(expression);
    return kernel;
}

kiln_kernel_history *kiln_history_of_kernel(kiln_history *history,
                                            const kiln_expression *expression) {
    kiln_hash structure = kiln_expression_structure(expression),
              whole = kiln_expression_hash(expression);
    while (history->first_free < history->first_new &&
           history->occurrences[history->first_free].is_taken)
        history->first_free++;
    for (size_t i = history->first_free; i < history->first_new; i++) {
        occurrence *old = &history->occurrences[i];
        if (old->is_taken || !kiln_hash_equal(old->kernel->structure, structure)) continue;
        old->is_taken = true;
        return old->kernel;
    }
    enum { MOST_COMPARED = 256 };
    kiln_kernel_history *kernel = NULL;
    for (size_t i = history->occurrence_count, left = MOST_COMPARED;
         i-- > history->first_new && left-- && !kernel;)
        if (kiln_hash_equal(history->occurrences[i].first, whole))
            kernel = history->occurrences[i].kernel;
    if (!KILN_RESERVE(history->occurrences, history->occurrence_capacity,
                      history->occurrence_count + 1) ||
        (!kernel && !(kernel = add_kernel(&history->kernels, expression))))
        return NULL;
    history->occurrences[history->occurrence_count++] = (occurrence){kernel, whole, true};
    return kernel;
}

kiln_kernel_history *kiln_history_of_helper(kiln_form *form, const kiln_expression *expression) {
    kiln_hash structure = kiln_expression_structure(expression);
    for (kiln_kernel_history *helper = form->helpers; helper; helper = helper->next)
        if (kiln_hash_equal(helper->structure, structure)) return helper;
    return add_kernel(&form->helpers, expression);
}

kiln_variable_set kiln_history_compare(kiln_kernel_history *kernel,
                                       const kiln_expression *expression) {
    kiln_variable_set varies = kernel->plan.varies;
    for (int i = 0; i < expression->indices.variable_count; i++)
        if (expression->indices.variables[i].size != kernel->witness.indices.variables[i].size)
            varies |= kiln_variable_bit(i);
    if (varies != kernel->plan.varies) forget_forms(kernel);
    return kernel->plan.varies = varies;
}

kiln_form *kiln_history_add_form(const kiln_history *history, kiln_kernel_history *kernel,
                                 kiln_tiling tiling) {
    if (kernel->form_count == KILN_MOST_FORMS) free_form(&kernel->forms[--kernel->form_count]);
    kiln_form *form = &kernel->forms[kernel->form_count++];
    *form = (kiln_form){history, tiling};
    return form;
}

/* The part of two values that does not come from the arguments' sizes. With lengths of 16 and 32,
 * strides of 6144 and 12288 are 384 times the length, and so are multiples of 8 at any length. */
static int64_t fixed_factor(const kiln_history *history, int64_t first, int64_t value) {
    int64_t common = kiln_gcd(first, value), shared = kiln_gcd(history->before, history->now);
    if (first <= 0 || value <= 0 || history->before == history->now) return 1;
    double degree =
        log((double)value / (double)first) / log((double)history->now / (double)history->before);
    for (int i = 0; i < kiln_clamp(llround(degree), 1, 3); i++) common /= kiln_gcd(common, shared);
    return common;
}

bool kiln_form_observe(kiln_form *form, int64_t owner, int64_t value, kiln_number_history *known) {
    size_t at = 0;
    while (at < form->number_count && form->numbers[at].owner != owner) at++;
    if (!KILN_RESERVE(form->numbers, form->number_capacity, at + 1)) return false;
    kiln_number_history *number = &form->numbers[at];
    if (at == form->number_count) {
        *number = (kiln_number_history){owner, value, false, kiln_promised_multiple(value)};
        form->number_count++;
    }
    if (!number->varies && value != number->first) {
        number->varies = true;
        number->multiple =
            kiln_promised_multiple(fixed_factor(form->history, number->first, value));
    }
    number->multiple = (uint32_t)kiln_least(number->multiple, kiln_promised_multiple(value));
    *known = *number;
    return true;
}
