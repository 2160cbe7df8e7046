/* kiln_load() and kiln_save(): from one path to a format, a file and a tensor's name. */
#include "io/formats.h"
#include "io/npy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool is_regular_file(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
}

static bool has_checkpoint_suffix(const char *path) {
    return kiln_io_has_suffix(path, ".safetensors") || kiln_io_has_suffix(path, ".npz");
}

/* Cuts `path` at the first colon that follows what `is_file` accepts, and returns the rest.
 * Both a file's name and a tensor's may hold colons of their own. */
static const char *cut_name(char *path, bool (*is_file)(const char *)) {
    for (char *colon = strchr(path, ':'); colon; colon = strchr(colon + 1, ':')) {
        *colon = 0;
        if (is_file(path)) return colon + 1;
        *colon = ':';
    }
    return NULL;
}

/* A NULL name stands for the only tensor. */
static kiln_tensor *load_from_checkpoint(kiln_device *device, const char *path, const char *name) {
    kiln_checkpoint *checkpoint = kiln_checkpoint_open(path);
    if (!checkpoint) return NULL;
    size_t count;
    const kiln_checkpoint_entry *entries = kiln_checkpoint_entries(checkpoint, &count);
    kiln_tensor *tensor = NULL;
    if (name || count == 1)
        tensor = kiln_checkpoint_load(checkpoint, device, name ? name : entries[0].name);
    else if (count == 0)
        kiln_fail(KILN_E_ARGUMENT, "%s: holds no tensors", path);
    else
        kiln_fail(KILN_E_ARGUMENT, "%s: holds %zu tensors; name one, as in %s:%.200s", path, count,
                  path, entries[0].name);
    kiln_checkpoint_close(checkpoint);
    return tensor;
}

static kiln_tensor *load_file(kiln_device *device, const char *path) {
    kiln_input_file file;
    unsigned char start[KILN_IO_START_BYTES] = {0};
    int64_t count = -1;
    if (kiln_input_open(&file, path) == KILN_OK)
        count = kiln_input_read(&file, start, sizeof start);
    kiln_tensor *tensor = NULL;
    if (count < 0) {
        /* The system's reason is recorded. */
    } else if (kiln_npy_recognize(start, (size_t)count)) {
        if (count == sizeof start)
            tensor = kiln_npy_read(&file, start, device);
        else
            kiln_fail(KILN_E_FORMAT, "cut off: the file ends inside its header");
    } else if (!kiln_checkpoint_format(start, (size_t)count)) {
        kiln_input_refuse("a .npy, .npz, safetensors or GGUF file", start, (size_t)count);
    } else if (file.size < 0) {
        kiln_input_refuse_pipe(kiln_checkpoint_format(start, (size_t)count));
    } else {
        kiln_input_close(&file);
        return load_from_checkpoint(device, path, NULL);
    }
    kiln_input_close(&file);
    if (!tensor) kiln_io_blame(path);
    return tensor;
}

kiln_tensor *kiln_load(kiln_device *device, const char *path) {
    if (!device) return NULL;
    if (!path) kiln_fail(KILN_E_ARGUMENT, "load: the path is NULL");
    char *file = path ? kiln_duplicate_text(path) : NULL;
    if (!file) return NULL;
    const char *name = NULL;
    if (!is_regular_file(file)) {
        name = cut_name(file, is_regular_file);
        if (!name) name = cut_name(file, has_checkpoint_suffix);
    }
    kiln_tensor *tensor = name ? load_from_checkpoint(device, file, name) : load_file(device, file);
    free(file);
    return tensor;
}

/* `old` is the checkpoint that is being replaced, or NULL. Its one tensor keeps its name, unless
 * `name` gives one, and its metadata is kept too. */
static kiln_status save_over(const kiln_checkpoint *old, const char *path, const char *name,
                             kiln_tensor *tensor) {
    size_t count, metadata_count;
    const kiln_checkpoint_entry *entries = kiln_checkpoint_entries(old, &count);
    const kiln_metadata *metadata = kiln_checkpoint_metadata(old, &metadata_count);
    if (count > 1 || (count == 1 && name && strcmp(entries[0].name, name) != 0))
        return kiln_fail(KILN_E_ARGUMENT,
                         "%s: holds other tensors, which saving a single one would drop; choose a "
                         "new file, or save them all together",
                         path);
    if (!name && !has_checkpoint_suffix(path))
        return kiln_npy_write(path, tensor) == KILN_OK ? KILN_OK : kiln_io_blame(path);
    if (!name)
        name = count ? entries[0].name : kiln_io_has_suffix(path, ".npz") ? "arr_0" : "tensor";
    return kiln_checkpoint_save(path, &name, &tensor, 1, metadata, metadata_count);
}

/* One tensor never replaces a checkpoint of others, whatever that file is called. */
static kiln_status save_one(const char *path, const char *name, kiln_tensor *tensor) {
    const char *foreign = kiln_io_foreign_checkpoint(path);
    if (foreign)
        return kiln_fail(KILN_E_ARGUMENT,
                         "%s: is %s, which saving a single tensor would destroy; choose a new file",
                         path, foreign);
    kiln_checkpoint *old = NULL;
    kiln_file_format format = kiln_file_format_of(path);
    if ((format == KILN_FORMAT_SAFETENSORS || format == KILN_FORMAT_NPZ) &&
        !(old = kiln_checkpoint_open(path)))
        return kiln_fail(kiln_earlier_failure(),
                         "%s; it may hold other tensors, so it is not replaced",
                         kiln_last_error()->message);
    kiln_status status = save_over(old, path, name, tensor);
    int reason = errno;
    kiln_checkpoint_close(old);
    errno = reason;
    return status;
}

kiln_status kiln_save(const char *path, kiln_tensor *tensor) {
    if (!tensor) return kiln_earlier_failure();
    if (!path || !*path) return kiln_fail(KILN_E_ARGUMENT, "save: the path is empty");
    char *file = kiln_duplicate_text(path);
    if (!file) return KILN_E_NOMEM;
    const char *name = cut_name(file, has_checkpoint_suffix);
    kiln_status status = save_one(file, name, tensor);
    free(file);
    return status;
}
