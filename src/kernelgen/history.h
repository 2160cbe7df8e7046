/* What the captures of one function share, so that a new size compiles nothing.
 *
 * The first capture is specialised. When a second comes, the first leaves the expression of each
 * kernel here as a witness. The second finds what varies by comparing with that, and makes a
 * general kernel, which takes those numbers as arguments. Later ones keep its plan and tiling, and
 * so arrive at the same IR. */
#ifndef KILN_KERNELGEN_HISTORY_H
#define KILN_KERNELGEN_HISTORY_H

#include "kernelgen/tiling.h"

typedef struct kiln_history kiln_history;

/* NULL on failure. It is reference-counted. */
kiln_history *kiln_history_create(void);
kiln_history *kiln_history_retain(kiln_history *history);
void kiln_history_release(kiln_history *history);
/* On success locks it, while a capture is scheduled. `sizes` are those of every axis of the
 * arguments. */
kiln_status kiln_history_begin(kiln_history *history, const int64_t *sizes, size_t count);
void kiln_history_end(kiln_history *history);

/* One of a kernel's sizes, strides or constants. */
typedef struct kiln_number_history {
    int64_t owner, first;
    bool varies;
    uint32_t multiple; /* that every value of it is expected to be */
} kiln_number_history;

/* A general kernel with one tiling. */
typedef struct kiln_form {
    const kiln_history *history;
    kiln_tiling tiling;
    kiln_number_history *numbers;
    size_t number_count, number_capacity;
    struct kiln_kernel_history *helpers;
} kiln_form;

enum { KILN_MOST_FORMS = 4 };

typedef struct kiln_kernel_history {
    kiln_hash structure;
    kiln_expression witness;
    kiln_plan plan; /* with no expression or usage; valid once there is a form */
    kiln_form forms[KILN_MOST_FORMS];
    int form_count;
    struct kiln_kernel_history *next;
} kiln_kernel_history;

/* That of the capture's next kernel, or of one of a form's helpers. NULL on failure. */
kiln_kernel_history *kiln_history_of_kernel(kiln_history *history,
                                            const kiln_expression *expression);
kiln_kernel_history *kiln_history_of_helper(kiln_form *form, const kiln_expression *expression);
/* The variables that have ever had another size than in the witness. If there are new ones, the
 * kernel's forms are forgotten. */
kiln_variable_set kiln_history_compare(kiln_kernel_history *kernel,
                                       const kiln_expression *expression);
/* Takes the place of the latest if there are too many. */
kiln_form *kiln_history_add_form(const kiln_history *history, kiln_kernel_history *kernel,
                                 kiln_tiling tiling);
/* How much larger than now to take the sizes that vary, in choosing a tiling for all of them. */
int64_t kiln_history_headroom(const kiln_history *history);

/* Notes a number's value, and gives what is then known of it. False if memory has run out. */
bool kiln_form_observe(kiln_form *form, int64_t owner, int64_t value, kiln_number_history *known);

/* The multiples that a GPU's vector accesses gain by. */
static inline uint32_t kiln_promised_multiple(int64_t value) {
    return value < 0 || value % 4 ? 1 : value % 8 ? 4 : 8;
}

#endif
