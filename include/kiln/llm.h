/* Language models and their tokenisers. docs/llm.md lists the families and the files. */
#ifndef KILN_LLM_H
#define KILN_LLM_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

typedef struct kiln_tokenizer kiln_tokenizer;

/* Reads a GGUF file, a Hugging Face folder, a tokenizer.json or a SentencePiece tokenizer.model.
 * Errors name the file: KILN_E_FORMAT if it is damaged, and KILN_E_UNAVAILABLE for a kind of
 * tokeniser that Kiln lacks. */
KILN_API kiln_tokenizer *kiln_tokenizer_load(const char *path);
/* Accepts NULL. */
KILN_API void kiln_tokenizer_free(kiln_tokenizer *tokenizer);

/* The `*count` tokens of `length` bytes of UTF-8, for free(). If `is_whole`, they include those
 * that the model expects around a text, such as its BOS. The text itself never becomes a special
 * token.
 */
KILN_API int32_t *kiln_tokenizer_encode(const kiln_tokenizer *tokenizer, const char *text,
                                        size_t length, bool is_whole, size_t *count);
/* The text of the tokens, for free(): `*length` bytes and then a zero. Special tokens have no text,
 * and bytes that are not UTF-8 become U+FFFD. `length` may be NULL. */
KILN_API char *kiln_tokenizer_decode(const kiln_tokenizer *tokenizer, const int32_t *ids,
                                     size_t count, size_t *length);

typedef struct kiln_message {
    const char *role; /* "system", "user" or "assistant" */
    const char *content;
} kiln_message;

/* A conversation in the model's chat format, up to where the assistant's reply starts. Its last
 * message must be the user's. The result is as for kiln_tokenizer_encode(). */
KILN_API int32_t *kiln_tokenizer_encode_chat(const kiln_tokenizer *tokenizer,
                                             const kiln_message *messages, size_t message_count,
                                             size_t *count);

/* Weights, a tokeniser and one key-value cache. Calls from several threads take turns. */
typedef struct kiln_llm kiln_llm;

/* {0} gives the defaults. */
typedef struct kiln_llm_options {
    /* The most tokens of a prompt and its continuation. The default is what the model was trained
     * for, up to 16,384 and to what the device has memory for. */
    int64_t context;
    const char *quantize; /* "q8_0", "q4_0" or "q4_k", for the matrices that are stored as floats */
} kiln_llm_options;

/* Reads a GGUF file or a Hugging Face folder onto the device. `options` may be NULL. Errors are as
 * for kiln_tokenizer_load(), or KILN_E_NOMEM if the model cannot fit, before any weight is read. */
KILN_API kiln_llm *kiln_llm_load(kiln_device *device, const char *path,
                                 const kiln_llm_options *options);
/* Accepts NULL. Its generations can then only be freed. */
KILN_API void kiln_llm_free(kiln_llm *llm);

/* Later versions may add fields at the end. */
typedef struct kiln_llm_info {
    const char *architecture; /* "llama", "mistral", "qwen2" or "qwen3" */
    int64_t parameters, layers, vocabulary, context;
    uint64_t weight_bytes, cache_bytes;
} kiln_llm_info;

/* Both last as long as the model. The second is KILN_E_UNAVAILABLE for a model without one. */
KILN_API const kiln_llm_info *kiln_llm_describe(const kiln_llm *llm);
KILN_API const kiln_tokenizer *kiln_llm_tokenizer(const kiln_llm *llm);

/* The float32 logits of the token after each of `ids`, as [count, vocabulary], from an empty
 * context. */
KILN_API kiln_tensor *kiln_llm_logits(kiln_llm *llm, const int32_t *ids, size_t count);

/* {0} takes the likeliest token, until the model ends its text or the context is full. */
typedef struct kiln_sampling {
    int64_t max_tokens; /* 0 for no limit */
    double temperature;
    int64_t top_k; /* draw among this many of the likeliest; 0 for all */
    double top_p;  /* and then among the fewest that have this probability together; 0 for all */
    uint64_t seed;
    bool ignores_end; /* go on past a token that ends the text */
} kiln_sampling;

typedef enum kiln_stop {
    KILN_STOP_NOT_YET,
    KILN_STOP_END, /* the model has ended its text, or its turn */
    KILN_STOP_MAX_TOKENS,
    KILN_STOP_CONTEXT
} kiln_stop;

typedef struct kiln_token {
    int32_t id;
    /* `length` bytes of whole UTF-8 and a zero, valid until the next token. A character that spans
     * tokens comes with the last of them. Empty if the model has no tokeniser. */
    const char *text;
    size_t length;
    kiln_stop stop; /* why this is the last token, if it is */
} kiln_token;

typedef struct kiln_generation kiln_generation;

/* Starts to continue a prompt, or to reply in a conversation. Nothing runs until the first token
 * is asked for. The start of the prompt that the cache already holds is not computed again.
 * `sampling` may be NULL. KILN_E_LIMIT if the prompt leaves no room in the context. */
KILN_API kiln_generation *kiln_llm_generate(kiln_llm *llm, const int32_t *ids, size_t count,
                                            const kiln_sampling *sampling);
KILN_API kiln_generation *kiln_llm_chat(kiln_llm *llm, const kiln_message *messages,
                                        size_t message_count, const kiln_sampling *sampling);
/* Waits for the next token. After KILN_E_INTERRUPTED it can be called again. The generations of one
 * model may be interleaved, at the cost of filling the cache again at each change. */
KILN_API kiln_status kiln_generation_next(kiln_generation *generation, kiln_token *token);

/* Later versions may add fields at the end. */
typedef struct kiln_generation_report {
    int64_t prompt_tokens, reused_tokens, generated_tokens;
    double compile_seconds; /* making kernels, or finding them in the cache */
    double prefill_seconds; /* from then to the first token */
    double decode_seconds;  /* from the first token to the latest */
} kiln_generation_report;

/* It lasts as long as the generation, and follows its progress. */
KILN_API const kiln_generation_report *kiln_generation_describe(const kiln_generation *generation);
/* Accepts NULL. */
KILN_API void kiln_generation_free(kiln_generation *generation);

KILN_END_DECLARATIONS

#endif
