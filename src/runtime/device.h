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
    bool is_offline; /* it has only a name, a target and limits */
    bool is_direct;  /* see execute/direct.h */
    kiln_target target;
    kiln_limits limits;
    _Atomic uint64_t local_size; /* see preferences.h */
    atomic_bool reads_images;
    const char *name;
    char own_name[24]; /* the storage of `name`, except for a mesh */
    const struct kiln_mesh *mesh;
    const struct kiln_delegate *delegate; /* of a mesh: see graph/composite.h */
    kiln_short_text description;
    struct kiln_pool *pool;
    struct kiln_buffer **scratch; /* see scratch.h */
    size_t scratch_count, scratch_capacity;
    kiln_device *_Atomic next; /* among those that are open */
};

/* As kiln_device_get(), for a name that is neither NULL nor that of a mesh. */
kiln_device *kiln_device_open(const char *name);

/* A device that can be compiled for but not run, as in an export. `target` is as for
 * kiln_target_named(). A CPU has one thread. */
kiln_device *kiln_device_offline(const char *target);

/* Appends it to a list that other threads may be reading. */
void kiln_device_link(kiln_device *_Atomic *list, kiln_device *device);

/* PoCL and lavapipe compile a kernel as it first runs, on a thread of their own, which crashes if
 * the process exits meanwhile and so destroys LLVM's globals. So on them this waits. */
kiln_status kiln_await_first_run(kiln_device *device);

#endif
