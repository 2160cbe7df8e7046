/* An einsum equation, parsed and checked against its operands. */
#include "ops/equation.h"

#include <inttypes.h>
#include <string.h>

#define MISTAKE(equation, status, format, ...)                                                     \
    kiln_fail(status, "einsum '%.200s': " format, (equation)->text, __VA_ARGS__)

static const char letters[KILN_LETTER_COUNT + 1] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/* The subscripts of one operand or of the output, as written. */
typedef struct written_term {
    int count;
    uint8_t labels[KILN_MAX_RANK];
    int ellipsis; /* how many labels come before it, or -1 */
} written_term;

static kiln_status unexpected(const kiln_equation *equation, const char *at, const char *expected) {
    char shown = *at >= ' ' && *at <= '~' ? *at : (char)'?';
    return MISTAKE(equation, KILN_E_ARGUMENT, "found '%c' at column %td, but expected %s", shown,
                   at - equation->text + 1, expected);
}

/* Stops at a comma, an arrow or the end. */
static kiln_status read_term(const kiln_equation *equation, const char **cursor,
                             written_term *term) {
    *term = (written_term){.ellipsis = -1};
    for (; **cursor && **cursor != ',' && strncmp(*cursor, "->", 2) != 0; ++*cursor) {
        const char *letter = strchr(letters, **cursor);
        if (letter) {
            KILN_TRY(kiln_check_rank("einsum", term->count + 1));
            term->labels[term->count++] = (uint8_t)(letter - letters);
        } else if (strncmp(*cursor, "...", 3) == 0 && term->ellipsis < 0) {
            term->ellipsis = term->count;
            *cursor += 2;
        } else if (**cursor != ' ') {
            return unexpected(equation, *cursor,
                              term->ellipsis < 0 ? "a letter, '...', ',' or '->'"
                                                 : "a letter, ',' or '->'");
        }
    }
    return KILN_OK;
}

static void spell_out(const written_term *written, int hidden, kiln_term *term) {
    term->rank = 0;
    for (int i = 0; i <= written->count; i++) {
        for (int back = i == written->ellipsis ? hidden : 0; back > 0; back--)
            term->labels[term->rank++] = (uint8_t)(KILN_LETTER_COUNT + back - 1);
        if (i < written->count) term->labels[term->rank++] = written->labels[i];
    }
}

/* Also raises `most_hidden` to the number of axes under the operand's ellipsis. */
static kiln_status read_operand(kiln_equation *equation, const char **cursor, size_t operand,
                                int *most_hidden) {
    written_term written;
    KILN_TRY(read_term(equation, cursor, &written));
    kiln_term *term = &equation->terms[operand];
    int hidden = kiln_shape_of(term->tensor)->rank - written.count;
    if (hidden < 0 || (hidden > 0 && written.ellipsis < 0))
        return MISTAKE(equation, KILN_E_SHAPE, "operand %zu has shape %s, but %d subscript%s",
                       operand, KILN_SHAPE_CHARS(term->tensor), written.count,
                       written.count == 1 ? "" : "s");
    spell_out(&written, hidden, term);
    if (hidden > *most_hidden) *most_hidden = hidden;
    return KILN_OK;
}

static kiln_status read_output(const kiln_equation *equation, const char *cursor, const int *uses,
                               written_term *output) {
    KILN_TRY(read_term(equation, &cursor, output));
    if (*cursor) return unexpected(equation, cursor, "the end of the output");
    for (int i = 0; i < output->count; i++) {
        uint8_t label = output->labels[i];
        if (!uses[label])
            return MISTAKE(equation, KILN_E_ARGUMENT, "the output's '%c' is in no operand",
                           letters[label]);
        if (memchr(output->labels, label, (size_t)i))
            return MISTAKE(equation, KILN_E_ARGUMENT, "the output repeats '%c'", letters[label]);
    }
    return KILN_OK;
}

/* With no arrow: the ellipsis, and then the letters that are used once, in order. */
static kiln_status imply_output(const int *uses, written_term *output) {
    for (int label = 0; label < KILN_LETTER_COUNT; label++) {
        if (uses[label] != 1) continue;
        KILN_TRY(kiln_check_rank("einsum", output->count + 1));
        output->labels[output->count++] = (uint8_t)label;
    }
    return KILN_OK;
}

static kiln_status find_output(kiln_equation *equation, const char *cursor, int hidden) {
    int uses[KILN_LABEL_COUNT] = {0};
    for (size_t i = 0; i < equation->count; i++)
        for (int axis = 0; axis < equation->terms[i].rank; axis++)
            uses[equation->terms[i].labels[axis]]++;
    written_term output = {0};
    KILN_TRY(*cursor ? read_output(equation, cursor + 2, uses, &output)
                     : imply_output(uses, &output));
    if (hidden > 0 && output.ellipsis < 0)
        return MISTAKE(equation, KILN_E_ARGUMENT, "the output needs a '...' for %d more ax%s",
                       hidden, hidden == 1 ? "is" : "es");
    KILN_TRY(kiln_check_rank("einsum", output.count + hidden));
    spell_out(&output, hidden, &equation->output);
    return KILN_OK;
}

static kiln_status sizes_differ(const kiln_equation *equation, int label, size_t first,
                                size_t second) {
    const char letter[] = {letters[label < KILN_LETTER_COUNT ? label : 0], '\0'};
    const char *name = label < KILN_LETTER_COUNT ? letter : "...";
    if (first == second)
        return MISTAKE(equation, KILN_E_SHAPE, "'%s' has two sizes in operand %zu, of shape %s",
                       name, first, KILN_SHAPE_CHARS(equation->terms[first].tensor));
    return MISTAKE(
        equation, KILN_E_SHAPE,
        "the size of '%s' differs between operand %zu, of shape %s, and operand %zu, of shape %s",
        name, first, KILN_SHAPE_CHARS(equation->terms[first].tensor), second,
        KILN_SHAPE_CHARS(equation->terms[second].tensor));
}

/* A size of 1 broadcasts between operands, but not along a diagonal within one. */
static kiln_status find_sizes(kiln_equation *equation) {
    size_t sized_by[KILN_LABEL_COUNT] = {0};
    for (int label = 0; label < KILN_LABEL_COUNT; label++) equation->sizes[label] = 1;
    for (size_t i = 0; i < equation->count; i++) {
        const kiln_term *term = &equation->terms[i];
        const int64_t *dims = kiln_shape_of(term->tensor)->dims;
        for (int axis = 0; axis < term->rank; axis++) {
            int label = term->labels[axis];
            const uint8_t *earlier = memchr(term->labels, label, (size_t)axis);
            if (earlier && dims[earlier - term->labels] != dims[axis])
                return sizes_differ(equation, label, i, i);
            if (dims[axis] == 1 || dims[axis] == equation->sizes[label]) continue;
            if (equation->sizes[label] != 1)
                return sizes_differ(equation, label, sized_by[label], i);
            equation->sizes[label] = dims[axis];
            sized_by[label] = i;
        }
    }
    return KILN_OK;
}

kiln_status kiln_equation_parse(kiln_equation *equation) {
    const char *cursor = equation->text;
    size_t written = 1;
    for (written_term term;; cursor++, written++) {
        KILN_TRY(read_term(equation, &cursor, &term));
        if (*cursor != ',') break;
    }
    if (written != equation->count)
        return MISTAKE(equation, KILN_E_ARGUMENT, "it names %zu operand%s, but got %zu", written,
                       written == 1 ? "" : "s", equation->count);
    cursor = equation->text;
    int hidden = 0;
    for (size_t i = 0; i < equation->count; i++) {
        cursor += i > 0;
        KILN_TRY(read_operand(equation, &cursor, i, &hidden));
    }
    KILN_TRY(find_output(equation, cursor, hidden));
    return find_sizes(equation);
}
