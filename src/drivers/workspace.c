/* Temporary folders, in the first of the usual places that allows them. */
#include "drivers/tools.h"

#include "base/integers.h"
#include "base/settings.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

static bool create_in(const char *parent, bool executable, kiln_workspace *workspace) {
    struct statvfs mount;
    if (statvfs(parent, &mount) != 0) return false;
    errno = EPERM;
    if (executable && (mount.f_flag & ST_NOEXEC)) return false;
    errno = ENAMETOOLONG;
    if (snprintf(workspace->path, PATH_MAX, "%s/kiln-XXXXXX", parent) >= PATH_MAX) return false;
    if (!mkdtemp(workspace->path)) return false;
    workspace->folder = open(workspace->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (workspace->folder < 0) rmdir(workspace->path);
    return workspace->folder >= 0;
}

kiln_status kiln_workspace_create(kiln_workspace *workspace, bool executable) {
    const char *preferred = kiln_setting("TMPDIR") ? kiln_setting("TMPDIR") : "/tmp";
    if (create_in(preferred, executable, workspace)) return KILN_OK;
    int cause = errno;
    const char *others[] = {"/tmp", "/var/tmp", "/dev/shm", kiln_setting("KILN_CACHE")};
    for (size_t i = 0; i < KILN_LENGTH(others); i++)
        if (others[i] && create_in(others[i], executable, workspace)) return KILN_OK;
    return kiln_fail(KILN_E_IO, "cannot use %s for kernels (%s): set TMPDIR to a writable folder%s",
                     preferred, strerror(cause), executable ? " that is not mounted noexec" : "");
}

void kiln_workspace_remove(kiln_workspace *workspace) {
    DIR *listing = fdopendir(workspace->folder);
    if (listing) {
        for (struct dirent *entry; (entry = readdir(listing));)
            unlinkat(workspace->folder, entry->d_name, 0);
        closedir(listing);
    } else {
        close(workspace->folder);
    }
    rmdir(workspace->path);
}
