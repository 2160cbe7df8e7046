/* Finding and opening devices. */
#include "runtime/device.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/settings.h"
#include "drivers/cpu/cpu.h"
#include "runtime/pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char interpreter_description[] = "the reference interpreter, with bounds checks";

static kiln_status count_interpreters(int *devices) { return kiln_driver_cpu.count(devices); }

static kiln_status open_interpreter(int index, kiln_queue **queue, kiln_target *target,
                                    kiln_short_text *description) {
    (void)index;
    *queue = NULL;
    memcpy(description->chars, interpreter_description, sizeof interpreter_description);
    return kiln_target_named("interp", target);
}

/* Memory alone: an executable whose target is the IR never reaches its driver. */
static const kiln_driver interpreter = {.name = "interp",
                                        .host_memory = true,
                                        .count = count_interpreters,
                                        .open = open_interpreter,
                                        .allocate = kiln_cpu_allocate,
                                        .free = kiln_cpu_free,
                                        .copy = kiln_cpu_copy,
                                        .wait = kiln_cpu_wait};

/* Fastest first. */
static const kiln_driver *const drivers[] = {&kiln_driver_cuda, &kiln_driver_cpu, &interpreter};

static kiln_device *_Atomic first_open;

/* A compiler that KILN_CC asks for by name is not replaced: its absence stays an error. */
static kiln_status interpret_if_no_compiler(kiln_device *device) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (device->driver != &kiln_driver_cpu || kiln_setting("KILN_CC")) return KILN_OK;
    kiln_text identity = {0};
    kiln_status status = device->driver->identify(&device->target, &identity);
    kiln_text_free(&identity);
    if (status != KILN_E_UNAVAILABLE) return status;
    if (!atomic_flag_test_and_set(&warned))
        kiln_warn("%s; using the interpreter, which is far slower", kiln_last_error()->message);
    return open_interpreter(device->index, &device->queue, &device->target, &device->description);
}

static kiln_status start(kiln_device *device) {
    const kiln_driver *driver = device->driver;
    (void)snprintf(device->name, sizeof device->name, device->index ? "%s:%d" : "%s", driver->name,
                   device->index);
    int count;
    KILN_TRY(driver->count(&count));
    if (device->index >= count)
        return kiln_fail(KILN_E_UNAVAILABLE, "there is no device %s: this machine has %d of %s",
                         device->name, count, driver->name);
    KILN_TRY(driver->open(device->index, &device->queue, &device->target, &device->description));
    return interpret_if_no_compiler(device);
}

static kiln_device *find_open(const kiln_driver *driver, int index) {
    kiln_device *device = first_open;
    while (device && (device->driver != driver || device->index != index)) device = device->next;
    return device;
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
    device->pool = kiln_pool_create(device);
    if (!device->pool || start(device) != KILN_OK) {
        free(device->pool);
        free(device);
        return NULL;
    }
    kiln_device *_Atomic *link = &first_open;
    for (kiln_device *taken = NULL; !atomic_compare_exchange_strong(link, &taken, device);
         taken = NULL)
        link = &taken->next;
    return find_open(driver, index);
}

static bool parse_index(const char *suffix, int *index) {
    enum { MOST_DIGITS = 9 };
    *index = 0;
    if (!*suffix) return true;
    size_t digits = strspn(suffix + 1, "0123456789");
    if (digits == 0 || digits > MOST_DIGITS || suffix[1 + digits]) return false;
    *index = (int)strtol(suffix + 1, NULL, 10);
    return true;
}

static kiln_device *get_named(const char *name) {
    size_t length = strcspn(name, ":");
    for (size_t i = 0; i < KILN_LENGTH(drivers); i++) {
        int index;
        if (strlen(drivers[i]->name) == length && memcmp(drivers[i]->name, name, length) == 0 &&
            parse_index(name + length, &index))
            return get(drivers[i], index);
    }
    kiln_fail(KILN_E_UNAVAILABLE,
              "unknown device '%.100s': expected cpu, cuda or interp, with an optional index as in "
              "cuda:1",
              name);
    return NULL;
}

/* The device at `position` among those that work, or NULL with `seen` as their count. A kind
 * that is absent is passed over, but a bad setting or a lack of memory is reported. */
static kiln_status walk(int position, kiln_device **found, int *seen) {
    kiln_saved_error earlier;
    kiln_error_save(&earlier);
    *found = NULL;
    *seen = 0;
    for (size_t i = 0; i < KILN_LENGTH(drivers) && !*found; i++) {
        int count = 1;
        kiln_status status = drivers[i]->host_memory ? KILN_OK : drivers[i]->count(&count);
        for (int index = 0; status == KILN_OK && index < count && !*found; index++) {
            kiln_device *device = get(drivers[i], index);
            if (!device) status = kiln_earlier_failure();
            if (device && (*seen)++ == position) *found = device;
        }
        if (status == KILN_E_ARGUMENT || (status != KILN_OK && drivers[i]->host_memory))
            return status;
    }
    kiln_error_restore(&earlier);
    return KILN_OK;
}

int kiln_device_count(void) {
    kiln_device *none;
    int count;
    (void)walk(-1, &none, &count);
    return count;
}

kiln_device *kiln_device_at(int position) {
    kiln_device *device;
    int count;
    if (walk(position, &device, &count) == KILN_OK && !device)
        kiln_fail(KILN_E_INDEX, "there is no device at position %d of %d", position, count);
    return device;
}

static kiln_device *choose_default(void) {
    const char *name = kiln_setting("KILN_DEVICE");
    if (!name) return kiln_device_at(0);
    kiln_device *device = get_named(name);
    if (!device) kiln_fail(kiln_earlier_failure(), "KILN_DEVICE: %s", kiln_last_error()->message);
    return device;
}

kiln_device *kiln_device_get(const char *name) {
    static kiln_device *_Atomic chosen;
    if (name) return get_named(name);
    kiln_device *device = chosen;
    if (!device && (device = choose_default())) chosen = device;
    return device;
}

const char *kiln_device_name(const kiln_device *device) { return device ? device->name : ""; }

const char *kiln_device_description(const kiln_device *device) {
    return device ? device->description.chars : "";
}

kiln_status kiln_synchronize(kiln_device *device) {
    return device ? device->driver->wait(device->queue) : kiln_earlier_failure();
}

kiln_status kiln_synchronize_all(void) {
    kiln_status status = KILN_OK;
    for (kiln_device *device = first_open; device; device = device->next) {
        kiln_status outcome = kiln_synchronize(device);
        if (outcome != KILN_OK) status = outcome;
    }
    return status;
}
