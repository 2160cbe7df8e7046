/* Language models and tokenisers. Token ids travel as the bytes of an int32 array. */
#include "extension.h"

#include <stdlib.h>

static void free_tokenizer(void *tokenizer) { kiln_tokenizer_free(tokenizer); }
static void free_llm(void *llm) { kiln_llm_free(llm); }
static void free_generation(void *generation) { kiln_generation_free(generation); }
static void leave_to_owner(void *handle) { (void)handle; }

typedef struct bytes {
    const void *data;
    size_t length, id_count;
} bytes;

static bool to_bytes(PyObject *object, bytes *value) {
    char *data;
    Py_ssize_t length;
    if (PyBytes_AsStringAndSize(object, &data, &length) < 0) return false;
    *value = (bytes){data, (size_t)length, (size_t)length / sizeof(int32_t)};
    return true;
}

/* Takes over the ids, which may be NULL. */
static PyObject *wrap_ids(int32_t *ids, size_t count) {
    PyObject *list = ids ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i < count; i++) kiln_py_append(&list, PyLong_FromLong(ids[i]));
    free(ids);
    return list;
}

/* From roles and contents in turn. */
static kiln_message *to_messages(kiln_py_call *call, const kiln_py_value *texts) {
    kiln_message *messages = kiln_py_scratch(call, texts->texts.count / 2 + 1, sizeof *messages);
    for (size_t i = 0; messages && i < texts->texts.count / 2; i++)
        messages[i] = (kiln_message){texts->texts.items[2 * i], texts->texts.items[2 * i + 1]};
    return messages;
}

/* From max_tokens, temperature, top_k, top_p and seed. */
static kiln_sampling to_sampling(const kiln_py_value *a) {
    return (kiln_sampling){a[0].integer, a[1].number, a[2].integer, a[3].number,
                           (uint64_t)a[4].integer};
}

KILN_PY_FUNCTION(tokenizer_encode) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    bytes text;
    int32_t *ids = NULL;
    size_t made = 0;
    if (kiln_py_begin(&call, "encode", "ZOb", arguments, count) && to_bytes(a[1].object, &text))
        KILN_PY_UNLOCKED(
            ids = kiln_tokenizer_encode(a[0].handle, text.data, text.length, a[2].flag, &made));
    return kiln_py_end(&call, wrap_ids(ids, made));
}

KILN_PY_FUNCTION(tokenizer_encode_chat) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_message *messages =
        kiln_py_begin(&call, "chat", "ZS", arguments, count) ? to_messages(&call, &a[1]) : NULL;
    int32_t *ids = NULL;
    size_t made = 0;
    if (messages)
        KILN_PY_UNLOCKED(
            ids = kiln_tokenizer_encode_chat(a[0].handle, messages, a[1].texts.count / 2, &made));
    return kiln_py_end(&call, wrap_ids(ids, made));
}

KILN_PY_FUNCTION(tokenizer_decode) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    bytes ids;
    char *text = NULL;
    size_t length = 0;
    if (kiln_py_begin(&call, "decode", "ZO", arguments, count) && to_bytes(a[1].object, &ids))
        text = kiln_tokenizer_decode(a[0].handle, ids.data, ids.id_count, &length);
    PyObject *result = text ? PyUnicode_FromStringAndSize(text, (Py_ssize_t)length) : NULL;
    free(text);
    return kiln_py_end(&call, result);
}

KILN_PY_FUNCTION(llm_logits) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    bytes ids;
    kiln_tensor *logits = NULL;
    if (kiln_py_begin(&call, "logits", "LO", arguments, count) && to_bytes(a[1].object, &ids))
        KILN_PY_UNLOCKED(logits = kiln_llm_logits(a[0].handle, ids.data, ids.id_count));
    return kiln_py_end(&call, kiln_py_wrap(logits));
}

KILN_PY_FUNCTION(llm_generate) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    bytes ids;
    kiln_generation *made = NULL;
    if (kiln_py_begin(&call, "generate", "LOififi", arguments, count) &&
        to_bytes(a[1].object, &ids)) {
        kiln_sampling sampling = to_sampling(&a[2]);
        made = kiln_llm_generate(a[0].handle, ids.data, ids.id_count, &sampling);
    }
    return kiln_py_end(&call, kiln_py_handle('N', made, free_generation));
}

KILN_PY_FUNCTION(llm_chat) {
    kiln_py_call call;
    const kiln_py_value *a = call.values;
    kiln_message *messages = kiln_py_begin(&call, "chat", "LSififi", arguments, count)
                                 ? to_messages(&call, &a[1])
                                 : NULL;
    kiln_generation *made = NULL;
    if (messages) {
        kiln_sampling sampling = to_sampling(&a[2]);
        KILN_PY_UNLOCKED(made =
                             kiln_llm_chat(a[0].handle, messages, a[1].texts.count / 2, &sampling));
    }
    return kiln_py_end(&call, kiln_py_handle('N', made, free_generation));
}

KILN_PY_FUNCTION(generation_next) {
    kiln_py_call call;
    kiln_token token;
    kiln_status status = KILN_E_ARGUMENT;
    if (kiln_py_begin(&call, "generate", "N", arguments, count))
        KILN_PY_UNLOCKED(status = kiln_generation_next(call.values[0].handle, &token));
    return kiln_py_end(&call, status ? NULL
                                     : Py_BuildValue("(is#i)", token.id, token.text,
                                                     (Py_ssize_t)token.length, token.stop));
}

KILN_PY_BIND(tokenizer_load, "c", kiln_tokenizer *, kiln_tokenizer_load(a[0].text),
             kiln_py_handle('Z', result, free_tokenizer))
KILN_PY_BIND(llm_load, "DciS", kiln_llm *,
             kiln_llm_load(a[0].device, a[1].text,
                           &(kiln_llm_options){a[2].integer,
                                               a[3].texts.count ? *a[3].texts.items : NULL}),
             kiln_py_handle('L', result, free_llm))
KILN_PY_BIND(llm_tokenizer, "L", const kiln_tokenizer *, kiln_llm_tokenizer(a[0].handle),
             kiln_py_handle('Z', (void *)result, leave_to_owner))
KILN_PY_BIND(llm_describe, "L", const kiln_llm_info *, kiln_llm_describe(a[0].handle),
             Py_BuildValue("(sLLLLKK)", result->architecture, (long long)result->parameters,
                           (long long)result->layers, (long long)result->vocabulary,
                           (long long)result->context, (unsigned long long)result->weight_bytes,
                           (unsigned long long)result->cache_bytes))
KILN_PY_BIND(generation_describe, "N", const kiln_generation_report *,
             kiln_generation_describe(a[0].handle),
             Py_BuildValue("(LLLddd)", (long long)result->prompt_tokens,
                           (long long)result->reused_tokens, (long long)result->generated_tokens,
                           result->compile_seconds, result->prefill_seconds,
                           result->decode_seconds))

PyMethodDef kiln_py_llm[] = {
    KILN_PY_ROW(tokenizer_load, NULL),
    KILN_PY_ROW(tokenizer_encode, NULL),
    KILN_PY_ROW(tokenizer_encode_chat, NULL),
    KILN_PY_ROW(tokenizer_decode, NULL),
    KILN_PY_ROW(llm_load, NULL),
    KILN_PY_ROW(llm_describe, NULL),
    KILN_PY_ROW(llm_tokenizer, NULL),
    KILN_PY_ROW(llm_logits, NULL),
    KILN_PY_ROW(llm_generate, NULL),
    KILN_PY_ROW(llm_chat, NULL),
    KILN_PY_ROW(generation_next, NULL),
    KILN_PY_ROW(generation_describe, NULL),
    {0},
};
