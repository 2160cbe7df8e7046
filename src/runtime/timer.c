/* Timing queued work, by the device's clock if it has one and else by the host's. */
#include <kiln/profile.h>

#include "base/error.h"
#include "base/memory.h"
#include "runtime/device.h"

#include <stdlib.h>

struct kiln_timer {
    kiln_device *device;
    kiln_event *event;
    double start;
};

kiln_timer *kiln_timer_start(kiln_device *device) {
    if (!device) {
        kiln_earlier_failure();
        return NULL;
    }
    kiln_timer *timer = kiln_allocate(1, sizeof *timer);
    if (!timer) return NULL;
    timer->device = device;
    if ((device->driver->record_event ? device->driver->record_event(device->queue, &timer->event)
                                      : kiln_synchronize(device)) != KILN_OK) {
        free(timer);
        return NULL;
    }
    timer->start = kiln_seconds();
    return timer;
}

static kiln_status measure(const kiln_timer *timer, double *seconds) {
    kiln_device *device = timer->device;
    if (!device->driver->record_event) {
        KILN_TRY(kiln_synchronize(device));
        *seconds = kiln_seconds() - timer->start;
        return KILN_OK;
    }
    kiln_event *end;
    KILN_TRY(device->driver->record_event(device->queue, &end));
    kiln_status status = device->driver->elapsed(device->queue, timer->event, end, seconds);
    device->driver->free_event(device->queue, end);
    return status;
}

kiln_status kiln_timer_stop(kiln_timer *timer, double *seconds) {
    if (!timer) return kiln_earlier_failure();
    double unwanted;
    kiln_status status = measure(timer, seconds ? seconds : &unwanted);
    const kiln_device *device = timer->device;
    if (device->driver->record_event) device->driver->free_event(device->queue, timer->event);
    free(timer);
    return status;
}
