/* The families, the limits on a model's sizes, and the frequencies of its rotary embedding. */
#include "llm/model.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const kiln_family families[] = {
    {"llama", .is_interleaved_in_gguf = true},
    {"mistral", .is_interleaved_in_gguf = true},
    {"qwen2", .has_qkv_bias = true},
    {"qwen3", .has_qk_norm = true},
};

const kiln_family *kiln_family_named(const char *name) {
    for (size_t i = 0; i < KILN_LENGTH(families); i++)
        if (strcmp(name, families[i].name) == 0) return &families[i];
    kiln_fail(KILN_E_UNAVAILABLE,
              "unknown architecture '%.100s': Kiln has llama, mistral, qwen2 and qwen3", name);
    return NULL;
}

kiln_status kiln_scaling_named(const char *name, kiln_scaling *scaling) {
    static const char *const names[] = {"none", "linear", "llama3", "yarn"};
    if (strcmp(name, "default") == 0) name = "none";
    for (*scaling = KILN_SCALING_NONE; *scaling < KILN_LENGTH(names); ++*scaling)
        if (strcmp(name, names[*scaling]) == 0) return KILN_OK;
    return kiln_fail(KILN_E_UNAVAILABLE,
                     "unknown rotary scaling '%.100s': Kiln has linear, llama3 and yarn", name);
}

static kiln_status check_size(const char *what, int64_t size, int64_t most) {
    if (size >= 1 && size <= most) return KILN_OK;
    return kiln_fail(size < 1 ? KILN_E_FORMAT : KILN_E_LIMIT,
                     "the %s must be from 1 to %" PRId64 ", not %" PRId64, what, most, size);
}

static kiln_status check_positive(const char *what, double value) {
    return isfinite(value) && value > 0
               ? KILN_OK
               : kiln_fail(KILN_E_FORMAT, "the %s must be a positive number, not %g", what, value);
}

static kiln_status complete_rope(kiln_rope *rope, int64_t trained_context) {
    KILN_TRY(check_positive("rotary base", rope->base));
    if (rope->scaling) KILN_TRY(check_positive("rotary scaling factor", rope->factor));
    if (rope->original_context == 0) rope->original_context = (double)trained_context;
    if (rope->magnitude == 0)
        rope->magnitude =
            rope->scaling == KILN_SCALING_YARN ? 1 + 0.1 * log(fmax(rope->factor, 1)) : 1;
    KILN_TRY(check_positive("rotary attention factor", rope->magnitude));
    if (rope->scaling <= KILN_SCALING_LINEAR) return KILN_OK;
    KILN_TRY(check_positive("original context", rope->original_context));
    KILN_TRY(check_positive("low frequency factor", rope->fewest_rotations));
    return check_positive("high frequency factor", rope->most_rotations);
}

kiln_status kiln_complete_config(kiln_llm_config *config) {
    KILN_TRY(check_size("number of layers", config->layers, KILN_MOST_LAYERS));
    KILN_TRY(check_size("vocabulary's size", config->vocabulary, KILN_MOST_TOKENS));
    KILN_TRY(check_size("model's width", config->width, KILN_WIDEST_LAYER));
    KILN_TRY(check_size("feed-forward width", config->hidden, KILN_WIDEST_LAYER));
    KILN_TRY(check_size("number of heads", config->heads, KILN_WIDEST_LAYER / KILN_WIDEST_HEAD));
    if (!config->kv_heads) config->kv_heads = config->heads;
    if (!config->head_width) config->head_width = config->width / config->heads;
    KILN_TRY(check_size("number of key-value heads", config->kv_heads, config->heads));
    KILN_TRY(check_size("width of a head", config->head_width, KILN_WIDEST_HEAD));
    KILN_TRY(check_size("context length", config->trained_context, INT32_MAX));
    if (config->window) KILN_TRY(check_size("sliding window", config->window, INT32_MAX));
    if (config->heads % config->kv_heads)
        return kiln_fail(KILN_E_FORMAT,
                         "%" PRId64 " heads cannot share %" PRId64 " key-value heads evenly",
                         config->heads, config->kv_heads);
    if (config->head_width % 2)
        return kiln_fail(KILN_E_FORMAT, "the width of a head must be even, not %" PRId64,
                         config->head_width);
    if (config->epsilon != 0) KILN_TRY(check_positive("norms' epsilon", config->epsilon));
    return complete_rope(&config->rope, config->trained_context);
}

/* The pair, as a real number, that rotates so many times within the original context. */
static double pair_that_rotates(const kiln_rope *rope, double pairs, double rotations) {
    return pairs * log(rope->original_context / (2 * M_PI * rotations)) / log(rope->base);
}

/* From 0 for a pair that keeps its frequency, to 1 for one that is slowed by the whole factor.
 * Llama 3's ramp is linear in the rotations, and YaRN's in the number of the pair. */
static double share_slowed(const kiln_rope *rope, double pair, double pairs, double frequency) {
    double share = rope->scaling == KILN_SCALING_LINEAR;
    if (rope->scaling == KILN_SCALING_LLAMA3) {
        double rotations = rope->original_context * frequency / (2 * M_PI);
        share =
            (rope->most_rotations - rotations) / (rope->most_rotations - rope->fewest_rotations);
    } else if (rope->scaling == KILN_SCALING_YARN) {
        double first = fmax(floor(pair_that_rotates(rope, pairs, rope->most_rotations)), 0);
        double last =
            fmin(ceil(pair_that_rotates(rope, pairs, rope->fewest_rotations)), 2 * pairs - 1);
        share = (pair - first) / (last - first);
    }
    return fmin(fmax(share, 0), 1);
}

void kiln_rope_frequencies(const kiln_llm_config *config, float *frequencies) {
    const kiln_rope *rope = &config->rope;
    double pairs = (double)config->head_width / 2;
    for (int pair = 0; pair < config->head_width / 2; pair++) {
        double frequency = pow(rope->base, -pair / pairs);
        double share = share_slowed(rope, pair, pairs, frequency);
        frequencies[pair] =
            (float)(share > 0 ? frequency * (1 - share + share / rope->factor) : frequency);
    }
}
