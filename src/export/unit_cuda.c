/* CUDA kernels, each in a namespace with a launcher that does what
 * kiln_complete_gpu_launch() does. */
#include "export/unit.h"

#include "base/error.h"
#include "codegen/gpu/launch.h"

#include <inttypes.h>
#include <string.h>

extern const char kiln_prelude_cuda_launch_in[], kiln_prelude_integers_in[],
    kiln_prelude_cuda_ptx_cu[];

/* An expression of the integer parameters, as C; or NULL if it is anything else. */
static const char *expression_text(const kiln_ir *ir, kiln_ref expression, kiln_printer *out) {
    static const char *const patterns[KILN_OP_COUNT] = {[KILN_OP_CAST] = "$0",
                                                        [KILN_OP_NEG] = "0ull - $0",
                                                        [KILN_OP_ADD] = "(u64)$0 + $1",
                                                        [KILN_OP_SUB] = "(u64)$0 - $1",
                                                        [KILN_OP_MUL] = "(u64)$0 * $1",
                                                        [KILN_OP_DIV] = "grid_div($0, $1)",
                                                        [KILN_OP_REM] = "grid_rem($0, $1)",
                                                        [KILN_OP_INDEX_DIV] = "grid_div($0, $1)",
                                                        [KILN_OP_INDEX_MOD] = "grid_rem($0, $1)",
                                                        [KILN_OP_MAX] = "grid_max($0, $1)",
                                                        [KILN_OP_MIN] = "grid_min($0, $1)",
                                                        [KILN_OP_SHL] = "grid_shl($0, $1)",
                                                        [KILN_OP_SHR] = "grid_shr($0, $1)",
                                                        [KILN_OP_AND] = "$0 & $1",
                                                        [KILN_OP_OR] = "$0 | $1",
                                                        [KILN_OP_XOR] = "$0 ^ $1",
                                                        [KILN_OP_EQ] = "$0 == $1",
                                                        [KILN_OP_NE] = "$0 != $1",
                                                        [KILN_OP_LT] = "$0 < $1",
                                                        [KILN_OP_LE] = "$0 <= $1",
                                                        [KILN_OP_SELECT] = "$0 ? $1 : $2"};
    const kiln_inst *inst = &ir->insts[expression];
    if (kiln_dtype_is_float(inst->type)) return NULL;
    const char *type = gpu_type(inst->type), *operands[3];
    if (inst->op == KILN_OP_PARAM)
        return kiln_format(out, "((%s)words[%" PRIu64 "])", type, inst->imm);
    if (!(kiln_ops[inst->op].flags & KILN_LANEWISE))
        return kiln_format(out, "((%s)%" PRIu64 "ull)", type, inst->imm);
    for (int k = 0; k < kiln_ops[inst->op].arity; k++)
        if (!patterns[inst->op] || !(operands[k] = expression_text(ir, inst->args[k], out)))
            return NULL;
    return kiln_format(out, "((%s)(%s))", type,
                       kiln_format_pattern(out, patterns[inst->op], operands));
}

static const char *four_numbers(const kiln_ir *ir, const kiln_ref *expressions, kiln_printer *out) {
    const char *texts[KILN_WINDOW_RANK];
    for (int i = 0; i < KILN_WINDOW_RANK; i++)
        if (!(texts[i] = expression_text(ir, expressions[i], out))) return NULL;
    return kiln_format_pattern(out, "{(u64)$0, (u64)$1, (u64)$2, (u64)$3}", texts);
}

static kiln_status print_map(const kiln_ir *ir, const kiln_gpu_window *window, int position,
                             kiln_printer *out) {
    const char *sizes = four_numbers(ir, window->sizes, out),
               *strides = four_numbers(ir, window->strides, out);
    if (!sizes || !strides)
        return kiln_fail(
            KILN_E_LIMIT,
            "export: a stride in %s is more than integer arithmetic; try the target sm_90",
            ir->name);
    const kiln_tensor_map *map = &window->map;
    const char *start = kiln_format(out, "words[%" PRIu64 "]", ir->insts[window->buffer].imm);
    for (int i = 0; i < ir->param_count; i++) /* as in kiln_gpu_map_window() */
        if (ir->params[i].is_buffer) start = kiln_format(out, "either(%s, words[%d])", start, i);
    kiln_print_line(out,
                    "TRY(describe(&maps[%d], %s, {%s, %s, {%u, %u, 1, 1}, %d, %d, %d, {%d, %d}, "
                    "{%d, %d}, {%d, %d}}));",
                    position, start, sizes, strides, map->box[0], map->box[1],
                    gpu_bytes(map->dtype), map->swizzle_bytes, map->rounds_to_tf32, map->steps[0],
                    map->steps[1], map->lower[0], map->lower[1], map->upper[0], map->upper[1]);
    return KILN_OK;
}

static kiln_status print_kernel(const kiln_unit_kernel *kernel, size_t number, kiln_printer *out) {
    static const char linkage[] = "extern \"C\"";
    const kiln_lowered *lowered = &kernel->lowered;
    const kiln_gpu_launcher *launcher = lowered->gpu;
    const char *source = lowered->source.chars + lowered->prelude_bytes,
               *entry = strstr(source, linkage);
    kiln_print_line(out, "namespace kernel_%zu {\n%.*sstatic%s", number, (int)(entry - source),
                    source, entry + strlen(linkage));
    kiln_print_open(out, "static int start(u64 *words, i64 x, i64 y, i64 z, void *stream)");
    kiln_print_line(out, "CUtensorMap maps[%d];", launcher->window_count + !launcher->window_count);
    for (int i = 0; i < launcher->window_count; i++)
        KILN_TRY(print_map(kernel->ir, &launcher->windows[i], i, out));
    kiln_print_line(out,
                    "return launch({(const void *)" KILN_ENTRY_NAME
                    ", %d, %d, %d, %zu, %d, %d}, words, maps, x, y, z, stream);",
                    kernel->ir->param_count, launcher->window_count, lowered->prototype.threads[0],
                    lowered->scratch_bytes, launcher->persistent_groups, launcher->is_linear);
    kiln_print_close(out);
    kiln_print_line(out, "}\n");
    return KILN_OK;
}

kiln_status kiln_unit_print_cuda(const kiln_unit *unit, kiln_printer *out) {
    const char *prelude = kiln_prelude_cuda_ptx_cu;
    size_t longest = 0; /* the longest prelude contains all the others */
    for (size_t i = 0; i < unit->count; i++) {
        const kiln_lowered *lowered = &unit->kernels[i].lowered;
        if (lowered->prelude_bytes > longest)
            prelude = lowered->source.chars, longest = lowered->prelude_bytes;
    }
    kiln_print_line(out, "#include <cuda.h>\n#pragma nv_diag_suppress 177, 186, 550\n\n%.*s\n%s%s",
                    (int)(longest ? longest : strlen(prelude)), prelude, kiln_prelude_integers_in,
                    kiln_prelude_cuda_launch_in);
    for (size_t i = 0; i < unit->count; i++) KILN_TRY(print_kernel(&unit->kernels[i], i, out));
    return KILN_OK;
}
