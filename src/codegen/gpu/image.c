/* Recognises the load of one tap of a convolution, which TMA's im2col mode can make.
 *
 * A row of the tile is a pixel. Its number is split by divisions into three digits: its column, its
 * row and its image. The index is linear in those, and the mask tests the first two against the
 * image's edges. Whatever else is in the index moves the channel. */
#include "codegen/gpu/window.h"

#include "passes/address.h"
#include "passes/linear.h"

#include <stdlib.h>

enum { DIGITS = 3, MOST_TESTS = 6, GRANULE_BYTES = 16 };
/* What a map of four axes can hold. */
enum { LONGEST_STEP = 8, FARTHEST_CORNER = 127, FARTHEST_TAP = 255, MOST_PIXELS = 1 << 30 };

/* `along` times the digits, plus a uniform `rest`. */
typedef struct form {
    int64_t along[DIGITS];
    kiln_linear rest;
} form;

typedef struct image {
    kiln_ir *ir;
    kiln_ref axis, pixel;
    int64_t places[DIGITS]; /* the value of each digit's 1, or 0 if there is no such digit */
    form index;
    form tests[MOST_TESTS]; /* each holds where it is not negative */
    int test_count;
    kiln_linear total; /* the number of pixels, if `is_bounded` */
    bool is_bounded;
} image;

/* The value pixel / low % (high / low). A `high` of 0 is no limit, and a `low` of 0 a failure. */
typedef struct field {
    int64_t low, high;
} field;

static field field_of(image *self, kiln_ref value) {
    kiln_inst inst = self->ir->insts[value], by = self->ir->insts[inst.args[1]];
    bool divides = inst.op == KILN_OP_INDEX_DIV || inst.op == KILN_OP_DIV;
    if (!divides && inst.op != KILN_OP_INDEX_MOD && inst.op != KILN_OP_REM) {
        if (!self->pixel) self->pixel = value;
        return (field){value == self->pixel};
    }
    field inner = field_of(self, inst.args[0]);
    if (by.op != KILN_OP_CONST || by.imm - 1 >= MOST_PIXELS) return (field){0};
    int64_t place = inner.low * (int64_t)by.imm;
    if (!place || place > MOST_PIXELS || inner.high % place) return (field){0};
    return divides ? (field){place, inner.high} : (field){inner.low, place};
}

static bool add_place(image *self, int64_t place) {
    int64_t *places = self->places;
    if (place <= 1 || place == places[1] || place == places[2]) return true;
    if (places[2]) return false;
    places[2] = places[1] ? kiln_most(places[1], place) : 0;
    places[1] = places[1] ? kiln_least(places[1], place) : place;
    return places[2] % places[1] == 0;
}

static bool find_places(image *self, const kiln_linear *sum) {
    for (int i = 0; i < sum->count; i++) {
        if (!kiln_ir_axes(self->ir, sum->atoms[i]) || sum->atoms[i] == self->axis) continue;
        field own = field_of(self, sum->atoms[i]);
        if (!own.low || !add_place(self, own.low) || !add_place(self, own.high)) return false;
    }
    return !sum->failed;
}

/* Takes the atoms that vary along the pixels out of the rest. */
static void separate(image *self, form *sum, const kiln_linear *pixel) {
    for (kiln_linear all = sum->rest; all.count--;) {
        kiln_ref atom = all.atoms[all.count];
        int64_t factor = all.factors[all.count];
        if (!kiln_ir_axes(self->ir, atom)) continue;
        field own = atom == self->axis ? (field){1} : field_of(self, atom);
        if (atom == self->axis)
            kiln_linear_add(&sum->rest, pixel, -factor);
        else
            kiln_linear_add_atom(&sum->rest, atom, -factor);
        sum->rest.failed |= llabs(factor) > MOST_PIXELS;
        for (int i = 0; i < DIGITS && !sum->rest.failed; i++)
            if (self->places[i] >= own.low && (!own.high || self->places[i] < own.high))
                sum->along[i] += factor * (self->places[i] / own.low);
    }
}

static bool read_load(image *self, const kiln_inst *load, kiln_ref channel, kiln_ref live) {
    kiln_ir *ir = self->ir;
    self->index.rest = kiln_linear_of(ir, load->args[1]);
    kiln_linear_add_atom(&self->index.rest, channel, -1);
    if (!find_places(self, &self->index.rest)) return false;
    kiln_ref conditions[MOST_TESTS];
    for (int count = kiln_conjuncts(ir, load->args[2], conditions, MOST_TESTS); count--;) {
        kiln_inst test = ir->insts[conditions[count]];
        if ((test.op != KILN_OP_LT && test.op != KILN_OP_LE) ||
            test.axes != kiln_ir_axes(ir, self->axis))
            return false;
        kiln_linear *margin = &self->tests[self->test_count++].rest,
                    less = kiln_linear_of(ir, test.args[0]);
        *margin = kiln_linear_of(ir, test.args[1]);
        kiln_linear_add(margin, &less, -1);
        margin->constant -= test.op == KILN_OP_LT;
        if (!find_places(self, margin)) return false;
    }
    if (!self->places[1] || kiln_ir_axes(ir, self->pixel) != kiln_ir_axes(ir, self->axis) ||
        kiln_stride_along(ir, self->pixel, self->axis) !=
            kiln_ir_int(ir, kiln_ir_type(ir, self->pixel), 1))
        return false;
    kiln_linear pixel = kiln_linear_of(ir, self->pixel);
    if (kiln_linear_range(ir, &pixel).low < 0) return false;
    separate(self, &self->index, &pixel);
    for (int i = 0; i < self->test_count; i++) {
        const int64_t *along = self->tests[i].along;
        separate(self, &self->tests[i], &pixel);
        if (along[2] || !along[0] == !along[1]) return false;
    }
    self->is_bounded = live;
    if (!live) return true;
    self->total = kiln_linear_of(ir, live);
    kiln_linear_add(&self->total, &pixel, 1);
    kiln_linear_add_atom(&self->total, self->axis, -1);
    return !self->total.failed;
}

/* The width or the height. A digit d reads the position d * step + tap, from 0 to below `size`. */
typedef struct sweep {
    int64_t step, stride, size; /* the size is 0 if no test gives it */
    kiln_linear tap;
} sweep;

static void start_from_zero(const image *self, kiln_linear *tap) {
    tap->constant -= kiln_linear_range(self->ir, tap).low;
}

/* With no test to name the tap, it is whichever bounded atoms move the index by whole pixels. */
static void find_tap_in_index(const image *self, int digit, sweep *found) {
    const kiln_linear *rest = &self->index.rest;
    int64_t each = self->index.along[digit];
    *found = (sweep){1, each};
    for (int i = 0; i < rest->count && each > 0; i++) {
        kiln_linear tap = {0};
        int64_t stride = kiln_gcd(each, llabs(rest->factors[i]));
        kiln_linear_add_atom(&tap, rest->atoms[i], rest->factors[i] / stride);
        kiln_range range = kiln_linear_range(self->ir, &tap);
        if (each / stride > LONGEST_STEP || range.high - range.low > FARTHEST_CORNER) continue;
        start_from_zero(self, &tap);
        *found = (sweep){each / stride, stride, .tap = tap};
        return;
    }
}

static bool find_sweep(const image *self, int digit, bool needs_tap, sweep *found) {
    const form *tests[2] = {0}; /* of the lower edge, and of the upper */
    for (const form *test = self->tests; test < self->tests + self->test_count; test++) {
        if (!test->along[digit]) continue;
        if (tests[test->along[digit] < 0]) return false;
        tests[test->along[digit] < 0] = test;
    }
    int64_t each = self->index.along[digit];
    *found = (sweep){1, each};
    if (!tests[0] && !tests[1]) {
        if (needs_tap) find_tap_in_index(self, digit, found);
        return true;
    }
    found->step = llabs(tests[!tests[0]]->along[digit]);
    found->stride = each / found->step;
    kiln_linear_add(&found->tap, &tests[!tests[0]]->rest, tests[0] ? 1 : -1);
    if (!tests[0]) start_from_zero(self, &found->tap);
    if (tests[1]) {
        kiln_linear last = tests[1]->rest;
        kiln_linear_add(&last, &found->tap, 1);
        found->size = last.constant + 1;
        if (last.count || last.failed || found->size < 1 || tests[1]->along[digit] != -found->step)
            return false;
    }
    return each % found->step == 0;
}

/* How many values a digit has, or 0 if that is unknown. */
static int64_t count_of(const image *self, int digit) {
    if (!digit || self->places[2]) return self->places[digit + 1] / self->places[digit];
    if (self->total.count || self->total.constant % self->places[1]) return 0;
    return self->total.constant / self->places[1];
}

static kiln_ref number(const image *self, int64_t value) {
    return kiln_ir_int(self->ir, KILN_I64, value);
}

static kiln_ref narrow(const image *self, const kiln_linear *value) {
    return kiln_ir_cast(self->ir, KILN_I32, kiln_linear_value(self->ir, value));
}

/* A digit of the tile's first pixel. */
static kiln_ref first_digit(const image *self, int digit) {
    kiln_ir *ir = self->ir;
    kiln_ref value = kiln_substitute(ir, self->pixel, self->axis, kiln_ir_int(ir, KILN_I32, 0));
    kiln_dtype type = kiln_ir_type(ir, value);
    const int64_t *places = self->places;
    if (!places[digit]) return kiln_ir_int(ir, type, 0);
    value = kiln_ir_binary(ir, KILN_OP_INDEX_DIV, value, kiln_ir_int(ir, type, places[digit]));
    if (digit == 2 || !places[digit + 1]) return value;
    return kiln_ir_binary(ir, KILN_OP_INDEX_MOD, value,
                          kiln_ir_int(ir, type, places[digit + 1] / places[digit]));
}

static bool place_sweep(image *self, int digit, bool needs_tap, kiln_gpu_window *window) {
    sweep along;
    if (!find_sweep(self, digit, needs_tap, &along)) return false;
    kiln_range taps = kiln_linear_range(self->ir, &along.tap);
    if (along.step > LONGEST_STEP || llabs(taps.low) > FARTHEST_CORNER ||
        taps.high - taps.low > FARTHEST_TAP)
        return false;
    int64_t count = count_of(self, digit);
    if (count < 1 || count > MOST_PIXELS) return false;
    int64_t last = (count - 1) * along.step;
    if (!along.size) along.size = last + taps.high + 1;
    int64_t upper = last + taps.low - (along.size - 1);
    if (along.size < 1 || along.size > INT32_MAX || llabs(upper) > FARTHEST_CORNER) return false;
    kiln_linear_add(&self->index.rest, &along.tap, -along.stride);
    window->map.steps[digit] = (int32_t)along.step;
    window->map.lower[digit] = (int32_t)taps.low;
    window->map.upper[digit] = (int32_t)upper;
    window->sizes[digit + 1] = number(self, along.size);
    window->strides[digit + 1] = number(self, along.stride);
    along.tap.constant -= taps.low;
    window->taps[digit] = narrow(self, &along.tap);
    window->coordinates[digit + 1] =
        narrow(self, &(kiln_linear){taps.low, 1, {first_digit(self, digit)}, {along.step}});
    return true;
}

static bool place_images(const image *self, kiln_gpu_window *window) {
    kiln_linear count = {self->places[2] ? MOST_PIXELS : 1};
    if (self->places[2] && self->is_bounded) {
        count = self->total;
        for (int i = -1; i < count.count; i++) {
            int64_t *part = i < 0 ? &count.constant : &count.factors[i];
            if (*part % self->places[2]) return false;
            *part /= self->places[2];
        }
    }
    window->sizes[3] =
        kiln_ir_binary(self->ir, KILN_OP_MAX, kiln_linear_value(self->ir, &count), number(self, 1));
    window->strides[3] = self->places[2] ? number(self, self->index.along[2]) : window->strides[2];
    window->coordinates[3] = kiln_ir_cast(self->ir, KILN_I32, first_digit(self, 2));
    return true;
}

/* The map's channels end where the live lanes do, so those must end at the same one every time. */
static bool place_channels(const image *self, int64_t lanes, kiln_ref live, const kiln_inst *load,
                           kiln_gpu_window *window) {
    const kiln_linear *first = &self->index.rest;
    kiln_range range = kiln_linear_range(self->ir, first);
    int64_t common = llabs(first->constant), end = kiln_least(range.high + lanes, INT32_MAX);
    for (int i = 0; i < first->count; i++) common = kiln_gcd(common, llabs(first->factors[i]));
    if (live) {
        kiln_linear sum = kiln_linear_of(self->ir, live);
        kiln_linear_add(&sum, first, 1);
        end = sum.count || sum.failed ? 0 : sum.constant;
    }
    window->sizes[0] = number(self, end);
    window->coordinates[0] = narrow(self, first);
    bool fits = range.high < MOST_PIXELS || kiln_ir_type(self->ir, load->args[1]) == KILN_I32;
    return range.low >= 0 && fits && common % (GRANULE_BYTES / gpu_bytes(load->type)) == 0 &&
           end > 0 && end <= INT32_MAX;
}

bool kiln_gpu_find_image(kiln_ir *ir, kiln_ref load, const gpu_shared_tile *tile,
                         const kiln_ref live[2], kiln_gpu_window *window) {
    kiln_inst inst = ir->insts[load];
    kiln_ref channel = ir->axes[tile->axes[0]];
    image self = {ir, ir->axes[tile->axes[1]], .places = {1}};
    int granule = GRANULE_BYTES / gpu_bytes(inst.type);
    if (tile->extents[0] != (int64_t)ir->insts[channel].imm ||
        tile->extents[1] != (int64_t)ir->insts[self.axis].imm ||
        tile->extents[1] != (int)window->map.box[1] || !read_load(&self, &inst, channel, live[1]) ||
        !place_sweep(&self, 1, live[0], window) || !place_sweep(&self, 0, live[0], window) ||
        !place_images(&self, window) ||
        !place_channels(&self, tile->extents[0], live[0], &inst, window))
        return false;
    for (int i = 1; i < KILN_WINDOW_RANK; i++) {
        int64_t stride = (int64_t)ir->insts[window->strides[i]].imm;
        if (stride <= 0 || stride % granule) return false;
    }
    return true;
}
