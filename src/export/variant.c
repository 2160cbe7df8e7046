/* A capture, scheduled for one device, as one C function. Each slot of its program lies in a tensor
 * of the caller's, in the weights, or in the workspace. */
#include "export/function.h"

#include "base/error.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct placement {
    const char *address; /* a C expression, or NULL if it is not placed yet */
    int64_t start, end;  /* in the workspace, if it is there */
    size_t last_use;
} placement;

typedef struct variant {
    kiln_section *section;
    kiln_weights_file *file;
    const kiln_capture *capture;
    kiln_printer *body;
    kiln_schedule schedule;
    placement *placements;
    kiln_buffer **weights; /* by slot */
} variant;

static size_t slot_of_item(const variant *self, int item) {
    size_t slot = 0;
    while (self->schedule.program->slots[slot].output != self->schedule.output_of[item]) slot++;
    return slot;
}

static const char *callers_tensor(variant *self, size_t position) {
    return kiln_format(self->body, "tensors[%zu]", position);
}

/* Only what the main program reads is stored, and not what has been folded into that. */
static kiln_status place_weight(variant *self, size_t slot) {
    if (!self->weights[slot] || self->placements[slot].address) return KILN_OK;
    size_t offset;
    KILN_TRY(kiln_store_weight(self->file, self->weights[slot],
                               self->schedule.program->slots[slot].bytes, &offset));
    self->placements[slot].address = kiln_format(self->body, "weights + %zu", offset);
    return KILN_OK;
}

static kiln_status place_tensors_and_weights(variant *self) {
    const kiln_capture *capture = self->capture;
    const kiln_program *program = self->schedule.program;
    KILN_TRY(kiln_find_weights(self->file, capture, &self->schedule, self->weights));
    for (size_t slot = 0; slot < program->slot_count; slot++) {
        const kiln_slot *about = &program->slots[slot];
        self->placements[slot].last_use = about->output >= 0 ? SIZE_MAX : program->last_use[slot];
        for (size_t i = capture->passed_count; i-- > 0 && about->input >= 0;)
            if (capture->inputs[capture->input_of[i]].argument == about->input)
                self->placements[slot].address = callers_tensor(self, i);
        if (about->output >= 0) KILN_TRY(place_weight(self, slot));
    }
    for (size_t i = 0; i < program->step_count; i++) {
        int used[KILN_MAX_PARAMS], count = kiln_step_slots(&program->steps[i], used);
        for (int k = 0; k < count; k++) KILN_TRY(place_weight(self, (size_t)used[k]));
    }
    for (size_t i = 0; i < capture->output_count; i++) {
        placement *own = &self->placements[slot_of_item(self, capture->outputs[i].result)];
        if (!own->address) own->address = callers_tensor(self, capture->passed_count + i);
    }
    return KILN_OK;
}

/* On its first use, a temporary takes the lowest free offset (first fit). */
static const char *address_of(variant *self, size_t slot, size_t step) {
    const kiln_program *program = self->schedule.program;
    placement *own = &self->placements[slot];
    if (own->address) return own->address;
    int64_t start = 0,
            bytes = kiln_round_up((int64_t)program->slots[slot].bytes, KILN_EXPORT_ALIGNMENT);
    for (size_t i = 0; i < program->slot_count; i++) {
        const placement *other = &self->placements[i];
        if (other->last_use < step || other->end <= start || other->start >= start + bytes)
            continue;
        start = other->end;
        i = SIZE_MAX; /* and look at them all again */
    }
    own->start = start;
    own->end = start + bytes;
    self->section->temporary_bytes = kiln_most(self->section->temporary_bytes, own->end);
    return own->address = kiln_format(self->body, "temporaries + %" PRId64, start);
}

static kiln_status print_step(variant *self, size_t position) {
    const kiln_step *step = &self->schedule.program->steps[position];
    kiln_unit *unit = &self->section->unit;
    kiln_text *text = &self->body->text;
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
    KILN_TRY(kiln_unit_add(unit, ir, &number));
    kiln_text_printf(text, "  LAUNCH%s(%d, %" PRId64 ", %" PRId64 ", %" PRId64,
                     unit->has_threads && kiln_work_is_serial(step->work) ? "_ALONE" : "", number,
                     step->grid[0], step->grid[1], step->grid[2]);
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

static void print_epilogue(variant *self) {
    const kiln_capture *capture = self->capture;
    const kiln_program *program = self->schedule.program;
    for (size_t i = 0; i < capture->trace.guard_count; i++)
        kiln_print_line(
            self->body, "  REQUIRE(%s);",
            address_of(self, slot_of_item(self, capture->checks[i].position), program->step_count));
    for (size_t i = 0; i < capture->output_count; i++) {
        size_t slot = slot_of_item(self, capture->outputs[i].result),
               bytes = program->slots[slot].bytes;
        const char *own = callers_tensor(self, capture->passed_count + i);
        if (bytes && strcmp(own, self->placements[slot].address) != 0)
            kiln_print_line(self->body, "  COPY(%s, %s, %zu);", own, self->placements[slot].address,
                            bytes);
    }
}

static bool runs_shader(const kiln_program *program) {
    for (size_t i = 0; program && i < program->step_count; i++)
        if (program->steps[i].executable && kiln_executable_is_shader(program->steps[i].executable))
            return true;
    return false;
}

static kiln_status print_program(variant *self) {
    const kiln_program *program = self->schedule.program;
    if (runs_shader(program) || runs_shader(self->schedule.setup.program))
        return kiln_fail(KILN_E_ARGUMENT, "export: the function runs a shader");
    self->placements = kiln_allocate(program->slot_count, sizeof *self->placements);
    self->weights = kiln_allocate(program->slot_count, sizeof(kiln_buffer *));
    if (!self->placements || !self->weights) return KILN_E_NOMEM;
    KILN_TRY(place_tensors_and_weights(self));
    for (size_t i = 0; i < program->step_count; i++) KILN_TRY(print_step(self, i));
    print_epilogue(self);
    return self->body->text.failed ? KILN_E_NOMEM : KILN_OK;
}

static kiln_status print_body(variant self) {
    KILN_TRY(kiln_schedule_make(&self.capture->graph, (kiln_schedule_options){.specialized = true},
                                &self.schedule));
    kiln_status status = print_program(&self);
    for (size_t i = 0; self.weights && i < self.schedule.program->slot_count; i++)
        kiln_buffer_release(self.weights[i]);
    free((void *)self.weights);
    free(self.placements);
    kiln_schedule_release(&self.schedule);
    return status;
}

/* An extension gets a variant only if it changes the code, as for quantised weights. */
kiln_status kiln_add_variants(kiln_section *section, kiln_weights_file *weights,
                              kiln_capture *capture, size_t size) {
    kiln_printer bodies[KILN_EXTENSIONS_COUNT] = {0};
    kiln_status status = KILN_OK;
    const char *choice = "";
    for (int i = 0; i < KILN_EXTENSIONS_COUNT && section->devices[i]; i++) {
        capture->graph.dag.target = section->devices[i];
        section->unit.extensions = (kiln_extensions)i;
        if ((status = print_body((variant){section, weights, capture, &bodies[i]})) != KILN_OK)
            break;
        const char *body = kiln_text_chars(&bodies[i].text);
        if (i && strcmp(body, kiln_text_chars(&bodies[i - 1].text)) == 0) continue;
        const char *name = kiln_format(&section->cases, "variant_%zu_%d", size, i);
        kiln_print_line(&section->variants,
                        "static int %s(const uintptr_t *tensors, uintptr_t weights, uintptr_t "
                        "temporaries, CONTEXT) {\n%s  return 0;\n}\n",
                        name, body);
        choice =
            i ? kiln_format(&section->cases, "cpu_extensions() >= %d ? %s : %s", i, name, choice)
              : name;
    }
    kiln_print_line(&section->cases, "  case %zu: return CALL((%s));", size, choice);
    for (int i = 0; i < KILN_EXTENSIONS_COUNT; i++) kiln_printer_free(&bodies[i]);
    return section->variants.text.failed || section->cases.text.failed ? KILN_E_NOMEM : status;
}
