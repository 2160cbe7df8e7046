/* Names, targets and files. */
#include "export/files.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/files.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

extern const char kiln_prelude_header_in[];

static bool is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

kiln_short_text kiln_export_identifier(const char *text) {
    kiln_short_text name;
    (void)snprintf(name.chars, 65, "%s%s", is_letter(*text) ? "" : "k_", text);
    for (char *c = name.chars; *c; c++)
        if (!is_letter(*c) && (*c < '0' || *c > '9')) *c = '_';
    return name;
}

const char *kiln_export_c_type(kiln_dtype dtype) {
    static const char *const types[] = {"uint8_t",  "int8_t",   "int16_t",  "int32_t",  "int64_t",
                                        "uint8_t",  "uint16_t", "uint32_t", "uint64_t", "uint16_t",
                                        "uint16_t", "float",    "double",   "uint8_t",  "uint8_t"};
    return types[kiln_part_type(dtype)];
}

kiln_device *kiln_export_target(const char *name) {
    kiln_device *device = kiln_device_offline(name);
    if (!device || device->target.language == KILN_LANGUAGE_C ||
        device->target.language == KILN_LANGUAGE_CUDA)
        return device;
    kiln_fail(KILN_E_ARGUMENT, "export: the target must be a CPU or CUDA, not %s", name);
    return NULL;
}

const char *kiln_export_architecture(const kiln_target *target, kiln_printer *strings) {
    return kiln_format(strings, "%d%s", target->architecture,
                       target->matrix_units & KILN_MATRIX_WGMMA ? "a" : "");
}

const char *kiln_export_upper_case(const char *identifier, kiln_printer *strings) {
    kiln_short_text upper = kiln_export_identifier(identifier);
    for (char *c = upper.chars; *c; c++)
        if (is_letter(*c)) *c &= ~0x20;
    return kiln_format(strings, "%s", upper.chars);
}

kiln_status kiln_export_write_file(const char *folder, const char *name, const char *suffix,
                                   const kiln_text *contents) {
    if (contents->failed) return KILN_E_NOMEM;
    if (!folder || !*folder) return kiln_fail(KILN_E_ARGUMENT, "export: expected a folder");
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s%s", folder, name, suffix) >= PATH_MAX) {
        errno = ENAMETOOLONG;
    } else {
        for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
            *slash = 0;
            (void)mkdir(path, 0777);
        }
        if (kiln_file_replace(AT_FDCWD, path, contents->chars, contents->length)) return KILN_OK;
    }
    int reason = errno;
    kiln_fail(KILN_E_IO, "cannot write %.1000s: %s", path, strerror(reason));
    errno = reason;
    return KILN_E_IO;
}

kiln_status kiln_export_write_c(const char *folder, const char *name, const kiln_unit *unit,
                                const char *declarations, const kiln_text *source) {
    kiln_printer out = {0};
    bool is_cuda = unit && kiln_unit_is_cuda(unit);
    const char *command =
        !unit ? kiln_format(&out, "cc -O2 -c %s.c %s_*.c, and link with -lm", name, name)
        : is_cuda
            ? kiln_format(
                  &out, "nvcc -std=c++17 --fmad=false -gencode arch=compute_%s,code=%s_%s -c %s.cu",
                  kiln_export_architecture(&unit->target, &out),
                  unit->target.uses_ptx ? "compute" : "sm",
                  kiln_export_architecture(&unit->target, &out), name)
            : kiln_format(&out, "cc -O2 -c %s.c, for %s CPUs, and link with -lm", name,
                          kiln_isa_name(unit->target.isa));
    const char *fields[] = {declarations, kiln_export_upper_case(name, &out), command};
    kiln_text_printf(&out.text, "%s", kiln_format_pattern(&out, kiln_prelude_header_in, fields));
    kiln_status status = kiln_export_write_file(folder, name, is_cuda ? ".cu" : ".c", source);
    if (status == KILN_OK) status = kiln_export_write_file(folder, name, ".h", &out.text);
    kiln_printer_free(&out);
    return status;
}
