/* From CUDA source to a cubin or PTX, with NVRTC. */
#include "base/memory.h"
#include "drivers/cuda/nvrtc.h"
#include "drivers/cuda/queue.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct options {
    const kiln_nvrtc *nvrtc;
    char architecture[48];
    const char *list[8];
    int count;
} options;

static kiln_status choose_options(const kiln_target *target, options *out) {
    *out = (options){0};
    KILN_TRY(kiln_nvrtc_for(target, &out->nvrtc));
    int version = out->nvrtc->major * 100 + out->nvrtc->minor;
    snprintf(out->architecture, sizeof out->architecture, "--gpu-architecture=%s_%d%s",
             target->uses_ptx ? "compute" : "sm", target->architecture,
             target->matrix_units & KILN_MATRIX_WGMMA ? "a" : "");
    out->list[out->count++] = out->architecture;
    out->list[out->count++] = "--std=c++17";
    if (!target->is_user_source)
        out->list[out->count++] = "--fmad=false"; /* the IR marks every FMA explicitly */
    /* Leaving out textures and the device runtime shortens every compile. */
    if (version >= 1204 && !target->is_user_source) out->list[out->count++] = "--minimal";
    /* NVRTC's own cache would duplicate ours, and it initialises CUDA, which breaks a
     * later fork. */
    if (version >= 1209) out->list[out->count++] = "--no-cache";
    return KILN_OK;
}

kiln_status kiln_cuda_identify(const kiln_target *target, kiln_text *identity) {
    options chosen;
    KILN_TRY(choose_options(target, &chosen));
    const char *setting = getenv("KILN_NVRTC");
    kiln_text_printf(identity, "nvrtc %d.%d %s", chosen.nvrtc->major, chosen.nvrtc->minor,
                     setting ? setting : "");
    for (int i = 0; i < chosen.count; i++) kiln_text_printf(identity, " %s", chosen.list[i]);
    return identity->failed ? KILN_E_NOMEM : KILN_OK;
}

/* Appends the log, the cubin or the PTX. NVRTC has a size and a copy function for each. */
static kiln_status fetch(cu_program program, int (*measure)(cu_program, size_t *),
                         int (*copy)(cu_program, char *), kiln_text *text) {
    size_t size = 0;
    measure(program, &size);
    char *bytes = kiln_allocate(size + 1, 1);
    if (!bytes) return KILN_E_NOMEM;
    int result = copy(program, bytes);
    kiln_text_append(text, bytes, size);
    free(bytes);
    if (result != 0) return kiln_fail(KILN_E_COMPILE, "cuda: NVRTC gave no output (%d)", result);
    return text->failed ? KILN_E_NOMEM : KILN_OK;
}

static kiln_status report_failure(cu_program program, const options *chosen) {
    const kiln_nvrtc_api *api = &chosen->nvrtc->api;
    kiln_text log = {0};
    kiln_status status = fetch(program, api->nvrtcGetProgramLogSize, api->nvrtcGetProgramLog, &log);
    if (status == KILN_OK)
        status = kiln_fail(KILN_E_COMPILE, "cuda: NVRTC %d.%d failed with %s:\n%.4000s",
                           chosen->nvrtc->major, chosen->nvrtc->minor, chosen->architecture,
                           kiln_text_chars(&log));
    kiln_text_free(&log);
    return status;
}

kiln_status kiln_cuda_compile(const kiln_target *target, const char *source, kiln_text *binary) {
    options chosen;
    KILN_TRY(choose_options(target, &chosen));
    const kiln_nvrtc_api *api = &chosen.nvrtc->api;
    cu_program program;
    int result = api->nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL);
    if (result != 0) return kiln_fail(KILN_E_COMPILE, "cuda: NVRTC did not start (%d)", result);
    kiln_status status = api->nvrtcCompileProgram(program, chosen.count, chosen.list) != 0
                             ? report_failure(program, &chosen)
                         : target->uses_ptx
                             ? fetch(program, api->nvrtcGetPTXSize, api->nvrtcGetPTX, binary)
                             : fetch(program, api->nvrtcGetCUBINSize, api->nvrtcGetCUBIN, binary);
    api->nvrtcDestroyProgram(&program);
    return status;
}
