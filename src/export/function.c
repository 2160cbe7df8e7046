/* Exporting a function, from a capture for each size of its inputs. */
#include "export/function.h"

#include "base/error.h"

#include <stdlib.h>

kiln_export *kiln_export_begin(const kiln_export_options *options) {
    kiln_export *self = kiln_allocate(1, sizeof *self);
    if (!self) return NULL;
    kiln_export_options *own = &self->options;
    if (options) *own = *options;
    own->name = kiln_format(&self->strings, "%s",
                            kiln_export_identifier(own->name ? own->name : "model").chars);
    if (own->target) own->target = kiln_format(&self->strings, "%s", own->target);
    if (!self->strings.text.failed) return self;
    kiln_export_free(self);
    return NULL;
}

static kiln_status check_exportable(const kiln_capture *capture) {
    const char *fault = capture->sharded_inputs || capture->sharded_outputs
                            ? "is on several devices"
                        : capture->scalar_count ? "draws random numbers; pass them in"
                                                : NULL;
    for (size_t i = 0; i < capture->passed_count; i++)
        if (capture->inputs[capture->input_of[i]].fixed)
            fault = "uses one tensor as an argument and as a weight; pass a copy";
    for (size_t i = 0; i < capture->input_count; i++)
        if (capture->inputs[i].result >= 0)
            fault = "writes to a tensor from outside it; return the new value";
    for (size_t i = 0; i < capture->passed_count; i++)
        if (capture->inputs[capture->input_of[i]].signature.packing)
            fault = "takes a quantised tensor as an argument; let it use that as a weight";
    return fault ? kiln_fail(KILN_E_ARGUMENT, "export: the function %s", fault) : KILN_OK;
}

/* Writes them after those of the sizes so far. */
static kiln_status note_signatures(kiln_export *self, const kiln_capture *capture) {
    size_t inputs = capture->passed_count, count = inputs + capture->output_count;
    if (self->size_count && (inputs != self->input_count || count != self->tensor_count))
        return kiln_fail(KILN_E_ARGUMENT,
                         "export: the function has %zu inputs and %zu outputs at one size, and %zu "
                         "and %zu at another",
                         self->input_count, self->tensor_count - self->input_count, inputs,
                         capture->output_count);
    self->input_count = inputs;
    self->tensor_count = count;
    if (!KILN_RESERVE(self->signatures, self->signature_capacity,
                      (self->size_count + 1) * count + 1))
        return KILN_E_NOMEM;
    for (size_t i = 0; i < count; i++) {
        kiln_signature *own = &self->signatures[self->size_count * count + i];
        *own = i < inputs ? capture->inputs[capture->input_of[i]].signature
                          : capture->outputs[i - inputs].signature;
        const kiln_signature *first = &self->signatures[i];
        if (own->dtype != first->dtype || own->shape.rank != first->shape.rank)
            return kiln_fail(KILN_E_ARGUMENT,
                             "export: %s %zu is %s %s at one size and %s %s at another, but its "
                             "type and rank must stay the same",
                             i < inputs ? "input" : "output", i < inputs ? i : i - inputs,
                             kiln_dtype_name(first->dtype), kiln_shape_text(&first->shape).chars,
                             kiln_dtype_name(own->dtype), kiln_shape_text(&own->shape).chars);
    }
    return KILN_OK;
}

/* The shapes of the inputs are all that a caller can choose a variant by. */
static kiln_status check_size_is_new(const kiln_export *self) {
    for (size_t size = 0; size < self->size_count; size++) {
        size_t i = 0;
        while (i < self->input_count &&
               kiln_shape_equal(&kiln_exported_tensor(self, size, i)->shape,
                                &kiln_exported_tensor(self, self->size_count, i)->shape))
            i++;
        if (i == self->input_count)
            return kiln_fail(KILN_E_ARGUMENT,
                             "export: sizes %zu and %zu have inputs of the same shapes", size,
                             self->size_count);
    }
    return KILN_OK;
}

static kiln_status add_size(kiln_export *self, kiln_capture *capture, kiln_tensor *const *outputs,
                            size_t count) {
    if (!capture) return kiln_earlier_failure();
    if (kiln_trace_current() != &capture->trace)
        return kiln_fail(KILN_E_ARGUMENT, "export: this thread is not making that capture");
    if (!self->section_count)
        KILN_TRY(kiln_choose_sections(&self->options,
                                      count && outputs ? kiln_tensor_device(outputs[0]) : NULL,
                                      self->sections, &self->section_count));
    capture->is_exported = true;
    KILN_TRY(kiln_capture_end(capture, outputs, count));
    KILN_TRY(check_exportable(capture));
    KILN_TRY(note_signatures(self, capture));
    KILN_TRY(check_size_is_new(self));
    for (size_t i = 0; i < self->section_count; i++)
        KILN_TRY(kiln_add_variants(&self->sections[i], &self->weights, capture, self->size_count));
    self->size_count++;
    return KILN_OK;
}

static kiln_status check_usable(const kiln_export *self) {
    if (!self) return kiln_earlier_failure();
    return self->has_failed ? kiln_fail(KILN_E_ARGUMENT, "export: an earlier step has failed")
                            : KILN_OK;
}

kiln_status kiln_export_add(kiln_export *exported, kiln_capture *capture,
                            kiln_tensor *const *outputs, size_t count) {
    KILN_TRY(check_usable(exported));
    kiln_status status = add_size(exported, capture, outputs, count);
    exported->has_failed = status != KILN_OK;
    return status;
}

kiln_status kiln_export_write(kiln_export *exported, const char *folder) {
    KILN_TRY(check_usable(exported));
    if (!exported->size_count)
        return kiln_fail(KILN_E_ARGUMENT, "export: no capture has been added");
    return kiln_write_function(exported, folder);
}

void kiln_export_free(kiln_export *exported) {
    if (!exported) return;
    for (size_t i = 0; i < exported->section_count; i++) {
        kiln_unit_free(&exported->sections[i].unit);
        kiln_printer_free(&exported->sections[i].variants);
        kiln_printer_free(&exported->sections[i].cases);
    }
    kiln_weights_file_free(&exported->weights);
    kiln_printer_free(&exported->strings);
    free(exported->signatures);
    free(exported);
}

kiln_status kiln_export_capture(kiln_capture *capture, kiln_tensor *const *outputs, size_t count,
                                const char *folder, const kiln_export_options *options) {
    kiln_export *exported = kiln_export_begin(options);
    kiln_status status = kiln_export_add(exported, capture, outputs, count);
    if (status == KILN_OK) status = kiln_export_write(exported, folder);
    kiln_export_free(exported);
    return status;
}
