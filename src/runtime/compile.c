/* From IR to machine code: passes, lowering, the disk cache and the compiler. */
#include "runtime/compile.h"

#include "base/error.h"
#include "base/settings.h"
#include "drivers/driver.h"
#include "ir/text_form.h"
#include "passes/passes.h"
#include "runtime/cache.h"
#include "runtime/counters.h"
#include "runtime/timeline.h"

#include <string.h>
#include <sys/utsname.h>

kiln_status kiln_lower(kiln_ir *ir, const kiln_target *target, kiln_lowered *out) {
    *out = (kiln_lowered){0};
    KILN_TRY(kiln_run_passes(ir));
    KILN_TRY(kiln_target_is_gpu(target) ? kiln_lower_gpu(ir, target, out)
                                        : kiln_lower_cpu(ir, target, out));
    return out->source.failed ? KILN_E_NOMEM : KILN_OK;
}

static kiln_status hash_compiler(const kiln_driver *driver, const kiln_target *target,
                                 kiln_hash *hash) {
    kiln_text identity = {0};
    kiln_status status = driver->identify(target, &identity);
    *hash = (kiln_hash){0};
    kiln_hash_string(hash, kiln_text_chars(&identity));
    kiln_text_free(&identity);
    return status;
}

/* What a CPU needs to run a binary, whichever compiler made it. */
static kiln_hash kind_of_cpu(const kiln_target *target) {
    struct utsname system = {0};
    (void)uname(&system);
    kiln_hash kind = {0};
    kiln_hash_string(&kind, system.machine);
    kiln_hash_word(&kind, target->isa);
    kiln_hash_word(&kind, target->has_dot_products + 2 * target->has_bf16_products);
    return kind;
}

kiln_status kiln_compile_source(const kiln_target *target, const char *name, const char *source,
                                kiln_text *binary) {
    if (target->language == KILN_LANGUAGE_OPENCL) {
        kiln_text_append(binary, source, strlen(source));
        return binary->failed ? KILN_E_NOMEM : KILN_OK;
    }
    const kiln_driver *driver = target->language == KILN_LANGUAGE_CUDA   ? &kiln_driver_cuda
                                : target->language == KILN_LANGUAGE_GLSL ? &kiln_driver_vulkan
                                                                         : &kiln_driver_cpu;
    bool is_cpu = driver == &kiln_driver_cpu;
    kiln_hash compiler;
    kiln_status status = hash_compiler(driver, target, &compiler);
    if (status == KILN_E_UNAVAILABLE && is_cpu &&
        kiln_cache_fetch_from_any(kind_of_cpu(target), source, binary))
        return KILN_OK;
    KILN_TRY(status);
    kiln_hash key = compiler;
    kiln_hash_string(&key, source);
    if (kiln_cache_fetch(key, binary)) return KILN_OK;

    double start = kiln_seconds();
    kiln_count(KILN_COUNTER_COMPILES, 1);
    KILN_TRY(driver->compile(target, source, binary));
    kiln_timeline_add(&(kiln_span){
        .category = "compile", .name = name, .start = start, .seconds = kiln_seconds() - start});
    kiln_cache_store(key, binary);
    if (is_cpu) kiln_cache_note_compiler(kind_of_cpu(target), compiler);
    return KILN_OK;
}

/* A compiler that KILN_CC asks for by name is not replaced: its absence stays an error. */
bool kiln_falls_back_on_interpreter(const kiln_device *device, kiln_status status) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (status != KILN_E_UNAVAILABLE || device->driver != &kiln_driver_cpu ||
        kiln_setting("KILN_CC"))
        return false;
    if (!atomic_flag_test_and_set(&warned))
        kiln_warn(
            "%s; kernels that are not in the cache run on the interpreter, which is far slower",
            kiln_last_error()->message);
    return true;
}

kiln_hash kiln_binary_hash(const kiln_text *binary, const kiln_prototype *prototype) {
    kiln_hash hash = {0};
    kiln_hash_bytes(&hash, binary->chars, binary->length);
    kiln_hash_string(&hash, kiln_prototype_entry(prototype));
    kiln_hash_string(&hash, prototype->macros ? prototype->macros : "");
    kiln_hash_bytes(&hash, prototype->threads, sizeof prototype->threads);
    for (int i = 0; i < prototype->constant_count; i++)
        kiln_hash_bytes(&hash, &prototype->constants[i], sizeof(kiln_specialization));
    return hash;
}

kiln_status kiln_load_binary(kiln_device *device, const kiln_text *binary,
                             const kiln_prototype *prototype, kiln_function **function) {
    const kiln_driver *driver = device->driver;
    if (!driver->compiles_on_load)
        return driver->load(device->queue, binary, prototype, NULL, function);
    kiln_hash key = kiln_binary_hash(binary, prototype);
    kiln_hash_string(&key, device->description.chars);
    kiln_hash_word(&key, device->target.driver_version);
    kiln_text native = {0};
    bool is_new = !kiln_cache_fetch(key, &native);
    if (is_new && !driver->compile) kiln_count(KILN_COUNTER_COMPILES, 1);
    kiln_status status = driver->load(device->queue, binary, prototype, &native, function);
    if (status == KILN_OK && is_new && native.length && !native.failed)
        kiln_cache_store(key, &native);
    kiln_text_free(&native);
    return status;
}

static kiln_status emit_code(kiln_ir *ir, const kiln_target *target, kiln_emit stage,
                             kiln_text *out) {
    kiln_lowered lowered;
    kiln_text binary = {0};
    kiln_status status = kiln_lower(ir, target, &lowered);
    if (status == KILN_OK && stage == KILN_EMIT_BINARY)
        status = kiln_compile_source(target, ir->name, kiln_text_chars(&lowered.source), &binary);
    const kiln_text *wanted = stage == KILN_EMIT_BINARY ? &binary : &lowered.source;
    if (status == KILN_OK) kiln_text_append(out, kiln_text_chars(wanted), wanted->length);
    kiln_text_free(&binary);
    kiln_text_free(&lowered.source);
    return status;
}

static kiln_status emit_ir(kiln_ir *ir, kiln_text *out) {
    KILN_TRY(kiln_run_passes(ir));
    kiln_ir_print(ir, out);
    return KILN_OK;
}

kiln_status kiln_emit_stage(const kiln_ir *ir, const char *target_name, kiln_emit stage,
                            kiln_text *out) {
    if (!ir) return kiln_earlier_failure();
    KILN_TRY(ir->status);
    kiln_target target;
    KILN_TRY(kiln_target_named(target_name, &target));
    if (target.language == KILN_LANGUAGE_IR && stage != KILN_EMIT_IR)
        return kiln_fail(KILN_E_ARGUMENT, "the target interp runs IR, and has no source or binary");
    if (target.language == KILN_LANGUAGE_OPENCL && stage == KILN_EMIT_BINARY)
        return kiln_fail(KILN_E_ARGUMENT,
                         "the target opencl has no binary: each device compiles the source");
    kiln_ir *copy = kiln_ir_clone(ir);
    if (!copy) return KILN_E_NOMEM;
    kiln_status status =
        stage == KILN_EMIT_IR ? emit_ir(copy, out) : emit_code(copy, &target, stage, out);
    kiln_ir_free(copy);
    return status == KILN_OK && out->failed ? KILN_E_NOMEM : status;
}
