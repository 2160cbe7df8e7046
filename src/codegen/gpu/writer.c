/* Scopes of generated source, and the memo of the values defined in them. */
#include "codegen/gpu/dialect.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct gpu_known {
    kiln_hash key;
    gpu_sum value;
    int nesting;
    int older; /* one more than the position of the next in its bucket */
} gpu_known;

typedef struct gpu_thread_base {
    int strides[KILN_GPU_THREAD_BITS];
    const char *name;
} gpu_thread_base;

void kiln_gpu_free_writer(gpu_writer *w) {
    kiln_printer_free(&w->body);
    kiln_printer_free(&w->head);
    kiln_text_free(&w->definitions);
    free(w->known);
    free(w->bases);
    memset(w, 0, sizeof *w);
}

void *kiln_gpu_allocate(gpu_lowering *g, size_t count, size_t size) {
    void *memory = kiln_arena_zeroed(&g->arena, count, size);
    if (!memory) g->status = KILN_E_NOMEM;
    return memory;
}

static size_t bucket_of(const gpu_writer *w, kiln_hash key) {
    return key.low % KILN_LENGTH(w->buckets);
}

void kiln_gpu_open(gpu_lowering *g, const char *head) {
    kiln_print_open(&g->w.body, "%s", head);
    g->w.nesting++;
}

void kiln_gpu_close(gpu_lowering *g) {
    gpu_writer *w = &g->w;
    kiln_print_close(&w->body);
    for (; w->known_count && w->known[w->known_count - 1].nesting == w->nesting; w->known_count--) {
        const gpu_known *last = &w->known[w->known_count - 1];
        w->buckets[bucket_of(w, last->key)] = last->older;
    }
    w->nesting--;
}

bool kiln_gpu_recall(const gpu_lowering *g, kiln_hash key, gpu_sum *value) {
    const gpu_writer *w = &g->w;
    for (int at = w->buckets[bucket_of(w, key)]; at; at = w->known[at - 1].older) {
        *value = w->known[at - 1].value;
        if (kiln_hash_equal(w->known[at - 1].key, key)) return true;
    }
    *value = (gpu_sum){"0"};
    return g->status != KILN_OK;
}

gpu_sum kiln_gpu_remember(gpu_lowering *g, kiln_hash key, gpu_sum value) {
    enum { MOST_VALUES = 1 << 20 };
    gpu_writer *w = &g->w;
    if (w->known_count == MOST_VALUES && g->status == KILN_OK)
        g->status = kiln_fail(
            KILN_E_LIMIT, "kernel %s needs more than %d values in each thread: use smaller tiles",
            g->ir->name, MOST_VALUES);
    if (!KILN_RESERVE(w->known, w->known_capacity, w->known_count + 1)) g->status = KILN_E_NOMEM;
    if (g->status != KILN_OK) return value;
    int *bucket = &w->buckets[bucket_of(w, key)];
    w->known[w->known_count++] = (gpu_known){key, value, w->nesting, *bucket};
    *bucket = (int)w->known_count;
    return value;
}

const char *kiln_gpu_snapshot(gpu_lowering *g, const char *type, const char *expression) {
    const char *name = GPU_TEXT(g, "v%d", g->w.name_count++);
    bool is_float = strcmp(type, "f32") == 0 || strcmp(type, "f64") == 0;
    const char *pattern = is_float ? g->dialect->float_declaration : g->dialect->declaration;
    GPU_LINE(g, "%s",
             kiln_format_pattern(&g->w.body, pattern, (const char *[]){type, name, expression}));
    return name;
}

const char *kiln_gpu_let(gpu_lowering *g, const char *type, const char *format, ...) {
    char expression[1024]; /* operands are names and literals, which are short */
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(expression, sizeof expression, format, arguments);
    va_end(arguments);
    if (length >= (int)sizeof expression)
        g->status = kiln_fail(KILN_E_INTERNAL, "kernel %s: an expression is too long", g->ir->name);
    kiln_hash key = {0};
    kiln_hash_string(&key, type);
    kiln_hash_string(&key, expression);
    gpu_sum value;
    if (kiln_gpu_recall(g, key, &value)) return value.text;
    return kiln_gpu_remember(g, key, (gpu_sum){kiln_gpu_snapshot(g, type, expression)}).text;
}

static const char *thread_base_text(gpu_lowering *g, const int *strides) {
    const char *text = NULL;
    for (int first = 0, end; first < KILN_GPU_THREAD_BITS; first = end) {
        for (end = first + 1; end < KILN_GPU_THREAD_BITS; end++)
            if (strides[end] != 2 * strides[end - 1]) break;
        if (!strides[first]) continue;
        text = GPU_TEXT(g, "%s%s(thread >> %d & %d) * %d", text ? text : "", text ? " + " : "",
                        first, (1 << (end - first)) - 1, strides[first]);
    }
    return text;
}

const char *kiln_gpu_thread_base(gpu_lowering *g, const kiln_dim_layout *dim) {
    gpu_writer *w = &g->w;
    if (!kiln_dim_thread_span(dim)) return NULL;
    for (size_t i = 0; i < w->base_count; i++)
        if (memcmp(w->bases[i].strides, dim->strides, sizeof dim->strides) == 0)
            return w->bases[i].name;
    if (!KILN_RESERVE(w->bases, w->base_capacity, w->base_count + 1)) {
        g->status = KILN_E_NOMEM;
        return NULL;
    }
    gpu_thread_base *base = &w->bases[w->base_count++];
    memcpy(base->strides, dim->strides, sizeof base->strides);
    base->name = GPU_TEXT(g, "lane%zu", w->base_count);
    kiln_print_line(&w->head, "const i32 %s = %s;", base->name, thread_base_text(g, base->strides));
    return base->name;
}

const char *kiln_gpu_and(gpu_lowering *g, const char *a, const char *b) {
    if (!a || strcmp(a, "true") == 0) return b;
    if (!b || strcmp(b, "true") == 0) return a;
    return kiln_gpu_let(g, "bool", "%s && %s", a, b);
}

const char *kiln_gpu_total(gpu_lowering *g, gpu_sum sum) {
    if (sum.text && !sum.offset) return sum.text;
    bool is_wide = sum.offset != (int32_t)sum.offset;
    return GPU_TEXT(g, "(%s + %" PRId64 "%s)", sum.text ? sum.text : "0", sum.offset,
                    is_wide ? "l" : "");
}

void kiln_gpu_line_if(gpu_lowering *g, const char *condition, const char *statement) {
    if (condition)
        GPU_LINE(g, "if (%s) %s", condition, statement);
    else
        GPU_LINE(g, "%s", statement);
}

void kiln_gpu_barrier(gpu_lowering *g) {
    if (g->w.has_used_buffers) GPU_LINE(g, "kiln_order_buffers();");
    if (g->producer)
        GPU_LINE(g, "kiln_barrier_among(1, %d);", g->threads);
    else
        GPU_LINE(g, "kiln_barrier();");
    g->w.has_read = g->w.has_written = g->w.has_used_buffers = false;
    g->w.barrier_count++;
}
