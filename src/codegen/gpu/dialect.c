/* What the OpenCL C and GLSL dialects share. */
#include "codegen/gpu/dialect.h"

static unsigned needs_of(const kiln_inst *inst) {
    if (inst->op == KILN_OP_NOP || inst->op == KILN_OP_PRINT || inst->type == KILN_AUTO ||
        gpu_bytes(inst->type) < 8)
        return 0;
    bool is_atomic = inst->op == KILN_OP_ATOMIC || inst->op == KILN_OP_CAS;
    return KILN_FEATURE_INT64 | (inst->type == KILN_F64 ? KILN_FEATURE_FLOAT64 : 0) |
           (is_atomic ? KILN_FEATURE_INT64_ATOMICS : 0);
}

void kiln_gpu_find_needs(gpu_lowering *g) {
    for (kiln_ref i = 1; i < g->count; i++) g->needs |= needs_of(&g->ir->insts[i]);
    if (g->target->has_addresses) g->needs |= KILN_FEATURE_INT64;
    unsigned lacking = g->needs & ~g->target->features;
    if (lacking)
        g->status = kiln_fail(KILN_E_UNAVAILABLE, "kernel %s needs %s, which the device lacks",
                              g->ir->name, kiln_feature_name((kiln_feature)(lacking & -lacking)));
}

void kiln_gpu_print_needs(const gpu_lowering *g, kiln_text *text) {
    if (g->needs & KILN_FEATURE_INT64) kiln_text_printf(text, "#define KILN_INT64\n");
    if (g->needs & KILN_FEATURE_FLOAT64) kiln_text_printf(text, "#define KILN_FLOAT64\n");
    if (g->target->has_dot_products && gpu_uses_op(g, KILN_OP_DOT4, KILN_OP_DOT4))
        kiln_text_printf(text, "#define KILN_DOT_PRODUCTS\n");
    if (g->needs & KILN_FEATURE_INT64_ATOMICS)
        kiln_text_printf(text, "#define KILN_INT64_ATOMICS\n");
}

const char *kiln_gpu_offset_address(gpu_lowering *g, kiln_ref buffer, gpu_sum index) {
    int size = gpu_bytes(kiln_ir_type(g->ir, buffer));
    const char *base =
        index.text ? kiln_gpu_let(g, "u32", "to_u32(%s) * %du", index.text, size) : "0u";
    return GPU_TEXT(g, "%s, (%s + %uu)", kiln_gpu_uniform(g, buffer), base,
                    (uint32_t)index.offset * (uint32_t)size);
}

void kiln_gpu_print_scalar(gpu_lowering *g, int word, const char *bits, kiln_text *text) {
    if (word >= g->ir->param_count) {
        kiln_text_printf(text, "  const u32 grid%d = %s;\n", word - g->ir->param_count, bits);
        return;
    }
    kiln_dtype type = g->ir->params[word].is_buffer ? KILN_U64 : g->ir->params[word].type;
    kiln_text_printf(text, "  const %s p%d = %s;\n", gpu_type(type), word,
                     kiln_gpu_from_bits(g, type, bits));
}
