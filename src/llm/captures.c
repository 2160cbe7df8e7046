/* The captures of a model.
 *
 * A chunk of a prompt stops at the keys and values of the last layer, since only the prompt's last
 * token needs more. Every capture reads its position from the device, so one replay serves all
 * positions, and a step needs nothing from the host. */
#include "llm/session.h"

enum { MOST_INPUTS = 3 };

static kiln_tensor *first_row(kiln_tensor *state) { return kiln_slice(state, 0, 0, 1, 1); }

kiln_status kiln_set_first_row(kiln_tensor *state, kiln_tensor *row) {
    return kiln_set_item(state, &(kiln_subscript){KILN_SUBSCRIPT_SLICE, 0, 1, 1}, 1, row);
}

static kiln_tensor *ring_slot(kiln_tensor *position) {
    kiln_tensor *last = kiln_scalar_int(KILN_MOST_QUEUED_TOKENS - 1);
    return kiln_clip(kiln_bitwise_and(position, last), kiln_scalar_int(0), last);
}

/* From a token's input of the layer `first` to the next token, and its embedding. Every capture
 * that multiplies by a tied embedding thus looks it up too, so none packs a copy of its own. */
static kiln_status trace_step(kiln_llm *llm, kiln_tensor *counter, kiln_tensor *x, int64_t first) {
    const kiln_transformer *model = &llm->model;
    kiln_tensor *position = first_row(counter), *next = kiln_add(position, kiln_scalar_int(1));
    x = kiln_run_layers(model, x, position, first, model->config.layers);
    kiln_tensor *token =
        kiln_sample(&llm->sampler, kiln_flatten(kiln_output_logits(model, x)), next);
    kiln_subscript slot = {KILN_SUBSCRIPT_TENSOR, .tensor = ring_slot(next)};
    KILN_TRY(kiln_set_item(llm->recent, &slot, 1, token));
    KILN_TRY(kiln_set_first_row(llm->embedded, kiln_embed_tokens(model, token)));
    return kiln_set_first_row(counter, next);
}

static kiln_status trace_chunk(kiln_llm *llm, kiln_capture_kind kind, kiln_tensor *const *inputs,
                               kiln_tensor **output) {
    const kiln_transformer *model = &llm->model;
    kiln_tensor *position = first_row(inputs[0]), *ids = inputs[1], *row = inputs[2];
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
    KILN_TRY(kind == KILN_STEP ? trace_step(llm, inputs[0], first_row(llm->embedded), 0)
             : kind == KILN_FINISH
                 ? trace_step(llm, inputs[0], inputs[1], llm->model.config.layers - 1)
                 : trace_chunk(llm, kind, inputs, &output));
    kiln_capture_defer(capture);
    return kiln_capture_end(capture, &output, output != NULL);
}

/* `variant` is the position of a chunk's size, or else the sampler's steps. `earlier` may be NULL.
 */
static kiln_capture *make_capture(kiln_llm *llm, kiln_capture_kind kind, int variant,
                                  kiln_capture *earlier) {
    kiln_device *device = llm->model.device;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *second =
        kind <= KILN_LOGITS ? kiln_zeros(device, KILN_I32, KILN_SHAPE(llm->chunk_sizes[variant]))
                            : kiln_zeros(device, KILN_F32, KILN_SHAPE(1, llm->model.config.width));
    kiln_tensor *inputs[] = {llm->counter, second, kiln_zeros(device, KILN_I32, KILN_SHAPE(1))};
    kiln_tensor *given[MOST_INPUTS];
    kiln_precision callers = kiln_set_default_precision(KILN_PRECISION_FULL);
    kiln_capture *capture = kiln_capture_begin(inputs, input_count_of(kind), given);
    if (!capture || (earlier && kiln_capture_follow(capture, earlier)) ||
        trace(llm, kind, capture, given)) {
        kiln_capture_free(capture);
        capture = NULL;
    }
    kiln_set_default_precision(callers);
    kiln_scope_close(scope);
    return capture;
}

/* A CPU's chunks share one set of kernels, tiled for the largest, which saves half the compiling.
 * They follow a capture that is never compiled, and only shows which sizes vary. */
static kiln_status make_chunks(kiln_llm *llm, kiln_capture_kind kind, int size_count) {
    kiln_capture **kept = llm->captures[kind], *witness = NULL;
    if (*kept) return KILN_OK;
    if (size_count > 1 && !kiln_is_gpu(llm->model.device) &&
        !(witness = make_capture(llm, kind, 0, NULL)))
        return kiln_earlier_failure();
    for (int size = size_count; size-- > 0;)
        if (!kept[size] && !(kept[size] = make_capture(llm, kind, size, witness))) break;
    kiln_capture_free(witness);
    return *kept ? KILN_OK : kiln_earlier_failure();
}

kiln_status kiln_prepare_captures(kiln_llm *llm, kiln_capture_kind chunks, int size_count) {
    kiln_capture *needed[KILN_MOST_VARIANTS + 2];
    size_t count = 0;
    for (kiln_capture_kind kind = KILN_FINISH; kind <= KILN_STEP && chunks == KILN_PREFILL;
         kind++) {
        kiln_capture **kept = &llm->captures[kind][llm->sampler.steps];
        if (!*kept && !(*kept = make_capture(llm, kind, llm->sampler.steps, NULL)))
            return kiln_earlier_failure();
        needed[count++] = *kept;
    }
    KILN_TRY(make_chunks(llm, chunks, size_count));
    for (int size = 0; size < size_count; size++) needed[count++] = llm->captures[chunks][size];
    return kiln_capture_compile(needed, count);
}

kiln_status kiln_replay_capture(kiln_llm *llm, kiln_capture_kind kind, int variant,
                                kiln_tensor *const *inputs, kiln_tensor **output) {
    return kiln_capture_replay(llm->captures[kind][variant], inputs, input_count_of(kind), output);
}
