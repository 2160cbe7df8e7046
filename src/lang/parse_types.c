/* Types, with the qualifiers and hints of both spellings, and the types of numbers. */
#include "lang/syntax.h"

#include "base/decimal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const char *const type_names[KILN_DTYPE_COUNT] = {
    [KILN_BOOL] = " bool int1 ",          [KILN_I8] = " char int8 int8_t ",
    [KILN_I16] = " short int16 int16_t ", [KILN_I32] = " int int32 int32_t ",
    [KILN_I64] = " long int64 int64_t ",  [KILN_U8] = " uint8 uint8_t ",
    [KILN_U16] = " uint16 uint16_t ",     [KILN_U32] = " uint uint32 uint32_t ",
    [KILN_U64] = " uint64 uint64_t ",     [KILN_F16] = " half float16 fp16 ",
    [KILN_BF16] = " bfloat16 ",           [KILN_F32] = " float float32 fp32 ",
    [KILN_F64] = " double float64 fp64 ", [KILN_F8_E4M3FN] = " float8_e4m3fn ",
    [KILN_F8_E5M2] = " float8_e5m2 "};

static const char qualifiers[] = " const tunable static inline volatile __global__ __device__ "
                                 "__constant__ restrict __restrict__ "
                                 "read_only write_only __noalias __readonly __writeonly __retune ";
static const char multiples[] = " align multiple_of __aligned __multipleof ";
static const char keywords[] =
    " if else for while do break continue return newaxis sizeof bitcast ";

static kiln_dtype named_type(const lang_token *token) {
    kiln_dtype dtype = KILN_F8_E5M2;
    while (dtype >= KILN_BOOL && !kiln_lang_is_among(token, type_names[dtype])) dtype--;
    return dtype;
}

static bool starts_hint(const lang_token *token) {
    return kiln_lang_is_among(token, multiples) && kiln_lang_is(token + 1, "(");
}

bool kiln_lang_starts_type(const lang_token *token) {
    return token->kind == LANG_NAME &&
           (named_type(token) != KILN_AUTO || kiln_lang_is_among(token, " void signed unsigned ") ||
            kiln_lang_is_among(token, qualifiers) || starts_hint(token));
}

bool kiln_lang_is_reserved(const lang_token *token) {
    return kiln_lang_starts_type(token) || kiln_lang_is_among(token, keywords);
}

static bool accept_qualifier(lang_parser *p, lang_type *type) {
    const lang_token *at = p->at;
    if (starts_hint(at)) {
        p->at += 2;
        type->multiple = kiln_lang_parse_conditional(p);
        kiln_lang_expect(p, ")");
        return true;
    }
    if (!kiln_lang_is_among(at, qualifiers)) return false;
    type->is_const |= kiln_lang_is_among(at, " const tunable ");
    type->is_tunable |= kiln_lang_is(at, "tunable");
    type->is_entry |= kiln_lang_is(at, "__global__");
    type->is_read_only |= kiln_lang_is_among(at, " read_only __readonly ");
    type->retunes |= kiln_lang_is(at, "__retune");
    p->at++;
    return true;
}

lang_type kiln_lang_parse_type(lang_parser *p) {
    lang_type type = {KILN_AUTO};
    while (accept_qualifier(p, &type)) continue;
    if (kiln_lang_accept(p, "void")) return type;
    bool is_unsigned = kiln_lang_accept(p, "unsigned");
    bool has_sign = is_unsigned || kiln_lang_accept(p, "signed");
    bool takes_int = kiln_lang_is_among(p->at, " short long ");
    type.dtype = named_type(p->at);
    if (type.dtype == KILN_AUTO && !has_sign) kiln_lang_expected(p->source, p->at, "a type");
    if (has_sign && !kiln_dtype_is_signed(type.dtype))
        type.dtype = KILN_I32;
    else
        p->at++;
    if (takes_int && type.dtype == KILN_I64) kiln_lang_accept(p, "long");
    if (takes_int) kiln_lang_accept(p, "int");
    if (is_unsigned) type.dtype += KILN_U8 - KILN_I8;
    return type;
}

void kiln_lang_parse_qualifiers(lang_parser *p, lang_type *type) {
    for (;;) {
        if (accept_qualifier(p, type)) continue;
        if (!kiln_lang_is(p->at, "*")) return;
        if (type->is_pointer || type->dtype == KILN_AUTO)
            kiln_lang_fail(p->source, p->at, "expected a pointer to point at numbers");
        p->at++;
        /* A `const` before the star applies to the memory, not the pointer. */
        type->is_read_only |= type->is_const;
        type->is_const = false;
        type->is_pointer = true;
    }
}

static bool read_real(const char *text, lang_node *number) {
    const char *suffix;
    double value = kiln_decimal_parse(text, &suffix);
    bool is_single = (*suffix | 0x20) == 'f';
    number->is_weak = !*suffix;
    number->type.dtype = is_single ? KILN_F32 : KILN_F64;
    number->bits = kiln_bits_from_double(number->type.dtype, value);
    return !*suffix || (!suffix[1] && (is_single || (*suffix | 0x20) == 'l'));
}

/* Its type is the first that can hold it, as in C. */
static bool read_integer(const char *text, lang_node *number) {
    char *suffix;
    errno = 0;
    uint64_t value = number->bits = strtoull(text, &suffix, 0);
    bool is_unsigned = strpbrk(suffix, "uU"), is_long = strpbrk(suffix, "lL");
    bool may_be_unsigned = is_unsigned || text[0] == '0';
    if (!is_long && value <= (may_be_unsigned ? UINT32_MAX : INT32_MAX))
        number->type.dtype = is_unsigned || value > INT32_MAX ? KILN_U32 : KILN_I32;
    else
        number->type.dtype = is_unsigned || value > INT64_MAX ? KILN_U64 : KILN_I64;
    return !errno && strlen(suffix) <= 3 && !suffix[strspn(suffix, "uUlL")];
}

lang_node *kiln_lang_parse_number(lang_parser *p) {
    lang_node number = {NODE_NUMBER, .at = p->at};
    const char *text = kiln_lang_spelling(p->source, p->at);
    bool is_hex = text[0] == '0' && (text[1] | 0x20) == 'x';
    if (strlen(text) != (size_t)p->at->length ||
        !(strpbrk(text, is_hex ? ".pP" : ".eE") ? read_real : read_integer)(text, &number))
        kiln_lang_expected(p->source, p->at, "a number that fits 64 bits");
    p->at++;
    return kiln_lang_node(p, number);
}
