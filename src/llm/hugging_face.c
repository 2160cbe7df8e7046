/* A model in a Hugging Face folder: config.json, and one safetensors file or an index of several.
 * What config.json leaves out has the default that `transformers` gives it. */
#include "llm/model.h"

#include "llm/folder.h"

#include <stdlib.h>
#include <string.h>

#if KILN_HAVE_JANSSON

/* These two leave the value alone if the key is absent or null. */
static kiln_status read_integer(const json_t *object, const char *key, int64_t *value) {
    const json_t *given = kiln_json_given(object, key);
    return !given || kiln_json_integer(given, value)
               ? KILN_OK
               : kiln_json_refuse(object, key, "a whole number");
}

static kiln_status read_number(const json_t *object, const char *key, double *value) {
    const json_t *given = kiln_json_given(object, key);
    if (given && !json_is_number(given)) return kiln_json_refuse(object, key, "a number");
    if (given) *value = json_number_value(given);
    return KILN_OK;
}

static kiln_status read_sizes(const json_t *root, kiln_llm_config *config) {
    const struct {
        const char *key;
        int64_t *value;
        bool is_optional;
    } sizes[] = {
        {"num_hidden_layers", &config->layers},
        {"vocab_size", &config->vocabulary},
        {"hidden_size", &config->width},
        {"intermediate_size", &config->hidden},
        {"num_attention_heads", &config->heads},
        {"num_key_value_heads", &config->kv_heads, true},
        {"head_dim", &config->head_width, true},
        {"max_position_embeddings", &config->trained_context, true},
    };
    for (size_t i = 0; i < KILN_LENGTH(sizes); i++) {
        if (!sizes[i].is_optional && !kiln_json_given(root, sizes[i].key))
            return kiln_json_refuse(root, sizes[i].key, "a whole number");
        KILN_TRY(read_integer(root, sizes[i].key, sizes[i].value));
    }
    return read_number(root, "rms_norm_eps", &config->epsilon);
}

static kiln_status refuse_setting(const char *key) {
    return kiln_fail(KILN_E_UNAVAILABLE, "Kiln lacks what this model's \"%s\" asks for", key);
}

/* Version 5 of `transformers` keeps the base among "rope_parameters", and older ones beside
 * "rope_scaling". */
static kiln_status read_rope(const json_t *root, kiln_rope *rope) {
    const json_t *own = kiln_json_given(root, "rope_scaling");
    const json_t *places[] = {root, kiln_json_given(root, "rope_parameters"), own};
    double part = 1;
    for (size_t i = 0; i < KILN_LENGTH(places); i++) {
        KILN_TRY(read_number(places[i], "rope_theta", &rope->base));
        KILN_TRY(read_number(places[i], "partial_rotary_factor", &part));
    }
    if (part != 1) return refuse_setting("partial_rotary_factor");
    if (!own) own = places[1];
    const char *key = kiln_json_given(own, "rope_type") ? "rope_type" : "type";
    if (!kiln_json_given(own, key)) return KILN_OK;
    const char *name = kiln_json_text(own, key);
    KILN_TRY(name ? kiln_scaling_named(name, &rope->scaling) : KILN_E_FORMAT);
    bool is_yarn = rope->scaling == KILN_SCALING_YARN;
    if (kiln_json_given(own, "mscale")) return refuse_setting("mscale");
    if (json_is_false(json_object_get(own, "truncate"))) return refuse_setting("truncate");
    if (is_yarn) rope->fewest_rotations = 1, rope->most_rotations = 32;
    KILN_TRY(read_number(own, "factor", &rope->factor));
    KILN_TRY(read_number(own, "original_max_position_embeddings", &rope->original_context));
    KILN_TRY(read_number(own, is_yarn ? "beta_slow" : "low_freq_factor", &rope->fewest_rotations));
    KILN_TRY(read_number(own, is_yarn ? "beta_fast" : "high_freq_factor", &rope->most_rotations));
    return is_yarn ? read_number(own, "attention_factor", &rope->magnitude) : KILN_OK;
}

/* Mistral's window is in every layer. Qwen's is switched on, for the layers after the first few. */
static kiln_status read_window(const json_t *root, kiln_llm_config *config) {
    bool is_mistral = strcmp(config->family->name, "mistral") == 0;
    if (!is_mistral && !json_is_true(json_object_get(root, "use_sliding_window"))) return KILN_OK;
    int64_t first = is_mistral ? 0 : 28;
    config->window = json_object_get(root, "sliding_window") ? 0 : 4096;
    KILN_TRY(read_integer(root, "sliding_window", &config->window));
    if (!is_mistral) KILN_TRY(read_integer(root, "max_window_layers", &first));
    const json_t *types = kiln_json_given(root, "layer_types");
    for (int i = 0; i < KILN_MOST_LAYERS && config->window; i++) {
        const char *type = json_string_value(json_array_get(types, (size_t)i));
        config->slides[i] = type ? strcmp(type, "sliding_attention") == 0 : i >= first;
    }
    return KILN_OK;
}

static kiln_status read_config(const json_t *root, kiln_llm_config *config) {
    const char *name = kiln_json_text(root, "model_type");
    const kiln_family *family = name ? kiln_family_named(name) : NULL;
    if (!family) return kiln_earlier_failure();
    *config = (kiln_llm_config){family,
                                .head_width = family->has_qk_norm ? 128 : 0,
                                .trained_context = 2048,
                                .epsilon = 1e-6,
                                .rope.base = 10000,
                                .ties_output =
                                    json_is_true(json_object_get(root, "tie_word_embeddings"))};
    if (kiln_json_given(root, "hidden_act") && !kiln_json_says(root, "hidden_act", "silu"))
        return refuse_setting("hidden_act");
    if (kiln_json_given(root, "quantization_config")) return refuse_setting("quantization_config");
    KILN_TRY(read_sizes(root, config));
    KILN_TRY(read_rope(root, &config->rope));
    KILN_TRY(read_window(root, config));
    return kiln_complete_config(config);
}

static kiln_status add_file(kiln_weight_files *files, const char *folder, const char *name) {
    char *path = kiln_path_in(folder, name);
    kiln_status status = path ? kiln_add_weight_file(files, path) : KILN_E_NOMEM;
    free(path);
    return status;
}

/* Its "weight_map" names a file for each tensor. `seen` is a set of those names. */
static kiln_status add_shards(const json_t *index, const char *folder, json_t *seen,
                              kiln_weight_files *files) {
    json_t *map = json_object_get(index, "weight_map");
    if (!json_is_object(map))
        return kiln_fail(KILN_E_FORMAT, "model.safetensors.index.json has no \"weight_map\"");
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        if (!name || strchr(name, '/'))
            return kiln_fail(KILN_E_FORMAT,
                             "model.safetensors.index.json names no file of the folder for %.200s",
                             json_object_iter_key(at));
        if (json_object_get(seen, name)) continue;
        if (json_object_set_new(seen, name, json_true()) != 0)
            return kiln_fail(KILN_E_NOMEM, "out of memory for the names of the shards");
        KILN_TRY(add_file(files, folder, name));
    }
    return KILN_OK;
}

static kiln_status open_weights(const char *folder, kiln_weight_files *files) {
    static const char whole[] = "model.safetensors", sharded[] = "model.safetensors.index.json";
    if (kiln_folder_has(folder, whole)) return add_file(files, folder, whole);
    if (!kiln_folder_has(folder, sharded))
        return kiln_fail(KILN_E_FORMAT, "the folder has neither %s nor %s", whole, sharded);
    json_t *index = kiln_folder_settings(folder, sharded), *seen = json_object();
    kiln_status status = index ? add_shards(index, folder, seen, files) : kiln_earlier_failure();
    json_decref(index);
    json_decref(seen);
    return status;
}

kiln_status kiln_open_folder(const char *folder, kiln_llm_config *config,
                             kiln_weight_files *files) {
    static const char name[] = "config.json";
    if (!kiln_folder_has(folder, name))
        return kiln_fail(KILN_E_FORMAT, "not a Hugging Face model: the folder has no %s", name);
    json_t *root = kiln_folder_settings(folder, name);
    if (!root) return kiln_earlier_failure();
    kiln_status status = read_config(root, config);
    json_decref(root);
    return status == KILN_OK ? open_weights(folder, files) : kiln_io_blame(name);
}

#else

kiln_status kiln_open_folder(const char *folder, kiln_llm_config *config,
                             kiln_weight_files *files) {
    (void)folder, (void)config, (void)files;
    return kiln_io_lacks_json();
}

#endif
