/* The signatures and suffixes of Kiln's formats, and of those that get mixed up with them. */
#include "io/formats.h"

#include "io/npy.h"
#include "io/npz.h"

#include <string.h>
#include <strings.h>
#include <sys/stat.h>

typedef struct signature {
    const char *description;
    const char *magic; /* or else: */
    bool (*recognize)(const unsigned char *start, size_t count);
    kiln_file_format format;
    bool is_foreign_checkpoint;
} signature;

/* Protobuf has no magic number. Writers start with ir_version, a small number in field 1, and go on
 * with one of ModelProto's fields 2 to 8. */
static bool is_onnx(const unsigned char *start, size_t count) {
    static const unsigned char tags[] = {0x12, 0x1a, 0x22, 0x28, 0x32, 0x3a, 0x42};
    return count > 2 && start[0] == 0x08 && start[1] < 0x80 && memchr(tags, start[2], sizeof tags);
}

/* An opening brace, after any byte-order mark, white space and zeros of UTF-16. */
static bool is_json(const unsigned char *start, size_t count) {
    static const char skipped[] = "\xef\xbb\xbf\xfe\xff \t\r\n";
    size_t at = 0;
    while (at < count && memchr(skipped, start[at], sizeof skipped)) at++;
    return at < count && start[at] == '{';
}

bool kiln_gguf_recognize(const unsigned char *start, size_t count) {
    return count >= 4 && memcmp(start, "GGUF", 4) == 0;
}

static const signature signatures[] = {
    {"a .npy file", NULL, kiln_npy_recognize, KILN_FORMAT_NPY},
    {"a zip archive, such as .npz or a PyTorch .pt file", NULL, kiln_npz_recognize,
     KILN_FORMAT_NPZ},
    {"an HDF5 file", "\x89HDF", .is_foreign_checkpoint = true},
    {"a GGUF file", NULL, kiln_gguf_recognize, KILN_FORMAT_GGUF, true},
    /* Before the short signatures, which the length of its header may happen to spell. */
    {"a safetensors file", NULL, kiln_safetensors_recognize, KILN_FORMAT_SAFETENSORS},
    {"an ONNX model", NULL, is_onnx, KILN_FORMAT_ONNX, true},
    {"JSON, such as a graph file", NULL, is_json, KILN_FORMAT_JSON},
    {"a gzip archive", "\x1f\x8b"},
    {"a Python pickle", "\x80\x02", .is_foreign_checkpoint = true},
    {"a Python pickle", "\x80\x04", .is_foreign_checkpoint = true},
    {"a Python pickle", "\x80\x05", .is_foreign_checkpoint = true},
    {"a Git LFS pointer, whose real file has not been fetched", "version h"},
    {"a web page", "<!DOCTYPE"},
    {"a web page", "<html"},
};

/* All zeros if no signature matches. */
static signature identify(const unsigned char *start, size_t count) {
    for (const signature *row = signatures; row < signatures + KILN_LENGTH(signatures); row++) {
        size_t length = row->magic ? strlen(row->magic) : 0;
        if (row->magic ? length <= count && memcmp(start, row->magic, length) == 0
                       : row->recognize(start, count))
            return *row;
    }
    return (signature){0};
}

/* Only a regular file is opened, since reading from a pipe would consume it. */
static signature identify_file(const char *path) {
    unsigned char start[64];
    struct stat facts;
    kiln_input_file file = {.descriptor = -1};
    kiln_saved_error earlier;
    kiln_error_save(&earlier);
    bool is_open = path && stat(path, &facts) == 0 && S_ISREG(facts.st_mode) &&
                   kiln_input_open(&file, path) == KILN_OK;
    int64_t count = is_open ? kiln_input_read(&file, start, sizeof start) : 0;
    kiln_input_close(&file);
    kiln_error_restore(&earlier);
    return count > 0 ? identify(start, (size_t)count) : (signature){0};
}

kiln_file_format kiln_file_format_of(const char *path) { return identify_file(path).format; }

const char *kiln_io_foreign_checkpoint(const char *path) {
    signature found = identify_file(path);
    return found.is_foreign_checkpoint ? found.description : NULL;
}

kiln_status kiln_input_refuse(const char *expected, const unsigned char *start, size_t count) {
    if (count == 0) return kiln_fail(KILN_E_FORMAT, "not %s: the file is empty", expected);
    const char *description = identify(start, count).description;
    if (!description) return kiln_fail(KILN_E_FORMAT, "not %s", expected);
    return kiln_fail(KILN_E_FORMAT, "not %s: it looks like %s", expected, description);
}

kiln_status kiln_input_refuse_pipe(kiln_file_format format) {
    return kiln_fail(KILN_E_FORMAT, "%s must be read from a file, not from a pipe",
                     format == KILN_FORMAT_GGUF  ? "GGUF"
                     : format == KILN_FORMAT_NPZ ? ".npz"
                                                 : "safetensors");
}

kiln_file_format kiln_checkpoint_format(const unsigned char *start, size_t count) {
    kiln_file_format format = identify(start, count).format;
    bool is_checkpoint = format == KILN_FORMAT_SAFETENSORS || format == KILN_FORMAT_GGUF ||
                         format == KILN_FORMAT_NPZ;
    return is_checkpoint ? format : KILN_FORMAT_UNKNOWN;
}

kiln_status kiln_io_refuse_file(const char *path, const char *expected) {
    unsigned char start[64];
    struct stat facts;
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return kiln_fail(KILN_E_FORMAT, "not %s: it is a pipe or a device", expected);
    kiln_input_file file;
    KILN_TRY(kiln_input_open(&file, path));
    int64_t count = kiln_input_read(&file, start, sizeof start);
    kiln_input_close(&file);
    return count < 0 ? KILN_E_IO : kiln_input_refuse(expected, start, (size_t)count);
}

bool kiln_io_has_suffix(const char *path, const char *suffix) {
    size_t length = strlen(path), needed = strlen(suffix);
    return length >= needed && strcasecmp(path + length - needed, suffix) == 0;
}

/* Suffixes that promise a format. Others, such as .bin, .tmp or .v2, may hold anything. */
static bool names_a_format(const char *suffix, size_t length) {
    static const char known[] =
        ".npy .safetensors .npz .pt .pth .pt2 .pte .ptl .ckpt .onnx .ort .gguf .ggml .pb .pbtxt "
        ".tflite .keras .mlmodel .msgpack .pkl .pickle .joblib .h5 .hdf5 .hdf .mat .nc .zarr .fits "
        ".parquet .arrow .feather .xls .xlsx .json .jsonl .yaml .yml .toml .xml .html .csv .tsv "
        ".txt .zip .tar .gz .tgz .bz2 .xz .zst .7z .png .jpg .jpeg .gif .bmp .tif .tiff .webp .pdf "
        ".wav .flac .mp3 .mp4 ";
    for (const char *word = known; *word; word += strcspn(word, " ") + 1)
        if (strcspn(word, " ") == length && strncasecmp(word, suffix, length) == 0) return true;
    return false;
}

/* The dot of such a suffix, at the end of the file's name or before a colon, as in "a.npz:name". */
static const char *find_format_suffix(const char *path) {
    const char *name = strrchr(path, '/') ? strrchr(path, '/') : path;
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        size_t length = 1 + strcspn(dot + 1, ".:");
        if (dot[length] != '.' && names_a_format(dot, length)) return dot;
    }
    return NULL;
}

kiln_status kiln_io_check_suffix(const char *path, kiln_file_format format) {
    bool is_npy = format == KILN_FORMAT_NPY;
    const char *suffix = find_format_suffix(path);
    if (format == KILN_FORMAT_UNKNOWN) /* a report's page */
        return !suffix || kiln_io_has_suffix(path, ".html")
                   ? KILN_OK
                   : kiln_fail(KILN_E_ARGUMENT,
                               "cannot save a page under a name that ends in %.200s: use .html",
                               suffix);
    if (!suffix || kiln_io_has_suffix(path, is_npy                      ? ".npy"
                                            : format == KILN_FORMAT_NPZ ? ".npz"
                                                                        : ".safetensors"))
        return KILN_OK;
    return kiln_fail(KILN_E_ARGUMENT, "cannot save %s under a name that ends in %.200s: use %s",
                     is_npy ? "a tensor" : "named tensors", suffix,
                     is_npy ? ".npy, .npz or .safetensors" : ".npz or .safetensors");
}
