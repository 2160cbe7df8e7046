/* The settings of kiln_set_local_size() and kiln_set_images(). */
#ifndef KILN_RUNTIME_PREFERENCES_H
#define KILN_RUNTIME_PREFERENCES_H

#include "ir/ir.h"
#include "runtime/device.h"

/* Changes whenever one is set, so that cached plans expire. */
uint64_t kiln_preferences_epoch(void);
/* The threads of a work group, or 0 if Kiln may choose. */
int kiln_preferred_threads(const kiln_device *device);
/* Copies the preferences into the kernel's hints. */
void kiln_apply_preferences(const kiln_device *device, kiln_ir *ir);

kiln_status kiln_check_local_size(const kiln_device *device, const int64_t size[3]);

#endif
