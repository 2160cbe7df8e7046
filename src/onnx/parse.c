/* Parsing a model with protobuf-c. The parser copies every weight, so the file is mapped and its
 * pages are dropped as parsing goes on, which keeps one copy in memory. */
#include "onnx/model.h"

#include "io/formats.h"
#include "io/safetensors.h"

#include <stdlib.h>
#include <sys/mman.h>

typedef struct parser {
    unsigned char *bytes;
    size_t count;
    uintptr_t stack_start;
    bool is_too_deep, lacks_memory;
} parser;

/* protobuf-c has no recursion limit. It allocates at every level of nesting, so failing an
 * allocation stops it before the stack overflows. */
static void *allocate(void *context, size_t bytes) {
    enum { MOST_STACK_BYTES = 96 << 10, LARGE = 1 << 20 };
    parser *self = context;
    self->is_too_deep |=
        self->stack_start - (uintptr_t)__builtin_frame_address(0) > MOST_STACK_BYTES;
    if (bytes >= LARGE) madvise(self->bytes, self->count, MADV_DONTNEED);
    void *memory = self->is_too_deep ? NULL : malloc(bytes + !bytes);
    self->lacks_memory |= !memory;
    return memory;
}

static void release(void *context, void *memory) {
    (void)context;
    free(memory);
}

static kiln_status unpack(kiln_model *model, unsigned char *bytes, size_t count) {
    enum { VERSION_TAG = 8 };
    parser self = {bytes, count, (uintptr_t)__builtin_frame_address(0)};
    model->proto = kiln_onnx__model_proto__unpack(&(ProtobufCAllocator){allocate, release, &self},
                                                  count, bytes);
    if (self.is_too_deep) return kiln_fail(KILN_E_LIMIT, "its graphs nest too deeply");
    if (self.lacks_memory) return kiln_fail(KILN_E_NOMEM, "out of memory");
    if (model->proto && model->proto->graph) return KILN_OK;
    return *bytes == VERSION_TAG && !kiln_safetensors_recognize(bytes, count)
               ? kiln_fail(KILN_E_FORMAT, "cut off or damaged: it is not a whole ONNX model")
               : kiln_input_refuse("an ONNX model", bytes, count);
}

static kiln_status map_and_unpack(kiln_model *model, const kiln_input_file *file) {
    if (file->size < 0 || file->size > INT32_MAX)
        return kiln_fail(
            KILN_E_LIMIT,
            "a model must be a regular file of under 2 GiB; larger ones have external data");
    size_t count = (size_t)file->size;
    if (!count) return kiln_input_refuse("an ONNX model", NULL, 0);
    unsigned char *bytes = mmap(NULL, count, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    if (bytes == MAP_FAILED) return kiln_io_system_failure("read");
    kiln_status status = unpack(model, bytes, count);
    munmap(bytes, count);
    return status;
}

kiln_status kiln_onnx_parse(kiln_model *model) {
    kiln_input_file file;
    KILN_TRY(kiln_input_open(&file, model->path));
    kiln_status status = map_and_unpack(model, &file);
    kiln_input_close(&file);
    return status;
}
