/* A fused matmul and a fused convolution on the fastest device: run, checked against plain loops,
 * and timed. `make demo` runs this. */
#include <kiln/kiln.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIZE = 1024 };
enum { BATCH = 16, CHANNELS = 64, FILTERS = 128, SIDE = 32, WINDOW = 3 };
enum { OPERANDS = 3, CHECKED_OUTPUTS = 2000 };

/* relu(operation(x, w) + bias), for Kiln and as a loop that gives one element before the relu. */
typedef struct layer {
    const char *title;
    kiln_shape shapes[OPERANDS];
    double terms;
    kiln_tensor *(*build)(kiln_tensor *x, kiln_tensor *w, kiln_tensor *bias);
    double (*element)(const float *x, const float *w, const float *bias, long position);
} layer;

static kiln_tensor *dense(kiln_tensor *x, kiln_tensor *w, kiln_tensor *bias) {
    return kiln_relu(kiln_add(kiln_matmul(x, w), bias));
}

static double dense_element(const float *x, const float *w, const float *bias, long position) {
    long row = position / SIZE, column = position % SIZE;
    double sum = bias[column];
    for (long k = 0; k < SIZE; k++) sum += (double)x[row * SIZE + k] * w[k * SIZE + column];
    return sum;
}

static kiln_tensor *convolution(kiln_tensor *x, kiln_tensor *w, kiln_tensor *bias) {
    kiln_window padded = {.pad_before = {1, 1}, .pad_after = {1, 1}};
    return kiln_relu(kiln_conv2d(x, w, bias, padded, 1, KILN_PRECISION_FULL));
}

static double convolution_element(const float *x, const float *w, const float *bias,
                                  long position) {
    long plane = position / SIDE / SIDE, image = plane / FILTERS, filter = plane % FILTERS;
    double sum = bias[filter];
    for (long channel = 0; channel < CHANNELS; channel++)
        for (long i = 0; i < WINDOW; i++)
            for (long j = 0; j < WINDOW; j++) {
                long row = position / SIDE % SIDE + i - 1, column = position % SIDE + j - 1;
                if (row < 0 || row >= SIDE || column < 0 || column >= SIDE) continue;
                sum += (double)x[((image * CHANNELS + channel) * SIDE + row) * SIDE + column] *
                       w[((filter * CHANNELS + channel) * WINDOW + i) * WINDOW + j];
            }
    return sum;
}

static const layer layers[] = {
    {"relu(a @ b + bias), 1024x1024x1024",
     {{2, {SIZE, SIZE}}, {2, {SIZE, SIZE}}, {1, {SIZE}}},
     SIZE,
     dense,
     dense_element},
    {"relu(conv2d(x, w) + bias), 16x64x32x32 by 128x64x3x3",
     {{4, {BATCH, CHANNELS, SIDE, SIDE}}, {4, {FILTERS, CHANNELS, WINDOW, WINDOW}}, {1, {FILTERS}}},
     (CHANNELS * WINDOW * WINDOW),
     convolution,
     convolution_element},
};

static void require(bool done) {
    if (done) return;
    fprintf(stderr, "demo: %s\n", kiln_last_error()->message);
    exit(1);
}

static float *read_floats(kiln_tensor *tensor) {
    size_t bytes = (size_t)kiln_tensor_size(tensor) * sizeof(float);
    float *values = malloc(bytes);
    if (!values) kiln_fail(KILN_E_NOMEM, "out of memory");
    require(values && kiln_read(tensor, values, bytes) == KILN_OK);
    return values;
}

/* The largest error among outputs spread over the whole result. */
static double worst_error(const layer *layer, kiln_tensor *const *inputs, kiln_tensor *output) {
    float *x = read_floats(inputs[0]), *w = read_floats(inputs[1]), *bias = read_floats(inputs[2]);
    float *got = read_floats(output);
    double worst = 0;
    for (long i = 0; i < CHECKED_OUTPUTS; i++) {
        long position = (long)(i * (kiln_tensor_size(output) - 1) / (CHECKED_OUTPUTS - 1));
        double error = fabs(got[position] - fmax(layer->element(x, w, bias, position), 0));
        worst = isnan(error) ? INFINITY : fmax(worst, error);
    }
    free(x);
    free(w);
    free(bias);
    free(got);
    return worst;
}

/* The mean over half a second of calls. The kernel is compiled by now. */
static double seconds_per_call(const layer *layer, kiln_tensor *const *inputs) {
    double started = kiln_seconds();
    int calls = 0;
    for (; kiln_seconds() - started < 0.5; calls++) {
        kiln_scope scope = kiln_scope_open();
        require(kiln_realize(layer->build(inputs[0], inputs[1], inputs[2])) == KILN_OK);
        kiln_scope_close(scope);
    }
    require(kiln_synchronize_all() == KILN_OK);
    return (kiln_seconds() - started) / calls;
}

static bool show(const layer *layer, kiln_device *device) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *inputs[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) inputs[i] = kiln_randn(device, KILN_F32, layer->shapes[i]);
    require(kiln_realize_all(inputs, OPERANDS) == KILN_OK);

    kiln_reset_counters();
    double started = kiln_seconds();
    kiln_tensor *output = layer->build(inputs[0], inputs[1], inputs[2]);
    require(kiln_realize(output) == KILN_OK && kiln_synchronize(device) == KILN_OK);
    int kernels = (int)kiln_counter_value(KILN_COUNTER_KERNELS);
    printf("\n%s\n  first call  %.0f ms: %d kernel%s, %s\n", layer->title,
           (kiln_seconds() - started) * 1e3, kernels, kernels == 1 ? "" : "s",
           kiln_counter_value(KILN_COUNTER_COMPILES) ? "compiled just now" : "from the cache");

    double error = worst_error(layer, inputs, output);
    bool right = error < 1e-6 * layer->terms;
    printf("  check       %s: %d outputs are within %.1e of a plain loop\n",
           right ? "passed" : "FAILED", CHECKED_OUTPUTS, error);
    double seconds = seconds_per_call(layer, inputs);
    printf("  later calls %.3f ms: %.0f GFLOPS\n", seconds * 1e3,
           2 * layer->terms * (double)kiln_tensor_size(output) / seconds / 1e9);
    kiln_scope_close(scope);
    return right;
}

int main(void) {
    kiln_device *device = kiln_device_get(NULL);
    require(device != NULL);
    printf("Kiln %s on %s: %s\n", kiln_version(), kiln_device_name(device),
           kiln_device_description(device));
    kiln_seed(0);
    bool right = true;
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) right &= show(&layers[i], device);
    return right ? 0 : 1;
}
