/* The list of graph passes, and the loop that runs, dumps and verifies them. */
#include "transform/passes.h"

#include "base/error.h"
#include "base/integers.h"
#include "passes/passes.h"
#include "transform/inspect.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct pass {
    const char *name;
    kiln_status (*run)(kiln_transformed *);
} pass;

static const pass passes[] = {
    {"lower_complex", kiln_lower_complex},
    {"raise_contractions", kiln_raise_contractions},
    {"raise_attention", kiln_raise_attention},
    {"hoist_scales", kiln_hoist_scales},
    {"lower_attention", kiln_lower_attention},
    {"quantized_products", kiln_quantized_products},
    {"split_products", kiln_split_products},
    {"skip_padding", kiln_skip_padding},
    {"merge_groups", kiln_merge_groups},
    {"mix_precision", kiln_mix_precision},
    {"rescale_products", kiln_rescale_products},
    {"widen_short_axes", kiln_widen_short_axes},
    {"lower_scatters", kiln_lower_scatters},
    {"lower_sorts", kiln_lower_sorts},
    {"cut_loops", kiln_cut_loops},
    {"fold_constants", kiln_fold_constants},
    {"narrow_storage", kiln_narrow_storage},
    {"choose_layouts", kiln_choose_layouts},
};

static void dump(const kiln_dag *dag, const char *name) {
    if (!kiln_dump_is_wanted(name)) return;
    kiln_text text = {0};
    kiln_dag_print(dag, &text);
    (void)fprintf(stderr, "# %s\n%s\n", name, kiln_text_chars(&text));
    kiln_text_free(&text);
}

static kiln_status copy_graph(const kiln_dag *original, kiln_transformed *result) {
    kiln_dag *dag = &result->dag;
    *dag = *original;
    dag->item_capacity = result->original_count = dag->item_count;
    dag->source_capacity = dag->source_count;
    dag->items = kiln_duplicate(original->items, dag->item_count, sizeof *dag->items);
    dag->sources = kiln_duplicate(original->sources, dag->source_count, sizeof *dag->sources);
    result->item_of = kiln_allocate(dag->item_count, sizeof *result->item_of);
    if (!dag->items || !dag->sources || !result->item_of) return KILN_E_NOMEM;
    for (size_t i = 0; i < dag->item_count; i++) result->item_of[i] = (int)i;
    return KILN_OK;
}

kiln_status kiln_transform(const kiln_dag *original, kiln_transformed *result) {
    KILN_TRY(copy_graph(original, result));
    dump(&result->dag, "graph");
    for (const pass *each = passes; each < passes + KILN_LENGTH(passes); each++) {
        size_t nodes = result->node_count;
        KILN_TRY(each->run(result));
        dump(&result->dag, each->name);
        if (result->node_count > nodes && kiln_dag_verify(&result->dag) != KILN_OK)
            return kiln_fail(KILN_E_INTERNAL, "after the pass %s: %s", each->name,
                             kiln_last_error()->message);
    }
    return KILN_OK;
}

void kiln_transformed_free(kiln_transformed *result) {
    for (size_t i = 0; i < result->node_count; i++) kiln_node_release(result->nodes[i]);
    free((void *)result->nodes);
    free(result->item_of);
    kiln_dag_free(&result->dag);
}
