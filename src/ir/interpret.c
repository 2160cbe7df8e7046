/* The interpreter. A statement visits its live lanes one by one, and evaluates its operands at
 * each. An expression caches its last value until one of its axes moves or the statement ends. */
#include "ir/interpret.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { STEPS_BETWEEN_CHECKS = 1 << 13 };

typedef struct axis_state {
    int64_t size, lane;
    int64_t live;      /* lanes below the bound, for the axes of the running statement */
    uint64_t moved_at; /* on the machine's clock */
} axis_state;

typedef struct cell {
    kiln_bits value;      /* an expression's cached value, or a loop's counter */
    uint64_t computed_at; /* on the machine's clock */
    kiln_bits *lanes;     /* a statement's tile, with its last axis fastest; or scratch memory */
    int64_t count;        /* of a running loop */
    kiln_ref partner;     /* the other end of a block, or the loop of a `break` or `continue` */
} cell;

typedef struct machine {
    const kiln_ir *ir;
    const uint64_t *words;
    const size_t *sizes;
    const int64_t *grid;
    int64_t instance[3];
    cell *cells;
    axis_state axes[KILN_MAX_AXES];
    kiln_axis_set dead;      /* the axes that a `reindex` has set past their bound */
    const kiln_inst *inst;   /* the running statement */
    uint64_t clock, started; /* and when it began */
    uint64_t next_check;
    kiln_status status;
    kiln_arena arena;
} machine;

static int first_axis(kiln_axis_set axes) { return __builtin_ctzll(axes); }
static int last_axis(kiln_axis_set axes) { return 63 - __builtin_clzll(axes); }

static void move_axis(machine *m, int axis, int64_t lane) {
    m->axes[axis].lane = lane;
    m->axes[axis].moved_at = ++m->clock;
}

/* The current element of a variable, or of the tile that a statement has yielded. */
static kiln_bits *stored_element(const machine *m, kiln_ref ref) {
    int64_t position = 0;
    for (kiln_axis_set rest = m->ir->insts[ref].axes; rest; rest &= rest - 1) {
        const axis_state *axis = &m->axes[first_axis(rest)];
        position = position * axis->size + axis->lane;
    }
    return &m->cells[ref].lanes[position];
}

static kiln_bits value_of(machine *m, kiln_ref ref);

static void fail_at(machine *m, const kiln_inst *inst, const char *problem) {
    if (m->status) return;
    char line[32] = "";
    int number = inst->line ? inst->line : m->inst->line;
    if (number) (void)snprintf(line, sizeof line, ", line %d", number);
    m->status =
        kiln_fail(KILN_E_INDEX, "%s%s, instance (%" PRId64 ", %" PRId64 ", %" PRId64 "): %s",
                  m->ir->name, line, m->instance[0], m->instance[1], m->instance[2], problem);
}

/* The address of an access, or NULL if it is masked off or out of bounds. */
static void *element(machine *m, const kiln_inst *access) {
    if (access->op != KILN_OP_CAS && !value_of(m, access->args[2])) return NULL;
    const kiln_inst *buffer = &m->ir->insts[access->args[0]];
    bool is_scratch = buffer->op == KILN_OP_SCRATCH;
    uint64_t start =
        is_scratch ? (uintptr_t)m->cells[access->args[0]].lanes : m->words[buffer->imm];
    size_t bytes = kiln_dtype_size(access->type),
           count = is_scratch ? buffer->imm : m->sizes[buffer->imm] / bytes;
    kiln_bits index = value_of(m, access->args[1]);
    if (m->status) return NULL;
    if (index < count) return (void *)(uintptr_t)(start + index * bytes);
    kiln_short_text problem;
    (void)snprintf(problem.chars, sizeof problem.chars,
                   "%s of %s[%" PRId64 "] is out of bounds: it has %zu elements",
                   access->op <= KILN_OP_FETCH ? "load" : kiln_ops[access->op].name,
                   kiln_ir_param(m->ir, access->args[0]).name, (int64_t)index, count);
    fail_at(m, access, problem.chars);
    return NULL;
}

static kiln_bits load(machine *m, const kiln_inst *inst) {
    const void *address = inst->axes & m->dead ? NULL : element(m, inst);
    return address ? kiln_bits_load(inst->type, address) : value_of(m, inst->args[3]);
}

static int64_t live_lanes(machine *m, int axis) {
    kiln_ref bound = m->ir->insts[m->ir->axes[axis]].args[0];
    int64_t size = m->axes[axis].size;
    return bound ? kiln_clamp((int64_t)value_of(m, bound), 0, size) : size;
}

static kiln_bits reindex(machine *m, const kiln_inst *inst) {
    kiln_axis_set bit = kiln_ir_axes(m->ir, inst->args[1]), dead = m->dead;
    int axis = first_axis(bit);
    int64_t lane = (int64_t)value_of(m, inst->args[2]), before = m->axes[axis].lane;
    if (inst->axes & dead) return 0;
    if (lane < 0 || lane >= m->axes[axis].size) {
        fail_at(m, inst, "a reindex names a lane outside its axis");
        return 0;
    }
    m->dead = lane < live_lanes(m, axis) ? dead & ~bit : dead | bit;
    move_axis(m, axis, lane);
    kiln_bits value = value_of(m, inst->args[0]);
    move_axis(m, axis, before);
    m->dead = dead;
    return value;
}

static kiln_bits compute(machine *m, const kiln_inst *inst) {
    if (inst->op == KILN_OP_LOAD) return load(m, inst);
    if (inst->op == KILN_OP_REINDEX) return reindex(m, inst);
    kiln_bits operands[3];
    int arity = kiln_ops[inst->op].arity;
    for (int k = 0; k < arity; k++) operands[k] = value_of(m, inst->args[k]);
    return kiln_op_apply(inst->op, inst->type, kiln_ir_type(m->ir, inst->args[arity - 1]),
                         operands);
}

static kiln_bits value_of(machine *m, kiln_ref ref) {
    const kiln_inst *inst = &m->ir->insts[ref];
    cell *c = &m->cells[ref];
    switch (inst->op) {
    case KILN_OP_CONST: return inst->imm;
    case KILN_OP_PARAM: return kiln_bits_wrap(inst->type, m->words[inst->imm]);
    case KILN_OP_PROGRAM_ID: return (kiln_bits)m->instance[inst->imm];
    case KILN_OP_PROGRAM_COUNT: return (kiln_bits)m->grid[inst->imm];
    case KILN_OP_AXIS: return (kiln_bits)m->axes[first_axis(inst->axes)].lane;
    case KILN_OP_LOOP: return c->value;
    default: break;
    }
    if (c->lanes) return *stored_element(m, ref);
    bool stale = c->computed_at < m->started;
    for (kiln_axis_set rest = inst->axes; rest && !stale; rest &= rest - 1)
        stale = c->computed_at < m->axes[first_axis(rest)].moved_at;
    if (stale) {
        c->value = compute(m, inst);
        c->computed_at = m->clock;
    }
    return c->value;
}

static bool may_continue(machine *m) {
    if (m->clock >= m->next_check && !m->status) {
        m->next_check = m->clock + STEPS_BETWEEN_CHECKS;
        m->status = kiln_check_interrupt();
    }
    return !m->status;
}

/* These two step through the live lanes of some axes, the last fastest. */
static bool first_lane(machine *m, kiln_axis_set axes) {
    for (; axes; axes &= axes - 1) {
        if (!m->axes[first_axis(axes)].live) return false;
        move_axis(m, first_axis(axes), 0);
    }
    return true;
}

static bool next_lane(machine *m, kiln_axis_set axes) {
    for (; axes; axes ^= (kiln_axis_set)1 << last_axis(axes)) {
        int axis = last_axis(axes);
        bool wraps = m->axes[axis].lane + 1 == m->axes[axis].live;
        move_axis(m, axis, wraps ? 0 : m->axes[axis].lane + 1);
        if (!wraps) return may_continue(m);
    }
    return false;
}

static kiln_bits combine(kiln_op op, kiln_dtype type, kiln_bits a, kiln_bits b) {
    kiln_dtype wide = kiln_dtype_is_narrow(type) ? KILN_F32 : type == KILN_BOOL ? KILN_I32 : type;
    kiln_bits operands[] = {kiln_bits_convert(wide, type, a), kiln_bits_convert(wide, type, b)};
    return kiln_bits_convert(type, wide, kiln_op_apply(op, wide, wide, operands));
}

/* A store, an atomic or a compare-and-swap. Gives the old element. */
static kiln_bits update(machine *m, const kiln_inst *inst) {
    void *address = element(m, inst);
    if (!address) return 0;
    kiln_bits value = value_of(m, inst->args[3]), old = kiln_bits_load(inst->type, address);
    if (inst->op == KILN_OP_ATOMIC && inst->imm)
        value = combine((kiln_op)inst->imm, inst->type, old, value);
    if (inst->op != KILN_OP_CAS || old == value_of(m, inst->args[2]))
        kiln_bits_store(inst->type, address, value);
    return old;
}

static void run_lane(machine *m, kiln_ref ref) {
    const kiln_inst *inst = m->inst;
    const kiln_ref *args = inst->args;
    switch (inst->op) {
    case KILN_OP_SORT:
    case KILN_OP_VAR:
    case KILN_OP_READ: *stored_element(m, ref) = value_of(m, args[0]); break;
    case KILN_OP_WRITE: *stored_element(m, args[0]) = value_of(m, args[1]); break;
    case KILN_OP_REDUCE:
    case KILN_OP_SCAN:
        *stored_element(m, args[0]) = combine((kiln_op)inst->imm, kiln_ir_type(m->ir, args[0]),
                                              *stored_element(m, args[0]), value_of(m, args[1]));
        if (inst->op == KILN_OP_SCAN) *stored_element(m, ref) = *stored_element(m, args[0]);
        break;
    case KILN_OP_FETCH: *stored_element(m, ref) = load(m, inst); break;
    case KILN_OP_STORE: update(m, inst); break;
    default: *stored_element(m, ref) = update(m, inst); break;
    }
}

/* An element of a dot's operand. Floats are multiplied and summed as doubles. */
typedef union factor {
    double real;
    uint64_t integer;
} factor;

/* Lays an operand out with a row for each live lane of `outer`. */
static void gather_factors(machine *m, kiln_ref operand, int outer, int inner, factor *rows) {
    kiln_dtype from = kiln_ir_type(m->ir, operand), to = kiln_ir_type(m->ir, m->inst->args[0]);
    for (int64_t i = 0; i < m->axes[outer].live; i++) {
        move_axis(m, outer, i);
        for (int64_t k = 0; k < m->axes[inner].live; k++, rows++) {
            move_axis(m, inner, k);
            rows->integer = kiln_bits_convert(to, from, value_of(m, operand));
            if (kiln_dtype_is_float(to)) rows->real = kiln_bits_to_double(to, rows->integer);
        }
    }
}

static kiln_bits add_products(kiln_dtype type, kiln_bits total, const factor *a, const factor *b,
                              int64_t count) {
    if (!kiln_dtype_is_float(type)) {
        for (int64_t k = 0; k < count; k++) total += a[k].integer * b[k].integer;
        return kiln_bits_wrap(type, total);
    }
    double sum = kiln_bits_to_double(type, total);
    for (int64_t k = 0; k < count; k++) sum += a[k].real * b[k].real;
    return kiln_bits_from_double(type, sum);
}

static void run_dot(machine *m) {
    const kiln_ir *ir = m->ir;
    kiln_ref var = m->inst->args[0], a = m->inst->args[1], b = m->inst->args[2];
    kiln_axis_set axes = kiln_ir_axes(ir, var);
    int row = first_axis(axes), column = last_axis(axes);
    int inner = first_axis(kiln_ir_axes(ir, m->inst->args[3]));
    bool swapped = (kiln_ir_axes(ir, a) >> column & 1) || (kiln_ir_axes(ir, b) >> row & 1);
    int64_t rows = m->axes[row].live, k_size = m->axes[inner].live;
    kiln_arena scratch = {0};
    factor *left =
        kiln_arena_zeroed(&scratch, (size_t)((rows + m->axes[column].live) * k_size), sizeof *left);
    if (!left) {
        m->status = KILN_E_NOMEM;
        return;
    }
    factor *right = left + rows * k_size;
    gather_factors(m, swapped ? b : a, row, inner, left);
    gather_factors(m, swapped ? a : b, column, inner, right);
    for (bool more = first_lane(m, axes); more; more = next_lane(m, axes))
        *stored_element(m, var) = add_products(kiln_ir_type(ir, var), *stored_element(m, var),
                                               left + m->axes[row].lane * k_size,
                                               right + m->axes[column].lane * k_size, k_size);
    kiln_arena_free(&scratch);
}

static int compare_keys(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static void sort_line(machine *m, kiln_ref ref, int axis, int64_t *line) {
    int64_t count = m->axes[axis].live;
    int64_t split = m->inst->args[2] ? (int64_t)value_of(m, m->inst->args[2]) : 0;
    for (int64_t i = 0; i < count; i++) {
        move_axis(m, axis, i);
        line[i] = (int64_t)*stored_element(m, ref);
        if (m->inst->args[2] && i && i != split && line[i] < line[i - 1])
            fail_at(m, m->inst, "the runs of a merge are not sorted");
    }
    qsort(line, (size_t)count, sizeof *line, compare_keys);
    for (int64_t i = 0; i < count; i++) {
        move_axis(m, axis, i);
        *stored_element(m, ref) = (kiln_bits)line[i];
    }
}

/* Sorts the keys that the statement has stored. */
static void run_sort(machine *m, kiln_ref ref) {
    kiln_axis_set own = kiln_ir_axes(m->ir, m->inst->args[1]), others = m->inst->axes & ~own;
    int64_t *line = kiln_allocate((size_t)m->axes[first_axis(own)].live, sizeof *line);
    if (!line) m->status = KILN_E_NOMEM;
    for (bool more = line && first_lane(m, others); more; more = next_lane(m, others))
        sort_line(m, ref, first_axis(own), line);
    free(line);
}

static void run_over_lanes(machine *m, kiln_ref ref) {
    const kiln_inst *inst = m->inst;
    kiln_axis_set axes = inst->axes;
    for (int k = 0; k < kiln_ops[inst->op].arity; k++) axes |= kiln_ir_axes(m->ir, inst->args[k]);
    for (kiln_axis_set rest = axes; rest; rest &= rest - 1)
        m->axes[first_axis(rest)].live = live_lanes(m, first_axis(rest));
    if (!first_lane(m, axes)) return;
    if (inst->op == KILN_OP_DOT) {
        run_dot(m);
        return;
    }
    do run_lane(m, ref);
    while (next_lane(m, axes));
    if (inst->op == KILN_OP_SORT) run_sort(m, ref);
}

/* The verifier has checked the format against the type. */
static void print(machine *m, const kiln_inst *inst) {
    const char *format = m->ir->strings[inst->imm];
    kiln_bits bits = inst->args[0] ? value_of(m, inst->args[0]) : 0;
    if (inst->args[0] && kiln_ir_type(m->ir, inst->args[0]) == KILN_F64)
        (void)printf(format, kiln_bits_to_double(KILN_F64, bits));
    else
        (void)printf(format, (long long)bits);
    (void)fflush(stdout);
}

/* Starts the loop's next iteration if it has one. Returns the instruction to resume after. */
static kiln_ref start_iteration(machine *m, kiln_ref loop, kiln_bits counter) {
    cell *c = &m->cells[loop];
    c->value = kiln_bits_wrap(kiln_ir_type(m->ir, loop), counter);
    return (int64_t)c->value < c->count ? loop : c->partner;
}

/* Returns the instruction to resume after. */
static kiln_ref run_statement(machine *m, kiln_ref ref) {
    const kiln_inst *inst = m->inst = &m->ir->insts[ref];
    kiln_ref partner = m->cells[ref].partner;
    m->started = ++m->clock;
    switch (inst->op) {
    case KILN_OP_LOOP:
        m->cells[ref].count = inst->args[0] ? (int64_t)value_of(m, inst->args[0]) : INT64_MAX;
        return start_iteration(m, ref, 0);
    case KILN_OP_IF: return value_of(m, inst->args[0]) ? ref : partner;
    case KILN_OP_ELSE: return partner;
    case KILN_OP_END:
        if (m->ir->insts[partner].op != KILN_OP_LOOP) return ref;
        return start_iteration(m, partner, m->cells[partner].value + 1);
    case KILN_OP_BREAK: return m->cells[partner].partner;
    case KILN_OP_CONTINUE: return start_iteration(m, partner, m->cells[partner].value + 1);
    case KILN_OP_RETURN: return m->ir->count;
    case KILN_OP_PRINT: print(m, inst); return ref;
    default: run_over_lanes(m, ref); return ref;
    }
}

/* Sets each `partner`. While a block is still open, that field links it to its enclosing block. */
static void match_blocks(machine *m) {
    const kiln_inst *insts = m->ir->insts;
    kiln_ref open = 0;
    for (kiln_ref ref = 1; ref < m->ir->count; ref++) {
        kiln_op op = insts[ref].op;
        if (op < KILN_OP_LOOP || op > KILN_OP_CONTINUE) continue;
        kiln_ref partner = open;
        if (op == KILN_OP_ELSE || op == KILN_OP_END) {
            open = m->cells[partner].partner;
            m->cells[partner].partner = ref;
        }
        while (op >= KILN_OP_BREAK && insts[partner].op != KILN_OP_LOOP)
            partner = m->cells[partner].partner;
        m->cells[ref].partner = op == KILN_OP_ELSE ? open : partner;
        if (op <= KILN_OP_ELSE) open = ref;
    }
}

static kiln_status prepare(machine *m) {
    const kiln_ir *ir = m->ir;
    m->cells = kiln_arena_zeroed(&m->arena, ir->count, sizeof *m->cells);
    if (!m->cells) return KILN_E_NOMEM;
    for (int i = 0; i < ir->axis_count; i++) m->axes[i].size = (int64_t)ir->insts[ir->axes[i]].imm;
    for (kiln_ref ref = 1; ref < ir->count; ref++) {
        const kiln_inst *inst = &ir->insts[ref];
        bool yields = (kiln_ops[inst->op].flags & KILN_YIELDS) && inst->op != KILN_OP_LOOP;
        if (!yields && inst->op != KILN_OP_VAR && inst->op != KILN_OP_SCRATCH) continue;
        int64_t lanes = inst->op == KILN_OP_SCRATCH ? (int64_t)inst->imm : 1;
        for (kiln_axis_set rest = inst->axes; rest; rest &= rest - 1)
            lanes *= m->axes[first_axis(rest)].size;
        m->cells[ref].lanes = kiln_arena_zeroed(&m->arena, (size_t)lanes, sizeof(kiln_bits));
        if (!m->cells[ref].lanes) return KILN_E_NOMEM;
    }
    match_blocks(m);
    return KILN_OK;
}

static kiln_status check_promises(const kiln_ir *ir, const uint64_t *words) {
    for (int i = 0; i < ir->param_count; i++) {
        const kiln_param *param = &ir->params[i];
        if (param->multiple_of <= 1) continue;
        kiln_bits bits = param->is_buffer ? words[i] : kiln_bits_wrap(param->type, words[i]);
        if (!param->is_buffer && kiln_dtype_is_signed(param->type) && (int64_t)bits < 0)
            bits = -bits;
        if (bits % param->multiple_of)
            return kiln_fail(KILN_E_INTERNAL, "%s: %s was promised to be a multiple of %u",
                             ir->name, param->name, param->multiple_of);
    }
    return KILN_OK;
}

static void run_instance(machine *m) {
    for (kiln_ref ref = 1; ref < m->ir->count && may_continue(m); ref++)
        if (kiln_ops[m->ir->insts[ref].op].flags & KILN_STATEMENT) ref = run_statement(m, ref);
    m->clock++;
}

kiln_status kiln_ir_interpret(const kiln_ir *ir, const uint64_t *words, const size_t *sizes,
                              const int64_t grid[3], bool may_stop) {
    KILN_TRY(check_promises(ir, words));
    machine m = {.ir = ir, .words = words, .sizes = sizes, .grid = grid};
    m.next_check = may_stop ? STEPS_BETWEEN_CHECKS : UINT64_MAX;
    m.status = prepare(&m);
    int64_t *at = m.instance;
    for (at[2] = 0; at[2] < grid[2] && !m.status; at[2]++)
        for (at[1] = 0; at[1] < grid[1] && !m.status; at[1]++)
            for (at[0] = 0; at[0] < grid[0] && may_continue(&m); at[0]++) run_instance(&m);
    kiln_arena_free(&m.arena);
    return m.status;
}
