/* A loaded model at work: what its cache holds, and the captures that add to it. */
#ifndef KILN_LLM_SESSION_H
#define KILN_LLM_SESSION_H

#include "llm/model.h"

#include <pthread.h>

enum { KILN_MOST_QUEUED_TOKENS = 32, KILN_MOST_CHUNK_SIZES = 12 };

struct kiln_llm {
    kiln_transformer model;
    kiln_tokenizer *tokenizer; /* or NULL */
    kiln_llm_info info;
    int64_t chunk_sizes[KILN_MOST_CHUNK_SIZES]; /* in rising order */
    int chunk_size_count;

    pthread_mutex_t lock; /* guards the rest, and the cache */
    kiln_capture_cache *captures;
    /* On the device, where a step finds all that it needs, and leaves all that the next one does.
     */
    /* The position of the next token to go in, and a spare element: a write to a part of a tensor
     * is made in place, so a recording's addresses stay the same. */
    kiln_tensor *counter;
    kiln_tensor *recent; /* a ring of the tokens that were sampled, by their positions */
    kiln_sampler sampler;

    /* The tokens that the host knows the cache to hold. Queued steps write only beyond them. */
    kiln_ids cached;
    /* The input of the last layer for the last token of the latest prompt, while that is cached. */
    kiln_tensor *prompt_state;
    size_t prompt_length;
    uint64_t generations, running; /* how many there have been, and which one the steps continue */
};

/* session.c. Hold the lock. */

/* Chooses the chunk sizes for a context, and gives the most padding that a chunk can have. */
int64_t kiln_choose_chunks(kiln_llm *llm, int64_t context);
/* Compiles all that this sampling needs, for any prompt and position. */
kiln_status kiln_prepare_steps(kiln_llm *llm, const kiln_sampling *sampling);
/* Queues the work for the prompt and the token after it. `*reused` of it were in the cache. */
kiln_status kiln_queue_prompt(kiln_llm *llm, const int32_t *ids, size_t count,
                              const kiln_sampling *sampling, size_t *reused);
/* Queues the work for one more token. */
kiln_status kiln_queue_step(kiln_llm *llm);
/* Waits for all that is queued, and gives the `count` tokens from the position `first` on. */
kiln_status kiln_read_sampled(kiln_llm *llm, size_t first, size_t count, int32_t *ids);
/* As kiln_llm_logits(), into the host's memory. */
kiln_status kiln_compute_logits(kiln_llm *llm, const int32_t *ids, size_t count, float *logits);

#endif
