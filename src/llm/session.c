/* The captures of a model, and the order in which they run.
 *
 * A prompt goes through in chunks of a few fixed sizes, the last of them padded. A chunk stops at
 * the keys and values of the last layer, since only the prompt's last token needs more. Every
 * capture reads its position from the device, so one replay serves all positions, and a step needs
 * nothing from the host. */
#include "llm/session.h"

#include <string.h>

/* Each takes the counter first. */
typedef enum program {
    PREFILL, /* a chunk of tokens and the row of its last, to that one's input of the last layer */
    LOGITS,  /* the same, to the logits of all */
    FINISH,  /* from that input to the next token */
    STEP     /* from the latest token to the next */
} program;

enum { MOST_INPUTS = 3, MOST_ROWS_OF_LOGITS = 512 };

static bool is_gpu(const kiln_llm *llm) {
    return kiln_device_limits(llm->model.device)->max_threads;
}

int64_t kiln_choose_chunks(kiln_llm *llm, int64_t context) {
    static const int64_t for_cpu[] = {16, 64, 256, 0}, for_gpu[] = {32, 128, 512, 2048, 0};
    const int64_t *sizes = is_gpu(llm) ? for_gpu : for_cpu;
    int count = 0;
    do llm->chunk_sizes[count] = sizes[count];
    while (sizes[++count] && sizes[count] <= context);
    llm->chunk_size_count = count;
    return sizes[count - 1];
}

/* The cheapest size with which to start on `left` tokens. Each chunk reads all the weights, which
 * takes about as long as the smallest chunk does. */
static int64_t chunk_for(const kiln_llm *llm, int64_t left, int64_t largest, int64_t *cost) {
    int64_t overhead = llm->chunk_sizes[0], below = 0, above = 0;
    for (int i = 0; i < llm->chunk_size_count && llm->chunk_sizes[i] <= largest && !above; i++)
        *(llm->chunk_sizes[i] < left ? &below : &above) = llm->chunk_sizes[i];
    int64_t split = 0;
    if (below && left % below) chunk_for(llm, left % below, largest, &split);
    if (below) split += left / below * (below + overhead);
    bool pads = above && (!below || above + overhead <= split);
    *cost = pads ? above + overhead : split;
    return pads ? above : below;
}

static kiln_tensor *position_of(kiln_tensor *counter) { return kiln_slice(counter, 0, 0, 1, 1); }

static kiln_status set_position(kiln_tensor *counter, kiln_tensor *position) {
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
    return set_position(counter, kiln_add(position, kiln_scalar_int(1)));
}

static kiln_status trace_finish(kiln_llm *llm, kiln_tensor *counter, kiln_tensor *x) {
    int64_t layers = llm->model.config.layers;
    kiln_tensor *position = position_of(counter);
    KILN_TRY(trace_sampling(llm, kiln_run_layers(&llm->model, x, position, layers - 1, layers),
                            position));
    return set_position(counter, kiln_add(position, kiln_scalar_int(1)));
}

static kiln_status trace_chunk(kiln_llm *llm, program kind, kiln_tensor *const *inputs,
                               kiln_tensor **output) {
    const kiln_transformer *model = &llm->model;
    kiln_tensor *position = position_of(inputs[0]), *ids = inputs[1], *row = inputs[2];
    int64_t last = model->config.layers - 1;
    kiln_tensor *x = kiln_run_layers(model, kiln_embed_tokens(model, ids), position, 0, last);
    kiln_tensor *y = kiln_run_layers(model, x, position, last, last + 1);
    row = kiln_clip(row, kiln_scalar_int(0), kiln_scalar_int(kiln_tensor_size(ids) - 1));
    *output = kind == LOGITS ? kiln_output_logits(model, y) : kiln_take(x, row, 0);
    return y && *output ? KILN_OK : kiln_earlier_failure();
}

static size_t input_count_of(program kind) { return kind == STEP ? 1 : kind == FINISH ? 2 : 3; }

/* For the caller to release. Another key for each size keeps the sizes written into the kernels. */
static const kiln_cached_capture *capture_of(kiln_llm *llm, program kind,
                                             kiln_tensor *const *inputs) {
    size_t count = input_count_of(kind);
    uint64_t variant =
        (uint64_t)(kind <= LOGITS ? kiln_tensor_size(inputs[1]) : llm->sampler.steps);
    uint64_t key = variant << 2 | kind;
    const kiln_cached_capture *cached = kiln_capture_cache_find(llm->captures, key, inputs, count);
    if (cached) return cached;
    kiln_tensor *given[MOST_INPUTS], *output = NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_precision callers = kiln_set_default_precision(KILN_PRECISION_FULL);
    kiln_capture *capture = kiln_capture_begin(inputs, count, given);
    if (capture && (kind == STEP     ? trace_step(llm, given[0])
                    : kind == FINISH ? trace_finish(llm, given[0], given[1])
                                     : trace_chunk(llm, kind, given, &output)) == KILN_OK)
        cached = kiln_capture_cache_add(llm->captures, key, capture, inputs, count, &output,
                                        kind <= LOGITS, NULL);
    if (!cached) kiln_capture_free(capture);
    kiln_set_default_precision(callers);
    kiln_scope_close(scope);
    return cached;
}

static kiln_status prepare(kiln_llm *llm, program kind, kiln_tensor *const *inputs) {
    const kiln_cached_capture *cached = capture_of(llm, kind, inputs);
    kiln_cached_capture_release(cached);
    return cached ? KILN_OK : kiln_earlier_failure();
}

static kiln_status run(kiln_llm *llm, program kind, kiln_tensor *const *inputs,
                       kiln_tensor **output) {
    const kiln_cached_capture *cached = capture_of(llm, kind, inputs);
    if (!cached) return kiln_earlier_failure();
    kiln_status status = kiln_capture_replay(cached->capture, inputs, input_count_of(kind), output);
    kiln_cached_capture_release(cached);
    return status;
}

static kiln_tensor *number_on(kiln_device *device, size_t number) {
    return kiln_from_data(device, KILN_I32, KILN_SHAPE(1), &(int32_t){(int32_t)number},
                          sizeof(int32_t));
}

static int64_t largest_chunk(program kind) {
    return kind == LOGITS ? MOST_ROWS_OF_LOGITS : INT32_MAX;
}

static kiln_status prepare_chunks(kiln_llm *llm, program kind) {
    kiln_device *device = llm->model.device;
    for (int i = 0; i < llm->chunk_size_count && llm->chunk_sizes[i] <= largest_chunk(kind); i++) {
        kiln_tensor *inputs[] = {llm->counter,
                                 kiln_zeros(device, KILN_I32, KILN_SHAPE(llm->chunk_sizes[i])),
                                 kiln_zeros(device, KILN_I32, KILN_SHAPE(1))};
        KILN_TRY(prepare(llm, kind, inputs));
    }
    return KILN_OK;
}

kiln_status kiln_prepare_steps(kiln_llm *llm, const kiln_sampling *sampling) {
    const kiln_transformer *model = &llm->model;
    llm->running = 0;
    llm->sampler.steps = kiln_sampler_steps(sampling, model->config.vocabulary);
    KILN_TRY(prepare(llm, STEP, &llm->counter));
    kiln_tensor *x = kiln_zeros(model->device, KILN_F32, KILN_SHAPE(1, model->config.width));
    KILN_TRY(prepare(llm, FINISH, (kiln_tensor *[]){llm->counter, x}));
    return prepare_chunks(llm, PREFILL);
}

/* Forgets all but the first `count` tokens. */
static void rewind_to(kiln_llm *llm, size_t count) {
    llm->running = 0;
    llm->cached.count = count;
    if (count < llm->prompt_length) llm->prompt_length = 0;
}

/* Adds a chunk to the cache, which holds the start of the `count` tokens. */
static kiln_status run_chunk(kiln_llm *llm, program kind, const int32_t *ids, size_t count,
                             kiln_tensor **output) {
    kiln_ids *cached = &llm->cached;
    size_t done = cached->count;
    int64_t left = (int64_t)(count - done);
    size_t size = (size_t)chunk_for(llm, left, largest_chunk(kind), &(int64_t){0});
    size_t taken = (size_t)kiln_least(left, (int64_t)size);
    KILN_TRY(kiln_check_interrupt());
    if (!KILN_RESERVE(cached->items, cached->capacity, done + size)) return KILN_E_NOMEM;
    for (size_t i = 0; i < size; i++) cached->items[done + i] = i < taken ? ids[done + i] : 0;
    kiln_device *device = llm->model.device;
    KILN_TRY(set_position(llm->counter, number_on(device, done)));
    kiln_tensor *inputs[] = {llm->counter,
                             kiln_from_data(device, KILN_I32, KILN_SHAPE((int64_t)size),
                                            cached->items + done, size * sizeof *ids),
                             number_on(device, taken - 1)};
    KILN_TRY(inputs[1] && inputs[2] ? run(llm, kind, inputs, output) : kiln_earlier_failure());
    cached->count += taken;
    return KILN_OK;
}

static kiln_status set_sampler(kiln_llm *llm, const kiln_sampling *sampling) {
    kiln_sampler given =
        kiln_sampler_for(llm->model.device, sampling, llm->model.config.vocabulary);
    llm->sampler.steps = given.steps;
    KILN_TRY(kiln_assign(llm->sampler.numbers, given.numbers));
    return kiln_assign(llm->sampler.seed, given.seed);
}

/* A prompt that is given again resumes from its own state, so that its text is the same even where
 * chunks of other sizes round differently. */
kiln_status kiln_queue_prompt(kiln_llm *llm, const int32_t *ids, size_t count,
                              const kiln_sampling *sampling, size_t *reused) {
    size_t common = 0, most = count == llm->prompt_length ? count : count - 1;
    while (common < most && common < llm->cached.count && llm->cached.items[common] == ids[common])
        common++;
    rewind_to(llm, *reused = common);
    KILN_TRY(set_sampler(llm, sampling));
    while (llm->cached.count < count) {
        kiln_tensor *state = NULL;
        KILN_TRY(run_chunk(llm, PREFILL, ids, count, &state));
        kiln_release(llm->prompt_state);
        llm->prompt_state = kiln_retain(state);
        llm->prompt_length = llm->cached.count;
    }
    KILN_TRY(set_position(llm->counter, number_on(llm->model.device, count - 1)));
    return run(llm, FINISH, (kiln_tensor *[]){llm->counter, llm->prompt_state}, NULL);
}

kiln_status kiln_queue_step(kiln_llm *llm) { return run(llm, STEP, &llm->counter, NULL); }

kiln_status kiln_read_sampled(kiln_llm *llm, size_t first, size_t count, int32_t *ids) {
    int32_t ring[KILN_MOST_QUEUED_TOKENS];
    KILN_TRY(kiln_read(llm->recent, ring, sizeof ring));
    for (size_t i = 0; i < count; i++) ids[i] = ring[(first + i) % KILN_MOST_QUEUED_TOKENS];
    return KILN_OK;
}

kiln_status kiln_compute_logits(kiln_llm *llm, const int32_t *ids, size_t count, float *logits) {
    KILN_TRY(prepare_chunks(llm, LOGITS));
    rewind_to(llm, 0);
    kiln_status status = KILN_OK;
    while (status == KILN_OK && llm->cached.count < count) {
        float *rows = logits + llm->cached.count * (size_t)llm->model.config.vocabulary;
        kiln_scope scope = kiln_scope_open();
        kiln_tensor *chunk = NULL;
        status = run_chunk(llm, LOGITS, ids, count, &chunk);
        if (status == KILN_OK)
            status = kiln_read(chunk, rows, (size_t)kiln_tensor_size(chunk) * sizeof *rows);
        kiln_scope_close(scope);
    }
    return status;
}
