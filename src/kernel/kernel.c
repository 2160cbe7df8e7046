/* Making a kernel from its source and defines, and building its IR. */
#include "kernel/kernel.h"

#include "base/error.h"
#include "runtime/compile.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEFINES = 1024, MOST_TEXT_BYTES = 1 << 21 };

/* Copies a text into the kernel and hashes it. Truncating is safe, since the front end refuses a
 * text that long. */
static const char *keep(kiln_kernel *kernel, const char *text) {
    size_t length = strnlen(text, MOST_TEXT_BYTES);
    char *kept = kiln_arena_zeroed(&kernel->summary.arena, length + 1, 1);
    kiln_hash_bytes(&kernel->hash, text, length);
    return kept ? memcpy(kept, text, length) : NULL;
}

/* Parses one int, or a list of them in braces. Returns their count, or 0 for any other text. */
static size_t read_integers(const char *text, int32_t *values) {
    text += strspn(text, " ");
    bool is_list = *text == '{';
    text += is_list;
    for (size_t count = 0;; text++) {
        char *end;
        errno = 0;
        long long value = strtoll(text, &end, 0);
        if (errno || end == text || value != (int32_t)value) return 0;
        if (values) values[count] = (int32_t)value;
        count++;
        text = end + strspn(end, " ");
        if (is_list && *text == ',') continue;
        if (is_list && *text++ != '}') return 0;
        return text[strspn(text, " ")] ? 0 : count;
    }
}

static kiln_status add_define(kiln_kernel *kernel, const kiln_define *given, kiln_define *kept,
                              int *tunable) {
    kiln_lang_summary *summary = &kernel->summary;
    if (!given->name || !given->value)
        return kiln_fail(KILN_E_ARGUMENT, "kernel: a define's name or value is NULL");
    *kept = (kiln_define){keep(kernel, given->name), keep(kernel, given->value)};
    if (!kept->name || !kept->value) return KILN_E_NOMEM;
    for (const kiln_define *earlier = kernel->text.defines; earlier < kept; earlier++)
        if (strcmp(earlier->name, kept->name) == 0)
            return kiln_fail(KILN_E_ARGUMENT, "kernel: %.100s is defined twice", kept->name);
    size_t count = read_integers(kept->value, NULL);
    *tunable = count ? (int)summary->tunable_count : -1;
    if (!count && kept->value[strspn(kept->value, " ")] == '{')
        return kiln_fail(KILN_E_ARGUMENT,
                         "kernel: %.100s is %.100s, but a tunable is a list of ints", kept->name,
                         kept->value);
    if (!count) return KILN_OK;
    if (summary->tunable_count == KILN_MOST_TUNABLES)
        return kiln_fail(KILN_E_LIMIT, "kernel: more than %d tunables", KILN_MOST_TUNABLES);
    int32_t *values = kiln_arena_zeroed(&summary->arena, count, sizeof *values);
    if (!values) return KILN_E_NOMEM;
    summary->tunables[summary->tunable_count++] =
        (kiln_tunable){kept->name, values, read_integers(kept->value, values)};
    return KILN_OK;
}

static kiln_status keep_text(kiln_kernel *kernel, const char *source,
                             const kiln_kernel_options *options) {
    size_t count = options->define_count;
    if (!source || (count && !options->defines))
        return kiln_fail(KILN_E_ARGUMENT, "kernel: the source or the defines are NULL");
    if (count > MOST_DEFINES)
        return kiln_fail(KILN_E_LIMIT, "kernel: more than %d defines", MOST_DEFINES);
    kiln_lang_text *text = &kernel->text;
    bool has_entry = options->entry && *options->entry;
    text->file_name = keep(kernel, options->file_name ? options->file_name : "<kernel>");
    kernel->hash = (kiln_hash){0}; /* a renamed file keeps its tuning results */
    text->source = keep(kernel, source);
    text->entry = has_entry ? keep(kernel, options->entry) : NULL;
    kiln_define *defines = kiln_arena_zeroed(&kernel->summary.arena, count, sizeof *defines);
    kernel->tunable_of_define = kiln_arena_zeroed(&kernel->summary.arena, count, sizeof(int));
    if (!text->file_name || !text->source || has_entry != !!text->entry || !defines ||
        !kernel->tunable_of_define)
        return KILN_E_NOMEM;
    text->defines = defines;
    text->define_count = count;
    for (size_t i = 0; i < count; i++)
        KILN_TRY(
            add_define(kernel, &options->defines[i], &defines[i], &kernel->tunable_of_define[i]));
    return KILN_OK;
}

/* The text, with each tunable define set to the variant's value. The caller frees its defines. */
static kiln_lang_text text_for(const kiln_kernel *kernel, const kiln_lang_variant *variant) {
    typedef char digits[16];
    kiln_lang_text text = kernel->text;
    kiln_define *defines = kiln_allocate(text.define_count, sizeof *defines + sizeof(digits));
    for (size_t i = 0; i < text.define_count && defines; i++) {
        defines[i] = text.defines[i];
        if (kernel->tunable_of_define[i] < 0) continue;
        char *number = ((digits *)(defines + text.define_count))[i];
        (void)snprintf(number, sizeof(digits), "%d",
                       (int)variant->tunables[kernel->tunable_of_define[i]]);
        defines[i].value = number;
    }
    text.defines = defines;
    return text;
}

void kiln_kernel_configure(const kiln_kernel *kernel, size_t configuration,
                           kiln_lang_variant *variant) {
    variant->summary = &kernel->summary;
    for (size_t i = kernel->summary.tunable_count; i-- > 0;) {
        const kiln_tunable *tunable = &kernel->summary.tunables[i];
        variant->tunables[i] = tunable->values[configuration % tunable->value_count];
        configuration /= tunable->value_count;
    }
}

static kiln_status count_configurations(kiln_kernel *kernel) {
    kernel->configuration_count = 1;
    for (size_t i = 0; i < kernel->summary.tunable_count; i++)
        if ((kernel->configuration_count *= kernel->summary.tunables[i].value_count) >
            KILN_MOST_CONFIGURATIONS)
            return kiln_fail(KILN_E_LIMIT,
                             "kernel %.100s: its tunables have more than %d combinations",
                             kernel->summary.name, KILN_MOST_CONFIGURATIONS);
    return KILN_OK;
}

static kiln_status create(kiln_kernel *kernel, const char *source,
                          const kiln_kernel_options *options) {
    KILN_TRY(keep_text(kernel, source, options));
    kiln_lang_variant first;
    kiln_kernel_configure(kernel, 0, &first);
    kiln_lang_text text = text_for(kernel, &first);
    kiln_status status = text.defines ? kiln_lang_summarize(&text, &kernel->summary) : KILN_E_NOMEM;
    free((void *)text.defines);
    KILN_TRY(status);
    if (!options->quiet) (void)fputs(kiln_kernel_warnings(kernel), stderr);
    return count_configurations(kernel);
}

kiln_kernel *kiln_kernel_create(const char *source, const kiln_kernel_options *options) {
    kiln_kernel *kernel = kiln_allocate(1, sizeof *kernel);
    if (!kernel || create(kernel, source, options ? options : &(kiln_kernel_options){0}) == KILN_OK)
        return kernel;
    kiln_kernel_free(kernel);
    return NULL;
}

void kiln_kernel_free(kiln_kernel *kernel) {
    if (!kernel) return;
    for (kiln_built_variant *next, *each = kernel->built; each; each = next) {
        next = each->next;
        kiln_executable_release(each->executable);
        free(each);
    }
    kiln_text_free(&kernel->summary.warnings);
    kiln_arena_free(&kernel->summary.arena);
    free(kernel);
}

const char *kiln_kernel_name(const kiln_kernel *kernel) {
    return kernel ? kernel->summary.name : "";
}

const char *kiln_kernel_warnings(const kiln_kernel *kernel) {
    return kernel ? kiln_text_chars(&kernel->summary.warnings) : "";
}

const kiln_kernel_parameter *kiln_kernel_parameters(const kiln_kernel *kernel, size_t *count) {
    if (count) *count = kernel ? kernel->summary.parameter_count : 0;
    return kernel ? kernel->summary.parameters : NULL;
}

const kiln_tunable *kiln_kernel_tunables(const kiln_kernel *kernel, size_t *count) {
    if (count) *count = kernel ? kernel->summary.tunable_count : 0;
    return kernel ? kernel->summary.tunables : NULL;
}

static bool has_same_parameters(const kiln_lang_summary *summary, const kiln_ir *ir) {
    size_t count = (size_t)ir->param_count;
    if (count && strcmp(ir->params[count - 1].name, KILN_FAILURE_PARAM) == 0) count--;
    bool same = count == summary->parameter_count;
    for (size_t i = 0; i < count && same; i++)
        same = ir->params[i].type == summary->parameters[i].dtype &&
               ir->params[i].is_buffer == summary->parameters[i].is_pointer;
    return same;
}

kiln_ir *kiln_kernel_build(const kiln_kernel *kernel, const kiln_lang_variant *variant) {
    const kiln_lang_summary *summary = &kernel->summary;
    kiln_lang_text text = text_for(kernel, variant);
    kiln_ir *ir = text.defines ? kiln_lang_build(&text, variant) : NULL;
    free((void *)text.defines);
    if (ir && !has_same_parameters(summary, ir)) {
        kiln_fail(KILN_E_SOURCE, "%.200s: error: the kernel's parameters change with its tunables",
                  text.file_name);
        kiln_ir_free(ir);
        return NULL;
    }
    for (size_t i = 0; i < summary->tunable_count && ir; i++) {
        if (strcmp(summary->tunables[i].name, "NUM_WARPS") == 0)
            ir->hints[KILN_HINT_WARPS] = variant->tunables[i];
        if (strcmp(summary->tunables[i].name, "NUM_STAGES") == 0)
            ir->hints[KILN_HINT_STAGES] = variant->tunables[i];
    }
    return ir;
}

char *kiln_kernel_compile(kiln_kernel *kernel, const char *target, kiln_emit emit, size_t *bytes) {
    if (!kernel) return NULL;
    if (!target || emit < KILN_EMIT_IR || emit > KILN_EMIT_BINARY) {
        kiln_fail(KILN_E_ARGUMENT,
                  "compile: expected a target, and one of the stages of kiln_emit");
        return NULL;
    }
    kiln_text out = {0};
    kiln_status status = KILN_E_LIMIT;
    for (size_t i = 0; i < kernel->configuration_count && status == KILN_E_LIMIT; i++) {
        kiln_lang_variant variant = {0};
        kiln_kernel_configure(kernel, i, &variant);
        memcpy(variant.multiples, kernel->summary.hints, sizeof variant.multiples);
        kiln_ir *ir = kiln_kernel_build(kernel, &variant);
        status = kiln_emit_stage(ir, target, emit, &out);
        kiln_ir_free(ir);
        if (status != KILN_OK) kiln_text_free(&out);
    }
    if (bytes) *bytes = out.length;
    return out.chars;
}
