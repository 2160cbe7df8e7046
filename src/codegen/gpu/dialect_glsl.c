/* GLSL for Vulkan. Buffers are passed by device address where that is supported, and otherwise
 * bound in order. Scalars and addresses are 32-bit words in push constants, or in one more buffer
 * if there are too many. */
#include "codegen/gpu/dialect.h"

#include <inttypes.h>

extern const char kiln_prelude_vulkan_glsl[], kiln_prelude_vulkan_math_glsl[],
    kiln_prelude_vulkan_pointers_glsl[], kiln_prelude_vulkan_bindings_glsl[],
    kiln_prelude_gpu_common_h[];

static const char *address(gpu_lowering *g, kiln_ref buffer, gpu_sum index) {
    if (!g->target->has_addresses) return kiln_gpu_offset_address(g, buffer, index);
    int size = gpu_bytes(kiln_ir_type(g->ir, buffer));
    const char *pointer = kiln_gpu_uniform(g, buffer);
    if (index.text)
        pointer = kiln_gpu_let(g, "u64", "%s + to_u64(to_i64(%s) * %d)", pointer, index.text, size);
    return GPU_TEXT(g, "(%s + %" PRIu64 "ul)", pointer, (uint64_t)index.offset * (uint64_t)size);
}

/* The storage feature for stores of this width, if the kernel needs it and the device has it. */
static unsigned narrow_stores(const gpu_lowering *g, int bytes) {
    unsigned feature = bytes == 1 ? KILN_FEATURE_STORAGE_8 : KILN_FEATURE_STORAGE_16;
    for (int i = 0; i < g->ir->param_count; i++)
        if (g->ir->params[i].written && gpu_bytes(g->ir->params[i].type) == bytes)
            return g->target->features & feature;
    return 0;
}

static bool rereads_buffers(const gpu_lowering *g) {
    for (kiln_ref ref = 1; ref < g->count; ref++)
        if (gpu_uses_buffer(g, ref) && g->ir->insts[ref].op != KILN_OP_STORE) return true;
    return false;
}

static void print_preludes(const gpu_lowering *g, const kiln_prototype *prototype,
                           kiln_text *text) {
    kiln_text_printf(text, "#version 450\n#define KILN_SHARED_VECTORS %" PRId64 "\n",
                     kiln_most(kiln_divide_up(g->w.shared_bytes, GPU_VECTOR_BYTES), 1));
    kiln_gpu_print_needs(g, text);
    for (int bytes = 1; bytes <= 2; bytes++)
        if (narrow_stores(g, bytes)) kiln_text_printf(text, "#define KILN_STORES_%d\n", 8 * bytes);
    if (prototype->subgroup_size)
        kiln_text_printf(text, "#define KILN_SUBGROUPS %d\n", prototype->subgroup_size);
    if (prototype->takes_addresses)
        kiln_text_printf(text, "#extension GL_EXT_buffer_reference : require\n");
    if (g->uses_matrices)
        kiln_text_printf(text, "#define KILN_MATRICES\n#define KILN_ROWS_FIRST %d\n",
                         g->target->has_rows_first);
    else if (gpu_uses_op(g, KILN_OP_DOT, KILN_OP_DOT))
        kiln_text_printf(text, "#define KILN_READS_VECTORS\n");
    if (g->target->keeps_specials) kiln_text_printf(text, "#define KILN_KEEPS_SPECIALS\n");
    if (g->target->rounds_halves) kiln_text_printf(text, "#define KILN_ROUNDS_HALVES\n");
    if (g->target->is_cpu) kiln_text_printf(text, "#define KILN_ROUNDS_QUOTIENTS\n");
    kiln_text_printf(text, "#define KILN_WRITTEN %s\n%s%s%s", rereads_buffers(g) ? "coherent" : "",
                     kiln_prelude_vulkan_glsl,
                     prototype->takes_addresses ? kiln_prelude_vulkan_pointers_glsl
                                                : kiln_prelude_vulkan_bindings_glsl,
                     kiln_prelude_gpu_common_h);
    if (!gpu_uses_op(g, KILN_OP_COPYSIGN, KILN_OP_HYPOT) &&
        !gpu_uses_op(g, KILN_OP_POW, KILN_OP_POW) && !gpu_uses_op(g, KILN_OP_REM, KILN_OP_REM))
        return;
    for (int bits = 32; bits <= (g->needs & KILN_FEATURE_FLOAT64 ? 64 : 32); bits *= 2)
        kiln_text_printf(text, "#define BITS %d\n%s", bits, kiln_prelude_vulkan_math_glsl);
}

static void print_buffer(const gpu_lowering *g, int param, int binding, kiln_text *text) {
    const kiln_param *buffer = &g->ir->params[param];
    int bytes = gpu_bytes(buffer->type);
    const struct {
        const char *type;
        int name;
        bool is_wanted;
    } views[] = {
        {"uint8_t", 1, buffer->written && bytes == 1 && narrow_stores(g, 1)},
        {"uint16_t", 2, buffer->written && bytes <= 2 && narrow_stores(g, 2)},
        {"uint", 4, bytes <= 4},
        {"uvec2", 8, true},
        {"uvec4", 16, true},
        {"uint64_t", 64, buffer->written && g->needs & KILN_FEATURE_INT64_ATOMICS},
    };
    const char *qualifier = buffer->written ? "KILN_WRITTEN " : "readonly ";
    for (size_t i = 0; i < KILN_LENGTH(views); i++)
        if (views[i].is_wanted)
            kiln_text_printf(text, "layout(binding = %d) %sbuffer view%d_%d { %s p%d_%d[]; };\n",
                             binding, qualifier, param, views[i].name, views[i].type, param,
                             views[i].name);
}

static void open_kernel(gpu_lowering *g, const kiln_prototype *prototype, kiln_text *text) {
    print_preludes(g, prototype, text);
    kiln_text_printf(text,
                     "\nlayout(local_size_x = %d, local_size_y = %d, local_size_z = %d) in;\n",
                     prototype->threads[0], prototype->threads[1], prototype->threads[2]);
    int binding = 0, bytes = 0;
    for (int i = 0; i < prototype->word_count; i++)
        if (kiln_pushed_bytes(prototype, i))
            bytes += kiln_pushed_bytes(prototype, i);
        else
            print_buffer(g, i, binding++, text);
    if (bytes <= g->target->push_constant_bytes)
        kiln_text_printf(text, "layout(push_constant) uniform");
    else
        kiln_text_printf(text, "layout(binding = %d) readonly buffer", binding);
    kiln_text_printf(text, " scalars { uint words[%d]; };\nvoid main() {\n", bytes / 4);
    for (int i = 0, at = 0; i < prototype->word_count; i++) {
        if (!kiln_pushed_bytes(prototype, i)) continue;
        const char *bits = GPU_TEXT(g, "words[%d]", at++);
        if (kiln_pushed_bytes(prototype, i) == 8)
            bits = GPU_TEXT(g, "packUint2x32(uvec2(%s, words[%d]))", bits, at++);
        kiln_gpu_print_scalar(g, i, bits, text);
    }
}

/* `precise` keeps a product and a sum from being fused. */
const gpu_dialect kiln_gpu_glsl = {
    .float_declaration = "precise $0 $1 = $2;",
    .declaration = "const $0 $1 = to_$0($2);",
    .float_patterns = {[KILN_OP_DIV] = "kiln_divide($0, $1)"},
    .opaque_zero = "grid0 >> 31",
    .function_prefix = "kiln_",
    .f32_suffix = "",
    .address = address,
    .open_kernel = open_kernel,
};
