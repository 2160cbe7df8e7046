/* Tiles of queries and keys for attention, and how many instances share the keys. */
#include "kernelgen/tiling.h"

#include "base/integers.h"

#include <math.h>

enum { SMALLEST = 16 };

static kiln_dtype value_type(const kiln_plan *plan) {
    const kiln_term *terms = plan->expression->terms;
    return terms[terms[plan->reduction].args[1]].dtype;
}

static bool has_tensor_cores(const kiln_plan *plan) {
    return kiln_dtype_is_half(value_type(plan)) && plan->target->matrix_units & KILN_MATRIX_MMA;
}

static kiln_tiling usual_tiling(const kiln_plan *plan) {
    const kiln_target *target = plan->target;
    if (target->language == KILN_LANGUAGE_IR) return (kiln_tiling){16, .k = 16};
    if (target->language == KILN_LANGUAGE_C) return (kiln_tiling){96, .k = 256};
    if (has_tensor_cores(plan)) return (kiln_tiling){64, .k = 64, .warps = 4, 2};
    int64_t rows = kiln_plan_size(plan, KILN_ROLE_ROWS) * kiln_plan_size(plan, KILN_ROLE_OUTER);
    bool is_ample =
        rows >= 128 * (int64_t)target->processors && target->language == KILN_LANGUAGE_CUDA;
    return (kiln_tiling){is_ample ? 64 : 32, .k = target->is_cpu ? 32 : 64, .warps = 4, 2};
}

/* Shared memory holds the queries, the weights, and two stages of keys and values. */
static void fit_shared_memory(const kiln_plan *plan, kiln_tiling *t) {
    enum { PADDING = 8 };
    int64_t inner = kiln_covering_tile(plan, KILN_ROLE_INNER, SMALLEST, INT32_MAX);
    size_t element = has_tensor_cores(plan)
                         ? 2
                         : (size_t)kiln_most(4, (int64_t)kiln_dtype_size(value_type(plan)));
    while (t->rows > SMALLEST || t->k > SMALLEST) {
        int64_t elements = (t->rows + PADDING) * (inner + t->k + PADDING) +
                           2 * (t->k + PADDING) * (inner + t->columns + PADDING);
        if ((size_t)elements * element <= plan->target->shared_bytes) break;
        *(t->k >= t->rows ? &t->k : &t->rows) /= 2;
    }
}

double kiln_attention_cycles(const kiln_plan *plan, const kiln_tiling *tiling) {
    double width =
        (double)(kiln_plan_size(plan, KILN_ROLE_INNER) + kiln_plan_size(plan, KILN_ROLE_COLUMNS));
    double step = fmax(700, tiling->rows * tiling->k * width / (has_tensor_cores(plan) ? 700 : 50));
    double iterations = ceil((double)kiln_tiling_iterations(plan, tiling) / tiling->splits);
    double waves =
        ceil((double)kiln_tiling_instances(plan, tiling) / (2 * plan->target->processors));
    return waves * (iterations + 2) * step +
           (tiling->splits > 1 ? plan->gpu->kernel + 20.0 * tiling->splits : 0);
}

/* With few queries the keys are split among instances, as in flash-decoding. */
void kiln_find_attention_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    enum { MOST_SPLITS = 64, FEWEST_GPU_KEYS = 256, FEWEST_CPU_KEYS = 1024 };
    bool is_gpu = kiln_target_is_gpu(plan->target);
    kiln_tiling tiling = usual_tiling(plan);
    tiling.splits = 1;
    tiling.columns = kiln_covering_tile(plan, KILN_ROLE_COLUMNS, SMALLEST, INT32_MAX);
    if (!kiln_plan_varies(plan, KILN_ROLE_ROWS))
        tiling.rows =
            (int32_t)kiln_least(tiling.rows, kiln_covering_tile(plan, KILN_ROLE_ROWS,
                                                                is_gpu ? SMALLEST : 1, INT32_MAX));
    if (is_gpu) fit_shared_memory(plan, &tiling);
    int64_t spare =
        (is_gpu ? 2 : 1) * (int64_t)plan->target->processors / kiln_tiling_instances(plan, &tiling);
    if (!is_gpu) {
        kiln_tiling_split(plan, &tiling,
                          kiln_least(spare, kiln_plan_size(plan, KILN_ROLE_K) / FEWEST_CPU_KEYS));
        kiln_offer_tiling(tilings, tiling, 0);
        return;
    }
    if (!kiln_plan_varies(plan, KILN_ROLE_K))
        spare = kiln_least(spare, kiln_plan_size(plan, KILN_ROLE_K) / FEWEST_GPU_KEYS);
    for (int64_t wanted = kiln_clamp(spare, 1, MOST_SPLITS); wanted > 0; wanted /= 2) {
        kiln_tiling_split(plan, &tiling, wanted);
        kiln_offer_tiling(tilings, tiling, kiln_attention_cycles(plan, &tiling));
    }
}
