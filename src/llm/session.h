/* A loaded model at work: what its cache holds, and the captures that add to it. */
#ifndef KILN_LLM_SESSION_H
#define KILN_LLM_SESSION_H

#include "llm/model.h"

#include <pthread.h>

enum {
    KILN_MOST_QUEUED_TOKENS = 32,
    KILN_MOST_VARIANTS = 16 /* of a kind of capture: chunk sizes, or sets of the sampler's steps */
};

/* Each takes the counter first. */
typedef enum kiln_capture_kind {
    KILN_PREFILL, /* from a chunk and the row of its last token, to that one's input of the last
                     layer */
    KILN_LOGITS,  /* from the same, to the logits of all its tokens */
    KILN_FINISH,  /* from that input to the next token */
    KILN_STEP,    /* from the latest token to the next */
    KILN_CAPTURE_KINDS
} kiln_capture_kind;

struct kiln_llm {
    kiln_transformer model;
    kiln_tokenizer *tokenizer; /* or NULL */
    kiln_llm_info info;
    const int64_t *chunk_sizes; /* in rising order */
    int chunk_size_count;

    pthread_mutex_t lock; /* guards the rest, and the cache */
    kiln_capture *captures[KILN_CAPTURE_KINDS][KILN_MOST_VARIANTS];
    /* A step finds all that it needs on the device, and leaves there all that the next one does.
     * These two are the position of the next token to go in, and its embedding. Each has a spare
     * row: a write to a part of a tensor is in place, so a recording's addresses stay the same. */
    kiln_tensor *counter, *embedded;
    kiln_tensor *recent; /* a ring of the tokens that were sampled, by their positions */
    kiln_sampler sampler;

    /* The tokens that the host knows the cache to hold. Queued steps write only beyond them. */
    kiln_ids cached;
    /* The input of the last layer for the last token of the latest prompt, while that is cached. */
    kiln_tensor *prompt_state;
    size_t prompt_length;
    uint64_t generations, running; /* how many there have been, and which one the steps continue */
};

/* captures.c. Hold the lock, for session.c too. */

kiln_status kiln_set_first_row(kiln_tensor *state, kiln_tensor *row);
/* Captures and compiles `chunks` of the first few sizes, and with KILN_PREFILL also what follows
 * it, for the sampler's steps. */
kiln_status kiln_prepare_captures(kiln_llm *llm, kiln_capture_kind chunks, int size_count);
kiln_status kiln_replay_capture(kiln_llm *llm, kiln_capture_kind kind, int variant,
                                kiln_tensor *const *inputs, kiln_tensor **output);

/* session.c */

/* Chooses the chunk sizes for a context, and gives the most padding that a chunk can have. */
int64_t kiln_choose_chunks(kiln_llm *llm, int64_t context);
/* Compiles all that this sampling needs, for any prompt and position. */
kiln_status kiln_prepare_steps(kiln_llm *llm, const kiln_sampling *sampling);
/* After that, queues the work for the prompt and the token after it. `*reused` of it were in the
 * cache. */
kiln_status kiln_queue_prompt(kiln_llm *llm, const int32_t *ids, size_t count,
                              const kiln_sampling *sampling, size_t *reused);
/* Queues the work for one more token. */
kiln_status kiln_queue_step(kiln_llm *llm);
/* Waits for all that is queued, and gives the `count` tokens from the position `first` on. */
kiln_status kiln_read_sampled(kiln_llm *llm, size_t first, size_t count, int32_t *ids);
/* As kiln_llm_logits(), into the host's memory. */
kiln_status kiln_compute_logits(kiln_llm *llm, const int32_t *ids, size_t count, float *logits);

#endif
