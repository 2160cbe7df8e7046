/* The tile language's front end: from source text to the tile IR. */
#ifndef KILN_LANG_LANG_H
#define KILN_LANG_LANG_H

#include <kiln/kernel.h>

#include "base/text.h"
#include "ir/ir.h"

enum { KILN_MOST_TUNABLES = 64 };

/* The name of the buffer for assertions. It is a keyword, so no user's parameter has it. */
#define KILN_FAILURE_PARAM "break"

typedef struct kiln_lang_text {
    const char *source, *file_name;
    const char *entry;          /* or NULL */
    const kiln_define *defines; /* each a plain macro */
    size_t define_count;
} kiln_lang_text;

/* A kernel's signature and tunables. It all lives in the arena. */
typedef struct kiln_lang_summary {
    kiln_arena arena;
    const char *name;
    kiln_kernel_parameter parameters[KILN_MAX_PARAMS];
    uint32_t hints[KILN_MAX_PARAMS]; /* each one's multiple_of or align hint, or 1 */
    bool retunes[KILN_MAX_PARAMS];
    size_t parameter_count;
    kiln_tunable tunables[KILN_MOST_TUNABLES];
    size_t tunable_count;
    kiln_text warnings;
} kiln_lang_summary;

/* A specialisation: the values of the tunables, and what is known of the arguments. */
typedef struct kiln_lang_variant {
    const kiln_lang_summary *summary;
    int32_t tunables[KILN_MOST_TUNABLES];
    uint32_t multiples[KILN_MAX_PARAMS]; /* as kiln_param has them; 0 for an integer that is 1 */
    /* The pointer is only read, but may overlap one that is written. It is then compiled as a
     * written one, whose loads keep their order among the stores. */
    bool is_aliased[KILN_MAX_PARAMS];
    /* A kernel that has any then takes one more buffer: an i32 that is 0, for the line of one that
     * fails. */
    bool checks_assertions;
} kiln_lang_variant;

/* Checks the source with the first value of each tunable. `summary` comes with the tunables of the
 * defines, and gets the rest. */
kiln_status kiln_lang_summarize(const kiln_lang_text *text, kiln_lang_summary *summary);
/* IR that has been through the tile passes, or NULL. */
kiln_ir *kiln_lang_build(const kiln_lang_text *text, const kiln_lang_variant *variant);

/* Looks up a name in a grid string. `is_tunable` says that it follows a #. False if it is
 * unknown. */
typedef bool (*kiln_grid_names)(void *context, const char *name, bool is_tunable, int64_t *value);
kiln_status kiln_lang_grid(const char *text, kiln_grid_names names, void *context, int64_t grid[3]);
/* Appends the three sizes as C expressions, with commas between. In them, a name is VALUE(its
 * value), and an operator that C leaves undefined for some operands is a call of grid_div() and so
 * on. */
kiln_status kiln_lang_grid_text(const char *text, kiln_grid_names names, void *context,
                                kiln_text *out);

#endif
