/* The file is valid JSON after every event, so a process that dies still leaves a timeline. */
#include "runtime/timeline.h"

#include "base/error.h"
#include "base/files.h"
#include "base/lock.h"
#include "base/settings.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char opening[] = "{\"traceEvents\": [", closing[] = "\n]}\n";

static kiln_lock lock = KILN_LOCK_INITIALIZER;
static int file = -1;
static pid_t writer; /* a forked child leaves its parent's file alone */
static size_t event_count;

/* Seeks back over the closing brackets, so that the next event overwrites them. */
static bool append(const char *chars) {
    return kiln_file_write(file, chars, strlen(chars)) &&
           kiln_file_write(file, closing, strlen(closing)) &&
           lseek(file, -(off_t)strlen(closing), SEEK_CUR) >= 0;
}

static void open_file(void) {
    const char *path = kiln_setting("KILN_TRACE");
    if (!path) return;
    writer = getpid();
    file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (file >= 0 && lseek(file, 0, SEEK_SET) == 0 && append(opening)) return;
    kiln_warn("ignoring KILN_TRACE: cannot write %s (%s)", path, strerror(errno));
    if (file >= 0) close(file);
    file = -1;
}

bool kiln_timeline_enabled(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_file);
    return file >= 0 && writer == getpid();
}

static void print_microseconds(kiln_text *event, const char *key, double seconds) {
    uint64_t nanoseconds = (uint64_t)(seconds * 1e9);
    kiln_text_printf(event, ", \"%s\": %" PRIu64 ".%03d", key, nanoseconds / 1000,
                     (int)(nanoseconds % 1000));
}

void kiln_timeline_add(const kiln_span *span) {
    if (!kiln_timeline_enabled()) return;
    kiln_text event = {0};
    kiln_text_printf(&event, ",\n{\"name\": ");
    kiln_text_json_string(&event, span->name);
    kiln_text_printf(&event, ", \"cat\": \"%s\", \"ph\": \"X\", \"pid\": %d, \"tid\": %ld",
                     span->category, (int)writer, syscall(SYS_gettid));
    print_microseconds(&event, "ts", span->start);
    print_microseconds(&event, "dur", span->seconds);
    if (span->device)
        kiln_text_printf(
            &event, ", \"args\": {\"device\": \"%s\", \"flops\": %" PRIu64 ", \"bytes\": %" PRIu64,
            span->device, span->flops, span->bytes);
    if (span->origin) {
        kiln_text_printf(&event, ", \"origin\": ");
        kiln_text_json_string(&event, span->origin);
    }
    kiln_text_printf(&event, span->device ? "}}" : "}");
    kiln_lock_acquire(&lock);
    if (!event.failed && append(event.chars + (event_count == 0))) event_count++;
    kiln_lock_release(&lock);
    kiln_text_free(&event);
}
