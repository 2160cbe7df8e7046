/* Axes of the view that repeat are summed, and those that nest, as groups and channels do, are
 * reshaped. Two that overlap are a sliding window, whose transpose is a convolution:
 *
 * Position i and tap k reach i * stride + k * dilation. Write that as cell * stride + phase. The
 * taps that reach one phase are `stride` apart, so each phase is an ordinary convolution from
 * positions to cells, and the phases are interleaved afterwards. */
#include "ops/view_transpose.h"

#include <stdlib.h>
#include <string.h>

enum { SUMMED = KILN_MAX_RANK, MOST_FACTORS = KILN_MOST_FACTORS + 1 };

/* An axis of the view, and how the target and each factor move along it. */
typedef struct axis {
    int64_t size, step;
    int target; /* or SUMMED */
    int along[MOST_FACTORS];
    int64_t steps[MOST_FACTORS];
    int64_t before, after; /* the zeros that the factors need around it */
} axis;

/* Neighbouring phases that can share a contraction. In round r, phase p of a cell takes the tap
 * `tap + p - r * stride` at the position `position + cell + r * dilation`. */
typedef struct run {
    int64_t phases, rounds, position, tap;
} run;

/* Lengths are in `unit`s of the target, so that the stride and the dilation are coprime. */
typedef struct window {
    axis *position, *tap;
    int64_t unit, stride, dilation;
    int64_t inverse;       /* of the dilation, modulo the stride */
    int64_t first, length; /* of the part that is computed */
    int64_t cells;
    bool has_one_run;
    run run; /* in hand */
} window;

typedef struct transposer {
    const kiln_transposition *given;
    axis axes[KILN_MAX_RANK]; /* by their axis of the target, the outermost first */
    window windows[KILN_MAX_RANK / 2];
    int axis_count, window_count;
    int64_t start[KILN_MAX_RANK];
    kiln_tensor *factors[MOST_FACTORS];
    int64_t factor_starts[MOST_FACTORS][KILN_MAX_RANK];
    int factor_count;
} transposer;

static int compare_axes(const axis *a, const axis *b) {
    return a->target != b->target ? a->target - b->target
                                  : (a->step < b->step) - (a->step > b->step);
}

static void reverse(transposer *self, axis *own) {
    self->start[own->target] += own->step * (own->size - 1);
    own->step = -own->step;
    for (int f = 0; f < self->factor_count; f++) {
        self->factor_starts[f][own->along[f]] += own->steps[f] * (own->size - 1);
        own->steps[f] = -own->steps[f];
    }
}

static void list_axes(transposer *self) {
    const kiln_view *view = &self->given->view;
    memcpy(self->start, view->start, sizeof self->start);
    for (int f = 0; f < self->factor_count; f++) {
        self->factors[f] = self->given->factors[f];
        memcpy(self->factor_starts[f], self->given->views[f].start, sizeof self->start);
    }
    for (int i = 0; i < view->shape.rank; i++) {
        if (view->shape.dims[i] == 1) continue;
        axis own = {view->shape.dims[i], view->step[i], view->step[i] ? view->axis[i] : SUMMED};
        for (int f = 0; f < self->factor_count; f++) {
            own.steps[f] = self->given->views[f].step[i];
            own.along[f] = own.steps[f] ? self->given->views[f].axis[i] : 0;
        }
        if (own.step < 0) reverse(self, &own);
        int at = self->axis_count++;
        for (; at > 0 && compare_axes(&self->axes[at - 1], &own) > 0; at--)
            self->axes[at] = self->axes[at - 1];
        self->axes[at] = own;
    }
}

static int64_t modulo(int64_t a, int64_t b) { return a - kiln_divide_down(a, b) * b; }

static run run_of_phase(const window *w, int64_t phase) {
    int64_t reached = w->first + phase;
    int64_t tap = (int64_t)((__int128)modulo(reached, w->stride) * w->inverse % w->stride);
    int64_t rounds = kiln_divide_up(w->tap->size - tap, w->stride);
    if (rounds <= 0) return (run){1};
    tap += (rounds - 1) * w->stride;
    return (run){1, rounds, (reached - tap * w->dilation) / w->stride, tap};
}

/* The run that starts at this phase. */
static run run_from(const window *w, int64_t phase) {
    if (w->has_one_run) {
        int64_t position = kiln_divide_up(w->first - (w->tap->size - 1), w->stride);
        return (run){w->stride, kiln_divide_up(w->first, w->stride) - position + 1, position,
                     w->first - position * w->stride};
    }
    run found = run_of_phase(w, phase);
    for (; phase + found.phases < w->stride; found.phases++) {
        run next = run_of_phase(w, phase + found.phases);
        if (next.rounds != found.rounds || next.position != found.position ||
            (found.rounds && next.tap != found.tap + found.phases))
            break;
    }
    return found;
}

static void reach(axis *own, int64_t low, int64_t high) {
    own->before = kiln_most(own->before, -low);
    own->after = kiln_most(own->after, high - (own->size - 1));
}

static bool multiplies(const kiln_transposition *given) {
    return given->factor_count == 2 && !given->combine;
}

/* Two phases that share a product are cropped afterwards, unless they start with a cell. That copy
 * costs more than a product for each, if those have enough columns. */
static bool keeps_phases_apart(const transposer *self, const window *w) {
    enum { ENOUGH_COLUMNS = 64 };
    int64_t columns = 1;
    for (const axis *own = self->axes; own < self->axes + self->axis_count; own++)
        if (own->target != SUMMED && own->target != w->tap->target && !own->steps[0])
            columns = kiln_most(columns, own->size);
    return w->stride == 2 && w->first % 2 && columns >= ENOUGH_COLUMNS;
}

/* A sum masks the taps that a phase lacks, which a product would pay for in full. */
static void plan_window(transposer *self, window *w, bool is_alone) {
    w->unit = kiln_gcd(w->position->step, w->tap->step);
    w->stride = w->position->step / w->unit;
    w->dilation = w->tap->step / w->unit;
    int64_t start = self->start[w->tap->target],
            end = (w->position->size - 1) * w->stride + (w->tap->size - 1) * w->dilation + 1;
    if (is_alone) {
        w->first = kiln_clamp(kiln_divide_up(-start, w->unit), 0, end - 1);
        end = kiln_clamp(kiln_divide_up(self->given->target.dims[w->tap->target] - start, w->unit),
                         w->first + 1, end);
    }
    bool is_product = multiplies(self->given);
    w->has_one_run =
        w->dilation == 1 &&
        (!is_product || (w->tap->size % w->stride == 0 && !keeps_phases_apart(self, w)));
    if (w->has_one_run && is_product) w->first -= w->first % w->stride;
    w->length = end - w->first;
    w->cells = kiln_divide_up(w->length, w->stride);
    for (int64_t rest = 0; rest != 1 % w->stride; w->inverse++)
        rest = (rest + w->dilation) % w->stride;
    for (int64_t phase = 0; phase < w->stride; phase += w->run.phases) {
        run own = w->run = run_from(w, phase);
        if (!own.rounds) continue;
        reach(w->position, own.position,
              own.position + w->cells - 1 + (own.rounds - 1) * w->dilation);
        reach(w->tap, own.tap - (own.rounds - 1) * w->stride, own.tap + own.phases - 1);
    }
}

static bool shares_target(const transposer *self, int a, int b) {
    return a >= 0 && b < self->axis_count && self->axes[a].target == self->axes[b].target;
}

/* The taps are the shorter axis. Of two that are alike, they are that along which the first factor
 * repeats, as a convolution's result does. */
static bool has_inner_taps(const axis *outer, const axis *inner) {
    enum { ALIKE = 4 };
    bool are_alike = inner->size / ALIKE <= outer->size && outer->size / ALIKE <= inner->size;
    return are_alike && !inner->steps[0] != !outer->steps[0] ? !inner->steps[0]
                                                             : inner->size <= outer->size;
}

static void find_windows(transposer *self) {
    for (int i = self->axis_count - 1; i > 0; i--) {
        axis *inner = &self->axes[i], *outer = inner - 1;
        if (inner->target == SUMMED || !shares_target(self, i - 1, i) ||
            outer->step >= inner->step * inner->size)
            continue;
        bool is_tap = has_inner_taps(outer, inner);
        window *w = &self->windows[self->window_count++];
        *w = (window){is_tap ? outer : inner, is_tap ? inner : outer};
        plan_window(self, w, !shares_target(self, i - 2, i) && !shares_target(self, i, i + 1));
        i--;
    }
}

static bool needs_zeros(const axis *own) { return own->before || own->after; }

static bool repeats_everywhere(const transposer *self, const axis *own) {
    for (int f = 0; f < self->factor_count; f++)
        if (own->steps[f]) return false;
    return true;
}

/* Whether the axis is one of the factor's own, whole. */
static bool is_whole_axis(const transposer *self, int f, const axis *own) {
    for (const axis *other = self->axes; other < self->axes + self->axis_count; other++)
        if (other != own && other->steps[f] && other->along[f] == own->along[f]) return false;
    return own->steps[f] == 1 && kiln_shape_of(self->factors[f])->dims[own->along[f]] == own->size;
}

/* Replaces the factor with its view, so that each axis that it moves along is one of its own. So is
 * `also`, unless that is NULL. */
static kiln_status apply_view(transposer *self, int f, const axis *also) {
    kiln_view view = {0};
    memcpy(view.start, self->factor_starts[f], sizeof view.start);
    memset(self->factor_starts[f], 0, sizeof view.start);
    for (axis *own = self->axes; own < self->axes + self->axis_count; own++) {
        if (!own->steps[f] && own != also) continue;
        kiln_view_add_axis(&view, own->size, own->along[f], own->steps[f]);
        own->along[f] = view.shape.rank - 1;
        own->steps[f] = 1;
    }
    return (self->factors[f] = kiln_viewed(self->factors[f], &view)) ? KILN_OK
                                                                     : kiln_earlier_failure();
}

/* Some factor has to move along an axis to be padded there. Taps get a factor of ones for that. */
static kiln_status find_carriers(transposer *self) {
    int ones = self->factor_count;
    for (const window *w = self->windows; w < self->windows + self->window_count; w++) {
        if (needs_zeros(w->position) && repeats_everywhere(self, w->position))
            KILN_TRY(apply_view(self, 0, w->position));
        if (!needs_zeros(w->tap) || !repeats_everywhere(self, w->tap)) continue;
        if (self->factor_count == ones)
            self->factors[self->factor_count++] = kiln_graph_constant(
                kiln_tensor_device(self->factors[0]), KILN_BOOL, &KILN_SCALAR_SHAPE, true);
        KILN_TRY(apply_view(self, ones, w->tap));
    }
    return KILN_OK;
}

static bool moves_along_both(const window *w, int f) {
    return w->position->steps[f] && w->tap->steps[f];
}

/* A round moves along the positions and the taps at once, which a view can do only if they are one
 * axis of the tensor. They are neighbours, after apply_view(). */
static kiln_status merge_axes(transposer *self, int f, const window *w) {
    axis *outer = w->position < w->tap ? w->position : w->tap;
    int at = outer->along[f];
    int64_t *start = self->factor_starts[f];
    kiln_shape shape = *kiln_shape_of(self->factors[f]);
    outer->steps[f] = shape.dims[at + 1];
    start[at] = start[at] * shape.dims[at + 1] + start[at + 1];
    shape.dims[at] *= shape.dims[at + 1];
    shape.rank--;
    for (int i = at + 1; i < shape.rank; i++)
        shape.dims[i] = shape.dims[i + 1], start[i] = start[i + 1];
    for (axis *own = outer + 1; own < self->axes + self->axis_count; own++)
        own->along[f] -= own->steps[f] != 0;
    return (self->factors[f] = kiln_reshaped(self->factors[f], &shape)) ? KILN_OK
                                                                        : kiln_earlier_failure();
}

static kiln_status prepare_factor(transposer *self, int f) {
    const axis *end = self->axes + self->axis_count;
    bool needs_own_axes = false;
    for (const axis *own = self->axes; own < end; own++)
        needs_own_axes |= needs_zeros(own) && own->steps[f] && !is_whole_axis(self, f, own);
    for (int i = 0; i < self->window_count; i++)
        needs_own_axes |= moves_along_both(&self->windows[i], f);
    if (needs_own_axes) KILN_TRY(apply_view(self, f, NULL));
    int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0};
    for (const axis *own = self->axes; own < end; own++) {
        if (!needs_zeros(own) || !own->steps[f]) continue;
        self->factor_starts[f][own->along[f]] = before[own->along[f]] = own->before;
        after[own->along[f]] = own->after;
    }
    if (!(self->factors[f] = kiln_padded(self->factors[f], before, after, 0)))
        return kiln_earlier_failure();
    for (int i = 0; i < self->window_count; i++)
        if (moves_along_both(&self->windows[i], f))
            KILN_TRY(merge_axes(self, f, &self->windows[i]));
    return KILN_OK;
}

/* The window whose two axes start here, or NULL. */
static const window *window_at(const transposer *self, const axis *own) {
    for (const window *w = self->windows; w < self->windows + self->window_count; w++)
        if (own == (w->position < w->tap ? w->position : w->tap)) return w;
    return NULL;
}

/* The factor along the kept axes, with cells and phases for a window; then the summed axes and the
 * rounds. Gives the count of the kept ones. */
static int view_of_factor(const transposer *self, int f, kiln_view *view) {
    int kept = 0;
    view->shape.rank = 0;
    memcpy(view->start, self->factor_starts[f], sizeof view->start);
    for (const axis *own = self->axes; own < self->axes + self->axis_count; own++) {
        const window *w = window_at(self, own);
        const axis *first = w ? w->position : own;
        kiln_view_add_axis(view, w ? w->cells : own->size, first->along[f], first->steps[f]);
        if (w) kiln_view_add_axis(view, w->run.phases, w->tap->along[f], w->tap->steps[f]);
        if (own->target != SUMMED) kept = view->shape.rank;
        own += w != NULL;
    }
    for (const window *w = self->windows + self->window_count; w-- > self->windows;) {
        view->start[w->position->along[f]] += w->run.position * w->position->steps[f];
        view->start[w->tap->along[f]] += w->run.tap * w->tap->steps[f];
        kiln_view_add_axis(view, w->run.rounds, (w->tap->steps[f] ? w->tap : w->position)->along[f],
                           w->dilation * w->position->steps[f] - w->stride * w->tap->steps[f]);
    }
    return kept;
}

static kiln_tensor *sum_of_runs(const transposer *self) {
    const kiln_transposition *given = self->given;
    kiln_tensor *elements[MOST_FACTORS] = {0};
    kiln_view view = {0};
    int kept = 0;
    for (int f = 0; f < self->factor_count; f++) {
        kept = view_of_factor(self, f, &view);
        if (kiln_shape_check("gradient", &view.shape)) return NULL;
        if (!(elements[f] = kiln_viewed(self->factors[f], &view))) return NULL;
    }
    uint32_t summed = kiln_axis_range(kept, view.shape.rank);
    bool sums = kiln_size_along(&view.shape, summed) != 1;
    kiln_tensor *total = given->combine ? given->combine(elements) : elements[0];
    if (multiplies(given) && sums) {
        total =
            kiln_graph_contract(elements[0], elements[1], summed, given->sums, given->precision);
    } else if (multiplies(given)) {
        total = kiln_map2(KILN_OP_MUL, kiln_cast(total, given->sums),
                          kiln_cast(elements[1], given->sums));
    } else {
        if (self->factor_count > given->factor_count)
            total = kiln_select(elements[given->factor_count], total, kiln_like(total, 0));
        if (sums) total = kiln_reduce(KILN_OP_ADD, total, summed);
    }
    return kiln_cast(kiln_squeezed(total, summed), given->dtype);
}

/* Joins the runs of this window and the later ones. An axis and its successor have the places of
 * their cells and phases. */
static kiln_tensor *join_runs(transposer *self, int level) {
    if (level < 0) return sum_of_runs(self);
    window *w = &self->windows[level];
    kiln_tensor **parts = NULL, *joined = NULL;
    size_t count = 0, capacity = 0;
    int64_t phase = 0;
    for (; phase < w->stride && KILN_RESERVE(parts, capacity, count + 1); phase += w->run.phases) {
        w->run = run_from(w, phase);
        parts[count++] = join_runs(self, level - 1);
    }
    if (phase == w->stride && count == 1) joined = parts[0];
    if (phase == w->stride && count > 1)
        joined = kiln_graph_concat(
            parts, count, (int)((w->position < w->tap ? w->tap : w->position) - self->axes));
    free((void *)parts);
    return joined;
}

/* Interleaves the phases. That leaves a view with one axis for each window, to transpose in turn.
 */
static kiln_tensor *interleave(const transposer *self, kiln_tensor *sums, int64_t *origin) {
    kiln_transposition rest = {
        .target = self->given->target, .factor_count = 1, .dtype = self->given->dtype};
    kiln_shape merged = {0};
    memcpy(rest.view.start, self->start, sizeof self->start);
    for (const axis *own = self->axes; own < self->axes + self->axis_count && own->target != SUMMED;
         own++) {
        const window *w = window_at(self, own);
        merged.dims[merged.rank++] = w ? w->cells * w->stride : own->size;
        kiln_view_add_axis(&rest.view, w ? w->length : own->size, own->target,
                           w ? w->unit : own->step);
        if (w) rest.view.start[own++->target] += w->first * w->unit;
    }
    kiln_view_whole(&rest.views[0], &rest.view.shape);
    rest.factors[0] = kiln_reshaped(sums, &merged);
    return kiln_transpose_view(&rest, origin);
}

/* Lays the nested axes from `first` to before `end` along one axis of the target, innermost first.
 * In `shape`, they are followed by an axis of size 1, and become one axis at `at`. */
static kiln_tensor *nest(const transposer *self, kiln_tensor *x, int first, int end,
                         kiln_shape *shape, int at, int64_t *origin) {
    for (int i = end; i-- > first;) {
        int inner = at + i - first + 1;
        int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0};
        int64_t step = self->axes[i].step, gap = step - shape->dims[inner];
        if (modulo(*origin, step) <= gap) before[inner] = modulo(*origin, step);
        *origin -= before[inner];
        after[inner] = gap - before[inner];
        if (gap) x = kiln_padded(kiln_reshaped(x, shape), before, after, 0);
        shape->dims[inner - 1] *= step;
        shape->rank--;
        memmove(shape->dims + inner, shape->dims + inner + 1,
                (size_t)(shape->rank - inner) * sizeof *shape->dims);
    }
    return x;
}

/* `x` has the kept axes, none of which overlap. */
static kiln_tensor *place(const transposer *self, kiln_tensor *x, int64_t *origin) {
    if (!x) return NULL;
    const kiln_shape *target = &self->given->target;
    kiln_shape shape = *kiln_shape_of(x);
    for (int at = 0, first = 0, end = 0; at < target->rank; at++, first = end) {
        while (end < self->axis_count && self->axes[end].target == at) end++;
        origin[at] = self->start[at];
        if (end == first + 1 && self->axes[first].step == 1) continue;
        if (kiln_check_rank("gradient", shape.rank + 1)) return NULL;
        int last = at + end - first;
        memmove(shape.dims + last + 1, shape.dims + last,
                (size_t)(shape.rank++ - last) * sizeof *shape.dims);
        shape.dims[last] = 1;
        x = nest(self, x, first, end, &shape, at, &origin[at]);
    }
    kiln_view within;
    kiln_view_whole(&within, &shape);
    for (int at = 0; at < target->rank; at++) {
        int64_t end = kiln_clamp(origin[at] + shape.dims[at], 0, target->dims[at]);
        within.start[at] = kiln_most(-origin[at], 0);
        origin[at] = kiln_clamp(origin[at], 0, end);
        within.shape.dims[at] = end - origin[at];
    }
    return kiln_viewed(kiln_reshaped(x, &shape), &within);
}

kiln_tensor *kiln_transpose_view(const kiln_transposition *given, int64_t *origin) {
    for (int f = 0; f < given->factor_count; f++)
        if (!given->factors[f]) return NULL;
    if (!kiln_shape_size(&given->view.shape)) {
        memset(origin, 0, (size_t)given->target.rank * sizeof *origin);
        return kiln_graph_constant(kiln_tensor_device(given->factors[0]), given->dtype,
                                   &given->target, 0);
    }
    transposer self = {given, .factor_count = given->factor_count};
    list_axes(&self);
    find_windows(&self);
    if (find_carriers(&self) != KILN_OK) return NULL;
    for (int f = 0; f < self.factor_count; f++)
        if (prepare_factor(&self, f) != KILN_OK) return NULL;
    kiln_tensor *sums = join_runs(&self, self.window_count - 1);
    return (self.window_count ? interleave : place)(&self, sums, origin);
}

kiln_tensor *kiln_embedded(kiln_tensor *part, const int64_t *origin, const kiln_shape *shape) {
    if (!part) return NULL;
    int64_t after[KILN_MAX_RANK];
    for (int i = 0; i < shape->rank; i++)
        after[i] = shape->dims[i] - origin[i] - kiln_shape_of(part)->dims[i];
    return kiln_padded(part, origin, after, 0);
}
