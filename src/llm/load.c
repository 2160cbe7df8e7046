/* Loading a model: its files are checked, and its memory is counted, before any weight is read. */
#include "llm/session.h"

#include "llm/folder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

enum { USUAL_CONTEXT = 16384, SHORT_CONTEXT = 512 };

/* On a CPU, only quantised weights make the cache a large part of what a token reads. */
static kiln_dtype cache_type(const kiln_transformer *model, const kiln_weight_survey *weights) {
    bool is_gpu = kiln_is_gpu(model->device);
    return weights->is_quantized || (is_gpu && weights->is_half) ? KILN_F16 : KILN_F32;
}

static void set_context(kiln_llm *llm, int64_t context, kiln_dtype dtype) {
    enum { WHOLE_TILES = 16 };
    const kiln_llm_config *config = &llm->model.config;
    llm->info.context = context;
    llm->model.capacity = kiln_round_up(context + kiln_choose_chunks(llm, context), WHOLE_TILES);
    llm->info.cache_bytes = (uint64_t)(2 * config->layers * config->kv_heads * config->head_width) *
                            (uint64_t)llm->model.capacity * kiln_dtype_size(dtype);
}

/* A default context shrinks until a tenth of the memory is left for activations and for others. */
static kiln_status fit_context(kiln_llm *llm, int64_t wanted, const kiln_weight_survey *survey) {
    kiln_device *device = llm->model.device;
    kiln_dtype dtype = cache_type(&llm->model, survey);
    uint64_t memory = kiln_device_memory(device),
             most = kiln_device_limits(device)->max_buffer_bytes;
    int64_t context =
        wanted ? wanted : kiln_least(llm->model.config.trained_context, USUAL_CONTEXT);
    set_context(llm, context, dtype);
    while (!wanted && context > SHORT_CONTEXT &&
           survey->bytes + llm->info.cache_bytes > memory - memory / 10)
        set_context(llm, context /= 2, dtype);
    if (survey->bytes + llm->info.cache_bytes > memory)
        return kiln_fail(KILN_E_NOMEM,
                         "the model is too large for %s, which has %.3g GB: its weights take %.3g "
                         "GB, and its cache %.3g GB for a context of %" PRId64,
                         kiln_device_name(device), (double)memory / 1e9,
                         (double)survey->bytes / 1e9, (double)llm->info.cache_bytes / 1e9, context);
    uint64_t largest = llm->info.cache_bytes / (uint64_t)(2 * llm->model.config.layers);
    if (largest < survey->largest_bytes) largest = survey->largest_bytes;
    if (largest <= most) return KILN_OK;
    return kiln_fail(KILN_E_NOMEM,
                     "the model is too large for %s: one tensor takes %" PRIu64
                     " bytes, and the limit is %" PRIu64,
                     kiln_device_name(device), largest, most);
}

static kiln_status keep(kiln_tensor **place, kiln_tensor *tensor) {
    *place = kiln_retain(tensor);
    return kiln_realize(tensor);
}

static kiln_status make_frequencies(kiln_transformer *model) {
    float frequencies[KILN_WIDEST_HEAD / 2], slowdowns[KILN_WIDEST_HEAD / 2];
    int64_t pairs = model->config.head_width / 2;
    size_t bytes = (size_t)pairs * sizeof(float);
    kiln_rope_frequencies(&model->config, frequencies);
    if (model->slowdowns.weight) KILN_TRY(kiln_read(model->slowdowns.weight, slowdowns, bytes));
    for (int i = 0; i < pairs && model->slowdowns.weight; i++) frequencies[i] /= slowdowns[i];
    return keep(&model->frequencies,
                kiln_from_data(model->device, KILN_F32, KILN_SHAPE(pairs), frequencies, bytes));
}

static kiln_status make_state(kiln_llm *llm, kiln_dtype dtype) {
    kiln_transformer *model = &llm->model;
    kiln_device *device = model->device;
    kiln_shape cache =
        KILN_SHAPE(model->config.kv_heads, model->capacity, model->config.head_width);
    for (kiln_layer *layer = model->layers; layer < model->layers + model->config.layers; layer++) {
        KILN_TRY(keep(&layer->keys, kiln_unwritten(device, dtype, cache)));
        KILN_TRY(keep(&layer->values, kiln_unwritten(device, dtype, cache)));
    }
    KILN_TRY(
        keep(&llm->embedded, kiln_unwritten(device, KILN_F32, KILN_SHAPE(2, model->config.width))));
    KILN_TRY(keep(&llm->counter, kiln_unwritten(device, KILN_I32, KILN_SHAPE(2))));
    KILN_TRY(
        keep(&llm->recent, kiln_unwritten(device, KILN_I32, KILN_SHAPE(KILN_MOST_QUEUED_TOKENS))));
    kiln_sampler greedy = kiln_sampler_for(device, &(kiln_sampling){0}, model->config.vocabulary);
    KILN_TRY(keep(&llm->sampler.numbers, greedy.numbers));
    KILN_TRY(keep(&llm->sampler.seed, greedy.seed));
    return make_frequencies(model);
}

static kiln_status open_files(kiln_llm *llm, const char *path, kiln_weight_files *files) {
    kiln_llm_config *config = &llm->model.config;
    KILN_TRY((kiln_is_folder(path) ? kiln_open_folder : kiln_open_gguf)(path, config, files));
    KILN_TRY(files->is_gguf ? kiln_tokenizer_from_gguf(*files->items, &llm->tokenizer)
                            : kiln_tokenizer_from_folder(path, &llm->tokenizer));
    kiln_tokenizer *tokenizer = llm->tokenizer;
    if (tokenizer) tokenizer->id_count = (int32_t)kiln_most(tokenizer->count, config->vocabulary);
    return KILN_OK;
}

static kiln_status load(kiln_llm *llm, const char *path, const kiln_llm_options *options,
                        kiln_weight_files *files) {
    kiln_transformer *model = &llm->model;
    KILN_TRY(open_files(llm, path, files));
    model->layers = kiln_allocate((size_t)model->config.layers, sizeof *model->layers);
    if (!model->layers) return KILN_E_NOMEM;
    kiln_weight_survey survey;
    KILN_TRY(kiln_survey_weights(model, files, options->quantize, &survey));
    llm->info = (kiln_llm_info){model->config.family->name, survey.parameters, model->config.layers,
                                model->config.vocabulary, .weight_bytes = survey.bytes};
    KILN_TRY(fit_context(llm, options->context, &survey));
    KILN_TRY(kiln_load_weights(model, files, options->quantize));
    return make_state(llm, cache_type(model, &survey));
}

static kiln_status check_arguments(kiln_device *device, const char *path,
                                   const kiln_llm_options *options) {
    if (!device) return kiln_earlier_failure();
    if (!path) return kiln_fail(KILN_E_ARGUMENT, "load_llm: the path is NULL");
    if (kiln_capturing()) return kiln_fail(KILN_E_ARGUMENT, "load_llm: not inside a jit function");
    if (!kiln_device_memory(device))
        return kiln_fail(KILN_E_ARGUMENT, "load_llm: a model runs on one device, not on a mesh");
    const char *format = options->quantize;
    if (format && strcasecmp(format, "q8_0") != 0 && strcasecmp(format, "q4_0") != 0 &&
        strcasecmp(format, "q4_k") != 0)
        return kiln_fail(KILN_E_ARGUMENT,
                         "load_llm: quantize must be q8_0, q4_0 or q4_k, not '%.100s'", format);
    if (options->context >= 0 && options->context <= KILN_LONGEST_CONTEXT) return KILN_OK;
    return kiln_fail(options->context < 0 ? KILN_E_ARGUMENT : KILN_E_LIMIT,
                     "load_llm: the context must be from 1 to %d tokens, not %" PRId64,
                     KILN_LONGEST_CONTEXT, options->context);
}

kiln_llm *kiln_llm_load(kiln_device *device, const char *path, const kiln_llm_options *options) {
    const kiln_llm_options given = options ? *options : (kiln_llm_options){0};
    if (check_arguments(device, path, &given) != KILN_OK) return NULL;
    kiln_llm *llm = kiln_allocate(1, sizeof *llm);
    if (!llm) return NULL;
    llm->model.device = device;
    pthread_mutex_init(&llm->lock, NULL);
    kiln_weight_files files = {0};
    kiln_scope scope = kiln_scope_open();
    kiln_status status = load(llm, path, &given, &files);
    int reason = errno;
    kiln_scope_close(scope);
    kiln_close_weight_files(&files);
    if (status == KILN_OK) return llm;
    kiln_blame_once(path);
    kiln_llm_free(llm);
    errno = reason;
    return NULL;
}

void kiln_llm_free(kiln_llm *llm) {
    if (!llm) return;
    kiln_transformer *model = &llm->model;
    for (int kind = 0; kind < KILN_CAPTURE_KINDS; kind++)
        for (int i = 0; i < KILN_MOST_VARIANTS; i++) kiln_capture_free(llm->captures[kind][i]);
    kiln_release_weights(model);
    for (int i = 0; model->layers && i < model->config.layers; i++) {
        kiln_release(model->layers[i].keys);
        kiln_release(model->layers[i].values);
    }
    kiln_tensor *state[] = {model->frequencies,   llm->counter,      llm->recent,
                            llm->sampler.numbers, llm->sampler.seed, llm->prompt_state,
                            llm->embedded};
    for (size_t i = 0; i < KILN_LENGTH(state); i++) kiln_release(state[i]);
    kiln_tokenizer_free(llm->tokenizer);
    pthread_mutex_destroy(&llm->lock);
    free(model->layers);
    free(llm->cached.items);
    free(llm);
}

const kiln_llm_info *kiln_llm_describe(const kiln_llm *llm) { return llm ? &llm->info : NULL; }

const kiln_tokenizer *kiln_llm_tokenizer(const kiln_llm *llm) {
    if (llm && !llm->tokenizer)
        kiln_fail(KILN_E_UNAVAILABLE, "the model's files hold no tokeniser, so it takes only ids");
    return llm ? llm->tokenizer : NULL;
}
