/* Tables of roots of unity, which the host computes in float64, and a small cache of tables. */
#include "ops/fft_tables.h"

#include <kiln/creation.h>

#include "base/lock.h"
#include "ops/checks.h"
#include "sharding/shards.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_TABLES = 64, MOST_BYTES = 256 << 20 };

typedef struct table {
    kiln_hash key;
    kiln_buffer *buffer;
    int64_t size;
} table;

static kiln_lock lock = KILN_LOCK_INITIALIZER;
static table tables[MOST_TABLES + 1]; /* the one used last is first */
static size_t table_count;

static void move_to_front(size_t position) {
    table own = tables[position];
    memmove(tables + 1, tables, position * sizeof *tables);
    tables[0] = own;
}

/* With a reference to its buffer, if there is one. */
static table find(kiln_hash key) {
    table found = {key};
    kiln_lock_acquire(&lock);
    for (size_t i = 0; i < table_count && !found.buffer; i++) {
        if (!kiln_hash_equal(tables[i].key, key)) continue;
        move_to_front(i);
        kiln_buffer_retain((found = tables[0]).buffer);
    }
    kiln_lock_release(&lock);
    return found;
}

static void keep(table fresh) {
    table dropped[MOST_TABLES + 1];
    kiln_buffer_retain(fresh.buffer);
    kiln_lock_acquire(&lock);
    tables[table_count] = fresh;
    move_to_front(table_count++);
    size_t kept = 0, bytes = 0;
    while (kept < table_count && kept < MOST_TABLES &&
           (bytes += tables[kept].buffer->bytes) <= MOST_BYTES)
        kept++;
    size_t dropped_count = table_count - kept;
    memcpy(dropped, tables + kept, dropped_count * sizeof *tables);
    table_count = kept;
    kiln_lock_release(&lock);
    while (dropped_count) kiln_buffer_release(dropped[--dropped_count].buffer);
}

kiln_tensor *kiln_fft_table(kiln_table_maker *make, kiln_device *device, kiln_dtype dtype,
                            const void *key, size_t key_bytes) {
    if (device->mesh) device = device->mesh->home;
    kiln_hash hash = {0};
    kiln_hash_bytes(&hash, (uintptr_t[]){(uintptr_t)make, (uintptr_t)device, (uintptr_t)dtype},
                    3 * sizeof(uintptr_t));
    kiln_hash_bytes(&hash, key, key_bytes);
    table found = find(hash);
    if (!found.buffer) {
        kiln_scope scope = kiln_scope_open();
        kiln_tensor *made = make(device, dtype, key);
        found = (table){hash, kiln_tensor_memory(made, false), kiln_tensor_size(made)};
        kiln_scope_close(scope);
        if (!found.buffer) return NULL;
        keep(found);
    }
    kiln_tensor *tensor = kiln_graph_buffer(found.buffer, dtype, &KILN_SHAPE(found.size));
    kiln_buffer_release(found.buffer);
    return tensor;
}

/* Frees `pairs`, which may be NULL. */
static kiln_tensor *uploaded(kiln_device *device, kiln_dtype dtype, double *pairs, int64_t count) {
    if (!pairs) return NULL;
    for (int64_t i = 0; i < 2 * count && dtype == KILN_C64; i++)
        memcpy((float *)pairs + i, &(float){(float)pairs[i]}, sizeof(float));
    kiln_tensor *tensor = kiln_from_data(device, dtype, KILN_SHAPE(count), pairs,
                                         (size_t)count * kiln_dtype_size(dtype));
    free(pairs);
    return tensor;
}

kiln_tensor *kiln_make_twiddles(kiln_device *device, kiln_dtype dtype, const void *key) {
    int64_t count;
    double *pairs = kiln_fft_twiddles(key, &count);
    return uploaded(device, dtype, pairs, count);
}

kiln_tensor *kiln_make_chirp(kiln_device *device, kiln_dtype dtype, const void *key) {
    int64_t length = *(const int64_t *)key;
    double *pairs = kiln_allocate((size_t)length, 2 * sizeof *pairs);
    for (int64_t k = 0; pairs && k < length; k++)
        kiln_root_of_unity(k * k, 2 * length, pairs + 2 * k);
    return uploaded(device, dtype, pairs, length);
}

kiln_tensor *kiln_make_untangler(kiln_device *device, kiln_dtype dtype, const void *key) {
    int64_t half = *(const int64_t *)key;
    double *pairs = kiln_allocate((size_t)half + 1, 2 * sizeof *pairs), root[2];
    for (int64_t k = 0; pairs && k <= half; k++) {
        kiln_root_of_unity(k, 2 * half, root);
        pairs[2 * k] = (1 + root[1]) / 2, pairs[2 * k + 1] = -root[0] / 2;
    }
    return uploaded(device, dtype, pairs, half + 1);
}
