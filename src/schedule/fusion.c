/* Works from the last stored item to the first. Each takes into its kernel all that it alone needs,
 * and all that is cheap, up to a budget; what it leaves out is stored in iteration. */
#include "schedule/fusion.h"

#include "base/error.h"
#include "base/integers.h"
#include "schedule/attention.h"
#include "schedule/constants.h"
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
    INLINE_CONCAT_PARTS = 4,
    INFLATION = 4
};

typedef struct facts {
    int cost;
    int consumer;        /* its last */
    int64_t footprint;   /* the size of the largest thing that it is made from */
    size_t source_bytes; /* of the largest input that it is made from */
    uint64_t region;     /* the last that reached it */
    int private_uses;    /* there, by items that nothing outside it needs */
    bool is_late;        /* it needs a result from another device */
} facts;

typedef struct fuser {
    const kiln_snapshot *snapshot;
    kiln_fusion *fusion;
    kiln_standing *standings;
    facts *facts;

    /* The items of the kernel in hand. */
    uint64_t region;
    bool is_constant; /* it runs once for many replays */
    int pending[HARD_WIDTH + INLINE_CONCAT_PARTS], members[HARD_ITEMS];
    int cut[HARD_WIDTH + INLINE_CONCAT_PARTS]; /* stored only because the kernel was full */
    int pending_count, member_count, boundary_count, cut_count;
} fuser;

static bool only_moves(kiln_node_kind kind) {
    return kind == KILN_NODE_VIEW || kind == KILN_NODE_RESHAPE || kind == KILN_NODE_PAD;
}

/* How many of an item's sources, from the first, have to be in memory. */
static int stored_sources(const kiln_item *item) {
    if (item->kind == KILN_NODE_UPDATE) return 1;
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
    case KILN_NODE_LAST_WRITER: return 2;
    default: return item->node->operation.size > 0;
    }
}

static bool is_always_stored(const kiln_item *item) {
    kiln_node_kind kind = item->kind;
    return item->wanted || job_count_of(item) == 0 || kind == KILN_NODE_UPDATE ||
           kind == KILN_NODE_SCAN || kind == KILN_NODE_LAST_WRITER ||
           (kind == KILN_NODE_CONCAT && item->source_count > INLINE_CONCAT_PARTS);
}

static int own_cost(const kiln_item *item) {
    switch (item->kind) {
    case KILN_NODE_MAP: return kiln_ops[item->node->operation.op].flags & KILN_COSTLY ? DEAR : 1;
    case KILN_NODE_CONCAT: return 1;
    case KILN_NODE_RANDOM:
    case KILN_NODE_REDUCE:
    case KILN_NODE_GATHER: return DEAR;
    default: return 0;
    }
}

/* Given what is stored so far, and the costs of its sources. */
static void weigh(fuser *self, int position) {
    const kiln_item *item = &self->snapshot->items[position];
    int64_t cost = own_cost(item);
    for (int k = 0; k < item->source_count; k++) {
        int source = kiln_item_source(self->snapshot, position, k);
        if (!self->standings[source].stored) cost += self->facts[source].cost;
    }
    self->facts[position].cost = (int)kiln_least(cost, DEAR);
    kiln_standing *standing = &self->standings[position];
    standing->worth_storing = cost > CHEAP && !only_moves(item->kind) && !standing->is_unrounded;
}

/* A sum that is added to another device's is stored, or its kernel would wait for that device. */
static void keep_sums_early(fuser *self, int position) {
    const kiln_snapshot *snapshot = self->snapshot;
    const kiln_item *item = &snapshot->items[position];
    bool *is_late = &self->facts[position].is_late;
    if (item->kind == KILN_NODE_TRANSFER)
        *is_late = !kiln_item_is_input(&snapshot->items[kiln_transfer_origin(snapshot, position)]);
    if (item->kind != KILN_NODE_MAP) return;
    for (int k = 0; k < item->source_count; k++)
        *is_late |=
            self->facts[kiln_below_reshapes(snapshot, kiln_item_source(snapshot, position, k))]
                .is_late;
    for (int k = 0; k < item->source_count && *is_late; k++) {
        int source = kiln_below_reshapes(snapshot, kiln_item_source(snapshot, position, k));
        self->standings[source].stored |= snapshot->items[source].kind == KILN_NODE_REDUCE;
    }
}

static bool is_private_map(const kiln_item *item, kiln_op op) {
    return item->kind == KILN_NODE_MAP && item->node->operation.op == op &&
           item->consumer_count == 1 && !item->wanted;
}

/* Finds the product of half types that a sum widens, if it has one. */
static void keep_product_unrounded(fuser *self, int sum) {
    const kiln_snapshot *snapshot = self->snapshot;
    const kiln_operation *operation = kiln_item_operation(snapshot, sum);
    if (snapshot->items[sum].kind != KILN_NODE_REDUCE || operation->op != KILN_OP_ADD ||
        operation->dtype != KILN_F32)
        return;
    int cast = kiln_item_source(snapshot, sum, 0);
    if (!is_private_map(&snapshot->items[cast], KILN_OP_CAST)) return;
    int product = kiln_item_source(snapshot, cast, 0);
    self->standings[product].is_unrounded =
        is_private_map(&snapshot->items[product], KILN_OP_MUL) &&
        kiln_dtype_is_half(kiln_item_operation(snapshot, product)->dtype);
}

static size_t bytes_of(const kiln_item *item) {
    return (size_t)item->node->operation.size * kiln_dtype_size(item->node->operation.dtype);
}

static void survey(fuser *self) {
    const kiln_snapshot *snapshot = self->snapshot;
    for (int i = 0; i < (int)snapshot->item_count; i++) {
        const kiln_item *item = &snapshot->items[i];
        self->standings[i].stored = is_always_stored(item);
        if (item->kind == KILN_NODE_TRANSFER)
            self->standings[kiln_transfer_origin(snapshot, i)].stored = true;
        keep_sums_early(self, i);
        keep_product_unrounded(self, i);
        int64_t size = item->node->operation.size, footprint = 1;
        size_t *source_bytes = &self->facts[i].source_bytes;
        if (kiln_item_is_input(item)) *source_bytes = bytes_of(item);
        for (int k = 0; k < item->source_count; k++) {
            int source = kiln_item_source(snapshot, i, k);
            if (self->facts[source].source_bytes > *source_bytes)
                *source_bytes = self->facts[source].source_bytes;
            self->standings[source].stored |= k < stored_sources(item);
            self->facts[source].consumer = i;
            footprint = kiln_most(footprint, self->facts[source].footprint);
        }
        if (item->kind != KILN_NODE_MAP && item->kind != KILN_NODE_CONSTANT &&
            !only_moves(item->kind))
            footprint = size;
        self->facts[i].footprint = kiln_least(footprint, size);
        self->standings[i].inflated = size / INFLATION > footprint;
    }
    for (int i = 0; i < (int)snapshot->item_count; i++) {
        self->standings[i].needs_memory = self->standings[i].stored;
        weigh(self, i);
    }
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
    for (int k = 0; k < self->snapshot->items[position].source_count; k++)
        reach(self, kiln_item_source(self->snapshot, position, k), privately);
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

static bool is_only_shown(const fuser *self, int position) {
    return only_moves(self->snapshot->items[position].kind) || self->standings[position].inflated;
}

static bool is_full(const fuser *self, int position) {
    /* It comes straight after its cast, and has the last place among the members. */
    if (self->standings[position].is_unrounded) return false;
    int width = self->boundary_count + self->pending_count + 1;
    /* A device may allow few buffers. The output, spilled scalars and one more item's sources need
     * room. */
    const kiln_device *device = kiln_item_device(self->snapshot, position);
    int widest = device ? (int)kiln_least(device->limits.max_buffers - 4, HARD_WIDTH) : HARD_WIDTH;
    if (self->member_count >= HARD_ITEMS - 1 || width >= widest) return true;
    return !is_only_shown(self, position) &&
           (self->member_count >= SOFT_ITEMS || width >= SOFT_WIDTH);
}

static bool is_better_stored(const fuser *self, int position, bool is_private) {
    const kiln_item *item = &self->snapshot->items[position];
    if (is_only_shown(self, position) || !self->standings[position].worth_storing) return false;
    return !is_private || (item->constant && !self->is_constant &&
                           kiln_may_be_kept(bytes_of(item), self->facts[position].source_bytes));
}

static void weigh_members(fuser *self) {
    for (int i = self->member_count; i-- > 0;) weigh(self, self->members[i]);
}

static void grow_region(fuser *self, const kiln_job *job) {
    self->region++;
    self->is_constant = self->snapshot->items[job->root].constant || self->snapshot->target;
    self->pending_count = self->member_count = self->boundary_count = self->cut_count = 0;
    int top = kiln_job_top(self->snapshot, job);
    if (top == job->root)
        take_in(self, top, true);
    else if (top >= 0)
        reach(self, top, true);
    while (self->pending_count) {
        int position = take_latest_pending(self);
        const kiln_item *item = &self->snapshot->items[position];
        kiln_standing *standing = &self->standings[position];
        bool is_private = self->facts[position].private_uses == item->consumer_count;
        if (item->kind == KILN_NODE_CONSTANT || item->kind == KILN_NODE_IOTA) {
            self->boundary_count += standing->stored || item->argument >= 0;
        } else if (standing->stored || is_better_stored(self, position, is_private)) {
            standing->stored = true;
            self->boundary_count++;
        } else if (is_full(self, position)) {
            standing->stored = true;
            self->boundary_count++;
            if (self->cut_count < (int)KILN_LENGTH(self->cut))
                self->cut[self->cut_count++] = position;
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
    const kiln_snapshot *snapshot = self->snapshot;
    const kiln_item *item = &snapshot->items[position];
    if (item->kind != KILN_NODE_VIEW || item->consumer_count != 1) return false;
    int next = self->facts[position].consumer;
    const kiln_operation *view = &item->node->operation,
                         *source =
                             kiln_item_operation(snapshot, kiln_item_source(snapshot, position, 0)),
                         *joined = kiln_item_operation(snapshot, next);
    if (snapshot->items[next].kind != KILN_NODE_RESHAPE || view->size != source->size ||
        !view->rank || !joined->rank)
        return false;
    kiln_packed_view packed = kiln_unpack_view(view, view->rank);
    int last = view->rank - 1;
    return packed.axis[last] == source->rank - 1 && packed.step[last] == 1 &&
           joined->dims[joined->rank - 1] > view->dims[last];
}

/* A reduction that must be stored takes its cheap consumers along, as its epilogue. */
static int with_epilogue(const fuser *self, int position) {
    const kiln_snapshot *snapshot = self->snapshot;
    if (self->standings[position].is_unrounded) return self->facts[position].consumer;
    if (snapshot->items[position].kind != KILN_NODE_REDUCE) return position;
    while (snapshot->items[position].consumer_count == 1) {
        int next = self->facts[position].consumer;
        const kiln_item *item = &snapshot->items[next];
        bool follows = !self->standings[next].stored && !self->standings[next].is_unrounded &&
                       (item->kind == KILN_NODE_MAP || item->kind == KILN_NODE_RESHAPE ||
                        joins_runs(self, next));
        for (int k = 0; follows && k < item->source_count; k++) {
            int other = kiln_item_source(snapshot, next, k);
            follows = other == position || self->standings[other].stored ||
                      self->facts[other].cost <= CHEAP;
        }
        if (!follows) break;
        position = next;
    }
    return position;
}

/* A write can be made in place only once a value that reads its base has been stored. */
static bool reads_own_base(const fuser *self, const kiln_job *job) {
    return self->snapshot->items[job->root].kind == KILN_NODE_UPDATE && self->member_count > 0 &&
           self->facts[kiln_item_source(self->snapshot, job->root, 0)].region == self->region;
}

static kiln_status add_job(fuser *self, int root, int part) {
    kiln_fusion *fusion = self->fusion;
    if (!KILN_RESERVE(fusion->jobs, fusion->job_capacity, fusion->job_count + 1))
        return KILN_E_NOMEM;
    kiln_job *job = &fusion->jobs[fusion->job_count++];
    *job = (kiln_job){.root = root, .part = part};
    for (;;) {
        grow_region(self, job);
        int obstacle = kiln_job_top(self->snapshot, job);
        if (!reads_own_base(self, job))
            KILN_TRY(kiln_translate(self->snapshot, self->standings, job, &obstacle));
        if (obstacle < 0) return KILN_OK;
        if (self->standings[obstacle].stored)
            return kiln_fail(KILN_E_INTERNAL, "fusion: an operation does not fit its own kernel");
        /* The kernel shrinks, so it may no longer reach the places where it was cut off. */
        while (self->cut_count) self->standings[self->cut[--self->cut_count]].stored = false;
        weigh_members(self);
        self->standings[with_epilogue(self, obstacle)].stored = true;
        kiln_expression_free(&job->expression);
    }
}

static kiln_status add_jobs(fuser *self) {
    survey(self);
    for (int root = (int)self->snapshot->item_count; root-- > 0;) {
        if (!self->standings[root].stored) continue;
        for (int part = job_count_of(&self->snapshot->items[root]); part-- > 0;)
            KILN_TRY(add_job(self, root, part));
    }
    return KILN_OK;
}

kiln_status kiln_fuse(const kiln_snapshot *snapshot, kiln_fusion *fusion) {
    fusion->standings = kiln_allocate(snapshot->item_count, sizeof(kiln_standing));
    fuser self = {snapshot, fusion, fusion->standings,
                  .facts = kiln_allocate(snapshot->item_count, sizeof(facts))};
    kiln_status status = self.standings && self.facts ? add_jobs(&self) : KILN_E_NOMEM;
    free(self.facts);
    return status == KILN_OK ? kiln_find_attention(snapshot, fusion) : status;
}

void kiln_fusion_free(kiln_fusion *fusion) {
    for (size_t i = 0; i < fusion->job_count; i++) {
        kiln_expression_free(&fusion->jobs[i].expression);
        kiln_attention_free(fusion->jobs[i].attention);
    }
    free(fusion->jobs);
    free(fusion->standings);
}
