/* Libraries, symbols, forks, virtual devices and handles. */
#include "drivers/vendor.h"

#include "base/settings.h"
#include "base/text.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

const char *kiln_bind_symbols(void *(*find)(void *, const char *), void *source,
                              const char *const *names, size_t count, void *api) {
    for (size_t i = 0; i < count; i++) {
        void *symbol = find(source, names[i]);
        if (!symbol) return names[i];
        memcpy((char *)api + i * sizeof symbol, (const void *)&symbol, sizeof symbol);
    }
    return NULL;
}

void kiln_glob_under(const char *root, const char *folder, const char *name, glob_t *found) {
    if (!root || !*root) return;
    kiln_text pattern = {0};
    for (; *root; root++) kiln_text_printf(&pattern, strchr("*?[\\", *root) ? "\\%c" : "%c", *root);
    kiln_text_printf(&pattern, "/%s/%s", folder, name);
    if (!pattern.failed) (void)glob(pattern.chars, found->gl_pathv ? GLOB_APPEND : 0, NULL, found);
    kiln_text_free(&pattern);
}

void *kiln_open_under(const char *root, const char *folder, const char *name, int flags) {
    glob_t found = {0};
    kiln_glob_under(root, folder, name, &found);
    void *library = NULL;
    for (size_t i = 0; i < found.gl_pathc && !library; i++)
        library = dlopen(found.gl_pathv[i], flags);
    globfree(&found);
    return library;
}

void kiln_own_folder(char folder[PATH_MAX]) {
    static const char own_object = 0;
    Dl_info info;
    char *slash = NULL;
    if (dladdr(&own_object, &info) &&
        realpath(strchr(info.dli_fname, '/') ? info.dli_fname : "/proc/self/exe", folder))
        slash = strrchr(folder, '/');
    *(slash ? slash : folder) = '\0';
}

kiln_status kiln_count_virtual_devices(int *devices) {
    enum { MOST = 64 };
    const char *setting = kiln_setting("KILN_VIRTUAL_DEVICES");
    if (!setting) return KILN_OK;
    char *end;
    long wanted = strtol(setting, &end, 10);
    if (*end || wanted < 1 || wanted > MOST)
        return kiln_fail(KILN_E_ARGUMENT, "KILN_VIRTUAL_DEVICES must be from 1 to %d, not \"%s\"",
                         MOST, setting);
    *devices = (int)wanted;
    return KILN_OK;
}

static int forks;

static void note_fork(void) { forks++; }
static void watch_forks(void) { (void)pthread_atfork(NULL, NULL, note_fork); }

int kiln_fork_generation(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return forks;
}

kiln_status kiln_check_not_forked(const char *driver, int generation) {
    if (generation == forks) return KILN_OK;
    return kiln_fail(KILN_E_UNAVAILABLE,
                     "%s: this process was forked after the driver started, so it cannot use it; "
                     "start it with exec or Python's \"spawn\" method instead",
                     driver);
}

typedef struct kiln_handle {
    void *object;
    size_t next_free;
} kiln_handle;

kiln_status kiln_handles_add(kiln_handles *table, void *object, uint64_t *address) {
    size_t number = table->first_free;
    if (number) {
        table->first_free = table->items[number - 1].next_free;
    } else {
        if ((table->count + 1) >> (64 - KILN_OFFSET_BITS))
            return kiln_fail(KILN_E_NOMEM, "a device may hold at most %zu buffers", table->count);
        if (!KILN_RESERVE(table->items, table->capacity, table->count + 1)) return KILN_E_NOMEM;
        number = ++table->count;
    }
    table->items[number - 1].object = object;
    *address = (uint64_t)number << KILN_OFFSET_BITS;
    return KILN_OK;
}

void *kiln_handles_find(const kiln_handles *table, uint64_t address) {
    return table->items[(address >> KILN_OFFSET_BITS) - 1].object;
}

void kiln_handles_remove(kiln_handles *table, uint64_t address) {
    size_t number = address >> KILN_OFFSET_BITS;
    table->items[number - 1] = (kiln_handle){NULL, table->first_free};
    table->first_free = number;
}
