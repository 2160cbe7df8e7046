/* Packing a program's temporaries into blocks, and each device's list of those. */
#include "runtime/scratch.h"

#include "base/error.h"
#include "runtime/device.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct block {
    size_t bytes, last_use;
    size_t number;
} block;

/* The smallest that is idle at `step` and large enough, or else the largest idle one, or `count`.
 */
static size_t find_idle(const block *blocks, size_t count, size_t step, size_t bytes) {
    size_t best = count;
    for (size_t i = 0; i < count; i++) {
        if (blocks[i].last_use >= step) continue;
        size_t room = blocks[i].bytes;
        if (best == count ||
            (blocks[best].bytes < bytes ? room > blocks[best].bytes
                                        : room >= bytes && room < blocks[best].bytes))
            best = i;
    }
    return best;
}

static int larger_first(const void *a, const void *b) {
    const block *x = a, *y = b;
    return x->bytes != y->bytes ? (x->bytes < y->bytes ? 1 : -1)
                                : (x->number > y->number) - (x->number < y->number);
}

/* A large slot, and the steps that it lives through. */
typedef struct tenant {
    size_t slot, bytes, first_use, last_use, offset;
    struct tenant *next; /* by offset */
} tenant;

static int larger_tenant_first(const void *a, const void *b) {
    const tenant *x = a, *y = b;
    return x->bytes != y->bytes ? (x->bytes < y->bytes ? 1 : -1)
                                : (x->slot > y->slot) - (x->slot < y->slot);
}

/* At the lowest offset that is free throughout its life. */
static void move_in(tenant *own, tenant **list) {
    for (const tenant *other = *list; other && other->offset < own->offset + own->bytes;
         other = other->next)
        if (other->first_use <= own->last_use && own->first_use <= other->last_use &&
            other->offset + other->bytes > own->offset)
            own->offset = other->offset + other->bytes;
    while (*list && (*list)->offset < own->offset) list = &(*list)->next;
    own->next = *list;
    *list = own;
}

static size_t list_tenants(const kiln_program *program, tenant *tenants, kiln_scratch_plan *plan) {
    enum { LARGE_BYTES = 1 << 20, ALIGNMENT = 1024, MOST_TENANTS = 4096 };
    size_t count = 0;
    for (size_t step = 0; step < program->step_count; step++) {
        int slots[KILN_MAX_PARAMS];
        for (int k = kiln_step_slots(&program->steps[step], slots);
             k-- > 0 && count < MOST_TENANTS;) {
            const kiln_slot *slot = &program->slots[slots[k]];
            if (plan->block_of[slots[k]] >= 0 || !kiln_slot_is_temporary(slot) ||
                slot->bytes < LARGE_BYTES)
                continue;
            plan->block_of[slots[k]] = 0;
            tenants[count++] =
                (tenant){(size_t)slots[k], (slot->bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT,
                         step, program->last_use[slots[k]]};
        }
    }
    return count;
}

/* Where an address is a pointer, the large slots share the first block. The largest go first, and
 * the others fill the gaps. */
static kiln_status pack_large_slots(const kiln_program *program, block *blocks,
                                    kiln_scratch_plan *plan) {
    tenant *tenants = kiln_allocate(program->slot_count, sizeof *tenants), *by_offset = NULL;
    if (!tenants) return KILN_E_NOMEM;
    size_t count = list_tenants(program, tenants, plan);
    qsort(tenants, count, sizeof *tenants, larger_tenant_first);
    for (tenant *own = tenants; own < tenants + count; own++) {
        move_in(own, &by_offset);
        plan->offsets[own->slot] = own->offset;
        if (own->offset + own->bytes > blocks->bytes)
            *blocks = (block){own->offset + own->bytes, SIZE_MAX};
    }
    plan->count = count > 0;
    free(tenants);
    return KILN_OK;
}

/* Each of the other slots has a block to itself while it lives. */
static void assign_blocks(const kiln_program *program, block *blocks, kiln_scratch_plan *plan) {
    for (size_t step = 0; step < program->step_count; step++) {
        int slots[KILN_MAX_PARAMS];
        for (int k = kiln_step_slots(&program->steps[step], slots); k-- > 0;) {
            const kiln_slot *slot = &program->slots[slots[k]];
            if (plan->block_of[slots[k]] >= 0 || !kiln_slot_is_temporary(slot)) continue;
            size_t idle = find_idle(blocks, plan->count, step, slot->bytes);
            blocks[idle] =
                (block){slot->bytes > blocks[idle].bytes ? slot->bytes : blocks[idle].bytes,
                        program->last_use[slots[k]], idle};
            plan->block_of[slots[k]] = (int)idle;
            plan->count += idle == plan->count;
        }
    }
}

kiln_status kiln_scratch_plan_make(const kiln_program *program, kiln_arena *arena,
                                   kiln_scratch_plan *plan) {
    size_t slots = program->slot_count;
    *plan = (kiln_scratch_plan){kiln_arena_zeroed(arena, slots, sizeof(int)),
                                kiln_arena_zeroed(arena, slots, sizeof(size_t)),
                                kiln_arena_zeroed(arena, slots, sizeof(size_t))};
    block *blocks = plan->block_of && plan->offsets && plan->bytes
                        ? kiln_allocate(slots, sizeof *blocks)
                        : NULL;
    if (!blocks) return KILN_E_NOMEM;
    for (size_t i = 0; i < slots; i++) plan->block_of[i] = -1;
    if (program->slots->device->target.language == KILN_LANGUAGE_CUDA &&
        pack_large_slots(program, blocks, plan) != KILN_OK) {
        free(blocks);
        return KILN_E_NOMEM;
    }
    assign_blocks(program, blocks, plan);
    qsort(blocks, plan->count, sizeof *blocks, larger_first);
    size_t *rank_of = plan->bytes;
    for (size_t i = 0; i < plan->count; i++) rank_of[blocks[i].number] = i;
    for (size_t i = 0; i < slots; i++)
        if (plan->block_of[i] >= 0) plan->block_of[i] = (int)rank_of[plan->block_of[i]];
    for (size_t i = 0; i < plan->count; i++) plan->bytes[i] = blocks[i].bytes;
    free(blocks);
    return KILN_OK;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of every device's list */

static kiln_status grow(kiln_device *device, const kiln_scratch_plan *plan) {
    if (!KILN_RESERVE(device->scratch, device->scratch_capacity, plan->count)) return KILN_E_NOMEM;
    while (device->scratch_count < plan->count) device->scratch[device->scratch_count++] = NULL;
    for (size_t i = 0; i < plan->count; i++) {
        kiln_buffer **own = &device->scratch[i];
        if (*own && (*own)->bytes >= plan->bytes[i]) continue;
        kiln_buffer_release(*own);
        if (!(*own = kiln_buffer_create(device, plan->bytes[i]))) return kiln_earlier_failure();
    }
    return KILN_OK;
}

kiln_status kiln_scratch_take(kiln_device *device, const kiln_scratch_plan *plan,
                              kiln_buffer **blocks) {
    pthread_mutex_lock(&lock);
    kiln_status status = grow(device, plan);
    for (size_t i = 0; i < plan->count && status == KILN_OK; i++)
        blocks[i] = kiln_buffer_retain(device->scratch[i]);
    pthread_mutex_unlock(&lock);
    return status;
}

void kiln_scratch_drop(kiln_device *device) {
    pthread_mutex_lock(&lock);
    while (device->scratch_count) kiln_buffer_release(device->scratch[--device->scratch_count]);
    pthread_mutex_unlock(&lock);
}
