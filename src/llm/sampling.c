/* Choosing the next token on the device, with no sort.
 *
 * A draw from softmax(logits / temperature) is the argmax of those plus Gumbel noise. Top-k and
 * top-p both keep the tokens down to some logit, so each is a search for that threshold. */
#include "llm/model.h"

#include <inttypes.h>
#include <math.h>

enum { INVERSE_TEMPERATURE, TOP_K, TOP_P, NUMBER_COUNT };
enum { ROW = 512, KEY_BITS = 24 };

kiln_status kiln_check_sampling(const kiln_sampling *sampling) {
    if (!(sampling->temperature >= 0 && isfinite(sampling->temperature)))
        return kiln_fail(KILN_E_ARGUMENT, "generate: the temperature must be at least 0, not %g",
                         sampling->temperature);
    if (!(sampling->top_p >= 0 && sampling->top_p <= 1))
        return kiln_fail(KILN_E_ARGUMENT, "generate: top_p must be from 0 to 1, not %g",
                         sampling->top_p);
    if (sampling->top_k < 0 || sampling->max_tokens < 0)
        return kiln_fail(KILN_E_ARGUMENT, "generate: %s must be at least 0, not %" PRId64,
                         sampling->top_k < 0 ? "top_k" : "max_tokens",
                         kiln_least(sampling->top_k, sampling->max_tokens));
    return KILN_OK;
}

int kiln_sampler_steps(const kiln_sampling *sampling, int64_t vocabulary) {
    if (sampling->temperature == 0 || sampling->top_k == 1) return 0;
    return KILN_DRAWS | (sampling->top_k && sampling->top_k < vocabulary ? KILN_CUTS_BY_COUNT : 0) |
           (sampling->top_p > 0 && sampling->top_p < 1 ? KILN_CUTS_BY_MASS : 0);
}

kiln_sampler kiln_sampler_for(kiln_device *device, const kiln_sampling *sampling,
                              int64_t vocabulary) {
    const float numbers[] = {[INVERSE_TEMPERATURE] =
                                 (float)(1 / fmin(fmax(sampling->temperature, 1e-30), 1e30)),
                             [TOP_K] = (float)sampling->top_k,
                             [TOP_P] = (float)sampling->top_p};
    return (kiln_sampler){
        kiln_sampler_steps(sampling, vocabulary),
        kiln_from_data(device, KILN_F32, KILN_SHAPE(NUMBER_COUNT), numbers, sizeof numbers),
        kiln_from_data(device, KILN_U32, KILN_SHAPE(2), &sampling->seed, sizeof sampling->seed)};
}

static kiln_tensor *element(kiln_tensor *vector, int64_t position) {
    return kiln_slice(vector, 0, position, position + 1, 1);
}

/* A vocabulary is reduced by rows, and then the rows are. Over one long axis, an argmax would be
 * four kernels. */
static kiln_tensor *in_rows(kiln_tensor *logits) {
    int64_t padding = -kiln_tensor_size(logits) & (ROW - 1);
    return kiln_reshape(
        kiln_pad(logits, KILN_SHAPE(0), KILN_SHAPE(padding), kiln_scalar(-INFINITY)),
        KILN_SHAPE(-1, ROW));
}

static kiln_tensor *token_numbers(kiln_tensor *rows, kiln_dtype dtype) {
    kiln_tensor *all =
        kiln_arange_int(kiln_tensor_device(rows), dtype, 0, kiln_tensor_size(rows), 1);
    return kiln_reshape(all, KILN_SHAPE(-1, ROW));
}

/* The greatest threshold such that the tokens whose key is below it weigh less than `target`. It is
 * found a few bits at a time, from the top. A GPU pays for each pass, and a CPU for each candidate.
 */
static kiln_tensor *find_threshold(kiln_tensor *keys, kiln_tensor *weights, kiln_tensor *target) {
    enum { GPU_BITS = 6, CPU_BITS = 2 };
    kiln_device *device = kiln_tensor_device(keys);
    if (!device) return NULL;
    int bits = kiln_is_gpu(device) ? GPU_BITS : CPU_BITS;
    int32_t digits[1 << GPU_BITS] = {0}, count = (1 << bits) - 1;
    kiln_tensor *threshold =
        kiln_from_data(device, KILN_I32, KILN_SHAPE(1), digits, sizeof *digits);
    for (int shift = KEY_BITS - bits; shift >= 0; shift -= bits) {
        /* As data, so that the passes share their kernels. */
        for (int i = 0; i < count; i++) digits[i] = (i + 1) << shift;
        kiln_tensor *candidates =
            kiln_add(threshold, kiln_from_data(device, KILN_I32, KILN_SHAPE(count), digits,
                                               (size_t)count * sizeof *digits));
        kiln_tensor *is_below = kiln_less(keys, kiln_reshape(candidates, KILN_SHAPE(count, 1, 1)));
        kiln_tensor *totals =
            kiln_sum(kiln_where(is_below, weights, kiln_scalar(0)), KILN_AXES(1, 2), false);
        threshold = kiln_max(kiln_where(kiln_less(totals, target), candidates, threshold),
                             KILN_AXES(0), true);
    }
    return threshold;
}

/* MurmurHash3's finaliser, in which each bit of the input changes half of the output. */
static kiln_tensor *mix(kiln_tensor *x) {
    x = kiln_bitwise_xor(x, kiln_shift_right(x, kiln_scalar_int(16)));
    x = kiln_mul(x, kiln_scalar_uint(0x85ebca6b));
    x = kiln_bitwise_xor(x, kiln_shift_right(x, kiln_scalar_int(13)));
    x = kiln_mul(x, kiln_scalar_uint(0xc2b2ae35));
    return kiln_bitwise_xor(x, kiln_shift_right(x, kiln_scalar_int(16)));
}

/* kiln_rand() draws from the process's one sequence, so other work would change the text. */
static kiln_tensor *gumbel_noise(kiln_tensor *seed, kiln_tensor *position, kiln_tensor *tokens) {
    kiln_tensor *key = mix(kiln_add(mix(element(seed, 0)), kiln_astype(position, KILN_U32)));
    kiln_tensor *bits = mix(kiln_bitwise_xor(mix(kiln_add(tokens, key)),
                                             mix(kiln_add(element(seed, 1), element(seed, 0)))));
    /* The noise is largest near 0, where floats are finest. It stays finite at both ends. */
    kiln_tensor *uniform = kiln_mul(kiln_add(kiln_astype(bits, KILN_F32), kiln_scalar(0.5)),
                                    kiln_scalar(0x1p-32 - 0x1p-56));
    return kiln_negative(kiln_log(kiln_negative(kiln_log1p(kiln_negative(uniform)))));
}

static kiln_tensor *noisy_scores(const kiln_sampler *sampler, kiln_tensor *logits,
                                 kiln_tensor *position) {
    kiln_tensor *highest = kiln_max(kiln_max(logits, KILN_AXES(1), true), KILN_AXES(0), true);
    kiln_tensor *gaps = kiln_sub(highest, logits), *never = kiln_scalar(-INFINITY);
    /* Positive floats order as their bits do. The last seven are within a logit's own rounding. */
    kiln_tensor *keys =
        kiln_shift_right(kiln_bitcast(gaps, KILN_I32), kiln_scalar_int(31 - KEY_BITS));
    kiln_tensor *scores =
        kiln_negative(kiln_mul(gaps, element(sampler->numbers, INVERSE_TEMPERATURE)));
    if (sampler->steps & KILN_CUTS_BY_COUNT) {
        kiln_tensor *one = kiln_ones(kiln_tensor_device(logits), KILN_F32, KILN_SHAPE(1));
        kiln_tensor *last = find_threshold(keys, one, element(sampler->numbers, TOP_K));
        scores = kiln_where(kiln_less_equal(keys, last), scores, never);
    }
    if (sampler->steps & KILN_CUTS_BY_MASS) {
        kiln_tensor *weights = kiln_exp(scores);
        kiln_tensor *target =
            kiln_mul(kiln_sum(weights, KILN_ALL_AXES, false), element(sampler->numbers, TOP_P));
        scores =
            kiln_where(kiln_less_equal(keys, find_threshold(keys, weights, target)), scores, never);
    }
    return kiln_add(scores, gumbel_noise(sampler->seed, position, token_numbers(logits, KILN_U32)));
}

/* The first of the highest. Among NaNs it is still a token of the vocabulary. */
kiln_tensor *kiln_sample(const kiln_sampler *sampler, kiln_tensor *logits, kiln_tensor *position) {
    kiln_tensor *scores = in_rows(logits), *tokens = token_numbers(scores, KILN_I32);
    kiln_tensor *last = kiln_scalar_int(kiln_tensor_size(logits) - 1);
    if (sampler->steps) scores = noisy_scores(sampler, scores, position);
    for (int axis = 1; axis >= 0; axis--) {
        kiln_tensor *highest = kiln_max(scores, KILN_AXES(axis), true);
        tokens =
            kiln_min(kiln_where(kiln_less(scores, highest), last, tokens), KILN_AXES(axis), true);
        scores = highest;
    }
    return kiln_flatten(tokens);
}
