/* Preparing an executable, and launching it. */
#include "runtime/executable_table.h"

#include "base/error.h"
#include "base/threads.h"
#include "ir/interpret.h"
#include "ir/text_form.h"
#include "ir/verify.h"
#include "runtime/compile.h"
#include "runtime/counters.h"
#include "runtime/observe.h"
#include "runtime/preferences.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Waking the thread pool costs a few microseconds, in which one core does about SERIAL_FLOPS. */
enum { SERIAL_FLOPS = 800000, FLOPS_PER_BYTE = 4 };
/* Polling for an interrupt is free beside this much work, which slow ops do in under a second. */
enum { FLOPS_PER_POLL = 1 << 24 };

kiln_executable *kiln_executable_get(kiln_device *device, kiln_ir *ir) {
    if (!device || !ir || ir->status != KILN_OK) {
        kiln_ir_free(ir);
        return NULL;
    }
    kiln_apply_preferences(device, ir);
    return kiln_executable_intern(device, ir, kiln_ir_hash(ir));
}

const kiln_param *kiln_executable_params(const kiln_executable *executable, int *count) {
    *count = executable->ir->param_count;
    return executable->ir->params;
}

bool kiln_executable_is_shader(const kiln_executable *executable) {
    return !kiln_hash_equal(executable->hash, kiln_ir_hash(executable->ir));
}

const kiln_ir *kiln_executable_ir(const kiln_executable *executable) { return executable->ir; }

static bool is_interpreted(const kiln_executable *executable) {
    return executable->device->target.language == KILN_LANGUAGE_IR;
}

kiln_short_text kiln_executable_symbol(const kiln_executable *executable) {
    kiln_short_text symbol = {""};
    for (const char *at = executable->ir->name; *at; at++) {
        bool is_letter = (*at | 0x20) >= 'a' && (*at | 0x20) <= 'z';
        bool is_digit = *at >= '0' && *at <= '9' && *symbol.chars;
        KILN_APPEND(symbol.chars, "%c", is_letter || is_digit ? *at : '_');
    }
    KILN_APPEND(symbol.chars, "_%06" PRIx64, executable->hash.low & 0xffffff);
    return symbol;
}

kiln_status kiln_executable_source(const kiln_executable *executable, kiln_text *source) {
    if (is_interpreted(executable) || kiln_executable_is_shader(executable)) return KILN_OK;
    kiln_ir *ir = kiln_ir_clone(executable->ir);
    if (!ir) return KILN_E_NOMEM;
    kiln_lowered lowered;
    kiln_status status = kiln_lower(ir, &executable->device->target, &lowered);
    if (status == KILN_OK) kiln_text_printf(source, "%s", kiln_text_chars(&lowered.source));
    kiln_text_free(&lowered.source);
    kiln_ir_free(ir);
    return status;
}

/* A profiler shows the name of the entry point. GLSL's is always main, so the Vulkan driver renames
 * it in the binary. */
static kiln_status rename_entry(const kiln_executable *executable, kiln_lowered *lowered) {
    kiln_language language = executable->device->target.language;
    if (!kiln_target_is_gpu(&executable->device->target)) return KILN_OK;
    KILN_APPEND(lowered->prototype.symbol, "%s", kiln_executable_symbol(executable).chars);
    if (language == KILN_LANGUAGE_GLSL) return KILN_OK;
    kiln_text renamed = {0};
    kiln_text_printf(&renamed, "#define " KILN_ENTRY_NAME " %s\n%s", lowered->prototype.symbol,
                     kiln_text_chars(&lowered->source));
    kiln_text_free(&lowered->source);
    lowered->source = renamed;
    return renamed.failed ? KILN_E_NOMEM : KILN_OK;
}

static void show_source(const kiln_executable *executable, const kiln_text *source) {
    flockfile(stderr); /* kernels compile side by side, and a long text is written in pieces */
    (void)fprintf(stderr, "kiln: source of %s for %s:\n%s\n", executable->ir->name,
                  executable->device->name, kiln_text_chars(source));
    funlockfile(stderr);
}

/* The IR skips the passes, so that a bug in a pass cannot affect the reference too. */
static kiln_status check_for_interpreter(const kiln_executable *executable) {
    KILN_TRY(kiln_ir_verify(executable->ir));
    if (kiln_debug_level() < 2) return KILN_OK;
    kiln_text text = {0};
    kiln_ir_print(executable->ir, &text);
    show_source(executable, &text);
    kiln_text_free(&text);
    return KILN_OK;
}

/* A driver may refuse a kernel with fewer threads than its device allows, for the registers that
 * they use. The kernel is then lowered again with half as many. */
static kiln_status compile_and_load(const kiln_executable *executable, kiln_target target,
                                    kiln_loaded_kernel *kernel) {
    kiln_device *device = executable->device;
    if (!(kernel->ir = kiln_ir_clone(executable->ir))) return KILN_E_NOMEM;
    kiln_status status = kiln_lower(kernel->ir, &target, &kernel->lowered);
    if (status == KILN_E_UNAVAILABLE)
        return kiln_fail(status, "%s: %s", device->name, kiln_last_error()->message);
    KILN_TRY(status);
    KILN_TRY(rename_entry(executable, &kernel->lowered));
    if (kiln_debug_level() >= 2) show_source(executable, &kernel->lowered.source);
    kiln_text binary = {0};
    status = kiln_compile_source(&target, executable->ir->name,
                                 kiln_text_chars(&kernel->lowered.source), &binary);
    if (status == KILN_OK)
        status = kiln_load_binary(device, &binary, &kernel->lowered.prototype, &kernel->function);
    kiln_text_free(&binary);
    target.max_threads = kiln_prototype_threads(&kernel->lowered.prototype) / 2;
    bool retries =
        status == KILN_E_LIMIT && target.language == KILN_LANGUAGE_OPENCL && target.max_threads;
    if (retries || !kiln_target_is_gpu(&target)) {
        kiln_ir_free(kernel->ir);
        kernel->ir = NULL;
    }
    if (!retries) return status;
    kiln_text_free(&kernel->lowered.source);
    return compile_and_load(executable, target, kernel);
}

/* Compiling holds no lock, so a fork cannot inherit one that is held. Of two threads that race, the
 * first wins. */
static kiln_status install(kiln_executable *executable, kiln_loaded_kernel *kernel,
                           kiln_status status) {
    kiln_loaded_kernel *none = NULL;
    kiln_text_free(&kernel->lowered.source);
    if (status == KILN_OK && atomic_compare_exchange_strong(&executable->loaded, &none, kernel))
        kiln_executables.loads++;
    else
        kiln_unload_kernel(executable->device, kernel);
    return status;
}

static kiln_status prepare(kiln_executable *executable) {
    kiln_loaded_kernel *kernel = kiln_allocate(1, sizeof *kernel);
    if (!kernel) return KILN_E_NOMEM;
    kiln_device *device = executable->device;
    kiln_status status =
        is_interpreted(executable) ? KILN_OK : compile_and_load(executable, device->target, kernel);
    if (is_interpreted(executable) || kiln_falls_back_on_interpreter(device, status))
        status = check_for_interpreter(executable);
    return install(executable, kernel, status);
}

static kiln_status load_shader(kiln_executable *executable, const kiln_text *binary,
                               const kiln_prototype *prototype) {
    kiln_loaded_kernel *kernel = kiln_allocate(1, sizeof *kernel);
    if (!kernel) return KILN_E_NOMEM;
    memcpy(kernel->lowered.prototype.threads, prototype->threads, sizeof prototype->threads);
    return install(executable, kernel,
                   kiln_load_binary(executable->device, binary, prototype, &kernel->function));
}

kiln_executable *kiln_executable_of_binary(kiln_device *device, kiln_ir *parameters,
                                           const kiln_text *binary,
                                           const kiln_prototype *prototype) {
    if (!parameters || parameters->status != KILN_OK) {
        kiln_ir_free(parameters);
        return NULL;
    }
    kiln_executable *executable =
        kiln_executable_intern(device, parameters, kiln_binary_hash(binary, prototype));
    if (!executable || executable->loaded || load_shader(executable, binary, prototype) == KILN_OK)
        return executable;
    kiln_executable_release(executable);
    return NULL;
}

static kiln_status prepare_at(void *executables, size_t position) {
    return prepare(((kiln_executable **)executables)[position]);
}

static int larger_first(const void *a, const void *b) {
    const kiln_executable *x = *(kiln_executable *const *)a, *y = *(kiln_executable *const *)b;
    return (int)y->ir->count - (int)x->ir->count;
}

/* Large kernels start first, so that no thread is left alone with one at the end. */
kiln_status kiln_executables_prepare(kiln_executable *const *executables, size_t count) {
    kiln_executable **wanted = kiln_allocate(count, sizeof *wanted);
    if (!wanted) return KILN_E_NOMEM;
    size_t wanted_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (executables[i]->loaded) continue;
        size_t position = 0;
        while (position < wanted_count && wanted[position] != executables[i]) position++;
        if (position == wanted_count) wanted[wanted_count++] = executables[i];
    }
    qsort((void *)wanted, wanted_count, sizeof *wanted, larger_first);
    kiln_status status =
        wanted_count ? kiln_parallel_jobs(prepare_at, wanted, wanted_count) : KILN_OK;
    free(wanted);
    return status;
}

static void fill_words(const kiln_ir *ir, const kiln_argument *arguments, uint64_t *words,
                       size_t *sizes) {
    for (int i = 0; i < ir->param_count; i++) {
        words[i] = ir->params[i].is_buffer ? arguments[i].buffer->address : arguments[i].scalar;
        sizes[i] = ir->params[i].is_buffer ? arguments[i].buffer->bytes : 0;
    }
}

/* A launch is large, so only the fields in use are written. */
kiln_status kiln_executable_command(const kiln_executable *executable,
                                    const kiln_argument *arguments, const int64_t grid[3],
                                    kiln_launch *launch, kiln_command *command) {
    const kiln_loaded_kernel *kernel = executable->loaded;
    fill_words(executable->ir, arguments, launch->words, launch->sizes);
    launch->word_count = executable->ir->param_count;
    for (int axis = 0; axis < 3; axis++) {
        launch->grid[axis] = grid[axis];
        launch->threads[axis] = kernel->lowered.prototype.threads[axis];
    }
    launch->scratch_bytes = kernel->lowered.scratch_bytes;
    launch->map_count = 0;
    launch->stream = 0;
    launch->is_serial = false;
    launch->instances_per_poll = 0;
    *command = (kiln_command){.function = kernel->function, .launch = launch};
    return kernel->ir ? kiln_complete_gpu_launch(kernel->ir, &kernel->lowered, launch) : KILN_OK;
}

static kiln_status interpret(const kiln_ir *ir, const kiln_argument *arguments,
                             const int64_t grid[3], bool may_stop) {
    uint64_t words[KILN_MAX_PARAMS] = {0};
    size_t sizes[KILN_MAX_PARAMS] = {0};
    fill_words(ir, arguments, words, sizes);
    return kiln_ir_interpret(ir, words, sizes, grid, may_stop);
}

static uint64_t effort_of(kiln_work work) { return work.flops + FLOPS_PER_BYTE * work.bytes; }

bool kiln_work_is_serial(kiln_work work) {
    return effort_of(work) > 0 && effort_of(work) < SERIAL_FLOPS;
}

static kiln_status dispatch(const kiln_executable *executable, const kiln_argument *arguments,
                            const int64_t grid[3], kiln_work work) {
    /* A user's kernel has an effort of 0, and may be long or endless. */
    uint64_t effort = effort_of(work);
    if (!executable->loaded->function)
        return interpret(executable->ir, arguments, grid, work.may_stop || !effort);
    kiln_launch launch;
    kiln_command command;
    KILN_TRY(kiln_executable_command(executable, arguments, grid, &launch, &command));
    launch.stream = work.stream;
    launch.is_serial = kiln_work_is_serial(work);
    int64_t polls = work.may_stop ? (int64_t)(effort / FLOPS_PER_POLL) : 0;
    if (polls) launch.instances_per_poll = kiln_most(grid[0] * grid[1] * grid[2] / polls, 1);
    kiln_device *device = executable->device;
    return device->driver->launch(device->queue, command.function, &launch);
}

static kiln_status dispatch_observed(kiln_executable *executable, const kiln_argument *arguments,
                                     const int64_t grid[3], kiln_work work) {
    kiln_note own = {.origins = {kiln_origin}};
    KILN_APPEND(own.name, "%s", executable->ir->name);
    const kiln_note *note = work.note ? work.note : &own;
    kiln_kernel_record record = {.name = note->name,
                                 .device = executable->device,
                                 .grid = {grid[0], grid[1], grid[2]},
                                 .flops = work.flops,
                                 .bytes = work.bytes,
                                 .origin = note->origins[0]};
    double start = kiln_seconds();
    kiln_timer *timer = kiln_timer_start(executable->device);
    if (!timer) return kiln_earlier_failure();
    kiln_status status = dispatch(executable, arguments, grid, work);
    KILN_TRY(kiln_timer_stop(timer, &record.seconds));
    KILN_TRY(status);
    uint64_t words[KILN_MAX_PARAMS];
    size_t sizes[KILN_MAX_PARAMS];
    fill_words(executable->ir, arguments, words, sizes);
    return kiln_report_launch(&record, &(kiln_launch_detail){executable, words, *note}, start);
}

kiln_status kiln_executable_launch(kiln_executable *executable, const kiln_argument *arguments,
                                   const int64_t grid[3], kiln_work work) {
    if (!executable) return kiln_earlier_failure();
    if (kiln_grid_is_empty(grid)) return KILN_OK;
    int64_t instances;
    if (__builtin_mul_overflow(grid[0], grid[1], &instances) ||
        __builtin_mul_overflow(instances, grid[2], &instances))
        return kiln_fail(KILN_E_LIMIT,
                         "kernel %s: a grid of %" PRId64 " by %" PRId64 " by %" PRId64
                         " has more than 2^63 instances",
                         executable->ir->name, grid[0], grid[1], grid[2]);
    if (!executable->loaded) KILN_TRY(prepare(executable));
    KILN_TRY(kiln_launches_observed() && !work.stream
                 ? dispatch_observed(executable, arguments, grid, work)
                 : dispatch(executable, arguments, grid, work));
    kiln_count(KILN_COUNTER_KERNELS, 1);
    kiln_count(KILN_COUNTER_FLOPS, work.flops);
    if (executable->has_run) return KILN_OK;
    executable->has_run = true;
    return kiln_await_first_run(executable->device);
}
