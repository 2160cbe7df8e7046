/* A mutex that fork() never leaves locked in the child. It lasts as long as the process, and no
 * thread may hold two at once. */
#ifndef KILN_BASE_LOCK_H
#define KILN_BASE_LOCK_H

#include <pthread.h>
#include <stdatomic.h>

typedef struct kiln_lock {
    pthread_mutex_t mutex;
    atomic_bool listed;
    struct kiln_lock *next;
} kiln_lock;

/* clang-format off */
#define KILN_LOCK_INITIALIZER {.mutex = PTHREAD_MUTEX_INITIALIZER}
/* clang-format on */

void kiln_lock_acquire(kiln_lock *lock);
static inline void kiln_lock_release(kiln_lock *lock) { pthread_mutex_unlock(&lock->mutex); }

#endif
