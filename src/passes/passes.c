/* The order of the passes. */
#include "passes/passes.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/settings.h"
#include "ir/text_form.h"
#include "ir/verify.h"

#include <stdio.h>
#include <string.h>

typedef struct pass {
    const char *name;
    bool (*run)(kiln_ir *);
} pass;

static const pass common_passes[] = {
    {"simplify", kiln_pass_simplify},
    {"dce", kiln_pass_dce},
};

static const pass tile_passes[] = {
    {"simplify", kiln_pass_simplify},
    {"dce", kiln_pass_dce},
    {"carried_loads", kiln_pass_carried_loads},
    {"dce", kiln_pass_dce},
    {"induction", kiln_pass_induction},
    {"count_loops", kiln_pass_count_loops},
    {"simplify", kiln_pass_simplify},
    {"expand_reindexes", kiln_pass_expand_reindexes},
    {"dce", kiln_pass_dce},
    {"merge_axes", kiln_pass_merge_axes},
    {"bounds", kiln_pass_bounds},
    {"dce", kiln_pass_dce},
    {"sink_reads", kiln_pass_sink_reads},
};

static bool is_listed(const char *list, const char *name) {
    while (*list) {
        size_t length = strcspn(list, ",");
        if (length == strlen(name) && strncmp(list, name, length) == 0) return true;
        list += length + (list[length] == ',');
    }
    return false;
}

bool kiln_dump_is_wanted(const char *name) {
    const char *wanted = kiln_setting("KILN_DUMP");
    return wanted && (is_listed(wanted, name) || is_listed(wanted, "all"));
}

static void dump(const kiln_ir *ir, const char *name) {
    if (!kiln_dump_is_wanted(name)) return;
    kiln_text text = {0};
    kiln_ir_print(ir, &text);
    (void)fprintf(stderr, "# %s\n%s\n", name, kiln_text_chars(&text));
    kiln_text_free(&text);
}

static kiln_status run(kiln_ir *ir, const pass *passes, size_t count) {
    KILN_TRY(ir->status);
    dump(ir, "input");
    KILN_TRY(kiln_ir_verify(ir));
    for (size_t i = 0; i < count; i++) {
        bool changed = passes[i].run(ir);
        KILN_TRY(ir->status);
        dump(ir, passes[i].name);
        if (changed && kiln_ir_verify(ir) != KILN_OK)
            return kiln_fail(kiln_last_error()->status, "after the pass %s: %s", passes[i].name,
                             kiln_last_error()->message);
    }
    return KILN_OK;
}

kiln_status kiln_run_passes(kiln_ir *ir) {
    return run(ir, common_passes, KILN_LENGTH(common_passes));
}

kiln_status kiln_run_tile_passes(kiln_ir *ir) {
    return run(ir, tile_passes, KILN_LENGTH(tile_passes));
}
