/* Options: the ones that commands share, parsing, typed values and --help. */
#include "command.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const cli_option computing_options[] = {
    {"device", 0, "NAME", "one of `kiln devices` (default: $KILN_DEVICE, or the fastest)"},
    {"local-size", 0, "X,Y,Z", "on opencl and vulkan, the shape of every work group"},
    {"images", 0, NULL, "on opencl, read operands that group by four as RGBA images"},
    {"tune", 0, NULL, "search for the fastest form of each new kernel, and remember it"},
    {"tune-budget", 0, "SECONDS", "the time that one search may take"},
    {"load-tuning", 0, "FILE", "use the winners in this file"},
    {"save-tuning", 0, "FILE", "afterwards, write all known winners to this file"},
    {0},
};

static const cli_option common_options[] = {
    {"json", 0, NULL, "report as one JSON object on standard output"},
    {"help", 'h', NULL, "show this help"},
    {0},
};

/* The command's own options and then the shared ones; NULL past the last. */
static const cli_option *option_at(const cli_command *command, int position) {
    const cli_option *tables[] = {command->options, command->computes ? computing_options : NULL,
                                  common_options};
    for (size_t i = 0; i < CLI_LENGTH(tables); i++)
        for (const cli_option *option = tables[i]; option && option->name; option++)
            if (position-- == 0) return option;
    return NULL;
}

/* Matches "--name", "--name=value", "-n" or "-nvalue", and points `value` at any value. */
static const cli_option *find_option(const cli_command *command, const char *word,
                                     const char **value) {
    const cli_option *option;
    for (int i = 0; (option = option_at(command, i)); i++) {
        if (word[1] == option->letter) {
            *value = word[2] ? word + 2 : NULL;
            return option;
        }
        size_t length = strlen(option->name);
        if (word[1] != '-' || strncmp(word + 2, option->name, length) != 0) continue;
        const char *rest = word + 2 + length;
        *value = *rest == '=' ? rest + 1 : NULL;
        if (!*rest || *value) return option;
    }
    return NULL;
}

/* Adds the option at `*position`, and moves past its value. */
static cli_outcome take_option(cli_call *call, int argc, char **argv, int *position) {
    const char *word = argv[*position], *value = NULL;
    const cli_option *option = find_option(call->command, word, &value);
    if (!option) return cli_misuse("unknown option '%s'", word);
    if (!option->value && value) return cli_misuse("--%s takes no value", option->name);
    bool value_follows = *position + 1 < argc && strncmp(argv[*position + 1], "--", 2) != 0;
    if (option->value && !value && value_follows) value = argv[++*position];
    if (option->value && (!value || !*value))
        return cli_misuse("--%s needs a value: %s", option->name, option->value);
    call->given[call->given_count++] = (cli_given){option, value ? value : ""};
    return CLI_DONE;
}

/* It reads on past a mistake, so that a later --json or --help still counts. */
cli_outcome cli_parse(cli_call *call, int argc, char **argv) {
    const cli_command *command = call->command;
    call->operands = cli_allocate((size_t)argc, sizeof *call->operands);
    call->given = cli_allocate((size_t)argc, sizeof *call->given);
    if (!call->operands || !call->given) return CLI_FAILED;
    cli_outcome outcome = CLI_DONE;
    bool options_ended = false;
    for (int i = 0; i < argc; i++) {
        const char *word = argv[i];
        if (options_ended || word[0] != '-' || (word[1] != '-' && !isalpha((unsigned char)word[1])))
            call->operands[call->operand_count++] = word;
        else if (strcmp(word, "--") == 0)
            options_ended = true;
        else if (take_option(call, argc, argv, &i) != CLI_DONE)
            outcome = CLI_MISUSED;
    }
    if (outcome != CLI_DONE) return outcome;
    if (call->operand_count < command->least_operands)
        return cli_misuse("expected %s", command->operands);
    if (call->operand_count > command->most_operands)
        return cli_misuse("unexpected argument '%s'", call->operands[command->most_operands]);
    return CLI_DONE;
}

void cli_call_free(cli_call *call) {
    free(call->operands);
    free(call->given);
}

void cli_print_help(const cli_command *command, FILE *out) {
    enum { HELP_COLUMN = 28 };
    fprintf(out, "usage: kiln %s %s%s[options]\n\n%s.\n\n", command->name, command->operands,
            *command->operands ? " " : "", command->summary);
    const cli_option *option;
    for (int i = 0; (option = option_at(command, i)); i++) {
        int width =
            option->letter ? fprintf(out, "  -%c, ", option->letter) : fprintf(out, "      ");
        width += fprintf(out, "--%s %s", option->name, option->value ? option->value : "");
        fprintf(out, "%*s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", option->help);
    }
    if (command->details) fprintf(out, "\n%s\n", command->details);
}

const char *cli_value_at(const cli_call *call, const char *name, int position) {
    for (int i = 0; i < call->given_count; i++)
        if (strcmp(call->given[i].option->name, name) == 0 && position-- == 0)
            return call->given[i].value;
    return NULL;
}

const char *cli_value(const cli_call *call, const char *name) {
    for (int i = call->given_count; i-- > 0;)
        if (strcmp(call->given[i].option->name, name) == 0) return call->given[i].value;
    return NULL;
}

int cli_parse_integers(const char *text, char separator, int64_t *integers, int most) {
    for (int count = 0; count < most;) {
        char *end;
        errno = 0;
        integers[count++] = strtoll(text, &end, 10);
        if (errno || end == text) return 0;
        if (!*end) return count;
        if (*end != separator) return 0;
        text = end + 1;
    }
    return 0;
}

bool cli_parse_number(const char *text, double *number) {
    char *end;
    *number = strtod(text, &end);
    return end > text && !*end && isfinite(*number) && *number >= 0;
}

static bool refuse(const char *name, const char *wanted, const char *value) {
    kiln_fail(KILN_E_ARGUMENT, "--%s must be %s, not '%s'", name, wanted, value);
    return false;
}

bool cli_get_integer(const cli_call *call, const char *name, int64_t least, int64_t *result) {
    const char *value = cli_value(call, name);
    if (!value || (cli_parse_integers(value, 0, result, 1) && *result >= least)) return true;
    char wanted[64];
    snprintf(wanted, sizeof wanted, "a whole number of at least %" PRId64, least);
    return refuse(name, wanted, value);
}

bool cli_get_number(const cli_call *call, const char *name, double *result) {
    const char *value = cli_value(call, name);
    return !value || cli_parse_number(value, result) ||
           refuse(name, "a number of at least 0", value);
}

bool cli_get_dtype(const cli_call *call, const char *name, kiln_dtype *result) {
    const char *value = cli_value(call, name);
    return !value || (kiln_dtype_parse(value, result) == KILN_OK && *result < KILN_C64) ||
           refuse(name, "a type such as f32, bf16 or i64", value);
}

bool cli_get_float_dtype(const cli_call *call, const char *name, kiln_dtype *result) {
    const char *value = cli_value(call, name);
    return !value ||
           (kiln_dtype_parse(value, result) == KILN_OK && *result >= KILN_F16 &&
            *result <= KILN_F64) ||
           refuse(name, "f16, bf16, f32 or f64", value);
}

bool cli_get_precision(const cli_call *call, kiln_precision *result) {
    const char *value = cli_value(call, "precision");
    if (!value) return true;
    *result = strcmp(value, "tf32") == 0    ? KILN_PRECISION_TF32
              : strcmp(value, "split") == 0 ? KILN_PRECISION_SPLIT
                                            : KILN_PRECISION_FULL;
    return *result != KILN_PRECISION_FULL || strcmp(value, "full") == 0 ||
           refuse("precision", "full, tf32 or split", value);
}

void *cli_allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) kiln_fail(KILN_E_NOMEM, "out of memory for %zu items of %zu bytes", count, size);
    return memory;
}

bool cli_has_suffix(const char *text, const char *suffix) {
    return strlen(text) >= strlen(suffix) &&
           strcasecmp(text + strlen(text) - strlen(suffix), suffix) == 0;
}

kiln_file_format cli_format_of(const char *path) {
    kiln_file_format format = kiln_file_format_of(path);
    return format != KILN_FORMAT_UNKNOWN          ? format
           : cli_has_suffix(path, ".onnx")        ? KILN_FORMAT_ONNX
           : cli_has_suffix(path, ".gguf")        ? KILN_FORMAT_GGUF
           : cli_has_suffix(path, ".json")        ? KILN_FORMAT_JSON
           : cli_has_suffix(path, ".npy")         ? KILN_FORMAT_NPY
           : cli_has_suffix(path, ".safetensors") ? KILN_FORMAT_SAFETENSORS
                                                  : KILN_FORMAT_UNKNOWN;
}
