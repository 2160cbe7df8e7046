/* Lists of winners, and the text file that holds one. docs/tuning.md gives the format. */
#ifndef KILN_RUNTIME_TUNER_WINNERS_H
#define KILN_RUNTIME_TUNER_WINNERS_H

#include "runtime/tuner.h"

enum { KILN_LARGEST_TUNING_FILE = 16 << 20 };

typedef struct kiln_winner {
    kiln_short_text model; /* the device's description */
    kiln_hash key;
    kiln_choice choice;
    char name[KILN_NAME_BYTES];
    size_t arrival; /* breaks ties: of two for one task, the later is kept */
} kiln_winner;

/* Sorted by model and key, without duplicates. {0} is empty, and free(items) disposes of it. */
typedef struct kiln_winners {
    kiln_winner *items;
    size_t count, capacity;
} kiln_winners;

/* The added ones replace any for the same model and key. On failure none is added. */
kiln_status kiln_winners_add(kiln_winners *list, const kiln_winner *added, size_t count);
const kiln_winner *kiln_winners_find(const kiln_winners *list, const kiln_winner *like);

/* `folder` is a descriptor, or AT_FDCWD. Reading fills an empty list, and leaves it empty on
 * failure. */
kiln_status kiln_winners_read(int folder, const char *path, kiln_winners *list);
kiln_status kiln_winners_write(int folder, const char *path, const kiln_winners *list);

/* Remembers a task's winner, in this process and in the cache folder. */
kiln_status kiln_tuner_remember(const kiln_tuning_task *task, const kiln_choice *choice);

#endif
