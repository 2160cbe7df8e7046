/* Compiled kernels on disk, a file each. Entries appear by rename, so they need no lock, and they
 * carry a checksum, so they need no fsync. */
#include "runtime/cache.h"

#include <kiln/export.h>

#include "base/error.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/settings.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* An entry is the binary and then its checksum. Another layout takes another folder. */
static const char kernel_folder[] = "kernels-v1";

enum { DEFAULT_MEBIBYTES = 512, LARGEST_ENTRY = 1 << 28, HEX_DIGITS = 16 };

static void make_folders(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    mkdir(path, 0700);
}

/* Its files are executed, so a folder that another user can write to is refused. One that the user
 * chose may be root's, as in a container's image. */
static int open_private(char *path) {
    enum { FLAGS = O_RDONLY | O_DIRECTORY | O_CLOEXEC };
    int folder = open(path, FLAGS);
    if (folder < 0 && errno == ENOENT) {
        make_folders(path);
        int cause = errno;
        folder = open(path, FLAGS);
        if (folder < 0) errno = cause;
    }
    if (folder < 0) return -1;
    struct stat about;
    if (fstat(folder, &about) == 0 &&
        (about.st_uid == geteuid() || (about.st_uid == 0 && kiln_setting("KILN_CACHE"))) &&
        !(about.st_mode & (S_IWGRP | S_IWOTH)))
        return folder;
    close(folder);
    errno = EPERM;
    return -1;
}

static int open_under(const char *root, const char *middle, const char *name, char path[PATH_MAX]) {
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s%s/%s", root, middle, name) < PATH_MAX ? open_private(path)
                                                                              : -1;
}

static int open_default(const char *name, char path[PATH_MAX]) {
    const char *caches = kiln_setting("XDG_CACHE_HOME"), *home = kiln_setting("HOME");
    int folder = caches && caches[0] == '/' ? open_under(caches, "/kiln", name, path)
                 : home                     ? open_under(home, "/.cache/kiln", name, path)
                                            : -1;
    if (folder >= 0) return folder;
    char own[32];
    (void)snprintf(own, sizeof own, "/kiln-cache-%u", (unsigned)geteuid());
    return open_under(kiln_setting("TMPDIR") ? kiln_setting("TMPDIR") : "/tmp", own, name, path);
}

static int open_folder(const char *name, char path[PATH_MAX]) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    const char *chosen = kiln_setting("KILN_CACHE");
    int folder = chosen ? open_under(chosen, "", name, path) : open_default(name, path);
    if (folder < 0 && !atomic_flag_test_and_set(&warned))
        kiln_warn("running without a cache: cannot use %s (%s); set KILN_CACHE to a private folder",
                  path, errno == EPERM ? "other users can write to it" : strerror(errno));
    return folder;
}

int kiln_cache_open(const char *name) { return open_folder(name, (char[PATH_MAX]){0}); }

char *kiln_export_cache(void) {
    char path[PATH_MAX];
    int folder = open_folder("exports", path);
    if (folder < 0) {
        kiln_fail(KILN_E_IO, "there is no cache folder: set KILN_CACHE to a private one");
        return NULL;
    }
    close(folder);
    return kiln_duplicate(path, strlen(path) + 1, 1);
}

typedef struct entry_name {
    char chars[64]; /* with room for a temporary file's suffix */
} entry_name;

static entry_name name_of(kiln_hash key) {
    entry_name name;
    (void)snprintf(name.chars, sizeof name.chars, "%016" PRIx64 "%016" PRIx64, key.high, key.low);
    return name;
}

/* It is seeded with the key, so an intact entry under the wrong name counts as damaged too. */
static kiln_hash checksum(kiln_hash key, const kiln_text *binary) {
    kiln_hash_bytes(&key, binary->chars, binary->length);
    return key;
}

static bool strip_checksum(kiln_hash key, kiln_text *entry) {
    kiln_hash stored;
    if (entry->length <= sizeof stored) return false;
    entry->length -= sizeof stored;
    memcpy(&stored, entry->chars + entry->length, sizeof stored);
    entry->chars[entry->length] = '\0';
    return kiln_hash_equal(stored, checksum(key, entry));
}

bool kiln_cache_fetch(kiln_hash key, kiln_text *binary) {
    int folder = kiln_cache_open(kernel_folder);
    if (folder < 0) return false;
    entry_name name = name_of(key);
    bool found =
        kiln_file_read(folder, name.chars, LARGEST_ENTRY, binary) && strip_checksum(key, binary);
    if (found)
        utimensat(folder, name.chars, NULL, 0);
    else
        kiln_text_free(binary);
    close(folder);
    return found;
}

typedef struct listed_entry {
    entry_name name;
    struct timespec used;
    size_t bytes;
} listed_entry;

static int newest_first(const void *left, const void *right) {
    struct timespec a = ((const listed_entry *)left)->used, b = ((const listed_entry *)right)->used;
    if (a.tv_sec != b.tv_sec) return a.tv_sec < b.tv_sec ? 1 : -1;
    return (a.tv_nsec < b.tv_nsec) - (a.tv_nsec > b.tv_nsec);
}

/* The cache is split into 16 equal buckets by a name's first digit, so a store examines
 * few files. */
static void trim(DIR *listing, char digit) {
    size_t mebibytes = (size_t)kiln_setting_integer("KILN_CACHE_MB", 0, 1 << 20, DEFAULT_MEBIBYTES);
    listed_entry *entries = NULL;
    size_t count = 0, capacity = 0, total = 0;
    for (struct dirent *found; (found = readdir(listing));) {
        struct stat file;
        size_t length = strlen(found->d_name);
        if (found->d_name[0] != digit || length >= sizeof(entry_name) ||
            fstatat(dirfd(listing), found->d_name, &file, AT_SYMLINK_NOFOLLOW) != 0 ||
            !KILN_RESERVE(entries, capacity, count + 1))
            continue;
        entries[count] = (listed_entry){.used = file.st_mtim, .bytes = (size_t)file.st_size};
        memcpy(entries[count++].name.chars, found->d_name, length);
    }
    if (count) qsort(entries, count, sizeof *entries, newest_first);
    for (size_t i = 0; i < count; i++)
        if ((total += entries[i].bytes) > (mebibytes << 20) / HEX_DIGITS)
            unlinkat(dirfd(listing), entries[i].name.chars, 0);
    free(entries);
}

void kiln_cache_store(kiln_hash key, const kiln_text *binary) {
    int folder = kiln_cache_open(kernel_folder);
    if (folder < 0) return;
    kiln_hash sum = checksum(key, binary);
    kiln_text entry = {0};
    kiln_text_append(&entry, binary->chars, binary->length);
    kiln_text_append(&entry, (const char *)&sum, sizeof sum);
    entry_name name = name_of(key);
    if (!entry.failed) (void)kiln_file_replace(folder, name.chars, entry.chars, entry.length);
    kiln_text_free(&entry);

    DIR *listing = fdopendir(folder);
    if (listing) {
        trim(listing, name.chars[0]);
        closedir(listing);
    } else {
        close(folder);
    }
}

/* Each is an empty file, named by the two hashes. */
static const char compiler_folder[] = "compilers-v1";

void kiln_cache_note_compiler(kiln_hash kind, kiln_hash compiler) {
    int folder = kiln_cache_open(compiler_folder);
    if (folder < 0) return;
    char name[2 * sizeof(entry_name)];
    (void)snprintf(name, sizeof name, "%016" PRIx64 "-%s", kind.low, name_of(compiler).chars);
    int file = openat(folder, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file >= 0) close(file);
    close(folder);
}

bool kiln_cache_fetch_from_any(kiln_hash kind, const char *source, kiln_text *binary) {
    int folder = kiln_cache_open(compiler_folder);
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    if (!listing) {
        if (folder >= 0) close(folder);
        return false;
    }
    bool found = false;
    for (struct dirent *entry; !found && (entry = readdir(listing));) {
        uint64_t listed_kind;
        kiln_hash key;
        // NOLINTNEXTLINE(cert-err34-c): 16 digits cannot overflow
        if (sscanf(entry->d_name, "%16" SCNx64 "-%16" SCNx64 "%16" SCNx64, &listed_kind, &key.high,
                   &key.low) != 3 ||
            listed_kind != kind.low)
            continue;
        kiln_hash_string(&key, source);
        found = kiln_cache_fetch(key, binary);
    }
    closedir(listing);
    return found;
}
