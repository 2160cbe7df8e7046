/* The kiln program: picks a command, runs it, and reports its outcome. */
#include "command.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const cli_command *const commands[] = {
    &cli_devices, &cli_generate, &cli_einsum,  &cli_run,    &cli_sweep,
    &cli_bench,   &cli_explain,  &cli_compile, &cli_export,
};

static const int exit_statuses[] = {
    [CLI_DONE] = 0, [CLI_WRONG] = 1, [CLI_FAILED] = 1, [CLI_MISUSED] = 2};

static void print_overview(FILE *out) {
    fputs("usage: kiln COMMAND [options]\n\nKiln is a tensor compiler and runtime.\n\n", out);
    for (size_t i = 0; i < CLI_LENGTH(commands); i++)
        fprintf(out, "  %-9s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`kiln COMMAND --help` says more, and `kiln --version` gives the version.\n", out);
}

static const cli_command *find_command(const char *name) {
    for (size_t i = 0; i < CLI_LENGTH(commands); i++)
        if (strcmp(name, commands[i]->name) == 0) return commands[i];
    return NULL;
}

static cli_outcome set_preferences(const cli_call *call) {
    const char *text = cli_value(call, "local-size");
    int64_t size[3] = {1, 1, 1};
    bool is_valid = !text || cli_parse_integers(text, ',', size, 3);
    for (int axis = 0; axis < 3; axis++) is_valid &= size[axis] >= 1 && size[axis] <= INT32_MAX;
    if (!is_valid)
        return cli_misuse("--local-size must be 1 to 3 positive numbers, as in 16,16,4, not '%s'",
                          text);
    if (text &&
        kiln_set_local_size(call->device, (int)size[0], (int)size[1], (int)size[2]) != KILN_OK)
        return CLI_FAILED;
    return cli_value(call, "images") && kiln_set_images(call->device, true) != KILN_OK ? CLI_FAILED
                                                                                       : CLI_DONE;
}

static cli_outcome prepare_computing(cli_call *call) {
    double budget = kiln_tuning_budget();
    if (!cli_get_number(call, "tune-budget", &budget)) return CLI_MISUSED;
    if (kiln_set_tuning_budget(budget) != KILN_OK) return CLI_MISUSED;
    if (cli_value(call, "tune")) kiln_set_tuning(true);
    const char *winners;
    for (int i = 0; (winners = cli_value_at(call, "load-tuning", i)); i++)
        if (kiln_tuning_load(winners) != KILN_OK) return CLI_FAILED;
    call->device = kiln_device_get(cli_value(call, "device"));
    if (!call->device) return CLI_FAILED;
    cli_json_text(call->json, "device", kiln_device_name(call->device));
    return set_preferences(call);
}

static cli_outcome run_command(cli_call *call) {
    cli_outcome outcome = call->command->computes ? prepare_computing(call) : CLI_DONE;
    if (outcome != CLI_DONE) return outcome;
    kiln_scope scope = kiln_scope_open();
    outcome = call->command->run(call);
    kiln_scope_close(scope);
    const char *winners = cli_value(call, "save-tuning");
    if (outcome == CLI_DONE && winners && kiln_tuning_save(winners) != KILN_OK) return CLI_FAILED;
    return outcome;
}

/* The JSON is held back until the end, so that a failure never leaves half a value behind. */
static cli_outcome run_and_report(cli_call *call, bool as_json) {
    char *report = NULL;
    size_t length = 0;
    FILE *nowhere = fopencookie(NULL, "w", (cookie_io_functions_t){0});
    FILE *held = open_memstream(&report, &length);
    cli_outcome outcome = CLI_FAILED;
    if (nowhere && held) {
        cli_json json = {.out = as_json ? held : nowhere};
        call->json = &json;
        call->text = as_json ? nowhere : stdout;
        cli_json_open(&json, NULL, '{');
        outcome = run_command(call);
        cli_json_close(&json, '}');
        call->json = NULL;
    }
    if (!nowhere || !held || fflush(held) != 0 || ferror(held)) {
        kiln_fail(KILN_E_NOMEM, "out of memory for the report");
        outcome = CLI_FAILED;
    }
    if (as_json && (outcome == CLI_DONE || outcome == CLI_WRONG)) puts(report);
    if (nowhere) fclose(nowhere);
    if (held) fclose(held);
    free(report);
    return outcome;
}

static void report_error(const cli_command *command, cli_outcome outcome, bool as_json) {
    const kiln_error *error = kiln_last_error();
    fflush(stdout);
    if (outcome == CLI_MISUSED)
        fprintf(stderr, "kiln: %s (see `kiln %s%s--help`)\n", error->message,
                command ? command->name : "", command ? " " : "");
    else /* a diagnostic starts with its file and line, which editors look for */
        fprintf(stderr, "%s%s\n", error->status == KILN_E_SOURCE ? "" : "kiln: ", error->message);
    if (!as_json) return;
    cli_json json = {.out = stdout};
    cli_json_open(&json, NULL, '{');
    cli_json_text(&json, "error", error->message);
    cli_json_close(&json, '}');
    putchar('\n');
}

static cli_outcome start(const cli_command *command, int argc, char **argv) {
    cli_call call = {.command = command};
    cli_outcome outcome = cli_parse(&call, argc, argv);
    bool as_json = cli_value(&call, "json");
    if (cli_value(&call, "help")) {
        cli_print_help(command, stdout);
        outcome = CLI_DONE;
    } else if (outcome == CLI_DONE) {
        outcome = run_and_report(&call, as_json);
    }
    if (outcome == CLI_FAILED || outcome == CLI_MISUSED) report_error(command, outcome, as_json);
    cli_call_free(&call);
    return outcome;
}

static cli_outcome dispatch(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return CLI_MISUSED;
    }
    const char *word = argv[1];
    const cli_command *command = find_command(word);
    if (command) return start(command, argc - 2, argv + 2);
    if (strcmp(word, "--version") == 0) {
        printf("kiln %s\n", kiln_version());
    } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 ||
               strcmp(word, "help") == 0) {
        command = argc > 2 ? find_command(argv[2]) : NULL;
        if (command)
            cli_print_help(command, stdout);
        else
            print_overview(stdout);
    } else {
        bool as_json = false;
        for (int i = 1; i < argc; i++) as_json |= strcmp(argv[i], "--json") == 0;
        if (word[0] == '-')
            report_error(NULL, cli_misuse("expected a command before '%s'", word), as_json);
        else
            report_error(NULL, cli_misuse("unknown command '%s'", word), as_json);
        return CLI_MISUSED;
    }
    return CLI_DONE;
}

int main(int argc, char **argv) {
    signal(SIGXFSZ, SIG_IGN); /* a write beyond the size limit then fails like any other */
    kiln_seed(0);             /* so that a command repeats */
    cli_outcome outcome = dispatch(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout)) return exit_statuses[outcome];
    fprintf(stderr, "kiln: cannot write the report: %s\n", strerror(errno));
    return exit_statuses[CLI_FAILED];
}
