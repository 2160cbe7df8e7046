/* The stages of an FFT's passes, their twiddles, and its node. */
#include "graph/fft.h"

#include "graph/complex.h"

#include <math.h>

int64_t kiln_fft_length(const kiln_fft_plan *plan) {
    int64_t length = 1;
    for (int i = 0; i < plan->pass_count; i++) length *= plan->lengths[i];
    return length;
}

/* Writes `count` radices of up to `largest` whose product is `length`, the largest first and as
 * small as it can be. False if there are none. */
static bool factorize(int64_t length, int count, int largest, int *radices) {
    if (!count) return length == 1;
    for (*radices = 2; *radices <= largest; ++*radices)
        if (length % *radices == 0 &&
            factorize(length / *radices, count - 1, *radices, radices + 1))
            return true;
    return false;
}

kiln_fft_pass kiln_fft_pass_of(const kiln_fft_plan *plan, int number) {
    kiln_fft_pass pass = {plan->lengths[number], 1};
    for (int i = number + 1; i < plan->pass_count; i++) pass.columns *= plan->lengths[i];
    if (number) {
        kiln_fft_pass before = kiln_fft_pass_of(plan, number - 1);
        pass.start = before.start + before.size;
    }
    while (!factorize(pass.length, pass.stage_count, KILN_LARGEST_RADIX, pass.radices))
        pass.stage_count++;
    int64_t done = 1;
    for (int stage = 0; stage < pass.stage_count; done *= pass.radices[stage++]) {
        pass.stages[stage] = pass.last;
        pass.last += (pass.radices[stage] - 1) * done;
    }
    int64_t blocks = kiln_divide_up(pass.columns, KILN_TWIDDLE_BLOCK);
    pass.size = pass.last + (plan->is_real      ? pass.length + 1
                             : pass.columns > 1 ? (KILN_TWIDDLE_BLOCK + blocks) * pass.length
                                                : 0);
    return pass;
}

/* The angle is taken from the nearest axis, so that it is small and has no error from pi. */
void kiln_root_of_unity(int64_t k, int64_t n, double root[2]) {
    int64_t quarters = (4 * (k % n) + n / 2) / n;
    double angle = M_PI_2 * ((double)(4 * (k % n) - quarters * n) / (double)n), c = cos(angle),
           s = sin(angle);
    const double turned[] = {c, -s, -c, s, c};
    root[0] = turned[quarters % 4], root[1] = turned[quarters % 4 + 1];
}

static void fill_pass(const kiln_fft_pass *pass, bool is_real, double *next) {
    int64_t done = 1, length = pass->length, whole = length * pass->columns;
    for (int stage = 0; stage < pass->stage_count; done *= pass->radices[stage++])
        for (int64_t r = 1; r < pass->radices[stage]; r++)
            for (int64_t k = 0; k < done; k++, next += 2)
                kiln_root_of_unity(r * k, done * pass->radices[stage], next);
    for (int64_t k = 0; is_real && k <= length; k++, next += 2)
        kiln_root_of_unity(k, 2 * length, next);
    if (pass->columns == 1) return;
    for (int64_t k = 0; k < length; k++)
        for (int64_t column = 0; column < KILN_TWIDDLE_BLOCK; column++, next += 2)
            kiln_root_of_unity(k * column, whole, next);
    for (int64_t column = 0; column < pass->columns; column += KILN_TWIDDLE_BLOCK)
        for (int64_t k = 0; k < length; k++, next += 2) kiln_root_of_unity(k * column, whole, next);
}

double *kiln_fft_twiddles(const kiln_fft_plan *plan, int64_t *count) {
    kiln_fft_pass pass = kiln_fft_pass_of(plan, (int)plan->pass_count - 1);
    double *table = kiln_allocate((size_t)(*count = pass.start + pass.size), 2 * sizeof *table);
    for (int i = 0; table && i < plan->pass_count; i++) {
        pass = kiln_fft_pass_of(plan, i);
        fill_pass(&pass, plan->is_real, table + 2 * pass.start);
    }
    return table;
}

kiln_tensor *kiln_graph_fft(kiln_tensor *x, kiln_tensor *twiddles, const kiln_fft_node *node) {
    if (!x || !twiddles) return NULL;
    kiln_shape shape = x->shape;
    kiln_operation operation = {KILN_NODE_FFT, .dtype = twiddles->dtype, .device = x->device,
                                .source_count = 2,
                                .attribute_count = sizeof *node / sizeof(int64_t)};
    int64_t length = kiln_fft_length(&node->plan);
    if (node->plan.is_real) shape.dims[node->axis] = node->is_inverse ? 2 * length : length + 1;
    if (node->plan.is_real && node->is_inverse) operation.dtype = kiln_part_type(x->dtype);
    return kiln_graph_apply(
        &(kiln_primitive){operation, &shape, (kiln_tensor *[]){x, twiddles}, node});
}
