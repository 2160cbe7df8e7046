/* Running the work, ranking its kernels, and measuring their roofs. */
#include "explain/report.h"

#include "base/error.h"
#include "runtime/counters.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CALLS = 10 };

static const double enough_seconds = 0.5;

static bool launched_alike(const kiln_profile *a, const kiln_profile *b) {
    for (size_t i = 0; i < a->count && a->count == b->count; i++)
        if (a->details[i].executable != b->details[i].executable) return false;
    return a->count == b->count;
}

/* A call that launches nothing has found the results of the one before. */
static kiln_status observe_call(kiln_report *self, kiln_status (*run)(void *), void *context) {
    kiln_profile *latest = kiln_profile_begin(), *earlier = self->profile;
    if (!latest) return KILN_E_NOMEM;
    latest->keeps_details = true;
    kiln_scope scope = kiln_scope_open();
    kiln_status status = run(context);
    kiln_scope_close(scope);
    kiln_profile_end(latest);
    if (status != KILN_OK || (earlier && !latest->count)) {
        kiln_profile_free(latest);
        return status;
    }
    size_t count = earlier && launched_alike(earlier, latest) ? latest->count : 0;
    for (size_t i = 0; i < count; i++)
        latest->records[i].seconds = fmin(latest->records[i].seconds, earlier->records[i].seconds);
    kiln_profile_free(earlier);
    self->profile = latest;
    return KILN_OK;
}

bool kiln_is_launch_of(const kiln_report *report, const kiln_ranked_kernel *kernel, size_t launch) {
    const kiln_kernel_record *a = kernel->record, *b = &report->profile->records[launch];
    return kernel->detail->executable == report->profile->details[launch].executable &&
           a->flops == b->flops && a->bytes == b->bytes && strcmp(a->name, b->name) == 0;
}

static int compare_times(const void *left, const void *right) {
    const kiln_ranked_kernel *a = left, *b = right;
    return a->seconds != b->seconds ? (a->seconds < b->seconds ? 1 : -1)
                                    : (a->record > b->record) - (a->record < b->record);
}

static void rank_kernels(kiln_report *self) {
    const kiln_profile *profile = self->profile;
    for (size_t i = 0; i < profile->count; i++) {
        kiln_ranked_kernel *kernel = self->kernels;
        while (kernel->record && !kiln_is_launch_of(self, kernel, i)) kernel++;
        if (!kernel->record)
            self->kernels[self->kernel_count++] =
                (kiln_ranked_kernel){&profile->records[i], &profile->details[i]};
        kernel->launch_count++;
        kernel->seconds += profile->records[i].seconds;
        self->seconds += profile->records[i].seconds;
    }
    qsort(self->kernels, self->kernel_count, sizeof *self->kernels, compare_times);
}

static kiln_status find_roof(kiln_report *self, kiln_ranked_kernel *kernel) {
    const kiln_note *note = &kernel->detail->note;
    kiln_roof own = {kernel->record->device, note->dtype ? note->dtype : KILN_F32};
    if (own.dtype == KILN_F32) own.precision = note->precision;
    for (; kernel->roof < self->roof_count; kernel->roof++) {
        const kiln_roof *roof = &self->roofs[kernel->roof];
        if (roof->device != own.device) continue;
        if (roof->dtype == own.dtype && roof->precision == own.precision) return KILN_OK;
        own.bandwidth = roof->bandwidth;
    }
    if (own.bandwidth == 0) KILN_TRY(kiln_peak_bandwidth(own.device, &own.bandwidth));
    KILN_TRY(kiln_peak_flops(own.device, own.dtype, own.precision, &own.flops));
    self->roofs[self->roof_count++] = own;
    return KILN_OK;
}

static kiln_status fill(kiln_report *self, kiln_status (*run)(void *), void *context) {
    KILN_TRY(observe_call(self, run, context));
    double start = kiln_seconds();
    for (int calls = 1; calls < MOST_CALLS && kiln_seconds() - start < enough_seconds; calls++)
        KILN_TRY(observe_call(self, run, context));
    self->kernels = kiln_allocate(self->profile->count + 1, sizeof *self->kernels);
    self->roofs = kiln_allocate(self->profile->count, sizeof *self->roofs);
    if (!self->kernels || !self->roofs) return KILN_E_NOMEM;
    rank_kernels(self);
    for (size_t i = 0; i < self->kernel_count; i++) KILN_TRY(find_roof(self, &self->kernels[i]));
    return KILN_OK;
}

kiln_report *kiln_explain(const char *title, kiln_status (*run)(void *context), void *context) {
    if (!title || !run) {
        kiln_fail(KILN_E_ARGUMENT, "explain: the title or the function is NULL");
        return NULL;
    }
    kiln_report *self = kiln_allocate(1, sizeof *self);
    if (self && (self->title = kiln_duplicate_text(title))) {
        kiln_make_printable(self->title);
        if (fill(self, run, context) == KILN_OK) return self;
    }
    kiln_report_free(self);
    return NULL;
}

void kiln_report_free(kiln_report *report) {
    if (!report) return;
    kiln_profile_free(report->profile);
    free(report->title);
    free(report->kernels);
    free(report->roofs);
    free(report);
}

const kiln_profile *kiln_report_profile(const kiln_report *report) {
    return report ? report->profile : NULL;
}

double kiln_roof_share(const kiln_report *report, const kiln_ranked_kernel *kernel) {
    const kiln_roof *roof = &report->roofs[kernel->roof];
    double least = fmax((double)kernel->record->flops / roof->flops,
                        (double)kernel->record->bytes / roof->bandwidth);
    return kernel->seconds > 0 ? least * (double)kernel->launch_count / kernel->seconds : 0;
}

char *kiln_report_take(kiln_text *text) {
    if (!text->failed) return text->chars;
    kiln_text_free(text);
    kiln_fail(KILN_E_NOMEM, "explain: out of memory for the report");
    return NULL;
}

const char *kiln_roof_arithmetic(const kiln_roof *roof) {
    return roof->precision == KILN_PRECISION_TF32    ? "tf32"
           : roof->precision == KILN_PRECISION_SPLIT ? "split float32"
                                                     : kiln_dtype_name(roof->dtype);
}
