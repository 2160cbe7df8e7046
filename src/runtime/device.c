/* Finding and opening devices. */
#include "runtime/device.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/machine.h"
#include "base/memory.h"
#include "drivers/cpu/cpu.h"
#include "runtime/compile.h"
#include "runtime/pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char interpreter_description[] = "the reference interpreter, with bounds checks";

static kiln_status count_interpreters(int *devices) { return kiln_driver_cpu.count(devices); }

static kiln_status open_interpreter(int index, kiln_queue **queue, kiln_target *target,
                                    kiln_short_text *description) {
    (void)index;
    *queue = NULL;
    memcpy(description->chars, interpreter_description, sizeof interpreter_description);
    return kiln_target_named("interp", target);
}

/* They only manage memory: the interpreter runs kernels without calling a driver. */
#define INTERPRETER(device_name)                                                                   \
    {                                                                                              \
        .name = (device_name), .host_memory = true, .copies_rows = true,                           \
        .count = count_interpreters, .open = open_interpreter, .allocate = kiln_cpu_allocate,      \
        .free = kiln_cpu_free, .copy = kiln_cpu_copy, .wait = kiln_cpu_wait                        \
    }
static const kiln_driver interpreter = INTERPRETER("interp"), direct = INTERPRETER("direct");

static const kiln_driver *const drivers[] = {&kiln_driver_cuda,   &kiln_driver_opencl,
                                             &kiln_driver_vulkan, &kiln_driver_cpu,
                                             &interpreter,        &direct};

/* Fastest first. A GPU that shares the host's memory is seldom faster than the CPU, and may lack
 * types. */
static const struct {
    const kiln_driver *driver;
    bool is_discrete;
} ranking[] = {{&kiln_driver_cuda, true},
               {&kiln_driver_opencl, true},
               {&kiln_driver_vulkan, true},
               {&kiln_driver_cpu},
               {&kiln_driver_opencl},
               {&kiln_driver_vulkan},
               {&interpreter}};

static kiln_device *_Atomic first_open;

static kiln_limits limits_of(const kiln_target *target) {
    if (!kiln_target_is_gpu(target))
        return (kiln_limits){.max_buffers = KILN_MAX_PARAMS,
                             .max_buffer_bytes = PTRDIFF_MAX,
                             .features = KILN_FEATURE_FLOAT64 | KILN_FEATURE_INT64 |
                                         KILN_FEATURE_INT64_ATOMICS | KILN_FEATURE_SUBNORMALS |
                                         (target->has_amx ? KILN_FEATURE_MATRICES : 0)};
    kiln_limits limits = {.max_threads = target->max_threads,
                          .subgroup_size =
                              target->language == KILN_LANGUAGE_OPENCL ? 0 : target->warp_size,
                          .shared_bytes = target->shared_bytes,
                          .push_constant_bytes = (size_t)target->push_constant_bytes,
                          .max_buffers = target->max_buffers,
                          .max_buffer_bytes = target->max_buffer_bytes,
                          .features = target->features};
    memcpy(limits.max_local_size, target->max_local_size, sizeof limits.max_local_size);
    memcpy(limits.max_groups, target->max_groups, sizeof limits.max_groups);
    return limits;
}

static kiln_status start(kiln_device *device) {
    const kiln_driver *driver = device->driver;
    device->name = device->own_name;
    (void)snprintf(device->own_name, sizeof device->own_name, device->index ? "%s:%d" : "%s",
                   driver->name, device->index);
    int count;
    KILN_TRY(driver->count(&count));
    if (device->index >= count)
        return kiln_fail(KILN_E_UNAVAILABLE, "there is no device %s: this machine has %d of %s",
                         device->name, count, driver->name);
    KILN_TRY(driver->open(device->index, &device->queue, &device->target, &device->description));
    device->limits = limits_of(&device->target);
    return kiln_probe_fragments(device);
}

static kiln_device *find_open(const kiln_driver *driver, int index) {
    kiln_device *device = first_open;
    while (device && (device->driver != driver || device->index != index)) device = device->next;
    return device;
}

void kiln_device_link(kiln_device *_Atomic *list, kiln_device *device) {
    for (kiln_device *taken = NULL; !atomic_compare_exchange_strong(list, &taken, device);
         taken = NULL)
        list = &taken->next;
}

/* Opening runs vendor code, so it holds no lock. Of two threads that race, both get the device
 * that joined the list first. */
static kiln_device *get(const kiln_driver *driver, int index) {
    kiln_device *device = find_open(driver, index);
    if (device) return device;
    device = kiln_allocate(1, sizeof *device);
    if (!device) return NULL;
    device->driver = driver;
    device->index = index;
    device->is_direct = driver == &direct;
    device->pool = kiln_pool_create(device);
    if (!device->pool || start(device) != KILN_OK) {
        free(device->pool);
        free(device);
        return NULL;
    }
    kiln_device_link(&first_open, device);
    return find_open(driver, index);
}

static bool parse_index(const char *suffix, int *index) {
    enum { MAX_DIGITS = 9 };
    *index = 0;
    if (!*suffix) return true;
    size_t digits = strspn(suffix + 1, "0123456789");
    if (digits == 0 || digits > MAX_DIGITS || suffix[1 + digits]) return false;
    *index = (int)strtol(suffix + 1, NULL, 10);
    return true;
}

kiln_device *kiln_device_open(const char *name) {
    size_t length = strcspn(name, ":");
    for (size_t i = 0; i < KILN_LENGTH(drivers); i++) {
        int index;
        if (strlen(drivers[i]->name) == length && memcmp(drivers[i]->name, name, length) == 0 &&
            parse_index(name + length, &index))
            return get(drivers[i], index);
    }
    kiln_fail(
        KILN_E_UNAVAILABLE,
        "unknown device '%.100s': expected cpu, cuda, opencl, vulkan or interp, with an optional "
        "index as in cuda:1",
        name);
    return NULL;
}

/* A cheap test, since starting OpenCL or Vulkan takes far longer than a small job on the CPU. */
static bool machine_has_gpu(void) {
    return access("/dev/dri", F_OK) == 0 || access("/dev/nvidiactl", F_OK) == 0 ||
           access("/dev/dxg", F_OK) == 0;
}

typedef struct device_search {
    int position;       /* of the wanted device among those that work, or -1 */
    kiln_device *found; /* NULL if there are not so many */
    int seen;           /* that work, so far */
} device_search;

/* A GPU that is absent or unusable is passed over. A bad setting is reported, and so is any failure
 * of the CPU. */
static bool ends_search(const kiln_driver *driver, kiln_status status) {
    return status == KILN_E_ARGUMENT || (status != KILN_OK && driver->host_memory);
}

static kiln_status search_driver(const kiln_driver *driver, bool is_discrete,
                                 device_search *search) {
    bool may_be_discrete = driver == &kiln_driver_cuda || machine_has_gpu();
    if (is_discrete && !may_be_discrete) return KILN_OK;
    int count = 1;
    if (!driver->host_memory) KILN_TRY(driver->count(&count));
    for (int index = 0; index < count && !search->found; index++) {
        kiln_device *device = get(driver, index);
        if (!device && ends_search(driver, kiln_earlier_failure())) return kiln_earlier_failure();
        if (!device || (device->target.is_discrete && may_be_discrete) != is_discrete) continue;
        if (search->seen++ == search->position) search->found = device;
    }
    return KILN_OK;
}

static kiln_status search_all(device_search *search) {
    kiln_saved_error earlier;
    kiln_error_save(&earlier);
    for (size_t i = 0; i < KILN_LENGTH(ranking) && !search->found; i++) {
        kiln_status status = search_driver(ranking[i].driver, ranking[i].is_discrete, search);
        if (ends_search(ranking[i].driver, status)) return status;
    }
    kiln_error_restore(&earlier);
    return KILN_OK;
}

int kiln_device_count(void) {
    device_search search = {.position = -1};
    (void)search_all(&search);
    return search.seen;
}

kiln_device *kiln_device_at(int position) {
    device_search search = {position};
    if (search_all(&search) == KILN_OK && !search.found)
        kiln_fail(KILN_E_INDEX, "there is no device at position %d of %d", position, search.seen);
    return search.found;
}

char *kiln_unusable_devices(void) {
    kiln_saved_error earlier;
    kiln_error_save(&earlier);
    kiln_text lines = {0};
    for (size_t i = 0; i < KILN_LENGTH(drivers); i++) {
        int count;
        if (drivers[i]->host_memory || drivers[i]->count(&count) != KILN_OK) continue;
        for (int index = 0; index < count; index++)
            if (!get(drivers[i], index))
                kiln_text_printf(&lines, "%s:%d is not used: %s\n", drivers[i]->name, index,
                                 kiln_last_error()->message);
    }
    kiln_error_restore(&earlier);
    char *text = kiln_duplicate_text(kiln_text_chars(&lines));
    kiln_text_free(&lines);
    return text;
}

kiln_device *kiln_device_offline(const char *target) {
    static kiln_device *_Atomic first;
    for (kiln_device *device = first; device; device = device->next)
        if (strcmp(device->name, target) == 0) return device;
    kiln_device *made = kiln_allocate(1, sizeof *made);
    if (!made || kiln_target_named(target, &made->target) != KILN_OK) {
        free(made);
        return NULL;
    }
    if (!kiln_target_is_gpu(&made->target)) made->target.processors = 1;
    (void)snprintf(made->own_name, sizeof made->own_name, "%s", target);
    made->name = made->own_name;
    made->limits = limits_of(&made->target);
    made->is_offline = true;
    kiln_device_link(&first, made);
    return made;
}

const char *kiln_device_name(const kiln_device *device) { return device ? device->name : ""; }

const char *kiln_device_description(const kiln_device *device) {
    return device ? device->description.chars : "";
}

const kiln_limits *kiln_device_limits(const kiln_device *device) {
    return device ? &device->limits : NULL;
}

uint64_t kiln_device_memory(const kiln_device *device) {
    if (!device || device->mesh) return 0;
    return device->driver->host_memory ? kiln_machine_memory() : device->target.memory_bytes;
}

kiln_status kiln_synchronize(kiln_device *device) {
    return device ? device->driver->wait(device->queue) : kiln_earlier_failure();
}

kiln_status kiln_await_first_run(kiln_device *device) {
    return device->target.is_cpu ? kiln_synchronize(device) : KILN_OK;
}

kiln_status kiln_synchronize_all(void) {
    kiln_status status = KILN_OK;
    for (kiln_device *device = first_open; device; device = device->next) {
        kiln_status outcome = kiln_synchronize(device);
        if (outcome != KILN_OK) status = outcome;
    }
    return status;
}
