/* The frame of the command line. A command is one file that defines a cli_command, and one row in
 * main.c; parsing, --help, --json, --device and the exit status are handled for it. */
#ifndef KILN_CLI_COMMAND_H
#define KILN_CLI_COMMAND_H

#include <kiln/kiln.h>

#include <stdio.h>

#include "json.h"

#define CLI_LENGTH(array) (sizeof(array) / sizeof(array)[0])

typedef struct cli_option {
    const char *name;  /* without the dashes; NULL ends a table */
    char letter;       /* the short form, or 0 */
    const char *value; /* what --help calls its value, or NULL for a switch */
    const char *help;
} cli_option;

/* clang-format off */
#define CLI_OPTION_OUTPUT \
    {"output", 'o', "FILE", "save the result as .npy or .safetensors; - is standard output"}
#define CLI_OPTION_ACC {"acc", 0, "TYPE", "the type of the sums and of the result"}
#define CLI_OPTION_PRECISION \
    {"precision", 0, "MODE", "how float32 is multiplied: full (default), tf32 or split"}
#define CLI_OPTION_DEFINE \
    {"define", 'D', "NAME[=VALUE]", "define a macro, or set a tunable; may repeat"}
#define CLI_OPTION_ENTRY \
    {"entry", 0, "NAME", "the kernel, if not the __global__ or the last function"}
/* clang-format on */

typedef enum cli_outcome {
    CLI_DONE,
    CLI_WRONG,  /* it ran and reported a wrong result: exit status 1 */
    CLI_FAILED, /* kiln_last_error() says why: exit status 1 */
    CLI_MISUSED /* kiln_last_error() says how: exit status 2 */
} cli_outcome;

typedef struct cli_call cli_call;

typedef struct cli_command {
    const char *name, *operands, *summary;
    const char *details; /* the end of --help, or NULL */
    const cli_option *options;
    int least_operands, most_operands;
    bool computes; /* takes --device and the tuning options */
    /* Runs inside a tensor scope. */
    cli_outcome (*run)(cli_call *call);
} cli_command;

extern const cli_command cli_bench, cli_compile, cli_devices, cli_einsum, cli_explain, cli_export,
    cli_generate, cli_run, cli_sweep;

typedef struct cli_given {
    const cli_option *option;
    const char *value; /* "" for a switch */
} cli_given;

struct cli_call {
    const cli_command *command;
    const char **operands;
    int operand_count;
    cli_given *given;
    int given_count;
    kiln_device *device; /* if the command computes */
    /* A command writes both text and JSON, and the one that was not asked for is discarded. */
    FILE *text;
    cli_json *json; /* inside the one top-level object */
};

/* Fills the call's operands and options, which cli_call_free() releases. */
cli_outcome cli_parse(cli_call *call, int argc, char **argv);
void cli_call_free(cli_call *call);
void cli_print_help(const cli_command *command, FILE *out);

/* The option's last value, or NULL if it was not given. */
const char *cli_value(const cli_call *call, const char *name);
/* Each value of an option that may repeat, in order; NULL past the last. */
const char *cli_value_at(const cli_call *call, const char *name, int position);

/* Each leaves the result alone if the option was not given, and records an error and returns
 * false if its value is unusable. */
bool cli_get_integer(const cli_call *call, const char *name, int64_t least, int64_t *result);
bool cli_get_number(const cli_call *call, const char *name, double *result); /* finite, >= 0 */
bool cli_get_dtype(const cli_call *call, const char *name, kiln_dtype *result);
bool cli_get_float_dtype(const cli_call *call, const char *name, kiln_dtype *result);
bool cli_get_precision(const cli_call *call, kiln_precision *result);

/* Reads up to `most` integers that `separator` divides. Returns how many, or 0 if `text` is
 * anything else. */
int cli_parse_integers(const char *text, char separator, int64_t *integers, int most);
bool cli_parse_number(const char *text, double *number);
/* In any case of letters. */
bool cli_has_suffix(const char *text, const char *suffix);
/* By the file's content, or by its suffix if it is absent, damaged or a pipe. */
kiln_file_format cli_format_of(const char *path);

/* Compiles the kernel in the file that the first operand names. */
kiln_kernel *cli_load_kernel(const cli_call *call);

/* Records the message and returns CLI_MISUSED. */
#define cli_misuse(...) (kiln_fail(KILN_E_ARGUMENT, __VA_ARGS__), CLI_MISUSED)

/* Zeroed memory for free(), or NULL with KILN_E_NOMEM recorded. */
void *cli_allocate(size_t count, size_t size);

#endif
