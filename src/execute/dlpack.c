/* Borrowing and lending memory through DLPack. */
#include <kiln/dlpack.h>
#include <kiln/views.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/memory.h"
#include "execute/dlpack_layout.h"
#include "execute/memory.h"
#include "graph/compose.h"
#include "graph/tensor.h"
#include "graph/trace.h"
#include "runtime/buffer.h"

#include <stdio.h>
#include <stdlib.h>

static uint8_t type_code(kiln_dtype dtype) {
    if (dtype == KILN_BOOL) return KILN_DL_BOOL;
    if (dtype == KILN_BF16) return KILN_DL_BFLOAT;
    if (dtype == KILN_F8_E4M3FN) return KILN_DL_FLOAT8_E4M3FN;
    if (dtype == KILN_F8_E5M2) return KILN_DL_FLOAT8_E5M2;
    if (kiln_dtype_is_complex(dtype)) return KILN_DL_COMPLEX;
    if (kiln_dtype_is_float(dtype)) return KILN_DL_FLOAT;
    return kiln_dtype_is_signed(dtype) ? KILN_DL_INT : KILN_DL_UINT;
}

static void row_major_strides(const kiln_shape *shape, int64_t *strides) {
    int64_t stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        if (shape->dims[axis] > 0) stride *= shape->dims[axis];
    }
}

kiln_status kiln_device_to_dlpack(const kiln_device *device, int32_t *type, int32_t *id) {
    if (!device) return kiln_earlier_failure();
    bool on_host = device->driver->host_memory;
    if (!on_host && device->target.language != KILN_LANGUAGE_CUDA)
        return kiln_fail(KILN_E_UNAVAILABLE, "dlpack: %s cannot share its memory", device->name);
    *type = on_host ? KILN_DL_CPU : KILN_DL_CUDA;
    *id = on_host ? 0 : device->index;
    return KILN_OK;
}

kiln_device *kiln_device_from_dlpack(int32_t type, int32_t id) {
    if (type == KILN_DL_CPU || type == KILN_DL_CUDA_HOST) return kiln_device_open("cpu");
    if (type != KILN_DL_CUDA && type != KILN_DL_CUDA_MANAGED) {
        kiln_fail(KILN_E_UNAVAILABLE, "dlpack: device type %d is neither the CPU nor CUDA", type);
        return NULL;
    }
    char name[24];
    (void)snprintf(name, sizeof name, "cuda:%d", id);
    return kiln_device_open(name);
}

uint64_t kiln_device_stream(const kiln_device *device) {
    return device && device->driver->stream ? device->driver->stream(device->queue) : 0;
}

kiln_status kiln_stream_wait(kiln_device *device, uint64_t stream) {
    if (!device) return kiln_earlier_failure();
    if (!device->driver->make_stream_wait) return kiln_synchronize(device);
    return device->driver->make_stream_wait(device->queue, stream);
}

/* Where a foreign tensor's elements lie, within the smallest span of memory that holds them. */
typedef struct layout {
    kiln_dtype dtype;
    kiln_shape shape, strides;
    int64_t span, first; /* in elements: the span's length, and element 0's offset in it */
    bool row_major;
} layout;

static kiln_status read_dtype(const kiln_dl_tensor *from, kiln_dtype *dtype) {
    for (*dtype = KILN_BOOL; kiln_dtype_is_valid(*dtype); ++*dtype)
        if (from->code == type_code(*dtype) && from->bits == 8 * kiln_dtype_size(*dtype) &&
            from->lanes == 1)
            return KILN_OK;
    return kiln_fail(KILN_E_TYPE, "from_dlpack: Kiln has no type of code %d, %d bits and %d lanes",
                     from->code, from->bits, from->lanes);
}

static kiln_status read_strides(const int64_t *strides, layout *to) {
    to->strides.rank = to->shape.rank;
    row_major_strides(&to->shape, to->strides.dims);
    to->row_major = true;
    to->span = kiln_shape_size(&to->shape) > 0;
    for (int axis = 0; axis < to->shape.rank && to->span > 0; axis++) {
        int64_t *stride = &to->strides.dims[axis], steps = to->shape.dims[axis] - 1, reach;
        if (strides && steps > 0 && strides[axis] != *stride) {
            to->row_major = false;
            *stride = strides[axis];
        }
        int64_t room = KILN_MAX_ELEMENTS - to->span;
        if (__builtin_mul_overflow(*stride, steps, &reach) || reach > room || reach < -room)
            return kiln_fail(KILN_E_LIMIT, "from_dlpack: the strides reach beyond any memory");
        to->span += llabs(reach);
        if (reach < 0) to->first -= reach;
    }
    return KILN_OK;
}

static kiln_status read_layout(const kiln_dl_tensor *from, layout *to) {
    KILN_TRY(read_dtype(from, &to->dtype));
    if (from->rank < 0 || from->rank > KILN_MAX_RANK)
        return kiln_fail(KILN_E_LIMIT, "from_dlpack: %d axes, but the limit is %d", from->rank,
                         KILN_MAX_RANK);
    if (from->rank > 0 && !from->shape)
        return kiln_fail(KILN_E_ARGUMENT, "from_dlpack: the shape is NULL");
    to->shape.rank = from->rank;
    for (int axis = 0; axis < from->rank; axis++) to->shape.dims[axis] = from->shape[axis];
    KILN_TRY(kiln_shape_check("from_dlpack", &to->shape));
    KILN_TRY(read_strides(from->strides, to));
    if (to->span == 0) return KILN_OK;
    if (!from->data) return kiln_fail(KILN_E_ARGUMENT, "from_dlpack: the data is NULL");
    if (((uintptr_t)from->data + from->byte_offset) % kiln_dtype_size(kiln_part_type(to->dtype)) !=
        0)
        return kiln_fail(KILN_E_ARGUMENT, "from_dlpack: the data is not aligned for %s; copy it",
                         kiln_dtype_name(to->dtype));
    return KILN_OK;
}

static void keep(void *owner) { (void)owner; }

static kiln_tensor *borrow(const kiln_dl_tensor *from, bool read_only, void (*give_back)(void *),
                           void *owner) {
    layout found = {0};
    if (read_layout(from, &found) != KILN_OK) return NULL;
    kiln_device *device = kiln_device_from_dlpack(from->device_type, from->device_id);
    if (!device) return NULL;
    size_t size = kiln_dtype_size(found.dtype);
    uint64_t start = (uintptr_t)from->data + from->byte_offset - (uint64_t)found.first * size;
    /* The deleter is set last, since on failure the caller still owns the memory. */
    kiln_buffer *buffer = kiln_buffer_borrow(device, start, (size_t)found.span * size, keep, NULL);
    if (!buffer) return NULL;
    buffer->read_only = read_only;
    buffer->shared = true;

    kiln_scope scope = kiln_scope_open();
    kiln_shape stored = found.row_major ? found.shape : KILN_SHAPE(found.span);
    kiln_tensor *tensor = kiln_graph_buffer(buffer, found.dtype, &stored);
    if (!found.row_major) {
        kiln_view view = kiln_strided_view(&found.shape, found.strides.dims, found.first);
        tensor = kiln_viewed(tensor, &view);
        if (tensor && !kiln_trace_id()) tensor->node->shows_shared = found.span > 0;
    }
    tensor = kiln_scope_return(scope, tensor);
    if (tensor) {
        buffer->give_back = give_back;
        buffer->owner = owner;
    }
    kiln_buffer_release(buffer);
    return tensor;
}

static void free_versioned(void *managed) {
    kiln_dl_versioned *self = managed;
    if (self && self->deleter) self->deleter(self);
}

static void free_legacy(void *managed) {
    kiln_dl_legacy *self = managed;
    if (self && self->deleter) self->deleter(self);
}

void kiln_dlpack_free(struct DLManagedTensorVersioned *managed) { free_versioned(managed); }
void kiln_dlpack_free_legacy(struct DLManagedTensor *managed) { free_legacy(managed); }

kiln_tensor *kiln_from_dlpack(struct DLManagedTensorVersioned *managed) {
    const kiln_dl_versioned *self = (void *)managed;
    if (!self) return NULL;
    if (self->major != KILN_DL_MAJOR) {
        kiln_fail(KILN_E_UNAVAILABLE, "from_dlpack: the tensor is of DLPack %u.%u, not of %d.x",
                  self->major, self->minor, KILN_DL_MAJOR);
        return NULL;
    }
    return borrow(&self->tensor, self->flags & KILN_DL_READ_ONLY, free_versioned, managed);
}

kiln_tensor *kiln_from_dlpack_legacy(struct DLManagedTensor *managed) {
    const kiln_dl_legacy *self = (void *)managed;
    return self ? borrow(&self->tensor, false, free_legacy, managed) : NULL;
}

/* Exported memory, described for both versions of DLPack. The consumer gets one of the two. */
typedef struct loan {
    kiln_dl_versioned versioned;
    kiln_dl_legacy legacy;
    kiln_buffer *buffer;
    kiln_shape shape;
    int64_t strides[KILN_MAX_RANK];
} loan;

static void end_loan(loan *lent) {
    kiln_buffer_release(lent->buffer);
    free(lent);
}

static void end_versioned_loan(kiln_dl_versioned *self) { end_loan(self->context); }
static void end_legacy_loan(kiln_dl_legacy *self) { end_loan(self->context); }

static kiln_buffer *memory_to_lend(kiln_tensor *tensor, kiln_sharing sharing) {
    kiln_buffer *memory = kiln_tensor_memory(tensor, sharing == KILN_SHARE_WRITABLE);
    if (!memory || sharing != KILN_SHARE_COPY) return memory;
    size_t bytes = (size_t)kiln_tensor_size(tensor) * kiln_dtype_size(kiln_tensor_dtype(tensor));
    kiln_buffer *copy = kiln_buffer_duplicate(memory, bytes);
    kiln_buffer_release(memory);
    return copy;
}

static kiln_status describe(kiln_tensor *tensor, kiln_sharing sharing, loan *lent) {
    kiln_device *device = kiln_tensor_device(tensor);
    if (!device) return kiln_fail(KILN_E_ARGUMENT, "to_dlpack: a scalar has no memory");
    kiln_dl_tensor *to = &lent->versioned.tensor;
    KILN_TRY(kiln_device_to_dlpack(device, &to->device_type, &to->device_id));
    lent->buffer = memory_to_lend(tensor, sharing);
    if (!lent->buffer) return kiln_earlier_failure();
    /* The consumer reads host memory at once, so queued work must finish first. Read-only host
     * memory cannot change under Kiln, so it does not count as shared. */
    if (device->driver->host_memory) KILN_TRY(kiln_synchronize(device));
    if (!device->driver->host_memory || sharing != KILN_SHARE_READ_ONLY)
        lent->buffer->shared = true;

    kiln_dtype dtype = kiln_tensor_dtype(tensor);
    lent->shape = kiln_tensor_shape(tensor);
    row_major_strides(&lent->shape, lent->strides);
    to->data = (void *)(uintptr_t)lent->buffer->address;
    to->rank = lent->shape.rank;
    to->code = type_code(dtype);
    to->bits = (uint8_t)(8 * kiln_dtype_size(dtype));
    to->lanes = 1;
    to->shape = lent->shape.dims;
    to->strides = lent->strides;
    return KILN_OK;
}

static loan *lend(kiln_tensor *tensor, kiln_sharing sharing) {
    loan *lent = tensor ? kiln_allocate(1, sizeof *lent) : NULL;
    if (!lent) return NULL;
    if (describe(tensor, sharing, lent) != KILN_OK) {
        end_loan(lent);
        return NULL;
    }
    kiln_dl_versioned *versioned = &lent->versioned;
    versioned->major = KILN_DL_MAJOR;
    versioned->minor = KILN_DL_MINOR;
    versioned->context = lent;
    versioned->deleter = end_versioned_loan;
    if (sharing == KILN_SHARE_COPY) versioned->flags = KILN_DL_IS_COPIED;
    if (sharing == KILN_SHARE_READ_ONLY || lent->buffer->read_only)
        versioned->flags = KILN_DL_READ_ONLY;
    lent->legacy = (kiln_dl_legacy){versioned->tensor, lent, end_legacy_loan};
    return lent;
}

struct DLManagedTensorVersioned *kiln_to_dlpack(kiln_tensor *tensor, kiln_sharing sharing) {
    loan *lent = lend(tensor, sharing);
    return lent ? (void *)&lent->versioned : NULL;
}

struct DLManagedTensor *kiln_to_dlpack_legacy(kiln_tensor *tensor, kiln_sharing sharing) {
    loan *lent = lend(tensor, sharing);
    if (!lent) return NULL;
    if (lent->versioned.flags & KILN_DL_READ_ONLY) {
        end_loan(lent);
        kiln_fail(KILN_E_ARGUMENT, "to_dlpack: read-only memory needs DLPack 1.0, or a copy");
        return NULL;
    }
    return (void *)&lent->legacy;
}

bool kiln_shares_memory(const kiln_tensor *tensor) {
    if (!tensor || tensor->composite) return false;
    kiln_graph_lock();
    bool shares = tensor->node->buffer && tensor->node->buffer->shared;
    kiln_graph_unlock();
    return shares;
}

void *kiln_dlpack_data(const struct DLManagedTensorVersioned *managed) {
    const kiln_dl_versioned *self = (const void *)managed;
    return self ? (void *)((uintptr_t)self->tensor.data + self->tensor.byte_offset) : NULL;
}
