/* The quota of CPUs, from files laid out as Linux's control groups are. */
#include "support/check.h"

#include "base/machine.h"

#include <stdio.h>
#include <sys/stat.h>

static void put(const char *folder, const char *name, const char *text) {
    char path[512];
    mkdir(kiln_test_path(folder).chars, 0700);
    (void)snprintf(path, sizeof path, "%s/%s", kiln_test_path(folder).chars, name);
    FILE *file = fopen(path, "w");
    KILN_CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

KILN_TEST(the_tightest_quota_of_any_parent_counts) {
    put("pod", "cpu.max", "150000 100000\n");
    put("pod/job", "cpu.max", "max 100000\n");
    KILN_CHECK_EQ(kiln_cpu_quota("0::/pod/job\n", kiln_test_path(".").chars), 2);
    KILN_CHECK(kiln_cpu_quota("0::/other\n", kiln_test_path(".").chars) >= 64);
}

KILN_TEST(the_first_version_has_a_folder_for_each_controller) {
    put("cpu,cpuacct", "cpu.cfs_quota_us", "300000\n");
    put("cpu,cpuacct", "cpu.cfs_period_us", "100000\n");
    KILN_CHECK_EQ(kiln_cpu_quota("5:memory:/a\n4:cpu,cpuacct:/a\n", kiln_test_path(".").chars), 3);
}

KILN_TEST(memory_is_limited_likewise) {
    put("box", "memory.max", "1073741824\n");
    put("box/job", "memory.max", "max\n");
    put("memory", "memory.limit_in_bytes", "4096\n");
    KILN_CHECK_EQ(kiln_memory_limit("0::/box/job\n", kiln_test_path(".").chars), 1 << 30);
    KILN_CHECK_EQ(kiln_memory_limit("5:memory:/a\n", kiln_test_path(".").chars), 4096);
}
