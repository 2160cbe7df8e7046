/* The names and shapes of a model's weights, in both kinds of file; checking and loading them. */
#include "llm/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef enum extent { ABSENT, WIDTH, HIDDEN, QUERIES, KEYS, HEAD, PAIRS, VOCABULARY } extent;

typedef enum need {
    ALWAYS,
    WITH_BIAS_IN_QWEN2,
    IF_QK_NORM,
    IF_UNTIED,
    IF_PRESENT,
} need;

typedef struct weight_row {
    const char *names[2]; /* in a Hugging Face folder, and in GGUF */
    size_t offset;        /* of its kiln_weight */
    extent rows, columns;
    need need;
} weight_row;

/* The largest come first, while there is room for the copy that loading makes. */
static const weight_row model_rows[] = {
    {{"model.embed_tokens", "token_embd"},
     offsetof(kiln_transformer, embedding),
     VOCABULARY,
     WIDTH},
    {{"lm_head", "output"}, offsetof(kiln_transformer, output), VOCABULARY, WIDTH, IF_UNTIED},
    {{"model.norm", "output_norm"}, offsetof(kiln_transformer, norm), WIDTH},
    {{"rope_freqs", "rope_freqs"},
     offsetof(kiln_transformer, slowdowns),
     PAIRS,
     .need = IF_PRESENT},
};

#define FIELD(name) offsetof(kiln_layer, name)
static const weight_row layer_rows[] = {
    {{"input_layernorm", "attn_norm"}, FIELD(attention_norm), WIDTH},
    {{"self_attn.q_proj", "attn_q"}, FIELD(query), QUERIES, WIDTH, WITH_BIAS_IN_QWEN2},
    {{"self_attn.k_proj", "attn_k"}, FIELD(key), KEYS, WIDTH, WITH_BIAS_IN_QWEN2},
    {{"self_attn.v_proj", "attn_v"}, FIELD(value), KEYS, WIDTH, WITH_BIAS_IN_QWEN2},
    {{"self_attn.q_norm", "attn_q_norm"}, FIELD(query_norm), HEAD, .need = IF_QK_NORM},
    {{"self_attn.k_norm", "attn_k_norm"}, FIELD(key_norm), HEAD, .need = IF_QK_NORM},
    {{"self_attn.o_proj", "attn_output"}, FIELD(output), WIDTH, QUERIES},
    {{"post_attention_layernorm", "ffn_norm"}, FIELD(mlp_norm), WIDTH},
    {{"mlp.gate_proj", "ffn_gate"}, FIELD(gate), HIDDEN, WIDTH},
    {{"mlp.up_proj", "ffn_up"}, FIELD(up), HIDDEN, WIDTH},
    {{"mlp.down_proj", "ffn_down"}, FIELD(down), WIDTH, HIDDEN},
};

kiln_status kiln_add_weight_file(kiln_weight_files *files, const char *path) {
    if (!kiln_reserve((void *)&files->items, &files->capacity, files->count + 1, sizeof(void *)))
        return KILN_E_NOMEM;
    if (!(files->items[files->count] = kiln_checkpoint_open(path))) return kiln_earlier_failure();
    files->count++;
    return KILN_OK;
}

void kiln_close_weight_files(kiln_weight_files *files) {
    while (files->count) kiln_checkpoint_close(files->items[--files->count]);
    free((void *)files->items);
}

static int compare_name(const void *name, const void *entry) {
    return strcmp(name, ((const kiln_checkpoint_entry *)entry)->name);
}

const kiln_checkpoint_entry *kiln_find_weight(const kiln_weight_files *files, const char *name,
                                              const kiln_checkpoint **file) {
    for (size_t i = 0, count; i < files->count; i++) {
        const kiln_checkpoint_entry *entries = kiln_checkpoint_entries(files->items[i], &count);
        const kiln_checkpoint_entry *found =
            count ? bsearch(name, entries, count, sizeof *entries, compare_name) : NULL;
        if (found && file) *file = files->items[i];
        if (found) return found;
    }
    return NULL;
}

/* A tensor that the model has, or may have. */
typedef struct slot {
    char name[96];
    kiln_shape shape;
    bool is_required;
    bool is_by_token; /* the embedding or the output */
    kiln_tensor **tensor;
} slot;

typedef struct walk walk;
struct walk {
    kiln_transformer *model;
    const kiln_weight_files *files; /* or NULL */
    kiln_status (*visit)(walk *self, const slot *own);
    const char *format;
    kiln_weight_survey survey;
    const kiln_checkpoint_entry **used;
    size_t used_count, used_capacity;
};

static kiln_status visit_row(walk *self, const weight_row *row, const char *prefix, void *owner) {
    const kiln_llm_config *c = &self->model->config;
    if ((row->need == IF_QK_NORM && !c->family->has_qk_norm) ||
        (row->need == IF_UNTIED && c->ties_output))
        return KILN_OK;
    const int64_t extents[] = {[WIDTH] = c->width,
                               [HIDDEN] = c->hidden,
                               [QUERIES] = c->heads * c->head_width,
                               [KEYS] = c->kv_heads * c->head_width,
                               [HEAD] = c->head_width,
                               [PAIRS] = c->head_width / 2,
                               [VOCABULARY] = c->vocabulary};
    const char *name = row->names[self->files && self->files->is_gguf];
    kiln_weight *weight = (kiln_weight *)((char *)owner + row->offset);
    slot own = {"",
                {row->columns ? 2 : 1, {extents[row->rows], extents[row->columns]}},
                row->need != IF_PRESENT,
                row->rows == VOCABULARY,
                &weight->weight};
    (void)snprintf(own.name, sizeof own.name, "%s%s.weight", prefix, name);
    KILN_TRY(self->visit(self, &own));
    if (!row->columns || own.is_by_token) return KILN_OK;
    own =
        (slot){"", KILN_SHAPE(extents[row->rows]),
               row->need == WITH_BIAS_IN_QWEN2 && c->family->has_qkv_bias, .tensor = &weight->bias};
    (void)snprintf(own.name, sizeof own.name, "%s%s.bias", prefix, name);
    return self->visit(self, &own);
}

static kiln_status visit_all(walk *self) {
    kiln_transformer *model = self->model;
    for (size_t i = 0; i < KILN_LENGTH(model_rows); i++)
        KILN_TRY(visit_row(self, &model_rows[i], "", model));
    for (int layer = 0; layer < model->config.layers; layer++) {
        char prefix[32];
        (void)snprintf(prefix, sizeof prefix,
                       self->files && self->files->is_gguf ? "blk.%d." : "model.layers.%d.", layer);
        for (size_t i = 0; i < KILN_LENGTH(layer_rows); i++)
            KILN_TRY(visit_row(self, &layer_rows[i], prefix, &model->layers[layer]));
    }
    return KILN_OK;
}

/* NULL for any other name. */
static const kiln_quantization *format_named(const char *name) {
    const kiln_quantization *format;
    for (size_t i = 0; (format = kiln_quantization_at(i)); i++)
        if (strcasecmp(format->name, name) == 0) break;
    return format;
}

/* How a tensor is held, in its file and on the device. */
typedef struct holding {
    const kiln_checkpoint *file;
    const kiln_checkpoint_entry *entry; /* NULL if the files lack it */
    const char *stored_type;
    const kiln_quantization *format; /* or NULL */
    kiln_dtype dtype;
    bool is_to_be_quantized;
} holding;

/* The embedding and the output lose most by rounding, so they keep eight bits. So do rows that the
 * wanted format's blocks do not divide. */
static const kiln_quantization *format_for(const slot *own, const char *wanted) {
    const kiln_quantization *choices[] = {format_named(wanted), format_named("q8_0")};
    for (size_t i = own->is_by_token; i < KILN_LENGTH(choices); i++)
        if (own->shape.dims[1] % choices[i]->block_size == 0) return choices[i];
    return NULL;
}

static holding holding_of(const walk *self, const slot *own) {
    holding held = {0};
    if (!(held.entry = kiln_find_weight(self->files, own->name, &held.file))) return held;
    const kiln_checkpoint_entry *first = kiln_checkpoint_entries(held.file, &(size_t){0});
    held.stored_type = kiln_checkpoint_type(held.file, (size_t)(held.entry - first));
    bool is_matrix = own->shape.rank == 2;
    held.dtype = is_matrix && held.entry->dtype != KILN_F64 ? held.entry->dtype : KILN_F32;
    held.format = is_matrix ? format_named(held.stored_type) : NULL;
    if (is_matrix && !held.format && self->format)
        held.is_to_be_quantized = (held.format = format_for(own, self->format)) != NULL;
    return held;
}

static kiln_status survey_slot(walk *self, const slot *own) {
    holding held = holding_of(self, own);
    const kiln_checkpoint_entry *entry = held.entry;
    if (!entry)
        return own->is_required ? kiln_fail(KILN_E_FORMAT, "the tensor %s is missing", own->name)
                                : KILN_OK;
    if (!kiln_shape_equal(&entry->shape, &own->shape))
        return kiln_fail(KILN_E_FORMAT, "the tensor %s is %s, but the model's sizes call for %s",
                         own->name, kiln_shape_text(&entry->shape).chars,
                         kiln_shape_text(&own->shape).chars);
    if (entry->dtype < KILN_F16 || entry->dtype > KILN_F64)
        return kiln_fail(KILN_E_TYPE,
                         "the tensor %s is of the type %s, which Kiln lacks for weights", own->name,
                         held.stored_type);
    if (!kiln_reserve((void *)&self->used, &self->used_capacity, self->used_count + 1,
                      sizeof(void *)))
        return KILN_E_NOMEM;
    self->used[self->used_count++] = entry;
    int64_t size = kiln_shape_size(&own->shape);
    uint64_t bytes = held.format
                         ? (uint64_t)(size / held.format->block_size * held.format->block_bytes)
                         : (uint64_t)size * kiln_dtype_size(held.dtype);
    self->survey.parameters += size;
    self->survey.bytes += bytes;
    if (bytes > self->survey.largest_bytes) self->survey.largest_bytes = bytes;
    if (own->tensor != &self->model->layers->up.weight) return KILN_OK;
    self->survey.is_quantized = held.format;
    self->survey.is_half = kiln_dtype_size(held.dtype) == 2;
    return KILN_OK;
}

/* A tensor left over means that the model is not the one that its sizes and family describe. Old
 * checkpoints hold their rotary frequencies, and some a tied output. */
static kiln_status check_all_used(const walk *self) {
    for (size_t i = 0, count; i < self->files->count; i++) {
        const kiln_checkpoint_entry *entry = kiln_checkpoint_entries(self->files->items[i], &count);
        for (; count--; entry++) {
            bool is_used = strstr(entry->name, ".rotary_emb.inv_freq") ||
                           strcmp(entry->name, "lm_head.weight") == 0;
            for (size_t k = 0; k < self->used_count && !is_used; k++)
                is_used = self->used[k] == entry;
            if (!is_used)
                return kiln_fail(KILN_E_FORMAT, "the tensor %.200s is no part of a %s of %d layers",
                                 entry->name, self->model->config.family->name,
                                 (int)self->model->config.layers);
        }
    }
    return KILN_OK;
}

kiln_status kiln_survey_weights(kiln_transformer *model, const kiln_weight_files *files,
                                const char *format, kiln_weight_survey *survey) {
    walk self = {model, files, survey_slot, format};
    kiln_status status = visit_all(&self);
    if (status == KILN_OK) status = check_all_used(&self);
    free((void *)self.used);
    *survey = self.survey;
    return status;
}

static kiln_tensor *load(const holding *held, kiln_device *device) {
    /* The host does the quantising, so the floats need not go to a GPU and back. */
    bool stays_on_host = held->is_to_be_quantized && kiln_is_gpu(device);
    kiln_tensor *stored = kiln_checkpoint_load(
        held->file, stays_on_host ? kiln_device_get("cpu") : device, held->entry->name);
    if (held->is_to_be_quantized) return kiln_to(kiln_quantize(stored, held->format->name), device);
    return held->format ? stored : kiln_astype(stored, held->dtype);
}

static kiln_status load_slot(walk *self, const slot *own) {
    holding held = holding_of(self, own);
    if (!held.entry) return KILN_OK;
    KILN_TRY(kiln_check_interrupt());
    kiln_scope scope = kiln_scope_open();
    *own->tensor = kiln_retain(load(&held, self->model->device));
    kiln_scope_close(scope);
    return kiln_realize(*own->tensor);
}

kiln_status kiln_load_weights(kiln_transformer *model, const kiln_weight_files *files,
                              const char *format) {
    return visit_all(&(walk){model, files, load_slot, format});
}

static kiln_status release_slot(walk *self, const slot *own) {
    (void)self;
    kiln_release(*own->tensor);
    *own->tensor = NULL;
    return KILN_OK;
}

void kiln_release_weights(kiln_transformer *model) {
    if (model->layers) visit_all(&(walk){model, NULL, release_slot});
}
