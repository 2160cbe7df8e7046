/* Generating text, and logits.
 *
 * A GPU's step can be shorter than a round trip to the host. So steps are queued in batches of
 * about a frame of a display, and the next batch is queued before this one's tokens are handed out.
 */
#include "llm/session.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static const double batch_seconds = 0.03;

struct kiln_generation {
    kiln_llm *llm;
    uint64_t number; /* among the model's, once it has run */
    kiln_sampling sampling;
    kiln_ids ids;  /* the prompt, and the tokens that have been read from the device */
    size_t handed; /* of those, to the caller */
    size_t most;   /* that there can be */
    size_t queued, batch;
    double first_read_at, last_read_at;
    kiln_decoder decoder;
    kiln_generation_report report;
};

/* `room` more tokens must fit the context. */
static kiln_status check_tokens(const char *operation, const kiln_llm *llm, const int32_t *ids,
                                size_t count, size_t room) {
    if (!llm) return kiln_earlier_failure();
    if (!count || !ids) return kiln_fail(KILN_E_ARGUMENT, "%s: the prompt is empty", operation);
    if (count + room > (size_t)llm->info.context)
        return kiln_fail(KILN_E_LIMIT, "%s: the prompt has %zu tokens, %s the context of %" PRId64,
                         operation, count,
                         count > (size_t)llm->info.context ? "more than" : "which fill",
                         llm->info.context);
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= llm->info.vocabulary)
            return kiln_fail(KILN_E_INDEX, "%s: there is no token %d in a vocabulary of %" PRId64,
                             operation, ids[i], llm->info.vocabulary);
    return KILN_OK;
}

static kiln_status check_not_capturing(const char *operation) {
    return kiln_capturing() ? kiln_fail(KILN_E_ARGUMENT, "%s: not inside a jit function", operation)
                            : KILN_OK;
}

kiln_tensor *kiln_llm_logits(kiln_llm *llm, const int32_t *ids, size_t count) {
    if (check_tokens("logits", llm, ids, count, 0) || check_not_capturing("logits")) return NULL;
    size_t row_bytes = (size_t)llm->info.vocabulary * sizeof(float);
    size_t padding = (size_t)(llm->model.capacity - llm->info.context);
    float *logits = kiln_allocate(count + padding, row_bytes);
    if (!logits) return NULL;
    kiln_scope scope = kiln_scope_open();
    pthread_mutex_lock(&llm->lock);
    kiln_status status = kiln_compute_logits(llm, ids, count, logits);
    pthread_mutex_unlock(&llm->lock);
    kiln_scope_close(scope);
    kiln_shape shape = KILN_SHAPE((int64_t)count, llm->info.vocabulary);
    kiln_tensor *result =
        status ? NULL
               : kiln_from_data(llm->model.device, KILN_F32, shape, logits, count * row_bytes);
    free(logits);
    return result;
}

kiln_generation *kiln_llm_generate(kiln_llm *llm, const int32_t *ids, size_t count,
                                   const kiln_sampling *sampling) {
    kiln_generation made = {llm, .sampling = sampling ? *sampling : (kiln_sampling){0},
                            .handed = count, .batch = 1, .report.prompt_tokens = (int64_t)count};
    if (check_tokens("generate", llm, ids, count, 1) || kiln_check_sampling(&made.sampling))
        return NULL;
    int64_t room = llm->info.context - (int64_t)count, wanted = made.sampling.max_tokens;
    made.most = count + (size_t)(wanted ? kiln_least(wanted, room) : room);
    made.ids = (kiln_ids){kiln_duplicate(ids, count, sizeof *ids), count, count};
    /* A prompt of special tokens alone has no text for the first word to follow. */
    made.decoder.drops_a_space = true;
    for (size_t i = 0; i < count && llm->tokenizer; i++)
        made.decoder.drops_a_space &= !kiln_token_has_text(llm->tokenizer, ids[i]);
    kiln_generation *self = made.ids.items ? kiln_duplicate(&made, 1, sizeof made) : NULL;
    if (!self) free(made.ids.items);
    return self;
}

kiln_generation *kiln_llm_chat(kiln_llm *llm, const kiln_message *messages, size_t message_count,
                               const kiln_sampling *sampling) {
    size_t count;
    int32_t *ids =
        kiln_tokenizer_encode_chat(kiln_llm_tokenizer(llm), messages, message_count, &count);
    kiln_generation *self = ids ? kiln_llm_generate(llm, ids, count, sampling) : NULL;
    if (self) self->decoder.drops_a_space = true;
    free(ids);
    return self;
}

static bool ends_text(const kiln_generation *self, int32_t id) {
    const kiln_tokenizer *tokenizer = self->llm->tokenizer;
    return !self->sampling.ignores_end && tokenizer && id < tokenizer->count &&
           tokenizer->pieces[id].ends_text;
}

/* Also resumes, after other work has used the cache. */
static kiln_status start(kiln_generation *self) {
    kiln_llm *llm = self->llm;
    double before = kiln_seconds();
    KILN_TRY(kiln_prepare_steps(llm, &self->sampling));
    self->last_read_at = kiln_seconds();
    self->report.compile_seconds += self->last_read_at - before;
    size_t reused;
    KILN_TRY(kiln_queue_prompt(llm, self->ids.items, self->ids.count, &self->sampling, &reused));
    if (!self->report.generated_tokens) self->report.reused_tokens = (int64_t)reused;
    self->number = llm->running = ++llm->generations;
    self->queued = 1;
    return KILN_OK;
}

static kiln_status queue_batch(kiln_generation *self) {
    for (; self->queued < self->batch && self->ids.count + self->queued < self->most;
         self->queued++)
        KILN_TRY(kiln_queue_step(self->llm));
    return KILN_OK;
}

/* Sampling a token has put the one before it into the cache. */
static kiln_status read_batch(kiln_generation *self) {
    kiln_ids *ids = &self->ids, *cached = &self->llm->cached;
    size_t count = ids->count + self->queued;
    if (!KILN_RESERVE(ids->items, ids->capacity, count)) return KILN_E_NOMEM;
    KILN_TRY(kiln_read_sampled(self->llm, ids->count, self->queued, ids->items + ids->count));
    while (cached->count + 1 < count) KILN_TRY(kiln_append_id(cached, ids->items[cached->count]));
    for (self->queued = 0; ids->count < count && ids->count < self->most; ids->count++)
        if (ends_text(self, ids->items[ids->count])) self->most = ids->count + 1;
    return KILN_OK;
}

/* Gives the seconds since the read before. */
static double note_read(kiln_generation *self) {
    double now = kiln_seconds(), passed = now - self->last_read_at;
    self->last_read_at = now;
    if (!self->report.generated_tokens) {
        self->first_read_at = now;
        self->report.prefill_seconds = passed;
    }
    self->report.decode_seconds = now - self->first_read_at;
    return passed;
}

static kiln_status fetch_tokens(kiln_generation *self) {
    kiln_llm *llm = self->llm;
    KILN_TRY(kiln_check_interrupt());
    if (!self->number || llm->running != self->number) KILN_TRY(start(self));
    if (!self->queued) KILN_TRY(queue_batch(self));
    double tokens = (double)self->queued;
    KILN_TRY(read_batch(self));
    double fitting = tokens * batch_seconds / note_read(self);
    /* A CPU's launches return only when they are done, so running ahead would delay this token. */
    if (!kiln_is_gpu(llm->model.device)) return KILN_OK;
    self->batch = (size_t)fmax(1, fmin(fitting, KILN_MOST_QUEUED_TOKENS));
    return queue_batch(self);
}

static kiln_status refill(kiln_generation *self) {
    KILN_TRY(check_not_capturing("generate"));
    kiln_scope scope = kiln_scope_open();
    pthread_mutex_lock(&self->llm->lock);
    kiln_status status = fetch_tokens(self);
    if (status != KILN_OK) self->number = 0; /* the steps are in no known state */
    pthread_mutex_unlock(&self->llm->lock);
    kiln_scope_close(scope);
    return status;
}

kiln_status kiln_generation_next(kiln_generation *self, kiln_token *token) {
    if (!self) return kiln_earlier_failure();
    if (!token) return kiln_fail(KILN_E_ARGUMENT, "generation_next: `token` is NULL");
    if (self->handed == self->most)
        return kiln_fail(KILN_E_ARGUMENT, "generation_next: the last token has been given");
    if (self->handed == self->ids.count) KILN_TRY(refill(self));
    int32_t id = self->ids.items[self->handed++];
    kiln_stop stop = self->handed < self->most ? KILN_STOP_NOT_YET
                     : ends_text(self, id)     ? KILN_STOP_END
                     : self->report.generated_tokens + 1 == self->sampling.max_tokens
                         ? KILN_STOP_MAX_TOKENS
                         : KILN_STOP_CONTEXT;
    self->report.generated_tokens++;
    kiln_text *text = &self->decoder.text;
    text->length = 0;
    if (self->llm->tokenizer)
        KILN_TRY(kiln_decode_token(self->llm->tokenizer, stop == KILN_STOP_END ? KILN_NO_TOKEN : id,
                                   stop, &self->decoder));
    *token = (kiln_token){id, kiln_text_chars(text), text->length, stop};
    return KILN_OK;
}

const kiln_generation_report *kiln_generation_describe(const kiln_generation *generation) {
    return generation ? &generation->report : NULL;
}

void kiln_generation_free(kiln_generation *generation) {
    if (!generation) return;
    free(generation->ids.items);
    kiln_text_free(&generation->decoder.text);
    kiln_text_free(&generation->decoder.held);
    free(generation);
}
