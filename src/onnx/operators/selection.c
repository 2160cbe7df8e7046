/* Operators whose data decide their shapes. Most are plain loops on the host, since a kernel would
 * have to be waited for, and would seldom see the same sizes twice. */
#include "onnx/node.h"

#include <math.h>
#include <stdlib.h>

/* Frees `numbers`, and passes NULL on. */
static kiln_tensor *on_host(const onnx_node *node, kiln_shape shape, int64_t *numbers) {
    kiln_tensor *x = numbers ? kiln_from_data(node->run->model->host, KILN_I64, shape, numbers,
                                              (size_t)kiln_shape_size(&shape) * sizeof *numbers)
                             : NULL;
    free(numbers);
    return x;
}

/* The coordinates of an input's elements that are not zero, if it had this shape: [rank, count]. */
static kiln_tensor *true_coordinates(onnx_node *node, size_t position, kiln_shape shape) {
    uint8_t *mask = kiln_onnx_read_all(node, position, KILN_BOOL);
    if (!mask) return NULL;
    int64_t size = kiln_shape_size(&shape), count = 0, at[KILN_MAX_RANK] = {0};
    for (int64_t i = 0; i < size; i++) count += mask[i] != 0;
    int64_t *found = kiln_allocate((size_t)count, (size_t)shape.rank * sizeof *found);
    for (int64_t i = 0, done = 0; found && done < count; i++) {
        for (int axis = 0; mask[i] && axis < shape.rank; axis++)
            found[axis * count + done] = at[axis];
        done += mask[i] != 0;
        for (int axis = shape.rank; axis-- > 0 && ++at[axis] == shape.dims[axis];) at[axis] = 0;
    }
    free(mask);
    return on_host(node, KILN_SHAPE(shape.rank, count), found);
}

static kiln_tensor *non_zero(onnx_node *node) {
    return true_coordinates(node, 0, kiln_onnx_input_shape(node, 0));
}

static kiln_tensor *compress(onnx_node *node) {
    kiln_tensor *x = kiln_onnx_input(node, 0);
    if (!kiln_onnx_has_attribute(node, "axis")) x = kiln_flatten(x);
    int axis = kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", 0), kiln_tensor_shape(x).rank);
    onnx_value kept = {kiln_flatten(true_coordinates(node, 1, kiln_onnx_ranked(node, 1, 1))),
                       .from_shapes = true};
    return kept.tensor ? kiln_take(x, kiln_onnx_moved(node->run->model, kept, node->device), axis)
                       : NULL;
}

typedef struct candidate {
    uint32_t key;
    int32_t position;
} candidate;

/* Keys rise as the scores fall, or else as they rise. NaN is above all, and the zeros are equal. */
static candidate candidate_of(float score, int32_t position, bool descends) {
    uint32_t bits;
    score = isnan(score) ? NAN : score + 0.0f;
    memcpy(&bits, &score, sizeof bits);
    bits = bits >> 31 ? ~bits : bits | 1u << 31;
    return (candidate){descends ? ~bits : bits, position};
}

/* A stable radix sort. There is room for as many again after them. */
static void sort_candidates(candidate *all, size_t count) {
    candidate *from = all, *to = all + count;
    for (int shift = 0; shift < 32 && count > 1; shift += 8) {
        uint32_t starts[257] = {0};
        for (size_t i = 0; i < count; i++) starts[(from[i].key >> shift & 255) + 1]++;
        for (int digit = 1; digit < 256; digit++) starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < count; i++) to[starts[from[i].key >> shift & 255]++] = from[i];
        candidate *filled = to;
        to = from, from = filled;
    }
}

static kiln_tensor *best_of_vector(onnx_node *node, int64_t wanted, bool descends) {
    size_t count = (size_t)kiln_tensor_size(node->inputs[0].tensor);
    float *scores = kiln_onnx_read_all(node, 0, KILN_F32);
    candidate *all = scores ? kiln_allocate(2 * count, sizeof *all) : NULL;
    int64_t *best = all ? kiln_allocate((size_t)wanted, sizeof *best) : NULL;
    for (size_t i = 0; i < count && best; i++)
        all[i] = candidate_of(scores[i], (int32_t)i, descends);
    if (best) sort_candidates(all, count);
    for (int64_t i = 0; i < wanted && best; i++) best[i] = all[i].position;
    free(scores);
    free(all);
    return on_host(node, KILN_SHAPE(wanted), best);
}

/* A detector ranks the candidates of each class on the host. All else is sorted on the device. */
static kiln_tensor *top_k(onnx_node *node) {
    kiln_shape shape = kiln_onnx_input_shape(node, 0);
    int axis = kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", -1), shape.rank);
    int64_t wanted = kiln_onnx_read_integer(node, 1, kiln_onnx_integer(node, "k", -1));
    bool descends = kiln_onnx_integer(node, "largest", 1);
    kiln_tensor *values = NULL, *positions = NULL;
    if (kiln_onnx_is_known(node, 0) && shape.rank == 1 &&
        kiln_onnx_input_dtype(node, 0) == KILN_F32 && node->device == node->run->model->host &&
        wanted >= 0 && wanted <= shape.dims[0] && shape.dims[0] <= INT32_MAX) {
        positions = best_of_vector(node, wanted, descends);
        values = kiln_take(kiln_onnx_input(node, 0), positions, 0);
    } else {
        if (kiln_shape_size(&shape) > ONNX_MOST_ON_HOST) node->device = node->run->model->device;
        kiln_topk(kiln_onnx_input(node, 0), wanted, axis, descends, &values, &positions);
    }
    if (node->output_count > 1) node->outputs[1] = positions;
    return values;
}

static kiln_tensor *unique(onnx_node *node) {
    node->device = node->run->model->device;
    kiln_tensor *x = kiln_onnx_input(node, 0), *results[4];
    if (!kiln_onnx_has_attribute(node, "axis")) x = kiln_flatten(x);
    int axis = kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", 0), kiln_tensor_shape(x).rank);
    if (node->has_failed || kiln_unique(x, axis, true,
                                        (kiln_unique_results){results, results + 1, results + 2,
                                                              results + 3}) != KILN_OK)
        return NULL;
    if (!kiln_onnx_integer(node, "sorted", 1)) {
        kiln_tensor *order = kiln_argsort(results[1], 0, false);
        for (int i = 0; i < 4; i++)
            results[i] = i == 2 ? kiln_take(kiln_argsort(order, 0, false), results[i], 0)
                                : kiln_take(results[i], order, i ? 0 : axis);
    }
    for (size_t i = 1; i < node->output_count && i < 4; i++)
        node->outputs[i] = kiln_onnx_required(node, results[i]);
    return results[0];
}

typedef struct box {
    float low[2], high[2];
} box;

static box box_at(const float *numbers, bool is_centred) {
    box own;
    for (int i = 0; i < 2; i++) {
        float a = numbers[i], b = numbers[2 + i];
        own.low[i] = is_centred ? a - b / 2 : fminf(a, b);
        own.high[i] = is_centred ? a + b / 2 : fmaxf(a, b);
    }
    return own;
}

static float area_of(box own) { return (own.high[0] - own.low[0]) * (own.high[1] - own.low[1]); }

/* The boxes that were kept, by coordinates, so that the test for any overlap is vector code. */
enum { BOXES_PER_BLOCK = 16, MOST_STRIPS = 1024 };
typedef struct box_block {
    float low[2][BOXES_PER_BLOCK], high[2][BOXES_PER_BLOCK];
    int count;
    struct box_block *earlier;
} box_block;

/* Each kept box is listed in the strip where it starts. No box is wider than a strip, so only those
 * of neighbouring strips can overlap. Exporters keep the classes apart by moving each one's boxes
 * along the diagonal, so they get strips of their own. */
typedef struct strips {
    double start, width;
    int count;
    box_block *latest[MOST_STRIPS + 2]; /* with an empty one at each end */
} strips;

static void lay_strips(strips *all, const float *boxes, int64_t count, bool is_centred) {
    double low = INFINITY, high = -INFINITY, widest = 0;
    bool is_finite = true;
    for (int64_t i = 0; i < count; i++) {
        box own = box_at(boxes + 4 * i, is_centred);
        is_finite &= isfinite(own.low[0]) && isfinite(own.high[0]);
        low = fmin(low, own.low[0]), high = fmax(high, own.low[0]);
        widest = fmax(widest, (double)own.high[0] - own.low[0]);
    }
    all->start = low, all->width = 1.001 * fmax(widest, (high - low) / MOST_STRIPS);
    all->count = is_finite && all->width > 0 ? (int)((high - low) / all->width) + 1 : 1;
}

static box_block **strip_of(strips *all, box own) {
    return all->latest + 1 + (all->count > 1 ? (int)((own.low[0] - all->start) / all->width) : 0);
}

static bool overlaps_too_much(box own, const box_block *block, int lane, float most) {
    box other, both;
    for (int i = 0; i < 2; i++) {
        other.low[i] = block->low[i][lane], other.high[i] = block->high[i][lane];
        both.low[i] = own.low[i] > other.low[i] ? own.low[i] : other.low[i];
        both.high[i] = own.high[i] < other.high[i] ? own.high[i] : other.high[i];
        if (both.high[i] <= both.low[i]) return false;
    }
    return area_of(both) / (area_of(own) + area_of(other) - area_of(both)) > most;
}

static bool is_suppressed(box own, const box_block *latest, float most_overlap) {
    for (const box_block *block = latest; block; block = block->earlier) {
        int meets[BOXES_PER_BLOCK];
        for (int i = 0; i < BOXES_PER_BLOCK; i++)
            meets[i] = (block->low[0][i] < own.high[0]) & (block->high[0][i] > own.low[0]) &
                       (block->low[1][i] < own.high[1]) & (block->high[1][i] > own.low[1]);
        for (int i = 0; i < block->count; i++)
            if (meets[i] && overlaps_too_much(own, block, i, most_overlap)) return true;
    }
    return false;
}

/* `*spare` is the next block that no strip has. */
static void keep_box(box own, box_block **strip, box_block **spare) {
    if (!*strip || (*strip)->count == BOXES_PER_BLOCK) {
        **spare = (box_block){.earlier = *strip};
        *strip = (*spare)++;
    }
    int lane = (*strip)->count++;
    for (int k = 0; k < 2; k++)
        (*strip)->low[k][lane] = own.low[k], (*strip)->high[k][lane] = own.high[k];
}

typedef struct suppression {
    onnx_run *run;
    int64_t box_count, most_kept;
    float most_overlap, least_score;
    bool is_centred, has_least_score;
    candidate *candidates;
    box_block *kept;
    int64_t *selected; /* a batch item, a class and a box for each */
    size_t count, capacity;
    strips strips;
} suppression;

static kiln_status select_of_class(suppression *self, const float *boxes, const float *scores,
                                   int64_t item, int64_t class) {
    size_t count = 0;
    for (int32_t i = 0; i < self->box_count; i++)
        if (self->has_least_score ? scores[i] > self->least_score : !isnan(scores[i]))
            self->candidates[count++] = candidate_of(scores[i], i, true);
    sort_candidates(self->candidates, count);
    if (!class) lay_strips(&self->strips, boxes, self->box_count, self->is_centred);
    memset((void *)self->strips.latest, 0, (size_t)(self->strips.count + 2) * sizeof(box_block *));
    box_block *spare = self->kept;
    int64_t kept = 0;
    for (size_t i = 0; i < count && kept < self->most_kept; i++) {
        if (i % 1024 == 0) KILN_TRY(kiln_onnx_check_interrupt(self->run));
        box own = box_at(boxes + 4 * (int64_t)self->candidates[i].position, self->is_centred);
        box_block **strip = strip_of(&self->strips, own);
        if (is_suppressed(own, strip[0], self->most_overlap) ||
            is_suppressed(own, strip[-1], self->most_overlap) ||
            is_suppressed(own, strip[1], self->most_overlap))
            continue;
        keep_box(own, strip, &spare);
        kept++;
        if (!KILN_RESERVE(self->selected, self->capacity, self->count + 3)) return KILN_E_NOMEM;
        memcpy(self->selected + self->count, (int64_t[]){item, class, self->candidates[i].position},
               3 * sizeof(int64_t));
        self->count += 3;
    }
    return KILN_OK;
}

static kiln_tensor *non_max_suppression(onnx_node *node) {
    kiln_shape b = kiln_onnx_ranked(node, 0, 3), s = kiln_onnx_ranked(node, 1, 3);
    if (b.dims[0] != s.dims[0] || b.dims[1] != s.dims[2] || b.dims[2] != 4 || b.dims[1] > INT32_MAX)
        return ONNX_FAIL(node, KILN_E_SHAPE, "boxes of shape %s do not go with scores of shape %s",
                         kiln_shape_text(&b).chars, kiln_shape_text(&s).chars);
    suppression self = {node->run,
                        b.dims[1],
                        kiln_onnx_read_integer(node, 2, 0),
                        (float)kiln_onnx_read_real(node, 3, 0),
                        (float)kiln_onnx_read_real(node, 4, 0),
                        kiln_onnx_integer(node, "center_point_box", 0),
                        kiln_onnx_has_input(node, 4)};
    float *boxes = kiln_onnx_read_all(node, 0, KILN_F32),
          *scores = kiln_onnx_read_all(node, 1, KILN_F32);
    int64_t lists = self.box_count ? s.dims[0] * s.dims[1] : 0;
    size_t room = lists && !node->has_failed ? (size_t)self.box_count : 0;
    self.candidates = kiln_allocate(2 * room, sizeof *self.candidates);
    self.kept = kiln_allocate(room / BOXES_PER_BLOCK + MOST_STRIPS, sizeof *self.kept);
    node->has_failed |=
        !self.candidates || !self.kept || !KILN_RESERVE(self.selected, self.capacity, 1);
    for (int64_t i = 0; i < lists && !node->has_failed; i++)
        node->has_failed =
            select_of_class(&self, boxes + i / s.dims[1] * self.box_count * 4,
                            scores + i * self.box_count, i / s.dims[1], i % s.dims[1]) != KILN_OK;
    void *scratch[] = {boxes, scores, self.candidates, self.kept};
    for (size_t i = 0; i < KILN_LENGTH(scratch); i++) free(scratch[i]);
    return on_host(node, KILN_SHAPE((int64_t)self.count / 3, 3), self.selected);
}

/* clang-format off */
const onnx_operator kiln_onnx_selection[] = {
    {"Compress", 9, 2, compress, .reads = ONNX_INPUT(1), .traits = ONNX_SELECTS | ONNX_PICKS},
    {"NonMaxSuppression", 10, 2, non_max_suppression, .reads = ONNX_INPUTS_FROM(0),
     .traits = ONNX_SELECTS},
    {"NonZero", 1, 1, non_zero, .reads = ONNX_INPUT(0), .traits = ONNX_SELECTS},
    {"TopK", 1, 1, top_k, .reads = ONNX_INPUT(1)},
    {"Unique", 11, 1, unique, .reads = ONNX_INPUT(0), .traits = ONNX_SELECTS},
    {0},
};
/* clang-format on */
