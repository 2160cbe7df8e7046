// A CUDA runtime that only logs, and a main() that calls an exported `layer` on it. Memory is the
// host's. The caller's stream may be capturing, and may have an upload of the weights pending.
#include "layer.h"

#include <cstdio>
#include <cstring>
#include <cuda_runtime_api.h>

alignas(16) static char right[LAYER_WEIGHTS_BYTES], weights[LAYER_WEIGHTS_BYTES];
static const cudaStream_t callers = (cudaStream_t)16, other = (cudaStream_t)32;
static bool is_capturing, has_pending_upload;
static cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;
static int open_streams;

static cudaError_t note(const char *event) { return printf(" %s", event), cudaSuccess; }

extern "C" {
void **__cudaRegisterFatBinary(void *) { return nullptr; }
void __cudaRegisterFatBinaryEnd(void **) {}
void __cudaUnregisterFatBinary(void **) {}
void __cudaRegisterFunction(...) {}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    cudaStreamCaptureMode previous = thread_mode;
    return thread_mode = *mode, *mode = previous, cudaSuccess;
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    *stream = flags == cudaStreamNonBlocking ? other : callers;
    return open_streams++, cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t) { return open_streams--, cudaSuccess; }
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus *status) {
    *status = is_capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
    if (stream == callers && has_pending_upload) memcpy(weights, right, sizeof right);
    return memcpy(to, from, bytes), cudaSuccess;
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    if (is_capturing && (stream == callers || thread_mode != cudaStreamCaptureModeRelaxed))
        return cudaErrorStreamCaptureUnsupported;
    return stream == callers ? note("wait") : cudaSuccess;
}
cudaError_t cudaLaunchKernel(const void *, dim3, dim3, void **, size_t, cudaStream_t) {
    return note("launch");
}
}

static void call(const char *title, bool are_right, bool capturing, bool uploading) {
    memcpy(weights, right, sizeof right);
    weights[9] ^= !are_right;
    is_capturing = capturing, has_pending_upload = uploading;
    printf("%s:", title);
    printf(" %d\n", layer_run(nullptr, nullptr, weights, nullptr, callers));
}

int main() {
    FILE *file = fopen("layer.weights", "rb");
    if (!file || !fread(right, sizeof right, 1, file)) return 1;
    call("right", true, false, false);
    call("wrong", false, false, false);
    call("uploading", false, false, true);
    call("right, capturing", true, true, false);
    call("wrong, capturing", false, true, false);
    return open_streams || thread_mode != cudaStreamCaptureModeGlobal;
}
