/* The GPU lowering's entry: the kernel's function and its control flow. The body is generated again
 * if some tile proves to need a copy in shared memory, or if it uses too much of that. */
#include "codegen/gpu/dialect.h"
#include "codegen/gpu/producer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DROPPED_STAGES = 6, LONGEST_K_SLICE = 32, SHORTEST_K_SLICE = 4 };

static kiln_ref write_block(gpu_lowering *g, kiln_ref start);

/* Assumes that these accesses have had no barrier since. An iteration follows the previous one, and
 * a branch may skip a barrier. */
static void assume_accesses(gpu_lowering *g, kiln_ref first, kiln_ref end) {
    for (kiln_ref i = first; i < end; i++) {
        kiln_op op = g->ir->insts[i].op;
        g->w.has_read |= op == KILN_OP_FETCH;
        g->w.has_written |= op > KILN_OP_FETCH && op <= KILN_OP_CAS;
        g->w.has_used_buffers |= gpu_uses_buffer(g, i);
    }
}

static bool is_for_pocl(const gpu_lowering *g) {
    return g->dialect == &kiln_gpu_opencl && g->target->is_cpu;
}

/* PoCL 3 copies the code after a conditional barrier once for each edge that leaves it. If one of
 * those edges is a masked store's branch, all threads follow thread 0's. So there, a block with a
 * barrier also ends in one, which threads reach by the same edge. */
static void close_block(gpu_lowering *g, int barriers_before) {
    if (is_for_pocl(g) && g->w.barrier_count > barriers_before) kiln_gpu_barrier(g);
    kiln_gpu_close(g);
}

/* For the same reason, a spacer keeps LLVM from merging a jump into a masked store's branch. */
static void write_jump(gpu_lowering *g, kiln_op op) {
    if (is_for_pocl(g)) GPU_LINE(g, "kiln_spacer();");
    GPU_LINE(g, "%s;", op == KILN_OP_RETURN && g->producer ? "goto done" : kiln_ops[op].name);
}

static bool fetches_within(const kiln_ir *ir, kiln_ref loop) {
    kiln_ref i = kiln_ir_block_end(ir, loop);
    while (i > loop && ir->insts[i].op != KILN_OP_FETCH) i--;
    return i > loop;
}

static kiln_ref write_loop(gpu_lowering *g, kiln_ref loop) {
    const kiln_inst *inst = &g->ir->insts[loop];
    gpu_pipeline *pipeline = g->notes[loop].pipeline;
    bool by_tma = g->producer && pipeline == g->producer->pipeline;
    const gpu_loader *loader = by_tma ? &kiln_gpu_loader_tma : &kiln_gpu_loader_threads;
    const char *count = inst->args[0] ? kiln_gpu_uniform(g, inst->args[0]) : NULL;
    const char **counter = kiln_gpu_new_values(g, loop);
    if (!counter) return loop;
    *counter = GPU_TEXT(g, "step%u", loop);
    /* Once, or the first fetch would have a barrier in every iteration. */
    if (g->w.has_written && fetches_within(g->ir, loop)) kiln_gpu_barrier(g);
    if (pipeline) {
        pipeline->count = count;
        kiln_gpu_open_words(g, pipeline);
        kiln_gpu_load_invariants(g, pipeline);
        loader->open(g, pipeline);
    }
    kiln_gpu_open(g, GPU_TEXT(g, "%sfor (%s %s = 0; %s; %s++)", pipeline ? "KILN_ROLLED " : "",
                              gpu_type(inst->type), *counter,
                              count ? GPU_TEXT(g, "%s < %s", *counter, count) : "", *counter));
    int barriers = g->w.barrier_count;
    assume_accesses(g, loop, kiln_ir_block_end(g->ir, loop));
    if (pipeline) kiln_gpu_advance_words(g, pipeline);
    if (pipeline) loader->begin_step(g, pipeline);
    kiln_ref end = write_block(g, loop);
    if (pipeline)
        loader->end_step(g, pipeline);
    else
        kiln_gpu_await_dots(g);
    close_block(g, barriers);
    if (pipeline) loader->close(g, pipeline);
    assume_accesses(g, 1, end);
    return end;
}

static kiln_ref write_if(gpu_lowering *g, kiln_ref ref) {
    kiln_gpu_open(g, GPU_TEXT(g, "if (%s)", kiln_gpu_uniform(g, g->ir->insts[ref].args[0])));
    for (;; kiln_gpu_open(g, "else")) {
        int barriers = g->w.barrier_count, in_flight = g->w.in_flight_count;
        ref = write_block(g, ref);
        if (!in_flight) kiln_gpu_await_dots(g);
        close_block(g, barriers);
        assume_accesses(g, 1, ref);
        if (g->status != KILN_OK || g->ir->insts[ref].op != KILN_OP_ELSE) return ref;
    }
}

/* The format is a user's text, so every byte of it is escaped. */
static void write_print(gpu_lowering *g, const kiln_inst *inst) {
    if (g->target->language != KILN_LANGUAGE_CUDA) return;
    const char *format = g->ir->strings[inst->imm];
    char *escaped = kiln_gpu_allocate(g, 4 * strlen(format) + 1, 1);
    for (size_t i = 0; escaped && format[i]; i++)
        (void)snprintf(escaped + 4 * i, 5, "\\%03o", (unsigned char)format[i]);
    const char *value = inst->args[0] ? kiln_gpu_uniform(g, inst->args[0]) : "0";
    if (escaped) GPU_LINE(g, "if (thread == 0) printf(\"%s\", %s);", escaped, value);
}

static void write_fetch(gpu_lowering *g, kiln_ref fetch) {
    const kiln_layout *layout = g->notes[fetch].layout;
    const char **values = kiln_gpu_new_values(g, fetch);
    gpu_point point = {0};
    kiln_gpu_order_access(g, false);
    for (int slot = 0, slots = kiln_layout_slots(layout); slot < slots && values; slot++) {
        kiln_gpu_visit(g, fetch, layout, slot, &point);
        values[slot] = kiln_gpu_load(g, fetch, &point);
    }
}

/* Returns the last instruction that it has written. */
static kiln_ref write_statement(gpu_lowering *g, kiln_ref ref) {
    kiln_op op = g->ir->insts[ref].op;
    g->w.statement = ref;
    switch (op) {
    case KILN_OP_SORT: kiln_gpu_sort(g, ref); break;
    case KILN_OP_VAR: kiln_gpu_declare(g, ref); break;
    case KILN_OP_READ: kiln_gpu_read(g, ref); break;
    case KILN_OP_WRITE: kiln_gpu_write(g, ref); break;
    case KILN_OP_REDUCE: kiln_gpu_reduce(g, ref); break;
    case KILN_OP_SCAN: kiln_gpu_scan(g, ref); break;
    case KILN_OP_DOT: kiln_gpu_write_dot(g, g->notes[ref].dot); break;
    case KILN_OP_FETCH: write_fetch(g, ref); break;
    case KILN_OP_STORE: kiln_gpu_store(g, ref); break;
    case KILN_OP_ATOMIC:
    case KILN_OP_CAS: (gpu_uses_buffer(g, ref) ? kiln_gpu_atomic : kiln_gpu_tally)(g, ref); break;
    case KILN_OP_LOOP: return write_loop(g, ref);
    case KILN_OP_IF: return write_if(g, ref);
    case KILN_OP_PRINT: write_print(g, &g->ir->insts[ref]); break;
    default: write_jump(g, op); break;
    }
    g->w.has_used_buffers |= gpu_uses_buffer(g, ref);
    if (g->notes[ref].wants_shared && g->status == KILN_OK) kiln_gpu_share(g, ref);
    return ref;
}

/* A wgmma frees its streams only once it has ended, and a held one starts in the next step. */
static kiln_ref write_with_streams(gpu_lowering *g, kiln_ref ref) {
    const gpu_dot *dot = g->notes[ref].dot;
    kiln_gpu_await_dots_before(g, ref);
    if (!dot || !g->producer || dot != g->producer->held_dot) kiln_gpu_acquire_streams(g, ref);
    kiln_ref partner = kiln_gpu_partner_store(g, ref);
    if (partner) kiln_gpu_acquire_streams(g, partner);
    kiln_ref last = write_statement(g, ref);
    if (!dot || dot->unit != &kiln_gpu_unit_wgmma) kiln_gpu_release_streams(g, ref);
    if (partner) kiln_gpu_release_streams(g, partner);
    return partner ? partner : last;
}

/* Writes what follows `start`. Gives the `else` or `end` that it met. */
static kiln_ref write_block(gpu_lowering *g, kiln_ref start) {
    kiln_ref ref = start + 1;
    g->w.box_count = 0;
    for (; ref < g->count && g->status == KILN_OK; ref++) {
        kiln_op op = g->ir->insts[ref].op;
        if (op == KILN_OP_ELSE || op == KILN_OP_END) break;
        if (kiln_ops[op].flags & KILN_STATEMENT) ref = write_with_streams(g, ref);
    }
    g->w.box_count = 0;
    return (kiln_ref)kiln_least(ref, g->count - 1);
}

static void write_body(gpu_lowering *g) {
    kiln_gpu_free_writer(&g->w);
    g->w.head.depth = g->w.body.depth = 1;
    for (kiln_ref i = 1; i < g->count; i++) {
        g->notes[i].values = NULL;
        g->notes[i].shared = NULL;
        const kiln_inst *inst = &g->ir->insts[i];
        if (inst->op == KILN_OP_SCRATCH)
            g->notes[i].scratch_offset = kiln_gpu_reserve(
                g, (int64_t)inst->imm * gpu_bytes(inst->type), GPU_VECTOR_BYTES, g->count);
    }
    if (gpu_has_spare_threads(g))
        kiln_print_line(&g->w.head,
                        "const i32 thread = to_i32(kiln_thread()) & %d; const bool is_active = "
                        "kiln_thread() < %d;",
                        g->threads - 1, g->threads);
    else if (g->producer)
        kiln_print_line(&g->w.head, "const i32 thread = threadIdx.x & %d;", g->threads - 1);
    else
        kiln_print_line(&g->w.head, "const i32 thread = to_i32(kiln_thread());");
    if (g->uses_hopper) kiln_print_line(&g->w.head, "const i32 warp_group = kiln_warp_group();");
    if (g->producer) kiln_gpu_specialize_warps(g);
    kiln_gpu_open_instance(g);
    if (g->producer) kiln_gpu_skip_other_team(g);
    kiln_gpu_open(g, "");
    write_block(g, 0);
    kiln_gpu_await_dots(g);
    close_block(g, 0);
    if (g->producer) GPU_LINE(g, "done:;");
    kiln_gpu_close(g);
    if (g->producer && g->producer->store_count) GPU_LINE(g, "kiln_tma_stores_wait<0>();");
    if (g->producer) kiln_gpu_close(g);
}

static void print_source(gpu_lowering *g, kiln_lowered *out) {
    const gpu_writer *w = &g->w;
    kiln_text *text = &out->source;
    kiln_gpu_describe_launch(g, out);
    g->dialect->open_kernel(g, &out->prototype, text);
    out->prelude_bytes = g->prelude_bytes;
    kiln_text_printf(text, "%s%s}\n", kiln_text_chars(&w->head.text),
                     kiln_text_chars(&w->body.text));
    if (w->head.text.failed || w->body.text.failed || w->definitions.failed)
        g->status = KILN_E_NOMEM;
}

/* Tries the next way to save shared memory. CUDA drops stages. OpenCL and Vulkan drop the pipeline,
 * and then halve the slices along K. */
static bool save_shared_memory(gpu_lowering *g) {
    if (!g->has_dot) return false;
    if (g->dialect == &kiln_gpu_cuda) return ++g->dropped_stages <= MOST_DROPPED_STAGES;
    g->k_slice = g->k_slice ? g->k_slice / 2 : LONGEST_K_SLICE;
    if (g->k_slice < SHORTEST_K_SLICE) return false;
    kiln_gpu_plan_operands(g);
    return true;
}

static void lower(gpu_lowering *g, kiln_lowered *out) {
    kiln_gpu_find_needs(g);
    if (g->status == KILN_OK) kiln_gpu_plan(g);
    if (g->status == KILN_OK) g->status = g->ir->status;
    while (g->status == KILN_OK) {
        write_body(g);
        if (g->w.again || g->status != KILN_OK || (g->producer && kiln_gpu_revise_producer(g)))
            continue;
        if (g->w.shared_bytes <= (int64_t)g->target->shared_bytes) {
            print_source(g, out);
            return;
        }
        if (!save_shared_memory(g))
            g->status = kiln_fail(KILN_E_LIMIT,
                                  "kernel %s: its tiles need %" PRId64
                                  " bytes of shared memory, but the device has %zu",
                                  g->ir->name, g->w.shared_bytes, g->target->shared_bytes);
    }
}

kiln_status kiln_lower_gpu(kiln_ir *ir, const kiln_target *target, kiln_lowered *out) {
    *out = (kiln_lowered){0};
    gpu_lowering *g = kiln_allocate(1, sizeof *g);
    if (!g) return KILN_E_NOMEM;
    g->ir = ir;
    g->target = target;
    g->dialect = target->language == KILN_LANGUAGE_CUDA     ? &kiln_gpu_cuda
                 : target->language == KILN_LANGUAGE_OPENCL ? &kiln_gpu_opencl
                                                            : &kiln_gpu_glsl;
    g->count = ir->count;
    g->notes = kiln_allocate_sparse(KILN_MAX_INSTS * sizeof *g->notes);
    g->lifetimes = kiln_find_lifetimes(ir, &g->arena);
    if (g->notes && g->lifetimes) lower(g, out);
    kiln_status status = g->notes && g->lifetimes ? g->status : KILN_E_NOMEM;
    kiln_gpu_free_writer(&g->w);
    kiln_arena_free(&g->arena);
    kiln_free_sparse(g->notes, KILN_MAX_INSTS * sizeof *g->notes);
    free(g);
    return status;
}
