/* Asynchronous copies: cp.async, TMA and mbarriers. The bytes move at once, but their shared memory
 * is locked until the wait that covers them. */
#include "emulator.h"

#include "base/memory.h"

#include <string.h>

enum { MOST_MBARRIERS = 128 };

typedef struct pending {
    int offset, bytes;
    int tag; /* a cp.async's group, a box load's barrier, or the thread that stores a box */
} pending;

typedef struct pending_list {
    pending *items;
    size_t count, capacity;
} pending_list;

typedef struct mbarrier {
    int offset, arrivals, missing_arrivals, missing_bytes;
    unsigned parity; /* of the phase under way */
} mbarrier;

static pending_list copies[MAX_THREADS], box_loads, box_stores;
static int groups[MAX_THREADS];
static mbarrier mbarriers[MOST_MBARRIERS];
static int mbarrier_count;

void reset_copies(void) {
    for (unsigned i = 0; i < blockDim.x; i++) copies[i].count = 0;
    box_loads.count = box_stores.count = 0;
    mbarrier_count = 0;
}

void check_copies_done(void) {
    if (box_loads.count || box_stores.count)
        emulated_fault("the block ends while TMA still uses its shared memory");
}

static void add(pending_list *list, pending item) {
    if (!KILN_RESERVE(list->items, list->capacity, list->count + 1)) emulated_fault("no memory");
    list->items[list->count++] = item;
}

static pending take(pending_list *list, size_t position) {
    pending item = list->items[position];
    memmove(list->items + position, list->items + position + 1,
            (--list->count - position) * sizeof item);
    return item;
}

void emulated_copy(int to, const void *from, int bytes, int live) {
    if (to % bytes || (live && (uintptr_t)from % bytes))
        emulated_fault("a misaligned copy of %d bytes from %p to shared byte %d", bytes, from, to);
    if (live) emulated_access(from, bytes, false);
    hold_for_writing(to, bytes, +1);
    memset(kiln_shared + to, 0, bytes);
    if (live) memcpy(kiln_shared + to, from, bytes);
    add(&copies[threadIdx.x], (pending){to, bytes, groups[threadIdx.x]});
}

void emulated_copy_commit(void) { groups[threadIdx.x]++; }

void emulated_copy_wait(int still_pending) {
    pending_list *list = &copies[threadIdx.x];
    while (list->count && list->items[0].tag < groups[threadIdx.x] - still_pending) {
        pending done = take(list, 0);
        hold_for_writing(done.offset, done.bytes, -1);
        note_store(done.offset, done.bytes);
    }
}

static mbarrier *find_mbarrier(int offset) {
    for (int i = 0; i < mbarrier_count; i++)
        if (mbarriers[i].offset == offset) return &mbarriers[i];
    emulated_fault("no mbarrier was made at shared byte %d", offset);
}

void emulated_mbarrier_init(int barrier, int arrivals) {
    if (mbarrier_count == MOST_MBARRIERS) emulated_fault("too many mbarriers");
    check_shared(barrier, 8, 8, true);
    hold_for_writing(barrier, 8, +1); /* for good: nothing else may use these bytes */
    mbarriers[mbarrier_count++] = (mbarrier){barrier, arrivals, arrivals, 0, 0};
}

static void end_phase_if_due(mbarrier *barrier) {
    if (barrier->missing_arrivals || barrier->missing_bytes) return;
    barrier->missing_arrivals = barrier->arrivals;
    barrier->parity ^= 1;
}

void emulated_mbarrier_arrive(int offset, int bytes) {
    mbarrier *barrier = find_mbarrier(offset);
    if (--barrier->missing_arrivals < 0) emulated_fault("one arrival too many at an mbarrier");
    barrier->missing_bytes += bytes;
    end_phase_if_due(barrier);
}

void emulated_mbarrier_wait(int barrier, int parity) {
    if (parity & ~1) emulated_fault("%d is no parity", parity);
    wait_while(&find_mbarrier(barrier)->parity, parity, "an mbarrier");
}

bool finish_box_load(void) {
    if (!box_loads.count) return false;
    pending done = take(&box_loads, 0);
    hold_for_writing(done.offset, done.bytes, -1);
    mbarrier *barrier = find_mbarrier(done.tag);
    barrier->missing_bytes -= done.bytes;
    end_phase_if_due(barrier);
    return true;
}

static int box_bytes(const box_map *map, int offset, const int *coordinates, int rank) {
    if (rank != map->rank) emulated_fault("%d coordinates for a map of %d axes", rank, map->rank);
    if (offset % 128) emulated_fault("a box at shared byte %d is not aligned to 128", offset);
    if (coordinates[0] * map->element_bytes % 16)
        emulated_fault("a box starts at element %d, not at a multiple of 16 bytes", coordinates[0]);
    if (!is_device_memory(map->address, 1)) emulated_fault("a map starts at an unmapped address");
    int bytes = map->element_bytes;
    for (int axis = 0; axis < rank; axis++) bytes *= map->box[axis];
    return bytes;
}

/* An image's pixels run along the width and the height, between the corners, and then the images.
 */
static void find_pixel(const box_map *map, const int *taps, int pixel, int64_t *positions) {
    for (int axis = 0; axis < 2; axis++) {
        int64_t from = positions[axis + 1] - map->lower[axis], step = map->steps[axis];
        int64_t count =
            ((int64_t)map->last[axis + 1] + map->upper[axis] - map->lower[axis]) / step + 1;
        if (from < 0 || from % step || from / step >= count || taps[axis] > UINT8_MAX)
            emulated_fault("a run of pixels starts outside the corners, or its tap is too far");
        int64_t reached = from / step + pixel;
        positions[axis + 1] = map->lower[axis] + reached % count * step + taps[axis];
        pixel = (int)(reached / count);
    }
    positions[3] += pixel;
}

/* Where an element of the box is in the array, or NULL if that is outside it. */
static char *box_element(const box_map *map, const int *coordinates, const int *taps, int element) {
    int64_t positions[5] = {0};
    for (int axis = 0, rest = element; axis < map->rank; rest /= map->box[axis++])
        positions[axis] = (int64_t)coordinates[axis] + (taps && axis ? 0 : rest % map->box[axis]);
    if (taps) find_pixel(map, taps, element / map->box[0], positions);
    char *address = map->address;
    for (int axis = 0; axis < map->rank; axis++) {
        if (positions[axis] < 0 || positions[axis] > map->last[axis]) return NULL;
        address = (char *)((uintptr_t)address + (uint64_t)positions[axis] * map->strides[axis]);
    }
    emulated_access(address, map->element_bytes, true);
    return address;
}

static void move_box(const box_map *map, int offset, int bytes, const int *coordinates,
                     const int *taps, bool stores) {
    if (!taps != !map->steps[0]) emulated_fault("a copy and its map disagree about im2col");
    int size = map->element_bytes;
    for (int i = 0; i < bytes / size; i++) {
        char *global = box_element(map, coordinates, taps, i);
        void *shared = kiln_shared + swizzled(offset + i * size, map->swizzle_bytes);
        if (stores && global) memcpy(global, shared, size);
        if (stores) continue;
        memset(shared, 0, size);
        if (global) memcpy(shared, global, size);
        if (map->rounds) *(unsigned *)shared = emulated_narrow(EMULATED_tf32, *(float *)shared);
    }
}

void emulated_box_load(int to, const void *map, const int *coordinates, int rank, const int *taps,
                       int barrier) {
    int bytes = box_bytes(map, to, coordinates, rank);
    find_mbarrier(barrier);
    hold_for_writing(to, bytes, +1);
    move_box(map, to, bytes, coordinates, taps, false);
    add(&box_loads, (pending){to, bytes, barrier});
}

void emulated_box_store(int from, const void *map, const int *coordinates, int rank) {
    int bytes = box_bytes(map, from, coordinates, rank);
    for (int axis = 0; axis < rank; axis++)
        if (coordinates[axis] < 0) emulated_fault("a box is stored at a negative coordinate");
    hold_for_reading(from, bytes, +1);
    move_box(map, from, bytes, coordinates, NULL, true);
    add(&box_stores, (pending){from, bytes, (int)threadIdx.x});
}

void emulated_box_stores_wait(int kept) {
    for (size_t i = box_stores.count; i-- > 0;) {
        if (box_stores.items[i].tag != (int)threadIdx.x || kept-- > 0) continue;
        pending done = take(&box_stores, i);
        hold_for_reading(done.offset, done.bytes, -1);
    }
}
