/* What the parts of the CPU lowering share. docs/cpu.md gives the overview.
 *
 * Each statement becomes a loop nest over its axes, one of which is vectorised, and its expressions
 * are evaluated at a point inside that nest. An `int axis` is a bit's number in an axis set. */
#ifndef KILN_CODEGEN_CPU_LOWERING_H
#define KILN_CODEGEN_CPU_LOWERING_H

#include "base/integers.h"
#include "base/target.h"
#include "codegen/cpu/register_tile.h"
#include "codegen/cpu/writer.h"
#include "passes/lifetimes.h"

enum { CPU_MAX_LANES = 32, CPU_NO_AXIS = -1 };

/* An index whose lane l is base + pattern[l] + varying[l]. The pattern is known at compile time,
 * and selects the instructions of an access. */
typedef struct cpu_index {
    cpu_value base;   /* an i64 scalar */
    int64_t multiple; /* divides the base */
    int64_t period;   /* if not 0, the base is a multiple of this plus its constant offset */
    int64_t pattern[CPU_MAX_LANES];
    cpu_value varying; /* a vector, unless it has no text */
} cpu_index;

typedef struct cpu_coordinate {
    cpu_index index;
    cpu_value live;
    bool is_plain; /* a loop counter, or an aligned vector: within a tile's padded row */
} cpu_coordinate;

/* The coordinates at which an expression is evaluated. {0} suits a uniform one. */
typedef struct cpu_point {
    const cpu_coordinate *at[KILN_MAX_AXES];
    unsigned serial;
} cpu_point;

/* A tile in scratch memory. The inner axis is contiguous, and padded to whole vectors. */
typedef struct cpu_tile {
    const char *pointer;
    kiln_dtype type;
    kiln_axis_set axes;
    int inner;
    int64_t bytes;
    int64_t strides[KILN_MAX_AXES];
    int64_t panel_width, panel_stride; /* if not 0, the inner axis is cut into panels */
} cpu_tile;

/* The tile or C variable that holds an instruction's value, for as long as the scope stays open. */
typedef struct cpu_binding {
    const cpu_tile *tile;
    cpu_value scalar; /* if it has no axes */
    int depth;
    unsigned scope;
    const char *unset; /* of an accumulator: a C flag that says it is still to be zeroed */
    unsigned visit;    /* the last traversal that visited it */
} cpu_binding;

typedef struct cpu_lowering {
    cpu_writer w;
    kiln_ir *ir;
    const kiln_target *target;
    kiln_target narrower; /* the target, if it gives way to AVX2 */
    int word_bytes;
    const kiln_lifetime *lifetimes;
    cpu_binding *bindings;
    int axis_costs[KILN_MAX_AXES]; /* of the kernel's accesses, if that axis is vectorised */
    /* Scratch memory is a stack, then what is kept from one instance to the next. */
    int64_t stack_bytes, most_stack_bytes, kept_bytes;
    unsigned scattered_types, transposed_types; /* sets of the types that need those helpers */
    int prefetch_bytes;                         /* the prefetch distance of vector loads, or 0 */
    kiln_ref transposed; /* a load that the open nest has replaced by a transposed copy, or 0 */
    bool polls;          /* some loop may jump to the label `stopped` */
    kiln_arena arena;
    cpu_tile spare_tile; /* a placeholder for when memory has run out */
} cpu_lowering;

/* The expressions that a loop nest evaluates. Unused entries are 0. */
typedef struct cpu_roots {
    kiln_ref refs[32];
} cpu_roots;

static inline kiln_axis_set kiln_cpu_bit(int axis) { return (kiln_axis_set)1 << axis; }
static inline int kiln_cpu_first_axis(kiln_axis_set axes) { return __builtin_ctzll(axes); }
static inline int kiln_cpu_last_axis(kiln_axis_set axes) { return 63 - __builtin_clzll(axes); }
static inline int64_t kiln_cpu_size(const cpu_lowering *c, int axis) {
    return (int64_t)c->ir->insts[c->ir->axes[axis]].imm;
}
static inline bool kiln_cpu_streams(const cpu_lowering *c) {
    return c->ir->hints[KILN_HINT_STREAMS] &&
           (c->target->isa == KILN_ISA_AVX2 || c->target->isa == KILN_ISA_AVX512);
}

/* lanes.c */
int kiln_cpu_word_bytes(const cpu_lowering *c);

/* values.c */
/* The memo key of `ref` at this point. `kind` tells values, indices and chains apart. */
kiln_hash kiln_cpu_key(const cpu_point *point, kiln_ref ref, char kind);
cpu_value kiln_cpu_value_at(cpu_lowering *c, const cpu_point *point, kiln_ref ref);
cpu_value kiln_cpu_uniform(cpu_lowering *c, kiln_ref ref);
/* Gives an expression a known value at this one point. */
void kiln_cpu_assume(cpu_lowering *c, const cpu_point *point, kiln_ref ref, cpu_value value);
cpu_index kiln_cpu_index_at(cpu_lowering *c, const cpu_point *point, kiln_ref ref);
/* The lanes that are live along all of `axes`. */
cpu_value kiln_cpu_live(cpu_lowering *c, const cpu_point *point, kiln_axis_set axes);
/* How many lanes of the axis are live, or less than 1 if none is. */
cpu_value kiln_cpu_extent(cpu_lowering *c, int axis);
/* Whether that extent is always a multiple of the lanes. */
bool kiln_cpu_has_whole_vectors(cpu_lowering *c, int axis);
/* `point`, with an axis at one live lane. */
cpu_point kiln_cpu_at_lane(cpu_lowering *c, const cpu_point *point, int axis, cpu_value lane);
/* The same at `first + offset`, where `first` is a loop's counter and `period` its step. */
cpu_point kiln_cpu_at_offset(cpu_lowering *c, const cpu_point *point, int axis, cpu_value first,
                             int64_t period, int64_t offset);
/* With an axis at the vector that starts at `first`, a live multiple of the vector's length. */
cpu_point kiln_cpu_at_vector(cpu_lowering *c, const cpu_point *point, int axis, cpu_value first,
                             bool all_live);

/* indices.c */
cpu_index kiln_cpu_index_of(cpu_lowering *c, cpu_value value);
cpu_value kiln_cpu_index_value(cpu_lowering *c, const cpu_index *index, kiln_dtype type);
/* The pattern and the varying part, as one vector. */
cpu_value kiln_cpu_index_offsets(cpu_lowering *c, const cpu_index *index, kiln_dtype type);
/* Whether lane l is always base + l * step. */
bool kiln_cpu_index_steps_by(const cpu_lowering *c, const cpu_index *index, int64_t step);
cpu_index kiln_cpu_index_sum(cpu_lowering *c, cpu_index a, const cpu_index *b, kiln_dtype type);
/* `factor` is the same in every lane. */
cpu_index kiln_cpu_index_scale(cpu_lowering *c, cpu_index a, const cpu_index *factor,
                               kiln_dtype type);
/* index_div or index_mod. False, changing nothing, if the result would have no known pattern. */
bool kiln_cpu_index_divide(cpu_lowering *c, kiln_op op, cpu_index *a, int64_t divisor);

/* access.c */
typedef struct cpu_access {
    const char *pointer;
    kiln_dtype type;
    cpu_index index;
    cpu_value live;      /* the lanes within their bounds */
    cpu_value mask;      /* those of them that touch memory */
    cpu_value condition; /* if it has a text, the mask is `live` under this scalar */
    bool streams;        /* a store of a whole vector is non-temporal */
} cpu_access;

cpu_value kiln_cpu_load(cpu_lowering *c, const cpu_access *access, cpu_value fill);
void kiln_cpu_store(cpu_lowering *c, const cpu_access *access, cpu_value value);
/* Two stores with a stride of 2, which may interleave, as a complex number's parts do. False, with
 * nothing written, for any others. */
bool kiln_cpu_store_pair(cpu_lowering *c, const cpu_access accesses[2], const cpu_value values[2]);
/* That of a load, fetch, store or atomic. */
cpu_access kiln_cpu_access_at(cpu_lowering *c, const cpu_point *point, kiln_ref ref);

/* The stride of a load of this type that needs no mask, or 0. This may move ir->insts. */
kiln_ref kiln_cpu_stride_in_place(cpu_lowering *c, kiln_ref load, kiln_dtype type, int axis);
bool kiln_cpu_is_plain(const cpu_lowering *c, kiln_ref load, kiln_dtype type);
bool kiln_cpu_is_contiguous(cpu_lowering *c, kiln_ref load, kiln_dtype type, int axis);

/* prefetch.c */
/* Prefetches what a load or store will touch `lanes` further along `axis`. The point is at a single
 * lane of that axis. */
void kiln_cpu_prefetch_row(cpu_lowering *c, const cpu_point *point, kiln_ref ref, int axis,
                           int lanes);
/* Whether a load that is transposed to `vector` is prefetched a whole tile ahead. */
bool kiln_cpu_prefetches_next_tile(cpu_lowering *c, kiln_ref load, int vector);
/* Prefetches a part of that tile, for the vector at which a store is. */
void kiln_cpu_prefetch_next_tile(cpu_lowering *c, const cpu_point *point, kiln_ref load,
                                 int vector);
/* Prefetches `prefetch_bytes` past a load, unless that is 0. */
void kiln_cpu_prefetch_ahead(cpu_lowering *c, const cpu_access *access);
/* The other axis of a large store whose rows are short, or else CPU_NO_AXIS. */
int kiln_cpu_short_rows(cpu_lowering *c, kiln_ref store, int vector);
/* The store that directly follows a dot, if it is large and its addresses are cheap, or else 0. It
 * is worth prefetching, since its cache misses take as long as a product with a short K. */
kiln_ref kiln_cpu_store_after(cpu_lowering *c, kiln_ref dot, int row, int column);
/* Prefetches `lanes` elements of such a store, from a point that is at a single lane of each
 * axis. */
void kiln_cpu_prefetch_store(cpu_lowering *c, const cpu_point *point, kiln_ref store, int lanes);

/* tiles.c */
/* Axes other than the inner one are padded to a multiple of `rows`. A `kept` tile persists from one
 * instance to the next. */
cpu_tile *kiln_cpu_new_tile(cpu_lowering *c, kiln_dtype type, kiln_axis_set axes, int inner,
                            int rows, bool kept);
/* A kept tile of two axes, laid out as [inner / width][other / group + 1][width]. */
cpu_tile *kiln_cpu_new_panels(cpu_lowering *c, kiln_dtype type, int inner, int other, int width,
                              int group);
/* A kept tile of two axes, whose rows are whole registers and a multiple of `rows` in number. */
cpu_tile *kiln_cpu_new_rows(cpu_lowering *c, kiln_dtype type, int row, int inner, int rows);
/* A pointer to `count` elements, which last as a tile made here would. */
const char *kiln_cpu_new_array(cpu_lowering *c, kiln_dtype type, int64_t count);
/* A pointer to `count` i64 that persist from one instance to the next. */
const char *kiln_cpu_keep_words(cpu_lowering *c, int count);
cpu_access kiln_cpu_tile_access(cpu_lowering *c, const cpu_point *point, const cpu_tile *tile);
/* The C expression of the point's first element's address. */
const char *kiln_cpu_tile_address(cpu_lowering *c, const cpu_point *point, const cpu_tile *tile);
void kiln_cpu_bind(cpu_lowering *c, kiln_ref ref, const cpu_tile *tile, cpu_value scalar);
/* NULL if the value is not materialised, and has to be computed. */
const cpu_binding *kiln_cpu_binding(const cpu_lowering *c, kiln_ref ref);
/* The elements of a tile over these axes, unpadded. */
int64_t kiln_cpu_lanes_of(const cpu_lowering *c, kiln_axis_set axes);

/* estimates.c: the cost model. No result depends on it. */
void kiln_cpu_weigh_axes(cpu_lowering *c);
/* The axis to lay a tile out along. */
int kiln_cpu_inner_axis(const cpu_lowering *c, kiln_axis_set axes);
/* Roughly the cycles for one vector along `axis` of a load, a store or a materialised tile. */
int kiln_cpu_access_cost(const cpu_lowering *c, kiln_ref ref, int axis);
typedef struct cpu_work {
    int cycles;     /* per vector */
    int divisions;  /* of indices, that vary along the axis */
    bool is_costly; /* worth storing rather than recomputing */
} cpu_work;
cpu_work kiln_cpu_work_along(cpu_lowering *c, cpu_roots roots, int axis);
/* The one of `axes` that is cheapest to vectorise. */
int kiln_cpu_best_axis(cpu_lowering *c, cpu_roots roots, kiln_axis_set axes);

/* nest.c */
typedef void (*cpu_body)(cpu_lowering *c, const cpu_point *point, const void *context);
/* Opens a scope that runs if every axis has a live lane, as all of the functions below require.
 * Closing it frees the tiles made within, given what opening returned. */
int64_t kiln_cpu_open_guard(cpu_lowering *c, kiln_axis_set axes);
void kiln_cpu_close_guard(cpu_lowering *c, int64_t stack_bytes);
/* Opens a loop over the live lanes of an axis. */
cpu_value kiln_cpu_open_axis(cpu_lowering *c, int axis, int64_t step);
/* Runs `body` at each live lane of `axes`, but a vector at a time along `vector`. */
void kiln_cpu_visit(cpu_lowering *c, const cpu_point *point, kiln_axis_set axes, int vector,
                    cpu_body body, const void *context);
/* Runs a cheap `body` along one axis: in an unmasked main loop, and then as a masked tail. */
void kiln_cpu_visit_vectors(cpu_lowering *c, const cpu_point *point, int vector, cpu_body body,
                            const void *context);
/* A whole loop nest, with the loop order and the precomputed tables that suit `roots`. */
void kiln_cpu_nest(cpu_lowering *c, cpu_roots roots, kiln_axis_set axes, int vector, cpu_body body,
                   const void *context);
/* Precomputes the costly subexpressions that vary along `inner` alone, so that outer loops do not
 * repeat them. */
void kiln_cpu_tabulate(cpu_lowering *c, cpu_roots roots, int inner, bool is_vector);
/* Fills a tile with an expression, converted to its type. Padded rows allow a blockwise
 * transpose. */
void kiln_cpu_fill(cpu_lowering *c, const cpu_tile *tile, kiln_ref value, bool has_padded_rows);
/* Materialises the costly subexpressions of statements with the same axes that later ones use too.
 * It needs no guard. */
void kiln_cpu_keep_shared(cpu_lowering *c, cpu_roots statements);

/* partition.c */
/* Whether it compares an int that counts up along the axis with one that does not vary there. */
bool kiln_cpu_is_bound_test(cpu_lowering *c, kiln_ref ref, int axis);
/* As kiln_cpu_visit_vectors(), for an axis of several vectors. In the main loop, such `tests` are
 * scalars. */
void kiln_cpu_visit_partitions(cpu_lowering *c, const cpu_point *point, int vector,
                               const cpu_roots *tests, cpu_body body, const void *context);

/* loops.c */
/* Opens an IR `loop` and binds its counter. True if it is strip-mined, and so has opened two
 * scopes. */
bool kiln_cpu_open_ir_loop(cpu_lowering *c, kiln_ref loop);

/* groups.c: packing the narrow operands of a dot in words. */
typedef struct cpu_grouped {
    kiln_grouping how;
    int row, column, k_axis;
    kiln_ref left, right; /* before any cast that only widens them for the sums */
} cpu_grouped;
cpu_grouped kiln_cpu_group_dot(const cpu_lowering *c, kiln_ref dot, int row, int column);
/* The words that K fills, with the padding that the instruction needs. */
cpu_value kiln_cpu_word_count(cpu_lowering *c, const cpu_grouped *g);
void kiln_cpu_group_left(cpu_lowering *c, const cpu_grouped *g, const cpu_tile *rows);
void kiln_cpu_group_right(cpu_lowering *c, const cpu_grouped *g, const cpu_tile *panels);

/* bit_fields.c */
/* Packs a right operand that is decoded from bit fields along K. False for any other. */
bool kiln_cpu_pack_bit_fields(cpu_lowering *c, const cpu_grouped *g, const cpu_tile *panels);

/* strips.c */
/* Lowers a `reduce`, or a `loop` around one, if its window slides. Gives the last instruction that
 * it has lowered, or else 0. */
kiln_ref kiln_cpu_reduce_strips(cpu_lowering *c, kiln_ref ref);

/* byte_dots.c */
/* The value of a `dot4` or a `lookup4`. */
cpu_value kiln_cpu_bytes_at(cpu_lowering *c, const cpu_point *point, kiln_ref ref);
/* Lowers a `reduce` if it sums values that are made by `dot4`. Otherwise false. */
bool kiln_cpu_sum_byte_dots(cpu_lowering *c, kiln_ref statement);

/* reduce.c, scan.c, sort.c, dot.c and atomics.c */
/* The C lvalue of a variable at the point: one element, or a vector along its tile's inner axis. */
const char *kiln_cpu_variable_at(cpu_lowering *c, const cpu_point *point, const cpu_binding *var,
                                 bool is_vector);
void kiln_cpu_reduce(cpu_lowering *c, kiln_ref statement);
void kiln_cpu_scan(cpu_lowering *c, kiln_ref statement);
void kiln_cpu_sort(cpu_lowering *c, kiln_ref statement);
void kiln_cpu_dot(cpu_lowering *c, kiln_ref statement);
/* The tile for a variable that some `dot` adds to. */
cpu_tile *kiln_cpu_new_accumulator(cpu_lowering *c, kiln_ref var);
void kiln_cpu_atomic(cpu_lowering *c, kiln_ref statement);

#endif
