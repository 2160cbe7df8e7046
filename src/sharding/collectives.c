/* Moving shards between members. Within a process a collective is lazy transfers and
 * concatenations. Between processes it is one node, which runs at once, so that ranks stay in step
 * whatever each goes on to read. */
#include "sharding/shards.h"

#include "graph/compose.h"
#include "graph/structure.h"
#include "graph/trace.h"
#include "runtime/counters.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { FEWEST_BYTES_TO_SCATTER = 1 << 16 };

/* Of the elements that member `from` holds, those that member `to` needs. */
typedef struct piece {
    kiln_shape shape;
    int axis; /* along which it starts later than the part, or KILN_REPLICATED */
    int64_t start;
} piece;

static piece piece_for(const kiln_tensor *x, const kiln_partition *cut, int from, int to) {
    const kiln_partition *old = &x->composite->partition;
    piece found = {kiln_part_shape(&x->shape, old, from), cut->axis};
    if (cut->axis == KILN_REPLICATED) return found;
    int64_t first = cut->axis == old->axis ? old->bounds[from] : 0,
            size = found.shape.dims[cut->axis];
    found.start = kiln_clamp(cut->bounds[to] - first, 0, size);
    found.shape.dims[cut->axis] = kiln_clamp(cut->bounds[to + 1] - first, 0, size) - found.start;
    return found;
}

static kiln_tensor *take_piece(const kiln_tensor *x, const kiln_partition *cut, int from, int to) {
    piece p = piece_for(x, cut, from, to);
    kiln_tensor *part = x->composite->parts[from];
    return p.axis == KILN_REPLICATED ? part
                                     : kiln_narrowed(part, p.axis, p.start, p.shape.dims[p.axis]);
}

static kiln_tensor *joined_on(const kiln_tensor *x, const kiln_partition *cut, int to,
                              kiln_device *device) {
    kiln_tensor *pieces[KILN_MAX_SHARDS];
    int count = x->device->mesh->count;
    for (int from = 0; from < count; from++)
        pieces[from] = kiln_graph_to(take_piece(x, cut, from, to), device);
    return kiln_graph_concat(pieces, (size_t)count, x->composite->partition.axis);
}

/* In a capture each follows the one before, and is kept even if this rank has no use for it. No
 * node is empty, so what is sent and received has at least one element. */
static kiln_tensor *run_collective(const kiln_world *world, const kiln_collective *collective,
                                   kiln_tensor *sent, int64_t received) {
    if (sent && !kiln_tensor_size(sent))
        sent = kiln_graph_constant(sent->device, sent->dtype, &KILN_SHAPE(1), 0);
    if (!sent) return NULL;
    kiln_trace *trace = kiln_trace_current();
    kiln_tensor *sources[] = {sent, trace ? kiln_trace_last_effect(trace) : NULL};
    kiln_operation operation = {KILN_NODE_COLLECTIVE, .dtype = sent->dtype, .device = sent->device,
                                .source_count = sources[1] ? 2 : 1,
                                .attribute_count =
                                    kiln_collective_size(world->size) / sizeof(int64_t)};
    kiln_tensor *result =
        kiln_graph_append(operation, &KILN_SHAPE(kiln_most(received, 1)), sources, collective);
    if (!result) return NULL;
    result->node->trace = kiln_trace_id();
    return (trace ? kiln_trace_add_guard(trace, result, (kiln_interval){0}, NULL)
                  : kiln_realize(result)) == KILN_OK
               ? result
               : NULL;
}

static kiln_collective *new_collective(const kiln_world *world, kiln_collective_kind kind,
                                       kiln_dtype dtype, const kiln_shape *shape, uint64_t detail) {
    static const char *const names[] = {"an all-reduce", "an all-gather", "an all-to-all"};
    kiln_collective *made = kiln_allocate(1, kiln_collective_size(world->size));
    if (!made) return NULL;
    *made = (kiln_collective){kind, dtype};
    (void)snprintf(made->description, sizeof made->description, "%s of %s %.140s (#%04" PRIx64 ")",
                   names[kind], kiln_dtype_name(dtype), kiln_shape_text(shape).chars,
                   detail & 0xffff);
    return made;
}

static uint64_t fingerprint(const kiln_world *world, const kiln_partition *from,
                            const kiln_partition *to) {
    kiln_hash hash = {(uint64_t)from->axis, (uint64_t)to->axis};
    for (int i = 0; i < world->size; i++) {
        kiln_hash_word(&hash, (uint64_t)from->bounds[i]);
        kiln_hash_word(&hash, (uint64_t)to->bounds[i]);
    }
    return hash.low;
}

/* This rank's part under the new cut. */
static kiln_tensor *exchanged(const kiln_tensor *x, const kiln_partition *cut) {
    const kiln_world *world = x->device->mesh->world;
    bool gathers = cut->axis == KILN_REPLICATED;
    kiln_collective *collective =
        new_collective(world, gathers ? KILN_ALL_GATHER : KILN_ALL_TO_ALL, x->dtype, &x->shape,
                       fingerprint(world, &x->composite->partition, cut));
    if (!collective) return NULL;
    kiln_tensor *pieces[KILN_MAX_SHARDS];
    int64_t unit = (int64_t)kiln_dtype_size(x->dtype), received = 0;
    for (int other = 0; other < world->size; other++) {
        piece arriving = piece_for(x, cut, other, world->rank);
        pieces[other] = kiln_flattened(take_piece(x, cut, world->rank, other));
        collective->bytes[other] = unit * kiln_tensor_size(pieces[other]);
        collective->bytes[world->size + other] = unit * kiln_shape_size(&arriving.shape);
        received += kiln_shape_size(&arriving.shape);
    }
    kiln_tensor *all = run_collective(
        world, collective, gathers ? pieces[0] : kiln_graph_concat(pieces, (size_t)world->size, 0),
        received);
    free(collective);
    int64_t at = 0;
    for (int other = 0; other < world->size; other++) {
        kiln_shape shape = piece_for(x, cut, other, world->rank).shape;
        pieces[other] = kiln_reshaped(kiln_narrowed(all, 0, at, kiln_shape_size(&shape)), &shape);
        at += kiln_shape_size(&shape);
    }
    return kiln_graph_concat(pieces, (size_t)world->size, x->composite->partition.axis);
}

/* Fills in the parts of `x` under a cut that it does not have. */
static void move_parts(kiln_tensor *x, const kiln_mesh *mesh, const kiln_partition *cut,
                       kiln_tensor **parts) {
    bool is_whole = kiln_shard_axis(x) == KILN_REPLICATED;
    if (!is_whole) kiln_count(KILN_COUNTER_COLLECTIVES, 1);
    KILN_EACH_MEMBER(i, mesh) {
        if (!is_whole) {
            parts[i] = mesh->world ? exchanged(x, cut) : joined_on(x, cut, i, mesh->members[i]);
            continue;
        }
        kiln_tensor *whole = x->composite ? x->composite->parts[i] : x;
        if (cut->axis != KILN_REPLICATED)
            whole = kiln_narrowed(whole, cut->axis, cut->bounds[i],
                                  cut->bounds[i + 1] - cut->bounds[i]);
        parts[i] = kiln_graph_to(whole, mesh->members[i]);
    }
}

/* A broadcast operand moves before it is spread out. */
kiln_tensor *kiln_reshard(kiln_tensor *x, kiln_device *mesh, const kiln_partition *cut) {
    if (x && x->composite && x->device != mesh) x = kiln_gathered(x, mesh->mesh->home);
    if (!x ||
        (x->composite && kiln_same_partition(mesh->mesh->count, &x->composite->partition, cut)))
        return x;
    uint32_t repeats = kiln_repeats(x), collapsed = repeats;
    if (kiln_shard_axis(x) != KILN_REPLICATED) collapsed &= ~(1u << kiln_shard_axis(x));
    kiln_tensor *small = kiln_collapsed(x, collapsed), *parts[KILN_MAX_SHARDS];
    if (!small) return NULL;
    bool is_spread_later =
        cut->axis != KILN_REPLICATED && small->shape.dims[cut->axis] != x->shape.dims[cut->axis];
    move_parts(small, mesh->mesh, is_spread_later ? &kiln_replicated : cut, parts);
    KILN_EACH_MEMBER(i, mesh->mesh) {
        kiln_shape shape = kiln_part_shape(&x->shape, cut, i);
        parts[i] = kiln_broadcast(parts[i], &shape);
    }
    return kiln_assemble(mesh, &x->shape, cut, parts, repeats);
}

kiln_tensor *kiln_gathered(kiln_tensor *x, kiln_device *device) {
    const kiln_mesh *mesh = x->device->mesh;
    kiln_scope scope = kiln_scope_open();
    if (!mesh->world && x->composite->partition.axis != KILN_REPLICATED)
        return kiln_scope_return(scope, joined_on(x, &kiln_replicated, 0, device));
    kiln_tensor *whole = kiln_reshard(x, x->device, &kiln_replicated), *nearest = NULL;
    KILN_EACH_MEMBER(i, mesh) {
        if (whole && (!nearest || mesh->members[i] == device)) nearest = whole->composite->parts[i];
    }
    return kiln_scope_return(scope, kiln_graph_to(nearest, device));
}

/* Of the flattened partials, from `start`. */
static kiln_tensor *folded_on(kiln_op op, const kiln_mesh *mesh, kiln_tensor *const *partials,
                              int to, int64_t start, int64_t length) {
    kiln_tensor *total = NULL;
    for (int from = 0; from < mesh->count; from++) {
        kiln_tensor *next = kiln_graph_to(
            kiln_narrowed(kiln_flattened(partials[from]), 0, start, length), mesh->members[to]);
        total = from ? kiln_map2(op, total, next) : next;
    }
    return total;
}

/* Among more than two, each folds a slice and sends it round, which moves far fewer bytes. */
static void reduce_here(kiln_op op, const kiln_mesh *mesh, kiln_tensor *const *partials,
                        kiln_tensor **totals) {
    int64_t size = kiln_tensor_size(partials[0]);
    bool scatters = mesh->count > 2 &&
                    size * (int64_t)kiln_dtype_size(partials[0]->dtype) >= FEWEST_BYTES_TO_SCATTER;
    kiln_tensor *slices[KILN_MAX_SHARDS], *moved[KILN_MAX_SHARDS];
    for (int i = 0; i < mesh->count; i++) {
        int64_t start = scatters ? kiln_shard_start(size, mesh->count, i) : 0;
        totals[i] = slices[i] =
            folded_on(op, mesh, partials, i, start,
                      scatters ? kiln_shard_start(size, mesh->count, i + 1) - start : size);
    }
    for (int i = 0; i < mesh->count && scatters; i++) {
        for (int from = 0; from < mesh->count; from++)
            moved[from] = kiln_graph_to(slices[from], mesh->members[i]);
        totals[i] = kiln_graph_concat(moved, (size_t)mesh->count, 0);
    }
}

/* MPI's and NCCL's own maximum and minimum may lose a NaN, so all but float sums are gathered. */
static kiln_tensor *reduce_among_ranks(kiln_op op, const kiln_world *world, kiln_tensor *partial) {
    bool sums = op == KILN_OP_ADD && kiln_dtype_is_float(partial->dtype);
    int64_t size = kiln_tensor_size(partial);
    kiln_collective *collective = new_collective(world, sums ? KILN_ALL_SUM : KILN_ALL_GATHER,
                                                 partial->dtype, &partial->shape, op);
    if (!collective) return NULL;
    for (int i = 0; i < 2 * world->size; i++)
        collective->bytes[i] = size * (int64_t)kiln_dtype_size(partial->dtype);
    kiln_tensor *all = run_collective(world, collective, partial, sums ? size : size * world->size);
    free(collective);
    return sums ? all
                : kiln_graph_reduce(op, kiln_reshaped(all, &KILN_SHAPE(world->size, size)), 1);
}

kiln_tensor *kiln_all_reduce(kiln_op op, kiln_device *device, kiln_tensor *const *partials) {
    const kiln_mesh *mesh = device->mesh;
    KILN_EACH_MEMBER(i, mesh) {
        if (!partials[i]) return NULL;
    }
    kiln_count(KILN_COUNTER_COLLECTIVES, 1);
    kiln_tensor *totals[KILN_MAX_SHARDS], *own = partials[mesh->world ? mesh->world->rank : 0];
    if (mesh->world)
        totals[mesh->world->rank] = reduce_among_ranks(op, mesh->world, own);
    else
        reduce_here(op, mesh, partials, totals);
    KILN_EACH_MEMBER(i, mesh) totals[i] = kiln_graph_reshape(totals[i], &own->shape);
    return kiln_assemble(device, &own->shape, &kiln_replicated, totals, 0);
}
