/* A function as it is exported: a variant for each size of its inputs and each kind of CPU, over
 * one file of weights. */
#ifndef KILN_EXPORT_FUNCTION_H
#define KILN_EXPORT_FUNCTION_H

#include "execute/capture.h"
#include "export/files.h"

enum { KILN_EXPORT_ALIGNMENT = 64, KILN_MOST_SECTIONS = KILN_ISA_NEON + 1 };

/* weights.c: the contents of NAME.weights. {0} is empty. Equal data is stored once. */
typedef struct kiln_weights_file {
    kiln_text contents;
    struct kiln_stored_weight *entries;
    size_t count, capacity;
    kiln_hash hash; /* of all the data */
    /* These are kept so that the next variant need not pack them again. */
    kiln_packed *packed;
    size_t packed_count, packed_capacity;
} kiln_weights_file;

/* Sets `buffers[slot]` to a reference for each slot of the program that is a weight or is folded
 * from weights. Release them on failure too. */
kiln_status kiln_find_weights(kiln_weights_file *file, const kiln_capture *capture,
                              const kiln_schedule *schedule, kiln_buffer **buffers);
kiln_status kiln_store_weight(kiln_weights_file *file, kiln_buffer *buffer, size_t bytes,
                              size_t *offset);
/* Where the file has the number by which its source knows it. */
enum { KILN_WEIGHTS_STAMP_OFFSET = 8 };
kiln_status kiln_write_weights(kiln_weights_file *file, uint64_t stamp, const char *folder,
                               const char *name);
void kiln_weights_file_free(kiln_weights_file *file);

/* The code for one instruction set, or for one GPU. */
typedef struct kiln_section {
    kiln_device
        *devices[KILN_EXTENSIONS_COUNT]; /* to schedule for; NULL if it has no such extension */
    kiln_unit unit;
    kiln_printer variants,
        cases; /* C functions, and the body of a switch over sizes that calls them */
    int64_t temporary_bytes;
} kiln_section;

/* targets.c: the sections for these options, best first. `home` is the device of the function's
 * tensors, or NULL. */
kiln_status kiln_choose_sections(const kiln_export_options *options, kiln_device *home,
                                 kiln_section sections[KILN_MOST_SECTIONS], size_t *count);

/* variant.c: adds the variants for size number `size`. */
kiln_status kiln_add_variants(kiln_section *section, kiln_weights_file *weights,
                              kiln_capture *capture, size_t size);

struct kiln_export {
    kiln_export_options options; /* whose texts are in `strings` */
    kiln_printer strings;
    bool has_failed;
    kiln_section sections[KILN_MOST_SECTIONS];
    size_t section_count;
    kiln_weights_file weights;
    size_t input_count, tensor_count, size_count;
    kiln_signature *signatures; /* for each size, the inputs and then the outputs */
    size_t signature_capacity;
};

static inline const kiln_signature *kiln_exported_tensor(const kiln_export *self, size_t size,
                                                         size_t tensor) {
    return &self->signatures[size * self->tensor_count + tensor];
}

/* interface.c: the header, the functions that it declares, and all the files. */
kiln_status kiln_write_function(kiln_export *exported, const char *folder);

#endif
