/* Launching a kernel: checking its arguments, choosing its tunables, and finding the variant that
 * is specialised for both. Specialisation looks at the actual arguments, so a false hint costs only
 * speed. */
#include "execute/calls.h"
#include "kernel/kernel.h"

#include <kiln/kiln.h>

#include "base/error.h"
#include "base/integers.h"
#include "execute/guards.h"
#include "execute/memory.h"
#include "graph/primitives.h"
#include "graph/snapshot.h"
#include "graph/tape.h"
#include "graph/trace.h"
#include "runtime/preferences.h"
#include "runtime/tuner.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct launch {
    kiln_kernel *kernel;
    kiln_device *device;
    kiln_call_argument arguments[KILN_MAX_PARAMS];
    kiln_lang_variant variant;
    kiln_grid_function grid;
    void *context;
    const kiln_kernel_argument *foreign; /* the arguments, if their memory is another library's */
    uint64_t stream;
} launch;

static kiln_status take_tensor(launch *self, size_t i, const kiln_kernel_argument *given) {
    const kiln_lang_summary *summary = &self->kernel->summary;
    const kiln_kernel_parameter *parameter = &summary->parameters[i];
    if (self->foreign && given->kind == KILN_ARGUMENT_MEMORY) return KILN_OK;
    if (self->foreign)
        return kiln_fail(KILN_E_TYPE, "%.100s: %.100s takes memory", summary->name,
                         parameter->name);
    if (given->kind == KILN_ARGUMENT_TENSOR && !given->tensor) return kiln_earlier_failure();
    kiln_device *device =
        given->kind == KILN_ARGUMENT_TENSOR ? kiln_tensor_device(given->tensor) : NULL;
    if (!device || kiln_tensor_dtype(given->tensor) != parameter->dtype)
        return kiln_fail(KILN_E_TYPE, "%.100s: %.100s takes a tensor of %s, not %s", summary->name,
                         parameter->name, kiln_dtype_name(parameter->dtype),
                         device ? kiln_dtype_name(kiln_tensor_dtype(given->tensor)) : "a number");
    if (device->mesh)
        return kiln_fail(KILN_E_ARGUMENT,
                         "%.100s: %.100s is on %.200s, but a kernel runs on one device",
                         summary->name, parameter->name, device->name);
    if (self->device && self->device != device)
        return kiln_fail(KILN_E_ARGUMENT, "%.100s: the tensors are on different devices, %s and %s",
                         summary->name, self->device->name, device->name);
    self->device = device;
    self->arguments[i] = (kiln_call_argument){given->tensor};
    return KILN_OK;
}

static kiln_status take_number(launch *self, size_t i, const kiln_kernel_argument *given) {
    const kiln_lang_summary *summary = &self->kernel->summary;
    const kiln_kernel_parameter *parameter = &summary->parameters[i];
    kiln_dtype dtype = parameter->dtype;
    bool is_real = given->kind == KILN_ARGUMENT_REAL;
    if ((given->kind != KILN_ARGUMENT_INTEGER && !is_real) ||
        (is_real && !kiln_dtype_is_float(dtype)))
        return kiln_fail(KILN_E_TYPE, "%.100s: %.100s takes one %s, not %s", summary->name,
                         parameter->name, kiln_dtype_name(dtype),
                         is_real ? "a real number" : "a tensor");
    kiln_bits bits = is_real ? kiln_bits_from_double(dtype, given->real)
                             : kiln_bits_convert(dtype, KILN_I64, (kiln_bits)given->integer);
    if (!kiln_dtype_is_float(dtype) && bits != (kiln_bits)given->integer)
        return kiln_fail(KILN_E_OVERFLOW,
                         "%.100s: %" PRId64 " is out of range for %.100s, which is %s",
                         summary->name, given->integer, parameter->name, kiln_dtype_name(dtype));
    self->arguments[i] = (kiln_call_argument){.scalar = bits};
    return KILN_OK;
}

static kiln_status take_arguments(launch *self, const kiln_kernel_argument *arguments,
                                  size_t count) {
    const kiln_lang_summary *summary = &self->kernel->summary;
    if (count != summary->parameter_count || (count && !arguments))
        return kiln_fail(KILN_E_TYPE, "%.100s takes %zu arguments, but was given %zu",
                         summary->name, summary->parameter_count, arguments ? count : 0);
    for (size_t i = 0; i < count; i++)
        KILN_TRY((summary->parameters[i].is_pointer ? take_tensor : take_number)(self, i,
                                                                                 &arguments[i]));
    if (!self->device && !(self->device = kiln_device_get(NULL))) return kiln_earlier_failure();
    return KILN_OK;
}

/* Specialises the variant: on alignment for a GPU, and on integers that are 1 for every device. */
static kiln_status specialize(launch *self) {
    const kiln_lang_summary *summary = &self->kernel->summary;
    bool is_gpu = kiln_target_is_gpu(&self->device->target);
    for (size_t i = 0; i < KILN_MAX_PARAMS; i++) self->variant.multiples[i] = 1;
    for (size_t i = 0; i < summary->parameter_count; i++) {
        uint32_t *multiple = &self->variant.multiples[i];
        int64_t value = (int64_t)self->arguments[i].scalar;
        if (summary->parameters[i].is_pointer && is_gpu && self->foreign) {
            if ((uintptr_t)self->foreign[i].memory % KILN_VECTOR_ALIGNMENT == 0)
                *multiple = KILN_VECTOR_ALIGNMENT;
        } else if (summary->parameters[i].is_pointer && is_gpu) {
            kiln_buffer *buffer =
                kiln_capturing() ? NULL : kiln_tensor_memory(self->arguments[i].tensor, false);
            if (!buffer && !kiln_capturing()) return kiln_earlier_failure();
            if (!buffer || buffer->address % KILN_VECTOR_ALIGNMENT == 0)
                *multiple = KILN_VECTOR_ALIGNMENT;
            kiln_buffer_release(buffer);
        } else if (!summary->parameters[i].is_pointer &&
                   kiln_dtype_is_integer(summary->parameters[i].dtype)) {
            if (value == 1) *multiple = 0;
            if (is_gpu && value >= 0 && value % KILN_USUAL_MULTIPLE == 0)
                *multiple = KILN_USUAL_MULTIPLE;
            if (is_gpu && value > 1 && summary->hints[i] > *multiple &&
                value % summary->hints[i] == 0)
                *multiple = summary->hints[i];
        }
    }
    return KILN_OK;
}

static kiln_span shared_memory(const launch *self, size_t i) {
    if (!self->foreign) return kiln_shared_span(self->arguments[i].tensor);
    return (kiln_span){(uintptr_t)self->foreign[i].memory, self->foreign[i].bytes};
}

/* Finds the read-only pointers that are the same tensor as a written one, or overlap its memory. */
static void find_aliases(launch *self) {
    const kiln_lang_summary *summary = &self->kernel->summary;
    for (size_t w = 0; w < summary->parameter_count; w++) {
        if (!summary->parameters[w].is_written) continue;
        const kiln_tensor *written = kiln_trace_resolve(self->arguments[w].tensor);
        kiln_span span = shared_memory(self, w);
        for (size_t r = 0; r < summary->parameter_count; r++) {
            if (!summary->parameters[r].is_pointer || summary->parameters[r].is_written) continue;
            if ((written && written == kiln_trace_resolve(self->arguments[r].tensor)) ||
                (span.bytes && kiln_spans_overlap(span, shared_memory(self, r))))
                self->variant.is_aliased[r] = self->arguments[r].is_aliased = true;
        }
    }
}

static kiln_hash variant_key(const launch *self) {
    const kiln_lang_summary *summary = &self->kernel->summary;
    kiln_hash key = {0};
    kiln_hash_word(&key, (uintptr_t)self->device);
    kiln_hash_word(&key, 2 * kiln_preferences_epoch() + self->variant.checks_assertions);
    kiln_hash_bytes(&key, self->variant.tunables, summary->tunable_count * sizeof(int32_t));
    kiln_hash_bytes(&key, self->variant.multiples, summary->parameter_count * sizeof(uint32_t));
    for (size_t i = 0; i < summary->parameter_count; i++)
        if (self->variant.is_aliased[i]) kiln_hash_word(&key, i);
    return key;
}

/* Compiles the variant, unless that has been done, and lends its executable. One that is known not
 * to fit gives KILN_E_LIMIT, with a message only if `explains`. */
static kiln_status find_executable(launch *self, bool explains, kiln_executable **executable) {
    kiln_kernel *kernel = self->kernel;
    kiln_hash key = variant_key(self);
    const kiln_built_variant *known = kernel->built;
    while (known && !kiln_hash_equal(known->key, key)) known = known->next;
    *executable = known ? known->executable : NULL;
    if (known && (*executable || !explains)) return *executable ? KILN_OK : KILN_E_LIMIT;

    kiln_executable *made =
        kiln_executable_get(self->device, kiln_kernel_build(kernel, &self->variant));
    kiln_status status = made ? kiln_executables_prepare(&made, 1) : kiln_earlier_failure();
    *executable = status == KILN_OK ? made : NULL;
    if (!*executable) kiln_executable_release(made);
    if (!*executable && (known || status != KILN_E_LIMIT)) return status;
    kiln_built_variant *built = kiln_allocate(1, sizeof *built);
    if (!built) {
        kiln_executable_release(*executable);
        return KILN_E_NOMEM;
    }
    *built = (kiln_built_variant){key, *executable, kernel->built};
    while (!atomic_compare_exchange_weak(&kernel->built, &built->next, built)) continue;
    return status;
}

static kiln_status find_grid(launch *self, int64_t grid[3]) {
    grid[0] = grid[1] = grid[2] = 1;
    if (self->grid)
        KILN_TRY(self->grid(self->context, self->variant.tunables, grid));
    else
        memcpy(grid, self->context, 3 * sizeof *grid);
    for (int axis = 0; axis < 3; axis++)
        if (grid[axis] < 0 || grid[axis] > INT32_MAX)
            return kiln_fail(KILN_E_ARGUMENT,
                             "%.100s: the grid has %" PRId64
                             " instances along axis %d, but may have 0 to 2^31 - 1",
                             self->kernel->summary.name, grid[axis], axis);
    return KILN_OK;
}

/* Sizes within a factor of two share a tuning result, except those that are marked __retune. */
static kiln_hash tuning_key(const launch *self) {
    const kiln_lang_summary *summary = &self->kernel->summary;
    kiln_hash key = self->kernel->hash;
    for (size_t i = 0; i < summary->parameter_count; i++) {
        const kiln_call_argument *argument = &self->arguments[i];
        uint64_t size =
            argument->tensor ? (uint64_t)kiln_tensor_size(argument->tensor) : argument->scalar;
        const kiln_kernel_parameter *parameter = &summary->parameters[i];
        if (parameter->is_pointer && self->foreign)
            size = self->foreign[i].bytes / kiln_dtype_size(parameter->dtype);
        if (!parameter->is_pointer && !kiln_dtype_is_integer(parameter->dtype)) continue;
        kiln_hash_word(&key, summary->retunes[i] || !size ? size : (uint64_t)__builtin_clzll(size));
        kiln_hash_word(&key, self->variant.multiples[i]);
        if (self->variant.is_aliased[i]) kiln_hash_word(&key, i);
    }
    return key;
}

static kiln_status fill_trial(launch *self, kiln_executable *executable, kiln_program *program) {
    const kiln_lang_summary *summary = &self->kernel->summary;
    kiln_binding bindings[KILN_MAX_PARAMS];
    kiln_step step = {executable, bindings};
    KILN_TRY(find_grid(self, step.grid));
    for (size_t i = 0; i < summary->parameter_count; i++) {
        bindings[i] = (kiln_binding){KILN_BIND_LITERAL, self->arguments[i].scalar};
        if (!self->arguments[i].tensor) continue;
        kiln_dtype dtype = summary->parameters[i].dtype;
        int slot = kiln_program_add_slot(program, self->device, dtype,
                                         (size_t)kiln_tensor_size(self->arguments[i].tensor) *
                                             kiln_dtype_size(dtype));
        if (slot < 0) return KILN_E_NOMEM;
        program->slots[slot].input = (int)i;
        bindings[i] = (kiln_binding){KILN_BIND_SLOT, (uint64_t)slot};
    }
    return kiln_program_add_step(program, &step);
}

/* A choice is the number of a configuration. It stays valid since the key hashes the source. */
static kiln_program *build_trial(void *context, const kiln_choice *choice) {
    launch *self = context;
    kiln_kernel_configure(self->kernel, (size_t)choice->values[0], &self->variant);
    kiln_executable *executable =
        kiln_executable_get(self->device, kiln_kernel_build(self->kernel, &self->variant));
    kiln_program *program = executable ? kiln_program_create() : NULL;
    bool is_filled = program && fill_trial(self, executable, program) == KILN_OK;
    kiln_executable_release(executable);
    if (is_filled) return program;
    kiln_program_release(program);
    return NULL;
}

static kiln_status search(launch *self, kiln_hash key, kiln_choice *winner) {
    const kiln_kernel *kernel = self->kernel;
    size_t count = kernel->configuration_count;
    kiln_buffer *inputs[KILN_MAX_PARAMS] = {0};
    kiln_choice *candidates = kiln_allocate(count, sizeof *candidates);
    kiln_status status = candidates ? KILN_OK : KILN_E_NOMEM;
    for (size_t i = 0; i < kernel->summary.parameter_count && status == KILN_OK; i++)
        if (self->arguments[i].tensor &&
            !(inputs[i] = kiln_tensor_memory(self->arguments[i].tensor, false)))
            status = kiln_earlier_failure();
    /* With a stride coprime to the count, a search that is cut short still varies every tunable. */
    size_t stride = count * 5 / 8 + 1;
    while (kiln_gcd((int64_t)stride, (int64_t)count) != 1) stride++;
    for (size_t i = 0; i < count && candidates; i++)
        candidates[i].values[0] = (int32_t)(i * stride % count);
    kiln_tuning_task task = {
        self->device, key, kernel->summary.name, candidates, count, build_trial, self, inputs};
    if (status == KILN_OK) status = kiln_tuner_search(&task, winner);
    for (size_t i = 0; i < kernel->summary.parameter_count; i++) kiln_buffer_release(inputs[i]);
    free(candidates);
    return status;
}

/* Takes the tuned configuration, or else the first that fits. A capture never searches, since
 * trials need real values in the kernel's tables and locks. */
static kiln_status choose(launch *self, kiln_executable **executable) {
    size_t count = self->grid ? self->kernel->configuration_count : 1;
    kiln_hash key = count > 1 ? tuning_key(self) : (kiln_hash){0};
    kiln_choice winner;
    bool has_winner = count > 1 && kiln_tuner_recall(self->device, key, &winner) &&
                      (size_t)winner.values[0] < count;
    if (count > 1 && !has_winner && kiln_tuner_enabled() && !kiln_capturing() && !self->foreign) {
        KILN_TRY(search(self, key, &winner));
        has_winner = true;
    }
    self->variant.checks_assertions = !self->foreign;
    for (size_t tried = !has_winner; tried <= count; tried++) {
        kiln_kernel_configure(self->kernel, tried ? tried - 1 : (size_t)winner.values[0],
                              &self->variant);
        kiln_status status = find_executable(self, tried == count, executable);
        if (status != KILN_E_LIMIT) return status;
    }
    return KILN_E_LIMIT;
}

static kiln_status run_on_foreign_memory(const launch *self, kiln_executable *executable,
                                         const int64_t grid[3]) {
    kiln_buffer buffers[KILN_MAX_PARAMS];
    kiln_argument arguments[KILN_MAX_PARAMS];
    for (size_t i = 0; i < self->kernel->summary.parameter_count; i++) {
        buffers[i] =
            (kiln_buffer){self->device, (uintptr_t)self->foreign[i].memory, self->foreign[i].bytes};
        arguments[i].scalar = self->arguments[i].scalar;
        if (self->foreign[i].kind == KILN_ARGUMENT_MEMORY) arguments[i].buffer = &buffers[i];
    }
    return kiln_executable_launch(executable, arguments, grid, (kiln_work){.stream = self->stream});
}

static kiln_status report_assertion(const kiln_kernel *kernel, int32_t line) {
    const char *text = kernel->text.source;
    for (int32_t passed = 1; passed < line && strchr(text, '\n'); passed++)
        text = strchr(text, '\n') + 1;
    text += strspn(text, " \t");
    return kiln_fail(KILN_E_INDEX, "%.100s, line %d: an assertion failed: %.*s",
                     kernel->summary.name, line,
                     (int)kiln_least((int64_t)strcspn(text, "\r\n"), 200), text);
}

static kiln_status run_with_assertions(launch *self, kiln_executable *executable,
                                       const int64_t grid[3]) {
    const kiln_lang_summary *summary = &self->kernel->summary;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *failure = kiln_zeros(self->device, KILN_I32, KILN_SHAPE(1));
    self->arguments[summary->parameter_count] = (kiln_call_argument){failure};
    kiln_status status =
        failure ? kiln_launch_on_tensors(executable, self->arguments, grid, (kiln_work){0})
                : kiln_earlier_failure();
    int32_t line = 0;
    kiln_short_text message;
    (void)snprintf(message.chars, sizeof message.chars,
                   "%.100s: an assertion failed; launch it outside jit to see which",
                   summary->name);
    if (status == KILN_OK)
        status = kiln_capturing() ? kiln_require_range(failure, 0, 0, message.chars)
                                  : kiln_read(failure, &line, sizeof line);
    kiln_scope_close(scope);
    return line ? report_assertion(self->kernel, line) : status;
}

static kiln_status run(launch *self) {
    kiln_executable *executable = NULL;
    int64_t grid[3];
    kiln_tape *tape = kiln_tape_pause(); /* to look at the arguments' memory */
    kiln_status status = specialize(self);
    if (status == KILN_OK) find_aliases(self);
    if (status == KILN_OK) status = choose(self, &executable);
    kiln_tape_resume(tape);
    KILN_TRY(status);
    KILN_TRY(find_grid(self, grid));
    if (self->foreign) return run_on_foreign_memory(self, executable, grid);
    int count;
    kiln_executable_params(executable, &count);
    if ((size_t)count > self->kernel->summary.parameter_count)
        return run_with_assertions(self, executable, grid);
    return kiln_launch_on_tensors(executable, self->arguments, grid, (kiln_work){0});
}

kiln_status kiln_kernel_launch_with(kiln_kernel *kernel, const kiln_kernel_argument *arguments,
                                    size_t count, kiln_grid_function grid, void *context) {
    if (!kernel) return kiln_earlier_failure();
    if (!grid && !context)
        return kiln_fail(KILN_E_ARGUMENT, "%.100s: the grid is NULL", kernel->summary.name);
    launch self = {kernel, .grid = grid, context};
    KILN_TRY(take_arguments(&self, arguments, count));
    return run(&self);
}

typedef struct grid_string {
    const char *text;
    const kiln_lang_summary *summary;
    const kiln_kernel_argument *arguments;
    kiln_hash kernel_hash;
    const int32_t *tunables;
} grid_string;

static bool value_of_name(void *context, const char *name, bool is_tunable, int64_t *value) {
    const grid_string *self = context;
    const kiln_lang_summary *summary = self->summary;
    for (size_t i = 0; i < summary->parameter_count && !is_tunable; i++) {
        *value = self->arguments[i].integer;
        if (strcmp(name, summary->parameters[i].name) == 0)
            return self->arguments[i].kind == KILN_ARGUMENT_INTEGER;
    }
    for (size_t i = 0; i < summary->tunable_count; i++) {
        *value = self->tunables[i];
        if (strcmp(name, summary->tunables[i].name) == 0) return true;
    }
    return false;
}

/* Parsing the string would be most of the cost of a launch, so recent results are cached. */
static kiln_status grid_of_string(void *context, const int32_t *tunables, int64_t grid[3]) {
    static _Thread_local struct {
        kiln_hash key;
        int64_t grid[3];
    } recent[8];
    grid_string *self = context;
    self->tunables = tunables;
    kiln_hash key = self->kernel_hash;
    kiln_hash_string(&key, self->text);
    kiln_hash_bytes(&key, tunables, self->summary->tunable_count * sizeof *tunables);
    for (size_t i = 0; i < self->summary->parameter_count; i++)
        if (self->arguments[i].kind == KILN_ARGUMENT_INTEGER) {
            kiln_hash_word(&key, i);
            kiln_hash_word(&key, (uint64_t)self->arguments[i].integer);
        }
    size_t at = key.low % KILN_LENGTH(recent);
    if (!kiln_hash_equal(recent[at].key, key)) {
        KILN_TRY(kiln_lang_grid(self->text, value_of_name, self, grid));
        recent[at].key = key;
        memcpy(recent[at].grid, grid, sizeof recent[at].grid);
    }
    memcpy(grid, recent[at].grid, sizeof recent[at].grid);
    return KILN_OK;
}

kiln_status kiln_kernel_launch(kiln_kernel *kernel, const kiln_kernel_argument *arguments,
                               size_t count, const char *grid) {
    if (!kernel) return kiln_earlier_failure();
    grid_string string = {grid, &kernel->summary, arguments, kernel->hash};
    return kiln_kernel_launch_with(kernel, arguments, count, grid ? grid_of_string : NULL,
                                   grid ? &string : NULL);
}

kiln_status kiln_kernel_launch_on(kiln_kernel *kernel, kiln_device *device, uint64_t stream,
                                  const kiln_kernel_argument *arguments, size_t count,
                                  const char *grid) {
    if (!kernel || !device) return kiln_earlier_failure();
    bool is_cuda = device->driver == &kiln_driver_cuda;
    if (!grid || (!is_cuda && !device->driver->host_memory))
        return kiln_fail(KILN_E_ARGUMENT, "%.100s: expected a grid, and a CPU or CUDA device",
                         kernel->summary.name);
    grid_string string = {grid, &kernel->summary, arguments, kernel->hash};
    launch self = {kernel,  device,    .grid = grid_of_string,
                   &string, arguments, !is_cuda ? 0 : stream ? stream : KILN_LEGACY_STREAM};
    KILN_TRY(take_arguments(&self, arguments, count));
    return run(&self);
}
