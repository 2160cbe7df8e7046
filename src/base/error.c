/* The per-thread error, warnings and the interrupt check. */
#include "base/error.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[KILN_MESSAGE_BYTES];
static _Thread_local kiln_error last_error;
static bool (*_Atomic interrupt_check)(void);

const char *kiln_version(void) { return KILN_VERSION; }

const kiln_error *kiln_last_error(void) {
    last_error.message = message;
    return &last_error;
}

kiln_status kiln_fail(kiln_status status, const char *format, ...) {
    char formatted[KILN_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(formatted, sizeof formatted, format, arguments);
    va_end(arguments);
    memcpy(message, formatted, strlen(formatted) + 1);
    last_error.status = status;
    return status;
}

kiln_status kiln_earlier_failure(void) {
    if (last_error.status != KILN_OK) return last_error.status;
    return kiln_fail(KILN_E_ARGUMENT, "a handle is NULL");
}

void kiln_error_save(kiln_saved_error *saved) {
    saved->status = last_error.status;
    memcpy(saved->message, message, strlen(message) + 1);
}

kiln_status kiln_error_restore(const kiln_saved_error *saved) {
    return kiln_fail(saved->status, "%s", saved->message);
}

void kiln_warn(const char *format, ...) {
    char formatted[KILN_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(formatted, sizeof formatted, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "kiln: warning: %s\n", formatted);
}

void kiln_set_interrupt_check(bool (*should_stop)(void)) { interrupt_check = should_stop; }

kiln_status kiln_check_interrupt(void) {
    bool (*should_stop)(void) = interrupt_check;
    return should_stop && should_stop() ? kiln_fail(KILN_E_INTERRUPTED, "interrupted") : KILN_OK;
}
