/* A device's roofline, measured. The kernels are written by hand, so that the peak is the
 * hardware's and does not depend on Kiln's code generator. */
#include <kiln/profile.h>

#include "base/error.h"
#include "runtime/compile.h"
#include "runtime/counters.h"
#include "runtime/executable.h"

#include <math.h>

typedef struct peak_kernel {
    kiln_text source;
    kiln_launch launch;    /* its first word is a number of steps */
    double flops_per_step; /* of the whole launch */
} peak_kernel;

extern const char kiln_prelude_peak_cpu_c[], kiln_prelude_peak_cuda_cu[],
    kiln_prelude_peak_portable_txt[];

enum { SAMPLES = 8, COPY_BYTES = 256 << 20 };

static const double sample_seconds = 5e-3;

/* Does `amount` steps of some work. */
typedef kiln_status (*workload)(kiln_device *device, void *context, uint64_t amount);

/* The best rate of steps, from runs that are made long enough to time. */
static kiln_status steps_per_second(kiln_device *device, workload work, void *context,
                                    double *rate) {
    *rate = 0;
    uint64_t amount = 1;
    for (int samples = 0; samples < SAMPLES;) {
        KILN_TRY(kiln_check_interrupt());
        kiln_timer *timer = kiln_timer_start(device);
        if (!timer) return kiln_earlier_failure();
        kiln_status status = work(device, context, amount);
        double seconds;
        KILN_TRY(kiln_timer_stop(timer, &seconds));
        KILN_TRY(status);
        *rate = fmax(*rate, (double)amount / seconds);
        if (seconds < sample_seconds)
            amount *= 2;
        else
            samples++;
    }
    return KILN_OK;
}

static void write_cpu_kernel(const kiln_target *target, kiln_dtype dtype, peak_kernel *kernel) {
    enum { SPARE_REGISTERS = 4, INSTANCES_PER_THREAD = 16 };
    int chains = target->vector_registers - SPARE_REGISTERS;
    int lanes = target->vector_bytes / (dtype == KILN_F64 ? 8 : 4);
    kiln_text_printf(&kernel->source, "#define VECTOR_BYTES %d\n#define CHAINS %d\n%s",
                     target->vector_bytes, chains, kiln_prelude_peak_cpu_c);
    kernel->launch.grid[0] = target->processors * INSTANCES_PER_THREAD;
    kernel->launch.scratch_bytes = (size_t)chains * (size_t)target->vector_bytes;
    kernel->flops_per_step = 2.0 * chains * lanes * (double)kernel->launch.grid[0];
}

static void write_gpu_kernel(const kiln_target *target, kiln_dtype dtype, kiln_precision precision,
                             peak_kernel *kernel) {
    enum { CHAINS = 8, THREADS = 512, GROUPS_PER_PROCESSOR = 4 };
    bool tf32 = dtype == KILN_F32 && precision == KILN_PRECISION_TF32;
    unsigned units = tf32 || kiln_dtype_is_half(dtype) ? target->matrix_units : 0;
    const char *type = tf32 ? "tf32" : kiln_dtype_short_name(dtype);
    int depth = tf32 ? 8 : 16, per_thread = 1;
    if (units & KILN_MATRIX_WGMMA) {
        kiln_text_printf(&kernel->source,
                         "#define WGMMA \"wgmma.mma_async.sync.aligned.m64n128k%d.f32.%s.%s \"\n"
                         "#define TAIL \"%s\"\n",
                         depth, type, type, tf32 ? "" : ", 0, 0");
        per_thread = 64 * 128 * depth / (4 * target->warp_size);
    } else if (units & KILN_MATRIX_MMA) {
        kiln_text_printf(&kernel->source,
                         "#define MMA \"mma.sync.aligned.m16n8k%d.row.col.f32.%s.%s.f32 \"\n",
                         depth, type, type);
        per_thread = 16 * 8 * depth / target->warp_size;
    }
    kiln_text_printf(&kernel->source, "#define CHAINS %d\n%s", CHAINS, kiln_prelude_peak_cuda_cu);
    kernel->launch.grid[0] = target->processors * GROUPS_PER_PROCESSOR;
    kernel->launch.threads[0] = THREADS;
    kernel->flops_per_step = 2.0 * CHAINS * per_thread * THREADS * (double)kernel->launch.grid[0];
}

static void write_portable_kernel(const kiln_target *target, kiln_dtype dtype,
                                  peak_kernel *kernel) {
    enum { CHAINS = 8, REPEATS = 16, GROUPS_PER_PROCESSOR = 8, BLOCK_PRODUCTS = 16 * 16 * 16 };
    int threads = (int)kiln_least(kiln_target_most_threads(target), 256);
    bool by_blocks = dtype == KILN_F16 && target->matrix_units;
    kiln_text_printf(
        &kernel->source, "#define CHAINS %d\n#define REPEATS %d\n#define THREADS %d\n%s%s", CHAINS,
        REPEATS, threads, by_blocks ? "#define MATRICES\n" : "", kiln_prelude_peak_portable_txt);
    kernel->launch.grid[0] = target->processors * GROUPS_PER_PROCESSOR;
    kernel->launch.threads[0] = threads;
    kernel->flops_per_step = 2.0 * CHAINS *
                             (by_blocks ? BLOCK_PRODUCTS / target->warp_size : REPEATS) * threads *
                             (double)kernel->launch.grid[0];
}

/* For a target that compiles, and a float type. The caller frees the source. */
static void make_peak_kernel(const kiln_target *target, kiln_dtype dtype, kiln_precision precision,
                             peak_kernel *kernel) {
    *kernel = (peak_kernel){.launch = {.word_count = 2, .grid = {1, 1, 1}, .threads = {1, 1, 1}}};
    if (target->language == KILN_LANGUAGE_GLSL) kiln_text_printf(&kernel->source, "#version 450\n");
    kiln_text_printf(&kernel->source, "#define REAL %s\n", dtype == KILN_F64 ? "double" : "float");
    if (target->language >= KILN_LANGUAGE_OPENCL)
        write_portable_kernel(target, dtype, kernel);
    else if (kiln_target_is_gpu(target))
        write_gpu_kernel(target, dtype, precision, kernel);
    else
        write_cpu_kernel(target, dtype, kernel);
}

typedef struct loaded_peak {
    peak_kernel kernel;
    kiln_function *function;
} loaded_peak;

static kiln_status launch_steps(kiln_device *device, void *context, uint64_t amount) {
    loaded_peak *peak = context;
    peak->kernel.launch.words[0] = amount;
    return device->driver->launch(device->queue, peak->function, &peak->kernel.launch);
}

static kiln_status compiled_flops(kiln_device *device, loaded_peak *peak, kiln_text *binary,
                                  double *flops) {
    if (peak->kernel.source.failed) return KILN_E_NOMEM;
    KILN_TRY(kiln_compile_source(&device->target, "peak", peak->kernel.source.chars, binary));
    kiln_prototype prototype = {.word_count = 2, {4, KILN_WORD_WRITTEN}};
    KILN_TRY(kiln_load_binary(device, binary, &prototype, &peak->function));
    /* The results are unused, but OpenCL and Vulkan do not accept a null buffer. */
    bool needs_sink = device->target.language >= KILN_LANGUAGE_OPENCL;
    kiln_buffer *sink = needs_sink ? kiln_buffer_create(device, sizeof(float)) : NULL;
    if (sink) peak->kernel.launch.words[1] = sink->address;
    kiln_status status = needs_sink && !sink ? kiln_earlier_failure()
                                             : steps_per_second(device, launch_steps, peak, flops);
    device->driver->unload(device->queue, peak->function);
    kiln_buffer_release(sink);
    *flops *= peak->kernel.flops_per_step;
    return status;
}

static kiln_status interpret_steps(kiln_device *device, void *executable, uint64_t amount) {
    (void)device;
    kiln_in_trial = true;
    kiln_status status = kiln_executable_launch(executable, NULL,
                                                (int64_t[]){(int64_t)amount, 1, 1}, (kiln_work){0});
    kiln_in_trial = false;
    return status;
}

/* The interpreter's speed on a 32x32x32 matrix product. */
static kiln_status interpreted_flops(kiln_device *device, double *flops) {
    enum { SIDE = 32 };
    kiln_ir *ir = kiln_ir_create("peak");
    if (!ir) return KILN_E_NOMEM;
    kiln_ref m = kiln_ir_axis(ir, SIDE, 0), n = kiln_ir_axis(ir, SIDE, 0);
    kiln_ref k = kiln_ir_axis(ir, SIDE, 0);
    kiln_ref a = kiln_ir_cast(ir, KILN_F32, kiln_ir_binary(ir, KILN_OP_ADD, m, k));
    kiln_ref b = kiln_ir_cast(ir, KILN_F32, kiln_ir_binary(ir, KILN_OP_ADD, n, k));
    kiln_ref sum =
        kiln_ir_var(ir, kiln_ir_axes(ir, m) | kiln_ir_axes(ir, n), kiln_ir_int(ir, KILN_F32, 0));
    kiln_ir_dot(ir, sum, a, b, k, KILN_PRECISION_FULL);
    kiln_executable *executable = kiln_executable_get(device, ir);
    if (!executable) return kiln_earlier_failure();
    kiln_status status = steps_per_second(device, interpret_steps, executable, flops);
    kiln_executable_release(executable);
    *flops *= 2 * SIDE * SIDE * SIDE;
    return status;
}

kiln_status kiln_peak_flops(kiln_device *device, kiln_dtype dtype, kiln_precision precision,
                            double *flops) {
    if (!device) return kiln_earlier_failure();
    if (!kiln_dtype_is_valid(dtype) || !kiln_dtype_is_float(dtype))
        return kiln_fail(KILN_E_TYPE, "peak_flops: expected a float type, not %s",
                         kiln_dtype_name(dtype));
    if (device->mesh)
        return kiln_fail(KILN_E_ARGUMENT, "peak_flops: expected one device, not %.200s",
                         device->name);
    if (device->target.language == KILN_LANGUAGE_IR) return interpreted_flops(device, flops);
    if (kiln_dtype_is_float8(dtype)) dtype = KILN_F16;
    if (dtype == KILN_F32 && precision == KILN_PRECISION_SPLIT &&
        device->target.matrix_units & KILN_MATRIX_MMA) {
        enum { PRODUCTS = 6 };
        KILN_TRY(kiln_peak_flops(device, KILN_BF16, KILN_PRECISION_FULL, flops));
        *flops /= PRODUCTS;
        return KILN_OK;
    }
    loaded_peak peak;
    kiln_text binary = {0};
    make_peak_kernel(&device->target, dtype, precision, &peak.kernel);
    kiln_status status = compiled_flops(device, &peak, &binary, flops);
    kiln_text_free(&binary);
    kiln_text_free(&peak.kernel.source);
    return kiln_falls_back_on_interpreter(device, status) ? interpreted_flops(device, flops)
                                                          : status;
}

/* The halves alternate as the source, since memory that was never written maps to one zero page. */
static kiln_status copy_halves(kiln_device *device, void *context, uint64_t amount) {
    kiln_transfer *copy = context;
    for (uint64_t i = 0; i < amount; i++) {
        KILN_TRY(device->driver->copy(device->queue, copy));
        *copy = (kiln_transfer){copy->direction, copy->from, copy->to, copy->bytes};
    }
    return KILN_OK;
}

kiln_status kiln_peak_bandwidth(kiln_device *device, double *bytes) {
    if (!device) return kiln_earlier_failure();
    uint64_t address;
    KILN_TRY(device->driver->allocate(device->queue, 2 * (size_t)COPY_BYTES, &address));
    kiln_transfer copy = {KILN_DEVICE_TO_DEVICE, address, address + COPY_BYTES, COPY_BYTES};
    kiln_status status = copy_halves(device, &copy, 1);
    if (status == KILN_OK) status = steps_per_second(device, copy_halves, &copy, bytes);
    if (status == KILN_OK) *bytes *= 2.0 * COPY_BYTES;
    device->driver->free(device->queue, address, 2 * (size_t)COPY_BYTES);
    return status;
}
