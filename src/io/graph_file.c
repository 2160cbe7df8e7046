/* Opening graph files, whichever way an editor has encoded them. */
#include "io/formats.h"
#include "io/graph_nodes.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

/* The whole file, for free(), with a zero after it. */
static char *read_text(const char *path, size_t *length) {
    kiln_input_file file;
    if (kiln_input_open(&file, path) != KILN_OK) return NULL;
    bool small = file.size >= 0 && file.size < KILN_GRAPH_MOST_BYTES;
    size_t room = (small ? (size_t)file.size : KILN_GRAPH_MOST_BYTES) + 1;
    char *text = kiln_allocate(room + 1, 1);
    int64_t count = text ? kiln_input_read(&file, text, room) : -1;
    kiln_input_close(&file);
    *length = (size_t)count;
    if (count > KILN_GRAPH_MOST_BYTES)
        kiln_fail(KILN_E_LIMIT, "a graph file may have at most %d bytes", KILN_GRAPH_MOST_BYTES);
    else if (count >= 0)
        return text;
    free(text);
    return NULL;
}

/* Windows tools write UTF-16 when output is redirected. */
static char *decode_utf16(char *text, size_t *length) {
    size_t room = *length / 2 * 3, left = room;
    char *decoded = kiln_allocate(room + 1, 1), *end = decoded;
    if (!decoded) return NULL;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool opened = (intptr_t)converter != -1;
    bool converted = opened && iconv(converter, &text, length, &end, &left) != (size_t)-1;
    if (opened) iconv_close(converter);
    *length = room - left;
    if (converted) return decoded;
    kiln_fail(KILN_E_FORMAT, "cannot decode its UTF-16: save the file as UTF-8");
    free(decoded);
    return NULL;
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static kiln_status read_graph(const char *path, kiln_graph_file *graph) {
    const char *utf8_mark = "\xef\xbb\xbf";
    size_t length;
    char *text = read_text(path, &length);
    if (text && (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff"))) {
        char *wide = text;
        text = decode_utf16(wide, &length);
        free(wide);
    }
    if (!text) return kiln_earlier_failure();
    size_t skipped = starts_with(text, utf8_mark) ? strlen(utf8_mark) : 0;
    const char *json = text + skipped;
    kiln_status status =
        json[strspn(json, " \t\r\n")] == '{'
            ? kiln_graph_file_parse(json, length - skipped, graph)
            : kiln_input_refuse("a graph file, which is a JSON object and starts with '{'",
                                (unsigned char *)text, length);
    free(text);
    return status == KILN_OK ? kiln_graph_file_check(graph) : status;
}

kiln_graph_file *kiln_graph_file_open(const char *path) {
    if (!path) {
        kiln_fail(KILN_E_ARGUMENT, "graph_file_open: the path is NULL");
        return NULL;
    }
    kiln_graph_file *graph = kiln_allocate(1, sizeof *graph);
    if (graph) graph->path = kiln_duplicate_text(path);
    if (graph && graph->path && read_graph(path, graph) == KILN_OK) return graph;
    kiln_graph_file_close(graph);
    kiln_io_blame(path);
    return NULL;
}

void kiln_graph_file_close(kiln_graph_file *graph) {
    if (!graph) return;
    for (size_t i = 0; i < graph->node_count; i++) free(graph->nodes[i].name);
    for (size_t i = 0; i < graph->input_count; i++) free((double *)graph->inputs[i].values);
    free(graph->nodes);
    free(graph->inputs);
    free(graph->order);
    free(graph->name);
    free(graph->path);
    free(graph);
}

const char *kiln_graph_file_name(const kiln_graph_file *graph) {
    return graph ? graph->name : NULL;
}

const kiln_graph_input *kiln_graph_file_inputs(const kiln_graph_file *graph, size_t *count) {
    *count = graph ? graph->input_count : 0;
    return graph ? graph->inputs : NULL;
}

double kiln_graph_file_terms(const kiln_graph_file *graph) {
    return graph ? graph->nodes[graph->output].terms : 0;
}
