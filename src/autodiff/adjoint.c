/* Summing the shares of a cotangent. The cotangents of slices are joined, not padded and added, and
 * that of an expansion is never formed. */
#include "autodiff/adjoint.h"

#include "graph/structure.h"
#include "sharding/shards.h"

#include <stdlib.h>
#include <string.h>

kiln_tensor *kiln_placed_like(kiln_tensor *x, kiln_tensor *like) {
    if (kiln_complete_sums(&x, 1) != KILN_OK) return NULL;
    if (!x || !like->composite)
        return x && x->device != like->device ? kiln_graph_to(x, like->device) : x;
    if (x->device == like->device &&
        kiln_same_partition(x->composite->count, &x->composite->partition,
                            &like->composite->partition))
        return x;
    kiln_tensor *placed = kiln_graph_alias(like);
    return kiln_graph_rebind(placed, x) == KILN_OK ? placed : NULL;
}

/* The cotangent of a weight that a mesh has used stays there, until it reaches an input. */
static kiln_tensor *beside(kiln_tensor *share, const kiln_tensor *value) {
    share = kiln_cast(share, value->dtype);
    if (!share || share->device == value->device || (share->composite && !value->composite))
        return share;
    return kiln_graph_to(share, value->device);
}

kiln_status kiln_accumulate(kiln_adjoint *x, kiln_tensor *share) {
    share = beside(kiln_reshaped(share, &x->value->shape), x->value);
    x->cotangent = x->cotangent ? kiln_plus(x->cotangent, share) : share;
    return x->cotangent ? KILN_OK : kiln_earlier_failure();
}

static kiln_status accumulate_piece(kiln_adjoint *x, kiln_piece piece) {
    if (!piece.tensor) return kiln_earlier_failure();
    if (kiln_shape_equal(&piece.tensor->shape, &x->value->shape))
        return kiln_accumulate(x, piece.tensor);
    if (!kiln_tensor_size(piece.tensor)) return KILN_OK;
    if (!(piece.tensor = beside(piece.tensor, x->value))) return kiln_earlier_failure();
    if (!KILN_RESERVE(x->pieces, x->piece_capacity, x->piece_count + 1)) return KILN_E_NOMEM;
    x->pieces[x->piece_count++] = piece;
    return KILN_OK;
}

/* The one axis along which the piece is shorter than the whole, or -1. */
static int slice_axis(const kiln_piece *piece, const kiln_shape *whole) {
    int axis = -1;
    for (int i = 0; i < whole->rank; i++) {
        if (piece->tensor->shape.dims[i] == whole->dims[i]) continue;
        if (axis >= 0) return -1;
        axis = i;
    }
    return axis;
}

static int compare_origins(const void *a, const void *b) {
    const int64_t *first = ((const kiln_piece *)a)->origin,
                  *second = ((const kiln_piece *)b)->origin;
    for (int i = 0; i < KILN_MAX_RANK; i++)
        if (first[i] != second[i]) return first[i] < second[i] ? -1 : 1;
    return 0;
}

/* Joins the first piece and the slices that follow it without overlapping. The others are left. */
static kiln_status join_pieces(kiln_adjoint *x, kiln_tensor **parts) {
    const kiln_shape *whole = &x->value->shape;
    kiln_piece first = x->pieces[0];
    int axis = slice_axis(&first, whole);
    size_t count = 1, left = 0;
    parts[0] = first.tensor;
    int64_t end = axis < 0 ? 0 : first.origin[axis] + first.tensor->shape.dims[axis];
    for (const kiln_piece *next = x->pieces + 1; next < x->pieces + x->piece_count; next++) {
        if (axis < 0 || slice_axis(next, whole) != axis || next->origin[axis] < end) {
            x->pieces[left++] = *next;
            continue;
        }
        int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0};
        before[axis] = next->origin[axis] - end;
        parts[count++] = kiln_padded(next->tensor, before, after, 0);
        end = next->origin[axis] + next->tensor->shape.dims[axis];
    }
    x->piece_count = left;
    kiln_tensor *joined = count > 1 ? kiln_graph_concat(parts, count, axis) : parts[0];
    return kiln_accumulate(x, kiln_embedded(joined, first.origin, whole));
}

kiln_status kiln_take_cotangent(kiln_adjoint *x, kiln_tensor **sum) {
    kiln_status status = KILN_OK;
    if (x->piece_count) {
        qsort(x->pieces, x->piece_count, sizeof *x->pieces, compare_origins);
        kiln_tensor **parts = kiln_allocate(x->piece_count, sizeof(kiln_tensor *));
        status = parts ? KILN_OK : KILN_E_NOMEM;
        while (status == KILN_OK && x->piece_count) status = join_pieces(x, parts);
        free((void *)parts);
    }
    *sum = x->cotangent;
    x->cotangent = NULL;
    return status;
}

kiln_adjoint *kiln_adjoint_below(const kiln_adjoint *x) {
    int kind = x->entry->kind;
    bool moves = kind == KILN_NODE_VIEW || kind == KILN_NODE_RESHAPE ||
                 (kind == KILN_NODE_MAP && x->entry->op == KILN_OP_CAST);
    return moves ? x->inputs[0] : NULL;
}

bool kiln_is_expansion(const kiln_adjoint *x) {
    enum { DEEPEST = 16 };
    for (int depth = 0; depth < DEEPEST && kiln_adjoint_below(x);
         depth++, x = kiln_adjoint_below(x))
        if (kiln_tensor_size(x->value) > kiln_tensor_size(x->sources[0])) return true;
    return false;
}

kiln_tensor *kiln_applied_again(const kiln_adjoint *y, kiln_tensor *const *sources) {
    const kiln_entry *entry = y->entry;
    kiln_operation operation = {entry->kind,
                                entry->op,
                                y->value->dtype,
                                .device = y->value->device,
                                .source_count = entry->source_count,
                                .attribute_count = entry->attribute_bytes / sizeof(int64_t)};
    return kiln_graph_apply(
        &(kiln_primitive){operation, &y->value->shape, sources, entry->attributes});
}

static void through_view(kiln_view *view, const kiln_view *inner) {
    int64_t start[KILN_MAX_RANK];
    memcpy(start, inner->start, sizeof start);
    for (int i = 0; i < inner->shape.rank; i++)
        start[inner->axis[i]] += inner->step[i] * view->start[i];
    memcpy(view->start, start, sizeof start);
    for (int i = 0; i < view->shape.rank; i++) {
        if (!view->step[i]) continue;
        view->step[i] *= inner->step[view->axis[i]];
        view->axis[i] = inner->axis[view->axis[i]];
    }
}

/* Axis i keeps its first `inner` elements, and a new last axis counts runs of those. */
static void split_axis(kiln_view *view, int i, int64_t inner) {
    kiln_view_add_axis(view, view->shape.dims[i] / inner, view->axis[i], view->step[i] * inner);
    view->shape.dims[i] = inner;
}

static bool stays_within(const kiln_view *view, const kiln_shape *source) {
    for (int axis = 0; axis < source->rank; axis++) {
        int64_t low = view->start[axis], high = low;
        for (int i = 0; i < view->shape.rank; i++)
            if (view->axis[i] == axis)
                *(view->step[i] < 0 ? &low : &high) += view->step[i] * (view->shape.dims[i] - 1);
        if (low < 0 || high >= source->dims[axis]) return false;
    }
    return true;
}

/* Makes the view one of the same elements in `source`. An axis that crosses several of that, as the
 * rows of an im2col matrix do, is split. False if no view can do it. */
static bool through_reshape(kiln_transposition *t, const kiln_shape *own,
                            const kiln_shape *source) {
    kiln_view *view = &t->view;
    int64_t offset = 0;
    for (int axis = 0; axis < own->rank; axis++)
        offset += view->start[axis] * kiln_stride_of(own, axis);
    for (int axis = 0; axis < source->rank; axis++)
        view->start[axis] = offset / kiln_stride_of(source, axis) % source->dims[axis];
    for (int i = 0; i < view->shape.rank; i++)
        view->step[i] *= view->shape.dims[i] > 1 ? kiln_stride_of(own, view->axis[i]) : 0;
    for (int i = 0; i < view->shape.rank; i++) {
        int64_t step = llabs(view->step[i]);
        int axis = 0;
        while (step && kiln_stride_of(source, axis) > step) axis++;
        view->axis[i] = axis;
        if (!step) continue;
        int64_t stride = kiln_stride_of(source, axis), inner = source->dims[axis] * stride / step;
        if (step % stride) return false;
        if (step * (view->shape.dims[i] - 1) >= source->dims[axis] * stride) {
            if (inner < 2 || view->shape.dims[i] % inner || view->shape.rank == KILN_MAX_RANK)
                return false;
            split_axis(view, i, inner);
            for (int f = 0; f < t->factor_count; f++) split_axis(&t->views[f], i, inner);
        }
        view->step[i] /= stride;
    }
    return stays_within(view, source);
}

static bool step_down(const kiln_adjoint *x, kiln_transposition *t) {
    const kiln_shape *own = &x->value->shape, *source = &x->sources[0]->shape;
    if (x->entry->kind == KILN_NODE_VIEW) {
        kiln_view inner = kiln_view_unpack(own, x->entry->attributes, source->rank);
        through_view(&t->view, &inner);
    }
    if (x->entry->kind != KILN_NODE_RESHAPE) return true;
    kiln_transposition reshaped = *t;
    if (!through_reshape(&reshaped, own, source)) return false;
    *t = reshaped;
    return true;
}

kiln_status kiln_accumulate_viewed(kiln_adjoint *x, kiln_transposition *t) {
    if (!kiln_shape_size(&t->view.shape)) return KILN_OK;
    while (kiln_is_expansion(x) && step_down(x, t)) x = kiln_adjoint_below(x);
    if (x->entry->kind == KILN_NODE_PAD && x->inputs[0]) { /* the border's share is not computed */
        for (int axis = 0; axis < x->value->shape.rank; axis++)
            t->view.start[axis] -= kiln_integers_of(x)[1 + axis];
        x = x->inputs[0];
    }
    t->target = x->value->shape;
    t->dtype = x->value->dtype;
    kiln_piece piece = {0};
    piece.tensor = kiln_transpose_view(t, piece.origin);
    return accumulate_piece(x, piece);
}

/* Values that are equal by chance, as those of an input of ones are, have different derivatives. So
 * the shape of a traced factor's graph counts only where the tape agrees. */
void kiln_add_factor(kiln_transposition *t, kiln_tensor *factor) {
    kiln_view *view = &t->views[t->factor_count];
    t->factors[t->factor_count++] = factor;
    if (!factor) return;
    const kiln_entry *entry = kiln_entry_of(factor);
    kiln_view_whole(view, &factor->shape);
    if (!entry || entry->kind == KILN_NODE_VIEW)
        t->factors[t->factor_count - 1] = kiln_below_view(factor, view);
    uint32_t repeats = entry ? 0 : kiln_repeats(factor);
    for (int i = 0; i < view->shape.rank; i++)
        if (repeats >> i & 1) view->step[i] = 0;
}
