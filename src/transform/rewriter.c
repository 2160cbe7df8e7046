/* The rewriter copies the graph item by item, and splices in the nodes of each replacement. */
#include "transform/rewriter.h"

#include "base/error.h"
#include "graph/tensor.h"
#include "transform/strides.h"

#include <stdlib.h>

kiln_tensor *kiln_rewriter_tensor(kiln_rewriter *rewriter, int item) {
    const kiln_operation *old = rewriter->moved
                                    ? kiln_item_operation(&rewriter->fresh, rewriter->moved[item])
                                    : kiln_item_operation(rewriter->dag, item);
    kiln_shape shape = kiln_operation_shape(old);
    kiln_node *node = kiln_node_create(
        (kiln_operation){KILN_NODE_PLACEHOLDER, .dtype = old->dtype, .device = old->device},
        &shape);
    if (node) node->scalar = (kiln_bits)item;
    return kiln_tensor_wrap(node);
}

kiln_tensor *kiln_view_again(const kiln_dag *dag, int item, kiln_tensor *x) {
    kiln_shape shape = kiln_operation_shape(kiln_item_operation(dag, item));
    if (dag->items[item].kind == KILN_NODE_RESHAPE) return kiln_reshaped(x, &shape);
    kiln_view view = kiln_item_view(dag, item);
    return kiln_viewed(x, &view);
}

static kiln_status copy_item(kiln_rewriter *self, int position) {
    const kiln_item *item = &self->dag->items[position];
    self->moved[position] = (int)self->fresh.item_count;
    int *sources = kiln_dag_add(&self->fresh, *item);
    if (!sources) return kiln_earlier_failure();
    for (int k = 0; k < item->source_count; k++)
        sources[k] = self->moved[kiln_item_source(self->dag, position, k)];
    return KILN_OK;
}

/* No other thread can see these nodes, so their `visit` and `position` are free to use. */
static kiln_status splice(kiln_rewriter *self, kiln_node *node, const kiln_item *old) {
    if (node->operation.kind == KILN_NODE_PLACEHOLDER) node->position = self->moved[node->scalar];
    if (node->operation.kind == KILN_NODE_PLACEHOLDER || node->visit) return KILN_OK;
    int count = (int)node->operation.source_count;
    for (int k = 0; k < count; k++) KILN_TRY(splice(self, node->sources[k], old));
    node->visit = true;
    node->position = (int)self->fresh.item_count;
    int *sources =
        kiln_dag_add(&self->fresh, (kiln_item){node, node->operation.kind, .source_count = count,
                                               .argument = -1, old->serial, old->origin});
    if (!sources) return kiln_earlier_failure();
    for (int k = 0; k < count; k++) sources[k] = node->sources[k]->position;
    return KILN_OK;
}

static kiln_status replace_item(kiln_rewriter *self, int position, kiln_tensor *replacement) {
    kiln_transformed *graph = self->graph;
    if (!replacement) return kiln_earlier_failure();
    if (!self->moved) {
        if (!(self->moved = kiln_allocate(self->dag->item_count, sizeof(int)))) return KILN_E_NOMEM;
        for (int i = 0; i < position; i++) KILN_TRY(copy_item(self, i));
    }
    if (!KILN_RESERVE(graph->nodes, graph->node_capacity, graph->node_count + 1))
        return KILN_E_NOMEM;
    kiln_node *node = graph->nodes[graph->node_count++] = kiln_tensor_node(replacement);
    const kiln_item *old = &self->dag->items[position];
    KILN_TRY(splice(self, node, old));
    if (self->stored) self->fresh.items[self->stored->node->position].stored = true;
    self->stored = NULL;
    kiln_item *fresh = &self->fresh.items[self->moved[position] = node->position];
    fresh->wanted |= old->wanted;
    fresh->checked |= old->checked;
    fresh->visible |= old->visible;
    return KILN_OK;
}

/* Counts the consumers anew, and closes the gaps that unused items leave. */
static void drop_unused(kiln_dag *dag, int *kept_at) {
    for (size_t i = 0; i < dag->item_count; i++) dag->items[i].consumer_count = 0;
    for (int i = (int)dag->item_count; i-- > 0;) {
        const kiln_item *item = &dag->items[i];
        kept_at[i] = item->consumer_count || kiln_item_is_root(item) ? 0 : -1;
        for (int k = 0; k < item->source_count && !kept_at[i]; k++)
            dag->items[kiln_item_source(dag, i, k)].consumer_count++;
    }
    size_t count = 0;
    for (size_t i = 0; i < dag->item_count; i++) {
        if (kept_at[i] < 0) continue;
        int *sources = &dag->sources[dag->items[i].first_source];
        for (int k = 0; k < dag->items[i].source_count; k++) sources[k] = kept_at[sources[k]];
        kept_at[i] = (int)count;
        dag->items[count++] = dag->items[i];
    }
    dag->item_count = count;
}

static kiln_status adopt(kiln_rewriter *self) {
    kiln_transformed *graph = self->graph;
    int *kept_at = kiln_allocate(self->fresh.item_count, sizeof *kept_at);
    if (!kept_at) return KILN_E_NOMEM;
    drop_unused(&self->fresh, kept_at);
    for (int *item = graph->item_of; item < graph->item_of + graph->original_count; item++)
        if (*item >= 0) *item = kept_at[self->moved[*item]];
    free(kept_at);
    kiln_dag old = graph->dag;
    graph->dag = self->fresh;
    self->fresh = old;
    return KILN_OK;
}

static kiln_status rewrite(kiln_rewriter *self, kiln_rule *rule) {
    for (int i = 0; i < (int)self->dag->item_count; i++) {
        kiln_tensor *replacement = NULL;
        if (rule(self, i, &replacement))
            KILN_TRY(replace_item(self, i, replacement));
        else if (self->moved)
            KILN_TRY(copy_item(self, i));
    }
    return self->moved ? adopt(self) : KILN_OK;
}

static kiln_rewriter begin(kiln_transformed *graph, void *context) {
    const kiln_dag *dag = &graph->dag;
    return (kiln_rewriter){dag,
                           context,
                           graph,
                           {.target = dag->target,
                            .has_weights = dag->has_weights,
                            .has_varying_sizes = dag->has_varying_sizes}};
}

kiln_status kiln_reorder(kiln_transformed *graph, const int *order) {
    kiln_rewriter self = begin(graph, NULL);
    self.moved = kiln_allocate(self.dag->item_count, sizeof(int));
    kiln_status status = self.moved ? KILN_OK : KILN_E_NOMEM;
    for (size_t i = 0; i < self.dag->item_count && status == KILN_OK; i++)
        status = copy_item(&self, order[i]);
    if (status == KILN_OK) status = adopt(&self);
    kiln_dag_free(&self.fresh);
    free(self.moved);
    return status;
}

kiln_status kiln_rewrite(kiln_transformed *graph, kiln_rule *rule, void *context) {
    kiln_rewriter self = begin(graph, context);
    kiln_scope scope = kiln_scope_open();
    kiln_is_rewriting = true;
    kiln_status status = rewrite(&self, rule);
    kiln_is_rewriting = false;
    kiln_scope_close(scope);
    kiln_dag_free(&self.fresh);
    free(self.moved);
    return status;
}
