/* Tensors in files: NumPy's .npy, and checkpoints in safetensors, GGUF or .npz.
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
    KILN_FORMAT_ONNX,
    KILN_FORMAT_GGUF,
    KILN_FORMAT_NPZ /* or another zip archive */
} kiln_file_format;

/* What a file's first bytes suggest, whatever its name. KILN_FORMAT_UNKNOWN, with no error, if it
 * is not a regular file or cannot be read. */
KILN_API kiln_file_format kiln_file_format_of(const char *path);

/* Reads "a.npy", "model.safetensors:tensor.name", or a checkpoint that holds one tensor.
 * The content decides the format. Only the bytes of that tensor are read. */
KILN_API kiln_tensor *kiln_load(kiln_device *device, const char *path);

/* Writes .npy, unless `path` is "FILE.safetensors" or "FILE.npz", with or without ":NAME". Those
 * give a checkpoint of this one tensor, named "tensor" or "arr_0" in a new file. KILN_E_ARGUMENT if
 * the suffix is another format's, such as .pt, or if the file is a checkpoint that holds other
 * tensors. */
KILN_API kiln_status kiln_save(const char *path, kiln_tensor *tensor);

/* An open safetensors, GGUF or .npz file. Opening reads and checks its header, and no tensor data.
 * Any part of a split GGUF file opens all of them. */
typedef struct kiln_checkpoint kiln_checkpoint;

typedef struct kiln_checkpoint_entry {
    const char *name;
    /* KILN_F32 if it is quantised. KILN_AUTO for a type that Kiln lacks, which cannot be loaded. */
    kiln_dtype dtype;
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
/* The metadata whose values are single strings. In safetensors, that is all of it. */
KILN_API const kiln_metadata *kiln_checkpoint_metadata(const kiln_checkpoint *checkpoint,
                                                       size_t *count);
/* How the entry at this position is stored, as in "float16" or "q4_k". NULL after the last. */
KILN_API const char *kiln_checkpoint_type(const kiln_checkpoint *checkpoint, size_t position);

/* Bytes as the file has them, which may include zeros. One more zero follows them. */
typedef struct kiln_string {
    const char *chars;
    size_t length;
} kiln_string;

/* One value of metadata. Exactly one of the pointers is set, to `count` items. */
typedef struct kiln_metadata_value {
    const char *key;
    bool is_array; /* else the count is 1 */
    size_t count;
    kiln_dtype dtype; /* of the numbers, which may be bools; else KILN_AUTO */
    const void *numbers;
    const kiln_string *strings;
    const struct kiln_metadata_value *arrays;
} kiln_metadata_value;

/* All values, in the file's order; and one by its key, or NULL, with no error, if it is absent.
 * They are valid until the checkpoint is closed. */
KILN_API const kiln_metadata_value *kiln_checkpoint_values(const kiln_checkpoint *checkpoint,
                                                           size_t *count);
KILN_API const kiln_metadata_value *kiln_checkpoint_value(const kiln_checkpoint *checkpoint,
                                                          const char *key);
/* A single value: an integer or a bool of any width, any number, or a string. KILN_E_FORMAT if it
 * is absent or is something else. */
KILN_API kiln_status kiln_checkpoint_integer(const kiln_checkpoint *checkpoint, const char *key,
                                             int64_t *integer);
KILN_API kiln_status kiln_checkpoint_number(const kiln_checkpoint *checkpoint, const char *key,
                                            double *number);
KILN_API const char *kiln_checkpoint_string(const kiln_checkpoint *checkpoint, const char *key);

/* KILN_E_ARGUMENT if no tensor has this name. A quantised one stays packed: see quantization.h. */
KILN_API kiln_tensor *kiln_checkpoint_load(const kiln_checkpoint *checkpoint, kiln_device *device,
                                           const char *name);
/* The same, cut over a mesh as kiln_shard() would. From safetensors, only the shards of this
 * process are read. */
KILN_API kiln_tensor *kiln_checkpoint_load_sharded(const kiln_checkpoint *checkpoint,
                                                   kiln_device *mesh, const char *name, int axis);

/* Writes a safetensors file of exactly these tensors; or under the suffix .npz, that format, which
 * has no metadata. Names and metadata are UTF-8. KILN_E_ARGUMENT if the suffix of `path` is another
 * format's, such as .npy or .pt. */
KILN_API kiln_status kiln_checkpoint_save(const char *path, const char *const *names,
                                          kiln_tensor *const *tensors, size_t count,
                                          const kiln_metadata *metadata, size_t metadata_count);

KILN_END_DECLARATIONS

#endif
