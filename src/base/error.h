/* Helpers over kiln_fail() and kiln_last_error(). */
#ifndef KILN_BASE_ERROR_H
#define KILN_BASE_ERROR_H

#include <kiln/core.h>

/* Fixed, so that reporting a failed allocation needs none. */
enum { KILN_MESSAGE_BYTES = 4096 };

/* Returns from the enclosing function if `call` fails. */
#define KILN_TRY(call)                                                                             \
    do {                                                                                           \
        kiln_status try_status = (call);                                                           \
        if (try_status != KILN_OK) return try_status;                                              \
    } while (0)

/* The status to return on meeting a NULL handle: that of the earlier failure. Never KILN_OK. */
kiln_status kiln_earlier_failure(void);

/* A copy of a thread's latest failure: to hand to another thread, or to put back after an attempt
 * whose own failure is of no interest. Restoring gives its status. */
typedef struct kiln_saved_error {
    kiln_status status;
    char message[KILN_MESSAGE_BYTES];
} kiln_saved_error;

void kiln_error_save(kiln_saved_error *saved);
kiln_status kiln_error_restore(const kiln_saved_error *saved);

/* One line on standard error, for what deserves notice but is no failure. */
void kiln_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* KILN_E_INTERRUPTED if the host's interrupt check asks to stop. Call it with no lock held. */
kiln_status kiln_check_interrupt(void);

#endif
