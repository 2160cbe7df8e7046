/* The host's CPUs, caches and instruction set. */
#ifndef KILN_BASE_MACHINE_H
#define KILN_BASE_MACHINE_H

#include "base/target.h"
#include "base/text.h"

enum { KILN_MAX_THREADS = 1024 };

/* $KILN_THREADS, or else what the CPU set and the quota allow. Fixed at the first call. */
int kiln_thread_count(void);
/* The tightest quota on a control group or its ancestors, in whole CPUs, or KILN_MAX_THREADS.
 * `groups` is the text of /proc/self/cgroup, and `root` is where the hierarchies are mounted. */
int kiln_cpu_quota(const char *groups, const char *root);
/* The same for bytes of memory, or INT64_MAX. */
int64_t kiln_memory_limit(const char *groups, const char *root);
/* The host's bytes of memory, or its control groups' limit if that is less. */
uint64_t kiln_machine_memory(void);

kiln_isa kiln_machine_isa(void);
bool kiln_machine_has_dot_products(kiln_isa isa);
bool kiln_machine_has_bf16_products(kiln_isa isa);
/* Asks Linux to let this process use AMX. False if the CPU lacks it, or Linux refuses. */
bool kiln_machine_enable_amx(void);
/* The bytes of one core's data cache at level 1 or 2. */
size_t kiln_machine_cache(int level);
kiln_short_text kiln_machine_model(void);

#endif
