/* The sharding rule of each primitive: the same primitive on every part, if the partition allows
 * that, and else after the least movement that does. */
#include "sharding/shards.h"

#include "graph/compose.h"
#include "graph/decompose.h"
#include "graph/fft.h"
#include "graph/structure.h"

#include <stdlib.h>

/* A result in the making. */
typedef struct making {
    kiln_scope scope;
    kiln_device *device;
    const kiln_mesh *mesh;
    kiln_partition cut;
    kiln_tensor *parts[KILN_MAX_SHARDS];
} making;

static void begin(making *m, const kiln_tensor *like) {
    m->scope = kiln_scope_open();
    m->device = like->device;
    m->mesh = like->device->mesh;
    m->cut = like->composite->partition;
}

static kiln_tensor *finish(making *m, const kiln_shape *shape, uint32_t repeats) {
    return kiln_scope_return(m->scope, kiln_assemble(m->device, shape, &m->cut, m->parts, repeats));
}

static kiln_tensor *part(const kiln_tensor *x, int member) {
    return x ? x->composite->parts[member] : NULL;
}

static kiln_tensor *replicated(making *m, kiln_tensor *x) {
    m->cut.axis = KILN_REPLICATED;
    return kiln_reshard(x, m->device, &kiln_replicated);
}

/* The operand that would cost most to move, whose cut the others take. Any that is cut beats all
 * that are not, since those can be sliced where they are. */
static const kiln_tensor *heaviest(kiln_tensor *const *operands, size_t count) {
    const kiln_tensor *best = NULL;
    int64_t most = -1;
    for (size_t k = 0; k < count; k++) {
        const kiln_tensor *x = operands[k];
        if (!x->composite) continue;
        int64_t weight = kiln_shard_axis(x) == KILN_REPLICATED
                             ? 0
                             : 1 + kiln_size_along(&x->shape, ~x->composite->repeats);
        if (weight > most) best = x, most = weight;
    }
    return best;
}

static const int64_t *attributes_of(const kiln_primitive *primitive) {
    return primitive->attributes;
}

static kiln_tensor *shard_leaf(const kiln_primitive *primitive) {
    kiln_device *device = primitive->operation.device;
    kiln_primitive own = *primitive;
    making m = {kiln_scope_open(), device, device->mesh, kiln_replicated};
    KILN_EACH_MEMBER(i, m.mesh) {
        own.operation.device = m.mesh->members[i];
        m.parts[i] = kiln_graph_apply(&own);
    }
    return finish(&m, own.shape, own.operation.kind == KILN_NODE_CONSTANT ? UINT32_MAX : 0);
}

static kiln_tensor *shard_map(const kiln_primitive *primitive) {
    kiln_op op = primitive->operation.op;
    kiln_tensor *const *operands = primitive->sources;
    int arity = kiln_ops[op].arity;
    making m;
    begin(&m, heaviest(operands, (size_t)arity));
    kiln_tensor *aligned[3] = {0};
    uint32_t repeats = UINT32_MAX;
    for (int k = 0; k < arity; k++) {
        aligned[k] = kiln_reshard(operands[k], m.device, &m.cut);
        /* What is known of an ordinary tensor may differ between ranks. */
        repeats &= operands[k]->composite ? kiln_repeats(operands[k]) : 0;
    }
    KILN_EACH_MEMBER(i, m.mesh)
    m.parts[i] = kiln_graph_map(
        op, primitive->operation.dtype,
        (kiln_tensor *[]){part(aligned[0], i), part(aligned[1], i), part(aligned[2], i)});
    return finish(&m, &operands[0]->shape, repeats);
}

static bool is_fixed_along(const kiln_view *view, int axis) {
    for (int i = 0; i < view->shape.rank; i++)
        if (view->step[i] && view->axis[i] == axis && view->shape.dims[i] > 1) return false;
    return true;
}

/* The cut of a view of a tensor that has the cut `from`. False if the view mixes or reverses the
 * shards. */
static bool cut_of_view(const kiln_mesh *mesh, const kiln_partition *from, const kiln_view *view,
                        kiln_partition *to) {
    *to = *from;
    if (from->axis == KILN_REPLICATED) return true;
    to->axis = kiln_view_follower(view, from->axis);
    for (int i = 0; i < view->shape.rank && to->axis < 0 && is_fixed_along(view, from->axis); i++)
        if (view->step[i] > 0 && view->axis[i] == from->axis) to->axis = i;
    if (to->axis < 0 || view->step[to->axis] < 0) return false;
    for (int i = 0; i <= mesh->count; i++)
        to->bounds[i] = kiln_view_reach(view, to->axis, from->bounds[i]);
    return true;
}

static kiln_view member_view(const kiln_partition *from, const kiln_view *view,
                             const kiln_partition *to, int member) {
    kiln_view own = *view;
    if (from->axis == KILN_REPLICATED) return own;
    own.shape = kiln_part_shape(&view->shape, to, member);
    own.start[from->axis] += to->bounds[member] * view->step[to->axis] - from->bounds[member];
    return own;
}

/* Only the span that the view reaches is gathered. `view` is changed to suit. */
static kiln_tensor *gathered_span(making *m, kiln_tensor *x, kiln_view *view) {
    int axis = x->composite->partition.axis;
    int64_t low = view->start[axis], high = low;
    for (int i = 0; i < view->shape.rank; i++)
        if (view->step[i] && view->axis[i] == axis)
            *(view->step[i] < 0 ? &low : &high) += view->step[i] * (view->shape.dims[i] - 1);
    kiln_partition cut = x->composite->partition;
    for (int i = 0; i <= m->mesh->count; i++)
        cut.bounds[i] = kiln_clamp(cut.bounds[i] - low, 0, high + 1 - low);
    KILN_EACH_MEMBER(i, m->mesh)
    m->parts[i] =
        kiln_narrowed(part(x, i), axis, cut.bounds[i] + low - x->composite->partition.bounds[i],
                      cut.bounds[i + 1] - cut.bounds[i]);
    kiln_shape shape = x->shape;
    shape.dims[axis] = high + 1 - low;
    view->start[axis] -= low;
    return replicated(m, kiln_assemble(m->device, &shape, &cut, m->parts, kiln_repeats(x)));
}

static kiln_tensor *shard_view(const kiln_primitive *primitive) {
    kiln_tensor *x = primitive->sources[0];
    if (!kiln_shape_size(primitive->shape))
        return kiln_graph_constant(x->device, x->dtype, primitive->shape, 0);
    making m;
    begin(&m, x);
    kiln_view view = kiln_view_unpack(primitive->shape, primitive->attributes, x->shape.rank);
    uint32_t repeats = kiln_repeats_of_view(&view, kiln_repeats(x));
    if (!cut_of_view(m.mesh, &x->composite->partition, &view, &m.cut))
        x = gathered_span(&m, x, &view);
    KILN_EACH_MEMBER(i, m.mesh) {
        kiln_view own = x ? member_view(&x->composite->partition, &view, &m.cut, i) : view;
        m.parts[i] = kiln_graph_view(part(x, i), &own);
    }
    return finish(&m, &view.shape, repeats);
}

/* The cut survives if its axis starts one of the result's, and each bound falls between two
 * elements of that. */
static bool cut_of_reshape(const kiln_mesh *mesh, const kiln_shape *from, const kiln_shape *to,
                           kiln_partition *cut) {
    int64_t old_stride = kiln_stride_of(from, cut->axis), span = old_stride * from->dims[cut->axis];
    int axis = to->rank - 1;
    while (axis >= 0 && kiln_stride_of(to, axis) * to->dims[axis] != span) axis--;
    if (axis < 0 || !span) return false;
    int64_t stride = kiln_stride_of(to, axis);
    for (int i = 0; i <= mesh->count; i++) {
        if (cut->bounds[i] * old_stride % stride) return false;
        cut->bounds[i] = cut->bounds[i] * old_stride / stride;
    }
    cut->axis = axis;
    return true;
}

static kiln_tensor *shard_reshape(const kiln_primitive *primitive) {
    kiln_tensor *x = primitive->sources[0];
    const kiln_shape *shape = primitive->shape;
    if (!kiln_shape_size(shape)) return kiln_graph_constant(x->device, x->dtype, shape, 0);
    making m;
    begin(&m, x);
    uint32_t repeats = kiln_repeats_of_reshape(shape, &x->shape, kiln_repeats(x));
    if (m.cut.axis != KILN_REPLICATED && !cut_of_reshape(m.mesh, &x->shape, shape, &m.cut))
        x = replicated(&m, x);
    KILN_EACH_MEMBER(i, m.mesh) {
        kiln_shape own = kiln_part_shape(shape, &m.cut, i);
        m.parts[i] = kiln_graph_reshape(part(x, i), &own);
    }
    return finish(&m, shape, repeats);
}

/* Along the cut, the first and last members take the padding. */
static kiln_tensor *shard_pad(const kiln_primitive *primitive) {
    kiln_tensor *x = primitive->sources[0];
    const kiln_shape *shape = primitive->shape;
    const int64_t *fill = primitive->attributes, *before = fill + 1, *after = before + shape->rank;
    making m;
    begin(&m, x);
    int axis = m.cut.axis, last = m.mesh->count - 1;
    KILN_EACH_MEMBER(i, m.mesh) {
        int64_t own[2][KILN_MAX_RANK];
        for (int k = 0; k < shape->rank; k++) {
            own[0][k] = k == axis && i > 0 ? 0 : before[k];
            own[1][k] = k == axis && i < last ? 0 : after[k];
        }
        m.parts[i] = kiln_graph_pad(part(x, i), own[0], own[1], (kiln_bits)*fill);
    }
    for (int i = 0; i <= last && axis != KILN_REPLICATED; i++)
        m.cut.bounds[i + 1] += before[axis] + (i == last ? after[axis] : 0);
    return finish(&m, shape, 0);
}

static kiln_tensor *shard_concat(const kiln_primitive *primitive) {
    const kiln_shape *shape = primitive->shape;
    kiln_tensor *const *parts = primitive->sources;
    size_t count = primitive->operation.source_count;
    int axis = (int)*attributes_of(primitive);
    kiln_tensor **aligned = kiln_allocate(2 * count, sizeof *aligned);
    if (!aligned) return NULL;
    making m;
    begin(&m, heaviest(parts, count));
    if (m.cut.axis == axis) m.cut.axis = KILN_REPLICATED;
    for (size_t k = 0; k < count; k++) aligned[k] = kiln_reshard(parts[k], m.device, &m.cut);
    KILN_EACH_MEMBER(i, m.mesh) {
        for (size_t k = 0; k < count; k++) aligned[count + k] = part(aligned[k], i);
        m.parts[i] = kiln_graph_concat(aligned + count, count, axis);
    }
    free((void *)aligned);
    return finish(&m, shape, 0);
}

/* How a write through a view falls on the members. */
typedef struct writing {
    const kiln_view *view;
    kiln_partition of_value;
    bool is_fixed; /* the view does not move along the partition's axis */
} writing;

/* Gives the base and the value partitions in which each member can write by itself. */
static writing align_write(making *m, const kiln_view *view, kiln_tensor **base,
                           kiln_tensor **value) {
    writing w = {view,
                 .is_fixed = m->cut.axis != KILN_REPLICATED && is_fixed_along(view, m->cut.axis)};
    if (w.is_fixed || !cut_of_view(m->mesh, &m->cut, view, &w.of_value)) {
        w.of_value = kiln_replicated;
        if (!w.is_fixed) *base = replicated(m, *base);
    }
    *value = kiln_reshard(*value, m->device, &w.of_value);
    return w;
}

/* False if none of the elements is the member's. */
static bool view_for_member(const making *m, const writing *w, int member, kiln_view *own) {
    *own = w->is_fixed ? *w->view : member_view(&m->cut, w->view, &w->of_value, member);
    if (!w->is_fixed) return true;
    int64_t start = w->view->start[m->cut.axis];
    own->start[m->cut.axis] -= m->cut.bounds[member];
    return start >= m->cut.bounds[member] && start < m->cut.bounds[member + 1];
}

/* A write to an ordinary tensor stays on its device. */
static kiln_tensor *write_to_ordinary(const kiln_primitive *primitive) {
    kiln_tensor *sources[2 + KILN_MAX_RANK];
    kiln_primitive own = *primitive;
    own.sources = sources;
    kiln_scope scope = kiln_scope_open();
    for (size_t k = 0; k < own.operation.source_count; k++)
        sources[k] = kiln_graph_to(primitive->sources[k], own.operation.device);
    return kiln_scope_return(scope, kiln_graph_apply(&own));
}

static kiln_tensor *shard_update(const kiln_primitive *primitive) {
    kiln_tensor *base = primitive->sources[0], *value = primitive->sources[1];
    if (!base->composite) return write_to_ordinary(primitive);
    kiln_view view = kiln_view_unpack(&value->shape, primitive->attributes, base->shape.rank), own;
    making m;
    begin(&m, base);
    writing w = align_write(&m, &view, &base, &value);
    KILN_EACH_MEMBER(i, m.mesh) {
        m.parts[i] = view_for_member(&m, &w, i, &own)
                         ? kiln_graph_update(part(base, i), &own, part(value, i))
                         : kiln_graph_alias(part(base, i));
    }
    return finish(&m, primitive->shape, 0);
}

/* Whether each member can add its own writes to a share of the base, as for an embedding's
 * gradient. */
static bool adds_in_shares(const kiln_primitive *primitive) {
    const kiln_tensor *base = primitive->sources[0], *values = primitive->sources[1];
    return kiln_defers_sums && primitive->operation.op == KILN_OP_ADD &&
           kiln_dtype_is_float(base->dtype) && kiln_shard_axis(base) == KILN_REPLICATED &&
           kiln_shard_axis(values) == 0 &&
           (!kiln_is_partial(base) || base->device == values->device);
}

static kiln_tensor *scatter_in_shares(const kiln_primitive *primitive) {
    kiln_tensor *values = primitive->sources[1], *indices[KILN_MAX_RANK],
                *own_indices[KILN_MAX_RANK];
    kiln_scatter own = kiln_scatter_unpack(KILN_OP_ADD, primitive->attributes, &values->shape,
                                           primitive->shape->rank);
    making m;
    begin(&m, values);
    kiln_tensor *base = kiln_first_share(primitive->sources[0], m.device);
    for (int k = 0; k < own.index_count; k++)
        indices[k] = kiln_reshard(primitive->sources[2 + k], m.device, &m.cut);
    KILN_EACH_MEMBER(i, m.mesh) {
        own.view.shape = part(values, i)->shape;
        for (int k = 0; k < own.index_count; k++) own_indices[k] = part(indices[k], i);
        m.parts[i] = kiln_graph_scatter(&own, part(base, i), part(values, i), own_indices);
    }
    m.cut = kiln_replicated;
    return kiln_as_partial(finish(&m, primitive->shape, 0));
}

/* Along an indexed axis every member gets every write, and drops those that are out of its range.
 */
static kiln_tensor *shard_scatter(const kiln_primitive *primitive) {
    kiln_tensor *base = primitive->sources[0], *values = primitive->sources[1];
    if (!base->composite) return write_to_ordinary(primitive);
    const kiln_scatter whole = kiln_scatter_unpack(primitive->operation.op, primitive->attributes,
                                                   &values->shape, base->shape.rank);
    making m;
    begin(&m, base);
    writing w = align_write(&m, &whole.view, &base, &values);
    kiln_tensor *indices[KILN_MAX_RANK], *shifted[KILN_MAX_RANK];
    for (int k = 0; k < whole.index_count; k++)
        indices[k] = kiln_reshard(primitive->sources[2 + k], m.device, &kiln_replicated);
    KILN_EACH_MEMBER(i, m.mesh) {
        kiln_scatter own = whole;
        bool is_written = view_for_member(&m, &w, i, &own.view);
        for (int k = 0; k < own.index_count; k++) {
            shifted[k] = part(indices[k], i);
            if (own.axes[k] != m.cut.axis) continue;
            shifted[k] = kiln_map_int(KILN_OP_ADD, shifted[k], -m.cut.bounds[i]);
            own.view.start[m.cut.axis] = 0;
            is_written = true;
        }
        m.parts[i] = is_written ? kiln_graph_scatter(&own, part(base, i), part(values, i), shifted)
                                : kiln_graph_alias(part(base, i));
    }
    return finish(&m, primitive->shape, 0);
}

/* Members that each reduced a part of the axes combine their results. */
static kiln_tensor *finish_reduction(making *m, const kiln_primitive *primitive) {
    if (m->cut.axis == KILN_REPLICATED || !(*attributes_of(primitive) >> m->cut.axis & 1))
        return finish(m, primitive->shape, 0);
    if (kiln_defers_sums && primitive->operation.op == KILN_OP_ADD &&
        kiln_dtype_is_float(primitive->operation.dtype)) {
        m->cut = kiln_replicated;
        return kiln_as_partial(finish(m, primitive->shape, 0));
    }
    return kiln_scope_return(m->scope,
                             kiln_all_reduce(primitive->operation.op, m->device, m->parts));
}

static kiln_tensor *shard_reduce(const kiln_primitive *primitive) {
    kiln_tensor *x = primitive->sources[0];
    making m;
    begin(&m, x);
    KILN_EACH_MEMBER(i, m.mesh) {
        m.parts[i] = kiln_graph_reduce(primitive->operation.op, part(x, i),
                                       (uint32_t)*attributes_of(primitive));
    }
    return finish_reduction(&m, primitive);
}

static kiln_tensor *shard_contraction(const kiln_primitive *primitive) {
    const int64_t *attributes = primitive->attributes;
    making m;
    begin(&m, heaviest(primitive->sources, 2));
    kiln_tensor *a = kiln_reshard(primitive->sources[0], m.device, &m.cut);
    kiln_tensor *b = kiln_reshard(primitive->sources[1], m.device, &m.cut);
    KILN_EACH_MEMBER(i, m.mesh) {
        m.parts[i] = kiln_graph_contract(part(a, i), part(b, i), (uint32_t)attributes[0],
                                         primitive->operation.dtype, attributes[1]);
    }
    return finish_reduction(&m, primitive);
}

/* Members that hold whole heads or sentences work alone. */
static kiln_tensor *shard_attention(const kiln_primitive *primitive) {
    size_t count = primitive->operation.source_count;
    kiln_tensor *sources[] = {primitive->sources[0], primitive->sources[1],
                              count > 2 ? primitive->sources[2] : NULL};
    kiln_attention_options options = kiln_unpack_attention(primitive->attributes);
    making m;
    begin(&m, heaviest(sources, count));
    if (m.cut.axis >= primitive->shape->rank - 2)
        return kiln_scope_return(
            m.scope, kiln_decompose_attention(sources[0], sources[1], sources[2], options, NULL));
    for (size_t k = 0; k < count; k++)
        if (!(sources[k] = kiln_reshard(sources[k], m.device, &m.cut)))
            return kiln_scope_return(m.scope, NULL);
    KILN_EACH_MEMBER(i, m.mesh) {
        m.parts[i] = kiln_graph_attention(part(sources[0], i), part(sources[1], i),
                                          part(sources[2], i), options, NULL);
    }
    return finish(&m, primitive->shape, 0);
}

/* Attention's log-sum-exp. A part with no elements is a constant, and so is its result. */
static kiln_tensor *shard_result(const kiln_primitive *primitive) {
    making m;
    begin(&m, primitive->sources[0]);
    KILN_EACH_MEMBER(i, m.mesh) {
        kiln_shape shape = kiln_part_shape(primitive->shape, &m.cut, i);
        kiln_primitive own = {primitive->operation, &shape,
                              &primitive->sources[0]->composite->parts[i]};
        own.operation.device = m.mesh->members[i];
        m.parts[i] = kiln_graph_apply(&own);
    }
    return finish(&m, primitive->shape, 0);
}

static kiln_tensor *shard_scan(const kiln_primitive *primitive) {
    kiln_tensor *x = primitive->sources[0];
    kiln_op op = primitive->operation.op;
    int axis = (int)*attributes_of(primitive);
    making m;
    begin(&m, x);
    kiln_tensor *lines = m.cut.axis == axis ? replicated(&m, x) : x;
    KILN_EACH_MEMBER(i, m.mesh) m.parts[i] = kiln_graph_scan(op, part(lines, i), axis);
    return finish(&m, &x->shape, 0);
}

/* Members that hold whole lines along `axis` work alone. A second source is cut as the first is,
 * unless it `is_table`. */
static kiln_tensor *shard_lines(const kiln_primitive *primitive, int axis, bool is_table) {
    size_t count = primitive->operation.source_count;
    making m;
    begin(&m, heaviest(primitive->sources, count - is_table));
    if (m.cut.axis == axis) m.cut.axis = KILN_REPLICATED;
    kiln_tensor *sources[2] = {0};
    for (size_t k = 0; k < count; k++)
        sources[k] = kiln_reshard(primitive->sources[k], m.device,
                                  k && is_table ? &kiln_replicated : &m.cut);
    KILN_EACH_MEMBER(i, m.mesh) {
        kiln_shape shape = kiln_part_shape(primitive->shape, &m.cut, i);
        kiln_primitive own = {primitive->operation, &shape,
                              (kiln_tensor *[]){part(sources[0], i), part(sources[1], i)},
                              primitive->attributes};
        own.operation.device = m.mesh->members[i];
        m.parts[i] = kiln_graph_apply(&own);
    }
    return finish(&m, primitive->shape, 0);
}

static kiln_tensor *shard_sort(const kiln_primitive *primitive) {
    return shard_lines(primitive, primitive->shape->rank - 1, false);
}

static kiln_tensor *shard_fft(const kiln_primitive *primitive) {
    return shard_lines(primitive, (int)((const kiln_fft_node *)primitive->attributes)->axis, true);
}

static kiln_tensor *shard_pair_or_part(const kiln_primitive *primitive) {
    return shard_lines(primitive, KILN_REPLICATED, false);
}

static kiln_tensor *shard_gather(const kiln_primitive *primitive) {
    kiln_tensor *x = primitive->sources[0], *rows = primitive->sources[1];
    const kiln_shape *shape = primitive->shape;
    making m;
    bool keeps_table = kiln_shard_axis(x) > 0;
    begin(&m, keeps_table || !rows->composite ? x : rows);
    if (keeps_table) m.cut.axis += rows->shape.rank - 1;
    if (keeps_table || !rows->composite)
        rows = keeps_table ? kiln_reshard(rows, m.device, &kiln_replicated) : replicated(&m, rows);
    if (!keeps_table) x = kiln_reshard(x, m.device, &kiln_replicated);
    KILN_EACH_MEMBER(i, m.mesh) m.parts[i] = kiln_graph_gather(part(x, i), part(rows, i));
    return finish(&m, shape, 0);
}

static kiln_tensor *(*const rules[])(const kiln_primitive *) = {
    [KILN_NODE_CONSTANT] = shard_leaf,
    [KILN_NODE_IOTA] = shard_leaf,
    [KILN_NODE_RANDOM] = shard_leaf,
    [KILN_NODE_MAP] = shard_map,
    [KILN_NODE_VIEW] = shard_view,
    [KILN_NODE_RESHAPE] = shard_reshape,
    [KILN_NODE_PAD] = shard_pad,
    [KILN_NODE_CONCAT] = shard_concat,
    [KILN_NODE_UPDATE] = shard_update,
    [KILN_NODE_REDUCE] = shard_reduce,
    [KILN_NODE_SCAN] = shard_scan,
    [KILN_NODE_GATHER] = shard_gather,
    [KILN_NODE_SCATTER] = shard_scatter,
    [KILN_NODE_SORT] = shard_sort,
    [KILN_NODE_PAIR] = shard_pair_or_part,
    [KILN_NODE_PART] = shard_pair_or_part,
    [KILN_NODE_FFT] = shard_fft,
    [KILN_NODE_CONTRACTION] = shard_contraction,
    [KILN_NODE_ATTENTION] = shard_attention,
    [KILN_NODE_RESULT] = shard_result,
};

static kiln_tensor *apply(const kiln_primitive *primitive) {
    if (primitive->operation.kind == KILN_NODE_SCATTER && adds_in_shares(primitive))
        return scatter_in_shares(primitive);
    for (size_t k = 0; k < primitive->operation.source_count; k++)
        if (kiln_is_partial(primitive->sources[k]))
            return kiln_apply_to_partials(primitive, primitive->sources[k],
                                          rules[primitive->operation.kind]);
    return rules[primitive->operation.kind](primitive);
}

static kiln_tensor *move(kiln_tensor *x, kiln_device *device) {
    if (kiln_complete_sums(&x, 1) != KILN_OK) return NULL;
    return device->mesh ? kiln_shard_evenly(x, device, KILN_REPLICATED) : kiln_gathered(x, device);
}

/* The target keeps its device and its cut. */
static kiln_status rebind(kiln_tensor *target, kiln_tensor *value) {
    KILN_TRY(kiln_complete_sums(&value, 1));
    kiln_scope scope = kiln_scope_open();
    value = target->composite ? kiln_reshard(value, target->device, &target->composite->partition)
                              : kiln_graph_to(value, target->device);
    kiln_status status = value ? KILN_OK : kiln_earlier_failure();
    if (value && !target->composite) status = kiln_graph_rebind(target, value);
    if (value && target->composite) {
        target->composite->repeats = 0;
        KILN_EACH_MEMBER(i, target->device->mesh) {
            if (status == KILN_OK) status = kiln_graph_rebind(part(target, i), part(value, i));
        }
    }
    kiln_scope_close(scope);
    return status;
}

const kiln_delegate kiln_sharding = {apply, rebind, move};
