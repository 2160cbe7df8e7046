/* A tile kernel as source, which the files for C and for the frameworks build on. */
#ifndef KILN_EXPORT_KERNEL_H
#define KILN_EXPORT_KERNEL_H

#include "export/files.h"
#include "kernel/kernel.h"

typedef struct kiln_kernel_export {
    const kiln_kernel *kernel;
    const kiln_export_options *options;
    const char *name;
    const char *folder; /* NULL if only the source is wanted */
    kiln_printer out;   /* gets the source */
    bool may_alias;     /* the word after the arguments then says whether a read overlaps a written
                           pointer */
} kiln_kernel_export;

/* Prints the kernel for the unit's target, then `static int run(const u64 *arguments, CONTEXT)`,
 * and `code`. */
kiln_status kiln_export_print_kernel(kiln_kernel_export *self, kiln_unit *unit, const char *code);

/* frameworks.c */
kiln_status kiln_export_op(kiln_kernel_export *self, kiln_export_format format);

#endif
