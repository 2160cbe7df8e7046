/* Running hand-written CUDA straight on the driver, on a real GPU or the emulator. */
#ifndef KILN_TESTS_DRIVERS_CUDA_HARNESS_H
#define KILN_TESTS_DRIVERS_CUDA_HARNESS_H

#include "drivers/driver.h"
#include "support/check.h"

#include <string.h>

extern const char kiln_prelude_cuda_ptx_cu[], kiln_prelude_cuda_hopper_cu[];

static const kiln_driver *const driver = &kiln_driver_cuda;
static kiln_queue *queue;
static kiln_target target;
static kiln_short_text description;

static inline void open_gpu(unsigned matrix_units) {
    if (!queue && driver->open(0, &queue, &target, &description) != KILN_OK)
        KILN_SKIP("no GPU: %s", kiln_last_error()->message);
    if (matrix_units & ~target.matrix_units) KILN_SKIP("no GPU with these matrix instructions");
}

/* The source follows the preludes, and `defines` goes between them. */
static inline kiln_function *build(const char *defines, const char *source) {
    kiln_text whole = {0}, binary = {0};
    bool hopper = target.matrix_units & KILN_MATRIX_WGMMA;
    kiln_text_printf(&whole, "%s%s%s\n%s", kiln_prelude_cuda_ptx_cu,
                     hopper ? kiln_prelude_cuda_hopper_cu : "", defines, source);
    KILN_CHECK_OK(driver->compile(&target, kiln_text_chars(&whole), &binary));
    static kiln_function *function;
    if (function) driver->unload(queue, function);
    function = NULL;
    KILN_CHECK_OK(driver->load(queue, &binary, &(kiln_prototype){0}, NULL, &function));
    kiln_text_free(&whole);
    kiln_text_free(&binary);
    return function;
}

static inline uint64_t upload(const void *data, size_t bytes) {
    uint64_t address;
    KILN_CHECK_OK(driver->allocate(queue, bytes, &address));
    kiln_transfer transfer = {KILN_HOST_TO_DEVICE, address, (uintptr_t)data, bytes};
    KILN_CHECK_OK(driver->copy(queue, &transfer));
    return address;
}

/* Also frees the device's memory. */
static inline void download(void *data, uint64_t address, size_t bytes) {
    kiln_transfer transfer = {KILN_DEVICE_TO_HOST, (uintptr_t)data, address, bytes};
    KILN_CHECK_OK(driver->copy(queue, &transfer));
    driver->free(queue, address, bytes);
}

#endif
