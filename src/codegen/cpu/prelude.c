/* Puts together the fixed code that a kernel needs. Compiling it is much of a small kernel's time,
 * so the less common parts come only on demand. */
#include "codegen/codegen.h"
#include "codegen/cpu/lowering.h"

#include <string.h>

extern const char kiln_prelude_cpu_types_h[], kiln_prelude_cpu_word_masks_h[],
    kiln_prelude_cpu_portable_h[], kiln_prelude_cpu_generic_h[], kiln_prelude_cpu_neon_h[],
    kiln_prelude_cpu_x86_h[], kiln_prelude_cpu_avx2_h[], kiln_prelude_cpu_avx512_h[],
    kiln_prelude_cpu_narrow_h[], kiln_prelude_cpu_math_h[], kiln_prelude_cpu_groups_h[],
    kiln_prelude_cpu_scattered_h[];

static const char *const isa_parts[][3] = {
    [KILN_ISA_GENERIC] = {kiln_prelude_cpu_word_masks_h, kiln_prelude_cpu_portable_h,
                          kiln_prelude_cpu_generic_h},
    [KILN_ISA_AVX2] = {kiln_prelude_cpu_word_masks_h, kiln_prelude_cpu_x86_h,
                       kiln_prelude_cpu_avx2_h},
    [KILN_ISA_AVX512] = {kiln_prelude_cpu_x86_h, kiln_prelude_cpu_avx512_h, ""},
    [KILN_ISA_NEON] = {kiln_prelude_cpu_word_masks_h, kiln_prelude_cpu_portable_h,
                       kiln_prelude_cpu_neon_h},
};

static void append(kiln_text *out, const char *part) { kiln_text_append(out, part, strlen(part)); }

static void instantiate(kiln_text *out, const char *macro, unsigned types) {
    /* Bools and narrow floats move as unsigned integers. */
    if (types & (1u << KILN_BOOL | 1u << KILN_F8_E4M3FN | 1u << KILN_F8_E5M2))
        types |= 1u << KILN_U8;
    if (types & (1u << KILN_F16 | 1u << KILN_BF16)) types |= 1u << KILN_U16;
    for (kiln_dtype type = KILN_I8; type <= KILN_F64; type++)
        if (types & 1u << type && !kiln_dtype_is_narrow(type))
            kiln_text_printf(out, "%s(%s)\n", macro, kiln_cpu_type_name(type, false));
}

void kiln_cpu_print_prelude(const kiln_target *target, kiln_cpu_needs needs, kiln_text *out) {
    int lanes = needs.lanes;
    kiln_text_printf(out, "#define LANES %d\n#define WORD_BITS %d\n#define EACH(f, x) f(0, x)",
                     lanes, 8 * target->vector_bytes / lanes);
    for (int lane = 1; lane < lanes; lane++) kiln_text_printf(out, ", f(%d, x)", lane);
    append(out, "\n");
    append(out, kiln_prelude_cpu_types_h);
    for (size_t i = 0; i < KILN_LENGTH(isa_parts[0]); i++) append(out, isa_parts[target->isa][i]);
    if (needs.parts & CPU_NEEDS_NARROW) append(out, kiln_prelude_cpu_narrow_h);
    if (needs.parts & CPU_NEEDS_MATH) append(out, kiln_prelude_cpu_math_h);
    if (needs.parts & CPU_NEEDS_GROUPS) append(out, kiln_prelude_cpu_groups_h);
    if (needs.scattered_types) append(out, kiln_prelude_cpu_scattered_h);
    instantiate(out, "SCATTERED", needs.scattered_types);
    instantiate(out, "TRANSPOSE", needs.transposed_types);
}
