/* The table of origins. */
#include "runtime/note.h"

#include <kiln/profile.h>

#include "base/hash.h"
#include "base/lock.h"
#include "base/memory.h"
#include "base/text.h"

#include <string.h>

enum { MOST_TEXTS = 1 << 16, TABLE_SIZE = 2 * MOST_TEXTS, LONGEST_TEXT = 255 };

_Thread_local const char *kiln_origin;

static kiln_lock lock = KILN_LOCK_INITIALIZER;
static const char *table[TABLE_SIZE];
static kiln_arena texts;
static size_t text_count;

static const char *look_up(const char *text, bool adds) {
    kiln_hash hash = {0};
    kiln_hash_string(&hash, text);
    kiln_lock_acquire(&lock);
    size_t at = hash.low % TABLE_SIZE;
    while (table[at] && strcmp(table[at], text) != 0) at = (at + 1) % TABLE_SIZE;
    if (!table[at] && adds && text_count < MOST_TEXTS) {
        table[at] = kiln_arena_copy(&texts, text, strlen(text) + 1);
        text_count++;
    }
    const char *kept = table[at];
    kiln_lock_release(&lock);
    return kept;
}

/* The end of a path says more than its start. Control characters would reach a terminal. */
const char *kiln_set_origin(const char *origin) {
    const char *before = kiln_origin;
    kiln_origin = origin ? look_up(origin, false) : NULL;
    if (!origin || kiln_origin) return before;
    size_t length = strlen(origin);
    char text[LONGEST_TEXT + 1] = "";
    KILN_APPEND(text, "%s", origin + (length > LONGEST_TEXT ? length - LONGEST_TEXT : 0));
    kiln_make_printable(text);
    kiln_origin = look_up(text, true);
    return before;
}

void kiln_note_add_origin(kiln_note *note, const char *origin) {
    int i = 0;
    while (i < KILN_MOST_ORIGINS && note->origins[i] && note->origins[i] != origin) i++;
    if (i < KILN_MOST_ORIGINS) note->origins[i] = origin;
}
