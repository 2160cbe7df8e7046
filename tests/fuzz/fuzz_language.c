/* A libFuzzer target, which `make fuzz` builds and runs: whatever the text, the front end and the
 * lowerings give code or a diagnostic. */
#include <kiln/kiln.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check_failure(void) {
    kiln_status status = kiln_last_error()->status;
    if (status == KILN_E_SOURCE || status == KILN_E_LIMIT) return;
    (void)fprintf(stderr, "%s\n", kiln_last_error()->message);
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const targets[] = {"avx2", "sm_80", "sm_90a"};
    char *source = calloc(size + 1, 1);
    if (!source) return 0;
    memcpy(source, data, size);
    kiln_kernel *kernel = kiln_kernel_create(source, &(kiln_kernel_options){.quiet = true});
    char *code = kiln_kernel_compile(kernel, targets[size % 3], KILN_EMIT_SOURCE, NULL);
    if (!code) check_failure();
    free(code);
    kiln_kernel_free(kernel);
    free(source);
    return 0;
}
