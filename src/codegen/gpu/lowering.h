/* The state of one GPU lowering, and what its parts share.
 *
 * Every tile is unrolled over the slots of its layout, so generated code is all scalars. A value is
 * a string: the name of a constant that is in scope, or a literal. Values are memoised until their
 * block closes, so nothing is computed twice. A failure sets `status`, and lowering carries on
 * harmlessly. */
#ifndef KILN_CODEGEN_GPU_LOWERING_H
#define KILN_CODEGEN_GPU_LOWERING_H

#include "base/integers.h"
#include "codegen/codegen.h"
#include "codegen/gpu/layout.h"
#include "codegen/printer.h"
#include "passes/lifetimes.h"

enum {
    GPU_VECTOR_BYTES = 16,
    GPU_MOST_SLOTS = 1024,
    GPU_MOST_BLOCKS = 128,
    GPU_MOST_IN_FLIGHT = 4
};

/* A tile in shared memory. Its first axis is contiguous. */
typedef struct gpu_shared_tile {
    kiln_dtype type;
    int rank;
    int axes[KILN_GPU_MAX_RANK], extents[KILN_GPU_MAX_RANK];
    int origins[KILN_GPU_MAX_RANK]; /* the first lane that it holds */
    int pitch;                      /* bytes from one row to the next */
    /* 0, or the swizzle of wgmma and TMA: 32, 64 or 128. The tile then has two axes, and is cut
     * into panels with rows that many bytes long, whose 16-byte pieces are permuted. */
    int swizzle;
    bool rounds_to_tf32; /* as it is filled, since wgmma would truncate */
    int64_t bytes;
    const char *base; /* its byte offset, as an expression */
} gpu_shared_tile;

/* What is known of one instruction. */
typedef struct gpu_note {
    const kiln_layout *layout; /* of a statement; a variable's registers are r<ref>[slot] */
    kiln_ref reduce;       /* of a variable that stays as per-thread partials until it is read */
    bool wants_shared;     /* its tile is used by threads that do not hold it */
    uint8_t *vector_lanes; /* of an access, for each axis; 0 until it is asked for */
    uint8_t *equal_lanes;  /* likewise: how many neighbours read the same element */
    bool is_image;         /* of a buffer that is read through a sampler */
    bool has_matrices;     /* of a variable that is partly in cooperative matrices */
    struct gpu_dot *dot;
    struct gpu_pipeline *pipeline; /* of a loop whose dots are pipelined */
    struct gpu_stream *stream;     /* of a load that threads read from shared memory */
    struct gpu_tma_store *tma_store;
    bool makes_weights; /* it is part of an operand that tensor cores take from registers */

    /* Reset each time that the body is generated. */
    const char **values; /* by slot: what it yields, or a variable's initial value */
    const gpu_shared_tile *shared;
    int64_t scratch_offset; /* of a `scratch`, in shared memory */
} gpu_note;

/* An integer: text + offset. A NULL text is 0. */
typedef struct gpu_sum {
    const char *text;
    int64_t offset;
} gpu_sum;

typedef struct gpu_writer {
    kiln_printer body, head; /* the head comes first in the kernel's function */
    kiln_text definitions;   /* and these before it */
    struct gpu_known *known;
    struct gpu_thread_base *bases;
    size_t known_count, known_capacity, base_count, base_capacity;
    int buckets[1 << 13];
    int name_count, nesting, barrier_count;

    struct {
        int64_t offset, end;
        kiln_ref until;
    } blocks[GPU_MOST_BLOCKS]; /* of shared memory */
    int block_count;
    int64_t shared_bytes;       /* the most in use at once */
    bool has_early_words;       /* of quantised weights, loaded since the last reduction */
    bool has_read, has_written; /* written buffers or scratch, since the last barrier */
    bool has_used_buffers;      /* and not scratch alone */
    kiln_ref statement;         /* being written */
    const struct gpu_dot *in_flight[GPU_MOST_IN_FLIGHT]; /* not yet awaited, the oldest first */
    int in_flight_count;
    int box_count; /* that TMA has stored since the block began */
    bool again;    /* a tile needs a shared copy, so generate the body again */
} gpu_writer;

typedef struct gpu_lowering {
    kiln_ir *ir;
    const kiln_target *target;
    const struct gpu_dialect *dialect;
    unsigned needs; /* of kiln_feature */
    kiln_status status;
    kiln_arena arena;
    const kiln_lifetime *lifetimes;
    kiln_ref count;  /* of instructions, before the lowering added any */
    gpu_note *notes; /* KILN_MAX_INSTS of them */

    int threads;       /* that compute one instance: a power of two */
    int local_size[3]; /* any threads beyond `threads` repeat others' work, and store nothing */
    int subgroup_size; /* of the threads that can shuffle, or 0 */
    kiln_dim_layout preferred[KILN_MAX_AXES]; /* each axis's preferred layout; extent 0 if none */
    int64_t bound_multiples[KILN_MAX_AXES];   /* what divides each axis's bound */
    int dropped_stages;                       /* to make the pipeline fit shared memory */
    int k_slice; /* if not 0, dots are loaded and multiplied in slices this long */
    bool has_dot, has_images, uses_hopper, uses_matrices;
    /* That are to fit a multiprocessor together. With 0, ptxas may save registers for as many as
     * can be, by making loads one at a time. */
    int min_groups;
    struct gpu_producer *producer; /* if TMA loads the operands of a loop */

    gpu_writer w;
    size_t prelude_bytes;
    bool is_storing; /* a store is being lowered */
} gpu_lowering;

static inline kiln_axis_set gpu_bit(int axis) { return (kiln_axis_set)1 << axis; }
static inline int gpu_first_axis(kiln_axis_set axes) { return __builtin_ctzll(axes); }
static inline int gpu_size(const gpu_lowering *g, int axis) {
    return (int)g->ir->insts[g->ir->axes[axis]].imm;
}
static inline int gpu_thread_bits(const gpu_lowering *g) { return __builtin_ctz(g->threads); }
static inline const char *gpu_type(kiln_dtype type) { return kiln_dtype_short_name(type); }
static inline int gpu_bytes(kiln_dtype type) { return (int)kiln_dtype_size(type); }
static inline bool gpu_is_image(const gpu_lowering *g, kiln_ref buffer) {
    return g->notes[buffer].is_image;
}
static inline bool gpu_uses_op(const gpu_lowering *g, kiln_op first, kiln_op last) {
    for (kiln_ref i = 1; i < g->count; i++)
        if (g->ir->insts[i].op >= first && g->ir->insts[i].op <= last) return true;
    return false;
}
/* Whether the statement accesses a written buffer, as against scratch. */
static inline bool gpu_uses_buffer(const gpu_lowering *g, kiln_ref statement) {
    const kiln_inst *inst = &g->ir->insts[statement];
    return inst->op >= KILN_OP_FETCH && inst->op <= KILN_OP_CAS &&
           g->ir->insts[inst->args[0]].op != KILN_OP_SCRATCH;
}
static inline bool gpu_has_spare_threads(const gpu_lowering *g) {
    return g->local_size[0] * g->local_size[1] * g->local_size[2] > g->threads;
}

/* writer.c */

#define GPU_TEXT(g, ...) kiln_format(&(g)->w.body, __VA_ARGS__)
#define GPU_LINE(g, ...) kiln_print_line(&(g)->w.body, __VA_ARGS__)

void kiln_gpu_free_writer(gpu_writer *w);
/* Zeroed, for as long as the lowering. NULL, with `status` set, if memory ran out. */
void *kiln_gpu_allocate(gpu_lowering *g, size_t count, size_t size);
void kiln_gpu_open(gpu_lowering *g, const char *head);
void kiln_gpu_close(gpu_lowering *g);
/* Binds a pure expression to a name, or returns the name that it has already. */
const char *kiln_gpu_let(gpu_lowering *g, const char *type, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Binds the current value of an impure expression to a new name. */
const char *kiln_gpu_snapshot(gpu_lowering *g, const char *type, const char *expression);
bool kiln_gpu_recall(const gpu_lowering *g, kiln_hash key, gpu_sum *value);
gpu_sum kiln_gpu_remember(gpu_lowering *g, kiln_hash key, gpu_sum value);
/* The name of the thread's base lane along a dim, or NULL if it is 0. Equal strides share a
 * name. */
const char *kiln_gpu_thread_base(gpu_lowering *g, const kiln_dim_layout *dim);
/* In a condition, NULL means true. */
const char *kiln_gpu_and(gpu_lowering *g, const char *a, const char *b);
static inline const char *gpu_condition(const char *condition) {
    return condition ? condition : "true";
}
const char *kiln_gpu_total(gpu_lowering *g, gpu_sum sum);
void kiln_gpu_line_if(gpu_lowering *g, const char *condition, const char *statement);
/* A barrier among the threads that compute, which leaves out TMA's producer. */
void kiln_gpu_barrier(gpu_lowering *g);

/* scalars.c */

const char *kiln_gpu_literal(gpu_lowering *g, kiln_dtype type, kiln_bits bits);
const char *kiln_gpu_cast(gpu_lowering *g, kiln_dtype to, kiln_dtype from, const char *value);
/* Expressions of a value's bits, as an unsigned integer, and of the value that low bits hold. */
const char *kiln_gpu_bits_of(gpu_lowering *g, kiln_dtype type, const char *value);
const char *kiln_gpu_from_bits(gpu_lowering *g, kiln_dtype type, const char *bits);
/* Any elementwise op. `from` is the type of the last operand. */
const char *kiln_gpu_apply(gpu_lowering *g, kiln_op op, kiln_dtype type, kiln_dtype from,
                           const char *const *operands);
const char *kiln_gpu_select(gpu_lowering *g, kiln_dtype type, const char *condition,
                            const char *value, const char *otherwise);
/* A vector is 1 to 16 bytes of consecutive elements. In registers it is u32, u32x2 or u32x4. */
const char *kiln_gpu_vector_type(int bytes);
const char *kiln_gpu_vector_of_words(gpu_lowering *g, const char *const *words, int bytes);
const char *kiln_gpu_pack(gpu_lowering *g, kiln_dtype type, const char *const *values, int lanes);
const char *kiln_gpu_unpack(gpu_lowering *g, kiln_dtype type, const char *vector, int lanes,
                            int lane);

/* values.c */

typedef struct gpu_lane {
    gpu_sum at;
    int span; /* the largest value of `at.text`, or -1 if that is unknown */
    int run;  /* divides `at.text`; the thread uses this many consecutive lanes */
} gpu_lane;

/* The coordinates at which an expression is evaluated. {0} suits a uniform one. */
typedef struct gpu_point {
    gpu_lane lanes[KILN_MAX_AXES];
    const char *guard; /* loads happen only if it holds */
    kiln_ref loop;     /* for loading ahead: this loop's counter has the value `step` */
    const char *step;
} gpu_point;

gpu_lane kiln_gpu_lane(gpu_lowering *g, const kiln_dim_layout *dim, int offset);
/* Sets the point's coordinates to those of a slot. */
void kiln_gpu_move_to_slot(gpu_lowering *g, const kiln_layout *layout, int slot, gpu_point *point);
/* Whether the lane is from 0 to below `size`. */
const char *kiln_gpu_below(gpu_lowering *g, const gpu_lane *lane, int size);
/* Whether the point is within the sizes and bounds of `axes`. */
const char *kiln_gpu_live(gpu_lowering *g, kiln_axis_set axes, const gpu_point *point);
/* Whether this thread is the first of those that replicate the same lanes. */
const char *kiln_gpu_is_leader(gpu_lowering *g, const kiln_layout *layout);
/* The memo key of `ref` at this point. `kind` tells values, indices and vectors apart. */
kiln_hash kiln_gpu_key(const gpu_lowering *g, char kind, kiln_ref ref, const gpu_point *point);
const char *kiln_gpu_value(gpu_lowering *g, kiln_ref ref, const gpu_point *point);
const char *kiln_gpu_uniform(gpu_lowering *g, kiln_ref ref);
gpu_sum kiln_gpu_index(gpu_lowering *g, kiln_ref ref, const gpu_point *point);
/* The vector of `lanes` values from the point along the axis, cast to `type`, with zeros at the
 * dead lanes of `zeroed`. */
const char *kiln_gpu_vector(gpu_lowering *g, kiln_ref ref, kiln_dtype type, const gpu_point *point,
                            int axis, int lanes, kiln_axis_set zeroed);

/* shortcuts.c */

/* The value of an expression that has a cheaper form than its parts', or NULL. */
const char *kiln_gpu_shortcut(gpu_lowering *g, kiln_ref ref, const gpu_point *point);

/* access.c */

/* The address and the predicate of a load, fetch, store or atomic at the point. */
const char *kiln_gpu_address(gpu_lowering *g, kiln_ref access, const gpu_point *point);
const char *kiln_gpu_predicate(gpu_lowering *g, kiln_ref access, const gpu_point *point);
/* In bytes, from the start of shared memory. */
gpu_sum kiln_gpu_scratch_offset(gpu_lowering *g, kiln_ref access, const gpu_point *point);
/* kiln_vector_lanes(), memoised, up to 16 bytes. */
int kiln_gpu_vector_lanes(gpu_lowering *g, kiln_ref access, int axis);
/* The element that a load or fetch gives. */
const char *kiln_gpu_load(gpu_lowering *g, kiln_ref access, const gpu_point *point);
/* The vector that a load gives from the point along the axis, or NULL if it is not loaded as one.
 */
const char *kiln_gpu_load_whole(gpu_lowering *g, kiln_ref load, const gpu_point *point, int axis,
                                int lanes);
/* Moves the point to `slot`; call it for each slot in order. At the start of each batch of slots it
 * issues all their loads for `ref`, so that those are in flight together. */
void kiln_gpu_visit(gpu_lowering *g, kiln_ref ref, const kiln_layout *layout, int slot,
                    gpu_point *point);
/* Issues the loads for every slot. */
void kiln_gpu_load_all(gpu_lowering *g, kiln_ref ref, const kiln_layout *layout, gpu_point *point);
/* Puts a barrier between accesses to written memory that other threads could reorder. */
void kiln_gpu_order_access(gpu_lowering *g, bool writes);
void kiln_gpu_store(gpu_lowering *g, kiln_ref store);
void kiln_gpu_store_vector(gpu_lowering *g, kiln_ref store, const gpu_point *point, int lanes,
                           const char *value);

/* store_fragments.c */

/* The layout of the columns, if the store has a matrix unit's layout and whole runs of `width`. */
const kiln_dim_layout *kiln_gpu_fragment_columns(const gpu_lowering *g, kiln_ref store, int width);
/* The vector of two values that a thread stores there. It moves the point along the columns. */
const char *kiln_gpu_pair_at(gpu_lowering *g, kiln_ref store, const kiln_dim_layout *columns,
                             int column, gpu_point *point);
/* False, with nothing written, unless it stores a tensor core's accumulator and can be widened. */
bool kiln_gpu_store_fragments(gpu_lowering *g, kiln_ref store);

/* sort.c */

void kiln_gpu_sort(gpu_lowering *g, kiln_ref sort);

/* atomics.c */

void kiln_gpu_atomic(gpu_lowering *g, kiln_ref atomic);

/* tally.c */

/* Gives each warp consecutive lanes of an axis that a tally ranks. */
void kiln_gpu_lay_out_tallies(gpu_lowering *g);
void kiln_gpu_tally(gpu_lowering *g, kiln_ref tally);

/* shared.c */

/* Allocates shared memory from now to the end of the statement `until`, and returns its byte
 * offset. Threads may still be reading its old contents, so put a barrier before the first
 * write. */
int64_t kiln_gpu_reserve(gpu_lowering *g, int64_t bytes, int alignment, kiln_ref until);
static inline void kiln_gpu_release_latest(gpu_lowering *g) {
    g->w.block_count -= g->w.block_count > 0;
}
/* Chooses the swizzle of a tile whose type and extents are set, and pads it to whole panels. */
void kiln_gpu_swizzle_tile(gpu_shared_tile *tile);
/* Sets the pitch and size of a tile whose type, axes, extents and swizzle are set. */
void kiln_gpu_measure_tile(gpu_shared_tile *tile, int padding_bytes);
/* The byte offset of the point's element. */
gpu_sum kiln_gpu_shared_offset(gpu_lowering *g, const gpu_shared_tile *tile,
                               const gpu_point *point);
/* A vector, and the statement that stores one. */
const char *kiln_gpu_load_shared(gpu_lowering *g, gpu_sum at, int bytes);
const char *kiln_gpu_shared_store(gpu_lowering *g, gpu_sum at, int bytes, const char *vector);
const char *kiln_gpu_read_shared(gpu_lowering *g, const gpu_shared_tile *tile,
                                 const gpu_point *point);
/* Whether the point is inside the tile, and this thread is the one to write it. */
const char *kiln_gpu_writes_at(gpu_lowering *g, const gpu_shared_tile *tile,
                               const kiln_layout *layout, const gpu_point *point);
/* Writes the value at every slot, with zeros for the dead lanes of `zeroed`. No barriers. */
void kiln_gpu_write_shared(gpu_lowering *g, const gpu_shared_tile *tile, kiln_ref ref,
                           const kiln_layout *layout, kiln_axis_set zeroed, gpu_point *point);
/* Copies the tile that a statement has just yielded to shared memory, for any thread to read. */
void kiln_gpu_share(gpu_lowering *g, kiln_ref statement);

/* plan.c */

/* Chooses the threads, and a layout for every statement. */
void kiln_gpu_plan(gpu_lowering *g);
/* Distributes the unused thread bits over the dims from `first` on, whose axes and extents are set.
 * It aims to coalesce the accesses in `expression`, or all of the kernel's if that is 0. `runs`,
 * unless it is NULL, gives the consecutive lanes that a thread holds along each dim. */
void kiln_gpu_distribute(gpu_lowering *g, kiln_layout *layout, int first, kiln_ref expression,
                         const int *runs);

/* variables.c */

/* Allocates the names of what a statement yields, one for each slot. NULL on failure. */
const char **kiln_gpu_new_values(gpu_lowering *g, kiln_ref statement);
void kiln_gpu_declare(gpu_lowering *g, kiln_ref var);
void kiln_gpu_read(gpu_lowering *g, kiln_ref read);
void kiln_gpu_write(gpu_lowering *g, kiln_ref write);
void kiln_gpu_reduce(gpu_lowering *g, kiln_ref reduce);
/* Makes each value the total over the threads that differ in `bits`, with the op of a `reduce` or
 * a `scan`: by shuffles within a subgroup, then through shared memory. Unless `earlier` is NULL,
 * the values of those threads that have a lower number are combined into it. */
void kiln_gpu_combine_threads(gpu_lowering *g, const kiln_inst *reduce, unsigned bits,
                              const char **values, const char **earlier, int count);

/* scan.c */

/* If the dim's axis is scanned, gives each warp or thread consecutive lanes where it can. */
void kiln_gpu_suit_scans(const gpu_lowering *g, kiln_dim_layout *dim);
void kiln_gpu_scan(gpu_lowering *g, kiln_ref scan);

/* dialect_cuda.c */

/* The statement after which a kernel may use its buffers. */
const char *kiln_gpu_await_prior_grid(gpu_lowering *g);

/* launch.c */

/* Opens the block in which one instance runs, and defines its program ids. */
void kiln_gpu_open_instance(gpu_lowering *g);
/* Notes what a driver and kiln_complete_gpu_launch() need. */
void kiln_gpu_describe_launch(gpu_lowering *g, kiln_lowered *out);

#endif
