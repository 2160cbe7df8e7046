/* Names what is in a picture, with ResNet-18 or any other ImageNet classifier in an ONNX file.
 * `python examples/get_resnet.py` downloads that model and its labels. Then:
 *   cc classify.c $(pkg-config --cflags --libs kiln) -lm -o classify
 *   ./classify resnet18.onnx labels.txt picture.jpg */
#include <kiln/kiln.h>

#define STB_IMAGE_IMPLEMENTATION
#include <stb/stb_image.h>

#include <stdio.h>
#include <string.h>

enum { SIDE = 224, CLASSES = 1000, SHOWN = 5 };

/* [SIDE, length]: each row averages a stretch of the picture's middle, which is `kept` long. */
static kiln_tensor *shrinking(kiln_device *device, int length, double kept) {
    double step = kept / SIDE, reach = step > 1 ? step : 1, first = (length - kept + step - 1) / 2;
    kiln_tensor *centres = kiln_add(
        kiln_mul(kiln_arange(device, KILN_F32, 0, SIDE, 1), kiln_scalar(step)), kiln_scalar(first));
    kiln_tensor *distances =
        kiln_abs(kiln_sub(kiln_unsqueeze(centres, 1), kiln_arange(device, KILN_F32, 0, length, 1)));
    kiln_tensor *weights = kiln_relu(kiln_sub(kiln_scalar(reach), distances));
    return kiln_div(weights, kiln_sum(weights, KILN_AXES(1), true));
}

/* As [1, 3, SIDE, SIDE], scaled as the model's training pictures were. */
static kiln_tensor *load_picture(kiln_device *device, const char *path) {
    static const float means[] = {123.675F, 116.28F, 103.53F},
                       deviations[] = {58.395F, 57.12F, 57.375F};
    int width, height, channels;
    unsigned char *bytes = stbi_load(path, &width, &height, &channels, 3);
    if (!bytes) {
        kiln_fail(KILN_E_FORMAT, "%s: %s", path, stbi_failure_reason());
        return NULL;
    }
    kiln_tensor *pixels = kiln_from_data(device, KILN_U8, KILN_SHAPE(height, width, 3), bytes,
                                         (size_t)height * (size_t)width * 3);
    stbi_image_free(bytes);
    double kept = 0.95 * (width < height ? width : height);
    kiln_tensor *operands[] = {shrinking(device, height, kept), kiln_astype(pixels, KILN_F32),
                               shrinking(device, width, kept)};
    kiln_tensor *x = kiln_einsum("yh,hwc,xw->cyx", operands, 3);
    x = kiln_sub(x, kiln_from_data(device, KILN_F32, KILN_SHAPE(3, 1, 1), means, sizeof means));
    x = kiln_div(
        x, kiln_from_data(device, KILN_F32, KILN_SHAPE(3, 1, 1), deviations, sizeof deviations));
    return kiln_unsqueeze(x, 0);
}

static kiln_status classify(kiln_model *model, kiln_tensor *picture, float chances[CLASSES]) {
    size_t outputs;
    kiln_tensor *scores = NULL;
    if (kiln_model_outputs(model, &outputs) && outputs != 1)
        return kiln_fail(KILN_E_ARGUMENT, "the model should have one output");
    kiln_model_run(model, &picture, 1, &scores);
    return kiln_read(kiln_softmax(scores, KILN_AXES(-1)), chances, CLASSES * sizeof *chances);
}

static void print_likeliest(float chances[CLASSES], FILE *labels) {
    for (int place = 0; place < SHOWN; place++) {
        int best = 0;
        for (int i = 1; i < CLASSES; i++)
            if (chances[i] > chances[best]) best = i;
        char label[256] = "";
        if (fseek(labels, 0, SEEK_SET) != 0) return;
        for (int line = 0; line <= best && fgets(label, sizeof label, labels);) line++;
        printf("%5.1f%%  %.*s\n", 100 * chances[best], (int)strcspn(label, "\n"), label);
        chances[best] = -1;
    }
}

int main(int argc, char **argv) {
    FILE *labels = argc == 4 ? fopen(argv[2], "r") : NULL;
    if (!labels) {
        fputs("usage: classify MODEL.onnx LABELS.txt PICTURE\n", stderr);
        return 2;
    }
    float chances[CLASSES] = {0};
    kiln_scope scope = kiln_scope_open();
    kiln_device *device = kiln_device_get(NULL);
    kiln_model *model = kiln_model_load(device, argv[1], KILN_AUTO);
    kiln_status status = classify(model, load_picture(device, argv[3]), chances);
    kiln_scope_close(scope);
    kiln_model_free(model);
    if (status == KILN_OK)
        print_likeliest(chances, labels);
    else
        fprintf(stderr, "%s\n", kiln_last_error()->message);
    fclose(labels);
    return status != KILN_OK;
}
