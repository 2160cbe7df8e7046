/* The cache of captures, and inputs that are added after the function has run. */
#include "execute/capture.h"
#include "support/check.h"

#include "runtime/executable.h"

static kiln_tensor *filled(int64_t size, double value) {
    return kiln_full(kiln_device_get("interp"), KILN_F32, KILN_SHAPE(size), value);
}

static float total(kiln_tensor *x) {
    float value;
    KILN_CHECK_OK(kiln_read(kiln_sum(x, KILN_ALL_AXES, false), &value, sizeof value));
    return value;
}

static void count_free(void *payload) { ++*(int *)payload; }

/* Captures x * key. */
static const kiln_cached_capture *add(kiln_capture_cache *cache, int key, kiln_tensor *x,
                                      int *frees) {
    kiln_tensor *placeholder;
    kiln_capture *capture = kiln_capture_begin(&x, 1, &placeholder);
    kiln_tensor *y = kiln_mul(placeholder, kiln_scalar_int(key));
    const kiln_cached_capture *cached =
        kiln_capture_cache_add(cache, (uint64_t)key, capture, &x, 1, &y, 1, frees);
    KILN_CHECK(cached);
    return cached;
}

static bool holds(kiln_capture_cache *cache, int key, kiln_tensor *x) {
    const kiln_cached_capture *cached = kiln_capture_cache_find(cache, (uint64_t)key, &x, 1);
    kiln_cached_capture_release(cached);
    return cached;
}

KILN_TEST(the_least_recently_used_entry_is_dropped) {
    int frees[4] = {0};
    kiln_capture_cache *cache = kiln_capture_cache_create(2, count_free);
    kiln_tensor *x = filled(3, 1);
    for (int key = 1; key <= 3; key++) {
        kiln_cached_capture_release(add(cache, key, x, &frees[key]));
        KILN_CHECK(holds(cache, 1, x));
    }
    KILN_CHECK(!holds(cache, 2, x) && holds(cache, 3, x) && !holds(cache, 3, filled(4, 1)));
    KILN_CHECK(frees[1] == 0 && frees[2] == 1 && frees[3] == 0);
    kiln_capture_cache_free(cache);
    KILN_CHECK(frees[1] == 1 && frees[2] == 1 && frees[3] == 1);
}

KILN_TEST(an_entry_in_use_outlives_its_removal) {
    int frees = 0;
    kiln_capture_cache *cache = kiln_capture_cache_create(2, count_free);
    kiln_tensor *x = filled(3, 2), *y;
    const kiln_cached_capture *cached = add(cache, 5, x, &frees);
    kiln_capture_cache_remove(cache, 5);
    KILN_CHECK(!holds(cache, 5, x) && frees == 0);
    KILN_CHECK_OK(kiln_capture_replay(cached->capture, &x, 1, &y));
    KILN_CHECK_EQ(total(y), 30);
    kiln_cached_capture_release(cached);
    KILN_CHECK_EQ(frees, 1);
    kiln_capture_cache_free(cache);
}

static bool is_generalized(kiln_capture_cache *cache, int key, kiln_tensor *x) {
    const kiln_cached_capture *cached = add(cache, key, x, NULL);
    bool is_general = cached->capture->is_general;
    kiln_cached_capture_release(cached);
    return is_general;
}

KILN_TEST(captures_are_generalized_from_the_second_size_on) {
    kiln_capture_cache *cache = kiln_capture_cache_create(8, NULL);
    KILN_CHECK(!is_generalized(cache, 1, filled(3, 0)));
    KILN_CHECK(!is_generalized(cache, 2, filled(4, 0)));
    KILN_CHECK(!is_generalized(cache, 1, kiln_astype(filled(4, 0), KILN_F64)));
    KILN_CHECK(!is_generalized(cache, 1, kiln_reshape(filled(4, 0), KILN_SHAPE(2, 2))));
    KILN_CHECK(is_generalized(cache, 1, filled(4, 0)));
    KILN_CHECK(is_generalized(cache, 1, filled(5, 0)));
    kiln_capture_cache_free(cache);
}

KILN_TEST(an_added_input_can_be_replaced_in_a_replay) {
    kiln_tensor *x = filled(2, 1), *w = filled(2, 10), *placeholder;
    kiln_capture *capture = kiln_capture_begin(&x, 1, &placeholder);
    kiln_tensor *y[] = {kiln_add(placeholder, w), w};
    KILN_CHECK_OK(kiln_capture_add_inputs(capture, &w, 1));
    KILN_CHECK_OK(kiln_capture_end(capture, y, 2));
    KILN_CHECK_OK(kiln_capture_replay(capture, (kiln_tensor *[]){x, filled(2, 20)}, 2, y));
    KILN_CHECK_EQ(total(y[0]), 42);
    KILN_CHECK_EQ(total(y[1]), 40);
    KILN_CHECK_EQ(kiln_capture_add_inputs(capture, &w, 1), KILN_E_ARGUMENT);
    kiln_capture_free(capture);
}

static kiln_capture *deferred_scaling(kiln_tensor *x, double factor) {
    kiln_tensor *given;
    kiln_capture *capture = kiln_capture_begin(&x, 1, &given);
    kiln_capture_defer(capture);
    kiln_tensor *scaled = kiln_mul(given, kiln_scalar(factor));
    KILN_CHECK_OK(kiln_capture_end(capture, &scaled, 1));
    return capture;
}

KILN_DEVICE_TEST(a_deferred_capture_is_compiled_when_asked_or_replayed, device) {
    kiln_tensor *x = kiln_from_data(device, KILN_F32, KILN_SHAPE(1), (float[]){2}, 4), *y;
    size_t loads = kiln_executables.loads;
    kiln_capture *captures[] = {deferred_scaling(x, 3), deferred_scaling(x, 5),
                                deferred_scaling(x, 7)};
    KILN_CHECK_EQ(kiln_executables.loads, loads);
    KILN_CHECK_OK(kiln_capture_compile(captures, 2));
    KILN_CHECK_EQ(kiln_executables.loads, loads + 2);
    for (int i = 0; i < 3; i++) {
        float value;
        KILN_CHECK_OK(kiln_capture_replay(captures[i], &x, 1, &y));
        KILN_CHECK_OK(kiln_read(y, &value, sizeof value));
        KILN_CHECK_NEAR(value, 6 + 4 * i, 0);
        kiln_capture_free(captures[i]);
    }
}
