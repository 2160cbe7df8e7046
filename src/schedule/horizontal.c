/* A short kernel leaves most of a GPU idle while it starts and ends. Those that could run side by
 * side become the branches of one, which the number of the instance chooses among. */
#include "schedule/horizontal.h"

#include "base/error.h"
#include "base/integers.h"
#include "passes/rewriter.h"

#include <stdio.h>

enum {
    MOST_MEMBERS = 4,
    LOOKAHEAD = 8,
    MOST_PARAMS = 40,
    /* All branches have the registers and threads of the greediest, which a long kernel would feel.
     */
    MOST_BYTES = 160 << 20,
    MOST_FLOPS = 1 << 28,
    MOST_INSTANCES = 1 << 20
};

typedef struct group {
    size_t members[MOST_MEMBERS]; /* positions of steps, in rising order */
    int count, params, axes;
} group;

static kiln_device *device_of(const kiln_program *program, const kiln_step *step) {
    int slots[KILN_MAX_PARAMS];
    return kiln_step_slots(step, slots) ? program->slots[slots[0]].device : NULL;
}

static int64_t instances_of(const kiln_step *step) {
    return step->grid[0] * step->grid[1] * step->grid[2];
}

/* A user's kernel reports no work. A `dot` or strips shape their whole kernel, and PoCL takes
 * minutes over barriers in branches. */
static bool can_be_branch(const kiln_program *program, const kiln_step *step) {
    if (!step->executable || !step->work.bytes || step->work.bytes > MOST_BYTES ||
        step->work.flops > MOST_FLOPS || kiln_grid_is_empty(step->grid) ||
        instances_of(step) > MOST_INSTANCES)
        return false;
    const kiln_target *target = &device_of(program, step)->target;
    if (!kiln_target_is_gpu(target) || (target->language == KILN_LANGUAGE_OPENCL && target->is_cpu))
        return false;
    const kiln_ir *ir = kiln_executable_ir(step->executable);
    if (ir->hints[KILN_HINT_STRIPS]) return false;
    for (kiln_ref i = 1; i < ir->count; i++)
        if (ir->insts[i].op == KILN_OP_DOT) return false;
    return ir->count <= KILN_MAX_INSTS / (2 * MOST_MEMBERS);
}

typedef enum relation { APART, READ_ALIKE, ORDERED } relation;

static relation relation_of(const kiln_step *a, const kiln_step *b) {
    int of_a[KILN_MAX_PARAMS], of_b[KILN_MAX_PARAMS], b_count = kiln_step_slots(b, of_b);
    relation found = APART;
    for (int i = kiln_step_slots(a, of_a); i-- > 0;)
        for (int k = 0; k < b_count; k++) {
            if (of_a[i] != of_b[k]) continue;
            if (kiln_step_writes(a, of_a[i]) || kiln_step_writes(b, of_a[i])) return ORDERED;
            found = READ_ALIKE;
        }
    return found;
}

static void try_to_add(const kiln_program *program, group *self, size_t position) {
    const kiln_step *steps = program->steps, *step = &steps[position];
    if (self->count == MOST_MEMBERS || !can_be_branch(program, step)) return;
    if (self->count && relation_of(&steps[self->members[0]], step) != READ_ALIKE) return;
    for (size_t i = self->members[0]; self->count && i < position; i++)
        if (relation_of(&steps[i], step) == ORDERED) return;
    const kiln_ir *ir = kiln_executable_ir(step->executable);
    int most_params =
        (int)kiln_least(MOST_PARAMS, device_of(program, step)->limits.max_buffers - 1);
    if (self->params + ir->param_count > most_params || self->axes + ir->axis_count > KILN_MAX_AXES)
        return;
    self->params += ir->param_count;
    self->axes += ir->axis_count;
    self->members[self->count++] = position;
}

/* A buffer that several branches read is one parameter. */
static kiln_ref argument_for(kiln_ir *ir, kiln_binding *bindings, const kiln_param *param,
                             kiln_binding binding) {
    for (int i = 0; i < ir->param_count && param->is_buffer; i++)
        if (bindings[i].kind == binding.kind && bindings[i].value == binding.value &&
            ir->params[i].type == param->type && ir->params[i].written == param->written &&
            ir->params[i].multiple_of == param->multiple_of)
            return ir->params[i].ref;
    char name[KILN_NAME_BYTES];
    (void)snprintf(name, sizeof name, "%s%d",
                   !param->is_buffer ? "n"
                   : param->written  ? "out"
                                     : "in",
                   ir->param_count);
    bindings[ir->param_count] = binding;
    return param->is_buffer
               ? kiln_ir_buffer(ir, name, param->type, param->written, param->multiple_of)
               : kiln_ir_scalar(ir, name, param->type, param->multiple_of);
}

static kiln_ref with_number(kiln_ir *ir, kiln_op op, kiln_ref value, int64_t number) {
    return kiln_ir_binary(ir, op, value, kiln_ir_int(ir, KILN_I32, number));
}

/* Its instances follow those that `joined` has so far. */
static void add_branch(kiln_ir *ir, kiln_step *joined, kiln_binding *bindings,
                       const kiln_step *step, bool is_last) {
    const kiln_ir *own = kiln_executable_ir(step->executable);
    kiln_ref arguments[MOST_PARAMS], ids[3], id = kiln_ir_program_id(ir, 0);
    for (int i = 0; i < own->param_count; i++)
        arguments[i] = argument_for(ir, bindings, &own->params[i], step->bindings[i]);
    kiln_ref rest = with_number(ir, KILN_OP_SUB, id, joined->grid[0]);
    for (int axis = 0; axis < 3; axis++) {
        ids[axis] = with_number(ir, KILN_OP_INDEX_MOD, rest, step->grid[axis]);
        rest = with_number(ir, KILN_OP_INDEX_DIV, rest, step->grid[axis]);
    }
    joined->grid[0] += instances_of(step);
    joined->work.flops += step->work.flops;
    joined->work.bytes += step->work.bytes;
    for (int hint = 0; hint < KILN_HINT_COUNT; hint++)
        ir->hints[hint] = (int32_t)kiln_most(ir->hints[hint], own->hints[hint]);
    if (!is_last) kiln_ir_if(ir, with_number(ir, KILN_OP_LT, id, joined->grid[0]));
    kiln_ir_inline(ir, own, arguments, ids, step->grid);
    if (!is_last) kiln_ir_append(ir, (kiln_inst){KILN_OP_ELSE});
}

/* The longest start first. The order is also what lets equal groups share a kernel. */
static void sort_by_work(const kiln_step **steps, int count) {
    for (int i = 1; i < count; i++)
        for (int k = i; k && steps[k]->work.bytes > steps[k - 1]->work.bytes; k--) {
            const kiln_step *longer = steps[k];
            steps[k] = steps[k - 1];
            steps[k - 1] = longer;
        }
}

/* It is named for its longest branch. Every step that reports its work has a note. */
static kiln_note joined_note(const kiln_step *const *steps, int count) {
    kiln_note note = *steps[0]->note;
    KILN_APPEND(note.name, "_and_%d_more", count - 1);
    for (int i = 1; i < count; i++) {
        const kiln_note *other = steps[i]->note;
        KILN_APPEND(note.operations, ", %s", other->operations);
        KILN_APPEND(note.shapes, "; %s", other->shapes);
        KILN_APPEND(note.tiling, "; %s", other->tiling);
        kiln_note_add_origin(&note, other->origins[0]);
    }
    return note;
}

/* Appends the joined step to the program. */
static kiln_status add_joined(kiln_program *program, const group *self) {
    const kiln_step *steps[MOST_MEMBERS];
    for (int i = 0; i < self->count; i++) steps[i] = &program->steps[self->members[i]];
    sort_by_work(steps, self->count);
    kiln_ir *ir = kiln_ir_create("kernel");
    if (!ir) return KILN_E_NOMEM;
    kiln_binding bindings[MOST_PARAMS] = {0};
    kiln_step joined = {.bindings = bindings, {0, 1, 1}};
    for (int i = 0; i < self->count; i++)
        add_branch(ir, &joined, bindings, steps[i], i + 1 == self->count);
    for (int i = 1; i < self->count; i++) kiln_ir_end(ir);
    kiln_note note = joined_note(steps, self->count);
    joined.note = &note;
    *ir->name = '\0';
    KILN_APPEND(ir->name, "%s", note.name);
    if (!(joined.executable = kiln_executable_get(device_of(program, *steps), ir)))
        return kiln_earlier_failure();
    kiln_status status = kiln_program_add_step(program, &joined);
    kiln_executable_release(joined.executable);
    return status;
}

/* Steps that have joined an earlier one are left empty for now. */
static bool is_gone(const kiln_step *step) { return step->executable && step->grid[0] < 0; }

kiln_status kiln_fuse_horizontally(kiln_program *program) {
    size_t kept = 0;
    for (size_t first = 0; first < program->step_count; first++) {
        if (is_gone(&program->steps[first])) continue;
        group own = {0};
        try_to_add(program, &own, first);
        for (size_t i = first + 1; own.count && i <= first + LOOKAHEAD && i < program->step_count;
             i++)
            try_to_add(program, &own, i);
        if (own.count > 1) {
            KILN_TRY(add_joined(program, &own));
            program->steps[first] = program->steps[--program->step_count];
            for (int i = 1; i < own.count; i++) program->steps[own.members[i]].grid[0] = -1;
        }
        program->steps[kept++] = program->steps[first];
    }
    program->step_count = kept;
    return KILN_OK;
}
