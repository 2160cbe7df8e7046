/* What the user of an exported function sees: its header, and the entry point that checks a call
 * and chooses its variant. With several instruction sets each has a file, since their preludes
 * clash. */
#include "export/function.h"

#include "base/error.h"

#include <inttypes.h>
#include <stdlib.h>

extern const char kiln_prelude_integers_in[], kiln_prelude_pool_in[], kiln_prelude_errors_in[],
    kiln_prelude_threads_header_in[];

typedef struct axis {
    size_t tensor;
    int number;
} axis;

typedef struct writer {
    kiln_export *exported;
    const char *name, *folder;
    bool is_cuda;
    kiln_printer out;
    /* The axes of inputs whose sizes the caller passes. Those that vary alike count once. */
    axis *varying;
    size_t varying_count;
    uint64_t stamp;
} writer;

static int64_t size_of(const writer *self, size_t size, axis at) {
    return kiln_exported_tensor(self->exported, size, at.tensor)->shape.dims[at.number];
}

static bool varies(const writer *self, axis at) {
    for (size_t size = 1; size < self->exported->size_count; size++)
        if (size_of(self, size, at) != size_of(self, 0, at)) return true;
    return false;
}

/* The parameter that always equals it, or `varying_count`. */
static size_t parameter_of(const writer *self, axis at) {
    size_t parameter = 0;
    for (size_t size = 0; parameter < self->varying_count && size < self->exported->size_count;)
        if (size_of(self, size, at) == size_of(self, size, self->varying[parameter]))
            size++;
        else
            size = 0, parameter++;
    return parameter;
}

static kiln_status find_varying_axes(writer *self) {
    const kiln_export *exported = self->exported;
    if (!(self->varying = kiln_allocate(exported->input_count, KILN_MAX_RANK * sizeof(axis))))
        return KILN_E_NOMEM;
    for (axis at = {0}; at.tensor < exported->input_count; at.tensor++)
        for (at.number = 0; at.number < exported->signatures[at.tensor].shape.rank; at.number++)
            if (varies(self, at) && parameter_of(self, at) == self->varying_count)
                self->varying[self->varying_count++] = at;
    return KILN_OK;
}

/* As in "384", "size_0", or "8|16" for an output's axis that follows from the sizes in another way.
 */
static const char *axis_text(writer *self, axis at) {
    if (parameter_of(self, at) < self->varying_count)
        return kiln_format(&self->out, "size_%zu", parameter_of(self, at));
    const char *text = kiln_format(&self->out, "%" PRId64, size_of(self, 0, at));
    for (size_t size = 1; size < self->exported->size_count && varies(self, at); size++)
        text = kiln_format(&self->out, "%s|%" PRId64, text, size_of(self, size, at));
    return text;
}

/* As in "16, 32", or "(1, 16), (2, 32)". */
static const char *list_sizes(writer *self) {
    const char *text = "";
    bool has_many = self->varying_count > 1;
    for (size_t size = 0; size < self->exported->size_count; size++)
        for (size_t i = 0; i < self->varying_count; i++)
            text = kiln_format(&self->out, "%s%s%s%" PRId64 "%s", text, size || i ? ", " : "",
                               has_many && !i ? "(" : "", size_of(self, size, self->varying[i]),
                               has_many && i + 1 == self->varying_count ? ")" : "");
    return text;
}

static const char *tensor_name(writer *self, size_t tensor) {
    size_t inputs = self->exported->input_count;
    return tensor < inputs ? kiln_format(&self->out, "input_%zu", tensor)
                           : kiln_format(&self->out, "output_%zu", tensor - inputs);
}

static const char *tensor_parameter(writer *self, size_t tensor) {
    const kiln_export *exported = self->exported;
    const kiln_signature *type = &exported->signatures[tensor];
    kiln_printer *out = &self->out;
    bool is_input = tensor < exported->input_count;
    const char *const *names =
        is_input ? exported->options.input_names : exported->options.output_names;
    const char *given = names ? names[is_input ? tensor : tensor - exported->input_count] : NULL,
               *label = given ? kiln_format(out, "%s: ", kiln_export_identifier(given).chars) : "",
               *shape = "";
    for (int i = 0; i < type->shape.rank; i++)
        shape =
            kiln_format(out, "%s%s%s", shape, i ? ", " : "", axis_text(self, (axis){tensor, i}));
    return kiln_format(out, "%s%s *%s, /* %s%s [%s] */", is_input ? "const " : "",
                       kiln_export_c_type(type->dtype), tensor_name(self, tensor), label,
                       kiln_dtype_name(type->dtype), shape);
}

/* Parameters are numbered, and have the user's names in comments. */
static const char *prototype(writer *self, bool is_parallel) {
    kiln_printer *out = &self->out;
    const char *text =
        kiln_format(out, "int %s_run%s(", self->name, is_parallel ? "_parallel" : "");
    for (size_t i = 0; i < self->exported->tensor_count; i++)
        text = kiln_format(out, "%s\n    %s", text, tensor_parameter(self, i));
    for (size_t i = 0; i < self->varying_count; i++)
        text = kiln_format(out, "%s%sint64_t size_%zu,", text, i ? " " : "\n    ", i);
    if (self->varying_count) text = kiln_format(out, "%s /* one of %s */", text, list_sizes(self));
    return kiln_format(out, "%s\n    const void *weights, void *workspace%s)", text,
                       self->is_cuda ? ", void *stream"
                       : is_parallel ? ", const kiln_threads *threads"
                                     : "");
}

static const char *section_name(writer *self, const kiln_section *section) {
    return self->is_cuda ? "cuda" : kiln_isa_name(section->unit.target.isa);
}

static const char *section_prototype(writer *self, const kiln_section *section) {
    return kiln_format(&self->out,
                       "%s int %s_run_%s(int size, const uintptr_t *tensors, uintptr_t weights, "
                       "void *workspace, %s)",
                       self->exported->section_count > 1 ? "__attribute__((visibility(\"hidden\")))"
                                                         : "static",
                       self->name, section_name(self, section),
                       self->is_cuda ? "void *stream" : "const kiln_threads *threads");
}

/* The preprocessor's condition for building it. */
static const char *condition(const writer *self, const kiln_section *section) {
    kiln_isa isa = section->unit.target.isa;
    return self->exported->section_count == 1 || isa == KILN_ISA_GENERIC ? "1"
           : isa == KILN_ISA_NEON                                        ? "defined __aarch64__"
                                                                         : "defined __x86_64__";
}

/* The workspace has the temporaries, and then each thread's memory. */
static kiln_status print_section(writer *self, kiln_section *section, kiln_printer *out) {
    const char *context = self->is_cuda
                              ? "stream"
                              : kiln_format(out, "aligned(workspace) + %" PRId64 ", threads",
                                            section->temporary_bytes);
    return kiln_unit_print(
        &section->unit,
        kiln_format(out,
                    "%s#define CALL(variant) variant(tensors, weights, "
                    "(uintptr_t)aligned(workspace), %s)\n%s {\n  CHECK_CPU();\n  switch (size) "
                    "{\n%s  }\n  return BAD_SIZE;\n}\n",
                    kiln_text_chars(&section->variants.text), context,
                    section_prototype(self, section), kiln_text_chars(&section->cases.text)),
        out);
}

static kiln_status write_section(writer *self, kiln_section *section) {
    kiln_printer out = {0};
    kiln_print_line(&out, "/* Generated by Kiln %s. */\n#include \"%s.h\"\n\n#if %s", KILN_VERSION,
                    self->name, condition(self, section));
    kiln_status status = print_section(self, section, &out);
    kiln_print_line(&out, "#endif");
    if (status == KILN_OK)
        status = kiln_export_write_file(self->folder, self->name,
                                        kiln_format(&out, "_%s.c", section_name(self, section)),
                                        &out.text);
    kiln_printer_free(&out);
    return status;
}

static void print_size_choice(writer *self) {
    kiln_text *text = &self->out.text;
    kiln_text_printf(text, "  int size = %s;\n", self->varying_count ? "-1" : "0");
    if (!self->varying_count) return;
    for (size_t size = 0; size < self->exported->size_count; size++) {
        for (size_t i = 0; i < self->varying_count; i++)
            kiln_text_printf(text, "%ssize_%zu == %" PRId64, i ? " && " : "  if (", i,
                             size_of(self, size, self->varying[i]));
        kiln_text_printf(text, ") size = %zu;\n", size);
    }
    kiln_text_printf(text, "  if (size < 0) return BAD_SIZE;\n");
}

static void print_checks(writer *self) {
    kiln_printer *out = &self->out;
    bool has_weights = self->exported->weights.count;
    const char *addresses = "(uintptr_t)weights";
    for (size_t i = 0; i < self->exported->tensor_count && self->is_cuda; i++)
        addresses = kiln_format(out, "%s | tensors[%zu]", addresses, i);
    kiln_print_line(out, "  if ((%s) %% 16%s) return BAD_MEMORY;", addresses,
                    has_weights ? " || !weights" : "");
    const char *fields[] = {
        kiln_format(out, "(const char *)weights + %d", KILN_WEIGHTS_STAMP_OFFSET),
        kiln_format(out, "%" PRIu64 "ull", self->stamp)};
    if (has_weights)
        kiln_print_line(out, "%s",
                        kiln_format_pattern(
                            out,
                            self->is_cuda ? "  TRY(check_weights($0, $1, (cudaStream_t)stream));"
                                          : "  if (word_of($0, 8) != $1) return BAD_MEMORY;",
                            fields));
}

static void print_entry(writer *self) {
    const kiln_export *exported = self->exported;
    kiln_printer *out = &self->out;
    const char *addresses = "", *arguments = "";
    for (size_t i = 0; i < exported->tensor_count; i++) {
        addresses = kiln_format(out, "%s(uintptr_t)%s, ", addresses, tensor_name(self, i));
        arguments = kiln_format(out, "%s%s, ", arguments, tensor_name(self, i));
    }
    for (size_t i = 0; i < self->varying_count; i++)
        arguments = kiln_format(out, "%ssize_%zu, ", arguments, i);
    kiln_print_line(out, "%s {\n  const uintptr_t tensors[] = {%s0};",
                    prototype(self, !self->is_cuda), addresses);
    print_size_choice(self);
    print_checks(self);
    kiln_print_line(out, "  int result = BAD_CPU;");
    for (size_t i = 0; i < exported->section_count; i++)
        kiln_print_line(out,
                        "#if %s\n  if (result == BAD_CPU) result = %s_run_%s(size, tensors, "
                        "(uintptr_t)weights, workspace, %s);\n#endif",
                        condition(self, &exported->sections[i]), self->name,
                        section_name(self, &exported->sections[i]),
                        self->is_cuda ? "stream" : "threads");
    kiln_print_line(out, "  return result;\n}\n");
    if (!self->is_cuda)
        kiln_print_line(out, "%s {\n  return %s_run_parallel(%sweights, workspace, 0);\n}\n",
                        prototype(self, false), self->name, arguments);
}

static void print_errors(writer *self) {
    const kiln_export *exported = self->exported;
    const char *targets = "";
    for (size_t i = 0; i < exported->section_count; i++)
        targets = kiln_format(&self->out, "%s%s%s", targets, i ? " or " : "",
                              section_name(self, &exported->sections[i]));
    const char *fields[] = {self->name, targets, list_sizes(self),
                            self->is_cuda ? "cudaGetErrorString((cudaError_t)result)"
                                          : "\"unknown result\""};
    kiln_text_printf(&self->out.text, "%s",
                     kiln_format_pattern(&self->out, kiln_prelude_errors_in, fields));
}

/* Once the sections have been printed, which finds their scratch memory. */
static const char *declarations(writer *self) {
    const kiln_export *exported = self->exported;
    kiln_printer *out = &self->out;
    int64_t temporaries = 0, per_thread = 0;
    for (size_t i = 0; i < exported->section_count; i++) {
        const kiln_section *section = &exported->sections[i];
        temporaries = kiln_most(temporaries, section->temporary_bytes);
        if (!self->is_cuda)
            per_thread =
                kiln_most(per_thread, KILN_EXPORT_ALIGNMENT + (int64_t)section->unit.scratch_bytes);
    }
    const char *upper = kiln_export_upper_case(self->name, out),
               *fields[] = {self->name, upper, prototype(self, true),
                            kiln_format(out, "%" PRId64, per_thread)};
    return kiln_format(
        out,
        "\n/* Scratch memory, which calls at the same time may not share. */\n#define "
        "%s_WORKSPACE_BYTES %" PRId64 "\n/* The whole of %s.weights, at a multiple of 16, and for "
        "speed of 64. If this is 0, pass "
        "NULL. */\n#define %s_WEIGHTS_BYTES %zu\n\n%s%s;\n\n/* A sentence that says what a result "
        "means. */\nconst char *%s_error(int result);\n%s",
        upper, KILN_EXPORT_ALIGNMENT + temporaries + per_thread, self->name, upper,
        exported->weights.contents.length,
        self->is_cuda
            ? "/* All memory is the GPU's, and tensors start at multiples of 16. The work "
              "is queued on `stream`. */\n"
            : "",
        prototype(self, false), self->name,
        self->is_cuda ? "" : kiln_format_pattern(out, kiln_prelude_threads_header_in, fields));
}

/* It covers the values too, so that the weights of another training run are refused. */
static uint64_t stamp_of(const kiln_export *exported) {
    kiln_hash hash = exported->weights.hash;
    for (size_t i = 0; i < exported->section_count; i++) {
        const kiln_section *section = &exported->sections[i];
        kiln_hash_string(&hash, kiln_text_chars(&section->variants.text));
        for (size_t k = 0; k < section->unit.count; k++)
            kiln_hash_word(&hash, section->unit.kernels[k].hash.low);
    }
    return hash.low;
}

static kiln_status write_files(writer *self) {
    kiln_export *exported = self->exported;
    kiln_printer *out = &self->out;
    KILN_TRY(find_varying_axes(self));
    kiln_print_line(
        out, "/* Generated by Kiln %s. */\n%s#include \"%s.h\"\n", KILN_VERSION,
        self->is_cuda
            ? ""
            : "#if defined _REENTRANT && !defined _GNU_SOURCE\n#define _GNU_SOURCE\n#endif\n",
        self->name);
    if (!self->is_cuda)
        kiln_print_line(out, "%s", kiln_format_pattern(out, kiln_prelude_pool_in, &self->name));
    bool is_one_file = exported->section_count == 1;
    if (is_one_file)
        KILN_TRY(print_section(self, exported->sections, out));
    else
        kiln_print_line(out, "typedef long long i64;\ntypedef unsigned long long u64;\n%s",
                        kiln_prelude_integers_in);
    for (size_t i = 0; i < exported->section_count && !is_one_file; i++) {
        KILN_TRY(write_section(self, &exported->sections[i]));
        kiln_print_line(out, "%s;", section_prototype(self, &exported->sections[i]));
    }
    print_entry(self);
    print_errors(self);
    KILN_TRY(kiln_export_write_c(self->folder, self->name,
                                 is_one_file ? &exported->sections->unit : NULL, declarations(self),
                                 &out->text));
    return kiln_write_weights(&exported->weights, self->stamp, self->folder, self->name);
}

kiln_status kiln_write_function(kiln_export *exported, const char *folder) {
    writer self = {exported, exported->options.name, folder,
                   kiln_unit_is_cuda(&exported->sections->unit), .stamp = stamp_of(exported)};
    kiln_status status = write_files(&self);
    kiln_printer_free(&self.out);
    free(self.varying);
    return status;
}
