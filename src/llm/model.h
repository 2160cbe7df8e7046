/* What the parts of a language model share: its sizes, its weights, and its maths. */
#ifndef KILN_LLM_MODEL_H
#define KILN_LLM_MODEL_H

#include "llm/tokenizer/tokenizer.h"

enum {
    KILN_MOST_LAYERS = 1024,
    KILN_WIDEST_HEAD = 1024,
    KILN_WIDEST_LAYER = 1 << 20,
    KILN_LONGEST_CONTEXT = 1 << 24 /* float32 holds every position exactly */
};

/* What sets a family apart from Llama. */
typedef struct kiln_family {
    const char *name;
    bool has_qkv_bias, has_qk_norm;
    bool is_interleaved_in_gguf; /* llama.cpp's converter reorders the rows of its q and k */
} kiln_family;

/* How the rotary embedding is stretched over a longer context than the original. */
typedef enum kiln_scaling {
    KILN_SCALING_NONE,
    KILN_SCALING_LINEAR,
    KILN_SCALING_LLAMA3,
    KILN_SCALING_YARN
} kiln_scaling;

typedef struct kiln_rope {
    double base;
    bool is_interleaved;
    kiln_scaling scaling;
    double factor, original_context;
    /* Pairs that rotate fewer times than this within the original context are slowed by the whole
     * factor, and those that rotate more than that not at all. */
    double fewest_rotations, most_rotations;
    double magnitude; /* of a rotated query or key, beside its own */
} kiln_rope;

typedef struct kiln_llm_config {
    const kiln_family *family;
    int64_t layers, vocabulary, width, hidden, heads, kv_heads, head_width, trained_context;
    double epsilon;
    kiln_rope rope;
    bool ties_output; /* to the embedding */
    int64_t window;   /* the keys that a query sees in a layer that `slides` */
    bool slides[KILN_MOST_LAYERS];
} kiln_llm_config;

typedef struct kiln_weight {
    kiln_tensor *weight, *bias; /* NULL if absent */
} kiln_weight;

typedef struct kiln_layer {
    kiln_weight attention_norm, query, key, value, query_norm, key_norm, output;
    kiln_weight mlp_norm, gate, up, down;
    kiln_tensor *keys, *values; /* the cache, each [kv_heads, capacity, head_width] */
} kiln_layer;

typedef struct kiln_transformer {
    kiln_device *device;
    kiln_llm_config config;
    kiln_weight embedding, norm, output;
    kiln_weight slowdowns;    /* GGUF's form of Llama 3's scaling: a divisor for each frequency */
    kiln_tensor *frequencies; /* [head_width / 2], in radians a token */
    kiln_layer *layers;
    int64_t capacity; /* of the cache: the context, and room for the padding of a chunk */
} kiln_transformer;

/* The open files that hold the weights. */
typedef struct kiln_weight_files {
    kiln_checkpoint **items;
    size_t count, capacity;
    bool is_gguf;
} kiln_weight_files;

static inline bool kiln_is_gpu(const kiln_device *device) {
    return kiln_device_limits(device)->max_threads;
}

static inline bool kiln_has_matrix_units(const kiln_device *device) {
    return kiln_device_limits(device)->features & KILN_FEATURE_MATRICES;
}

static inline bool kiln_has_tensor_cores(const kiln_device *device) {
    return kiln_is_gpu(device) && kiln_has_matrix_units(device);
}

/* config.c */

/* KILN_E_UNAVAILABLE if Kiln lacks it. */
const kiln_family *kiln_family_named(const char *name);
kiln_status kiln_scaling_named(const char *name, kiln_scaling *scaling);
/* Checks what a reader has found, and gives the sizes that it left at 0 their defaults. */
kiln_status kiln_complete_config(kiln_llm_config *config);
/* Fills in head_width / 2 of them. */
void kiln_rope_frequencies(const kiln_llm_config *config, float *frequencies);

/* hugging_face.c and gguf.c. Errors leave out the path. Close the files on failure too. */

kiln_status kiln_open_folder(const char *folder, kiln_llm_config *config, kiln_weight_files *files);
kiln_status kiln_open_gguf(const char *path, kiln_llm_config *config, kiln_weight_files *files);

/* weights.c */

kiln_status kiln_add_weight_file(kiln_weight_files *files, const char *path);
void kiln_close_weight_files(kiln_weight_files *files);
/* The entry of this name, or NULL with no error. `file` may be NULL. */
const kiln_checkpoint_entry *kiln_find_weight(const kiln_weight_files *files, const char *name,
                                              const kiln_checkpoint **file);

typedef struct kiln_weight_survey {
    int64_t parameters;
    uint64_t bytes, largest_bytes; /* on the device */
    bool is_quantized, is_half;    /* there, going by the first layer's largest matrix */
} kiln_weight_survey;

/* Checks that the files hold this model's weights and no others, without reading any. Matrices of
 * floats are to be quantised to `format`, unless that is NULL. */
kiln_status kiln_survey_weights(kiln_transformer *model, const kiln_weight_files *files,
                                const char *format, kiln_weight_survey *survey);
kiln_status kiln_load_weights(kiln_transformer *model, const kiln_weight_files *files,
                              const char *format);
void kiln_release_weights(kiln_transformer *model);

/* transformer.c. Activations are float32, as [tokens, width]. */

kiln_tensor *kiln_embed_tokens(const kiln_transformer *model, kiln_tensor *ids);
/* Takes x through the layers from `first` up to `end`, and writes its keys and values into their
 * caches. Its first token is at the position `start`, a tensor. */
kiln_tensor *kiln_run_layers(const kiln_transformer *model, kiln_tensor *x, kiln_tensor *start,
                             int64_t first, int64_t end);
kiln_tensor *kiln_output_logits(const kiln_transformer *model, kiln_tensor *x);

/* sampling.c */

/* The steps that sampling takes, as bits of a set. With none, it takes the likeliest token. */
enum { KILN_DRAWS = 1, KILN_CUTS_BY_COUNT = 2, KILN_CUTS_BY_MASS = 4 };

/* The numbers are on the device, so that other values need no other kernels. */
typedef struct kiln_sampler {
    int steps;
    kiln_tensor *numbers, *seed;
} kiln_sampler;

kiln_status kiln_check_sampling(const kiln_sampling *sampling);
int kiln_sampler_steps(const kiln_sampling *sampling, int64_t vocabulary);
/* Its tensors belong to the scope. */
kiln_sampler kiln_sampler_for(kiln_device *device, const kiln_sampling *sampling,
                              int64_t vocabulary);
/* An int32 token from a vector of logits. The same seed and position draw the same noise. */
kiln_tensor *kiln_sample(const kiln_sampler *sampler, kiln_tensor *logits, kiln_tensor *position);

#endif
