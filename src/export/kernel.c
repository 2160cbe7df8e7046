/* A tile kernel as a C function, whose scalars and grid are worked out at each call. */
#include "export/kernel.h"

#include "base/error.h"
#include "graph/snapshot.h"

#include <stdlib.h>
#include <string.h>

/* What a variant assumes of the arguments. A call runs the first whose assumptions hold. All
 * but the last assume that no pointer that is only read overlaps a written one. */
typedef enum assumption { ALL_MULTIPLES, THE_HINTS, NO_ALIASES, NOTHING } assumption;

static const char *integer_argument(const kiln_lang_summary *summary, size_t i, kiln_printer *out) {
    return kiln_format(out, "(i64)(%s)arguments[%zu]",
                       kiln_export_c_type(summary->parameters[i].dtype), i);
}

/* Sets the divisibility that the variant assumes, and returns the C condition that checks it. */
static const char *assume(const kiln_kernel_export *self, assumption level,
                          kiln_lang_variant *variant, kiln_printer *out) {
    const kiln_lang_summary *summary = &self->kernel->summary;
    const char *test = self->may_alias && level < NOTHING
                           ? kiln_format(out, "!arguments[%zu]", summary->parameter_count)
                           : "1";
    for (size_t i = 0; i < summary->parameter_count; i++) {
        const kiln_kernel_parameter *parameter = &summary->parameters[i];
        uint32_t *multiple = &variant->multiples[i];
        *multiple = 1;
        variant->is_aliased[i] = level == NOTHING;
        if (level >= NO_ALIASES ||
            (!parameter->is_pointer && !kiln_dtype_is_integer(parameter->dtype)))
            continue;
        *multiple = parameter->is_pointer
                        ? KILN_VECTOR_ALIGNMENT
                        : (uint32_t)kiln_most(summary->hints[i],
                                              level == ALL_MULTIPLES ? KILN_USUAL_MULTIPLE : 1);
        const char *value = parameter->is_pointer ? kiln_format(out, "(i64)arguments[%zu]", i)
                                                  : integer_argument(summary, i, out);
        if (*multiple > 1)
            test =
                kiln_format(out, "%s && %s >= 0 && %s %% %u == 0", test, value, value, *multiple);
    }
    return test;
}

/* Names are numbered: the parameters, and then the tunables. */
static bool number_of_name(void *context, const char *name, bool is_tunable, int64_t *number) {
    const kiln_lang_summary *summary = context;
    for (size_t i = 0; i < summary->parameter_count && !is_tunable; i++) {
        *number = (int64_t)i;
        if (strcmp(name, summary->parameters[i].name) == 0)
            return !summary->parameters[i].is_pointer &&
                   !kiln_dtype_is_float(summary->parameters[i].dtype);
    }
    for (size_t i = 0; i < summary->tunable_count; i++) {
        *number = (int64_t)(summary->parameter_count + i);
        if (strcmp(name, summary->tunables[i].name) == 0) return true;
    }
    return false;
}

static kiln_status print_variant(const kiln_kernel_export *self, kiln_unit *unit, assumption level,
                                 const char *grid, kiln_printer *out) {
    const kiln_kernel *kernel = self->kernel;
    const kiln_lang_summary *summary = &kernel->summary;
    kiln_lang_variant variant;
    const char *test = assume(self, level, &variant, out);
    kiln_status status = KILN_E_LIMIT;
    int number = 0;
    for (size_t i = 0; i < kernel->configuration_count && status == KILN_E_LIMIT; i++) {
        kiln_kernel_configure(kernel, i, &variant);
        kiln_ir *ir = kiln_kernel_build(kernel, &variant);
        status = kiln_unit_add(unit, ir, &number);
        kiln_ir_free(ir);
    }
    if (status == KILN_E_LIMIT && level == NOTHING) {
        kiln_print_line(out, "  return BAD_MEMORY;");
        return KILN_OK;
    }
    KILN_TRY(status);
    const char *values = "", *words = "";
    for (size_t i = 0; i < summary->parameter_count; i++) {
        values = kiln_format(
            out, "%s%s, ", values,
            number_of_name((void *)summary, summary->parameters[i].name, false, &(int64_t){0})
                ? integer_argument(summary, i, out)
                : "0");
        words = kiln_format(out, "%s, given[%zu]", words, i);
    }
    for (size_t i = 0; i < summary->tunable_count; i++)
        values = kiln_format(out, "%s%d, ", values, (int)variant.tunables[i]);
    kiln_print_line(
        out,
        "  if (%s) {\n    const i64 values[] = {%s0};\n    LAUNCH(%d, %s%s);\n    return 0;\n  }",
        test, values, number, grid, words);
    return KILN_OK;
}

kiln_status kiln_export_print_kernel(kiln_kernel_export *self, kiln_unit *unit, const char *code) {
    kiln_printer run = {0};
    kiln_text grid = {0};
    kiln_status status = kiln_lang_grid_text(self->options->grid, number_of_name,
                                             (void *)&self->kernel->summary, &grid);
    kiln_print_line(&run, "#define VALUE(name) values[name]\nstatic int run(const u64 *arguments, "
                          "CONTEXT) {\n  CHECK_CPU();\n  const u64 *given = arguments;");
    for (assumption level = kiln_unit_is_cuda(unit) ? ALL_MULTIPLES : NO_ALIASES;
         level <= (self->may_alias ? NOTHING : NO_ALIASES) && status == KILN_OK; level++)
        status = print_variant(self, unit, level, kiln_text_chars(&grid), &run);
    kiln_print_line(&run, "  return 0;\n}\n\n%s", code);
    if (status == KILN_OK)
        status = run.text.failed || grid.failed ? KILN_E_NOMEM
                                                : kiln_unit_print(unit, run.text.chars, &self->out);
    kiln_text_free(&grid);
    kiln_printer_free(&run);
    return status;
}

/* A C condition: a pointer that is only read equals a written one. Sizes are unknown in C. */
static const char *alias_test(const kiln_lang_summary *summary, kiln_printer *out) {
    const char *test = "0";
    for (size_t w = 0; w < summary->parameter_count; w++)
        for (size_t r = 0; r < summary->parameter_count && summary->parameters[w].is_written; r++)
            if (summary->parameters[r].is_pointer && !summary->parameters[r].is_written)
                test = kiln_format(out, "%s || (const void *)argument_%zu == argument_%zu", test, r,
                                   w);
    return test;
}

/* The entry function: its declaration for the header, or its definition. */
static const char *functions(kiln_kernel_export *self, bool is_cuda, bool for_header) {
    const kiln_lang_summary *summary = &self->kernel->summary;
    kiln_printer *out = &self->out;
    const char *parameters = "", *words = "";
    for (size_t i = 0; i < summary->parameter_count; i++) {
        const kiln_kernel_parameter *own = &summary->parameters[i];
        parameters = kiln_format(out, "%s\n    %s%s %sargument_%zu, /* %s */", parameters,
                                 own->is_pointer && !own->is_written ? "const " : "",
                                 kiln_export_c_type(own->dtype), own->is_pointer ? "*" : "", i,
                                 kiln_export_identifier(own->name).chars);
        words =
            kiln_format(out, "%s\n      word_of(&argument_%zu, sizeof argument_%zu),", words, i, i);
    }
    const char *fields[] = {self->name, parameters, words, alias_test(summary, out)};
    static const char *const patterns[2][2] = {
        {"int $0_run($1\n    void *workspace, int part, int parts) {\n  const u64 arguments[] = "
         "{$2\n      (u64)($3)};\n  return run(arguments, aligned(workspace), part, parts);\n}",
         "/* Does one of `parts` equal parts of the grid: pass 0 and 1 for all of it. Threads may "
         "do parts at the\n"
         " * same time, each with a workspace of its own. */\nint $0_run($1\n    void *workspace, "
         "int part, int parts);\n"},
        {"int $0_run($1\n    void *stream) {\n  const u64 arguments[] = {$2\n      (u64)($3)};\n  "
         "return "
         "run(arguments, stream);\n}",
         "/* The memory is the GPU's, and the work is queued on `stream`. */\nint $0_run($1\n    "
         "void *stream);\n"}};
    return kiln_format_pattern(out, patterns[is_cuda][for_header], fields);
}

static kiln_status export_c(kiln_kernel_export *self) {
    const kiln_device *device =
        kiln_export_target(self->options->target ? self->options->target : "cpu");
    if (!device) return kiln_earlier_failure();
    kiln_printer *out = &self->out;
    kiln_unit unit = {device->target};
    bool is_cuda = kiln_unit_is_cuda(&unit);
    kiln_print_line(out, "#include \"%s.h\"\n", self->name);
    kiln_status status = kiln_export_print_kernel(self, &unit, functions(self, is_cuda, false));
    const char *workspace =
        kiln_format(out, "#define %s_WORKSPACE_BYTES %zu\n\n",
                    kiln_export_upper_case(self->name, out), unit.scratch_bytes + 64);
    const char *declarations =
        kiln_format(out, "\n%s%s", is_cuda ? "" : workspace, functions(self, is_cuda, true));
    if (status == KILN_OK && self->folder)
        status = kiln_export_write_c(self->folder, self->name, &unit, declarations, &out->text);
    kiln_unit_free(&unit);
    return status;
}

static kiln_status export_as(kiln_kernel_export *self, kiln_export_format format) {
    if (!self->kernel) return kiln_earlier_failure();
    if (!self->options || !self->options->grid)
        return kiln_fail(KILN_E_ARGUMENT, "export: a kernel needs a grid");
    if (format < KILN_EXPORT_C || format > KILN_EXPORT_TORCH)
        return kiln_fail(KILN_E_ARGUMENT, "export: %d is not a format", (int)format);
    self->name =
        kiln_format(&self->out, "%s",
                    kiln_export_identifier(self->options->name ? self->options->name
                                                               : self->kernel->summary.name)
                        .chars);
    /* TensorFlow's op writes only to memory of its own. */
    self->may_alias = format != KILN_EXPORT_TENSORFLOW &&
                      strcmp(alias_test(&self->kernel->summary, &self->out), "0") != 0;
    kiln_print_line(&self->out, "/* Generated by Kiln %s. */", KILN_VERSION);
    KILN_TRY(format == KILN_EXPORT_C ? export_c(self) : kiln_export_op(self, format));
    return self->out.text.failed ? KILN_E_NOMEM : KILN_OK;
}

kiln_status kiln_export_kernel(kiln_kernel *kernel, kiln_export_format format, const char *folder,
                               const kiln_export_options *options) {
    kiln_kernel_export self = {kernel, options, .folder = folder ? folder : ""};
    kiln_status status = export_as(&self, format);
    kiln_printer_free(&self.out);
    return status;
}

char *kiln_export_source(kiln_kernel *kernel, kiln_export_format format,
                         const kiln_export_options *options) {
    kiln_kernel_export self = {kernel, options};
    if (export_as(&self, format) != KILN_OK) kiln_text_free(&self.out.text);
    kiln_arena_free(&self.out.strings);
    return self.out.text.chars;
}
