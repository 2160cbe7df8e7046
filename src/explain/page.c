/* A report as a page: a template, with its data as JSON that a script draws. */
#include "explain/report.h"

#include "base/error.h"
#include "io/files.h"
#include "ir/text_form.h"
#include "runtime/device.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

extern const char kiln_prelude_page_html[], kiln_prelude_page_css[], kiln_prelude_page_js[];

static void add_text(kiln_text *json, const char *key, const char *value) {
    kiln_text_printf(json, "\"%s\":", key);
    kiln_text_json_string(json, value ? value : "");
    kiln_text_printf(json, ",");
}

/* Numbers are integers, which no locale changes. */
static void add_number(kiln_text *json, const char *key, double value) {
    kiln_text_printf(json, "\"%s\":%.0f,", key, value);
}

/* Replaces the comma after the last member. */
static void close_with(kiln_text *json, const char *bracket) {
    json->length -= !json->failed && json->chars[json->length - 1] == ',';
    kiln_text_printf(json, "%s,", bracket);
}

static kiln_status add_code(kiln_text *json, const kiln_executable *executable) {
    kiln_text ir = {0}, source = {0};
    kiln_ir_print(kiln_executable_ir(executable), &ir);
    kiln_status status = kiln_executable_source(executable, &source);
    add_text(json, "ir", kiln_text_chars(&ir));
    add_text(json, "source", kiln_text_chars(&source));
    json->failed |= ir.failed || source.failed;
    kiln_text_free(&ir);
    kiln_text_free(&source);
    return status;
}

/* Kernels that share their code refer to the first of them for it. */
static kiln_status add_kernel(const kiln_report *report, const kiln_ranked_kernel *kernel,
                              kiln_text *json) {
    const kiln_executable *executable = kernel->detail->executable;
    size_t first = 0;
    while (report->kernels[first].detail->executable != executable) first++;
    kiln_text_printf(json, "{");
    add_text(json, "name", kernel->record->name);
    add_text(json, "symbol", kiln_executable_symbol(executable).chars);
    add_text(json, "tiling", kernel->detail->note.tiling);
    add_number(json, "flops", (double)kernel->record->flops);
    add_number(json, "bytes", (double)kernel->record->bytes);
    add_number(json, "roof", (double)kernel->roof);
    add_number(json, "code", (double)first);
    kiln_status status = report->kernels + first == kernel ? add_code(json, executable) : KILN_OK;
    close_with(json, "}");
    return status;
}

static void add_buffers(kiln_text *json, const kiln_launch_detail *detail, bool written) {
    int count;
    const kiln_param *params = kiln_executable_params(detail->executable, &count);
    kiln_text_printf(json, "\"%s\":[", written ? "writes" : "reads");
    for (int i = 0; i < count; i++)
        if (params[i].is_buffer && params[i].written == written)
            kiln_text_printf(json, "\"%" PRIx64 "\",", detail->addresses[i]);
    close_with(json, "]");
}

static void add_launch(const kiln_report *report, size_t launch, kiln_text *json) {
    const kiln_kernel_record *record = &report->profile->records[launch];
    const kiln_launch_detail *detail = &report->profile->details[launch];
    size_t kernel = 0;
    while (!kiln_is_launch_of(report, &report->kernels[kernel], launch)) kernel++;
    kiln_text_printf(json, "{\"grid\":[%" PRId64 ",%" PRId64 ",%" PRId64 "],", record->grid[0],
                     record->grid[1], record->grid[2]);
    add_number(json, "kernel", (double)kernel);
    add_number(json, "nanoseconds", record->seconds * 1e9);
    add_text(json, "operations", detail->note.operations);
    add_text(json, "shapes", detail->note.shapes);
    add_text(json, "reason", detail->note.reason);
    kiln_text_printf(json, "\"origins\":[");
    for (int i = 0; i < KILN_MOST_ORIGINS && detail->note.origins[i]; i++) {
        kiln_text_json_string(json, detail->note.origins[i]);
        kiln_text_printf(json, ",");
    }
    close_with(json, "]");
    add_buffers(json, detail, false);
    add_buffers(json, detail, true);
    close_with(json, "}");
}

static kiln_status add_data(const kiln_report *report, kiln_text *json) {
    kiln_text_printf(json, "{");
    add_text(json, "title", report->title);
    kiln_text_printf(json, "\"roofs\":[");
    for (const kiln_roof *roof = report->roofs; roof < report->roofs + report->roof_count; roof++) {
        kiln_text_printf(json, "{");
        add_text(json, "device", roof->device->name);
        add_text(json, "description", kiln_device_description(roof->device));
        add_text(json, "arithmetic", kiln_roof_arithmetic(roof));
        add_number(json, "flops", roof->flops);
        add_number(json, "bandwidth", roof->bandwidth);
        close_with(json, "}");
    }
    close_with(json, "]");
    kiln_text_printf(json, "\"kernels\":[");
    for (size_t i = 0; i < report->kernel_count; i++)
        KILN_TRY(add_kernel(report, &report->kernels[i], json));
    close_with(json, "]");
    kiln_text_printf(json, "\"launches\":[");
    for (size_t i = 0; i < report->profile->count; i++) add_launch(report, i, json);
    close_with(json, "]");
    add_text(json, "version", kiln_version());
    json->length -= !json->failed;
    kiln_text_printf(json, "}");
    return KILN_OK;
}

char *kiln_report_page(const kiln_report *report) {
    if (!report) return NULL;
    kiln_text page = {0};
    kiln_text_printf(&page, "%s<style>\n%s</style>\n<script type=\"application/json\" id=\"data\">",
                     kiln_prelude_page_html, kiln_prelude_page_css);
    kiln_status status = add_data(report, &page);
    kiln_text_printf(&page, "</script>\n<script>\n%s</script>\n", kiln_prelude_page_js);
    if (status == KILN_OK) return kiln_report_take(&page);
    kiln_text_free(&page);
    return NULL;
}

kiln_status kiln_report_save(const kiln_report *report, const char *path) {
    if (!path) return kiln_fail(KILN_E_ARGUMENT, "explain: the path is NULL");
    char *page = kiln_report_page(report);
    if (!page) return kiln_earlier_failure();
    kiln_output_file file;
    kiln_status status = kiln_output_open(&file, path, KILN_FORMAT_UNKNOWN);
    if (status == KILN_OK)
        status = kiln_output_close(&file, kiln_output_write(&file, page, strlen(page)));
    free(page);
    return status == KILN_OK ? status : kiln_io_blame(path);
}
