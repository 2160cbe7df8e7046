/* The maths of a Llama, and of the families that differ from it in a bias, a norm or a window. */
#include "llm/model.h"

#include <math.h>

/* What every layer needs to know of where the tokens are. */
typedef struct places {
    int64_t count;
    kiln_tensor *positions; /* [tokens] */
    kiln_tensor *length;    /* of the cache, once it holds them */
    kiln_tensor *cos, *sin; /* [tokens, 1, pairs] */
} places;

/* Matrix units need both operands in the weights' half type. One token gains nothing by them. */
static kiln_tensor *linear(const kiln_transformer *model, kiln_tensor *x, kiln_weight w) {
    kiln_dtype stored = kiln_tensor_dtype(w.weight);
    kiln_precision precision = KILN_PRECISION_FULL;
    if (kiln_has_tensor_cores(model->device) && kiln_tensor_shape(x).dims[0] > 1 &&
        stored != KILN_F32)
        precision = stored == KILN_BF16 ? KILN_PRECISION_BF16 : KILN_PRECISION_F16;
    kiln_tensor *y = kiln_matmul_with(x, kiln_swap_axes(w.weight, 0, 1), KILN_F32, precision);
    return w.bias ? kiln_add(y, w.bias) : y;
}

static kiln_tensor *norm(const kiln_transformer *model, kiln_tensor *x, kiln_weight w) {
    return w.weight ? kiln_rms_norm(x, w.weight, model->config.epsilon) : x;
}

static kiln_tensor *rotate(const kiln_transformer *model, kiln_tensor *x, const places *at) {
    return kiln_rotary_with(x, at->cos, at->sin, model->config.rope.is_interleaved);
}

/* cache[:, positions] = x, of [tokens, heads, width]. */
static kiln_status append(kiln_tensor *cache, kiln_tensor *x, const places *at) {
    const kiln_subscript where[] = {{KILN_SUBSCRIPT_SLICE, KILN_OPEN, KILN_OPEN, KILN_OPEN},
                                    {KILN_SUBSCRIPT_TENSOR, .tensor = at->positions}};
    return kiln_set_item(cache, where, 2, kiln_swap_axes(x, 0, 1));
}

/* True for the keys within the window before each query, or else no mask. */
static kiln_tensor *window_mask(const kiln_transformer *model, int64_t layer, const places *at) {
    if (!model->config.slides[layer] || model->config.window >= model->capacity)
        return kiln_scalar(0);
    kiln_tensor *too_old = kiln_sub(at->positions, kiln_scalar_int(model->config.window));
    return kiln_greater(kiln_arange_int(model->device, KILN_I32, 0, model->capacity, 1),
                        kiln_unsqueeze(too_old, 1));
}

static kiln_tensor *attend(const kiln_transformer *model, int64_t number, kiln_tensor *x,
                           const places *at) {
    const kiln_llm_config *config = &model->config;
    const kiln_layer *layer = &model->layers[number];
    kiln_shape heads = KILN_SHAPE(at->count, -1, config->head_width);
    kiln_tensor *q = kiln_reshape(linear(model, x, layer->query), heads);
    kiln_tensor *k = kiln_reshape(linear(model, x, layer->key), heads);
    kiln_tensor *v = kiln_reshape(linear(model, x, layer->value), heads);
    q = rotate(model, norm(model, q, layer->query_norm), at);
    k = rotate(model, norm(model, k, layer->key_norm), at);
    if (append(layer->keys, k, at) || append(layer->values, v, at)) return NULL;

    if (kiln_has_tensor_cores(model->device)) q = kiln_astype(q, kiln_tensor_dtype(layer->keys));
    double scale = pow(config->rope.magnitude, 2) / sqrt((double)config->head_width);
    kiln_tensor *mixed = kiln_attention(kiln_swap_axes(q, 0, 1), layer->keys, layer->values,
                                        window_mask(model, number, at), true, scale, at->length);
    mixed = kiln_reshape(kiln_swap_axes(mixed, 0, 1), KILN_SHAPE(at->count, -1));
    return linear(model, kiln_astype(mixed, KILN_F32), layer->output);
}

static kiln_tensor *feed_forward(const kiln_transformer *model, const kiln_layer *layer,
                                 kiln_tensor *x) {
    kiln_tensor *gate = kiln_silu(linear(model, x, layer->gate));
    return linear(model, kiln_mul(gate, linear(model, x, layer->up)), layer->down);
}

/* Indices are clipped, here and below, since a capture would wait for the device to check them. */
static places places_from(const kiln_transformer *model, kiln_tensor *start, int64_t count) {
    start = kiln_clip(start, kiln_scalar_int(0), kiln_scalar_int(model->capacity - count));
    kiln_tensor *positions = kiln_add(start, kiln_arange_int(model->device, KILN_I32, 0, count, 1));
    kiln_tensor *angles =
        kiln_mul(kiln_reshape(kiln_astype(positions, KILN_F32), KILN_SHAPE(count, 1, 1)),
                 model->frequencies);
    return (places){count, positions, kiln_add(start, kiln_scalar_int(count)), kiln_cos(angles),
                    kiln_sin(angles)};
}

kiln_tensor *kiln_run_layers(const kiln_transformer *model, kiln_tensor *x, kiln_tensor *start,
                             int64_t first, int64_t end) {
    if (!x) return NULL;
    places at = places_from(model, start, kiln_tensor_shape(x).dims[0]);
    for (int64_t i = first; i < end && x; i++) {
        const kiln_layer *layer = &model->layers[i];
        char name[24] = "";
        KILN_APPEND(name, "layer %d", (int)i);
        const char *origin = kiln_set_origin(name);
        x = kiln_add(x, attend(model, i, norm(model, x, layer->attention_norm), &at));
        x = kiln_add(x, feed_forward(model, layer, norm(model, x, layer->mlp_norm)));
        kiln_set_origin(origin);
    }
    return x;
}

kiln_tensor *kiln_embed_tokens(const kiln_transformer *model, kiln_tensor *ids) {
    ids = kiln_clip(ids, kiln_scalar_int(0), kiln_scalar_int(model->config.vocabulary - 1));
    return kiln_astype(kiln_take(model->embedding.weight, ids, 0), KILN_F32);
}

kiln_tensor *kiln_output_logits(const kiln_transformer *model, kiln_tensor *x) {
    return linear(model, norm(model, x, model->norm),
                  model->config.ties_output ? model->embedding : model->output);
}
