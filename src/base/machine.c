/* Host properties, from cpuid, sysfs and cgroups. */
#include "base/machine.h"

#include "base/files.h"
#include "base/integers.h"
#include "base/settings.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

/* The first 255 bytes of the file folder/name, or "" if it cannot be read. */
static kiln_short_text read_start(const char *folder, const char *name) {
    kiln_short_text text = {""};
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX) return text;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return text;
    if (read(descriptor, text.chars, sizeof text.chars - 1) < 0) text.chars[0] = '\0';
    close(descriptor);
    return text;
}

static int64_t read_number(const char *folder, const char *name) {
    return strtoll(read_start(folder, name).chars, NULL, 10);
}

/* cgroup v2 keeps "quota period" in one file, and v1 in two. "max" and -1 mean no limit. */
static int64_t group_quota(const char *folder) {
    kiln_short_text both = read_start(folder, "cpu.max");
    char *rest;
    int64_t quota = strtoll(both.chars, &rest, 10), period = strtoll(rest, NULL, 10);
    if (quota <= 0) {
        quota = read_number(folder, "cpu.cfs_quota_us");
        period = read_number(folder, "cpu.cfs_period_us");
    }
    return quota > 0 && period > 0 ? kiln_divide_up(quota, period) : KILN_MAX_THREADS;
}

static int64_t group_memory(const char *folder) {
    int64_t bytes = read_number(folder, "memory.max");
    if (bytes <= 0) bytes = read_number(folder, "memory.limit_in_bytes");
    return bytes > 0 ? bytes : INT64_MAX;
}

typedef int64_t (*limit_reader)(const char *folder);

static int64_t inherited_limit(const char *root, const char *controllers, char *group,
                               limit_reader read_limit) {
    int64_t least = INT64_MAX;
    for (;;) {
        char folder[PATH_MAX];
        if (snprintf(folder, sizeof folder, "%s/%s%s", root, controllers, group) < PATH_MAX)
            least = kiln_least(least, read_limit(folder));
        char *last = strrchr(group, '/');
        if (!last) return least;
        *last = '\0';
    }
}

static int64_t tightest_limit(const char *groups, const char *root, const char *controller,
                              limit_reader read_limit) {
    int64_t least = INT64_MAX;
    for (const char *line = groups; *line; line += strcspn(line, "\n"), line += *line != '\0') {
        char controllers[64] = "", group[1024];
        if (sscanf(line, "%*d::%1023[^\n]", group) == 1 ||
            (sscanf(line, "%*d:%63[^:]:%1023[^\n]", controllers, group) == 2 &&
             strstr(controllers, controller)))
            least = kiln_least(least, inherited_limit(root, controllers, group, read_limit));
    }
    return least;
}

int kiln_cpu_quota(const char *groups, const char *root) {
    return (int)kiln_least(tightest_limit(groups, root, "cpu", group_quota), KILN_MAX_THREADS);
}

int64_t kiln_memory_limit(const char *groups, const char *root) {
    return tightest_limit(groups, root, "memory", group_memory);
}

static int64_t own_limit(const char *controller, limit_reader read_limit) {
    kiln_text groups = {0};
    (void)kiln_file_read(AT_FDCWD, "/proc/self/cgroup", 1 << 16, &groups);
    int64_t limit =
        tightest_limit(kiln_text_chars(&groups), "/sys/fs/cgroup", controller, read_limit);
    kiln_text_free(&groups);
    return limit;
}

uint64_t kiln_machine_memory(void) {
    return (uint64_t)kiln_least((int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                                own_limit("memory", group_memory));
}

static int thread_count;

static void count_threads(void) {
    cpu_set_t set;
    int64_t allowed = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set)
                                                                  : sysconf(_SC_NPROCESSORS_ONLN);
    allowed = kiln_clamp(allowed, 1, kiln_least(own_limit("cpu", group_quota), KILN_MAX_THREADS));
    thread_count = kiln_setting_integer("KILN_THREADS", 1, KILN_MAX_THREADS, (int)allowed);
}

int kiln_thread_count(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, count_threads);
    return thread_count;
}

size_t kiln_machine_cache(int level) {
    enum { MAX_CACHES = 4, USUAL_L1 = 32 << 10, USUAL_L2 = 512 << 10 };
    for (int i = 0; i < MAX_CACHES; i++) {
        char folder[64];
        (void)snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu0/cache/index%d", i);
        if (read_number(folder, "level") != level) continue;
        if (strstr(read_start(folder, "type").chars, "Instruction")) continue;
        int64_t kibibytes = read_number(folder, "size");
        if (kibibytes > 0) return (size_t)kibibytes << 10;
    }
#ifdef _SC_LEVEL1_DCACHE_SIZE
    long bytes = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
    if (bytes > 0) return (size_t)bytes;
#endif
    return level == 1 ? USUAL_L1 : USUAL_L2;
}

#ifdef __x86_64__

kiln_isa kiln_machine_isa(void) {
    unsigned a, b, features = 0, d;
    __get_cpuid(1, &a, &b, &features, &d);
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !(features & bit_F16C))
        return KILN_ISA_GENERIC;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return wide ? KILN_ISA_AVX512 : KILN_ISA_AVX2;
}

bool kiln_machine_has_dot_products(kiln_isa isa) {
    enum { AVX_VNNI = 1 << 4 };
    unsigned features = 0, b, c, d;
    __get_cpuid_count(7, 1, &features, &b, &c, &d);
    return isa == KILN_ISA_AVX512 ? __builtin_cpu_supports("avx512vnni")
                                  : isa == KILN_ISA_AVX2 && features & AVX_VNNI;
}

bool kiln_machine_has_bf16_products(kiln_isa isa) {
    enum { AVX512_BF16 = 1 << 5 };
    unsigned features = 0, b, c, d;
    __get_cpuid_count(7, 1, &features, &b, &c, &d);
    return isa == KILN_ISA_AVX512 && features & AVX512_BF16;
}

/* The registers make every signal frame larger, so Linux refuses if some thread's alternate signal
 * stack is too small for them. */
bool kiln_machine_enable_amx(void) {
    enum {
        BF16_TILE_INT8 = 1 << 22 | 1 << 24 | 1 << 25,
        REQUEST_PERMISSION = 0x1023,
        TILE_DATA = 18
    };
    unsigned a, b, c, features = 0;
    __get_cpuid_count(7, 0, &a, &b, &c, &features);
    return (features & BF16_TILE_INT8) == BF16_TILE_INT8 &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

kiln_short_text kiln_machine_model(void) {
    const unsigned first_brand_leaf = 0x80000002;
    unsigned words[4][4] = {0};
    for (unsigned i = 0; i < 3; i++)
        __get_cpuid(first_brand_leaf + i, &words[i][0], &words[i][1], &words[i][2], &words[i][3]);
    const char *brand = (const char *)words;
    brand += strspn(brand, " ");
    int length = (int)strlen(brand);
    while (length && brand[length - 1] == ' ') length--;
    kiln_short_text model = {"x86-64"};
    if (length) (void)snprintf(model.chars, sizeof model.chars, "%.*s", length, brand);
    return model;
}

#elif defined(__aarch64__)

kiln_isa kiln_machine_isa(void) { return KILN_ISA_NEON; }
bool kiln_machine_has_dot_products(kiln_isa isa) {
    return isa == KILN_ISA_NEON && getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}

bool kiln_machine_has_bf16_products(kiln_isa isa) {
    enum { BF16 = 1 << 14 };
    return kiln_machine_has_dot_products(isa) && getauxval(AT_HWCAP2) & BF16;
}

bool kiln_machine_enable_amx(void) { return false; }

kiln_short_text kiln_machine_model(void) {
    kiln_short_text id = read_start("/sys/devices/system/cpu/cpu0/regs/identification", "midr_el1");
    unsigned long main_id = strtoul(id.chars, NULL, 16);
    kiln_short_text model;
    (void)snprintf(model.chars, sizeof model.chars, "AArch64 maker 0x%02lx part 0x%03lx",
                   main_id >> 24 & 0xff, main_id >> 4 & 0xfff);
    return model;
}

#else

kiln_isa kiln_machine_isa(void) { return KILN_ISA_GENERIC; }
bool kiln_machine_has_dot_products(kiln_isa isa) { return (void)isa, false; }
bool kiln_machine_has_bf16_products(kiln_isa isa) { return (void)isa, false; }
bool kiln_machine_enable_amx(void) { return false; }
kiln_short_text kiln_machine_model(void) { return (kiln_short_text){"CPU"}; }

#endif
