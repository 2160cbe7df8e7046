/* A function with a capture for each signature that it has been called with. */
#include <kiln/jit.h>

#include "base/error.h"
#include "base/memory.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct variant {
    kiln_capture *capture;
    struct variant *next;
} variant;

struct kiln_jit {
    kiln_jit_function function;
    void *context;
    size_t output_count;
    variant *_Atomic variants;
};

kiln_jit *kiln_jit_create(kiln_jit_function function, void *context, size_t output_count) {
    if (!function) {
        kiln_fail(KILN_E_ARGUMENT, "jit: the function is NULL");
        return NULL;
    }
    kiln_jit *jit = kiln_allocate(1, sizeof *jit);
    if (jit) *jit = (kiln_jit){function, context, output_count};
    return jit;
}

void kiln_jit_free(kiln_jit *jit) {
    if (!jit) return;
    for (variant *next, *each = jit->variants; each; each = next) {
        next = each->next;
        kiln_capture_free(each->capture);
        free(each);
    }
    free(jit);
}

static kiln_status record(const kiln_jit *jit, variant *fresh, kiln_tensor *const *inputs,
                          size_t count, kiln_tensor **tensors) {
    if (!(fresh->capture = kiln_capture_begin(inputs, count, tensors)))
        return kiln_earlier_failure();
    KILN_TRY(jit->function(jit->context, tensors, count, tensors + count));
    return kiln_capture_end(fresh->capture, tensors + count, jit->output_count);
}

static kiln_capture *add_variant(kiln_jit *jit, kiln_tensor *const *inputs, size_t count) {
    variant *fresh = kiln_allocate(1, sizeof *fresh);
    kiln_tensor **tensors = kiln_allocate(count + jit->output_count, sizeof(kiln_tensor *));
    kiln_scope scope = kiln_scope_open();
    kiln_status status =
        fresh && tensors ? record(jit, fresh, inputs, count, tensors) : KILN_E_NOMEM;
    kiln_scope_close(scope);
    free((void *)tensors);
    if (status != KILN_OK) {
        if (fresh) kiln_capture_free(fresh->capture);
        free(fresh);
        if (kiln_last_error()->status != status) kiln_fail(status, "jit: the function failed");
        return NULL;
    }
    fresh->next = jit->variants;
    while (!atomic_compare_exchange_weak(&jit->variants, &fresh->next, fresh)) continue;
    return fresh->capture;
}

kiln_status kiln_jit_call(kiln_jit *jit, kiln_tensor *const *inputs, size_t input_count,
                          kiln_tensor **outputs) {
    if (!jit) return kiln_earlier_failure();
    if (jit->output_count && !outputs)
        return kiln_fail(KILN_E_ARGUMENT, "jit: the outputs are NULL");
    for (size_t i = 0; i < jit->output_count; i++) outputs[i] = NULL;
    /* Inside another capture, it becomes part of that one. */
    if (kiln_capturing()) return jit->function(jit->context, inputs, input_count, outputs);
    const variant *known = jit->variants;
    while (known && !kiln_capture_matches(known->capture, inputs, input_count)) known = known->next;
    return kiln_capture_replay(known ? known->capture : add_variant(jit, inputs, input_count),
                               inputs, input_count, outputs);
}
