/* kiln devices. */
#include "command.h"

#include <stdlib.h>

static cli_outcome run(cli_call *call) {
    kiln_device *chosen = kiln_device_get(NULL);
    if (!chosen) fprintf(stderr, "kiln: no default device: %s\n", kiln_last_error()->message);
    cli_json_open(call->json, "devices", '[');
    for (int i = 0; i < kiln_device_count(); i++) {
        kiln_device *device = kiln_device_at(i);
        if (!device) return CLI_FAILED;
        fprintf(call->text, "%-8s %s%s\n", kiln_device_name(device),
                kiln_device_description(device), device == chosen ? " (default)" : "");
        cli_json_open(call->json, NULL, '{');
        cli_json_text(call->json, "name", kiln_device_name(device));
        cli_json_text(call->json, "description", kiln_device_description(device));
        cli_json_bool(call->json, "default", device == chosen);
        cli_json_close(call->json, '}');
    }
    cli_json_close(call->json, ']');
    char *unusable = kiln_unusable_devices();
    if (!unusable) return CLI_FAILED;
    fputs(unusable, stderr);
    free(unusable);
    return CLI_DONE;
}

const cli_command cli_devices = {
    .name = "devices",
    .operands = "",
    .summary = "List the devices that work on this machine, fastest first",
    .run = run,
};
