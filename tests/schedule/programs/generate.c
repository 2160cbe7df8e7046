/* The course of a random program: which operations, and when values are computed and let go. */
#include "schedule/programs/builder.h"

#include <string.h>

static const struct {
    operation *add;
    int weight;
} operations[] = {
    {add_elementwise, 20}, {add_reduction, 12}, {add_reshape, 7},   {add_permute, 6},
    {add_slice, 6},        {add_matmul, 6},     {add_pad, 5},       {add_write, 5},
    {add_concat, 4},       {add_cast, 4},       {add_expand, 3},    {add_in_place, 3},
    {add_convolution, 4},  {add_flip, 2},       {add_windows, 2},   {add_summed_product, 3},
    {add_where, 2},        {add_scan, 2},       {add_take, 2},      {add_einsum, 2},
    {add_pooling, 2},      {add_strided, 1},    {add_scatter, 2},   {add_fill, 1},
    {add_copy, 1},         {add_at, 3},         {add_attention, 5},
};

static operation *draw_operation(builder *self) {
    for (;;) {
        int64_t i = draw(self, 0, KILN_LENGTH(operations) - 1);
        if (draw(self, 1, operations[0].weight) <= operations[i].weight) return operations[i].add;
    }
}

static int draw_held(builder *self) {
    for (;;) {
        int i = (int)draw(self, 0, self->program->count - 1);
        if (self->values[i]) return i;
    }
}

/* Takes back the steps of an operation that was refused part of the way. */
static int try_operation(builder *self, int x) {
    int count = self->program->count, result = draw_operation(self)(self, x);
    if (result != NO_VALUE) return result;
    while (self->program->count > count) self->values[--self->program->count] = NULL;
    return NO_VALUE;
}

static void release_some(builder *self, int percent, int spared) {
    for (int i = self->program->count - 1; i >= 0; i--)
        if (self->values[i] && i != spared && chance(self, percent))
            add_step(self, (step){STEP_RELEASE, {i}, .count = 1});
}

static void realize_some(builder *self, int latest) {
    step s = {STEP_REALIZE, {latest}, .count = (int)ONE_OF(self, 1, 1, 2, 3)};
    for (int i = chance(self, 70); i < s.count; i++) s.operands[i] = draw_held(self);
    add_step(self, s);
}

/* Several results of one value, computed together, so that their kernels may merge. */
static void add_siblings(builder *self, int x) {
    step s = {STEP_REALIZE, {x}, .count = chance(self, 30)};
    for (int64_t left = draw(self, 2, 3); left > 0; left--) {
        int from = s.count && chance(self, 30) ? s.operands[s.count - 1] : x;
        int sibling = (chance(self, 60) ? add_elementwise : add_reduction)(self, from);
        if (sibling != NO_VALUE) s.operands[s.count++] = sibling;
    }
    if (s.count && !self->program->replays) add_step(self, s);
}

static builder begin(program *p, uint64_t seed) {
    static const int64_t elements[] = {1000, 12000, 300000}, products[] = {8000, 200000, 3000000};
    memset(p, 0, sizeof *p);
    p->seed = seed;
    builder self = {.program = p, .random = seed * 0x9e3779b97f4a7c15u};
    p->replays = chance(&self, 20) ? 4 : 0;
    self.scale = chance(&self, 55) ? SCALE_SMALL : chance(&self, 78) ? SCALE_MEDIUM : SCALE_LARGE;
    if (p->replays && self.scale == SCALE_LARGE) p->replays = 1;
    self.most_elements = elements[self.scale];
    self.most_products = products[self.scale];
    self.usual_type =
        (kiln_dtype)(chance(&self, 60) ? ONE_OF(&self, KILN_F32, KILN_F32, KILN_F16, KILN_BF16)
                                       : draw(&self, KILN_BOOL, KILN_F64));
    self.usual_texture = chance(&self, 75) ? REF_COARSE : REF_FINE;
    return self;
}

void program_generate(program *p, uint64_t seed) {
    builder self = begin(p, seed);
    int latest = NO_VALUE, forgetfulness = (int)ONE_OF(&self, 5, 20, 50, 100);
    while (latest == NO_VALUE) {
        kiln_shape shape =
            draw_shape(&self, (int)ONE_OF(&self, 0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5));
        latest = value_like(&self, self.usual_type, shape);
    }
    for (int64_t left = draw(&self, 2, 12); left > 0 && p->count < MOST_STEPS / 2; left--) {
        int result = try_operation(&self, chance(&self, 75) ? latest : draw_held(&self));
        if (result == NO_VALUE) continue;
        latest = result;
        if (chance(&self, 12)) add_siblings(&self, latest);
        release_some(&self, forgetfulness, latest);
        if (!p->replays && chance(&self, 15)) realize_some(&self, latest);
    }
    release_some(&self, 75, latest);
    ref_free_all();
}
