/* Reaching the values of tensors. */
#ifndef KILN_EXECUTE_MEMORY_H
#define KILN_EXECUTE_MEMORY_H

#include "graph/primitives.h"

/* Realizes the tensor and gives a reference to its row-major memory. If `exclusive`, the memory
 * is first copied when another tensor could see a write to it, unless it is already `shared`.
 * It refuses a tensor that a gradient is being traced through. */
kiln_buffer *kiln_tensor_memory(kiln_tensor *tensor, bool exclusive);
/* The same, but of a quantised tensor it is that of the words. */
kiln_buffer *kiln_stored_memory(kiln_tensor *tensor, bool exclusive);

/* Whether its values can change unseen, since another library can write to its memory. */
bool kiln_tensor_is_shared(kiln_tensor *tensor);

typedef struct kiln_span {
    uint64_t address, bytes;
} kiln_span;

static inline bool kiln_spans_overlap(kiln_span a, kiln_span b) {
    return a.bytes && b.bytes && a.address < b.address + b.bytes && b.address < a.address + a.bytes;
}

/* The tensor's memory if it is shared with another library, and otherwise an empty span. Only such
 * memory can be changed through another tensor. */
kiln_span kiln_shared_span(const kiln_tensor *tensor);

#endif
