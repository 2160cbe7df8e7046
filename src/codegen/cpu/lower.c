/* The CPU lowering's entry: the kernel's function, its variables and its control flow. */
#include "codegen/codegen.h"

#include "codegen/cpu/lowering.h"

#include <inttypes.h>
#include <stdlib.h>

static void bind_scalar(cpu_lowering *c, kiln_ref ref, const char *expression) {
    kiln_cpu_bind(c, ref, NULL,
                  kiln_cpu_declare(&c->w, kiln_ir_type(c->ir, ref), false, expression));
}

static void declare_param(cpu_lowering *c, int position) {
    cpu_writer *w = &c->w;
    const kiln_param *param = &c->ir->params[position];
    const char *type = kiln_cpu_type_name(param->type, false);
    if (param->is_buffer) {
        const char *name = CPU_FORMAT(w, "buffer_%d", position);
        kiln_cpu_line(w, "%s *%s = (%s *)words[%d];", type, name, type, position);
        kiln_cpu_bind(c, param->ref, NULL, (cpu_value){.text = name});
    } else if (param->type == KILN_F32 || param->type == KILN_F64) {
        bind_scalar(c, param->ref,
                    CPU_FORMAT(w, "BITCAST(%s, u%s, words[%d])", type, type + 1, position));
    } else {
        bind_scalar(c, param->ref, CPU_FORMAT(w, "words[%d]", position));
    }
}

static void declare_scratch(cpu_lowering *c) {
    for (kiln_ref ref = 1; ref < c->ir->count; ref++) {
        const kiln_inst *inst = &c->ir->insts[ref];
        if (inst->op != KILN_OP_SCRATCH) continue;
        kiln_cpu_bind(c, ref, NULL,
                      (cpu_value){.text = kiln_cpu_new_array(c, inst->type, (int64_t)inst->imm)});
    }
}

static void open_instances(cpu_lowering *c) {
    static const char *const ids[] = {"id.x", "id.y", "id.z"};
    kiln_cpu_open(&c->w, "FOR_INSTANCES(id, grid, first, end)");
    for (kiln_ref ref = 1; ref < c->ir->count; ref++) {
        const kiln_inst *inst = &c->ir->insts[ref];
        if (inst->op == KILN_OP_PROGRAM_ID) bind_scalar(c, ref, ids[inst->imm]);
        if (inst->op == KILN_OP_PROGRAM_COUNT)
            bind_scalar(c, ref, CPU_FORMAT(&c->w, "grid[%d]", (int)inst->imm));
    }
}

static void fill_if_live(cpu_lowering *c, const cpu_tile *tile, kiln_ref value) {
    int64_t stack_bytes = kiln_cpu_open_guard(c, tile->axes);
    kiln_cpu_fill(c, tile, value, false);
    kiln_cpu_close_guard(c, stack_bytes);
}

/* Allocates storage for `ref`, and initialises it with `value`. */
static void materialize(cpu_lowering *c, kiln_ref ref, kiln_ref value) {
    kiln_axis_set axes = kiln_ir_axes(c->ir, ref);
    if (!axes) {
        bind_scalar(c, ref, kiln_cpu_uniform(c, value).text);
        return;
    }
    const cpu_binding *source = kiln_cpu_binding(c, value);
    bool is_alike = source && source->tile && source->tile->axes == axes;
    int inner = is_alike ? source->tile->inner : kiln_cpu_inner_axis(c, axes);
    cpu_tile *tile = kiln_cpu_new_tile(c, kiln_ir_type(c->ir, ref), axes, inner, 1, false);
    fill_if_live(c, tile, value);
    kiln_cpu_bind(c, ref, tile, (cpu_value){0});
}

static bool has_dot(const cpu_lowering *c, kiln_ref var) {
    for (kiln_ref ref = var; ref <= c->lifetimes[var].last_use; ref++)
        if (c->ir->insts[ref].op == KILN_OP_DOT && c->ir->insts[ref].args[0] == var) return true;
    return false;
}

static void lower_var(cpu_lowering *c, kiln_ref var) {
    kiln_ref initial = c->ir->insts[var].args[0];
    kiln_axis_set axes = kiln_ir_axes(c->ir, var);
    if (__builtin_popcountll(axes) != 2 || !(has_dot(c, var) || c->ir->hints[KILN_HINT_STRIPS])) {
        materialize(c, var, initial);
        return;
    }
    cpu_tile *tile = kiln_cpu_new_accumulator(c, var);
    if (kiln_ir_is_const(c->ir, initial) && c->ir->insts[initial].imm == 0)
        c->bindings[var].unset = kiln_cpu_declare(&c->w, KILN_BOOL, false, "1").text;
    else
        fill_if_live(c, tile, initial);
    kiln_cpu_bind(c, var, tile, (cpu_value){0});
}

/* Zeroes an accumulator whose zeroing was left to a `dot` that has not run. */
static void flush_zeros(cpu_lowering *c, kiln_ref var) {
    const cpu_binding *binding = kiln_cpu_binding(c, var);
    if (!binding->unset) return;
    kiln_cpu_line(&c->w, "if (%s) __builtin_memset(%s, 0, %" PRId64 ");", binding->unset,
                  binding->tile->pointer, binding->tile->bytes);
    kiln_cpu_line(&c->w, "%s = 0;", binding->unset);
}

static void lower_read(cpu_lowering *c, kiln_ref read) {
    kiln_ref var = c->ir->insts[read].args[0];
    const cpu_tile *tile = kiln_cpu_binding(c, var)->tile;
    if (tile && c->lifetimes[read].in_place)
        kiln_cpu_bind(c, read, tile, (cpu_value){0});
    else
        materialize(c, read, var);
}

static void lower_write(cpu_lowering *c, const kiln_inst *inst) {
    const cpu_binding *var = kiln_cpu_binding(c, inst->args[0]);
    if (var->tile)
        fill_if_live(c, var->tile, inst->args[1]);
    else
        kiln_cpu_line(&c->w, "%s = %s;", var->scalar.text, kiln_cpu_uniform(c, inst->args[1]).text);
}

/* Stores that share one loop nest. */
typedef struct storing {
    cpu_roots stores;
    int count;
    int vector;
    int row; /* the axis to prefetch along, or CPU_NO_AXIS */
} storing;

static void store_vectors(cpu_lowering *c, const cpu_point *point, const void *context) {
    enum { ROWS_AHEAD = 2 };
    const storing *s = context;
    cpu_value values[KILN_LENGTH(s->stores.refs)];
    if (c->transposed) kiln_cpu_prefetch_next_tile(c, point, c->transposed, s->vector);
    for (int i = 0; i < s->count; i++) {
        if (s->row != CPU_NO_AXIS)
            kiln_cpu_prefetch_row(c, point, s->stores.refs[i], s->row, ROWS_AHEAD);
        values[i] = kiln_cpu_value_at(c, point, c->ir->insts[s->stores.refs[i]].args[3]);
    }
    for (int i = 0; i < s->count; i++) {
        cpu_access access = kiln_cpu_access_at(c, point, s->stores.refs[i]);
        access.streams =
            kiln_cpu_streams(c) && kiln_dtype_size(access.type) * (size_t)c->w.lanes >= 16;
        if (i + 1 < s->count && kiln_cpu_index_steps_by(c, &access.index, 2)) {
            cpu_access next = kiln_cpu_access_at(c, point, s->stores.refs[i + 1]);
            if (kiln_cpu_store_pair(c, (cpu_access[]){access, next}, values + i)) {
                i++;
                continue;
            }
        }
        kiln_cpu_store(c, &access, values[i]);
    }
}

/* With those that directly follow it over the same axes, if they cannot meet, so that what their
 * values share is computed once. */
static storing group_stores(const cpu_lowering *c, kiln_ref first) {
    const kiln_ir *ir = c->ir;
    storing group = {{{first}}, 1};
    for (kiln_ref ref = first + 1; ir->hints[KILN_HINT_DISJOINT_STORES] && ref < ir->count &&
                                   group.count < (int)KILN_LENGTH(group.stores.refs);
         ref++) {
        if (!(kiln_ops[ir->insts[ref].op].flags & KILN_STATEMENT)) continue;
        if (ir->insts[ref].op != KILN_OP_STORE || ir->insts[ref].axes != ir->insts[first].axes)
            break;
        group.stores.refs[group.count++] = ref;
    }
    return group;
}

/* A gather can be replaced by a transposed copy and a scatter cannot, so the store's own index
 * chooses the vector axis first. Returns the last store that it has lowered. */
static kiln_ref lower_stores(cpu_lowering *c, kiln_ref first) {
    storing group = group_stores(c, first);
    kiln_axis_set axes = kiln_ir_axes(c->ir, first), contiguous = 0;
    kiln_cpu_keep_shared(c, group.stores);
    int64_t stack_bytes = kiln_cpu_open_guard(c, axes);
    for (kiln_axis_set rest = axes; rest; rest &= rest - 1) {
        int axis = kiln_cpu_first_axis(rest);
        if (kiln_cpu_access_cost(c, first, axis) <= c->w.lanes &&
            2 * kiln_cpu_size(c, axis) >= c->w.lanes)
            contiguous |= kiln_cpu_bit(axis);
    }
    int vector = kiln_cpu_best_axis(c, group.stores, contiguous ? contiguous : axes);
    group.vector = vector;
    group.row = kiln_cpu_short_rows(c, first, vector);
    kiln_cpu_nest(c, group.stores, axes, vector, store_vectors, &group);
    kiln_cpu_close_guard(c, stack_bytes);
    return group.stores.refs[group.count - 1];
}

static void lower_guarded(cpu_lowering *c, kiln_ref ref, void (*lower)(cpu_lowering *, kiln_ref)) {
    int64_t stack_bytes = kiln_cpu_open_guard(c, kiln_ir_axes(c->ir, ref));
    lower(c, ref);
    kiln_cpu_close_guard(c, stack_bytes);
}

/* Every byte of the user's format is escaped, so it stays text. */
static void lower_print(cpu_lowering *c, const kiln_inst *inst) {
    kiln_text format = {0};
    for (const char *next = c->ir->strings[inst->imm]; *next; next++)
        kiln_text_printf(&format, "\\%03o", (unsigned char)*next);
    if (format.failed) c->w.status = KILN_E_NOMEM;
    const char *value = inst->args[0] ? kiln_cpu_uniform(c, inst->args[0]).text : "0";
    kiln_dtype type = inst->args[0] ? kiln_ir_type(c->ir, inst->args[0]) : KILN_I64;
    kiln_cpu_line(&c->w, "PRINT(\"%s\", (%s)%s);", kiln_text_chars(&format),
                  kiln_cpu_type_name(type, false), value);
    kiln_text_free(&format);
}

static kiln_ref lower_block(cpu_lowering *c, kiln_ref start);

static kiln_ref lower_loop(cpu_lowering *c, kiln_ref loop) {
    bool is_strip_mined = kiln_cpu_open_ir_loop(c, loop);
    kiln_ref end = lower_block(c, loop);
    if (is_strip_mined) kiln_cpu_close(&c->w);
    return end;
}

/* An `else` becomes a second `if`. Values are hoisted to just before a scope, and C allows nothing
 * between `}` and `else`. */
static kiln_ref lower_if(cpu_lowering *c, kiln_ref ref) {
    const char *condition = kiln_cpu_uniform(c, c->ir->insts[ref].args[0]).text;
    kiln_cpu_open(&c->w, CPU_FORMAT(&c->w, "if (%s)", condition));
    ref = lower_block(c, ref);
    if (c->w.status || c->ir->insts[ref].op != KILN_OP_ELSE) return ref;
    kiln_cpu_open(&c->w, CPU_FORMAT(&c->w, "if (!%s)", condition));
    return lower_block(c, ref);
}

/* Returns the last instruction that it has lowered. */
static kiln_ref lower_statement(cpu_lowering *c, kiln_ref ref) {
    kiln_inst inst = c->ir->insts[ref];
    kiln_cpu_fence(&c->w);
    if (inst.op >= KILN_OP_READ && inst.op <= KILN_OP_SCAN) flush_zeros(c, inst.args[0]);
    if (inst.op != KILN_OP_READ && inst.op != KILN_OP_STORE)
        kiln_cpu_keep_shared(c, (cpu_roots){{ref}});
    kiln_ref last =
        inst.op == KILN_OP_LOOP || inst.op == KILN_OP_REDUCE ? kiln_cpu_reduce_strips(c, ref) : 0;
    if (last) return last;
    switch (inst.op) {
    case KILN_OP_SORT: kiln_cpu_sort(c, ref); break;
    case KILN_OP_VAR: lower_var(c, ref); break;
    case KILN_OP_READ: lower_read(c, ref); break;
    case KILN_OP_WRITE: lower_write(c, &inst); break;
    case KILN_OP_REDUCE: lower_guarded(c, ref, kiln_cpu_reduce); break;
    case KILN_OP_SCAN: kiln_cpu_scan(c, ref); break;
    case KILN_OP_DOT: lower_guarded(c, ref, kiln_cpu_dot); break;
    case KILN_OP_FETCH:
        if (!c->lifetimes[ref].in_place) materialize(c, ref, ref);
        break;
    case KILN_OP_STORE: return lower_stores(c, ref);
    case KILN_OP_ATOMIC:
    case KILN_OP_CAS: kiln_cpu_atomic(c, ref); break;
    case KILN_OP_LOOP: return lower_loop(c, ref);
    case KILN_OP_IF: return lower_if(c, ref);
    case KILN_OP_RETURN: kiln_cpu_line(&c->w, "goto next_instance;"); break;
    case KILN_OP_PRINT: lower_print(c, &inst); break;
    default: kiln_cpu_line(&c->w, "%s;", kiln_ops[inst.op].name); break;
    }
    return ref;
}

/* Lowers what follows `start` and closes the open scope. Gives the `else` or `end` that it met. */
static kiln_ref lower_block(cpu_lowering *c, kiln_ref start) {
    int64_t stack_bytes = c->stack_bytes;
    kiln_ref ref = start + 1;
    for (; ref < c->ir->count && !c->w.status; ref++) {
        kiln_op op = c->ir->insts[ref].op;
        if (op == KILN_OP_ELSE || op == KILN_OP_END) break;
        if (kiln_ops[op].flags & KILN_STATEMENT) ref = lower_statement(c, ref);
    }
    if (!start) kiln_cpu_line(&c->w, "next_instance:;");
    kiln_cpu_close_guard(c, stack_bytes);
    return ref;
}

static kiln_status print_source(cpu_lowering *c, kiln_lowered *lowered) {
    kiln_text *out = &lowered->source;
    const kiln_text *functions = &c->w.printer.text, *body = &c->w.scopes[0].text;
    lowered->needs =
        (kiln_cpu_needs){c->word_bytes, c->w.needs, c->scattered_types, c->transposed_types};
    kiln_cpu_print_prelude(c->target, lowered->needs, out);
    lowered->prelude_bytes = out->length;
    kiln_text_printf(out,
                     "\n%svoid " KILN_ENTRY_NAME "(const u64 *words, const i64 *grid, u64 first, "
                     "u64 end, char *scratch, _Bool resumes, _Bool (*should_stop)(void)) {\n"
                     "  char *kept = scratch + %" PRId64 ";\n%s}\n",
                     kiln_text_chars(functions), c->most_stack_bytes, kiln_text_chars(body));
    if (!out->failed && !functions->failed && !body->failed) return KILN_OK;
    kiln_text_free(out);
    return KILN_E_NOMEM;
}

static kiln_status lower_kernel(cpu_lowering *c, kiln_lowered *out) {
    const kiln_ir *ir = c->ir;
    c->lifetimes = kiln_find_lifetimes(ir, &c->arena);
    /* Lowering a product adds expressions. */
    c->bindings = kiln_allocate_sparse(KILN_MAX_INSTS * sizeof *c->bindings);
    if (!c->lifetimes || !c->bindings) return KILN_E_NOMEM;
    c->word_bytes = c->target->lane_bytes ? c->target->lane_bytes : kiln_cpu_word_bytes(c);
    /* A mask of AVX-512 has 16 bits here, so narrower words use the registers of AVX2. */
    if (c->word_bytes < 4 && c->target->isa == KILN_ISA_AVX512) {
        c->narrower = *c->target;
        c->narrower.isa = KILN_ISA_AVX2;
        c->narrower.vector_bytes = 32;
        c->target = &c->narrower;
    }
    c->w.lanes = c->target->vector_bytes / c->word_bytes;
    c->w.has_avx2 = c->target->isa == KILN_ISA_AVX2;
    c->prefetch_bytes = ir->hints[KILN_HINT_PREFETCH];
    c->w.is_x86 = c->w.has_avx2 || c->target->isa == KILN_ISA_AVX512;
    kiln_cpu_weigh_axes(c);
    for (int i = 0; i < ir->param_count; i++) declare_param(c, i);
    declare_scratch(c);
    open_instances(c);
    lower_block(c, 0);
    if (c->polls) kiln_cpu_line(&c->w, "stopped:;");
    if (kiln_cpu_streams(c)) kiln_cpu_line(&c->w, "FINISH_STREAMS();");
    if (c->w.status || ir->status) return c->w.status ? c->w.status : ir->status;
    out->scratch_bytes = (size_t)(c->most_stack_bytes + c->kept_bytes);
    return print_source(c, out);
}

kiln_status kiln_lower_cpu(kiln_ir *ir, const kiln_target *target, kiln_lowered *out) {
    *out = (kiln_lowered){0};
    cpu_lowering *c = kiln_allocate(1, sizeof *c);
    if (!c) return KILN_E_NOMEM;
    c->ir = ir;
    c->target = target;
    kiln_status status = lower_kernel(c, out);
    kiln_cpu_writer_free(&c->w);
    kiln_arena_free(&c->arena);
    kiln_free_sparse(c->bindings, KILN_MAX_INSTS * sizeof *c->bindings);
    free(c);
    return status;
}
