/* The captures of a model.
 *
 * A chunk of a prompt stops at the keys and values of the last layer, since only the prompt's last
 * token needs more. Every capture reads its position from the device, so one replay serves all
 * positions, and a step needs nothing from the host. */
#include "llm/session.h"

enum { MOST_INPUTS = 3 };

static kiln_tensor *position_of(kiln_tensor *counter) { return kiln_slice(counter, 0, 0, 1, 1); }

kiln_status kiln_set_position(kiln_tensor *counter, kiln_tensor *position) {
    return kiln_set_item(counter, &(kiln_subscript){KILN_SUBSCRIPT_SLICE, 0, 1, 1}, 1, position);
}

static kiln_tensor *ring_slot(kiln_tensor *position) {
    kiln_tensor *last = kiln_scalar_int(KILN_MOST_QUEUED_TOKENS - 1);
    return kiln_clip(kiln_bitwise_and(position, last), kiln_scalar_int(0), last);
}

/* Samples the token after the one at `position`, from that one's output of the layers. */
static kiln_status trace_sampling(kiln_llm *llm, kiln_tensor *x, kiln_tensor *position) {
    kiln_tensor *next = kiln_add(position, kiln_scalar_int(1));
    kiln_tensor *token =
        kiln_sample(&llm->sampler, kiln_flatten(kiln_output_logits(&llm->model, x)), next);
    kiln_subscript slot = {KILN_SUBSCRIPT_TENSOR, .tensor = ring_slot(next)};
    return kiln_set_item(llm->recent, &slot, 1, token);
}

static kiln_status trace_step(kiln_llm *llm, kiln_tensor *counter) {
    const kiln_transformer *model = &llm->model;
    kiln_tensor *position = position_of(counter);
    kiln_tensor *x = kiln_embed_tokens(model, kiln_take(llm->recent, ring_slot(position), 0));
    KILN_TRY(trace_sampling(llm, kiln_run_layers(model, x, position, 0, model->config.layers),
                            position));
    return kiln_set_position(counter, kiln_add(position, kiln_scalar_int(1)));
}

static kiln_status trace_finish(kiln_llm *llm, kiln_tensor *counter, kiln_tensor *x) {
    int64_t layers = llm->model.config.layers;
    kiln_tensor *position = position_of(counter);
    KILN_TRY(trace_sampling(llm, kiln_run_layers(&llm->model, x, position, layers - 1, layers),
                            position));
    return kiln_set_position(counter, kiln_add(position, kiln_scalar_int(1)));
}

static kiln_status trace_chunk(kiln_llm *llm, kiln_capture_kind kind, kiln_tensor *const *inputs,
                               kiln_tensor **output) {
    const kiln_transformer *model = &llm->model;
    kiln_tensor *position = position_of(inputs[0]), *ids = inputs[1], *row = inputs[2];
    int64_t last = model->config.layers - 1;
    kiln_tensor *x = kiln_run_layers(model, kiln_embed_tokens(model, ids), position, 0, last);
    kiln_tensor *y = kiln_run_layers(model, x, position, last, last + 1);
    row = kiln_clip(row, kiln_scalar_int(0), kiln_scalar_int(kiln_tensor_size(ids) - 1));
    *output = kind == KILN_LOGITS ? kiln_output_logits(model, y) : kiln_take(x, row, 0);
    return y && *output ? KILN_OK : kiln_earlier_failure();
}

static size_t input_count_of(kiln_capture_kind kind) {
    return kind == KILN_STEP ? 1 : kind == KILN_FINISH ? 2 : 3;
}

static kiln_status trace(kiln_llm *llm, kiln_capture_kind kind, kiln_capture *capture,
                         kiln_tensor *const *inputs) {
    kiln_tensor *output = NULL;
    KILN_TRY(kind == KILN_STEP     ? trace_step(llm, inputs[0])
             : kind == KILN_FINISH ? trace_finish(llm, inputs[0], inputs[1])
                                   : trace_chunk(llm, kind, inputs, &output));
    kiln_capture_defer(capture);
    return kiln_capture_end(capture, &output, output != NULL);
}

/* `variant` is the position of a chunk's size, or else the sampler's steps. */
static kiln_capture *capture_of(kiln_llm *llm, kiln_capture_kind kind, int variant) {
    kiln_capture **kept = &llm->captures[kind][variant];
    if (*kept) return *kept;
    kiln_device *device = llm->model.device;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *given[MOST_INPUTS],
        *inputs[] = {llm->counter,
                     kind <= KILN_LOGITS
                         ? kiln_zeros(device, KILN_I32, KILN_SHAPE(llm->chunk_sizes[variant]))
                         : kiln_zeros(device, KILN_F32, KILN_SHAPE(1, llm->model.config.width)),
                     kiln_zeros(device, KILN_I32, KILN_SHAPE(1))};
    kiln_precision callers = kiln_set_default_precision(KILN_PRECISION_FULL);
    kiln_capture *capture = kiln_capture_begin(inputs, input_count_of(kind), given);
    if (capture && trace(llm, kind, capture, given) == KILN_OK)
        *kept = capture;
    else
        kiln_capture_free(capture);
    kiln_set_default_precision(callers);
    kiln_scope_close(scope);
    return *kept;
}

kiln_status kiln_prepare_captures(kiln_llm *llm, kiln_capture_kind chunks, int size_count) {
    kiln_capture *needed[KILN_MOST_VARIANTS + 2];
    size_t count = 0;
    for (int size = size_count; size-- > 0;)
        if (!(needed[count++] = capture_of(llm, chunks, size))) return kiln_earlier_failure();
    for (kiln_capture_kind kind = KILN_FINISH; kind <= KILN_STEP && chunks == KILN_PREFILL; kind++)
        if (!(needed[count++] = capture_of(llm, kind, llm->sampler.steps)))
            return kiln_earlier_failure();
    return kiln_capture_compile(needed, count);
}

kiln_status kiln_replay_capture(kiln_llm *llm, kiln_capture_kind kind, int variant,
                                kiln_tensor *const *inputs, kiln_tensor **output) {
    return kiln_capture_replay(llm->captures[kind][variant], inputs, input_count_of(kind), output);
}
