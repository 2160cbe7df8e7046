/* Writing JSON. The program stays in the C locale, so printf's numbers are JSON's. */
#include "json.h"

#include <inttypes.h>
#include <math.h>

/* The length of the well-formed UTF-8 sequence of several bytes at `text`, or 0. */
static int sequence_length(const unsigned char *text) {
    static const uint32_t least_code[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    int length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    if (text[0] < 0xc0 || text[0] >= 0xf8) return 0;
    uint32_t code = text[0] & 0x7fU >> length;
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= least_code[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

static void write_string(FILE *out, const char *text) {
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        int length = *at < 0x80 ? 1 : sequence_length(at);
        if (*at == '"' || *at == '\\')
            fprintf(out, "\\%c", *at);
        else if (*at < ' ' || !length)
            fprintf(out, "\\u%04x", length ? *at : 0xfffd);
        else
            fwrite(at, 1, (size_t)length, out);
        at += length ? length : 1;
    }
    fputc('"', out);
}

static FILE *begin_value(cli_json *json, const char *key) {
    if (json->needs_comma) fputs(", ", json->out);
    json->needs_comma = true;
    if (key) {
        write_string(json->out, key);
        fputs(": ", json->out);
    }
    return json->out;
}

void cli_json_open(cli_json *json, const char *key, char bracket) {
    fputc(bracket, begin_value(json, key));
    json->needs_comma = false;
}

void cli_json_close(cli_json *json, char bracket) {
    fputc(bracket, json->out);
    json->needs_comma = true;
}

void cli_json_text(cli_json *json, const char *key, const char *text) {
    write_string(begin_value(json, key), text);
}

void cli_json_integer(cli_json *json, const char *key, int64_t value) {
    fprintf(begin_value(json, key), "%" PRId64, value);
}

void cli_json_number(cli_json *json, const char *key, double value) {
    if (isfinite(value))
        fprintf(begin_value(json, key), "%.9g", value);
    else
        fputs("null", begin_value(json, key));
}

void cli_json_bool(cli_json *json, const char *key, bool value) {
    fputs(value ? "true" : "false", begin_value(json, key));
}

void cli_json_shape(cli_json *json, const char *key, kiln_shape shape) {
    cli_json_open(json, key, '[');
    for (int axis = 0; axis < shape.rank; axis++) cli_json_integer(json, NULL, shape.dims[axis]);
    cli_json_close(json, ']');
}
