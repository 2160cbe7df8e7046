/* OpenCL C 1.2. */
#include "codegen/gpu/dialect.h"

#include <inttypes.h>

extern const char kiln_prelude_opencl_cl[], kiln_prelude_gpu_casts_h[], kiln_prelude_gpu_common_h[];

static const char *address(gpu_lowering *g, kiln_ref buffer, gpu_sum index) {
    if (gpu_is_image(g, buffer)) return kiln_gpu_offset_address(g, buffer, index);
    return GPU_TEXT(g, "(%s + %s + %" PRId64 ")", kiln_gpu_uniform(g, buffer),
                    index.text ? index.text : "0", index.offset);
}

/* Scalars arrive as their bits, since a kernel cannot take a bool. */
static void print_parameters(gpu_lowering *g, const kiln_prototype *prototype, kiln_text *text) {
    for (int i = 0; i < prototype->word_count; i++) {
        kiln_word_kind kind = prototype->kinds[i];
        kiln_text_printf(text, i ? ", " : "");
        if (kind == KILN_WORD_IMAGE)
            kiln_text_printf(text, "__read_only image2d_t p%d", i);
        else if (kind == KILN_WORD_BUFFER)
            kiln_text_printf(text, "const __global u%d *restrict p%d",
                             8 * gpu_bytes(g->ir->params[i].type), i);
        else if (kind == KILN_WORD_WRITTEN)
            kiln_text_printf(text, "__global u%d *p%d", 8 * gpu_bytes(g->ir->params[i].type), i);
        else
            kiln_text_printf(text, "u%d word%d", 8 * (int)kind, i);
    }
}

static void open_kernel(gpu_lowering *g, const kiln_prototype *prototype, kiln_text *text) {
    kiln_gpu_print_needs(g, text);
    if (g->has_images) kiln_text_printf(text, "#define KILN_IMAGE_WIDTH %d\n", KILN_IMAGE_WIDTH);
    kiln_text_printf(text, "%s%s%s\n", kiln_prelude_gpu_casts_h, kiln_prelude_opencl_cl,
                     kiln_prelude_gpu_common_h);
    kiln_text_printf(text,
                     "__kernel __attribute__((reqd_work_group_size(%d, %d, %d)))\n"
                     "void " KILN_ENTRY_NAME "(",
                     prototype->threads[0], prototype->threads[1], prototype->threads[2]);
    print_parameters(g, prototype, text);
    kiln_text_printf(text, ") {\n");
    if (g->w.shared_bytes)
        kiln_text_printf(text, "  __local u32x4 kiln_shared[%" PRId64 "];\n",
                         kiln_divide_up(g->w.shared_bytes, GPU_VECTOR_BYTES));
    for (int i = 0; i < prototype->word_count; i++)
        if (prototype->kinds[i] <= KILN_WORD_LARGEST_SCALAR)
            kiln_gpu_print_scalar(g, i, GPU_TEXT(g, "word%d", i), text);
}

const gpu_dialect kiln_gpu_opencl = {
    /* Not const: clang tries to fold a chain of const integers, in exponential time. */
    .float_declaration = "$0 $1 = $2;",
    .declaration = "$0 $1 = $2;",
    .float_patterns = {[KILN_OP_TANH] = "kiln_tanh_$5($0)"},
    .function_prefix = "",
    .f32_suffix = "",
    .address = address,
    .open_kernel = open_kernel,
};
