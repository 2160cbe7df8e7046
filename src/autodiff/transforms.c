/* The public transforms: tracing a function, and marking parts of it. */
#include "autodiff/walk.h"

#include <kiln/creation.h>

#include "execute/settle.h"
#include "graph/composite.h"
#include "graph/trace.h"
#include "ops/named.h"
#include "ops/promotion.h"

#include <stdlib.h>

bool kiln_differentiating(void) { return kiln_tape_current() != NULL; }

static kiln_status check_tensors(const char *operation, kiln_tensor *const *tensors, size_t count) {
    if (count && !tensors) return kiln_fail(KILN_E_ARGUMENT, "%s: a list is NULL", operation);
    for (size_t i = 0; i < count; i++) KILN_TRY(kiln_check_tensor(operation, tensors[i]));
    return KILN_OK;
}

/* Points the name at an equal value, without moving any part. */
static kiln_status rename_as(kiln_tensor *x, kiln_tensor *equal) {
    if (!x->composite) return kiln_tensor_set_node(x, kiln_tensor_node(equal));
    x->composite->serial = equal->composite->serial;
    return KILN_OK;
}

/* In a capture, that is the thread's own placeholder. */
static kiln_tensor *name_to_mark(kiln_tensor *x) {
    return x->composite ? x : kiln_trace_resolve(x);
}

/* The input gets a value of its own, so that other names for the old one stay constants. */
static kiln_status mark_input(kiln_pullback *self, kiln_tensor *x) {
    if (x->dtype == KILN_BOOL || kiln_dtype_is_integer(x->dtype))
        return kiln_fail(KILN_E_TYPE,
                         "grad: cannot differentiate by a tensor of %s, only by floats",
                         kiln_dtype_name(x->dtype));
    if (!(x = name_to_mark(x))) return kiln_earlier_failure();
    const void *tracer = NULL;
    if (!atomic_compare_exchange_strong(&x->tracer, &tracer, self) && !kiln_entry_of(x))
        return kiln_fail(KILN_E_ARGUMENT, "grad: another thread is differentiating by the same "
                                          "tensor: give each thread a copy");
    kiln_scope scope = kiln_scope_open();
    kiln_entry input = {KILN_NAMED_INPUT, .value = kiln_distinct(x), &x, 1};
    kiln_status status = input.value ? kiln_tape_append(self->tape, input) : kiln_earlier_failure();
    if (status == KILN_OK) {
        self->inputs[self->input_count++] = kiln_retain(x);
        status = rename_as(x, input.value);
    } else if (!tracer) {
        x->tracer = NULL;
    }
    kiln_scope_close(scope);
    return status;
}

/* An input that the function has not written to goes back to its old value. */
static void stop_tracing(kiln_pullback *self) {
    for (size_t i = self->input_count; i-- > 0;) {
        const kiln_entry *entry = self->tape->entries[self->first + i];
        kiln_tensor *x = self->inputs[i];
        if (kiln_is_same_value(x, entry->value)) rename_as(x, entry->sources[0]);
        if (x->tracer == self) x->tracer = NULL;
        kiln_release(x);
    }
    free((void *)self->inputs);
    self->inputs = NULL;
    self->end = self->tape->count;
    kiln_tape_end(self->tape);
}

kiln_pullback *kiln_vjp_begin(kiln_tensor *const *inputs, size_t count) {
    if (check_tensors("grad", inputs, count) != KILN_OK) return NULL;
    kiln_pullback *self = kiln_allocate(1, sizeof *self);
    if (!self || !(self->inputs = kiln_allocate(count, sizeof(kiln_tensor *))) ||
        !(self->tape = kiln_tape_begin())) {
        if (self) free((void *)self->inputs);
        free(self);
        return NULL;
    }
    self->first = self->tape->count;
    for (size_t i = 0; i < count; i++) {
        if (mark_input(self, inputs[i]) == KILN_OK) continue;
        kiln_pullback_free(self);
        return NULL;
    }
    return self;
}

kiln_status kiln_vjp_end(kiln_pullback *self, kiln_tensor *const *outputs, size_t count) {
    if (!self) return kiln_earlier_failure();
    if (!self->inputs || self->tape != kiln_tape_current())
        return kiln_fail(KILN_E_ARGUMENT, "vjp: this thread is not making that trace");
    KILN_TRY(check_tensors("vjp", outputs, count));
    if (!(self->outputs = kiln_allocate(count, sizeof *self->outputs))) return KILN_E_NOMEM;
    for (size_t i = 0; i < count; i++)
        self->outputs[i] = (struct kiln_traced_output){outputs[i]->shape, kiln_link_to(outputs[i])};
    self->output_count = count;
    stop_tracing(self);
    return KILN_OK;
}

void kiln_pullback_free(kiln_pullback *self) {
    if (!self) return;
    if (self->inputs) stop_tracing(self);
    kiln_tape_release(self->tape);
    free(self->outputs);
    free(self);
}

/* Closes the scope, and gives the tensors to the one around it. On failure they become NULL. */
static kiln_status hand_over(kiln_scope scope, kiln_status status, kiln_tensor **tensors,
                             size_t count) {
    for (size_t i = 0; i < count; i++)
        tensors[i] = status == KILN_OK ? kiln_retain(tensors[i]) : NULL;
    kiln_scope_close(scope);
    if (status == KILN_OK) status = kiln_give_to_scope(tensors, count);
    for (size_t i = 0; i < count && status != KILN_OK; i++) tensors[i] = NULL;
    return status;
}

static kiln_status call(const char *operation, kiln_jit_function function, void *context,
                        kiln_tensor *const *inputs, size_t count, kiln_tensor **outputs) {
    if (!function) return kiln_fail(KILN_E_ARGUMENT, "%s: the function is NULL", operation);
    kiln_status status = function(context, inputs, count, outputs);
    if (status == KILN_OK || kiln_last_error()->status == status) return status;
    return kiln_fail(status, "%s: the function failed", operation);
}

kiln_pullback *kiln_vjp(kiln_jit_function function, void *context, kiln_tensor *const *inputs,
                        size_t input_count, kiln_tensor **outputs, size_t output_count) {
    if (output_count && !outputs) {
        kiln_fail(KILN_E_ARGUMENT, "vjp: a list is NULL");
        return NULL;
    }
    kiln_scope scope = kiln_scope_open();
    kiln_pullback *self = kiln_vjp_begin(inputs, input_count);
    kiln_status status = self ? call("grad", function, context, inputs, input_count, outputs)
                              : kiln_earlier_failure();
    for (size_t i = 0; i < output_count && status == KILN_OK; i++)
        outputs[i] = kiln_graph_alias(outputs[i]); /* it may be an input's own name */
    if (status == KILN_OK) status = kiln_vjp_end(self, outputs, output_count);
    if (hand_over(scope, status, outputs, output_count) == KILN_OK) return self;
    kiln_pullback_free(self);
    return NULL;
}

static kiln_status check_cotangents(const kiln_pullback *self, kiln_tensor *const *cotangents,
                                    kiln_tensor **gradients) {
    if (self->inputs) return kiln_fail(KILN_E_ARGUMENT, "vjp: the trace has not ended");
    if ((self->output_count && !cotangents) || (self->input_count && !gradients))
        return kiln_fail(KILN_E_ARGUMENT, "vjp: a list is NULL");
    for (size_t i = 0; i < self->output_count; i++) {
        const kiln_shape *wanted = &self->outputs[i].shape;
        if (!cotangents[i]) return kiln_earlier_failure();
        if (!kiln_is_scalar(cotangents[i]) && !kiln_shape_equal(&cotangents[i]->shape, wanted))
            return kiln_fail(KILN_E_SHAPE, "vjp: output %zu has shape %s, but its cotangent has %s",
                             i, kiln_shape_text(wanted).chars, KILN_SHAPE_CHARS(cotangents[i]));
    }
    return KILN_OK;
}

kiln_status kiln_pull_back(const kiln_pullback *self, kiln_tensor *const *cotangents,
                           kiln_tensor **gradients) {
    if (!self) return kiln_earlier_failure();
    KILN_TRY(check_cotangents(self, cotangents, gradients));
    kiln_scope scope = kiln_scope_open();
    kiln_status status = kiln_walk_backwards(self, cotangents, gradients);
    for (size_t i = 0; i < self->input_count && status == KILN_OK; i++)
        status = kiln_settle(gradients[i]);
    return hand_over(scope, status, gradients, self->input_count);
}

static kiln_status check_loss(const kiln_tensor *loss) {
    if (loss->shape.rank)
        return kiln_fail(KILN_E_SHAPE,
                         "grad: the result must be a scalar, not of shape %s. Sum it, or use vjp",
                         KILN_SHAPE_CHARS(loss));
    if (kiln_dtype_is_float(loss->dtype)) return KILN_OK;
    return kiln_fail(KILN_E_TYPE, "grad: the result must be a float, not %s",
                     kiln_dtype_name(loss->dtype));
}

/* Fills `results` with the gradients, and then the value. */
static kiln_status differentiate(kiln_jit_function function, void *context,
                                 kiln_tensor *const *inputs, size_t count, kiln_tensor **results) {
    kiln_pullback *pullback = kiln_vjp(function, context, inputs, count, &results[count], 1);
    kiln_status status = pullback ? check_loss(results[count]) : kiln_earlier_failure();
    if (status == KILN_OK)
        status = kiln_pull_back(pullback, &(kiln_tensor *){kiln_scalar(1)}, results);
    kiln_pullback_free(pullback);
    return status;
}

/* One program for all of them shares the backward pass, which reading each in turn would not. */
static kiln_status gradients_of(kiln_jit_function function, void *context,
                                kiln_tensor *const *inputs, size_t count, kiln_tensor **gradients,
                                kiln_tensor **value) {
    if (count && !gradients) return kiln_fail(KILN_E_ARGUMENT, "grad: a list is NULL");
    kiln_tensor **results = kiln_allocate(count + 1, sizeof(kiln_tensor *));
    if (!results) return KILN_E_NOMEM;
    size_t wanted = count + (value != NULL);
    kiln_scope scope = kiln_scope_open();
    kiln_status status = differentiate(function, context, inputs, count, results);
    if (status == KILN_OK && !kiln_capturing() && !kiln_differentiating())
        status = kiln_realize_all(results, wanted);
    status = hand_over(scope, status, results, wanted);
    for (size_t i = 0; i < count; i++) gradients[i] = results[i];
    if (value) *value = results[count];
    free((void *)results);
    return status;
}

kiln_tensor *kiln_value_and_grad(kiln_jit_function function, void *context,
                                 kiln_tensor *const *inputs, size_t count,
                                 kiln_tensor **gradients) {
    kiln_tensor *value = NULL;
    gradients_of(function, context, inputs, count, gradients, &value);
    return value;
}

kiln_status kiln_grad(kiln_jit_function function, void *context, kiln_tensor *const *inputs,
                      size_t count, kiln_tensor **gradients) {
    return gradients_of(function, context, inputs, count, gradients, NULL);
}

kiln_tensor *kiln_stop_gradient(kiln_tensor *x) {
    if (kiln_check_tensor("stop_gradient", x)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish_distinct(scope, kiln_stopped(x), x);
}

kiln_status kiln_call_checkpointed(kiln_jit_function function, void *context,
                                   kiln_tensor *const *inputs, size_t count,
                                   kiln_tensor **outputs) {
    kiln_tape *tape = kiln_tape_current();
    int64_t first = tape ? (int64_t)tape->count : 0;
    KILN_TRY(call("checkpoint", function, context, inputs, count, outputs));
    if (!tape) return KILN_OK;
    return kiln_tape_append(
        tape, (kiln_entry){KILN_NAMED_CHECKPOINT, .attributes = &first, sizeof first});
}

static void free_backward(const void *attributes) {
    const kiln_backward *backward = attributes;
    if (backward->free_context) backward->free_context(backward->context);
}

/* Their entries come straight after the marker, which counts them. */
static kiln_status add_outputs(kiln_tape *tape, kiln_tensor **outputs, size_t count) {
    int64_t marker = (int64_t)tape->count;
    for (size_t i = 0; i < count; i++) {
        kiln_entry output = {KILN_NAMED_OUTPUT, KILN_OP_NOP, kiln_distinct(outputs[i]),
                             &outputs[i],       1,           &marker,
                             sizeof marker};
        KILN_TRY(output.value ? kiln_tape_append(tape, output) : kiln_earlier_failure());
        outputs[i] = output.value;
        ((kiln_custom *)tape->entries[marker - 1]->attributes)->output_count++;
    }
    return KILN_OK;
}

kiln_status kiln_attach_backward(kiln_backward backward, kiln_tensor *const *inputs,
                                 size_t input_count, kiln_tensor **outputs, size_t output_count) {
    kiln_status status = backward.function
                             ? check_tensors("custom_vjp", inputs, input_count)
                             : kiln_fail(KILN_E_ARGUMENT, "custom_vjp: the function is NULL");
    if (status == KILN_OK) status = check_tensors("custom_vjp", outputs, output_count);
    bool is_traced = status == KILN_OK && kiln_any_traced(inputs, input_count);
    kiln_entry marker = {KILN_NAMED_CUSTOM,        .sources = inputs,   input_count,
                         &(kiln_custom){backward}, sizeof(kiln_custom), free_backward};
    if (is_traced) status = kiln_tape_append(kiln_tape_current(), marker);
    if (is_traced && status == KILN_OK)
        return add_outputs(kiln_tape_current(), outputs, output_count);
    free_backward(&backward);
    return status;
}

kiln_status kiln_custom_vjp(kiln_jit_function forward, void *context, kiln_backward backward,
                            kiln_tensor *const *inputs, size_t input_count, kiln_tensor **outputs,
                            size_t output_count) {
    kiln_tensor **stopped = kiln_allocate(input_count, sizeof(kiln_tensor *));
    kiln_scope scope = kiln_scope_open();
    kiln_status status = stopped ? check_tensors("custom_vjp", inputs, input_count) : KILN_E_NOMEM;
    if (output_count && !outputs) status = kiln_fail(KILN_E_ARGUMENT, "custom_vjp: a list is NULL");
    for (size_t i = 0; i < input_count && status == KILN_OK; i++)
        if (!(stopped[i] = kiln_stop_gradient(inputs[i]))) status = kiln_earlier_failure();
    if (status == KILN_OK)
        status = call("custom_vjp", forward, context, stopped, input_count, outputs);
    if (status == KILN_OK)
        status = kiln_attach_backward(backward, inputs, input_count, outputs, output_count);
    else
        free_backward(&backward);
    free((void *)stopped);
    return hand_over(scope, status, outputs, outputs ? output_count : 0);
}
