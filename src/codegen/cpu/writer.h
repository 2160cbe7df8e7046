/* Writes a C function as named values in nested scopes. Each value is defined once, in the
 * outermost open scope where its operands exist. That gives common subexpression elimination and
 * loop-invariant hoisting. */
#ifndef KILN_CODEGEN_CPU_WRITER_H
#define KILN_CODEGEN_CPU_WRITER_H

#include "base/hash.h"
#include "codegen/printer.h"
#include "ir/verify.h"

/* A scalar or a vector in the generated code. A vector of bools is a mask. */
typedef struct cpu_value {
    const char *text;
    kiln_dtype type;
    int depth; /* of the scope that defines it */
    bool is_vector, is_constant;
    int64_t number; /* the bits of a constant, which every lane has */
    /* If not NULL, it is this named i64 plus `offset`. Sums keep their constant last, where the C
     * compiler makes it the displacement of an address. */
    const char *root;
    int64_t offset;
} cpu_value;

/* Parts of the prelude that a kernel gets only if it needs them. */
enum {
    CPU_NEEDS_NARROW = 1,
    CPU_NEEDS_MATH_32 = 2,
    CPU_NEEDS_GROUPS = 4,
    CPU_NEEDS_SORT_32 = 8,
    CPU_NEEDS_SORT_64 = 16,
    CPU_NEEDS_MATH_64 = 32,
    CPU_NEEDS_TRIGONOMETRY = 64,
    CPU_NEEDS_INTEGERS = 128,
    CPU_NEEDS_PANELS = 256,
    CPU_NEEDS_AMX = 512
};

enum { CPU_MAX_DEPTH = 2 * KILN_MAX_BLOCK_DEPTH + KILN_MAX_AXES + 16 };

typedef struct cpu_writer {
    kiln_printer printer; /* holds the strings, and the functions that come before this one */
    kiln_status status;
    int lanes;
    bool is_x86;
    bool has_avx2; /* and nothing better */
    unsigned needs;
    struct {
        kiln_text text;
        unsigned serial;
    } scopes[CPU_MAX_DEPTH];
    int depth;
    int floor;       /* vectors and loads are not hoisted out of this scope */
    unsigned epoch;  /* loads are not reused from an earlier one */
    unsigned serial; /* the last number given to a name, a scope or a point */
    struct cpu_definition *definitions;
    size_t definition_count, definition_capacity;
} cpu_writer;

#define CPU_FORMAT(writer, ...) kiln_format(&(writer)->printer, __VA_ARGS__)

void kiln_cpu_line(cpu_writer *w, const char *format, ...) KILN_PRINTS;
/* A line in a scope further out, ahead of the scopes that are open within it. */
void kiln_cpu_line_at(cpu_writer *w, int depth, const char *line);
void kiln_cpu_open(cpu_writer *w, const char *heading);
void kiln_cpu_close(cpu_writer *w);
/* Opens a scope that runs with the returned counter at `from`, `from + step`, ... below `to`. */
cpu_value kiln_cpu_open_loop(cpu_writer *w, cpu_value from, cpu_value to, int64_t step);
/* Stops loads from being reused or hoisted across this point. */
void kiln_cpu_fence(cpu_writer *w);
void kiln_cpu_writer_free(cpu_writer *w);

/* "f32" or "f32v". Narrow floats are held as their bits, and a bool as u8. */
const char *kiln_cpu_type_name(kiln_dtype type, bool is_vector);
const char *kiln_cpu_new_name(cpu_writer *w, const char *stem);

cpu_value kiln_cpu_constant(cpu_writer *w, kiln_dtype type, kiln_bits bits);
/* Names a pure expression of values no deeper than `depth`, unless it has a name already. */
cpu_value kiln_cpu_define(cpu_writer *w, kiln_dtype type, bool is_vector, int depth,
                          const char *expression);
/* The same for an expression that reads memory. */
cpu_value kiln_cpu_define_load(cpu_writer *w, kiln_dtype type, bool is_vector, int depth,
                               const char *expression);
/* A new variable, here. Later assignments to it are not tracked: compute from copies of it. */
cpu_value kiln_cpu_declare(cpu_writer *w, kiln_dtype type, bool is_vector, const char *expression);

/* A memo of values under any other key, valid for as long as their scope is open. */
bool kiln_cpu_recall(const cpu_writer *w, kiln_hash key, cpu_value *value);
void kiln_cpu_remember(cpu_writer *w, kiln_hash key, cpu_value value);

/* Arithmetic on offsets and counts: i64 scalars that never wrap. */
cpu_value kiln_cpu_number(cpu_writer *w, int64_t number);
cpu_value kiln_cpu_sum(cpu_writer *w, cpu_value a, cpu_value b);
cpu_value kiln_cpu_difference(cpu_writer *w, cpu_value a, cpu_value b);
cpu_value kiln_cpu_product(cpu_writer *w, cpu_value a, cpu_value b);
cpu_value kiln_cpu_least(cpu_writer *w, cpu_value a, cpu_value b);
/* For `a` that is not negative. */
cpu_value kiln_cpu_round_down(cpu_writer *w, cpu_value a, int64_t multiple);

static inline bool kiln_cpu_is(cpu_value value, int64_t number) {
    return value.is_constant && value.number == number;
}
/* The value less its `offset`. */
static inline cpu_value kiln_cpu_root_of(cpu_value value) {
    return value.root ? (cpu_value){value.root, value.type, value.depth} : value;
}
static inline int kiln_cpu_deeper(int depth, cpu_value value) {
    return value.depth > depth ? value.depth : depth;
}

/* arithmetic.c: any elementwise op, on any mix of scalars and vectors. */
cpu_value kiln_cpu_apply(cpu_writer *w, kiln_op op, kiln_dtype type, const cpu_value *operands);
cpu_value kiln_cpu_binary(cpu_writer *w, kiln_op op, cpu_value a, cpu_value b);
cpu_value kiln_cpu_select(cpu_writer *w, cpu_value condition, cpu_value a, cpu_value b);
cpu_value kiln_cpu_cast(cpu_writer *w, kiln_dtype type, cpu_value value);
/* A vector stays as it is. */
cpu_value kiln_cpu_splat(cpu_writer *w, cpu_value value);

#endif
