/* A loop that was run lazily is a long run of items that repeat. Left to itself, fusion would cut
 * it wherever a kernel is full, and each piece would be a kernel to compile. This pass cuts it into
 * bands of a whole number of steps, which then share one kernel. */
#include "base/error.h"
#include "base/integers.h"
#include "transform/passes.h"
#include "transform/rewriter.h"

#include <stdlib.h>
#include <string.h>

enum {
    BAND_ITEMS = 96,
    BAND_WIDTH = 16,
    SHORTEST_LOOP = 160,
    LONGEST_BODY = 1024,
    FEWEST_STEPS = 4
};

typedef struct step {
    int64_t made; /* when, but never before its sources */
    int item;
    int last_use; /* as a position among the steps */
} step;

/* The items that compute something, in the order in which the program made them. */
typedef struct timeline {
    kiln_dag *dag;
    step *steps;
    int *place; /* of each item among them, or -1 for a leaf: an input, a constant or a view of one
                 */
    int count, bands;
} timeline;

static int compare_steps(const void *a, const void *b) {
    const step *x = a, *y = b;
    return x->made != y->made ? (x->made < y->made ? -1 : 1) : x->item - y->item;
}

static void list_steps(timeline *self) {
    const kiln_dag *dag = self->dag;
    uint32_t now = dag->items[dag->item_count - 1].serial;
    for (int i = 0; i < (int)dag->item_count; i++) {
        const kiln_item *item = &dag->items[i];
        self->place[i] = -1;
        if (!item->source_count ||
            (kiln_item_is_view(dag, i) && self->place[kiln_item_source(dag, i, 0)] < 0))
            continue;
        step own = {(int32_t)(item->serial - now), i};
        for (int k = 0; k < item->source_count; k++) {
            int source = self->place[kiln_item_source(dag, i, k)];
            if (source >= 0) own.made = kiln_most(own.made, self->steps[source].made);
        }
        self->steps[self->place[i] = self->count++] = own;
    }
    qsort(self->steps, (size_t)self->count, sizeof(step), compare_steps);
    for (int at = 0; at < self->count; at++) {
        int item = self->steps[at].item;
        self->place[item] = at;
        for (int k = 0; k < dag->items[item].source_count; k++) {
            int source = self->place[kiln_item_source(dag, item, k)];
            if (source >= 0) self->steps[source].last_use = at;
        }
    }
}

/* Whether the step at `at` is done again `period` later, on values that are as much newer. */
static bool recurs(const timeline *self, int at, int period) {
    const kiln_dag *dag = self->dag;
    if (at < 0 || at + period >= self->count) return false;
    int a = self->steps[at].item, b = self->steps[at + period].item;
    const kiln_operation *x = kiln_item_operation(dag, a), *y = kiln_item_operation(dag, b);
    if (x->kind != y->kind || x->op != y->op || x->dtype != y->dtype || x->rank != y->rank ||
        x->size != y->size || x->source_count != y->source_count)
        return false;
    for (int k = 0; k < dag->items[a].source_count; k++) {
        int earlier = self->place[kiln_item_source(dag, a, k)],
            later = self->place[kiln_item_source(dag, b, k)];
        if (later != earlier && (earlier < 0 || later != earlier + period)) return false;
    }
    return true;
}

typedef struct loop {
    int start, end, period;
} loop;

/* The loop with the shortest body that passes through `at`, from `earliest` on. Its period is 0 if
 * there is none. */
static loop find_loop(const timeline *self, int earliest, int at) {
    for (int period = 1; period <= LONGEST_BODY; period++) {
        loop found = {at, at, period};
        while (recurs(self, found.end, period)) found.end++;
        while (found.end > at && found.start > earliest && recurs(self, found.start - 1, period))
            found.start--;
        found.end += period;
        if (found.end - found.start >= kiln_most(SHORTEST_LOOP, (int64_t)FEWEST_STEPS * period))
            return found;
    }
    return (loop){0};
}

/* The scalars and inputs that one step has to itself. -1 if it is more than elementwise, since
 * fusion then cuts every step alike. */
static int width_of_body(const timeline *self, loop found) {
    const kiln_dag *dag = self->dag;
    int width = 0;
    for (int at = found.start; at < found.start + found.period; at++) {
        int item = self->steps[at].item, next = self->steps[at + found.period].item;
        if (dag->items[item].kind > KILN_NODE_CONCAT) return -1;
        for (int k = 0; k < dag->items[item].source_count; k++) {
            int source = kiln_item_source(dag, item, k), leaf = source;
            while (kiln_item_is_view(dag, leaf)) leaf = kiln_item_source(dag, leaf, 0);
            width += self->place[source] < 0 && source != kiln_item_source(dag, next, k) &&
                     dag->items[leaf].argument >= 0;
        }
    }
    return width;
}

/* The bytes of what the loop has made before `cut` and needs after it. */
static size_t bytes_across(const timeline *self, loop found, int cut) {
    size_t bytes = 0;
    for (int at = (int)kiln_most(found.start, cut - 2 * found.period); at < cut; at++) {
        int item = self->steps[at].item;
        size_t own = kiln_operation_bytes(kiln_item_operation(self->dag, item));
        if (self->steps[at].last_use >= cut)
            bytes += kiln_item_is_view(self->dag, item) ? 2 * own : own;
    }
    return bytes;
}

static void cut_into_bands(timeline *self, loop found, int width) {
    kiln_dag *dag = self->dag;
    int length = found.period * (int)kiln_most(1, kiln_least(BAND_ITEMS / found.period,
                                                             BAND_WIDTH / kiln_most(width, 1)));
    int best = found.start + 2 * found.period;
    for (int cut = best + 1; cut < found.start + 3 * found.period; cut++)
        if (bytes_across(self, found, cut) < bytes_across(self, found, best)) best = cut;
    for (int at = found.start, cut = best - 2 * found.period; at < found.end; at++) {
        if (at == cut) cut += length;
        if (at == found.start || at == cut - length) self->bands++;
        int item = self->steps[at].item;
        dag->items[item].band = self->bands;
        if (self->steps[at].last_use < cut || cut >= found.end) continue;
        while (kiln_item_is_view(dag, item) || dag->items[item].kind == KILN_NODE_PAD)
            item = kiln_item_source(dag, item, 0);
        dag->items[item].stored |= self->place[item] >= 0;
    }
}

/* Leaves come first, so that each band is one run of items. */
static kiln_status put_in_order(kiln_transformed *graph, const timeline *self) {
    int count = 0, *order = kiln_allocate(self->dag->item_count, sizeof *order);
    if (!order) return KILN_E_NOMEM;
    for (int i = 0; i < (int)self->dag->item_count; i++)
        if (self->place[i] < 0) order[count++] = i;
    for (int at = 0; at < self->count; at++) order[count++] = self->steps[at].item;
    kiln_status status = kiln_reorder(graph, order);
    free(order);
    return status;
}

static kiln_status cut_loops(kiln_transformed *graph, timeline *self) {
    list_steps(self);
    for (int earliest = 0, at = SHORTEST_LOOP / 2; at < self->count; at += SHORTEST_LOOP / 2) {
        loop found = find_loop(self, earliest, at);
        if (!found.period) continue;
        int width = width_of_body(self, found);
        if (width >= 0) cut_into_bands(self, found, width);
        at = earliest = found.end;
    }
    return self->bands ? put_in_order(graph, self) : KILN_OK;
}

kiln_status kiln_cut_loops(kiln_transformed *graph) {
    size_t count = graph->dag.item_count;
    if (count < SHORTEST_LOOP) return KILN_OK;
    timeline self = {&graph->dag, kiln_allocate(count, sizeof(step)),
                     kiln_allocate(count, sizeof(int))};
    kiln_status status = self.steps && self.place ? cut_loops(graph, &self) : KILN_E_NOMEM;
    free(self.steps);
    free(self.place);
    return status;
}
