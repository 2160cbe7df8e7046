/* A captured function as one C function. Each slot of its program lies in a tensor of the caller's,
 * in the weights, or in the workspace. */
#include "export/files.h"

#include "base/error.h"
#include "execute/capture.h"
#include "execute/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64 };

/* A weights file starts with this, whose last character is the format's version, and a hash. */
static const char weights_magic[8] = "KILNWTS1";

typedef struct placement {
    const char *address; /* a C expression, or NULL if it is not placed yet */
    int64_t start, end;  /* in the workspace, if it is there */
    size_t last_use;
} placement;

typedef struct exporter {
    const kiln_capture *capture;
    const kiln_program *program;
    const kiln_export_options *options;
    const char *name;
    kiln_unit unit;
    kiln_printer body, out;
    kiln_text weights;
    kiln_hash layout; /* of the weights */
    placement *placements;
    int64_t workspace_bytes;
} exporter;

static kiln_status check_exportable(const kiln_capture *capture) {
    const char *fault = capture->sharded_inputs || capture->sharded_outputs
                            ? "is on several devices"
                        : capture->scalar_count ? "draws random numbers; pass them in"
                                                : NULL;
    for (size_t i = 0; i < capture->input_count; i++)
        if (capture->inputs[i].result >= 0)
            fault = "writes to a tensor from outside it; return the new value";
    for (size_t i = 0; i < capture->passed_count; i++)
        if (capture->inputs[capture->input_of[i]].signature.packing)
            fault = "takes a quantised tensor as an argument; let it use that as a weight";
    const kiln_program *program = capture->schedule.program;
    for (size_t i = 0; i < program->step_count; i++)
        if (program->steps[i].executable && kiln_executable_is_shader(program->steps[i].executable))
            fault = "runs a shader";
    return fault ? kiln_fail(KILN_E_ARGUMENT, "export: the function %s", fault) : KILN_OK;
}

static void pad_weights(exporter *self) {
    static const char zeros[ALIGNMENT];
    kiln_text_append(&self->weights, zeros,
                     (ALIGNMENT - self->weights.length % ALIGNMENT) % ALIGNMENT);
}

static kiln_status add_weight(exporter *self, size_t slot, kiln_buffer *buffer) {
    size_t bytes = self->program->slots[slot].bytes;
    char *values = buffer ? kiln_allocate(bytes, 1) : NULL;
    kiln_status status =
        values ? kiln_buffer_read(buffer, 0, values, bytes) : kiln_earlier_failure();
    if (!self->weights.length) {
        kiln_text_append(&self->weights, weights_magic, sizeof weights_magic);
        pad_weights(self);
    }
    self->placements[slot].address =
        kiln_format(&self->body, "(uintptr_t)weights + %zu", self->weights.length);
    if (status == KILN_OK) kiln_text_append(&self->weights, values, bytes);
    pad_weights(self);
    kiln_hash_word(&self->layout, bytes);
    free(values);
    kiln_buffer_release(buffer);
    return status;
}

static kiln_status place_input(exporter *self, size_t slot) {
    const kiln_capture *capture = self->capture;
    int argument = self->program->slots[slot].input;
    if (capture->constants[argument])
        return add_weight(self, slot, kiln_buffer_retain(capture->constants[argument]->buffer));
    size_t at = 0;
    while (capture->inputs[at].argument != argument) at++;
    for (size_t i = capture->passed_count; i-- > 0;)
        if (capture->input_of[i] == at)
            self->placements[slot].address = kiln_format(&self->body, "(uintptr_t)input_%zu", i);
    const kiln_captured_input *input = &capture->inputs[at];
    if (self->placements[slot].address) return KILN_OK;
    if (!input->layout.rank) return add_weight(self, slot, kiln_stored_memory(input->fixed, false));
    kiln_packed packed = {0};
    KILN_TRY(kiln_pack_tensor(input->fixed, &input->layout, false, &packed));
    kiln_status status = add_weight(self, slot, kiln_buffer_retain(packed.kept->buffer));
    kiln_packed_free(&packed);
    return status;
}

static size_t slot_of_result(const kiln_program *program, int result) {
    size_t slot = 0;
    while (program->slots[slot].output != result) slot++;
    return slot;
}

static kiln_status place_inputs_and_outputs(exporter *self) {
    const kiln_capture *capture = self->capture;
    const kiln_program *program = self->program;
    for (size_t slot = 0; slot < program->slot_count; slot++) {
        self->placements[slot].last_use =
            program->slots[slot].output >= 0 ? SIZE_MAX : program->last_use[slot];
        if (program->slots[slot].input >= 0) KILN_TRY(place_input(self, slot));
    }
    for (size_t i = 0; i < capture->output_count; i++) {
        placement *own = &self->placements[slot_of_result(program, capture->outputs[i].result)];
        if (!own->address) own->address = kiln_format(&self->body, "(uintptr_t)output_%zu", i);
    }
    return KILN_OK;
}

/* On its first use, a temporary takes the lowest free offset (first fit). */
static const char *address_of(exporter *self, size_t slot, size_t step) {
    placement *own = &self->placements[slot];
    if (own->address) return own->address;
    int64_t start = 0, bytes = kiln_round_up((int64_t)self->program->slots[slot].bytes, ALIGNMENT);
    for (size_t i = 0; i < self->program->slot_count; i++) {
        const placement *other = &self->placements[i];
        if (other->last_use < step || other->end <= start || other->start >= start + bytes)
            continue;
        start = other->end;
        i = SIZE_MAX; /* and look at them all again */
    }
    own->start = start;
    own->end = start + bytes;
    self->workspace_bytes = kiln_most(self->workspace_bytes, own->end);
    return own->address = kiln_format(&self->body, "temporaries + %" PRId64, start);
}

static kiln_status print_step(exporter *self, size_t position) {
    const kiln_step *step = &self->program->steps[position];
    kiln_text *text = &self->body.text;
    if (!step->executable) {
        const char *to = address_of(self, (size_t)step->copy.to, position);
        if (step->copy.region.bytes)
            kiln_text_printf(text, "  COPY(%s, %s, %zu);\n", to,
                             address_of(self, (size_t)step->copy.from, position),
                             step->copy.region.bytes);
        return KILN_OK;
    }
    if (kiln_grid_is_empty(step->grid)) return KILN_OK;
    const kiln_ir *ir = kiln_executable_ir(step->executable);
    int number;
    KILN_TRY(kiln_unit_add(&self->unit, ir, &number));
    kiln_text_printf(text, "  LAUNCH(%d, %" PRId64 ", %" PRId64 ", %" PRId64, number, step->grid[0],
                     step->grid[1], step->grid[2]);
    for (int i = 0; i < ir->param_count; i++) {
        const kiln_binding *binding = &step->bindings[i];
        if (binding->kind == KILN_BIND_SLOT)
            kiln_text_printf(text, ", %s", address_of(self, binding->value, position));
        else
            kiln_text_printf(text, ", %" PRIu64 "ull", binding->value);
    }
    kiln_text_printf(text, ");\n");
    return KILN_OK;
}

static void print_epilogue(exporter *self) {
    const kiln_capture *capture = self->capture;
    size_t end = self->program->step_count;
    for (size_t i = 0; i < capture->trace.guard_count; i++)
        kiln_print_line(
            &self->body, "  REQUIRE(%s);",
            address_of(self, slot_of_result(self->program, capture->checks[i].position), end));
    for (size_t i = 0; i < capture->output_count; i++) {
        size_t slot = slot_of_result(self->program, capture->outputs[i].result),
               bytes = self->program->slots[slot].bytes;
        const char *own = kiln_format(&self->body, "(uintptr_t)output_%zu", i);
        if (bytes && strcmp(own, self->placements[slot].address) != 0)
            kiln_print_line(&self->body, "  COPY(%s, %s, %zu);", own,
                            self->placements[slot].address, bytes);
    }
}

/* Parameters are numbered. The header also has the user's names, in comments. */
static const char *prototype(exporter *self, bool for_header) {
    const kiln_capture *capture = self->capture;
    kiln_printer *out = &self->out;
    const char *text = kiln_format(out, "int %s_run(", self->name);
    for (size_t k = 0; k < capture->passed_count + capture->output_count; k++) {
        bool is_input = k < capture->passed_count;
        size_t i = is_input ? k : k - capture->passed_count;
        const kiln_signature *tensor = is_input ? &capture->inputs[capture->input_of[i]].signature
                                                : &capture->outputs[i].signature;
        const char *const *names =
            is_input ? self->options->input_names : self->options->output_names;
        const char *label = for_header && names && names[i]
                                ? kiln_format(out, "%s: ", kiln_export_identifier(names[i]).chars)
                                : "";
        text =
            kiln_format(out, "%s\n    %s%s *%s_%zu, /* %s%s %s */", text, is_input ? "const " : "",
                        kiln_export_c_type(tensor->dtype), is_input ? "input" : "output", i, label,
                        kiln_dtype_name(tensor->dtype), kiln_shape_text(&tensor->shape).chars);
    }
    return kiln_format(out, "%s\n    const void *weights, void *workspace%s)", text,
                       kiln_unit_is_cuda(&self->unit) ? ", void *stream" : "");
}

static const char *checks(exporter *self) {
    kiln_printer *out = &self->out;
    bool is_cuda = kiln_unit_is_cuda(&self->unit);
    const char *addresses = "(uintptr_t)weights";
    for (size_t i = 0; i < self->capture->passed_count && is_cuda; i++)
        addresses = kiln_format(out, "%s | (uintptr_t)input_%zu", addresses, i);
    for (size_t i = 0; i < self->capture->output_count && is_cuda; i++)
        addresses = kiln_format(out, "%s | (uintptr_t)output_%zu", addresses, i);
    const char *text = kiln_format(out, "  CHECK_CPU();\n  if ((%s) %% 16%s) return BAD_MEMORY;\n",
                                   addresses, self->weights.length ? " || !weights" : "");
    if (!self->weights.length) return text;
    return kiln_format(out, "%s  CHECK_WEIGHTS((const char *)weights + %zu, %" PRIu64 "ull);\n",
                       text, sizeof weights_magic, self->layout.low);
}

static kiln_status write_files(exporter *self, const char *folder) {
    kiln_printer *out = &self->out;
    if (self->body.text.failed || self->weights.failed) return KILN_E_NOMEM;
    kiln_hash_string(&self->layout, kiln_text_chars(&self->body.text));
    for (size_t i = 0; i < self->unit.count; i++)
        kiln_hash_word(&self->layout, self->unit.kernels[i].hash.low);
    bool is_cuda = kiln_unit_is_cuda(&self->unit);
    kiln_print_line(out, "/* Generated by Kiln %s. */\n#include \"%s.h\"\n", KILN_VERSION,
                    self->name);
    const char *code = kiln_format(
        out,
        "%s {\n%s%s  uintptr_t temporaries = (uintptr_t)aligned(workspace) + SCRATCH_BYTES;\n%s  "
        "return 0;\n}",
        prototype(self, false), checks(self),
        is_cuda ? "" : "  char *scratch = aligned(workspace);\n  const i64 part = 0, parts = 1;\n",
        kiln_text_chars(&self->body.text));
    KILN_TRY(kiln_unit_print(&self->unit, code, out));
    const char *upper = kiln_export_upper_case(self->name, out);
    const char *declarations =
        kiln_format(out,
                    "\n/* Scratch memory, which calls at the same time may not share. */\n#define "
                    "%s_WORKSPACE_BYTES %" PRId64
                    "\n/* The whole of %s.weights, at a multiple of 16. If this is 0, pass NULL. "
                    "*/\n#define %s_WEIGHTS_BYTES %zu\n\n%s%s;\n",
                    upper, self->workspace_bytes + (int64_t)self->unit.scratch_bytes + ALIGNMENT,
                    self->name, upper, self->weights.length,
                    is_cuda ? "/* All memory is the GPU's, and tensors start at multiples of 16. "
                              "The work is queued on `stream`. */\n"
                            : "",
                    prototype(self, true));
    KILN_TRY(kiln_export_write_c(folder, self->name, &self->unit, declarations, &out->text));
    if (!self->weights.length) return KILN_OK;
    memcpy(self->weights.chars + sizeof weights_magic, &self->layout.low, sizeof self->layout.low);
    return kiln_export_write(folder, self->name, ".weights", &self->weights);
}

static kiln_status export_program(exporter *self, const char *folder) {
    KILN_TRY(check_exportable(self->capture));
    if (!(self->placements = kiln_allocate(self->program->slot_count, sizeof *self->placements)))
        return KILN_E_NOMEM;
    KILN_TRY(place_inputs_and_outputs(self));
    for (size_t i = 0; i < self->program->step_count; i++) KILN_TRY(print_step(self, i));
    print_epilogue(self);
    return write_files(self, folder);
}

/* Stored winners belong to real devices, so a real device is used where it matches the target
 * exactly. */
static kiln_device *choose_target(const char *name, kiln_device *real) {
    if (name || !real) return kiln_export_target(name ? name : "cpu");
    const kiln_target *own = &real->target;
    return own->language == KILN_LANGUAGE_CUDA ||
                   (own->language == KILN_LANGUAGE_C && own->processors == 1)
               ? real
               : kiln_export_target("cpu");
}

kiln_status kiln_export_capture(kiln_capture *capture, kiln_tensor *const *outputs, size_t count,
                                const char *folder, const kiln_export_options *options) {
    if (!capture) return kiln_earlier_failure();
    if (kiln_trace_current() != &capture->trace)
        return kiln_fail(KILN_E_ARGUMENT, "export: this thread is not making that capture");
    const kiln_export_options defaults = {0};
    if (!options) options = &defaults;
    if (!(capture->target = choose_target(
              options->target, count && outputs ? kiln_tensor_device(outputs[0]) : NULL)))
        return kiln_earlier_failure();
    KILN_TRY(kiln_capture_end(capture, outputs, count));
    kiln_short_text name = kiln_export_identifier(options->name ? options->name : "model");
    exporter self = {
        capture, capture->schedule.program, options, name.chars, {capture->target->target}};
    kiln_status status = export_program(&self, folder);
    kiln_unit_free(&self.unit);
    kiln_printer_free(&self.body);
    kiln_printer_free(&self.out);
    kiln_text_free(&self.weights);
    free(self.placements);
    return status;
}
