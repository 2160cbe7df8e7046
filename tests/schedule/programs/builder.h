/* A program under construction, evaluated on the reference as it grows. */
#ifndef KILN_TESTS_PROGRAM_BUILDER_H
#define KILN_TESTS_PROGRAM_BUILDER_H

#include "schedule/programs/program.h"

/* Stands for a value that could not be made. A step that uses it is refused in turn. */
enum { NO_VALUE = -1, MOST_AXES = 6 };

typedef enum scale { SCALE_SMALL, SCALE_MEDIUM, SCALE_LARGE } scale;

typedef struct builder {
    program *program;
    uint64_t random;
    ref_array *values[MOST_STEPS];
    scale scale;
    int64_t most_elements, most_products;
    kiln_dtype usual_type;
    ref_texture usual_texture;
} builder;

#define ONE_OF(self, ...)                                                                          \
    ((const int64_t[]){__VA_ARGS__}[draw(self, 0, KILN_COUNT_(__VA_ARGS__) - 1)])

static inline int64_t draw(builder *self, int64_t low, int64_t high) {
    return ref_draw(&self->random, low, high);
}
static inline bool chance(builder *self, int percent) { return draw(self, 0, 99) < percent; }
static inline const kiln_shape *shape_of(const builder *self, int value) {
    return &self->values[value]->shape;
}

/* Appends the step and gives its value, or for a write its target. Refuses one that is undefined,
 * too large, or so uncertain that little of it could be checked. */
int add_step(builder *self, step s);

/* A size of at most `most`, and mostly an awkward one. */
int64_t draw_size(builder *self, int64_t most);
kiln_shape draw_shape(builder *self, int rank);
/* A shape of `size` elements. */
kiln_shape draw_factors(builder *self, int64_t size);
kiln_shape draw_order(builder *self, int rank);
/* Some of `shape`'s sizes become 1, and leading axes may go. */
kiln_shape draw_broadcastable(builder *self, kiln_shape shape);
/* Mostly `dtype` itself. */
kiln_dtype draw_type_near(builder *self, kiln_dtype dtype);
/* One that `dtype` holds. */
double draw_number(builder *self, kiln_dtype dtype);
/* Fills in the slices of a step, within `shape`. */
void draw_slices(builder *self, step *s, const kiln_shape *shape);

/* An existing value or a new input, as it is or through views. */
int value_like(builder *self, kiln_dtype dtype, kiln_shape shape);
/* Integers that index an axis of `length`. */
int indices_below(builder *self, int64_t length);

/* Each adds a random operation of its kind on `x`, with what other operands it needs. */
typedef int operation(builder *self, int x);
operation add_reshape, add_permute, add_expand, add_slice, add_flip, add_pad, add_concat,
    add_windows, add_strided, add_take, add_write, add_scatter, add_at, add_fill, add_copy;
operation add_cast, add_elementwise, add_where, add_in_place, add_reduction, add_scan, add_matmul,
    add_summed_product, add_einsum, add_convolution, add_pooling, add_attention;

#endif
