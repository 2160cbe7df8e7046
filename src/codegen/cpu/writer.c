/* Scopes, the table of values already defined, and arithmetic on offsets. */
#include "codegen/cpu/writer.h"

#include <inttypes.h>
#include <stdlib.h>

struct cpu_definition {
    kiln_hash key;
    cpu_value value;
    unsigned scope;
};

static kiln_text *start_line(cpu_writer *w, int depth) {
    kiln_text *text = &w->scopes[depth].text;
    kiln_text_printf(text, "%*s", 2 * depth + 2, "");
    return text;
}

void kiln_cpu_line(cpu_writer *w, const char *format, ...) {
    kiln_text *text = start_line(w, w->depth);
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(text, format, arguments);
    va_end(arguments);
    kiln_text_append(text, "\n", 1);
}

void kiln_cpu_line_at(cpu_writer *w, int depth, const char *line) {
    kiln_text_printf(start_line(w, depth), "%s\n", line);
}

void kiln_cpu_open(cpu_writer *w, const char *heading) {
    if (w->depth + 1 == CPU_MAX_DEPTH) {
        w->status = kiln_fail(KILN_E_LIMIT, "a CPU kernel nests at most %d loops and conditions",
                              CPU_MAX_DEPTH - 1);
        return;
    }
    w->scopes[w->depth + 1].serial = ++w->serial;
    kiln_text_printf(&w->scopes[w->depth + 1].text, "%*s%s%s{\n", 2 * w->depth + 2, "", heading,
                     *heading ? " " : "");
    w->depth++;
}

void kiln_cpu_close(cpu_writer *w) {
    if (w->depth == 0) return;
    kiln_text *inner = &w->scopes[w->depth--].text, *outer = &w->scopes[w->depth].text;
    kiln_text_append(outer, kiln_text_chars(inner), inner->length);
    outer->failed |= inner->failed;
    kiln_text_free(inner);
    *inner = (kiln_text){0};
    kiln_cpu_line(w, "}");
    if (w->floor > w->depth) kiln_cpu_fence(w);
}

cpu_value kiln_cpu_open_loop(cpu_writer *w, cpu_value from, cpu_value to, int64_t step) {
    if (from.is_constant && to.is_constant && from.number < to.number &&
        to.number - from.number <= step) {
        kiln_cpu_open(w, "");
        return from;
    }
    const char *name = kiln_cpu_new_name(w, "i");
    kiln_cpu_open(w, CPU_FORMAT(w, "for (i64 %s = %s; %s < %s; %s += %" PRId64 ")", name, from.text,
                                name, to.text, name, step));
    return (cpu_value){.text = name, .type = KILN_I64, .depth = w->depth};
}

void kiln_cpu_fence(cpu_writer *w) {
    w->floor = w->depth;
    w->epoch++;
}

void kiln_cpu_writer_free(cpu_writer *w) {
    for (int depth = 0; depth <= w->depth; depth++) kiln_text_free(&w->scopes[depth].text);
    kiln_printer_free(&w->printer);
    free(w->definitions);
}

const char *kiln_cpu_type_name(kiln_dtype type, bool is_vector) {
    static const char *const names[KILN_DTYPE_COUNT][2] = {
        [KILN_BOOL] = {"u8", "mask"},   [KILN_I8] = {"i8", "i8v"},
        [KILN_I16] = {"i16", "i16v"},   [KILN_I32] = {"i32", "i32v"},
        [KILN_I64] = {"i64", "i64v"},   [KILN_U8] = {"u8", "u8v"},
        [KILN_U16] = {"u16", "u16v"},   [KILN_U32] = {"u32", "u32v"},
        [KILN_U64] = {"u64", "u64v"},   [KILN_F16] = {"u16", "u16v"},
        [KILN_BF16] = {"u16", "u16v"},  [KILN_F32] = {"f32", "f32v"},
        [KILN_F64] = {"f64", "f64v"},   [KILN_F8_E4M3FN] = {"u8", "u8v"},
        [KILN_F8_E5M2] = {"u8", "u8v"},
    };
    return names[type][is_vector];
}

const char *kiln_cpu_new_name(cpu_writer *w, const char *stem) {
    return CPU_FORMAT(w, "%s_%u", stem, ++w->serial);
}

cpu_value kiln_cpu_constant(cpu_writer *w, kiln_dtype type, kiln_bits bits) {
    cpu_value value = {.type = type, .is_constant = true, .number = (int64_t)bits};
    const char *name = kiln_cpu_type_name(type, false);
    if (type == KILN_F32 || type == KILN_F64)
        value.text = CPU_FORMAT(w, "BITCAST(%s, u%s, 0x%" PRIx64 ")", name, name + 1, bits);
    else if (bits <= INT32_MAX)
        value.text = CPU_FORMAT(w, "%" PRIu64, bits);
    else if (kiln_dtype_is_signed(type) && value.number < 0 && value.number > INT32_MIN)
        value.text = CPU_FORMAT(w, "(%" PRId64 ")", value.number);
    else
        value.text = CPU_FORMAT(w, "((%s)0x%" PRIx64 "ull)", name, bits);
    return value;
}

static struct cpu_definition *find(const cpu_writer *w, kiln_hash key) {
    for (size_t position = key.low;; position++) {
        struct cpu_definition *entry = &w->definitions[position & (w->definition_capacity - 1)];
        if (!entry->value.text || kiln_hash_equal(entry->key, key)) return entry;
    }
}

static bool is_in_scope(const cpu_writer *w, const struct cpu_definition *entry) {
    return entry->value.text && entry->value.depth <= w->depth &&
           w->scopes[entry->value.depth].serial == entry->scope;
}

bool kiln_cpu_recall(const cpu_writer *w, kiln_hash key, cpu_value *value) {
    if (!w->definitions || !is_in_scope(w, find(w, key))) return false;
    *value = find(w, key)->value;
    return true;
}

static bool grow_definitions(cpu_writer *w) {
    size_t old_capacity = w->definition_capacity, capacity = old_capacity ? 2 * old_capacity : 512;
    struct cpu_definition *old = w->definitions, *grown = kiln_allocate(capacity, sizeof *grown);
    if (!grown) return false;
    w->definitions = grown;
    w->definition_capacity = capacity;
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i].value.text) *find(w, old[i].key) = old[i];
    free(old);
    return true;
}

void kiln_cpu_remember(cpu_writer *w, kiln_hash key, cpu_value value) {
    if (2 * ++w->definition_count > w->definition_capacity && !grow_definitions(w)) {
        w->status = KILN_E_NOMEM;
        return;
    }
    *find(w, key) = (struct cpu_definition){key, value, w->scopes[value.depth].serial};
}

static cpu_value name_at(cpu_writer *w, kiln_dtype type, bool is_vector, int depth,
                         const char *expression) {
    cpu_value value = {
        kiln_cpu_new_name(w, is_vector ? "v" : "s"), type, depth, is_vector, false, 0};
    kiln_text_printf(start_line(w, depth), "%s %s = %s;\n", kiln_cpu_type_name(type, is_vector),
                     value.text, expression);
    return value;
}

static cpu_value define(cpu_writer *w, kiln_dtype type, bool is_vector, int depth,
                        const char *expression, unsigned epoch) {
    kiln_hash key = {0};
    kiln_hash_word(&key, (uint64_t)epoch << 16 | (uint64_t)type << 1 | is_vector);
    kiln_hash_string(&key, expression);
    cpu_value value;
    if (kiln_cpu_recall(w, key, &value)) return value;
    if ((is_vector || epoch) && depth < w->floor) depth = w->floor;
    value = name_at(w, type, is_vector, depth < w->depth ? depth : w->depth, expression);
    kiln_cpu_remember(w, key, value);
    return value;
}

cpu_value kiln_cpu_define(cpu_writer *w, kiln_dtype type, bool is_vector, int depth,
                          const char *expression) {
    return define(w, type, is_vector, depth, expression, 0);
}

cpu_value kiln_cpu_define_load(cpu_writer *w, kiln_dtype type, bool is_vector, int depth,
                               const char *expression) {
    return define(w, type, is_vector, depth, expression, w->epoch + 1);
}

cpu_value kiln_cpu_declare(cpu_writer *w, kiln_dtype type, bool is_vector, const char *expression) {
    return name_at(w, type, is_vector, w->depth, expression);
}

cpu_value kiln_cpu_number(cpu_writer *w, int64_t number) {
    return kiln_cpu_constant(w, KILN_I64, (kiln_bits)number);
}

static cpu_value on_offsets(cpu_writer *w, kiln_op op, const char *pattern, cpu_value a,
                            cpu_value b) {
    if (a.is_constant && b.is_constant) {
        kiln_bits operands[] = {(kiln_bits)a.number, (kiln_bits)b.number};
        return kiln_cpu_constant(w, KILN_I64, kiln_op_apply(op, KILN_I64, KILN_I64, operands));
    }
    return kiln_cpu_define(
        w, KILN_I64, false, kiln_cpu_deeper(a.depth, b),
        kiln_format_pattern(&w->printer, pattern, (const char *[]){a.text, b.text}));
}

static bool is_small(cpu_value value) {
    return value.is_constant && value.number > INT32_MIN && value.number < INT32_MAX;
}

static cpu_value with_offset(cpu_writer *w, cpu_value root, int64_t offset) {
    cpu_value by = kiln_cpu_number(w, offset);
    if (!offset) return root;
    if (root.is_constant || root.type != KILN_I64 || !is_small(by))
        return on_offsets(w, KILN_OP_ADD, "$0 + $1", root, by);
    return (cpu_value){CPU_FORMAT(w, "(%s + %s)", root.text, by.text), KILN_I64, root.depth,
                       .root = root.text, offset};
}

cpu_value kiln_cpu_sum(cpu_writer *w, cpu_value a, cpu_value b) {
    if (is_small(a)) return with_offset(w, kiln_cpu_root_of(b), a.number + b.offset);
    if (is_small(b)) return with_offset(w, kiln_cpu_root_of(a), b.number + a.offset);
    return with_offset(
        w, on_offsets(w, KILN_OP_ADD, "$0 + $1", kiln_cpu_root_of(a), kiln_cpu_root_of(b)),
        a.offset + b.offset);
}

cpu_value kiln_cpu_difference(cpu_writer *w, cpu_value a, cpu_value b) {
    return kiln_cpu_is(b, 0) ? a : on_offsets(w, KILN_OP_SUB, "$0 - $1", a, b);
}

cpu_value kiln_cpu_product(cpu_writer *w, cpu_value a, cpu_value b) {
    if (kiln_cpu_is(a, 1) || kiln_cpu_is(b, 0)) return b;
    if (kiln_cpu_is(b, 1) || kiln_cpu_is(a, 0)) return a;
    if (a.root && is_small(b))
        return with_offset(w, kiln_cpu_product(w, kiln_cpu_root_of(a), b), a.offset * b.number);
    return on_offsets(w, KILN_OP_MUL, "$0 * $1", a, b);
}

cpu_value kiln_cpu_least(cpu_writer *w, cpu_value a, cpu_value b) {
    return on_offsets(w, KILN_OP_MIN, "least($0, $1)", a, b);
}

cpu_value kiln_cpu_round_down(cpu_writer *w, cpu_value a, int64_t multiple) {
    cpu_value divisor = kiln_cpu_number(w, multiple);
    return kiln_cpu_difference(w, a, on_offsets(w, KILN_OP_REM, "(u64)$0 % $1", a, divisor));
}
