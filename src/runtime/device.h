/* An open device. */
#ifndef KILN_RUNTIME_DEVICE_H
#define KILN_RUNTIME_DEVICE_H

#include <kiln/device.h>

#include "drivers/driver.h"

#include <stdatomic.h>

/* Only the atomic fields change once it is open. */
struct kiln_device {
    const kiln_driver *driver;
    kiln_queue *queue;
    int index;
    kiln_target target;
    kiln_limits limits;
    _Atomic uint64_t local_size; /* see preferences.h */
    atomic_bool reads_images;
    char name[24];
    kiln_short_text description;
    struct kiln_pool *pool;
    kiln_device *_Atomic next; /* among those that are open */
};

#endif
