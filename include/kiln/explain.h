/* A report of what some work runs: its kernels, their times, and why there are that many. */
#ifndef KILN_EXPLAIN_H
#define KILN_EXPLAIN_H

#include <kiln/profile.h>

KILN_BEGIN_DECLARATIONS

typedef struct kiln_report kiln_report;

/* Calls `run`, which computes something, from 2 to 10 times, and reports the launches of its last
 * call. Each has the least time that it took in any call. It also measures each device's peaks. At
 * most 100,000 launches a call. */
KILN_API kiln_report *kiln_explain(const char *title, kiln_status (*run)(void *context),
                                   void *context);
/* Accepts NULL. */
KILN_API void kiln_report_free(kiln_report *report);

/* The launches. It belongs to the report. */
KILN_API const kiln_profile *kiln_report_profile(const kiln_report *report);
/* Each gives UTF-8 for free(). The page is HTML that loads nothing. */
KILN_API char *kiln_report_text(const kiln_report *report);
KILN_API char *kiln_report_page(const kiln_report *report);
/* Writes the page. A failure leaves an older file whole. */
KILN_API kiln_status kiln_report_save(const kiln_report *report, const char *path);

KILN_END_DECLARATIONS

#endif
