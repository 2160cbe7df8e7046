/* Trains a small convolutional network to tell ten kinds of clothes apart.
 *   sudo apt install dataset-fashion-mnist zlib1g-dev
 *   cc fashion_mnist.c $(pkg-config --cflags --libs kiln zlib) -lm -o fashion_mnist
 *   ./fashion_mnist [FOLDER [STEPS]] */
#include <kiln/kiln.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

enum { SIDE = 28, CLASSES = 10, BATCH = 100, HIDDEN = 128, STAGES = 2 };
enum { TRAINING_IMAGES = 60000, TEST_IMAGES = 10000 };
/* The parameters: a few for each stage, and then those of two dense layers. */
enum { FILTERS, SCALES, SHIFTS, PER_STAGE };
enum { HIDDEN_WEIGHTS = STAGES * PER_STAGE, HIDDEN_BIASES, LAST_WEIGHTS, LAST_BIASES, PARAMETERS };

typedef struct data {
    kiln_tensor *images, *labels;
} data;

typedef struct network {
    kiln_tensor *parameters[PARAMETERS];
    kiln_tensor *running_means[STAGES], *running_variances[STAGES];
    kiln_tensor *means[PARAMETERS], *squares[PARAMETERS], *steps, *rate; /* AdamW's */
    data batch;
} network;

/* A file is a short header, and then bytes. */
static kiln_tensor *read_bytes(const char *folder, const char *name, long header,
                               kiln_shape shape) {
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/%s-ubyte.gz", folder, name);
    int size = (int)shape.dims[0] * (shape.rank > 1 ? SIDE * SIDE : 1);
    unsigned char *bytes = malloc((size_t)size);
    gzFile file = gzopen(path, "rb");
    kiln_tensor *tensor = NULL;
    if (bytes && file && gzseek(file, header, SEEK_SET) == header &&
        gzread(file, bytes, (unsigned)size) == size)
        tensor = kiln_from_data(kiln_device_get(NULL), KILN_U8, shape, bytes, (size_t)size);
    else
        kiln_fail(KILN_E_IO, "%s is missing, or is not Fashion-MNIST's", path);
    if (file) gzclose(file);
    free(bytes);
    return tensor;
}

static void initialize(network *net, kiln_device *device) {
    static const int64_t channels[STAGES + 1] = {1, 32, 64};
    kiln_tensor **p = net->parameters;
    for (int i = 0; i < STAGES; i++) {
        kiln_shape each = KILN_SHAPE(channels[i + 1]);
        p[i * PER_STAGE + FILTERS] = kiln_kaiming_uniform(
            device, KILN_F32, KILN_SHAPE(channels[i + 1], channels[i], 3, 3), sqrt(5));
        p[i * PER_STAGE + SCALES] = kiln_ones(device, KILN_F32, each);
        p[i * PER_STAGE + SHIFTS] = kiln_zeros(device, KILN_F32, each);
        net->running_means[i] = kiln_zeros(device, KILN_F32, each);
        net->running_variances[i] = kiln_ones(device, KILN_F32, each);
    }
    int64_t features = channels[STAGES] * (SIDE / 4) * (SIDE / 4);
    p[HIDDEN_WEIGHTS] =
        kiln_kaiming_uniform(device, KILN_F32, KILN_SHAPE(HIDDEN, features), sqrt(5));
    p[HIDDEN_BIASES] = kiln_zeros(device, KILN_F32, KILN_SHAPE(HIDDEN));
    p[LAST_WEIGHTS] = kiln_kaiming_uniform(device, KILN_F32, KILN_SHAPE(CLASSES, HIDDEN), sqrt(5));
    p[LAST_BIASES] = kiln_zeros(device, KILN_F32, KILN_SHAPE(CLASSES));
    for (int i = 0; i < PARAMETERS; i++) {
        net->means[i] = kiln_optimizer_state(p[i]);
        net->squares[i] = kiln_optimizer_state(p[i]);
    }
    net->steps = kiln_zeros(device, KILN_I32, KILN_SCALAR_SHAPE);
    net->rate = kiln_zeros(device, KILN_F32, KILN_SCALAR_SHAPE);
}

static kiln_tensor *dense(kiln_tensor *x, kiln_tensor *weights, kiln_tensor *biases) {
    return kiln_add(kiln_matmul(x, kiln_swap_axes(weights, 0, 1)), biases);
}

static kiln_tensor *logits_of(network *net, kiln_tensor *images, bool training) {
    const kiln_window same_size = {.pad_before = {1, 1}, .pad_after = {1, 1}};
    kiln_tensor **p = net->parameters,
                *x = kiln_div(kiln_astype(images, KILN_F32), kiln_scalar(255));
    for (int i = 0; i < STAGES; i++) {
        kiln_tensor **own = &p[i * PER_STAGE];
        x = kiln_conv2d(x, own[FILTERS], kiln_scalar(0), same_size, 1, KILN_PRECISION_FULL);
        x = kiln_max_pool2d(x, 2, 2, (kiln_window){0});
        x = kiln_relu(kiln_batch_norm(x, net->running_means[i], net->running_variances[i],
                                      own[SCALES], own[SHIFTS], training, 0.1, 1e-5));
    }
    x = kiln_relu(
        dense(kiln_reshape(x, KILN_SHAPE(BATCH, -1)), p[HIDDEN_WEIGHTS], p[HIDDEN_BIASES]));
    return dense(training ? kiln_dropout(x, 0.2) : x, p[LAST_WEIGHTS], p[LAST_BIASES]);
}

/* The transform follows the parameters, though this takes them from the context. */
static kiln_status loss_of(void *context, kiln_tensor *const *parameters, size_t count,
                           kiln_tensor **loss) {
    (void)parameters, (void)count;
    network *net = context;
    *loss = kiln_cross_entropy(logits_of(net, net->batch.images, true), net->batch.labels);
    return *loss ? KILN_OK : kiln_last_error()->status;
}

/* From images and labels to the loss before the update. */
static kiln_status step(void *context, kiln_tensor *const *inputs, size_t count,
                        kiln_tensor **loss) {
    (void)count;
    network *net = context;
    kiln_tensor *gradients[PARAMETERS];
    net->batch = (data){inputs[0], inputs[1]};
    *loss = kiln_value_and_grad(loss_of, net, net->parameters, PARAMETERS, gradients);
    if (!*loss) return kiln_last_error()->status;
    kiln_step_options options = {net->parameters, gradients, PARAMETERS, net->rate, 0.05, NULL};
    return kiln_adamw_step(&options, net->means, net->squares, net->steps, 0.9, 0.999, 1e-8);
}

/* From images and labels to how many the network gets right. */
static kiln_status score(void *context, kiln_tensor *const *inputs, size_t count,
                         kiln_tensor **right) {
    (void)count;
    kiln_tensor *guesses = kiln_argmax(logits_of(context, inputs[0], false), KILN_AXES(1), false);
    *right = kiln_sum(kiln_astype(kiln_equal(guesses, inputs[1]), KILN_F32), KILN_AXES(0), false);
    return *right ? KILN_OK : kiln_last_error()->status;
}

/* Calls the function on one batch of the set, which is taken in this order. */
static kiln_status call(kiln_jit *jit, data set, kiln_tensor *order, int batch, float *result) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *chosen =
                    kiln_slice(order, 0, (int64_t)batch * BATCH, (int64_t)(batch + 1) * BATCH, 1),
                *output = NULL;
    kiln_tensor *inputs[] = {kiln_take(set.images, chosen, 0), kiln_take(set.labels, chosen, 0)};
    kiln_jit_call(jit, inputs, 2, &output);
    kiln_status status = kiln_read(output, result, sizeof *result);
    kiln_scope_close(scope);
    return status;
}

static void show_progress(int done, int steps, float loss) {
    enum { WIDTH = 30 };
    if (!isatty(STDERR_FILENO) || (done % 10 && done < steps)) return;
    fprintf(stderr, "\r[%-*.*s] %d/%d, loss %.3f%s", WIDTH, (int)((double)WIDTH * done / steps),
            "##############################", done, steps, loss, done < steps ? "" : "\n");
}

static kiln_status train(network *net, data set, int steps) {
    enum { BATCHES = TRAINING_IMAGES / BATCH };
    kiln_jit *jit = kiln_jit_create(step, net, 1);
    kiln_tensor *order = NULL;
    kiln_status status = KILN_OK;
    for (int done = 0; done < steps && status == KILN_OK; done++) {
        if (done % BATCHES == 0)
            order = kiln_randperm(kiln_tensor_device(set.images), TRAINING_IMAGES);
        kiln_scope scope = kiln_scope_open();
        float loss = 0;
        status = kiln_realize(order);
        if (status == KILN_OK)
            status = kiln_assign(
                net->rate,
                kiln_scalar(4e-3 * fmin(5.0 * (done + 1), 1.25 * (steps - done)) / steps));
        if (status == KILN_OK) status = call(jit, set, order, done % BATCHES, &loss);
        kiln_scope_close(scope);
        show_progress(done + 1, steps, loss);
    }
    kiln_jit_free(jit);
    return status;
}

static kiln_status test(network *net, data set, float *accuracy) {
    kiln_jit *jit = kiln_jit_create(score, net, 1);
    kiln_tensor *order =
        kiln_arange_int(kiln_tensor_device(set.images), KILN_I32, 0, TEST_IMAGES, 1);
    kiln_status status = kiln_realize(order);
    for (int batch = 0; batch < TEST_IMAGES / BATCH && status == KILN_OK; batch++) {
        float right = 0;
        status = call(jit, set, order, batch, &right);
        *accuracy += right / TEST_IMAGES;
    }
    kiln_jit_free(jit);
    return status;
}

int main(int argc, char **argv) {
    const char *folder = argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist";
    long steps = argc > 2 ? strtol(argv[2], NULL, 10) : 1200;
    if (argc > 3 || steps < 1 || steps > 1000000) {
        fputs("usage: fashion_mnist [FOLDER [STEPS]], with 1 to 1000000 steps\n", stderr);
        return 2;
    }
    double start = kiln_seconds();
    kiln_scope scope = kiln_scope_open();
    data training = {
        read_bytes(folder, "train-images-idx3", 16, KILN_SHAPE(TRAINING_IMAGES, 1, SIDE, SIDE)),
        read_bytes(folder, "train-labels-idx1", 8, KILN_SHAPE(TRAINING_IMAGES))};
    data held_out = {
        read_bytes(folder, "t10k-images-idx3", 16, KILN_SHAPE(TEST_IMAGES, 1, SIDE, SIDE)),
        read_bytes(folder, "t10k-labels-idx1", 8, KILN_SHAPE(TEST_IMAGES))};
    network net = {0};
    float accuracy = 0;
    kiln_seed(0);
    initialize(&net, kiln_device_get(NULL));
    bool is_done = training.images && training.labels && held_out.images && held_out.labels &&
                   train(&net, training, (int)steps) == KILN_OK &&
                   test(&net, held_out, &accuracy) == KILN_OK;
    kiln_scope_close(scope);
    if (is_done)
        printf("%.2f%% of the test set is right, after %.0f s\n", 100 * accuracy,
               kiln_seconds() - start);
    else
        fprintf(stderr, "%s\n", kiln_last_error()->message);
    return !is_done;
}
