/* Puts together the fixed code that a kernel needs. Compiling it is much of a small kernel's time,
 * so the less common parts come only on demand. */
#include "codegen/codegen.h"
#include "codegen/cpu/lowering.h"

#include <string.h>

extern const char kiln_prelude_cpu_types_h[], kiln_prelude_cpu_word_masks_h[],
    kiln_prelude_cpu_portable_h[], kiln_prelude_cpu_generic_h[], kiln_prelude_cpu_neon_h[],
    kiln_prelude_cpu_x86_h[], kiln_prelude_cpu_avx2_h[], kiln_prelude_cpu_avx512_h[],
    kiln_prelude_cpu_narrow_h[], kiln_prelude_cpu_polynomials_h[], kiln_prelude_cpu_math_common_h[],
    kiln_prelude_cpu_math_h[], kiln_prelude_cpu_integers_h[], kiln_prelude_cpu_trigonometry_h[],
    kiln_prelude_cpu_groups_h[], kiln_prelude_cpu_scattered_h[], kiln_prelude_cpu_sort_h[],
    kiln_prelude_cpu_panels_h[], kiln_prelude_cpu_amx_h[];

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

static void define_each(kiln_text *out, const char *name, int lanes) {
    kiln_text_printf(out, "#define %s(f, x) f(0, x)", name);
    for (int lane = 1; lane < lanes; lane++) kiln_text_printf(out, ", f(%d, x)", lane);
    append(out, "\n");
}

/* For each mask of a register's 32-bit words, the permutation that puts the set ones last, in four
 * bits a word. */
static void print_split_orders(kiln_text *out, int words) {
    append(out, "static const u32 split_orders[] = {");
    for (unsigned mask = 0; mask < 1u << words; mask++) {
        unsigned order = 0, placed = 0;
        for (int i = 0; i < 2 * words; i++)
            if ((mask >> i % words & 1) == (i >= words))
                order |= (unsigned)(i % words) << 4 * placed++;
        kiln_text_printf(out, "0x%x,", order);
    }
    append(out, "};\n");
}

static void print_sorting(const kiln_target *target, unsigned parts, kiln_text *out) {
    if (!(parts & (CPU_NEEDS_SORT_32 | CPU_NEEDS_SORT_64))) return;
    if (target->isa != KILN_ISA_AVX512) print_split_orders(out, target->vector_bytes / 4);
    for (int bits = 32; bits <= 64; bits *= 2) {
        if (!(parts & (bits == 32 ? CPU_NEEDS_SORT_32 : CPU_NEEDS_SORT_64))) continue;
        kiln_text_printf(out,
                         "#define KEY i%d\n#define KEY_BITS %d\n#define FOR_KEY(name) name##_i%d\n",
                         bits, bits, bits);
        define_each(out, "EACH_KEY", 8 * target->vector_bytes / bits);
        append(out, kiln_prelude_cpu_sort_h);
    }
}

static void print_math(unsigned parts, kiln_text *out) {
    if (parts & (CPU_NEEDS_MATH_32 | CPU_NEEDS_MATH_64))
        append(out, kiln_prelude_cpu_polynomials_h);
    for (int bits = 32; bits <= 64; bits *= 2) {
        if (!(parts & (bits == 32 ? CPU_NEEDS_MATH_32 : CPU_NEEDS_MATH_64))) continue;
        kiln_text_printf(out, "#define BITS %d\n%s%s%s#undef BITS\n", bits,
                         kiln_prelude_cpu_math_common_h, kiln_prelude_cpu_math_h,
                         parts & CPU_NEEDS_TRIGONOMETRY ? kiln_prelude_cpu_trigonometry_h : "");
    }
}

void kiln_cpu_print_prelude(const kiln_target *target, kiln_cpu_needs needs, kiln_text *out) {
    int lanes = target->vector_bytes / needs.word_bytes;
    kiln_text_printf(out, "#define LANES %d\n#define WORD_BITS %d\n", lanes, 8 * needs.word_bytes);
    define_each(out, "EACH", lanes);
    if (target->has_bf16_products) append(out, "#define HAS_BF16\n");
    append(out, kiln_prelude_cpu_types_h);
    for (size_t i = 0; i < KILN_LENGTH(isa_parts[0]); i++) append(out, isa_parts[target->isa][i]);
    if (needs.parts & CPU_NEEDS_NARROW) append(out, kiln_prelude_cpu_narrow_h);
    if (needs.parts & CPU_NEEDS_INTEGERS) append(out, kiln_prelude_cpu_integers_h);
    print_math(needs.parts, out);
    if (needs.parts & CPU_NEEDS_GROUPS) append(out, kiln_prelude_cpu_groups_h);
    print_sorting(target, needs.parts, out);
    if (needs.scattered_types) append(out, kiln_prelude_cpu_scattered_h);
    instantiate(out, "SCATTERED", needs.scattered_types);
    instantiate(out, "TRANSPOSE", needs.transposed_types);
    if (needs.parts & CPU_NEEDS_PANELS) append(out, kiln_prelude_cpu_panels_h);
    if (needs.parts & CPU_NEEDS_AMX) append(out, kiln_prelude_cpu_amx_h);
}
