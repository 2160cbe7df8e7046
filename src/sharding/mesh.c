/* Finding devices and meshes by name. A mesh lasts as long as the process. */
#include "sharding/shards.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/settings.h"
#include "runtime/pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char rank_prefix[] = "rank:";

typedef struct mesh_device {
    kiln_device device;
    kiln_mesh mesh;
    char name[];
} mesh_device;

static kiln_device *_Atomic first_mesh;

static kiln_status refuse_memory(kiln_queue *queue, size_t bytes, uint64_t *address) {
    (void)bytes, (void)address;
    return kiln_fail(KILN_E_ARGUMENT, "this needs one device, not the mesh %.200s",
                     ((mesh_device *)queue)->name);
}

static kiln_status wait_for_members(kiln_queue *queue) {
    const kiln_mesh *mesh = &((mesh_device *)queue)->mesh;
    for (int i = 0; i < mesh->count; i++)
        if (mesh->members[i]) KILN_TRY(kiln_synchronize(mesh->members[i]));
    return KILN_OK;
}

static const kiln_driver mesh_driver = {
    .name = "mesh", .allocate = refuse_memory, .wait = wait_for_members};

static bool is_mesh_name(const char *name) {
    return strchr(name, ',') || strncmp(name, rank_prefix, strlen(rank_prefix)) == 0;
}

static kiln_status list_ranks(const char *names, kiln_mesh *mesh, kiln_text *name) {
    const kiln_world *world = kiln_the_world;
    if (!world)
        return kiln_fail(KILN_E_UNAVAILABLE,
                         "there are no ranks until distributed init has been called");
    *mesh = (kiln_mesh){world->size, .home = world->device, world};
    mesh->members[world->rank] = world->device;
    for (int i = 0; i < world->size; i++)
        kiln_text_printf(name, "%s%s%d", i ? "," : "", rank_prefix, i);
    if (name->failed || strcmp(names, name->chars) == 0) return KILN_OK;
    return kiln_fail(KILN_E_ARGUMENT,
                     "a mesh of ranks has all %d of them, in order, and nothing else: not %.200s",
                     world->size, names);
}

static kiln_status list_devices(const char *names, kiln_mesh *mesh, kiln_text *name) {
    for (const char *next = names;; next++) {
        kiln_short_text one;
        size_t length = strcspn(next, ",");
        (void)snprintf(one.chars, sizeof one.chars, "%.*s", (int)kiln_least((int64_t)length, 100),
                       next);
        if (mesh->count == KILN_MAX_SHARDS)
            return kiln_fail(KILN_E_LIMIT, "a mesh may have %d devices", KILN_MAX_SHARDS);
        kiln_device *member = kiln_device_get(one.chars);
        if (!member) return kiln_earlier_failure();
        for (int i = 0; i < mesh->count; i++)
            if (mesh->members[i] == member)
                return kiln_fail(KILN_E_ARGUMENT, "the device %s is repeated in %.200s",
                                 member->name, names);
        kiln_text_printf(name, "%s%s", mesh->count ? "," : "", member->name);
        mesh->members[mesh->count++] = member;
        mesh->home = mesh->members[0];
        if (!*(next += length)) return KILN_OK;
    }
}

static kiln_device *find(const char *name) {
    kiln_device *device = first_mesh;
    while (device && strcmp(device->name, name) != 0) device = device->next;
    return device;
}

/* Of two threads that race, both get the one that joined the list first. */
static kiln_device *add(const kiln_mesh *mesh, const kiln_text *name) {
    mesh_device *made = kiln_allocate(1, sizeof *made + name->length + 1);
    if (!made) return NULL;
    made->mesh = *mesh;
    made->device = (kiln_device){.driver = &mesh_driver,
                                 .queue = (kiln_queue *)made,
                                 .name = memcpy(made->name, name->chars, name->length),
                                 .description = {"a mesh of devices"},
                                 .mesh = &made->mesh,
                                 .delegate = &kiln_sharding};
    if (!(made->device.pool = kiln_pool_create(&made->device))) {
        free(made);
        return NULL;
    }
    kiln_device_link(&first_mesh, &made->device);
    return find(name->chars);
}

static kiln_device *get_mesh(const char *names) {
    kiln_device *device = find(names);
    if (device) return device;
    kiln_mesh mesh = {0};
    kiln_text name = {0};
    kiln_status status =
        (strstr(names, rank_prefix) ? list_ranks : list_devices)(names, &mesh, &name);
    if (status == KILN_OK && !name.failed && !(device = find(name.chars)))
        device = add(&mesh, &name);
    kiln_text_free(&name);
    return device;
}

static kiln_device *get_named(const char *name) {
    return is_mesh_name(name) ? get_mesh(name) : kiln_device_open(name);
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

int kiln_mesh_size(const kiln_device *mesh) {
    return !mesh ? 0 : mesh->mesh ? mesh->mesh->count : 1;
}

kiln_device *kiln_mesh_member(kiln_device *mesh, int position) {
    if (position < 0 || position >= kiln_mesh_size(mesh)) return NULL;
    return mesh->mesh ? mesh->mesh->members[position] : mesh;
}
