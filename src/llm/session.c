/* What the cache holds, and the order in which the captures add to it. A prompt goes through in
 * chunks of a few fixed sizes, the last of them padded. */
#include "llm/session.h"

enum { MOST_ROWS_OF_LOGITS = 512, ENOUGH_SIZES = 2 };

/* Whether a chunk's activations would take over a twentieth of the weights' memory. */
static bool is_too_large(const kiln_llm *llm, int64_t tokens) {
    enum { ALWAYS_ALLOWED = 512, SHARE = 20 };
    const kiln_llm_config *config = &llm->model.config;
    uint64_t bytes = (uint64_t)(tokens * (4 * config->hidden + 6 * config->width));
    return tokens > ALWAYS_ALLOWED && bytes > llm->info.weight_bytes / SHARE;
}

int64_t kiln_choose_chunks(kiln_llm *llm, int64_t context) {
    static const int64_t for_cpu[] = {16, 64, 256, 0}, for_amx[] = {32, 128, 512, 0},
                         for_gpu[] = {32, 128, 512, 2048, 0};
    const kiln_device *device = llm->model.device;
    const int64_t *sizes = kiln_is_gpu(device)             ? for_gpu
                           : kiln_has_matrix_units(device) ? for_amx
                                                           : for_cpu;
    int count = 1;
    while (sizes[count] && sizes[count] <= context && !is_too_large(llm, sizes[count])) count++;
    /* Each size is some 17 kernels to compile, and tensor cores gain little by the smallest. */
    if (count > ENOUGH_SIZES && kiln_has_tensor_cores(device)) sizes++, count--;
    llm->chunk_sizes = sizes;
    llm->chunk_size_count = count;
    return sizes[count - 1];
}

static int size_count_for(const kiln_llm *llm, kiln_capture_kind kind) {
    int count = llm->chunk_size_count;
    while (kind == KILN_LOGITS && llm->chunk_sizes[count - 1] > MOST_ROWS_OF_LOGITS) count--;
    return count;
}

/* Which of the first `count` sizes is the cheapest to start `left` tokens with. Each chunk reads
 * all the weights, which takes about as long as the smallest chunk does. */
static int cheapest_size(const int64_t *sizes, int count, int64_t left, int64_t *cost) {
    int above = 0;
    while (above < count && sizes[above] < left) above++;
    *cost = above < count ? sizes[above] + sizes[0] : INT64_MAX;
    if (!above) return 0;
    int64_t below = sizes[above - 1], split = 0;
    if (left % below) cheapest_size(sizes, count, left % below, &split);
    split += left / below * (below + sizes[0]);
    if (*cost <= split) return above;
    *cost = split;
    return above - 1;
}

kiln_status kiln_prepare_steps(kiln_llm *llm, const kiln_sampling *sampling) {
    llm->running = 0;
    llm->sampler.steps = kiln_sampler_steps(sampling, llm->model.config.vocabulary);
    return kiln_prepare_captures(llm, KILN_PREFILL, llm->chunk_size_count);
}

/* Forgets all but the first `count` tokens. */
static void rewind_to(kiln_llm *llm, size_t count) {
    llm->running = 0;
    llm->cached.count = count;
    if (count < llm->prompt_length) llm->prompt_length = 0;
}

static kiln_tensor *number_on(kiln_device *device, size_t number) {
    return kiln_from_data(device, KILN_I32, KILN_SHAPE(1), &(int32_t){(int32_t)number},
                          sizeof(int32_t));
}

/* Adds a chunk to the cache, which holds the start of the `count` tokens. */
static kiln_status run_chunk(kiln_llm *llm, kiln_capture_kind kind, const int32_t *ids,
                             size_t count, kiln_tensor **output) {
    kiln_ids *cached = &llm->cached;
    size_t done = cached->count;
    int64_t left = (int64_t)(count - done);
    int which = cheapest_size(llm->chunk_sizes, size_count_for(llm, kind), left, &(int64_t){0});
    size_t size = (size_t)llm->chunk_sizes[which], taken = (size_t)kiln_least(left, (int64_t)size);
    KILN_TRY(kiln_check_interrupt());
    if (!KILN_RESERVE(cached->items, cached->capacity, done + size)) return KILN_E_NOMEM;
    for (size_t i = 0; i < size; i++) cached->items[done + i] = i < taken ? ids[done + i] : 0;
    kiln_device *device = llm->model.device;
    KILN_TRY(kiln_set_first_row(llm->counter, number_on(device, done)));
    kiln_tensor *inputs[] = {llm->counter,
                             kiln_from_data(device, KILN_I32, KILN_SHAPE((int64_t)size),
                                            cached->items + done, size * sizeof *ids),
                             number_on(device, taken - 1)};
    if (!inputs[1] || !inputs[2]) return kiln_earlier_failure();
    KILN_TRY(kiln_replay_capture(llm, kind, which, inputs, output));
    cached->count += taken;
    return KILN_OK;
}

static kiln_status set_sampler(kiln_llm *llm, const kiln_sampling *sampling) {
    kiln_sampler given =
        kiln_sampler_for(llm->model.device, sampling, llm->model.config.vocabulary);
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
        KILN_TRY(run_chunk(llm, KILN_PREFILL, ids, count, &state));
        kiln_release(llm->prompt_state);
        llm->prompt_state = kiln_retain(state);
        llm->prompt_length = llm->cached.count;
    }
    KILN_TRY(kiln_set_first_row(llm->counter, number_on(llm->model.device, count - 1)));
    return kiln_replay_capture(llm, KILN_FINISH, llm->sampler.steps,
                               (kiln_tensor *[]){llm->counter, llm->prompt_state}, NULL);
}

kiln_status kiln_queue_step(kiln_llm *llm) {
    return kiln_replay_capture(llm, KILN_STEP, llm->sampler.steps, &llm->counter, NULL);
}

kiln_status kiln_read_sampled(kiln_llm *llm, size_t first, size_t count, int32_t *ids) {
    int32_t ring[KILN_MOST_QUEUED_TOKENS];
    KILN_TRY(kiln_read(llm->recent, ring, sizeof ring));
    for (size_t i = 0; i < count; i++) ids[i] = ring[(first + i) % KILN_MOST_QUEUED_TOKENS];
    return KILN_OK;
}

kiln_status kiln_compute_logits(kiln_llm *llm, const int32_t *ids, size_t count, float *logits) {
    KILN_TRY(kiln_prepare_captures(llm, KILN_LOGITS, size_count_for(llm, KILN_LOGITS)));
    rewind_to(llm, 0);
    kiln_status status = KILN_OK;
    while (status == KILN_OK && llm->cached.count < count) {
        float *rows = logits + llm->cached.count * (size_t)llm->model.config.vocabulary;
        kiln_scope scope = kiln_scope_open();
        kiln_tensor *chunk = NULL;
        status = run_chunk(llm, KILN_LOGITS, ids, count, &chunk);
        if (status == KILN_OK)
            status = kiln_read(chunk, rows, (size_t)kiln_tensor_size(chunk) * sizeof *rows);
        kiln_scope_close(scope);
    }
    return status;
}
