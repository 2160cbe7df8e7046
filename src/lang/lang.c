/* A whole file: its tunables, its constants and its kernel. */
#include "lang/builder.h"

#include "ir/verify.h"
#include "passes/passes.h"

#include <string.h>

enum { MOST_FILE_ITEMS = 1024 };

typedef struct reading {
    const kiln_lang_text *text;
    kiln_lang_summary *summary;       /* to fill in, or NULL */
    const kiln_lang_variant *variant; /* or NULL */
    kiln_ir *ir;
} reading;

static const char *keep_name(lang_source *source, kiln_lang_summary *summary,
                             const lang_token *name) {
    char *kept = kiln_arena_zeroed(&summary->arena, (size_t)name->length + 1, 1);
    if (!kept) kiln_lang_unwind(source);
    return memcpy(kept, name->text, (size_t)name->length);
}

static const lang_node *find_entry(lang_source *source, const lang_node *file, const char *name,
                                   const lang_token *end) {
    const lang_node *entry = NULL;
    int count = 0;
    for (const lang_node *item = file; item; item = item->next) {
        if (++count > MOST_FILE_ITEMS)
            kiln_lang_fail(source, item->at, "more functions and constants than the limit of %d",
                           MOST_FILE_ITEMS);
        for (const lang_node *earlier = file; earlier != item; earlier = earlier->next)
            if (kiln_lang_same(earlier->at, item->at))
                kiln_lang_expected(source, item->at, "a name that is not yet taken");
        if (item->kind != NODE_FUNCTION) continue;
        if (name ? kiln_lang_is(item->at, name)
                 : item->type.is_entry || !entry || !entry->type.is_entry)
            entry = item;
    }
    if (!entry)
        kiln_lang_fail(source, end, "expected a function%s%.100s", name ? " named " : "",
                       name ? name : "");
    if (entry->type.dtype != KILN_AUTO)
        kiln_lang_fail(source, entry->at, "expected a kernel to return void");
    return entry;
}

static void add_tunable(lang_builder *b, kiln_lang_summary *summary, const lang_node *item) {
    if (summary->tunable_count == KILN_MOST_TUNABLES)
        LANG_FAIL(b, item->at, "more tunables than the limit of %d", KILN_MOST_TUNABLES);
    size_t count = 0;
    for (const lang_node *value = item->parts[0]; value; value = value->next) count++;
    int32_t *values = kiln_arena_zeroed(&summary->arena, count, sizeof *values), *next = values;
    if (!values) kiln_lang_unwind(b->source);
    for (const lang_node *value = item->parts[0]; value; value = value->next)
        *next++ = (int32_t)kiln_lang_integer(b, value);
    summary->tunables[summary->tunable_count++] =
        (kiln_tunable){keep_name(b->source, summary, item->at), values, count};
}

static int64_t tunable_value(lang_builder *b, const reading *r, const lang_node *item) {
    const kiln_lang_summary *summary = r->variant ? r->variant->summary : r->summary;
    if (item->type.dtype != KILN_I32 || item->type.is_pointer || item->parts[1])
        LANG_FAIL(b, item->at, "expected a tunable to be one int");
    size_t i = 0;
    while (i < summary->tunable_count && !kiln_lang_is(item->at, summary->tunables[i].name)) i++;
    if (r->variant)
        return i < summary->tunable_count ? r->variant->tunables[i]
                                          : kiln_lang_integer(b, item->parts[0]);
    if (i == summary->tunable_count) add_tunable(b, r->summary, item);
    return summary->tunables[i].values[0];
}

static void declare_globals(lang_builder *b, const reading *r) {
    for (const lang_node *item = b->file; item; item = item->next) {
        if (item->kind == NODE_FUNCTION) continue;
        if (!item->type.is_const || !item->parts[0])
            LANG_FAIL(b, item->at, "expected a constant with a value, outside a function");
        if (item->type.is_tunable)
            kiln_lang_declare(
                b, item->at,
                kiln_lang_scalar(b, kiln_ir_int(b->ir, KILN_I32, tunable_value(b, r, item))), true);
        else
            kiln_lang_statement(b, item);
        b->globals = b->scope;
    }
}

static void declare_parameter(lang_builder *b, const reading *r, const lang_node *node) {
    kiln_ir *ir = b->ir;
    int position = ir->param_count;
    if (position == KILN_MAX_PARAMS)
        LANG_FAIL(b, node->at, "more parameters than the limit of %d", KILN_MAX_PARAMS);
    if (node->parts[1] || node->type.dtype == KILN_AUTO)
        LANG_FAIL(b, node->at, "expected a kernel's parameter to be one number or one pointer");
    lang_tile value = kiln_lang_declared(b, node);
    const char *name = kiln_lang_spelling(b->source, node->at);
    uint32_t multiple = r->variant ? r->variant->multiples[position] : 1;
    if (value.is_pointer) {
        bool is_aliased = r->variant && r->variant->is_aliased[position];
        kiln_ir_buffer(ir, name, value.dtype, b->stores[position] || is_aliased, multiple);
        value.buffer = position;
        value.ref = kiln_ir_int(ir, KILN_I64, 0);
    } else {
        value.ref = kiln_ir_scalar(ir, name, value.dtype, multiple);
        if (!multiple) value.ref = kiln_ir_int(ir, value.dtype, 1);
    }
    kiln_lang_step(b, node->at);
    kiln_lang_declare(b, node->at, value, node->type.is_const);
}

/* Later stages recurse over expressions, and the passes make them somewhat deeper. */
static void check_depth(lang_builder *b, const lang_node *entry) {
    const kiln_ir *ir = b->ir;
    int *depths = kiln_lang_allocate(b->source, ir->count, sizeof *depths);
    for (kiln_ref i = 1; i < ir->count; i++) {
        for (int k = 0;
             k < kiln_ops[ir->insts[i].op].arity && kiln_ops[ir->insts[i].op].flags & KILN_LAZY;
             k++)
            depths[i] = (int)kiln_most(depths[i], depths[ir->insts[i].args[k]] + 1);
        if (depths[i] > KILN_MAX_EXPRESSION_DEPTH / 2)
            LANG_FAIL(b, entry->at,
                      "by line %d, a value passes the limit of %d operations in a row: use a loop",
                      ir->insts[i].line, KILN_MAX_EXPRESSION_DEPTH / 2);
    }
}

static void build(lang_builder *b, reading *r, const lang_node *entry) {
    kiln_ir_free(r->ir);
    if (!(b->ir = r->ir = kiln_ir_create(kiln_lang_spelling(b->source, entry->at))))
        kiln_lang_unwind(b->source);
    b->scope = b->globals = NULL;
    b->shared_axes = 0;
    b->work = 0;
    b->failure = 0;
    b->checks_assertions = r->variant && r->variant->checks_assertions;
    b->uniform_mask = kiln_ir_const(b->ir, KILN_BOOL, true);
    kiln_lang_step(b, entry->at);
    declare_globals(b, r);
    for (const lang_node *parameter = entry->parts[0]; parameter; parameter = parameter->next)
        declare_parameter(b, r, parameter);
    kiln_lang_statement(b, entry->parts[1]);
    kiln_lang_step(b, entry->at);
    check_depth(b, entry);
}

static void summarize(lang_builder *b, kiln_lang_summary *summary, const lang_node *entry) {
    summary->name = keep_name(b->source, summary, entry->at);
    b->scope = b->globals;
    for (const lang_node *node = entry->parts[0]; node; node = node->next) {
        size_t i = summary->parameter_count++;
        const lang_type *type = &node->type;
        summary->parameters[i] = (kiln_kernel_parameter){
            keep_name(b->source, summary, node->at), type->dtype, type->is_pointer, b->stores[i]};
        int64_t hint = type->multiple ? kiln_lang_integer(b, type->multiple) : 1;
        if (hint < 1) kiln_lang_expected(b->source, type->multiple->at, "a hint of at least 1");
        summary->hints[i] =
            kiln_dtype_is_integer(type->dtype) || type->is_pointer ? (uint32_t)(hint & -hint) : 1;
        summary->retunes[i] = type->retunes;
        if (!b->stores[i] || !type->is_read_only) continue;
        kiln_text message = {0};
        kiln_text_printf(&message,
                         "this stores to %.100s, which is marked read_only: the hint is dropped",
                         summary->parameters[i].name);
        kiln_lang_warn(b->source, b->stores[i], kiln_text_chars(&message));
        kiln_text_free(&message);
    }
}

/* Builds twice: the first build finds which buffers are written, since loads from those must be
 * `fetch`es. */
static void read_file(lang_source *source, void *context) {
    reading *r = context;
    lang_tokens tokens = kiln_lang_preprocess(source, r->text->defines, r->text->define_count);
    lang_builder b = {source, kiln_lang_parse_file(&(lang_parser){source, tokens.items})};
    const lang_node *entry =
        find_entry(source, b.file, r->text->entry, &tokens.items[tokens.count - 1]);
    build(&b, r, entry);
    build(&b, r, entry);
    if (r->summary) summarize(&b, r->summary, entry);
}

static kiln_status read_text(reading *r) {
    lang_source source = {r->text->file_name, r->text->source,
                          .warnings = r->summary ? &r->summary->warnings : NULL};
    return kiln_lang_read(&source, read_file, r);
}

kiln_status kiln_lang_summarize(const kiln_lang_text *text, kiln_lang_summary *summary) {
    reading r = {text, summary};
    kiln_status status = read_text(&r);
    kiln_ir_free(r.ir);
    return status == KILN_OK && summary->warnings.failed ? KILN_E_NOMEM : status;
}

kiln_ir *kiln_lang_build(const kiln_lang_text *text, const kiln_lang_variant *variant) {
    reading r = {text, .variant = variant};
    if (read_text(&r) == KILN_OK && kiln_run_tile_passes(r.ir) == KILN_OK) return r.ir;
    kiln_ir_free(r.ir);
    return NULL;
}
