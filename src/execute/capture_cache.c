/* The cache of captures: a list with the most recently used entry first. */
#include <kiln/jit.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "execute/capture.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct input_type {
    kiln_device *device;
    kiln_dtype dtype;
    kiln_shape shape;
} input_type;

typedef struct entry {
    kiln_cached_capture cached; /* first, so that a pointer to it also points to the entry */
    atomic_size_t references;   /* the list's, and one for each caller that is using it */
    struct entry *next;
    void (*free_payload)(void *);
    uint64_t key;
    size_t input_count;
    input_type inputs[];
} entry;

struct kiln_capture_cache {
    size_t capacity;
    void (*free_payload)(void *);
    pthread_mutex_t lock; /* for the list */
    entry *first;
};

kiln_capture_cache *kiln_capture_cache_create(size_t capacity, void (*free_payload)(void *)) {
    kiln_capture_cache *cache = kiln_allocate(1, sizeof *cache);
    if (cache) *cache = (kiln_capture_cache){capacity, free_payload, PTHREAD_MUTEX_INITIALIZER};
    return cache;
}

void kiln_cached_capture_release(const kiln_cached_capture *cached) {
    entry *self = (entry *)cached;
    if (!self || --self->references) return;
    kiln_capture_free(self->cached.capture);
    if (self->free_payload) self->free_payload(self->cached.payload);
    free(self);
}

/* Called without the lock, since freeing a payload runs the caller's code. */
static void release_list(entry *each) {
    for (entry *next; each; each = next) {
        next = each->next;
        kiln_cached_capture_release(&each->cached);
    }
}

void kiln_capture_cache_free(kiln_capture_cache *cache) {
    if (!cache) return;
    release_list(cache->first);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

const kiln_cached_capture *kiln_capture_cache_find(kiln_capture_cache *cache, uint64_t key,
                                                   kiln_tensor *const *inputs, size_t count) {
    if (!cache) return NULL;
    pthread_mutex_lock(&cache->lock);
    entry **link = &cache->first, *found;
    while ((found = *link) &&
           !(found->key == key && kiln_capture_matches(found->cached.capture, inputs, count)))
        link = &found->next;
    if (found) {
        *link = found->next;
        found->next = cache->first;
        cache->first = found;
        found->references++;
    }
    pthread_mutex_unlock(&cache->lock);
    return found ? &found->cached : NULL;
}

static bool differ_only_in_sizes(const entry *a, const entry *b) {
    if (a->key != b->key || a->input_count != b->input_count) return false;
    bool differ = false;
    for (size_t i = 0; i < a->input_count; i++) {
        const input_type *x = &a->inputs[i], *y = &b->inputs[i];
        if (x->device != y->device || x->dtype != y->dtype || x->shape.rank != y->shape.rank)
            return false;
        differ |= !kiln_shape_equal(&x->shape, &y->shape);
    }
    return differ;
}

static kiln_status follow_other_sizes(kiln_capture_cache *cache, const entry *fresh) {
    pthread_mutex_lock(&cache->lock);
    entry *earlier = cache->first;
    while (earlier && !differ_only_in_sizes(earlier, fresh)) earlier = earlier->next;
    if (earlier) earlier->references++;
    pthread_mutex_unlock(&cache->lock);
    if (!earlier) return KILN_OK;
    kiln_status status = kiln_capture_follow(fresh->cached.capture, earlier->cached.capture);
    kiln_cached_capture_release(&earlier->cached);
    return status;
}

static void insert(kiln_capture_cache *cache, entry *fresh) {
    fresh->references++;
    pthread_mutex_lock(&cache->lock);
    fresh->next = cache->first;
    cache->first = fresh;
    entry **link = &cache->first;
    for (size_t kept = 0; *link && kept < cache->capacity; kept++) link = &(*link)->next;
    entry *evicted = *link;
    *link = NULL;
    pthread_mutex_unlock(&cache->lock);
    release_list(evicted);
}

const kiln_cached_capture *kiln_capture_cache_add(kiln_capture_cache *cache, uint64_t key,
                                                  kiln_capture *capture, kiln_tensor *const *inputs,
                                                  size_t input_count, kiln_tensor *const *outputs,
                                                  size_t output_count, void *payload) {
    if (!cache || !capture) return NULL;
    if (input_count && !inputs) {
        kiln_fail(KILN_E_ARGUMENT, "jit: the inputs are NULL");
        return NULL;
    }
    entry *fresh = kiln_allocate(1, sizeof *fresh + input_count * sizeof *fresh->inputs);
    if (!fresh) return NULL;
    *fresh =
        (entry){{capture, output_count, payload}, 1, NULL, cache->free_payload, key, input_count};
    for (size_t i = 0; i < input_count; i++)
        fresh->inputs[i] = (input_type){kiln_tensor_device(inputs[i]), kiln_tensor_dtype(inputs[i]),
                                        kiln_tensor_shape(inputs[i])};
    if (follow_other_sizes(cache, fresh) != KILN_OK ||
        kiln_capture_end(capture, outputs, output_count) != KILN_OK) {
        free(fresh);
        return NULL;
    }
    insert(cache, fresh);
    return &fresh->cached;
}

void kiln_capture_cache_remove(kiln_capture_cache *cache, uint64_t key) {
    if (!cache) return;
    entry *removed = NULL;
    pthread_mutex_lock(&cache->lock);
    for (entry **link = &cache->first, *each; (each = *link);) {
        if (each->key != key) {
            link = &each->next;
            continue;
        }
        *link = each->next;
        each->next = removed;
        removed = each;
    }
    pthread_mutex_unlock(&cache->lock);
    release_list(removed);
}

int kiln_capture_cache_visit(kiln_capture_cache *cache, int (*visit)(void *payload, void *context),
                             void *context) {
    if (!cache) return 0;
    int result = 0;
    pthread_mutex_lock(&cache->lock);
    for (const entry *each = cache->first; each && !result; each = each->next)
        result = visit(each->cached.payload, context);
    pthread_mutex_unlock(&cache->lock);
    return result;
}
