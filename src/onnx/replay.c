/* Running a function of values through its captures. One is found by the shapes of the tensors that
 * it is passed, and by the elements of those that it reads. */
#include "onnx/run.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { MOST_CAPTURES = 32 };

/* What a trace leaves beside its capture. */
typedef struct traced {
    const onnx_stretch *stretch; /* whose weights the capture has */
    onnx_value *outputs;         /* with a tensor only if that is on the host */
    size_t output_count, instance_count;
    kiln_capture *_Atomic others[]; /* for each instance of the form, once it has run */
} traced;

static void free_traced(void *payload) {
    traced *self = payload;
    if (!self) return;
    for (size_t i = 0; i < self->instance_count; i++) kiln_capture_free(self->others[i]);
    kiln_onnx_release_all(self->outputs, self->output_count);
    free(self);
}

onnx_form *kiln_onnx_new_form(void) {
    onnx_form *form = kiln_allocate(1, sizeof *form);
    kiln_capture_cache *cache = form ? kiln_capture_cache_create(MOST_CAPTURES, free_traced) : NULL;
    if (cache) {
        *form = (onnx_form){cache, PTHREAD_MUTEX_INITIALIZER};
        return form;
    }
    free(form);
    return NULL;
}

void kiln_onnx_free_form(onnx_form *form) {
    kiln_cached_capture_release(form->latest);
    kiln_capture_cache_free(form->captures);
    free(form);
}

typedef struct replay {
    const kiln_model *model;
    const onnx_call *call;
    kiln_hash key;
    void **elements;         /* for each input that is read */
    kiln_tensor **arguments; /* the others */
    kiln_tensor **results;   /* with room for the placeholders too */
    size_t argument_count;
} replay;

static kiln_status take_input(replay *self, size_t position) {
    onnx_value input = self->call->inputs[position];
    kiln_hash_word(&self->key, (uintptr_t)input.narrow + input.is_cast);
    if (!self->call->is_read || !self->call->is_read[position] || !input.tensor) {
        input.from_shapes = true;
        kiln_tensor *x = kiln_onnx_moved(self->model, input, self->model->device);
        self->arguments[self->argument_count++] = x;
        return x ? KILN_OK : kiln_earlier_failure();
    }
    if (!(self->elements[position] = kiln_onnx_elements(input.tensor)))
        return kiln_earlier_failure();
    kiln_shape shape = kiln_tensor_shape(input.tensor);
    kiln_dtype dtype = kiln_tensor_dtype(input.tensor);
    kiln_hash_word(&self->key, (uint64_t)dtype << 8 | (uint64_t)shape.rank);
    kiln_hash_bytes(&self->key, shape.dims, (size_t)shape.rank * sizeof *shape.dims);
    kiln_hash_bytes(&self->key, self->elements[position],
                    (size_t)kiln_io_extent(&shape, kiln_dtype_size(dtype)));
    return KILN_OK;
}

/* With the capture begun, and its placeholders in `results`. */
static kiln_status trace(const replay *self, onnx_value *outputs) {
    const onnx_call *call = self->call;
    onnx_value *inputs = kiln_allocate(call->input_count, sizeof *inputs);
    if (!inputs) return KILN_E_NOMEM;
    kiln_scope scope = kiln_scope_open();
    kiln_status status = KILN_OK;
    for (size_t i = 0, passed = 0; i < call->input_count && status == KILN_OK; i++) {
        const onnx_value *given = &call->inputs[i];
        kiln_shape shape = kiln_tensor_shape(given->tensor);
        kiln_dtype dtype = kiln_tensor_dtype(given->tensor);
        kiln_tensor *x =
            self->elements[i]
                ? kiln_from_data(self->model->host, dtype, shape, self->elements[i],
                                 (size_t)kiln_io_extent(&shape, kiln_dtype_size(dtype)))
                : self->results[passed++];
        inputs[i] =
            (onnx_value){x, !self->elements[i], true, given->is_cast, .narrow = given->narrow};
        if (!x) status = kiln_earlier_failure();
    }
    if (status == KILN_OK) status = call->trace(call->context, inputs, outputs);
    kiln_scope_close(scope);
    free(inputs);
    return status;
}

/* Moves the outputs that are on the device to `results`, and computes the others. */
static kiln_status split_outputs(const replay *self, traced *payload, size_t *count) {
    for (onnx_value *y = payload->outputs; y < payload->outputs + payload->output_count; y++) {
        if (!y->tensor) return kiln_fail(KILN_E_TYPE, "a sequence is used as a tensor");
        if (kiln_tensor_device(y->tensor) == self->model->host) {
            KILN_TRY(kiln_realize(y->tensor));
            continue;
        }
        self->results[(*count)++] = y->tensor;
        y->tensor = NULL;
    }
    return KILN_OK;
}

static kiln_status follow_latest(onnx_form *form, kiln_capture *capture) {
    pthread_mutex_lock(&form->lock);
    kiln_status status =
        form->latest ? kiln_capture_follow(capture, form->latest->capture) : KILN_OK;
    pthread_mutex_unlock(&form->lock);
    return status;
}

/* Takes over the reference. */
static void set_latest(onnx_form *form, const kiln_cached_capture *cached) {
    pthread_mutex_lock(&form->lock);
    const kiln_cached_capture *earlier = form->latest;
    form->latest = cached;
    pthread_mutex_unlock(&form->lock);
    kiln_cached_capture_release(earlier);
}

static const kiln_cached_capture *add_capture(const replay *self) {
    const onnx_call *call = self->call;
    size_t instances = call->form->instance_count, count = 0;
    traced *payload = kiln_allocate(1, sizeof *payload + instances * sizeof *payload->others);
    if (!payload) return NULL;
    *payload = (traced){call->stretch, kiln_allocate(call->output_count, sizeof(onnx_value)),
                        call->output_count, instances};
    kiln_capture *capture =
        payload->outputs ? kiln_capture_begin(self->arguments, self->argument_count, self->results)
                         : NULL;
    const kiln_cached_capture *cached = NULL;
    if (capture && trace(self, payload->outputs) == KILN_OK &&
        split_outputs(self, payload, &count) == KILN_OK &&
        follow_latest(call->form, capture) == KILN_OK)
        cached =
            kiln_capture_cache_add(call->form->captures, self->key.low, capture, self->arguments,
                                   self->argument_count, self->results, count, payload);
    while (count) kiln_release(self->results[--count]);
    if (cached) return cached;
    kiln_capture_free(capture);
    free_traced(payload);
    return NULL;
}

static kiln_capture *capture_for(const onnx_stretch *stretch, const kiln_cached_capture *cached) {
    traced *payload = cached->payload;
    if (payload->stretch == stretch) return cached->capture;
    kiln_capture *known = payload->others[stretch->instance];
    if (known) return known;
    kiln_capture *fresh = kiln_capture_with_weights(cached->capture, payload->stretch->weights,
                                                    stretch->weights, stretch->weight_count);
    if (!fresh ||
        atomic_compare_exchange_strong(&payload->others[stretch->instance], &known, fresh))
        return fresh;
    kiln_capture_free(fresh);
    return known;
}

static kiln_status run(replay *self, onnx_value *outputs) {
    const onnx_call *call = self->call;
    for (size_t i = 0; i < call->input_count; i++) KILN_TRY(take_input(self, i));
    const kiln_cached_capture *cached = kiln_capture_cache_find(
        call->form->captures, self->key.low, self->arguments, self->argument_count);
    bool is_new = !cached;
    if (is_new && !(cached = add_capture(self))) return kiln_earlier_failure();
    kiln_status status = kiln_capture_replay(capture_for(call->stretch, cached), self->arguments,
                                             self->argument_count, self->results);
    const traced *payload = cached->payload;
    for (size_t i = 0, made = 0; i < call->output_count && status == KILN_OK; i++) {
        onnx_value y = payload->outputs[i];
        if (!y.tensor) y.tensor = self->results[made++];
        outputs[i] = kiln_onnx_retain(y);
    }
    if (is_new)
        set_latest(call->form, cached);
    else
        kiln_cached_capture_release(cached);
    return status;
}

kiln_status kiln_onnx_replay(const kiln_model *model, const onnx_call *call, onnx_value *outputs) {
    void **lists = kiln_allocate(3 * call->input_count + call->output_count, sizeof(void *));
    if (!lists) return KILN_E_NOMEM;
    replay self = {model, call, .elements = lists, (kiln_tensor **)lists + call->input_count,
                   (kiln_tensor **)lists + 2 * call->input_count};
    kiln_scope scope = kiln_scope_open();
    kiln_status status = run(&self, outputs);
    kiln_scope_close(scope);
    for (size_t i = 0; i < call->input_count; i++) free(self.elements[i]);
    free((void *)lists);
    return status;
}
