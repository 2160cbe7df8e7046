/* Collecting kernels, and printing those of a CPU over one prelude. */
#include "export/unit.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

extern const char kiln_prelude_cpu_opening_in[], kiln_prelude_cpu_launch_in[],
    kiln_prelude_cpu_closing_in[], kiln_prelude_cpu_check_in[], kiln_prelude_cpu_parts_in[],
    kiln_prelude_cpu_threads_in[], kiln_prelude_integers_in[];

static void free_kernel(kiln_unit_kernel *kernel) {
    kiln_ir_free(kernel->ir);
    kiln_text_free(&kernel->lowered.source);
}

/* With the fewest extensions that it has to do with. */
static kiln_status lower(const kiln_unit *unit, kiln_unit_kernel *kernel) {
    kiln_target target =
        kiln_with_extensions(unit->target, (kiln_extensions)__builtin_ctz(kernel->serves));
    return kiln_lower(kernel->ir, &target, &kernel->lowered);
}

static const char *own_source(const kiln_unit_kernel *kernel) {
    return kernel->lowered.source.chars + kernel->lowered.prelude_bytes;
}

/* Until it is lowered, only a kernel for the same extensions is known to be equal. */
static bool find_equal(kiln_unit *unit, const kiln_unit_kernel *kernel, int *number) {
    for (*number = 0; (size_t)*number < unit->count; ++*number) {
        kiln_unit_kernel *other = &unit->kernels[*number];
        if (!kiln_hash_equal(other->hash, kernel->hash) ||
            !(kernel->ir ? strcmp(own_source(other), own_source(kernel)) == 0
                         : other->serves & kernel->serves))
            continue;
        other->serves |= kernel->serves;
        return true;
    }
    return false;
}

kiln_status kiln_unit_add(kiln_unit *unit, const kiln_ir *ir, int *number) {
    if (!ir) return kiln_earlier_failure();
    KILN_TRY(ir->status);
    kiln_unit_kernel kernel = {kiln_ir_hash(ir), .serves = 1u << unit->extensions};
    if (find_equal(unit, &kernel, number)) return KILN_OK;
    if (!KILN_RESERVE(unit->kernels, unit->capacity, unit->count + 1) ||
        !(kernel.ir = kiln_ir_clone(ir)))
        return KILN_E_NOMEM;
    kiln_status status = lower(unit, &kernel);
    if (status == KILN_OK && !find_equal(unit, &kernel, number))
        unit->kernels[unit->count++] = kernel;
    else
        free_kernel(&kernel);
    return status;
}

/* One prelude has one size of word, so unless all have 8 bytes, all are lowered with 4. */
static kiln_status merge_requirements(kiln_unit *unit, kiln_cpu_needs *all) {
    all->word_bytes = 8;
    for (size_t i = 0; i < unit->count; i++)
        if (unit->kernels[i].lowered.needs.word_bytes < 8) all->word_bytes = 4;
    unit->target.lane_bytes = all->word_bytes;
    for (size_t i = 0; i < unit->count; i++) {
        kiln_lowered *lowered = &unit->kernels[i].lowered;
        if (lowered->needs.word_bytes != all->word_bytes) {
            kiln_text_free(&lowered->source);
            KILN_TRY(lower(unit, &unit->kernels[i]));
        }
        all->parts |= lowered->needs.parts;
        all->scattered_types |= lowered->needs.scattered_types;
        all->transposed_types |= lowered->needs.transposed_types;
        unit->scratch_bytes = (size_t)kiln_round_up(
            kiln_most((int64_t)unit->scratch_bytes, (int64_t)lowered->scratch_bytes), 64);
    }
    return KILN_OK;
}

/* Kernels give their helpers the same names, so macros rename them for each kernel. */
static void rename_helpers(const char *source, size_t number, bool undoes, kiln_printer *out) {
    static const char mark[] = "OUTLINE void ";
    for (const char *name = source; (name = strstr(name, mark));) {
        name += strlen(mark);
        int length = (int)strcspn(name, "(");
        if (undoes)
            kiln_print_line(out, "#undef %.*s", length, name);
        else
            kiln_print_line(out, "#define %.*s kernel_%zu_%.*s", length, name, number, length,
                            name);
    }
}

static kiln_status print_cpu(kiln_unit *unit, kiln_printer *out) {
    static const char *const features[] = {[KILN_ISA_AVX2] = "avx2,fma,f16c",
                                           [KILN_ISA_AVX512] =
                                               "avx512f,avx512bw,avx512dq,avx512vl,fma,f16c",
                                           [KILN_ISA_NEON] = NULL};
    static const char entry[] = "void " KILN_ENTRY_NAME;
    kiln_cpu_needs needs = {0};
    KILN_TRY(merge_requirements(unit, &needs));
    kiln_print_line(out, "#define SCRATCH_BYTES %zu", unit->scratch_bytes);
    const char *wanted = features[unit->target.isa];
    kiln_print_line(
        out, "%s",
        kiln_format_pattern(out, kiln_prelude_cpu_opening_in,
                            (const char *[]){wanted ? "1" : "0", wanted ? wanted : "",
                                             unit->target.isa == KILN_ISA_AVX512 ? "1" : "0"}));
    kiln_target plain = kiln_with_extensions(unit->target, KILN_NO_EXTENSIONS);
    kiln_cpu_print_prelude(&plain, needs, &out->text);
    for (size_t i = 0; i < unit->count; i++) {
        const char *source = own_source(&unit->kernels[i]), *start = strstr(source, entry);
        rename_helpers(source, i, false, out);
        kiln_print_line(out, "%.*sOUTLINE void kernel_%zu%s", (int)(start - source), source, i,
                        start + strlen(entry));
        rename_helpers(source, i, true, out);
    }
    kiln_print_line(out, "%s%s%s%s%s", kiln_prelude_cpu_closing_in, kiln_prelude_integers_in,
                    kiln_prelude_cpu_check_in, kiln_prelude_cpu_launch_in,
                    unit->has_threads ? kiln_prelude_cpu_threads_in : kiln_prelude_cpu_parts_in);
    return KILN_OK;
}

kiln_status kiln_unit_print(kiln_unit *unit, const char *code, kiln_printer *out) {
    KILN_TRY(kiln_unit_is_cuda(unit) ? kiln_unit_print_cuda(unit, out) : print_cpu(unit, out));
    kiln_print_line(out, "%s", code);
    return out->text.failed ? KILN_E_NOMEM : KILN_OK;
}

void kiln_unit_free(kiln_unit *unit) {
    for (size_t i = 0; i < unit->count; i++) free_kernel(&unit->kernels[i]);
    free(unit->kernels);
}
