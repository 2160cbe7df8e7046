/* Each lock is added to a list on first use. An atfork handler holds all of them across fork(). */
#include "base/lock.h"

#include <stdbool.h>

static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static kiln_lock *list;

static void acquire_all(void) {
    pthread_mutex_lock(&list_mutex);
    for (kiln_lock *lock = list; lock; lock = lock->next) pthread_mutex_lock(&lock->mutex);
}

static void release_all(void) {
    for (kiln_lock *lock = list; lock; lock = lock->next) pthread_mutex_unlock(&lock->mutex);
    pthread_mutex_unlock(&list_mutex);
}

static void watch_forks(void) { pthread_atfork(acquire_all, release_all, release_all); }

static void join_list(kiln_lock *lock) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&list_mutex);
    if (!lock->listed) {
        lock->next = list;
        list = lock;
        lock->listed = true;
    }
    pthread_mutex_unlock(&list_mutex);
}

void kiln_lock_acquire(kiln_lock *lock) {
    if (!lock->listed) join_list(lock);
    pthread_mutex_lock(&lock->mutex);
}
