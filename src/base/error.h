/* Helpers over kiln_fail() and kiln_last_error(). */
#ifndef KILN_BASE_ERROR_H
#define KILN_BASE_ERROR_H

#include <kiln/core.h>

/* A fixed size, so that reporting a failed allocation does not allocate. */
enum { KILN_MESSAGE_BYTES = 4096 };

/* Returns from the enclosing function if `call` fails. */
#define KILN_TRY(call)                                                                             \
    do {                                                                                           \
        kiln_status try_status = (call);                                                           \
        if (try_status != KILN_OK) return try_status;                                              \
    } while (0)

/* The status of the failure that produced a NULL handle. Never KILN_OK. */
kiln_status kiln_earlier_failure(void);

/* A copy of a thread's latest failure: to pass to another thread, or to restore after an attempt
 * that is allowed to fail. Restoring returns the saved status. */
typedef struct kiln_saved_error {
    kiln_status status;
    char message[KILN_MESSAGE_BYTES];
} kiln_saved_error;

void kiln_error_save(kiln_saved_error *saved);
kiln_status kiln_error_restore(const kiln_saved_error *saved);

/* Prints a one-line warning on standard error. */
void kiln_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* KILN_E_INTERRUPTED if the host's interrupt check asks to stop. Call it with no lock held. */
kiln_status kiln_check_interrupt(void);

#endif
