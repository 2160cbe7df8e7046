/* Writing JSON as it is produced. */
#ifndef KILN_CLI_JSON_H
#define KILN_CLI_JSON_H

#include <kiln/core.h>

#include <stdio.h>

typedef struct cli_json {
    FILE *out;
    bool needs_comma;
} cli_json;

/* `key` names the value within an object, and is NULL anywhere else. */
void cli_json_open(cli_json *json, const char *key, char bracket);
void cli_json_close(cli_json *json, char bracket);
/* Bytes that are not UTF-8 become U+FFFD. */
void cli_json_text(cli_json *json, const char *key, const char *text);
void cli_json_integer(cli_json *json, const char *key, int64_t value);
/* null unless it is finite. */
void cli_json_number(cli_json *json, const char *key, double value);
void cli_json_bool(cli_json *json, const char *key, bool value);
void cli_json_shape(cli_json *json, const char *key, kiln_shape shape);

#endif
