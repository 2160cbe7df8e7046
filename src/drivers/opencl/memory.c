/* Buffers, and the images that mirror them for kernels that read through a sampler. */
#include "drivers/opencl/opencl.h"

#include <stdlib.h>

enum { TEXEL_BYTES = 16 };

typedef struct block {
    cl_mem buffer, image;
    size_t texels;   /* the buffer's capacity */
    size_t mirrored; /* texels of the image that are up to date */
} block;

kiln_status kiln_cl_allocate(kiln_queue *handle, size_t bytes, uint64_t *address) {
    kiln_cl_queue *queue = kiln_as_opencl(handle);
    KILN_TRY(kiln_cl_usable(queue));
    if (bytes > queue->max_buffer_bytes)
        return kiln_fail(KILN_E_NOMEM,
                         "opencl: no memory for %zu bytes: a buffer may have at most %zu", bytes,
                         queue->max_buffer_bytes);
    block *made = kiln_allocate(1, sizeof *made);
    if (!made) return KILN_E_NOMEM;
    made->texels = (size_t)kiln_most(kiln_divide_up((int64_t)bytes, TEXEL_BYTES), 1);
    cl_int result;
    made->buffer = kiln_cl.clCreateBuffer(queue->context, CL_MEM_READ_WRITE,
                                          made->texels * TEXEL_BYTES, NULL, &result);
    kiln_status status = kiln_cl_check(result, "allocate a buffer");
    pthread_mutex_lock(&queue->lock);
    if (status == KILN_OK) status = kiln_handles_add(&queue->blocks, made, address);
    pthread_mutex_unlock(&queue->lock);
    if (status == KILN_OK) return status;
    if (made->buffer) kiln_cl.clReleaseMemObject(made->buffer);
    free(made);
    return status;
}

/* OpenCL keeps an object until the work that uses it is done. */
void kiln_cl_free(kiln_queue *handle, uint64_t address, size_t bytes) {
    (void)bytes;
    kiln_cl_queue *queue = kiln_as_opencl(handle);
    if (queue->generation != kiln_fork_generation()) return;
    pthread_mutex_lock(&queue->lock);
    block *unwanted = kiln_handles_find(&queue->blocks, address);
    kiln_handles_remove(&queue->blocks, address);
    pthread_mutex_unlock(&queue->lock);
    if (unwanted->image) kiln_cl.clReleaseMemObject(unwanted->image);
    kiln_cl.clReleaseMemObject(unwanted->buffer);
    free(unwanted);
}

static cl_mem buffer_at(kiln_cl_queue *queue, uint64_t address, bool is_written) {
    pthread_mutex_lock(&queue->lock);
    block *found = kiln_handles_find(&queue->blocks, address);
    if (is_written) found->mirrored = 0;
    pthread_mutex_unlock(&queue->lock);
    return found->buffer;
}

static cl_int queue_copy(kiln_cl_queue *queue, const kiln_transfer *copy) {
    size_t to = kiln_handle_offset(copy->to), from = kiln_handle_offset(copy->from);
    if (copy->direction == KILN_HOST_TO_DEVICE)
        return kiln_cl.clEnqueueWriteBuffer(queue->commands, buffer_at(queue, copy->to, true),
                                            CL_TRUE, to, copy->bytes, (const void *)copy->from, 0,
                                            NULL, NULL);
    cl_mem source = buffer_at(queue, copy->from, false);
    if (copy->direction == KILN_DEVICE_TO_HOST)
        return kiln_cl.clEnqueueReadBuffer(queue->commands, source, CL_TRUE, from, copy->bytes,
                                           (void *)copy->to, 0, NULL, NULL);
    return kiln_cl.clEnqueueCopyBuffer(queue->commands, source, buffer_at(queue, copy->to, true),
                                       from, to, copy->bytes, 0, NULL, NULL);
}

kiln_status kiln_cl_copy(kiln_queue *handle, const kiln_transfer *transfer) {
    KILN_TRY(kiln_cl_usable(kiln_as_opencl(handle)));
    return kiln_cl_check(transfer->bytes ? queue_copy(kiln_as_opencl(handle), transfer) : 0,
                         "copy memory");
}

static kiln_status create_image(const kiln_cl_queue *queue, block *owner, size_t bytes) {
    size_t most = queue->max_image_rows * KILN_IMAGE_WIDTH;
    if (bytes > most * TEXEL_BYTES)
        return kiln_fail(KILN_E_LIMIT,
                         "opencl: an operand has %zu bytes, but an image holds at most %zu", bytes,
                         most * TEXEL_BYTES);
    if (owner->image) return KILN_OK;
    int64_t texels = kiln_least((int64_t)owner->texels, (int64_t)most);
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, (size_t)kiln_least(texels, KILN_IMAGE_WIDTH),
                           (size_t)kiln_divide_up(texels, KILN_IMAGE_WIDTH)};
    cl_int result;
    owner->image = kiln_cl.clCreateImage(queue->context, CL_MEM_READ_ONLY,
                                         &(cl_image_format){CL_RGBA, CL_UNSIGNED_INT32}, &shape,
                                         NULL, &result);
    return kiln_cl_check(result, "create an image");
}

/* Copies the buffer into the image: the full rows, and then the partial last row. */
static kiln_status mirror(const kiln_cl_queue *queue, block *owner, size_t texels) {
    size_t rows = texels / KILN_IMAGE_WIDTH;
    const size_t regions[2][3] = {{KILN_IMAGE_WIDTH, rows, 1}, {texels % KILN_IMAGE_WIDTH, 1, 1}};
    for (size_t i = 0; i < 2; i++)
        if (regions[i][0] && regions[i][1])
            KILN_TRY(kiln_cl_check(kiln_cl.clEnqueueCopyBufferToImage(
                                       queue->commands, owner->buffer, owner->image,
                                       i * rows * KILN_IMAGE_WIDTH * TEXEL_BYTES,
                                       (size_t[]){0, i * rows, 0}, regions[i], 0, NULL, NULL),
                                   "fill an image"));
    owner->mirrored = texels;
    return KILN_OK;
}

kiln_status kiln_cl_argument(kiln_cl_queue *queue, uint64_t address, size_t bytes,
                             kiln_word_kind kind, cl_mem *object) {
    block *found = kiln_handles_find(&queue->blocks, address);
    if (kind == KILN_WORD_WRITTEN) found->mirrored = 0;
    *object = found->buffer;
    if (kind != KILN_WORD_IMAGE) return KILN_OK;
    KILN_TRY(create_image(queue, found, bytes));
    *object = found->image;
    size_t texels = (size_t)kiln_divide_up((int64_t)bytes, TEXEL_BYTES);
    return found->mirrored < texels ? mirror(queue, found, texels) : KILN_OK;
}
