/* A C function with a cache of its captures. */
#include <kiln/jit.h>

#include "base/error.h"
#include "base/memory.h"
#include "graph/tape.h"

#include <stdlib.h>

struct kiln_jit {
    kiln_jit_function function;
    void *context;
    size_t output_count;
    kiln_capture_cache *captures;
};

kiln_jit *kiln_jit_create(kiln_jit_function function, void *context, size_t output_count) {
    if (!function) {
        kiln_fail(KILN_E_ARGUMENT, "jit: the function is NULL");
        return NULL;
    }
    kiln_capture_cache *captures = kiln_capture_cache_create(KILN_JIT_MAX_CAPTURES, NULL);
    kiln_jit *jit = captures ? kiln_allocate(1, sizeof *jit) : NULL;
    if (jit) *jit = (kiln_jit){function, context, output_count, captures};
    if (!jit) kiln_capture_cache_free(captures);
    return jit;
}

void kiln_jit_free(kiln_jit *jit) {
    if (!jit) return;
    kiln_capture_cache_free(jit->captures);
    free(jit);
}

/* `outputs` is only scratch space here. `has_traced` tells whether the function succeeded. */
static const kiln_cached_capture *add_capture(kiln_jit *jit, kiln_tensor *const *inputs,
                                              size_t count, kiln_tensor **outputs,
                                              bool *has_traced) {
    kiln_tensor **placeholders = kiln_allocate(count, sizeof(kiln_tensor *));
    kiln_scope scope = kiln_scope_open();
    kiln_capture *capture = placeholders ? kiln_capture_begin(inputs, count, placeholders) : NULL;
    kiln_status status = capture ? jit->function(jit->context, placeholders, count, outputs)
                                 : kiln_earlier_failure();
    const kiln_cached_capture *cached = NULL;
    *has_traced = status == KILN_OK;
    if (status == KILN_OK)
        cached = kiln_capture_cache_add(jit->captures, 0, capture, inputs, count, outputs,
                                        jit->output_count, NULL);
    else if (kiln_last_error()->status != status)
        kiln_fail(status, "jit: the function failed");
    if (!cached) kiln_capture_free(capture);
    kiln_scope_close(scope);
    free((void *)placeholders);
    for (size_t i = 0; i < jit->output_count; i++) outputs[i] = NULL;
    return cached;
}

kiln_status kiln_jit_call(kiln_jit *jit, kiln_tensor *const *inputs, size_t input_count,
                          kiln_tensor **outputs) {
    if (!jit) return kiln_earlier_failure();
    if (jit->output_count && !outputs)
        return kiln_fail(KILN_E_ARGUMENT, "jit: the outputs are NULL");
    for (size_t i = 0; i < jit->output_count; i++) outputs[i] = NULL;
    /* Inside another capture or a gradient's trace, it becomes part of that. */
    if (kiln_capturing() || kiln_tape_current())
        return jit->function(jit->context, inputs, input_count, outputs);
    const kiln_cached_capture *cached =
        kiln_capture_cache_find(jit->captures, 0, inputs, input_count);
    bool has_traced = false;
    if (!cached) cached = add_capture(jit, inputs, input_count, outputs, &has_traced);
    if (!cached && has_traced && kiln_earlier_failure() == KILN_E_UNAVAILABLE)
        return jit->function(jit->context, inputs, input_count, outputs);
    if (!cached) return kiln_earlier_failure();
    kiln_status status = kiln_capture_replay(cached->capture, inputs, input_count, outputs);
    kiln_cached_capture_release(cached);
    return status;
}
