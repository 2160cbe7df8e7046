/* Quantised weights on their way to wgmma. Each thread loads the words that its own fragments are
 * decoded from, one step ahead, so the weights never pass through shared memory. */
#include "codegen/gpu/dot.h"

#include "passes/address.h"

enum { STEP = 16, ELEMENTS = 8 }; /* along K, and those of a thread in one fragment */

/* One load at one element of the fragments. Many such uses read the same word. */
typedef struct use {
    kiln_ref load;
    int element;
    int first; /* the first use of that word, which names its register */
    const char *value;
} use;

typedef struct gpu_words {
    int count;
    use uses[];
} gpu_words;

static void move_to(gpu_lowering *g, const gpu_dot *dot, const use *own, gpu_point *point) {
    kiln_gpu_move_to_fragment(g, dot, 0, own->element / ELEMENTS * STEP,
                              own->element % ELEMENTS / 2, point);
    point->lanes[dot->operands[GPU_ROWS].k_axis].at.offset += own->element % 2;
}

static gpu_words *list_uses(gpu_lowering *g, const gpu_operand *operand) {
    kiln_ref_set parts;
    kiln_find_subexpressions(g->ir, operand->value, &parts);
    int elements = gpu_size(g, operand->k_axis) / STEP * ELEMENTS, loads = 0;
    for (kiln_ref i = 1; i < operand->value; i++)
        loads += kiln_ref_set_has(&parts, i) && g->ir->insts[i].op == KILN_OP_LOAD;
    gpu_words *words =
        kiln_gpu_allocate(g, 1, sizeof *words + (size_t)(loads * elements) * sizeof(use));
    for (int element = 0; element < elements && words; element++)
        for (kiln_ref i = 1; i < operand->value; i++)
            if (kiln_ref_set_has(&parts, i) && g->ir->insts[i].op == KILN_OP_LOAD)
                words->uses[words->count++] = (use){i, element};
    return words;
}

static gpu_point at_step(gpu_lowering *g, const gpu_pipeline *pipeline, const char *step) {
    return (gpu_point){.loop = pipeline->loop,
                       kiln_gpu_let(g, gpu_type(kiln_ir_type(g->ir, pipeline->loop)), "%s", step)};
}

static const char *type_of(const gpu_lowering *g, const use *own) {
    return gpu_type(kiln_ir_type(g->ir, own->load));
}

void kiln_gpu_open_words(gpu_lowering *g, const gpu_pipeline *pipeline) {
    gpu_dot *dot = pipeline->first_dot;
    if (!dot->decodes ||
        g->lifetimes[dot->operands[GPU_ROWS].value].ready_after != pipeline->loop ||
        !(dot->words = list_uses(g, &dot->operands[GPU_ROWS])))
        return;
    gpu_point point = at_step(g, pipeline, "0");
    point.guard = kiln_gpu_let(g, "bool", "%s > 0", pipeline->count);
    use *uses = dot->words->uses;
    for (int i = 0; i < dot->words->count; i++) {
        move_to(g, dot, &uses[i], &point);
        uses[i].value = kiln_gpu_value(g, uses[i].load, &point);
        while (uses[uses[i].first].value != uses[i].value) uses[i].first++;
        if (uses[i].first == i)
            GPU_LINE(g, "%s word%u_%d = %s;", type_of(g, &uses[i]), dot->statement, i,
                     uses[i].value);
    }
}

void kiln_gpu_advance_words(gpu_lowering *g, const gpu_pipeline *pipeline) {
    const gpu_dot *dot = pipeline->first_dot;
    if (!dot->words) return;
    /* The last step loads its own again, so that no load needs a predicate. */
    const char *step = GPU_TEXT(g, "step%u", pipeline->loop);
    gpu_point now = {0},
              next = at_step(g, pipeline,
                             GPU_TEXT(g, "%s + (%s + 1 < %s)", step, step, pipeline->count));
    use *uses = dot->words->uses;
    for (int i = 0; i < dot->words->count; i++) {
        use *own = &uses[i];
        if (own->first == i) {
            const char *name = GPU_TEXT(g, "word%u_%d", dot->statement, i);
            own->value = kiln_gpu_snapshot(g, type_of(g, own), name);
            move_to(g, dot, own, &next);
            GPU_LINE(g, "%s = %s;", name, kiln_gpu_value(g, own->load, &next));
        }
        move_to(g, dot, own, &now);
        kiln_gpu_remember(g, kiln_gpu_key(g, 'v', own->load, &now),
                          (gpu_sum){uses[own->first].value});
    }
}
