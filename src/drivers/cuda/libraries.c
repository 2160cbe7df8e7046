/* Finding and opening libcuda and libnvrtc. */
#include "drivers/cuda/libraries.h"

#include "base/integers.h"
#include "base/text.h"
#include "drivers/vendor.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13 };

kiln_cuda_api kiln_cuda;
kiln_nvrtc_api kiln_nvrtc;
bool kiln_cuda_forked;

/* Why each library cannot be used. Empty if it can. */
static kiln_short_text driver_problem, nvrtc_problem;
#define NOTE(problem, ...) snprintf((problem).chars, sizeof(problem).chars, __VA_ARGS__)

#define KILN_CU_FUNCTION(name, ...) #name,
static const char *const driver_symbols[] = {
#include "drivers/cuda/driver_functions.def"
};
static const char *const nvrtc_symbols[] = {
#include "drivers/cuda/nvrtc_functions.def"
};
#undef KILN_CU_FUNCTION

static void open_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        NOTE(driver_problem, "no NVIDIA driver is installed (libcuda.so.1 was not found)");
        return;
    }
    const char *missing =
        kiln_bind_symbols(dlsym, library, driver_symbols, KILN_LENGTH(driver_symbols), &kiln_cuda);
    if (missing)
        NOTE(driver_problem, "the NVIDIA driver lacks %s; Kiln needs one for CUDA %d or later",
             missing, OLDEST_MAJOR);
#define KILN_CU_FUNCTION(name, ...)                                                                \
    kiln_bind_symbols(dlsym, library, &(const char *){#name}, 1, (void *)&kiln_cuda.name);
#include "drivers/cuda/later_functions.def"
#undef KILN_CU_FUNCTION
}

/* Opens the library without starting CUDA, which a process that only compiles never does. */
static bool driver_is_open(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_driver);
    return !driver_problem.chars[0];
}

static const char *error_text(int result) {
    const char *text = NULL;
    return kiln_cuda.cuGetErrorString(result, &text) == 0 ? text : "unknown error";
}

static void note_fork(void) { kiln_cuda_forked = true; }

static int start_result;

static void start_driver(void) {
    start_result = kiln_cuda.cuInit(0);
    if (start_result == 0 && pthread_atfork(NULL, NULL, note_fork) != 0)
        start_result = KILN_CU_OUT_OF_MEMORY;
}

kiln_status kiln_cuda_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (kiln_cuda_forked)
        return kiln_fail(KILN_E_UNAVAILABLE,
                         "cuda: this process was forked after CUDA started, so it cannot use the "
                         "GPU; start it with exec or Python's \"spawn\" method instead");
    if (!driver_is_open()) return kiln_fail(KILN_E_UNAVAILABLE, "cuda: %s", driver_problem.chars);
    pthread_once(&once, start_driver);
    if (start_result == 0) return KILN_OK;
    return kiln_fail(KILN_E_UNAVAILABLE, "cuda: the NVIDIA driver did not start: %s",
                     error_text(start_result));
}

kiln_status kiln_cuda_check(int result, const char *doing) {
    if (result == 0) return KILN_OK;
    kiln_status status = result == KILN_CU_OUT_OF_MEMORY      ? KILN_E_NOMEM
                         : result == KILN_CU_OUT_OF_RESOURCES ? KILN_E_LIMIT
                                                              : KILN_E_DEVICE;
    return kiln_fail(status, "cuda: cannot %s: %s", doing, error_text(result));
}

static void *open_first_match(const char *pattern) {
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0) return NULL;
    void *library = NULL;
    for (size_t i = 0; i < found.gl_pathc && !library; i++)
        library = dlopen(found.gl_pathv[i], RTLD_NOW);
    globfree(&found);
    return library;
}

static void *open_nvrtc_under(const char *root, const char *folder, int major) {
    char pattern[2 * PATH_MAX];
    if (!root || !*root) return NULL;
    snprintf(pattern, sizeof pattern, "%s/%s/libnvrtc.so.%d", root, folder, major);
    void *library = open_first_match(pattern);
    /* NVRTC opens this companion by its bare name, which fails outside the loader's path. */
    snprintf(pattern, sizeof pattern, "%s/%s/libnvrtc-builtins.so.%d.*", root, folder, major);
    if (library) open_first_match(pattern);
    return library;
}

/* The folder of the file that holds this code, which in a wheel is next to NVIDIA's wheels. */
static void own_folder(char folder[PATH_MAX]) {
    Dl_info info;
    char *slash = NULL;
    if (dladdr(&kiln_cuda, &info) && realpath(info.dli_fname, folder)) slash = strrchr(folder, '/');
    *(slash ? slash : folder) = '\0';
}

static void *find_nvrtc(int major) {
    char name[32], own[PATH_MAX];
    snprintf(name, sizeof name, "libnvrtc.so.%d", major);
    void *library = dlopen(name, RTLD_NOW);
    own_folder(own);
    const char *places[][2] = {
        {getenv("CUDA_HOME"), "lib*"},
        {getenv("CUDA_PATH"), "lib*"},
        {own, "../nvidia/*/lib"},
        {own, "../../nvidia/*/lib"},
        {getenv("VIRTUAL_ENV"), "lib/python3*/site-packages/nvidia/*/lib"},
        {getenv("CONDA_PREFIX"), "lib"},
        {"/usr/local", "cuda*/lib64"},
        {"/opt", "cuda/lib64"},
    };
    for (size_t i = 0; i < KILN_LENGTH(places) && !library; i++)
        library = open_nvrtc_under(places[i][0], places[i][1], major);
    return library;
}

/* A driver cannot load what a compiler of a later major version made. */
static int newest_usable_major(void) {
    int version = 0;
    if (!driver_is_open() || kiln_cuda.cuDriverGetVersion(&version) != 0) return NEWEST_MAJOR;
    return version / 1000;
}

static void open_nvrtc(void) {
    const char *setting = getenv("KILN_NVRTC");
    void *library = NULL;
    if (setting && *setting) {
        library = dlopen(setting, RTLD_NOW);
        if (!library) NOTE(nvrtc_problem, "KILN_NVRTC cannot be opened: %s", dlerror());
    } else {
        int newest = newest_usable_major();
        for (int major = newest; major >= OLDEST_MAJOR && !library; major--)
            library = find_nvrtc(major);
        if (!library)
            NOTE(nvrtc_problem,
                 "NVRTC (libnvrtc.so.%d) was not found; install the CUDA toolkit or the "
                 "nvidia-cuda-nvrtc wheel, or set KILN_NVRTC to the library's path",
                 newest);
    }
    if (!library) return;
    const char *missing =
        kiln_bind_symbols(dlsym, library, nvrtc_symbols, KILN_LENGTH(nvrtc_symbols), &kiln_nvrtc);
    if (missing) NOTE(nvrtc_problem, "the NVRTC library lacks %s", missing);
}

kiln_status kiln_nvrtc_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_nvrtc);
    if (!nvrtc_problem.chars[0]) return KILN_OK;
    return kiln_fail(KILN_E_UNAVAILABLE, "cuda: %s", nvrtc_problem.chars);
}
