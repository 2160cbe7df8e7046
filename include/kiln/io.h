/* Tensors in files: NumPy's .npy, and safetensors checkpoints.
 *
 * Errors name the file. KILN_E_IO leaves the system's reason in errno; KILN_E_FORMAT means that
 * the file is damaged or of another kind. An existing file is replaced only by a complete one. */
#ifndef KILN_IO_H
#define KILN_IO_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

typedef enum kiln_file_format {
    KILN_FORMAT_UNKNOWN,
    KILN_FORMAT_NPY,
    KILN_FORMAT_SAFETENSORS,
    KILN_FORMAT_JSON, /* as a graph file is */
    KILN_FORMAT_ONNX
} kiln_file_format;

/* What a file's first bytes suggest, whatever its name. KILN_FORMAT_UNKNOWN, with no error, if it
 * is not a regular file or cannot be read. */
KILN_API kiln_file_format kiln_file_format_of(const char *path);

/* Reads "a.npy", "model.safetensors:tensor.name", or a safetensors file that holds one tensor.
 * The content decides the format. Only the bytes of that tensor are read. */
KILN_API kiln_tensor *kiln_load(kiln_device *device, const char *path);

/* Writes .npy, unless `path` is "FILE.safetensors" or "FILE.safetensors:NAME", which give a
 * checkpoint of this one tensor, named "tensor" in a new file. KILN_E_ARGUMENT if the suffix is
 * another format's, such as .npz, or if the file is a checkpoint that holds other tensors. */
KILN_API kiln_status kiln_save(const char *path, kiln_tensor *tensor);

/* An open safetensors file. Opening reads and checks its header, and no tensor data. */
typedef struct kiln_checkpoint kiln_checkpoint;

typedef struct kiln_checkpoint_entry {
    const char *name;
    kiln_dtype dtype; /* KILN_AUTO for a type that Kiln lacks, which cannot be loaded */
    kiln_shape shape;
} kiln_checkpoint_entry;

typedef struct kiln_metadata {
    const char *key, *value;
} kiln_metadata;

KILN_API kiln_checkpoint *kiln_checkpoint_open(const char *path);
/* Accepts NULL. Loaded tensors stay valid. */
KILN_API void kiln_checkpoint_close(kiln_checkpoint *checkpoint);

/* Arrays of `*count` items, valid until the checkpoint is closed. Entries are sorted by name. */
KILN_API const kiln_checkpoint_entry *kiln_checkpoint_entries(const kiln_checkpoint *checkpoint,
                                                              size_t *count);
KILN_API const kiln_metadata *kiln_checkpoint_metadata(const kiln_checkpoint *checkpoint,
                                                       size_t *count);

/* KILN_E_ARGUMENT if no tensor has this name. */
KILN_API kiln_tensor *kiln_checkpoint_load(const kiln_checkpoint *checkpoint, kiln_device *device,
                                           const char *name);
/* The same, cut over a mesh as kiln_shard() would. Only the shards of this process are read. */
KILN_API kiln_tensor *kiln_checkpoint_load_sharded(const kiln_checkpoint *checkpoint,
                                                   kiln_device *mesh, const char *name, int axis);

/* Writes a safetensors file of exactly these tensors. Names and metadata are UTF-8.
 * KILN_E_ARGUMENT if the suffix of `path` is another format's, such as .npy or .pt. */
KILN_API kiln_status kiln_checkpoint_save(const char *path, const char *const *names,
                                          kiln_tensor *const *tensors, size_t count,
                                          const kiln_metadata *metadata, size_t metadata_count);

KILN_END_DECLARATIONS

#endif
