/* Helpers for every kind of export: identifiers, targets, headers and files. */
#ifndef KILN_EXPORT_FILES_H
#define KILN_EXPORT_FILES_H

#include <kiln/export.h>

#include "export/unit.h"

/* Up to 64 letters, digits and underscores, of which the first is a letter. Users' text reaches
 * generated files only through this. */
kiln_short_text kiln_export_identifier(const char *text);
const char *kiln_export_c_type(kiln_dtype dtype);
/* A CPU or CUDA device to schedule for. */
kiln_device *kiln_export_target(const char *name);
/* As in "90a". */
const char *kiln_export_architecture(const kiln_target *target, kiln_printer *strings);
const char *kiln_export_upper_case(const char *identifier, kiln_printer *strings);

kiln_status kiln_export_write_file(const char *folder, const char *name, const char *suffix,
                                   const kiln_text *contents);
/* NAME.h with these declarations, and NAME.c or NAME.cu. `unit` is NULL if the kernels are in
 * files of their own. */
kiln_status kiln_export_write_c(const char *folder, const char *name, const kiln_unit *unit,
                                const char *declarations, const kiln_text *source);

#endif
