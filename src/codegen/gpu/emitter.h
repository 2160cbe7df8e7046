/* The state of one GPU lowering, and the means to write its source.
 *
 * Every tile is unrolled over the slots of a layout, so generated code is all scalars. A value is
 * a string: the name of a constant that is in scope, or a literal. Values are remembered until
 * their block closes, so nothing is worked out twice. A failure sets `status` and all carries on. */
#ifndef KILN_CODEGEN_GPU_EMITTER_H
#define KILN_CODEGEN_GPU_EMITTER_H

#include "base/target.h"
#include "codegen/gpu/dialect.h"
#include "codegen/gpu/layout.h"
#include "codegen/printer.h"

enum { KILN_GPU_VECTOR_BYTES = 16, KILN_GPU_MAX_SLOTS = 2048 };

/* A tile in shared memory. Its first axis is contiguous. */
typedef struct kiln_shared_tile {
    kiln_dtype type;
    int rank;
    int axes[KILN_GPU_MAX_RANK], extents[KILN_GPU_MAX_RANK];
    int pitch; /* bytes from one row to the next */
    /* If 32, 64 or 128: two axes, cut into panels with rows that many bytes long, whose 16-byte
     * pieces are permuted as wgmma and TMA expect. */
    int swizzle;
    int64_t bytes;
    const char *base; /* its byte offset, as an expression */
} kiln_shared_tile;

/* What the plan says of one instruction. */
typedef struct kiln_gpu_note {
    kiln_ref latest;           /* the last statement that its value, or its being live, rests on */
    kiln_layout *layout;       /* of a statement; a variable's registers are r<ref>[slot] */
    uint8_t *scatter;          /* of an access, per axis: see kiln_gpu_nearest_axis() */
    bool wants_shared;         /* a statement's tile is used by threads that do not hold it */
    kiln_shared_tile *shared;  /* a copy of the value that can be read now */
    struct kiln_gpu_dot *dot;  /* of a dot */
    struct kiln_gpu_pipeline *pipeline; /* of a loop that feeds dots */
} kiln_gpu_note;

typedef struct kiln_gpu {
    kiln_ir *ir;
    const kiln_target *target;
    const kiln_dialect *dialect;
    kiln_status status;
    kiln_arena arena;

    /* The plan. */
    int threads;          /* that compute one instance: a power of two */
    kiln_gpu_note *notes; /* one for each instruction that there can be */
    const struct kiln_lifetime *lifetimes;
    kiln_spread spreads[KILN_MAX_AXES]; /* what each axis has wherever it can; extent 0 if none */
    int thrift;                         /* how often shared memory has been found too small */
    const char *prelude;                /* what a matrix unit adds to the dialect's */

    /* One attempt at writing the kernel. */
    kiln_printer out;
    bool again;         /* it found that the plan lacked a shared copy */
    kiln_ref statement; /* being written */
    kiln_ref loop;      /* the innermost one around it */
    int name_count, nesting;
    struct kiln_gpu_memory *memory;
    int64_t shared_bytes; /* the most in use at once */
} kiln_gpu;

/* emitter.c */

/* The registers of a layout and shared memory are planned already; these start and end a text. */
void kiln_gpu_begin_attempt(kiln_gpu *gpu);
void kiln_gpu_end_attempt(kiln_gpu *gpu);
/* Zeroed, for as long as the lowering. NULL, with `status` set, if memory ran out. */
void *kiln_gpu_allocate(kiln_gpu *gpu, size_t count, size_t size);

#define KILN_GPU_TEXT(gpu, ...) kiln_format(&(gpu)->out, __VA_ARGS__)
#define KILN_GPU_LINE(gpu, ...) kiln_print_line(&(gpu)->out, __VA_ARGS__)
#define KILN_GPU_PATTERN(gpu, pattern, ...)                                                        \
    kiln_format_pattern(&(gpu)->out, pattern, (const char *const[]){__VA_ARGS__})

/* A block, which starts with `head`. */
void kiln_gpu_open(kiln_gpu *gpu, const char *head);
void kiln_gpu_close(kiln_gpu *gpu);
/* Names a pure expression, unless it has a name already. */
const char *kiln_gpu_let(kiln_gpu *gpu, const char *type, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Names the value that an expression has here and now. */
const char *kiln_gpu_snapshot(kiln_gpu *gpu, const char *type, const char *expression);
/* NULL if nothing in scope is remembered under the key. */
const char *kiln_gpu_recall(const kiln_gpu *gpu, kiln_hash key);
const char *kiln_gpu_remember(kiln_gpu *gpu, kiln_hash key, const char *value);

/* In conditions NULL is true, and in sums it is zero. */
const char *kiln_gpu_both(kiln_gpu *gpu, const char *a, const char *b);
const char *kiln_gpu_sum(kiln_gpu *gpu, const char *type, const char *a, const char *b);
const char *kiln_gpu_plus(kiln_gpu *gpu, const char *base, int64_t offset); /* never NULL */
void kiln_gpu_line_if(kiln_gpu *gpu, const char *condition, const char *statement);

/* Among the threads that compute. */
void kiln_gpu_barrier(kiln_gpu *gpu);
/* The byte offset of shared memory that is free from now to the end of the statement `until`. */
int64_t kiln_gpu_reserve_shared(kiln_gpu *gpu, int64_t bytes, int alignment, kiln_ref until);
/* Comes before the writes to newly reserved memory, which some thread may still be reading. */
void kiln_gpu_claim_shared(kiln_gpu *gpu);

#endif
