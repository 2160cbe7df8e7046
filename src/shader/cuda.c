/* The parameters of a user's CUDA kernel. NVRTC has no reflection, so the source is compiled a
 * second time, with a probe that makes the compiler write the answer into the binary. */
#include "shader/shader.h"

#include "base/error.h"
#include "runtime/compile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const char kiln_prelude_cuda_probe_cu[];

/* Demangles a C++ function outside any namespace, whose symbol is _Z, a length, and the name. */
static kiln_short_text demangle(const char *mangled) {
    char *name = (char *)mangled;
    long length = strncmp(mangled, "_Z", 2) == 0 ? strtol(mangled + 2, &name, 10) : 0;
    kiln_short_text plain;
    (void)snprintf(plain.chars, sizeof plain.chars, "%.*s", length > 0 ? (int)length : 200,
                   length > 0 ? name : mangled);
    return plain;
}

/* Each kernel has a section for its arguments, which is named after it. */
static kiln_status find_entry(const kiln_text *binary, kiln_interface *interface) {
    static const char section[] = ".nv.constant0.";
    const char *end = binary->chars + binary->length, *chosen = NULL;
    bool is_ambiguous = false;
    for (const char *at = binary->chars;
         (at = memmem(at, (size_t)(end - at), section, strlen(section)));) {
        at += strlen(section);
        if (interface->entry[0] && strcmp(demangle(at).chars, interface->entry) != 0) continue;
        is_ambiguous |= chosen && strcmp(chosen, at) != 0;
        chosen = at;
    }
    if (!chosen || is_ambiguous || strlen(chosen) >= sizeof interface->entry)
        return kiln_fail(KILN_E_ARGUMENT,
                         "the entry must name one __global__ function of the source, outside any "
                         "namespace, but %s",
                         is_ambiguous ? "there are several" : "there is none");
    memcpy(interface->entry, chosen, strlen(chosen) + 1);
    return KILN_OK;
}

static kiln_status read_parameter_codes(const kiln_text *probed, kiln_interface *interface) {
    static const char mark[] = "kiln-takes:";
    const char *codes = memmem(probed->chars, probed->length, mark, sizeof mark);
    if (!codes)
        return kiln_fail(KILN_E_INTERNAL, "cuda: the compiler left out the kernel's description");
    codes += sizeof mark;
    if (strlen(codes) > KILN_MAX_PARAMS)
        return kiln_fail(KILN_E_LIMIT, "the kernel has more than %d arguments", KILN_MAX_PARAMS);
    for (; *codes; codes++) {
        if (*codes == '?')
            return kiln_fail(KILN_E_TYPE,
                             "%s: argument %d may be a pointer, or a number of a built-in type",
                             demangle(interface->entry).chars, interface->param_count);
        bool is_buffer = *codes >= 'a';
        interface->params[interface->param_count++] = (kiln_interface_param){
            is_buffer, *codes == 'w', is_buffer ? KILN_AUTO : (kiln_dtype)(*codes - 'A')};
    }
    return KILN_OK;
}

/* The interface is read from cubins, even where the device loads PTX. */
kiln_status kiln_cuda_inspect(const kiln_target *device, const char *source, kiln_text *binary,
                              kiln_interface *interface) {
    kiln_target target = *device;
    target.is_user_source = true;
    KILN_TRY(kiln_compile_source(&target, "shader", source, binary));
    target.uses_ptx = false;
    kiln_text cubin = {0};
    kiln_status status =
        device->uses_ptx ? kiln_compile_source(&target, "shader", source, &cubin) : KILN_OK;
    if (status == KILN_OK) status = find_entry(device->uses_ptx ? &cubin : binary, interface);
    kiln_text_free(&cubin);
    KILN_TRY(status);
    kiln_text longer = {0}, probed = {0};
    kiln_text_printf(&longer, "%s\n#define KILN_ENTRY %s\n%s", source,
                     demangle(interface->entry).chars, kiln_prelude_cuda_probe_cu);
    status =
        longer.failed ? KILN_E_NOMEM : kiln_compile_source(&target, "probe", longer.chars, &probed);
    if (status == KILN_OK) status = read_parameter_codes(&probed, interface);
    kiln_text_free(&longer);
    kiln_text_free(&probed);
    return status;
}
