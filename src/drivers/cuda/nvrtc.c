/* Finding the NVRTC libraries. Each is large, so it is opened only if the earlier ones will
 * not do. */
#include "drivers/cuda/nvrtc.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"
#include "drivers/cuda/libraries.h"
#include "drivers/vendor.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NEWEST_MAJOR = 13, MAX_CANDIDATES = 64, FIRST_ARCHITECTURE_OF_13 = 75 };

static struct candidate {
    char *path;
    kiln_nvrtc *_Atomic library; /* NULL until it has been opened */
} candidates[MAX_CANDIDATES];

static int candidate_count;

static void add_candidate(const char *path) {
    if (candidate_count < MAX_CANDIDATES &&
        (candidates[candidate_count].path = kiln_duplicate_text(path)))
        candidate_count++;
}

static void add_candidates_of(int major) {
    char name[32], own[PATH_MAX];
    (void)snprintf(name, sizeof name, "libnvrtc.so.%d", major);
    add_candidate(name);
    kiln_own_folder(own); /* in a wheel, this is next to NVIDIA's wheels */
    const char *places[][2] = {
        {kiln_setting("CUDA_HOME"), "lib*"},
        {kiln_setting("CUDA_PATH"), "lib*"},
        {own, "../nvidia/*/lib"},
        {own, "../../nvidia/*/lib"},
        {kiln_setting("VIRTUAL_ENV"), "lib/python3*/site-packages/nvidia/*/lib"},
        {kiln_setting("CONDA_PREFIX"), "lib"},
        {"/usr/local", "cuda*/lib64"},
        {"/opt", "cuda/lib64"},
    };
    glob_t found = {0};
    for (size_t i = 0; i < KILN_LENGTH(places); i++)
        kiln_glob_under(places[i][0], places[i][1], name, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) add_candidate(found.gl_pathv[i]);
    globfree(&found);
}

/* A driver cannot load what a compiler of a later major version made. */
static int newest_usable_major(void) {
    int version = kiln_cuda_driver_version();
    return version ? version / 1000 : NEWEST_MAJOR;
}

static void list_candidates(void) {
    if (kiln_setting("KILN_NVRTC")) {
        add_candidate(kiln_setting("KILN_NVRTC"));
        return;
    }
    for (int major = newest_usable_major(); major >= KILN_CUDA_OLDEST_MAJOR; major--)
        add_candidates_of(major);
}

/* NVRTC opens this companion by its bare name, which fails outside the loader's path. */
static void preload_builtins(const char *path, const kiln_nvrtc *library) {
    const char *slash = strrchr(path, '/');
    char builtins[PATH_MAX];
    if (slash && snprintf(builtins, PATH_MAX, "%.*s/libnvrtc-builtins.so.%d.%d",
                          (int)(slash - path), path, library->major, library->minor) < PATH_MAX)
        (void)dlopen(builtins, RTLD_NOW);
}

static kiln_status open_library(const char *path, kiln_nvrtc **out) {
    static const char *const names[] = {
#define KILN_CU_FUNCTION(name, ...) #name,
#include "drivers/cuda/nvrtc_functions.def"
#undef KILN_CU_FUNCTION
    };
    void *handle = dlopen(path, RTLD_NOW);
    if (!handle) return kiln_fail(KILN_E_UNAVAILABLE, "%s", dlerror());
    kiln_nvrtc_api api;
    const char *missing = kiln_bind_symbols(dlsym, handle, names, KILN_LENGTH(names), &api);
    if (missing) return kiln_fail(KILN_E_UNAVAILABLE, "the NVRTC library lacks %s", missing);
    int count = 0;
    api.nvrtcGetNumSupportedArchs(&count);
    kiln_nvrtc *library = *out = kiln_allocate(1, sizeof *library + (size_t)count * sizeof(int));
    if (!library) return KILN_E_NOMEM;
    *library = (kiln_nvrtc){api, .architecture_count = count};
    api.nvrtcVersion(&library->major, &library->minor);
    api.nvrtcGetSupportedArchs(library->architectures);
    preload_builtins(path, library);
    return KILN_OK;
}

/* Opening holds no lock. Of two threads that race, the first wins. */
static kiln_status open_candidate(struct candidate *candidate) {
    if (candidate->library) return KILN_OK;
    kiln_nvrtc *opened = NULL, *none = NULL;
    KILN_TRY(open_library(candidate->path, &opened));
    if (!atomic_compare_exchange_strong(&candidate->library, &none, opened)) free(opened);
    return KILN_OK;
}

/* The newest architecture that it lists, up to `limit`; or 0. */
static int newest_listed(const kiln_nvrtc *library, int limit) {
    int newest = 0;
    for (int i = 0; i < library->architecture_count; i++)
        if (library->architectures[i] <= limit) newest = library->architectures[i];
    return newest;
}

/* A cubin loads under any driver of its compiler's major version. PTX needs the minor one too.
 * A machine with no driver only compiles. */
static bool driver_accepts(const kiln_nvrtc *library, bool as_ptx) {
    int version = kiln_cuda_driver_version(), major = version / 1000, minor = version % 1000 / 10;
    return !version || library->major < major ||
           (library->major == major && (!as_ptx || library->minor <= minor));
}

/* Sets `*found` to NULL if no library will do. Fails only if none can be opened at all. */
static kiln_status search(int architecture, bool as_ptx, const kiln_nvrtc **found) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_candidates);
    kiln_saved_error earlier;
    kiln_error_save(&earlier);
    bool has_any = false;
    *found = NULL;
    for (int i = 0; i < candidate_count && !*found; i++) {
        kiln_status status = open_candidate(&candidates[i]);
        if (status == KILN_E_NOMEM) return status;
        if (status != KILN_OK) continue;
        const kiln_nvrtc *library = candidates[i].library;
        has_any = true;
        if (newest_listed(library, architecture) == architecture &&
            (!as_ptx || driver_accepts(library, true)))
            *found = library;
    }
    if (has_any) {
        kiln_error_restore(&earlier);
        return KILN_OK;
    }
    if (kiln_setting("KILN_NVRTC"))
        return kiln_fail(KILN_E_UNAVAILABLE, "cuda: KILN_NVRTC cannot be opened: %s",
                         kiln_last_error()->message);
    return kiln_fail(KILN_E_UNAVAILABLE,
                     "cuda: NVRTC (libnvrtc.so.%d) was not found; install the CUDA toolkit or "
                     "kiln-tensor[cuda%s], or set KILN_NVRTC to the library's path",
                     newest_usable_major(), newest_usable_major() == 12 ? "12" : "");
}

/* After a search that has opened every library. */
static kiln_status report_unlisted(int architecture, const char *advice) {
    kiln_text found = {0};
    for (int i = 0; i < candidate_count; i++) {
        const kiln_nvrtc *library = candidates[i].library;
        if (!library || !library->architecture_count) continue;
        char entry[96];
        (void)snprintf(entry, sizeof entry, "NVRTC %d.%d has sm_%d to sm_%d; ", library->major,
                       library->minor, library->architectures[0], newest_listed(library, INT_MAX));
        if (!strstr(kiln_text_chars(&found), entry)) kiln_text_printf(&found, "%s", entry);
    }
    kiln_fail(KILN_E_UNAVAILABLE, "cuda: cannot compile for sm_%d: %s%s", architecture,
              kiln_text_chars(&found), advice);
    kiln_text_free(&found);
    return KILN_E_UNAVAILABLE;
}

static const char *advice_for(int architecture) {
    return architecture < FIRST_ARCHITECTURE_OF_13
               ? "install NVRTC 12 (the wheel nvidia-cuda-nvrtc-cu12), or set KILN_NVRTC to its "
                 "path"
               : "install a newer NVRTC, or set KILN_NVRTC to its path";
}

kiln_status kiln_nvrtc_for(const kiln_target *target, const kiln_nvrtc **nvrtc) {
    KILN_TRY(search(target->architecture, target->uses_ptx, nvrtc));
    return *nvrtc ? KILN_OK
                  : report_unlisted(target->architecture, advice_for(target->architecture));
}

static kiln_status fall_back_on_ptx(kiln_target *target) {
    int usable = 0, listed = 0;
    for (int i = 0; i < candidate_count; i++) {
        const kiln_nvrtc *library = candidates[i].library;
        int nearest = library ? newest_listed(library, target->architecture) : 0;
        if (nearest > listed) listed = nearest;
        if (nearest > usable && driver_accepts(library, true)) usable = nearest;
    }
    if (!usable)
        return report_unlisted(target->architecture,
                               listed ? "the driver is too old for that PTX: update it, or install "
                                        "an NVRTC that lists the GPU"
                                      : advice_for(target->architecture));
    target->architecture = usable;
    target->uses_ptx = true;
    return KILN_OK;
}

kiln_status kiln_nvrtc_fit_target(kiln_target *target) {
    const kiln_nvrtc *library;
    KILN_TRY(search(target->architecture, false, &library));
    if (!library) return fall_back_on_ptx(target);
    if (driver_accepts(library, false)) return KILN_OK;
    return kiln_fail(KILN_E_UNAVAILABLE,
                     "cuda: the driver is for CUDA %d, and cannot load what NVRTC %d makes: update "
                     "it, or set KILN_NVRTC to an older library",
                     newest_usable_major(), library->major);
}
