/* Recognising the launcher by its variables and its process, and finding its MPI library. */
#include "distributed/launcher.h"

#include "base/files.h"
#include "base/integers.h"
#include "base/settings.h"
#include "drivers/vendor.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FLAGS = RTLD_NOW | RTLD_GLOBAL };

/* Each list ends in NULL. */
static const char *const open_mpi_names[] = {"libmpi.so.40", NULL};
static const char *const mpich_names[] = {"libmpich.so.12", "libmpi.so.12", NULL};

typedef struct launcher {
    const char *title, *size_variable;
    const char *const *library_names; /* NULL if it suits both kinds */
} launcher;

/* Slurm comes last, since mpiexec may run within one of its steps. */
static const launcher *find_launcher(void) {
    static const launcher launchers[] = {
        {"Open MPI's launcher", "OMPI_COMM_WORLD_SIZE", open_mpi_names},
        {"a PMI launcher, such as MPICH's,", "PMI_SIZE", mpich_names},
        {"srun", "SLURM_STEP_NUM_TASKS"}};
    for (size_t i = 0; i < KILN_LENGTH(launchers); i++)
        if (kiln_setting(launchers[i].size_variable)) return &launchers[i];
    return NULL;
}

/* 0 if there is none, or it cannot be read. */
static long parent_of(long process) {
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%ld/status", process);
    kiln_text status = {0};
    (void)kiln_file_read(AT_FDCWD, path, 1 << 16, &status);
    const char *field = strstr(kiln_text_chars(&status), "\nPPid:");
    long parent = field ? strtol(field + strlen("\nPPid:"), NULL, 10) : 0;
    kiln_text_free(&status);
    return parent;
}

static bool is_launcher_program(const char *name) {
    static const char *const prefixes[] = {"mpiexec",   "mpirun", "hydra_pmi_proxy",
                                           "pmi_proxy", "orte",   "prte"};
    for (size_t i = 0; i < KILN_LENGTH(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0) return true;
    return false;
}

/* The folder of the nearest ancestor that is a launcher or its daemon, or "". A script or a
 * profiler may stand between that and this process. */
static void find_launcher_folder(char folder[PATH_MAX]) {
    for (long process = getppid(); process > 0; process = parent_of(process)) {
        char link[64];
        (void)snprintf(link, sizeof link, "/proc/%ld/exe", process);
        char *slash = realpath(link, folder) ? strrchr(folder, '/') : NULL;
        if (!slash || !is_launcher_program(slash + 1)) continue;
        *slash = '\0';
        return;
    }
    *folder = '\0';
}

static void *open_by_name(const char *const *names, int flags) {
    void *library = NULL;
    for (; *names && !library; names++) library = dlopen(*names, flags);
    return library;
}

static void *open_under(const char *root, const char *folder, const char *const *names) {
    void *library = NULL;
    for (; *names && !library; names++) library = kiln_open_under(root, folder, *names, FLAGS);
    return library;
}

/* One that the host has loaded comes first, since a process can start MPI only once. */
static void *open_one_of(const char *const *names) {
    char beside_launcher[PATH_MAX], own[PATH_MAX];
    find_launcher_folder(beside_launcher);
    kiln_own_folder(own);
    void *library = open_by_name(names, FLAGS | RTLD_NOLOAD);
    if (!library) library = open_under(beside_launcher, "../lib*", names);
    if (!library) library = open_by_name(names, FLAGS);
    /* A wheel is in lib/python3.x/site-packages/kiln. */
    const char *environments[][2] = {{own, "../../.."},
                                     {kiln_setting("VIRTUAL_ENV"), "lib"},
                                     {kiln_setting("CONDA_PREFIX"), "lib"}};
    for (size_t i = 0; i < KILN_LENGTH(environments) && !library; i++)
        library = open_under(environments[i][0], environments[i][1], names);
    return library;
}

/* The other kind is worth a try, since Open MPI can be built to speak PMI, and MPICH PMIx. */
void *kiln_launcher_open_mpi(void) {
    if (kiln_setting("KILN_MPI")) return dlopen(kiln_setting("KILN_MPI"), FLAGS);
    const launcher *found = find_launcher();
    bool prefers_mpich = found && found->library_names
                             ? found->library_names == mpich_names
                             : open_by_name(mpich_names, FLAGS | RTLD_NOLOAD) != NULL;
    void *library = open_one_of(prefers_mpich ? mpich_names : open_mpi_names);
    return library ? library : open_one_of(prefers_mpich ? open_mpi_names : mpich_names);
}

kiln_status kiln_launcher_check_size(int size, const char *library_path) {
    const launcher *found = find_launcher();
    int started = found ? kiln_setting_integer(found->size_variable, 1, INT32_MAX, size) : size;
    if (started == size) return KILN_OK;
    return kiln_fail(KILN_E_UNAVAILABLE,
                     "mpi: %s started %d processes (%s), but the library %s sees %d: set KILN_MPI "
                     "to the library that belongs to the launcher, or use this library's mpiexec",
                     found->title, started, found->size_variable, library_path, size);
}
