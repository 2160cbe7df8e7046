/* A report as text: the kernels, the slowest first. */
#include "explain/report.h"

#include "runtime/device.h"

static void print_kernel(const kiln_report *report, const kiln_ranked_kernel *kernel,
                         kiln_text *text) {
    const kiln_kernel_record *record = kernel->record;
    const kiln_note *note = &kernel->detail->note;
    double per_nanosecond =
        kernel->seconds > 0 ? (double)kernel->launch_count / kernel->seconds / 1e9 : 0;
    kiln_text_printf(text, "%-44s %8zu %11.1f %5.0f%%", record->name, kernel->launch_count,
                     kernel->seconds * 1e6,
                     report->seconds > 0 ? 100 * kernel->seconds / report->seconds : 0);
    if (record->bytes)
        kiln_text_printf(text, " %9.1f %8.1f %8.0f%%", (double)record->flops * per_nanosecond,
                         (double)record->bytes * per_nanosecond,
                         100 * kiln_roof_share(report, kernel));
    kiln_text_printf(text, "\n");
    const char *lines[] = {record->origin, note->shapes, note->reason};
    for (size_t i = 0; i < KILN_LENGTH(lines); i++)
        if (lines[i] && *lines[i]) kiln_text_printf(text, "    %s\n", lines[i]);
}

char *kiln_report_text(const kiln_report *report) {
    if (!report) return NULL;
    kiln_text text = {0};
    size_t launches = report->profile->count;
    kiln_text_printf(&text, "%s: %zu launch%s of %zu kernel%s, %.1f us\n", report->title, launches,
                     launches == 1 ? "" : "es", report->kernel_count,
                     report->kernel_count == 1 ? "" : "s", report->seconds * 1e6);
    for (const kiln_roof *roof = report->roofs; roof < report->roofs + report->roof_count; roof++)
        kiln_text_printf(&text, "roofline of %s: %.0f GFLOPS in %s, %.1f GB/s from memory\n",
                         roof->device->name, roof->flops / 1e9, kiln_roof_arithmetic(roof),
                         roof->bandwidth / 1e9);
    if (launches)
        kiln_text_printf(&text, "\n%-44s %8s %11s %6s %9s %8s %9s\n", "kernel", "launches",
                         "time (us)", "share", "GFLOPS", "GB/s", "roofline");
    for (size_t i = 0; i < report->kernel_count; i++)
        print_kernel(report, &report->kernels[i], &text);
    return kiln_report_take(&text);
}
