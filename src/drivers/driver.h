/* A driver knows bytes, source text and launches, never tensors or IR. */
#ifndef KILN_DRIVERS_DRIVER_H
#define KILN_DRIVERS_DRIVER_H

#include "base/launch.h"
#include "base/target.h"
#include "base/text.h"

/* Opaque types, which each driver defines. */
typedef struct kiln_queue kiln_queue;         /* an open device, whose work runs in order */
typedef struct kiln_function kiln_function;   /* a loaded kernel */
typedef struct kiln_recording kiln_recording; /* launches and copies that replay as one */
typedef struct kiln_event kiln_event;         /* a timestamp in a queue, by the device's clock */

typedef enum kiln_direction {
    KILN_HOST_TO_DEVICE,
    KILN_DEVICE_TO_HOST,
    KILN_DEVICE_TO_DEVICE
} kiln_direction;

typedef struct kiln_transfer {
    kiln_direction direction;
    uint64_t to, from; /* addresses */
    size_t bytes;
    size_t rows, to_pitch, from_pitch; /* a 2D copy if rows > 1, with `bytes` in each row */
    uint64_t stream;                   /* as in kiln_launch */
} kiln_transfer;

/* A launch if `function` is set, else a copy within the device. */
typedef struct kiln_command {
    kiln_function *function;
    const kiln_launch *launch;
    kiln_transfer transfer;
} kiln_command;

typedef struct kiln_interface_param {
    bool is_buffer, written;
    kiln_dtype dtype; /* of a scalar */
    uint32_t
        location; /* on Vulkan: a buffer's binding, or a scalar's offset among the push constants */
} kiln_interface_param;

/* A user's shader, by reflection: its parameters and its requirements. */
typedef struct kiln_interface {
    char entry[128];
    int64_t threads[3]; /* that it declares, or zeros */
    uint64_t shared_bytes;
    unsigned features;
    int param_count;
    kiln_interface_param params[KILN_MAX_PARAMS];
} kiln_interface;

/* CUDA's name for the stream 0, which here means the queue's own. */
enum { KILN_LEGACY_STREAM = 1 };

/* Every entry may be called from any thread. */
typedef struct kiln_driver {
    const char *name; /* "cuda" in the device name "cuda:0" */
    bool host_memory; /* its addresses are the host's pointers */
    /* If not 0, an allocation of over half a page takes whole pages. The pool then divides one
     * among several buffers, so an address plus an offset must be an address too. */
    size_t page_bytes;
    bool copies_rows;      /* copy() supports 2D copies */
    bool compiles_on_load; /* so load()'s `native` binary is worth caching */

    /* How many devices there are. Loads the vendor library; KILN_E_UNAVAILABLE says what is
     * missing. */
    kiln_status (*count)(int *devices);
    kiln_status (*open)(int index, kiln_queue **queue, kiln_target *target,
                        kiln_short_text *description);

    /* Aligned to at least 64 bytes. Freeing is safe while queued work uses the memory. */
    kiln_status (*allocate)(kiln_queue *, size_t bytes, uint64_t *address);
    void (*free)(kiln_queue *, uint64_t address, size_t bytes);

    /* These two need no device. `identify` appends all that affects the binary apart from the
     * source (compiler, version, options), for the cache key, and must be quick. Without them, the
     * binary is the source itself. */
    kiln_status (*identify)(const kiln_target *, kiln_text *identity);
    kiln_status (*compile)(const kiln_target *, const char *source, kiln_text *binary);
    /* `native` is what an earlier load of the same kernel left in it, or else is empty. On OpenCL,
     * KILN_E_LIMIT means that the kernel has too many threads. */
    kiln_status (*load)(kiln_queue *, const kiln_text *binary, const kiln_prototype *,
                        kiln_text *native, kiln_function **function);
    /* Safe while queued work uses the function. No recording may name it. */
    void (*unload)(kiln_queue *, kiln_function *);

    /* These queue work and may return early, but host memory may be reused on return.
     * wait() reports any late failure. */
    kiln_status (*copy)(kiln_queue *, const kiln_transfer *);
    kiln_status (*launch)(kiln_queue *, kiln_function *, const kiln_launch *);
    kiln_status (*wait)(kiln_queue *);

    /* Optional: the device's own clock. elapsed() waits for `end`. */
    kiln_status (*record_event)(kiln_queue *, kiln_event **event);
    kiln_status (*elapsed)(kiln_queue *, kiln_event *start, kiln_event *end, double *seconds);
    void (*free_event)(kiln_queue *, kiln_event *);

    /* Optional: replay. update_recording() changes one command's arguments for later
     * replays only. */
    kiln_status (*record)(kiln_queue *, const kiln_command *, size_t count, kiln_recording **);
    kiln_status (*update_recording)(kiln_queue *, kiln_recording *, size_t position,
                                    const kiln_command *);
    kiln_status (*replay)(kiln_queue *, kiln_recording *);
    void (*free_recording)(kiln_queue *, kiln_recording *);

    /* Optional: sharing with other libraries. stream() is the queue's native handle, and
     * make_stream_wait() makes later work on their `stream` wait for all that is queued here. */
    uint64_t (*stream)(kiln_queue *);
    kiln_status (*make_stream_wait)(kiln_queue *, uint64_t stream);
    /* Optional: working on their stream. wait_for_stream() is the converse of the above, and
     * is_capturing() tells whether the stream is being captured into a graph. */
    kiln_status (*wait_for_stream)(kiln_queue *, uint64_t stream);
    bool (*is_capturing)(kiln_queue *, uint64_t stream);
    kiln_status (*replay_on)(kiln_queue *, kiln_recording *, uint64_t stream);

    /* Optional: a copy to another device of this kind, ordered with both queues and waiting for
     * neither. */
    kiln_status (*copy_to_peer)(kiln_queue *, kiln_queue *peer, const kiln_transfer *);

    /* Optional: reflection of a user's source. The interface arrives zeroed, except for `entry`. */
    kiln_status (*inspect)(kiln_queue *, const char *source, const char *macros, kiln_interface *);
} kiln_driver;

extern const kiln_driver kiln_driver_cpu, kiln_driver_cuda, kiln_driver_opencl, kiln_driver_vulkan;

#endif
