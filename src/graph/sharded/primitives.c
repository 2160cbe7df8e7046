/* Each primitive on a mesh: the same primitive on every part, if the cut allows that, and else
 * after the least movement that does. */
#include "graph/sharded/shards.h"

#include "graph/ops/compose.h"
#include "graph/structure.h"

#include <stdlib.h>

/* A result in the making. */
typedef struct making {
    kiln_scope scope;
    kiln_device *device;
    const kiln_mesh *mesh;
    kiln_cut cut;
    kiln_tensor *parts[KILN_MAX_SHARDS];
} making;

static void begin(making *m, const kiln_tensor *like) {
    m->scope = kiln_scope_open();
    m->device = like->device;
    m->mesh = like->device->mesh;
    m->cut = like->shards->cut;
}

static kiln_tensor *finish(making *m, const kiln_shape *shape, uint32_t repeats) {
    return kiln_scope_return(m->scope, kiln_assemble(m->device, shape, &m->cut, m->parts, repeats));
}

static kiln_tensor *part(const kiln_tensor *x, int member) {
    return x ? x->shards->parts[member] : NULL;
}

static kiln_tensor *replicated(making *m, kiln_tensor *x) {
    m->cut.axis = KILN_REPLICATED;
    return kiln_recut(x, m->device, &kiln_replicated);
}

/* The operand that would cost most to move, whose cut the others take. Any that is cut beats all
 * that are not, since those can be sliced where they are. */
static const kiln_tensor *heaviest(kiln_tensor *const *operands, size_t count) {
    const kiln_tensor *best = NULL;
    int64_t most = -1;
    for (size_t k = 0; k < count; k++) {
        const kiln_tensor *x = operands[k];
        if (!x->shards) continue;
        int64_t weight = kiln_shard_axis(x) == KILN_REPLICATED
                             ? 0
                             : 1 + kiln_size_along(&x->shape, ~x->shards->repeats);
        if (weight > most) best = x, most = weight;
    }
    return best;
}

kiln_tensor *kiln_sharded_alias(kiln_tensor *x) {
    making m;
    begin(&m, x);
    KILN_EACH_MEMBER(i, m.mesh) m.parts[i] = kiln_tensor_wrap(kiln_tensor_node(part(x, i)));
    return finish(&m, &x->shape, kiln_repeats(x));
}

kiln_tensor *kiln_sharded_map(kiln_op op, kiln_dtype dtype, kiln_tensor *const *operands) {
    int arity = kiln_ops[op].arity;
    making m;
    begin(&m, heaviest(operands, (size_t)arity));
    kiln_tensor *aligned[3] = {0};
    uint32_t repeats = UINT32_MAX;
    for (int k = 0; k < arity; k++) {
        aligned[k] = kiln_recut(operands[k], m.device, &m.cut);
        /* What is known of an ordinary tensor may differ between ranks. */
        repeats &= operands[k]->shards ? kiln_repeats(operands[k]) : 0;
    }
    KILN_EACH_MEMBER(i, m.mesh)
    m.parts[i] = kiln_graph_map(
        op, dtype,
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
static bool cut_of_view(const kiln_mesh *mesh, const kiln_cut *from, const kiln_view *view,
                        kiln_cut *to) {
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

static kiln_view member_view(const kiln_cut *from, const kiln_view *view, const kiln_cut *to,
                             int member) {
    kiln_view own = *view;
    if (from->axis == KILN_REPLICATED) return own;
    own.shape = kiln_part_shape(&view->shape, to, member);
    own.start[from->axis] += to->bounds[member] * view->step[to->axis] - from->bounds[member];
    return own;
}

/* Only the span that the view reaches is gathered. `view` is changed to suit. */
static kiln_tensor *gathered_span(making *m, kiln_tensor *x, kiln_view *view) {
    int axis = x->shards->cut.axis;
    int64_t low = view->start[axis], high = low;
    for (int i = 0; i < view->shape.rank; i++)
        if (view->step[i] && view->axis[i] == axis)
            *(view->step[i] < 0 ? &low : &high) += view->step[i] * (view->shape.dims[i] - 1);
    kiln_cut cut = x->shards->cut;
    for (int i = 0; i <= m->mesh->count; i++)
        cut.bounds[i] = kiln_clamp(cut.bounds[i] - low, 0, high + 1 - low);
    KILN_EACH_MEMBER(i, m->mesh)
    m->parts[i] = kiln_narrowed(part(x, i), axis, cut.bounds[i] + low - x->shards->cut.bounds[i],
                                cut.bounds[i + 1] - cut.bounds[i]);
    kiln_shape shape = x->shape;
    shape.dims[axis] = high + 1 - low;
    view->start[axis] -= low;
    return replicated(m, kiln_assemble(m->device, &shape, &cut, m->parts, kiln_repeats(x)));
}

kiln_tensor *kiln_sharded_view(kiln_tensor *x, const kiln_view *whole_view) {
    if (!kiln_shape_size(&whole_view->shape))
        return kiln_graph_constant(x->device, x->dtype, &whole_view->shape, 0);
    making m;
    begin(&m, x);
    kiln_view view = *whole_view;
    uint32_t repeats = kiln_repeats_of_view(&view, kiln_repeats(x));
    if (!cut_of_view(m.mesh, &x->shards->cut, &view, &m.cut)) x = gathered_span(&m, x, &view);
    KILN_EACH_MEMBER(i, m.mesh) {
        kiln_view own = x ? member_view(&x->shards->cut, &view, &m.cut, i) : view;
        m.parts[i] = kiln_graph_view(part(x, i), &own);
    }
    return finish(&m, &view.shape, repeats);
}

/* The cut survives if its axis starts one of the result's, and each bound falls between two
 * elements of that. */
static bool cut_of_reshape(const kiln_mesh *mesh, const kiln_shape *from, const kiln_shape *to,
                           kiln_cut *cut) {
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

kiln_tensor *kiln_sharded_reshape(kiln_tensor *x, const kiln_shape *shape) {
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
kiln_tensor *kiln_sharded_pad(kiln_tensor *x, const kiln_shape *shape, const int64_t *before,
                              const int64_t *after, kiln_bits fill) {
    if (kiln_shape_check("pad", shape) != KILN_OK) return NULL;
    making m;
    begin(&m, x);
    int axis = m.cut.axis, last = m.mesh->count - 1;
    KILN_EACH_MEMBER(i, m.mesh) {
        int64_t own[2][KILN_MAX_RANK];
        for (int k = 0; k < shape->rank; k++) {
            own[0][k] = k == axis && i > 0 ? 0 : before[k];
            own[1][k] = k == axis && i < last ? 0 : after[k];
        }
        m.parts[i] = kiln_graph_pad(part(x, i), own[0], own[1], fill);
    }
    for (int i = 0; i <= last && axis != KILN_REPLICATED; i++)
        m.cut.bounds[i + 1] += before[axis] + (i == last ? after[axis] : 0);
    return finish(&m, shape, 0);
}

kiln_tensor *kiln_sharded_concat(kiln_tensor *const *parts, size_t count, int axis,
                                 const kiln_shape *shape) {
    kiln_tensor **aligned = kiln_shape_check("concat", shape) == KILN_OK
                                ? kiln_allocate(2 * count, sizeof *aligned)
                                : NULL;
    if (!aligned) return NULL;
    making m;
    begin(&m, heaviest(parts, count));
    if (m.cut.axis == axis) m.cut.axis = KILN_REPLICATED;
    for (size_t k = 0; k < count; k++) aligned[k] = kiln_recut(parts[k], m.device, &m.cut);
    KILN_EACH_MEMBER(i, m.mesh) {
        for (size_t k = 0; k < count; k++) aligned[count + k] = part(aligned[k], i);
        m.parts[i] = kiln_graph_concat(aligned + count, count, axis);
    }
    free((void *)aligned);
    return finish(&m, shape, 0);
}

kiln_tensor *kiln_sharded_update(kiln_tensor *base, const kiln_view *view, kiln_tensor *value) {
    if (!base->shards) {
        kiln_scope scope = kiln_scope_open();
        return kiln_scope_return(scope,
                                 kiln_graph_update(base, view, kiln_to(value, base->device)));
    }
    making m;
    begin(&m, base);
    kiln_shape shape = base->shape;
    kiln_cut of_value;
    /* Then one member holds all that is written. */
    bool is_fixed = m.cut.axis != KILN_REPLICATED && is_fixed_along(view, m.cut.axis);
    if (is_fixed || !cut_of_view(m.mesh, &m.cut, view, &of_value)) {
        of_value = kiln_replicated;
        if (!is_fixed) base = replicated(&m, base);
    }
    value = kiln_recut(value, m.device, &of_value);
    KILN_EACH_MEMBER(i, m.mesh) {
        kiln_view own = is_fixed ? *view : member_view(&m.cut, view, &of_value, i);
        if (is_fixed) own.start[m.cut.axis] -= m.cut.bounds[i];
        bool is_elsewhere = is_fixed && (own.start[m.cut.axis] < 0 ||
                                         view->start[m.cut.axis] >= m.cut.bounds[i + 1]);
        m.parts[i] = is_elsewhere ? kiln_copy(part(base, i))
                                  : kiln_graph_update(part(base, i), &own, part(value, i));
    }
    return finish(&m, &shape, 0);
}

kiln_tensor *kiln_sharded_reduce(kiln_op op, kiln_tensor *x, uint32_t axes,
                                 kiln_precision precision, const kiln_shape *shape) {
    making m;
    begin(&m, x);
    KILN_EACH_MEMBER(i, m.mesh) m.parts[i] = kiln_graph_reduce(op, part(x, i), axes, precision);
    if (m.cut.axis == KILN_REPLICATED || !(axes >> m.cut.axis & 1)) return finish(&m, shape, 0);
    return kiln_scope_return(m.scope, kiln_all_reduce(op, m.device, m.parts));
}

kiln_tensor *kiln_sharded_scan(kiln_op op, kiln_tensor *x, int axis) {
    making m;
    begin(&m, x);
    kiln_tensor *lines = m.cut.axis == axis ? replicated(&m, x) : x;
    KILN_EACH_MEMBER(i, m.mesh) m.parts[i] = kiln_graph_scan(op, part(lines, i), axis);
    return finish(&m, &x->shape, 0);
}

kiln_tensor *kiln_sharded_gather(kiln_tensor *x, kiln_tensor *rows, const kiln_shape *shape) {
    if (kiln_shape_check("tensor", shape) != KILN_OK) return NULL;
    making m;
    bool keeps_table = kiln_shard_axis(x) > 0;
    begin(&m, keeps_table || !rows->shards ? x : rows);
    if (keeps_table) m.cut.axis += rows->shape.rank - 1;
    if (keeps_table || !rows->shards)
        rows = keeps_table ? kiln_recut(rows, m.device, &kiln_replicated) : replicated(&m, rows);
    if (!keeps_table) x = kiln_recut(x, m.device, &kiln_replicated);
    KILN_EACH_MEMBER(i, m.mesh) m.parts[i] = kiln_graph_gather(part(x, i), part(rows, i));
    return finish(&m, shape, 0);
}

kiln_tensor *kiln_sharded_last_writer(kiln_tensor *rows, int64_t length) {
    making m;
    begin(&m, rows);
    rows = replicated(&m, rows);
    KILN_EACH_MEMBER(i, m.mesh) m.parts[i] = kiln_graph_last_writer(part(rows, i), length);
    return finish(&m, &KILN_SHAPE(length), 0);
}

/* The target keeps its device and its cut. */
kiln_status kiln_sharded_rebind(kiln_tensor *target, kiln_tensor *value) {
    kiln_scope scope = kiln_scope_open();
    value = target->shards ? kiln_recut(value, target->device, &target->shards->cut)
                           : kiln_to(value, target->device);
    kiln_status status = value ? KILN_OK : kiln_earlier_failure();
    if (value && !target->shards) status = kiln_graph_rebind(target, value);
    if (value && target->shards) {
        target->shards->repeats = 0;
        KILN_EACH_MEMBER(i, target->device->mesh) {
            if (status == KILN_OK) status = kiln_graph_rebind(part(target, i), part(value, i));
        }
    }
    kiln_scope_close(scope);
    return status;
}
