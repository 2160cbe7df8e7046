/* The result of `kiln einsum` and `kiln run`. */
#include "result.h"

#include "values.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SHOWN_ELEMENTS = 8 };

static const char *output_path(const cli_call *call) {
    const char *path = cli_value(call, "output");
    return path && strcmp(path, "-") == 0 ? "/dev/stdout" : path;
}

cli_outcome cli_claim_output(cli_call *call) {
    const char *path = output_path(call);
    struct stat file, standard;
    if (!path || stat(path, &file) != 0 || fstat(STDOUT_FILENO, &standard) != 0) return CLI_DONE;
    bool shared = file.st_dev == standard.st_dev && file.st_ino == standard.st_ino;
    if (!shared || S_ISCHR(file.st_mode)) return CLI_DONE;
    if (cli_value(call, "json")) return cli_misuse("--json and --output both want standard output");
    call->text = stderr;
    return CLI_DONE;
}

void cli_print_shape(FILE *out, kiln_shape shape) {
    fputc('[', out);
    for (int axis = 0; axis < shape.rank; axis++)
        fprintf(out, "%s%" PRId64, axis ? ", " : "", shape.dims[axis]);
    fputc(']', out);
}

void cli_print_count(FILE *out, uint64_t count, const char *noun) {
    fprintf(out, "%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}

static void describe(cli_call *call, kiln_tensor *result) {
    const char *dtype = kiln_dtype_name(kiln_tensor_dtype(result));
    fprintf(call->text, "%s ", dtype);
    cli_print_shape(call->text, kiln_tensor_shape(result));
    cli_json_text(call->json, "dtype", dtype);
    cli_json_shape(call->json, "shape", kiln_tensor_shape(result));
}

void cli_report_cost(cli_call *call, double started) {
    double seconds = kiln_seconds() - started;
    fprintf(call->text, " on %s in %.2f ms: ", kiln_device_name(call->device), seconds * 1e3);
    cli_print_count(call->text, kiln_counter_value(KILN_COUNTER_KERNELS), "kernel");
    fputs(", ", call->text);
    cli_print_count(call->text, kiln_counter_value(KILN_COUNTER_COMPILES), "compile");
    fputc('\n', call->text);

    static const char *const counters[] = {[KILN_COUNTER_KERNELS] = "kernels",
                                           [KILN_COUNTER_COMPILES] = "compiles",
                                           [KILN_COUNTER_FLOPS] = "flops",
                                           [KILN_COUNTER_BYTES_COPIED] = "bytes_copied",
                                           [KILN_COUNTER_BYTES_ALLOCATED] = "bytes_allocated"};
    cli_json_number(call->json, "seconds", seconds);
    for (size_t i = 0; i < CLI_LENGTH(counters); i++)
        cli_json_integer(call->json, counters[i], (int64_t)kiln_counter_value((kiln_counter)i));
}

kiln_status cli_compute(cli_call *call, kiln_tensor *result) {
    kiln_reset_counters();
    double started = kiln_seconds();
    kiln_status status = kiln_realize(result);
    if (status == KILN_OK) status = kiln_synchronize(call->device);
    if (status != KILN_OK) return status;
    describe(call, result);
    cli_report_cost(call, started);
    return KILN_OK;
}

static kiln_status show_first_elements(cli_call *call, kiln_tensor *result) {
    void *data = cli_read(result);
    if (!data) return kiln_last_error()->status;
    kiln_dtype dtype = kiln_tensor_dtype(result);
    size_t count = (size_t)kiln_tensor_size(result);
    cli_json_open(call->json, "first_values", '[');
    for (size_t i = 0; i < count && i < SHOWN_ELEMENTS; i++) {
        double value = cli_element(dtype, data, i);
        fprintf(call->text, "%s%.*g", i ? " " : "", dtype >= KILN_F16 ? 7 : 15, value);
        cli_json_number(call->json, NULL, value);
    }
    cli_json_close(call->json, ']');
    fputs(count > SHOWN_ELEMENTS ? " ... (-o FILE saves them all)\n" : "\n", call->text);
    free(data);
    return KILN_OK;
}

/* A single result goes through kiln_save(), which never drops a checkpoint's other tensors. */
static kiln_status save(const char *path, const char *const *names, kiln_tensor *const *results,
                        size_t count) {
    if (count != 1) return kiln_checkpoint_save(path, names, results, count, NULL, 0);
    if (!names || !cli_has_suffix(path, ".safetensors")) return kiln_save(path, *results);
    size_t bytes = strlen(path) + strlen(*names) + sizeof ":";
    char *named = cli_allocate(bytes, 1);
    if (!named) return KILN_E_NOMEM;
    snprintf(named, bytes, "%s:%s", path, *names);
    kiln_status status = kiln_save(named, *results);
    free(named);
    return status;
}

static volatile sig_atomic_t held_signal;

static void hold_signal(int number) { held_signal = number; }

/* The first SIGINT, SIGTERM or SIGHUP is deferred until the save ends, so that no temporary file
 * is left behind. */
static kiln_status save_undisturbed(const char *path, const char *const *names,
                                    kiln_tensor *const *results, size_t count) {
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction hold = {.sa_handler = hold_signal, .sa_flags = (int)SA_RESETHAND};
    struct sigaction before[CLI_LENGTH(signals)];
    for (size_t i = 0; i < CLI_LENGTH(signals); i++) sigaction(signals[i], &hold, &before[i]);
    kiln_status status = save(path, names, results, count);
    for (size_t i = 0; i < CLI_LENGTH(signals); i++) sigaction(signals[i], &before[i], NULL);
    if (held_signal) raise(held_signal);
    return status;
}

kiln_status cli_deliver(cli_call *call, kiln_tensor *result) {
    const char *path = output_path(call);
    if (!path) return show_first_elements(call, result);
    cli_json_text(call->json, "output", path);
    return save_undisturbed(path, NULL, &result, 1);
}

kiln_status cli_deliver_named(cli_call *call, const char *const *names, kiln_tensor *const *results,
                              size_t count) {
    const char *path = output_path(call);
    kiln_status status = KILN_OK;
    cli_json_open(call->json, "outputs", '[');
    for (size_t i = 0; i < count && status == KILN_OK; i++) {
        cli_json_open(call->json, NULL, '{');
        cli_json_text(call->json, "name", names[i]);
        fprintf(call->text, "%s: ", names[i]);
        describe(call, results[i]);
        fputc('\n', call->text);
        if (!path) status = show_first_elements(call, results[i]);
        cli_json_close(call->json, '}');
    }
    cli_json_close(call->json, ']');
    if (!path) return status;
    cli_json_text(call->json, "output", path);
    return save_undisturbed(path, names, results, count);
}
