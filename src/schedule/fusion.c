/* Works from the last stored item to the first. Each takes into its kernel all that it alone needs,
 * and all that is cheap, up to a budget; what it leaves out is stored in turn. */
#include "schedule/fusion.h"

#include "base/error.h"
#include "base/integers.h"
#include "graph/quantized.h"
#include "transform/transfers.h"

#include <stdlib.h>

enum {
    CHEAP = 3, /* operations that are better done twice than stored */
    DEAR = 100,
    /* A kernel's items, and its buffers and scalars. Only views and inflated items, which could be
     * far too large to store, pass the first limits. */
    SOFT_ITEMS = 160,
    SOFT_WIDTH = 32,
    HARD_ITEMS = 400,
    HARD_WIDTH = 56,
    MOST_PENDING = HARD_WIDTH + KILN_MAX_RANK + 3 * KILN_MOST_RESULTS,
    INLINE_CONCAT_PARTS = 4,
    INFLATION = 4
};

typedef struct facts {
    int cost;
    int inflated_cost;            /* of the part that works on an inflated shape */
    int consumer, first_consumer; /* its last and its first, or 0 */
    int uses;                     /* by consumers that need its value */
    int64_t footprint;            /* the size of the largest thing that it is made from */
    int64_t matvec_k; /* of the matrix-vector products that read it, or -1 if anything else does */
    uint64_t region;  /* the last that reached it */
    int private_uses; /* there, by items that nothing outside it needs */
    bool is_late;     /* it needs a result from another device */
} facts;

typedef struct fuser {
    const kiln_dag *dag;
    kiln_fusion *fusion;
    kiln_decision *decisions;
    facts *facts;
    /* The items of the kernel in hand. */
    uint64_t region;
    bool is_constant; /* it runs once for many replays */
    int pending[MOST_PENDING], members[HARD_ITEMS + KILN_MOST_RESULTS];
    int cut[MOST_PENDING]; /* stored only because the kernel was full */
    int pending_count, member_count, boundary_count, cut_count;
} fuser;

static bool only_moves(kiln_node_kind kind) {
    return kind == KILN_NODE_VIEW || kind == KILN_NODE_RESHAPE || kind == KILN_NODE_PAD;
}

static bool reduces(kiln_node_kind kind) {
    return kind == KILN_NODE_REDUCE || kind == KILN_NODE_CONTRACTION ||
           kind == KILN_NODE_ATTENTION || kind == KILN_NODE_SCAN;
}

/* How many of an item's sources, from the first, have to be in memory. */
static int stored_sources(const kiln_dag *dag, int position) {
    const kiln_item *item = &dag->items[position];
    if (kiln_item_is_write(dag, position) ||
        (item->kind == KILN_NODE_RESULT && !kiln_item_is_log_sum_exp(dag, position)))
        return 1;
    return item->kind == KILN_NODE_CALL || item->kind == KILN_NODE_COLLECTIVE ? item->source_count
                                                                              : 0;
}

static int job_count_of(const kiln_item *item) {
    switch (item->kind) {
    case KILN_NODE_BUFFER:
    case KILN_NODE_PLACEHOLDER:
    case KILN_NODE_TRANSFER:
    case KILN_NODE_COLLECTIVE:
    case KILN_NODE_CALL:
    case KILN_NODE_RESULT: return 0;
    case KILN_NODE_CONCAT: return item->source_count;
    default: return item->node->operation.size > 0;
    }
}

static bool is_always_stored(const kiln_item *item) {
    kiln_node_kind kind = item->kind;
    return kiln_item_is_root(item) || item->stored || job_count_of(item) == 0 ||
           kind == KILN_NODE_UPDATE || kind == KILN_NODE_SCATTER ||
           (kind == KILN_NODE_CONCAT && item->source_count > INLINE_CONCAT_PARTS);
}

static int own_cost(const kiln_item *item) {
    switch (item->kind) {
    case KILN_NODE_MAP: return kiln_ops[item->node->operation.op].flags & KILN_COSTLY ? DEAR : 1;
    case KILN_NODE_CONCAT:
    case KILN_NODE_DEQUANTIZE: return 1;
    case KILN_NODE_RANDOM:
    case KILN_NODE_GATHER: return DEAR;
    default: return reduces(item->kind) ? DEAR : 0;
    }
}

/* Given what is stored so far, and the costs of its sources. */
static void weigh(fuser *self, int position) {
    const kiln_item *item = &self->dag->items[position];
    kiln_decision *decision = &self->decisions[position];
    int64_t cost = own_cost(item), inflated_cost = cost;
    for (int k = 0; k < item->source_count; k++) {
        int source = kiln_item_source(self->dag, position, k);
        if (self->decisions[source].stored) continue;
        cost += self->facts[source].cost;
        inflated_cost += self->decisions[source].inflated ? self->facts[source].inflated_cost : 0;
    }
    self->facts[position].cost = (int)kiln_least(cost, DEAR);
    self->facts[position].inflated_cost = (int)kiln_least(inflated_cost, DEAR);
    /* Rather than a mask that is spread over all queries, what it is made from is stored. */
    decision->worth_storing =
        (decision->inflated ? inflated_cost > 2 * CHEAP : cost > CHEAP) && !only_moves(item->kind);
}

/* A sum that is added to another device's is stored, or its kernel would wait for that device. */
static void keep_sums_early(fuser *self, int position) {
    const kiln_dag *dag = self->dag;
    const kiln_item *item = &dag->items[position];
    bool *is_late = &self->facts[position].is_late;
    if (item->kind == KILN_NODE_TRANSFER)
        *is_late = !kiln_item_is_input(&dag->items[kiln_transfer_origin(dag, position)]);
    if (item->kind != KILN_NODE_MAP) return;
    for (int k = 0; k < item->source_count; k++)
        *is_late |=
            self->facts[kiln_below_reshapes(dag, kiln_item_source(dag, position, k))].is_late;
    for (int k = 0; k < item->source_count && *is_late; k++) {
        int source = kiln_below_reshapes(dag, kiln_item_source(dag, position, k));
        self->decisions[source].stored |= reduces(dag->items[source].kind);
    }
}

/* K, if the item is a product for which one launch more or less matters; else -1. */
static int64_t matvec_k_of(const kiln_dag *dag, int position) {
    enum { FEWEST_OUTPUTS = 64, LONGEST_K = 16384, MOST_POINTS = 1 << 26 };
    if (dag->items[position].kind != KILN_NODE_CONTRACTION) return -1;
    int64_t outputs = kiln_item_operation(dag, position)->size;
    int64_t points = kiln_item_operation(dag, kiln_item_source(dag, position, 0))->size;
    return outputs >= FEWEST_OUTPUTS && points <= MOST_POINTS && points / outputs <= LONGEST_K
               ? points / outputs
               : -1;
}

static void find_prologues(fuser *self) {
    const kiln_dag *dag = self->dag;
    for (int i = (int)dag->item_count; i-- > 0;) {
        const kiln_item *item = &dag->items[i];
        int64_t k = self->decisions[i].stored ? -1 : self->facts[i].matvec_k;
        self->decisions[i].is_prologue =
            item->kind == KILN_NODE_MAP && k == item->node->operation.size && !item->constant;
        if (!kiln_item_is_view(dag, i) && !kiln_item_is_map(dag, i, KILN_OP_CAST))
            k = matvec_k_of(dag, i);
        for (int which = 0; which < item->source_count; which++) {
            int64_t *known = &self->facts[kiln_item_source(dag, i, which)].matvec_k;
            *known = *known && *known != k ? -1 : k;
        }
    }
}

static void survey_item(fuser *self, int position) {
    const kiln_dag *dag = self->dag;
    const kiln_item *item = &dag->items[position];
    self->decisions[position].stored = is_always_stored(item);
    if (item->kind == KILN_NODE_TRANSFER)
        self->decisions[kiln_transfer_origin(dag, position)].stored = true;
    if (item->kind == KILN_NODE_DEQUANTIZE)
        self->decisions[kiln_words_item(dag, position, &(int64_t){0})].stored = true;
    if (item->kind == KILN_NODE_RESULT) {
        kiln_decision *maker = &self->decisions[kiln_item_source(dag, position, 0)];
        self->decisions[position].next_result = maker->result;
        maker->result = position;
    }
    keep_sums_early(self, position);
    int64_t size = item->node->operation.size, footprint = 1;
    for (int k = 0; k < item->source_count; k++) {
        int source = kiln_item_source(dag, position, k);
        self->decisions[source].stored |= k < stored_sources(dag, position);
        if (kiln_item_is_log_sum_exp(dag, position)) continue;
        if (!self->facts[source].uses++) self->facts[source].first_consumer = position;
        self->facts[source].consumer = position;
        footprint = kiln_most(footprint, self->facts[source].footprint);
    }
    if (item->kind != KILN_NODE_MAP && item->kind != KILN_NODE_CONSTANT && !only_moves(item->kind))
        footprint = size;
    self->facts[position].footprint = kiln_least(footprint, size);
    self->decisions[position].inflated = size / INFLATION > footprint;
}

static void reach(fuser *self, int position, bool privately) {
    facts *about = &self->facts[position];
    if (about->region != self->region) {
        about->region = self->region;
        about->private_uses = 0;
        self->pending[self->pending_count++] = position;
    }
    about->private_uses += privately;
}

static void take_in(fuser *self, int position, bool privately) {
    self->members[self->member_count++] = position;
    for (int k = 0; k < self->dag->items[position].source_count; k++)
        reach(self, kiln_item_source(self->dag, position, k), privately);
}

/* Consumers come later than their sources, so every use of this one has been counted. */
static int take_latest_pending(fuser *self) {
    int latest = 0;
    for (int i = 1; i < self->pending_count; i++)
        if (self->pending[i] > self->pending[latest]) latest = i;
    int position = self->pending[latest];
    self->pending[latest] = self->pending[--self->pending_count];
    return position;
}

static bool is_never_worth_memory(const fuser *self, int position) {
    kiln_node_kind kind = self->dag->items[position].kind;
    return only_moves(kind) || kind == KILN_NODE_DEQUANTIZE || self->decisions[position].inflated;
}

/* A device may allow few buffers. The output, spilled scalars and one more item's sources need
 * room. */
int kiln_widest_kernel(const kiln_dag *dag, int item) {
    const kiln_device *device = kiln_item_device(dag, item);
    return device ? (int)kiln_least(device->limits.max_buffers - 4, HARD_WIDTH) : HARD_WIDTH;
}

static bool is_full(const fuser *self, int position) {
    int width = self->boundary_count + self->pending_count + 1;
    if (self->member_count >= HARD_ITEMS - 1 || width >= kiln_widest_kernel(self->dag, position))
        return true;
    return !is_never_worth_memory(self, position) &&
           (self->member_count >= SOFT_ITEMS || width >= SOFT_WIDTH);
}

static bool is_better_stored(const fuser *self, int position, bool is_private) {
    if (is_never_worth_memory(self, position) || !self->decisions[position].worth_storing)
        return false;
    return !is_private || (self->dag->items[position].foldable && !self->is_constant);
}

static void weigh_members(fuser *self) {
    for (int i = self->member_count; i-- > 0;) weigh(self, self->members[i]);
}

static bool is_result_of(const kiln_job *job, int position) {
    for (int i = 0; i < job->result_count; i++)
        if (job->results[i].item == position) return true;
    return false;
}

/* Such a scatter takes one index at a time, so costly ones are first stored by a vector kernel. */
static bool is_sequential(const kiln_dag *dag, int scatter) {
    enum { FEWEST_WRITES = 4096 };
    return kiln_unpack_scatter(kiln_item_attributes(dag, scatter)).order ==
               KILN_SCATTER_SEQUENTIAL &&
           kiln_item_operation(dag, kiln_item_source(dag, scatter, 2))->size >= FEWEST_WRITES;
}

static void start_region(fuser *self, const kiln_job *job) {
    const kiln_dag *dag = self->dag;
    self->region++;
    self->is_constant = dag->items[job->results->item].constant || !kiln_has_setup(dag);
    self->pending_count = self->member_count = self->cut_count = 0;
    self->boundary_count = job->result_count - 1;
    for (const kiln_result *result = job->results; result < job->results + job->result_count;
         result++) {
        const kiln_item *item = &dag->items[result->item];
        reach(self, kiln_result_top(dag, result), true);
        for (int k = 2; item->kind == KILN_NODE_SCATTER && k < item->source_count; k++)
            reach(self, kiln_item_source(dag, result->item, k), !is_sequential(dag, result->item));
    }
}

static void grow_region(fuser *self, const kiln_job *job) {
    start_region(self, job);
    while (self->pending_count) {
        int position = take_latest_pending(self);
        const kiln_item *item = &self->dag->items[position];
        kiln_decision *decision = &self->decisions[position];
        bool is_private = self->facts[position].private_uses == self->facts[position].uses ||
                          decision->is_prologue;
        if (is_result_of(job, position)) {
            take_in(self, position, true);
        } else if (item->kind == KILN_NODE_CONSTANT || item->kind == KILN_NODE_IOTA) {
            self->boundary_count += decision->stored || item->argument >= 0;
        } else if (decision->stored || is_better_stored(self, position, is_private)) {
            if (!decision->stored) decision->cause = KILN_CAUSE_SHARED;
            decision->stored = true;
            self->boundary_count++;
        } else if (is_full(self, position)) {
            decision->cause = KILN_CAUSE_FULL;
            decision->stored = true;
            self->boundary_count++;
            if (self->cut_count < MOST_PENDING) self->cut[self->cut_count++] = position;
        } else {
            self->boundary_count += item->kind == KILN_NODE_RANDOM;
            take_in(self, position, is_private);
        }
    }
    weigh_members(self);
}

/* Whether it is a permutation after which the last axis grows, as when heads are joined. Its reader
 * would otherwise have a matrix with several strides. */
static bool joins_runs(const fuser *self, int position) {
    const kiln_dag *dag = self->dag;
    const kiln_item *item = &dag->items[position];
    if (item->kind != KILN_NODE_VIEW || item->consumer_count != 1) return false;
    int next = self->facts[position].consumer;
    const kiln_operation *view = &item->node->operation,
                         *source = kiln_item_operation(dag, kiln_item_source(dag, position, 0)),
                         *joined = kiln_item_operation(dag, next);
    if (dag->items[next].kind != KILN_NODE_RESHAPE || view->size != source->size || !view->rank ||
        !joined->rank)
        return false;
    kiln_packed_view packed = kiln_unpack_view(kiln_attributes(view), view->rank);
    int last = view->rank - 1;
    return packed.axis[last] == source->rank - 1 && packed.step[last] == 1 &&
           joined->dims[joined->rank - 1] > view->dims[last];
}

/* Whether it is a view that only adds or drops axes of size 1, on its way to a reshape. */
static bool is_part_of_reshape(const fuser *self, int position) {
    const kiln_dag *dag = self->dag;
    const kiln_item *item = &dag->items[position];
    if (item->kind != KILN_NODE_VIEW || item->consumer_count != 1 ||
        dag->items[self->facts[position].consumer].kind != KILN_NODE_RESHAPE)
        return false;
    const kiln_operation *view = &item->node->operation,
                         *source = kiln_item_operation(dag, kiln_item_source(dag, position, 0));
    kiln_packed_view packed = kiln_unpack_view(kiln_attributes(view), view->rank);
    for (int axis = 0, next = 0; axis < view->rank; axis++) {
        if (view->dims[axis] == 1) continue;
        if (packed.step[axis] != 1 || packed.axis[axis] < next ||
            view->dims[axis] != source->dims[packed.axis[axis]])
            return false;
        next = (int)packed.axis[axis] + 1;
    }
    return view->size == source->size;
}

/* A reduction that must be stored takes its cheap consumers along, as its epilogue. */
static int with_epilogue(const fuser *self, int position, int limit) {
    const kiln_dag *dag = self->dag;
    /* In mixed precision, a product stops at the cast of an attention, whose heads are still apart.
     */
    bool casts_attention =
        kiln_item_is_map(dag, position, KILN_OP_CAST) &&
        dag->items[kiln_item_source(dag, position, 0)].kind == KILN_NODE_ATTENTION;
    if (!reduces(dag->items[position].kind) && !casts_attention) return position;
    while (self->facts[position].uses == 1 && self->facts[position].consumer < limit) {
        int next = self->facts[position].consumer;
        const kiln_item *item = &dag->items[next];
        bool follows = !self->decisions[next].stored &&
                       (item->kind == KILN_NODE_MAP || item->kind == KILN_NODE_RESHAPE ||
                        joins_runs(self, next) || is_part_of_reshape(self, next));
        for (int k = 0; follows && k < item->source_count; k++) {
            int other = kiln_item_source(dag, next, k);
            follows = other == position || self->decisions[other].stored ||
                      self->facts[other].cost <= CHEAP;
        }
        if (!follows) break;
        position = next;
    }
    return position;
}

/* A write can be made in place only once a value that reads its base has been stored. Gives that
 * value, or -1. */
static int reader_of_own_base(const fuser *self, const kiln_result *result) {
    if (!kiln_item_is_write(self->dag, result->item)) return -1;
    int top = kiln_result_top(self->dag, result);
    bool reads_base =
        self->facts[kiln_item_source(self->dag, result->item, 0)].region == self->region;
    return reads_base && !self->decisions[top].stored ? top : -1;
}

static void undo_cuts(fuser *self) {
    while (self->cut_count) self->decisions[self->cut[--self->cut_count]].stored = false;
    weigh_members(self);
}

static kiln_job *new_job(kiln_fusion *fusion) {
    if (!KILN_RESERVE(fusion->jobs, fusion->job_capacity, fusion->job_count + 1)) return NULL;
    kiln_job *job = &fusion->jobs[fusion->job_count++];
    *job = (kiln_job){0};
    return job;
}

static void drop_jobs(kiln_fusion *fusion, size_t first) {
    while (fusion->job_count > first)
        kiln_expression_free(&fusion->jobs[--fusion->job_count].expression);
}

static bool repeats_reduction(const kiln_fusion *fusion, size_t first) {
    for (const kiln_job *a = fusion->jobs + first; a < fusion->jobs + fusion->job_count; a++)
        for (const kiln_job *b = fusion->jobs + first; b < a; b++)
            if (a->reduction >= 0 && a->reduction == b->reduction) return true;
    return false;
}

/* The elements that lie side by side in memory, in a half whose runs are this long. */
static int64_t stored_run(const kiln_dag *dag, int item, int64_t run) {
    const kiln_layout *layout = kiln_item_layout(dag, item);
    if (!layout || !run) return run;
    int fastest = (uint8_t)layout->order[layout->rank - 1];
    int64_t stride = 1;
    for (int axis = fastest + 1; axis < layout->rank; axis++) stride *= layout->dims[axis];
    return run < stride ? layout->dims[fastest] : run / stride;
}

/* Where the result interleaves products, as the phases of a transposed convolution, each gets a
 * kernel that stores its own elements. Adds no job if there is an obstacle. */
static kiln_status translate_by_halves(fuser *self, kiln_job plan, int *obstacle) {
    enum { SHORTEST_RUN = 8 }; /* of stores. Shorter ones cost more than a pass that interleaves. */
    size_t first = self->fusion->job_count;
    kiln_job *job = new_job(self->fusion);
    if (!job) return KILN_E_NOMEM;
    *job = plan;
    KILN_TRY(kiln_translate(self->dag, self->decisions, job, obstacle));
    if (*obstacle < 0) return KILN_OK;
    int whole = *obstacle;
    int64_t run = job->halving_run;
    drop_jobs(self->fusion, first);
    if (stored_run(self->dag, plan.results->item, run) < SHORTEST_RUN ||
        plan.half_count == KILN_MOST_HALVINGS ||
        kiln_result_top(self->dag, plan.results) != plan.results->item)
        return KILN_OK;
    plan.half_count++;
    *obstacle = -1;
    for (int side = 2; side-- > 0 && *obstacle < 0;) {
        plan.halves[plan.half_count - 1] = (kiln_half){run, side};
        KILN_TRY(translate_by_halves(self, plan, obstacle));
    }
    if (*obstacle < 0 && repeats_reduction(self->fusion, first)) *obstacle = whole;
    if (*obstacle >= 0) drop_jobs(self->fusion, first);
    return KILN_OK;
}

static kiln_status add_job(fuser *self, kiln_result result) {
    const kiln_job plan = {{result}, 1};
    for (;;) {
        grow_region(self, &plan);
        int obstacle = reader_of_own_base(self, &result);
        if (obstacle < 0) KILN_TRY(translate_by_halves(self, plan, &obstacle));
        if (obstacle < 0) return KILN_OK;
        if (self->decisions[obstacle].stored)
            return kiln_fail(KILN_E_INTERNAL, "fusion: a %s does not fit its own kernel",
                             kiln_node_names[self->dag->items[obstacle].kind]);
        undo_cuts(self); /* the kernel shrinks, so it may no longer reach them */
        kiln_decision *cut = &self->decisions[with_epilogue(self, obstacle, INT32_MAX)];
        cut->cause = KILN_CAUSE_OBSTACLE;
        cut->stored = true;
    }
}

/* Lists all that the band of `last` stores, if one elementwise kernel could. */
static bool list_band(const fuser *self, int last, kiln_job *job) {
    const kiln_dag *dag = self->dag;
    int first = last;
    while (first > 0 && dag->items[first - 1].band == dag->items[last].band) first--;
    for (int i = first; i <= last; i++) {
        const kiln_item *item = &dag->items[i];
        if (item->kind != KILN_NODE_MAP && !kiln_item_is_input(item) &&
            (self->decisions[i].stored || self->facts[i].cost))
            return false;
        if (item->kind != KILN_NODE_MAP || !self->decisions[i].stored) continue;
        if (job->result_count == KILN_MOST_RESULTS ||
            item->node->operation.size != kiln_item_operation(dag, last)->size)
            return false;
        job->results[job->result_count++] = (kiln_result){i};
    }
    return job->result_count > 1;
}

/* One kernel for all the values that a few steps of a loop hand on, since each needs the others'
 * earlier ones. Sets `*first` to its first result, if that works. */
static kiln_status add_band(fuser *self, int last, int *first) {
    kiln_job band = {0};
    if (!list_band(self, last, &band)) return KILN_OK;
    grow_region(self, &band);
    kiln_job again = {0};
    int obstacle = last;
    kiln_status status = KILN_OK;
    if (list_band(self, last, &again) && again.result_count == band.result_count)
        status = kiln_translate(self->dag, self->decisions, &band, &obstacle);
    kiln_job *job = status == KILN_OK && obstacle < 0 ? new_job(self->fusion) : NULL;
    if (job) {
        *job = band;
        *first = band.results->item;
        return KILN_OK;
    }
    undo_cuts(self);
    kiln_expression_free(&band.expression);
    return status == KILN_OK && obstacle < 0 ? KILN_E_NOMEM : status;
}

static kiln_status add_parts(fuser *self, int position) {
    const kiln_item *item = &self->dag->items[position];
    if (item->kind != KILN_NODE_CONCAT)
        return job_count_of(item) ? add_job(self, (kiln_result){position}) : KILN_OK;
    int64_t axis = *kiln_item_attributes(self->dag, position),
            start = item->node->operation.dims[axis];
    for (int part = item->source_count; part-- > 0;) {
        start -=
            kiln_item_operation(self->dag, kiln_item_source(self->dag, position, part))->dims[axis];
        KILN_TRY(add_job(self, (kiln_result){position, part, start}));
    }
    return KILN_OK;
}

/* An attention with a log-sum-exp is computed once, before the first reader of that. */
static void place_attentions(fuser *self) {
    for (int i = 0; i < (int)self->dag->item_count; i++) {
        if (!kiln_item_is_log_sum_exp(self->dag, i)) continue;
        int attention = kiln_item_source(self->dag, i, 0), limit = self->facts[i].first_consumer;
        if (!self->decisions[attention].stored)
            self->decisions[with_epilogue(self, attention, limit)].stored = true;
    }
}

static void survey(fuser *self) {
    for (int i = 0; i < (int)self->dag->item_count; i++) survey_item(self, i);
    place_attentions(self);
    for (int i = 0; i < (int)self->dag->item_count; i++) {
        self->decisions[i].needs_memory = self->decisions[i].stored;
        weigh(self, i);
    }
    find_prologues(self);
}

static kiln_status add_jobs(fuser *self) {
    survey(self);
    int band = 0;
    for (int position = (int)self->dag->item_count; position-- > 0;) {
        const kiln_item *item = &self->dag->items[position];
        if (!self->decisions[position].stored || !job_count_of(item)) continue;
        int first = -1;
        if (item->band && item->band != band) KILN_TRY(add_band(self, position, &first));
        band = item->band;
        if (first < 0)
            KILN_TRY(add_parts(self, position));
        else
            position = first;
    }
    return KILN_OK;
}

kiln_status kiln_fuse(const kiln_dag *dag, kiln_fusion *fusion) {
    fusion->decisions = kiln_allocate(dag->item_count, sizeof(kiln_decision));
    fuser self = {dag, fusion, fusion->decisions, kiln_allocate(dag->item_count, sizeof(facts))};
    kiln_status status = self.decisions && self.facts ? add_jobs(&self) : KILN_E_NOMEM;
    free(self.facts);
    return status;
}

void kiln_fusion_free(kiln_fusion *fusion) {
    drop_jobs(fusion, 0);
    free(fusion->jobs);
    free(fusion->decisions);
}
