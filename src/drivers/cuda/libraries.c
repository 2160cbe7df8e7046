/* Finding and opening libcuda. */
#include "drivers/cuda/libraries.h"

#include "base/integers.h"
#include "base/text.h"
#include "drivers/vendor.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

kiln_cuda_api kiln_cuda;
bool kiln_cuda_forked;

/* Why the library cannot be used. Empty if it can. */
static kiln_short_text driver_problem;

#define KILN_CU_FUNCTION(name, ...) #name,
static const char *const driver_symbols[] = {
#include "drivers/cuda/driver_functions.def"
};
#undef KILN_CU_FUNCTION

static void open_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        snprintf(driver_problem.chars, sizeof driver_problem.chars,
                 "no NVIDIA driver is installed (libcuda.so.1 was not found)");
        return;
    }
    const char *missing =
        kiln_bind_symbols(dlsym, library, driver_symbols, KILN_LENGTH(driver_symbols), &kiln_cuda);
    if (missing)
        snprintf(driver_problem.chars, sizeof driver_problem.chars,
                 "the NVIDIA driver lacks %s; Kiln needs one for CUDA %d or later", missing,
                 KILN_CUDA_OLDEST_MAJOR);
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

int kiln_cuda_driver_version(void) {
    int version = 0;
    return driver_is_open() && kiln_cuda.cuDriverGetVersion(&version) == 0 ? version : 0;
}
