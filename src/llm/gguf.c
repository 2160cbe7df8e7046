/* A model in a GGUF file. Its sizes are under keys that start with the name of its architecture. */
#include "llm/model.h"

#include "io/formats.h"

#include <stdio.h>
#include <string.h>

typedef struct reader {
    const kiln_checkpoint *file;
    const char *architecture;
    char key[128];
} reader;

/* Leaves the whole key in the reader. */
static bool has(reader *self, const char *name) {
    (void)snprintf(self->key, sizeof self->key, "%s.%s", self->architecture, name);
    return kiln_checkpoint_value(self->file, self->key);
}

/* These two leave the value alone if its key is absent. */
static kiln_status read_integer(reader *self, const char *name, bool is_required, int64_t *value) {
    return has(self, name) || is_required ? kiln_checkpoint_integer(self->file, self->key, value)
                                          : KILN_OK;
}

static kiln_status read_number(reader *self, const char *name, double *value) {
    return has(self, name) ? kiln_checkpoint_number(self->file, self->key, value) : KILN_OK;
}

static kiln_status read_sizes(reader *self, kiln_llm_config *config) {
    int64_t experts = 0;
    KILN_TRY(read_integer(self, "expert_count", false, &experts));
    if (experts) return kiln_fail(KILN_E_UNAVAILABLE, "Kiln has no mixture of experts");
    KILN_TRY(read_integer(self, "block_count", true, &config->layers));
    KILN_TRY(read_integer(self, "embedding_length", true, &config->width));
    KILN_TRY(read_integer(self, "feed_forward_length", true, &config->hidden));
    KILN_TRY(read_integer(self, "context_length", true, &config->trained_context));
    KILN_TRY(read_integer(self, "attention.head_count", true, &config->heads));
    KILN_TRY(read_integer(self, "attention.head_count_kv", false, &config->kv_heads));
    KILN_TRY(read_integer(self, "attention.key_length", false, &config->head_width));
    KILN_TRY(read_integer(self, "attention.sliding_window", false, &config->window));
    memset(config->slides, config->window != 0, sizeof config->slides);
    has(self, "attention.layer_norm_rms_epsilon");
    return kiln_checkpoint_number(self->file, self->key, &config->epsilon);
}

/* Llama 3's scaling is a tensor, and is read with the weights. */
static kiln_status read_rope(reader *self, kiln_rope *rope) {
    KILN_TRY(read_number(self, "rope.freq_base", &rope->base));
    KILN_TRY(read_number(self, "rope.scale_linear", &rope->factor));
    KILN_TRY(read_number(self, "rope.scaling.factor", &rope->factor));
    if (has(self, "rope.scaling.type")) {
        const char *name = kiln_checkpoint_string(self->file, self->key);
        KILN_TRY(name ? kiln_scaling_named(name, &rope->scaling) : KILN_E_FORMAT);
    } else if (rope->factor != 0) {
        rope->scaling = KILN_SCALING_LINEAR;
    }
    if (rope->scaling != KILN_SCALING_YARN) return KILN_OK;
    rope->fewest_rotations = 1, rope->most_rotations = 32;
    KILN_TRY(read_number(self, "rope.scaling.original_context_length", &rope->original_context));
    KILN_TRY(read_number(self, "rope.scaling.yarn_beta_slow", &rope->fewest_rotations));
    KILN_TRY(read_number(self, "rope.scaling.yarn_beta_fast", &rope->most_rotations));
    return read_number(self, "rope.scaling.yarn_attn_factor", &rope->magnitude);
}

static kiln_status check_whole_heads(reader *self, const char *name, int64_t head_width) {
    int64_t width = head_width;
    KILN_TRY(read_integer(self, name, false, &width));
    return width == head_width ? KILN_OK
                               : kiln_fail(KILN_E_UNAVAILABLE,
                                           "Kiln needs %s to be the width of a head, which is %d",
                                           self->key, (int)head_width);
}

kiln_status kiln_open_gguf(const char *path, kiln_llm_config *config, kiln_weight_files *files) {
    kiln_file_format format = kiln_file_format_of(path);
    if (format == KILN_FORMAT_SAFETENSORS || format == KILN_FORMAT_JSON)
        return kiln_fail(KILN_E_FORMAT,
                         "not a GGUF file: for a Hugging Face model, name the folder");
    if (format != KILN_FORMAT_GGUF) return kiln_io_refuse_file(path, "a GGUF file or a folder");
    KILN_TRY(kiln_add_weight_file(files, path));
    files->is_gguf = true;
    reader self = {*files->items, kiln_checkpoint_string(*files->items, "general.architecture")};
    const kiln_family *family = self.architecture ? kiln_family_named(self.architecture) : NULL;
    if (!family) return kiln_earlier_failure();
    const kiln_checkpoint_entry *embedding = kiln_find_weight(files, "token_embd.weight", NULL);
    *config = (kiln_llm_config){family, .vocabulary = embedding ? embedding->shape.dims[0] : 1,
                                .rope = {10000, family->is_interleaved_in_gguf},
                                .ties_output = !kiln_find_weight(files, "output.weight", NULL)};
    KILN_TRY(read_sizes(&self, config));
    KILN_TRY(read_rope(&self, &config->rope));
    KILN_TRY(kiln_complete_config(config));
    KILN_TRY(check_whole_heads(&self, "attention.value_length", config->head_width));
    return check_whole_heads(&self, "rope.dimension_count", config->head_width);
}
