/* Capturing a function of tensors once, to replay its launches without scheduling. */
#ifndef KILN_JIT_H
#define KILN_JIT_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

typedef struct kiln_jit kiln_jit;

/* A kiln_jit keeps this many captures, and drops the least recently used. */
enum { KILN_JIT_MAX_CAPTURES = 256 };

/* Computes `outputs` from `inputs`, inside a scope that Kiln opens for it. While it is captured
 * the inputs have no values, so it cannot read a result that depends on them. */
typedef kiln_status (*kiln_jit_function)(void *context, kiln_tensor *const *inputs,
                                         size_t input_count, kiln_tensor **outputs);

KILN_API kiln_jit *kiln_jit_create(kiln_jit_function function, void *context, size_t output_count);
KILN_API void kiln_jit_free(kiln_jit *jit);

/* Captures the function if these shapes, types and devices are new to it, then replays it.
 * A replay reads the present values of the inputs and of every other tensor that the function
 * used, repeats its writes to them, draws new random numbers, and gives new output tensors. */
KILN_API kiln_status kiln_jit_call(kiln_jit *jit, kiln_tensor *const *inputs, size_t input_count,
                                   kiln_tensor **outputs);

/* The two halves of kiln_jit_call(), for callers whose outputs are not known in advance. */
typedef struct kiln_capture kiln_capture;

/* Starts capturing on this thread. `placeholders` receives the tensors to compute with, which the
 * capture owns until it ends. */
KILN_API kiln_capture *kiln_capture_begin(kiln_tensor *const *inputs, size_t count,
                                          kiln_tensor **placeholders);
/* Turns tensors that the function reached by itself into further inputs, after those that the
 * capture began with, so that a replay can be given others. Call it before the capture ends. */
KILN_API kiln_status kiln_capture_add_inputs(kiln_capture *capture, kiln_tensor *const *inputs,
                                             size_t count);
/* Makes the capture's kernels take their sizes as arguments where they can, so that captures for
 * other shapes can reuse them. Call it before the capture ends. */
KILN_API void kiln_capture_generalize(kiln_capture *capture);
/* The same, given an `earlier` capture of the function that has ended. Only the numbers in which
 * the two differ become arguments. */
KILN_API kiln_status kiln_capture_follow(kiln_capture *capture, kiln_capture *earlier);
/* Leaves its kernels to kiln_capture_compile(), or else to its first replay. Call it before the
 * capture ends. */
KILN_API void kiln_capture_defer(kiln_capture *capture);
/* Compiles the kernels of captures that have ended, side by side on all cores. */
KILN_API kiln_status kiln_capture_compile(kiln_capture *const *captures, size_t count);
/* Stops capturing, and compiles what makes `outputs`. Nothing has run yet. KILN_E_UNAVAILABLE if a
 * kernel stores to an input whose shared memory overlaps another input's: call the function itself
 * then, as kiln_jit does. */
KILN_API kiln_status kiln_capture_end(kiln_capture *capture, kiln_tensor *const *outputs,
                                      size_t count);
/* Whether `inputs` have the captured shapes, types and devices, and alias one another as the
 * captured ones did; and whether the default precision is the same. */
KILN_API bool kiln_capture_matches(const kiln_capture *capture, kiln_tensor *const *inputs,
                                   size_t count);
KILN_API kiln_status kiln_capture_replay(kiln_capture *capture, kiln_tensor *const *inputs,
                                         size_t count, kiln_tensor **outputs);
/* A capture that runs the same kernels, and reads `others[i]` where this one reached `weights[i]`
 * by itself. So the layers of a network can be captured once. Each pair must agree in shape, type
 * and device, and the function must not write to them. Free the two captures in any order. */
KILN_API kiln_capture *kiln_capture_with_weights(kiln_capture *capture, kiln_tensor *const *weights,
                                                 kiln_tensor *const *others, size_t count);
/* Also abandons a capture that has not ended. */
KILN_API void kiln_capture_free(kiln_capture *capture);
/* Whether this thread is capturing. */
KILN_API bool kiln_capturing(void);

/* A cache of captures, which any threads may share. An entry is found by its inputs' shapes, types
 * and devices, and by a key that stands for whatever else the caller's function depends on. */
typedef struct kiln_capture_cache kiln_capture_cache;

/* An entry. It stays valid until it is released, even if the cache drops it meanwhile. */
typedef struct kiln_cached_capture {
    kiln_capture *capture;
    size_t output_count;
    void *payload;
} kiln_cached_capture;

/* Beyond `capacity` entries, the least recently used is dropped. `free_payload` may be NULL. */
KILN_API kiln_capture_cache *kiln_capture_cache_create(size_t capacity,
                                                       void (*free_payload)(void *payload));
KILN_API void kiln_capture_cache_free(kiln_capture_cache *cache);
/* The entry with this key that matches `inputs`, for the caller to release; or NULL, with no
 * error. */
KILN_API const kiln_cached_capture *kiln_capture_cache_find(kiln_capture_cache *cache, uint64_t key,
                                                            kiln_tensor *const *inputs,
                                                            size_t count);
/* Ends `capture`, as kiln_capture_end() does, and gives its new entry for the caller to release.
 * If the cache holds an entry with this key whose inputs differ only in sizes, the capture is
 * generalized first.
 * Ownership: takes over `capture` and `payload` on success, and neither on failure. */
KILN_API const kiln_cached_capture *
kiln_capture_cache_add(kiln_capture_cache *cache, uint64_t key, kiln_capture *capture,
                       kiln_tensor *const *inputs, size_t input_count, kiln_tensor *const *outputs,
                       size_t output_count, void *payload);
/* Drops every entry with this key. */
KILN_API void kiln_capture_cache_remove(kiln_capture_cache *cache, uint64_t key);
/* Calls `visit` on each payload, the most recently used first, until one call returns nonzero, and
 * returns that value. `visit` must not use the cache. */
KILN_API int kiln_capture_cache_visit(kiln_capture_cache *cache,
                                      int (*visit)(void *payload, void *context), void *context);
/* Accepts NULL. */
KILN_API void kiln_cached_capture_release(const kiln_cached_capture *cached);

KILN_END_DECLARATIONS

#endif
