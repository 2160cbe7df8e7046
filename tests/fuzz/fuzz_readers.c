/* libFuzzer targets for the readers of files and strings. FUZZ_READER names one. Whatever the
 * bytes, it gives a result or an error, and never one of Kiln's own making. */
#include <kiln/kiln.h>

#include "ir/text_form.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_TENSORS = 8, MOST_ELEMENTS = 1 << 12 };

/* The same bytes as a file, and as a string. */
typedef struct sample {
    const char *path, *text;
    size_t size;
} sample;

static double deadline;

static bool is_overdue(void) { return kiln_seconds() > deadline; }

static kiln_device *device(void) { return kiln_device_get("interp"); }

static bool is_small(kiln_shape shape) {
    double size = 1;
    for (int axis = 0; axis < shape.rank; axis++) size *= (double)shape.dims[axis];
    return size <= MOST_ELEMENTS;
}

static void compute(kiln_tensor *x) {
    if (x && is_small(kiln_tensor_shape(x))) kiln_realize(x);
}

void read_npy(sample input) { compute(kiln_load(device(), input.path)); }

void read_safetensors(sample input) {
    size_t count = 0;
    kiln_checkpoint *file = kiln_checkpoint_open(input.path);
    const kiln_checkpoint_entry *entries = file ? kiln_checkpoint_entries(file, &count) : NULL;
    for (size_t i = 0; i < count; i++)
        compute(kiln_checkpoint_load(file, device(), entries[i].name));
    kiln_checkpoint_close(file);
}

/* These formats open in the same way. Only the seeds differ. */
void read_npz(sample input) { read_safetensors(input); }
void read_gguf(sample input) { read_safetensors(input); }

void read_graph(sample input) {
    size_t count = 0;
    kiln_graph_file *graph = kiln_graph_file_open(input.path);
    const kiln_graph_input *inputs = graph ? kiln_graph_file_inputs(graph, &count) : NULL;
    kiln_tensor *tensors[MOST_TENSORS];
    for (size_t i = 0; i < count && i < MOST_TENSORS; i++)
        tensors[i] = kiln_graph_input_make(&inputs[i], device(), KILN_AUTO);
    if (graph && count <= MOST_TENSORS)
        compute(kiln_graph_file_apply(graph, tensors, count, KILN_PRECISION_FULL));
    kiln_graph_file_close(graph);
}

/* Ones, twice over for a sequence. */
static bool make_input(const kiln_model *model, const kiln_model_port *port, kiln_tensor **pair,
                       kiln_model_value *input) {
    kiln_shape shape = port->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0) shape.dims[axis] = 2;
    bool is_sequence = kiln_model_port_type(model, port).is_sequence;
    pair[0] = pair[1] = is_small(shape) ? kiln_ones(device(), port->dtype, shape) : NULL;
    *input = (kiln_model_value){is_sequence ? KILN_MODEL_SEQUENCE : KILN_MODEL_TENSOR, pair,
                                1 + is_sequence};
    return pair[0];
}

void read_onnx(sample input) {
    enum { MOST_PORTS = 24 };
    size_t count, output_count;
    kiln_model *model = kiln_model_load(device(), input.path, KILN_AUTO);
    const kiln_model_port *ports = kiln_model_inputs(model, &count);
    bool runs = kiln_model_outputs(model, &output_count) && count <= MOST_PORTS &&
                output_count <= MOST_PORTS;
    const char *names[MOST_PORTS];
    kiln_tensor *pairs[MOST_PORTS][2];
    kiln_model_value inputs[MOST_PORTS], outputs[MOST_PORTS];
    for (size_t i = 0; i < count && runs; i++) {
        names[i] = ports[i].name;
        runs = make_input(model, &ports[i], pairs[i], &inputs[i]);
    }
    if (runs && kiln_model_run_values(model, names, inputs, count, outputs) == KILN_OK)
        for (const kiln_model_value *y = outputs; y < outputs + output_count; y++) {
            if (y->count) compute(y->tensors[0]);
            free((void *)y->tensors);
        }
    kiln_model_free(model);
}

/* What encodes must decode. The file's own bytes serve as a text too, from where they are UTF-8. */
static void use_tokenizer(const kiln_tokenizer *tokenizer, sample input) {
    static const char usual[] = " It's 12 ab<t>  \n\xe7\xaa\x91 e\xcc\xa3\xcc\x81\xe2\x96\x81<s> ";
    const char *texts[] = {usual, input.text, input.text + input.size - input.size / 16};
    for (size_t i = 0, count; tokenizer && i < 2 * sizeof texts / sizeof *texts; i++) {
        const kiln_message messages[] = {{"assistant", usual}, {"user", texts[i / 2]}};
        int32_t *ids = i % 2 ? kiln_tokenizer_encode_chat(tokenizer, messages, 2, &count)
                             : kiln_tokenizer_encode(tokenizer, texts[i / 2], strlen(texts[i / 2]),
                                                     true, &count);
        char *text = ids ? kiln_tokenizer_decode(tokenizer, ids, count, NULL) : NULL;
        if (ids && !text) abort();
        free(text);
        free(ids);
    }
}

void read_tokenizer(sample input) {
    kiln_tokenizer *tokenizer = kiln_tokenizer_load(input.path);
    use_tokenizer(tokenizer, input);
    kiln_tokenizer_free(tokenizer);
}

void read_llm(sample input) {
    kiln_llm *llm = kiln_llm_load(device(), input.path, &(kiln_llm_options){.context = 4});
    kiln_generation *generation = kiln_llm_generate(llm, (int32_t[]){0, 0}, 2, NULL);
    kiln_token token = {0};
    while (!token.stop && kiln_generation_next(generation, &token) == KILN_OK) continue;
    kiln_generation_free(generation);
    kiln_llm_free(llm);
}

/* Each operand has as many axes as the equation gives it letters, or one more for an ellipsis. */
void read_einsum(sample input) {
    kiln_tensor *operands[MOST_TENSORS];
    size_t count = 0;
    kiln_shape shape = {0};
    for (const char *c = input.text; count < MOST_TENSORS; c++) {
        bool is_axis = *c >= 'A' || (*c == '.' && c[1] != '.');
        if (is_axis && shape.rank < KILN_MAX_RANK) shape.dims[shape.rank++] = 1 + *c % 3;
        if (*c && *c != ',' && *c != '-') continue;
        operands[count++] = kiln_ones(device(), KILN_F32, shape);
        shape.rank = 0;
        if (*c != ',') break;
    }
    compute(kiln_einsum(input.text, operands, count));
}

void read_grid(sample input) {
    static kiln_kernel *kernel;
    if (!kernel)
        kernel = kiln_kernel_create("const tunable int TILE = {16}; void f(int n, long m) {}",
                                    &(kiln_kernel_options){.quiet = true});
    const kiln_kernel_argument arguments[] = {kiln_integer_argument(100),
                                              kiln_integer_argument(INT64_MIN)};
    kiln_kernel_launch_on(kernel, device(), 0, arguments, 2, input.text);
    free(kiln_export_source(kernel, KILN_EXPORT_C, &(kiln_export_options){.grid = input.text}));
}

/* What parses must also print as text that parses. */
void read_ir(sample input) {
    kiln_ir *ir = kiln_ir_parse(input.text);
    if (!ir) return;
    kiln_text text = {0};
    kiln_ir_print(ir, &text);
    kiln_ir *again = kiln_ir_parse(kiln_text_chars(&text));
    if (!again && kiln_last_error()->status != KILN_E_LIMIT)
        kiln_fail(KILN_E_INTERNAL, "%s\n%s", kiln_last_error()->message, kiln_text_chars(&text));
    kiln_ir_free(ir);
    kiln_ir_free(again);
    kiln_text_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char path[64], *text = calloc(size + 1, 1);
    int file = memfd_create("sample", 0);
    if (!text || write(file, data, size) != (ssize_t)size) abort();
    memcpy(text, data, size);
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    deadline = kiln_seconds() + 0.05;
    kiln_set_interrupt_check(is_overdue);
    kiln_fail(KILN_OK, "%s", "");
    kiln_scope scope = kiln_scope_open();
    FUZZ_READER((sample){path, text, size});
    kiln_scope_close(scope);
    free(text);
    close(file);
    if (kiln_last_error()->status != KILN_E_INTERNAL) return 0;
    (void)fprintf(stderr, "%s\n", kiln_last_error()->message);
    abort();
}
