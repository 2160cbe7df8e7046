/* The syntax tree, and the parser that makes it. */
#ifndef KILN_LANG_SYNTAX_H
#define KILN_LANG_SYNTAX_H

#include "ir/ir.h"
#include "lang/source.h"

/* Each comment lists the node's `parts`. A list is a first node and its `next`s. Absent parts are
 * NULL. */
typedef enum lang_node_kind {
    NODE_NUMBER,
    NODE_STRING,
    NODE_NAME,
    NODE_UNARY,     /* operand */
    NODE_BINARY,    /* left, right; also a range, a product and the comma */
    NODE_CHOICE,    /* condition, if true, if false */
    NODE_ASSIGN,    /* target, value; ++ and -- have no value */
    NODE_MEMORY,    /* pointer, mask */
    NODE_CAST,      /* operand, sizes */
    NODE_BITCAST,   /* operand */
    NODE_CALL,      /* arguments */
    NODE_SUBSCRIPT, /* operand, subscripts: each a slice, a word or an expression */
    NODE_SLICE,     /* start, end, step */
    NODE_WORD,      /* newaxis, +, max or min */

    NODE_DECLARE, /* value, sizes; a tunable's value is a list */
    NODE_GROUP,   /* statements that share their surroundings' scope */
    NODE_BLOCK,   /* statements */
    NODE_MASKED,  /* mask, expression */
    NODE_IF,      /* condition, then, else */
    NODE_LOOP,    /* condition, body, step, the condition of a `do` */
    NODE_JUMP,    /* the value of a `return` */
    NODE_FUNCTION /* parameters, body */
} lang_node_kind;

/* A type, with its qualifiers and hints. */
typedef struct lang_type {
    kiln_dtype dtype; /* KILN_AUTO for void */
    bool is_pointer, is_const, is_tunable, is_entry, is_read_only, retunes;
    const struct lang_node *multiple; /* of an integer, or of a pointer's address */
} lang_type;

typedef struct lang_node {
    lang_node_kind kind;
    int height;
    const lang_token *at; /* its operator, keyword or name */
    struct lang_node *parts[4], *next;
    lang_type type;
    kiln_bits bits;  /* of a number */
    bool is_postfix; /* of ++ and -- */
    bool is_weak;    /* a real number with no suffix */
} lang_node;

typedef struct lang_parser {
    lang_source *source;
    const lang_token *at;
    int depth;
} lang_parser;

/* parse_expressions.c */

bool kiln_lang_accept(lang_parser *p, const char *text);
void kiln_lang_expect(lang_parser *p, const char *symbol);
/* Both enforce the limit on nesting, so every walk over the tree may recurse. */
void kiln_lang_descend(lang_parser *p);
lang_node *kiln_lang_node(lang_parser *p, lang_node node);

lang_node *kiln_lang_parse_expression(lang_parser *p);
lang_node *kiln_lang_parse_assignment(lang_parser *p);
lang_node *kiln_lang_parse_conditional(lang_parser *p);
lang_node *kiln_lang_parse_unary(lang_parser *p);
/* Expressions with commas between them, and then `closer`. */
lang_node *kiln_lang_parse_list(lang_parser *p, const char *closer);

/* parse_types.c */

bool kiln_lang_starts_type(const lang_token *token);
bool kiln_lang_is_reserved(const lang_token *token);
/* Parses up to the name or the star. */
lang_type kiln_lang_parse_type(lang_parser *p);
/* Any stars, qualifiers and hints. */
void kiln_lang_parse_qualifiers(lang_parser *p, lang_type *type);
lang_node *kiln_lang_parse_number(lang_parser *p);

/* parse_statements.c: the list of functions and declarations. */
lang_node *kiln_lang_parse_file(lang_parser *p);

/* constant.c */

/* The op of an elementwise binary operator, or a nop. > and >= give < and <=, with `swapped`
 * set. */
kiln_op kiln_lang_operator(const lang_token *symbol, bool *swapped);
/* The value of an integer expression, in 64 bits, outside any kernel. */
typedef int64_t (*lang_lookup)(lang_source *source, const lang_token *name, void *context);
int64_t kiln_lang_constant(lang_source *source, const lang_node *node, lang_lookup lookup,
                           void *context);

#endif
