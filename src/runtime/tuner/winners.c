/* Sorted lists of winners, read and written as text. */
#include "runtime/tuner/winners.h"

#include "base/error.h"
#include "base/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION = 1, HALF_KEY_DIGITS = 16 };

static const char blanks[] = " \t\r";

static int by_task(const void *left, const void *right) {
    const kiln_winner *a = left, *b = right;
    int order = strcmp(a->model.chars, b->model.chars);
    if (order) return order;
    if (a->key.high != b->key.high) return a->key.high < b->key.high ? -1 : 1;
    return (a->key.low > b->key.low) - (a->key.low < b->key.low);
}

static int by_task_latest_first(const void *left, const void *right) {
    const kiln_winner *a = left, *b = right;
    int order = by_task(a, b);
    return order ? order : (a->arrival < b->arrival) - (a->arrival > b->arrival);
}

static void sort_and_deduplicate(kiln_winners *list) {
    if (list->count == 0) return;
    for (size_t i = 0; i < list->count; i++) list->items[i].arrival = i;
    qsort(list->items, list->count, sizeof *list->items, by_task_latest_first);
    size_t kept = 1;
    for (size_t i = 1; i < list->count; i++)
        if (by_task(&list->items[kept - 1], &list->items[i])) list->items[kept++] = list->items[i];
    list->count = kept;
}

kiln_status kiln_winners_add(kiln_winners *list, const kiln_winner *added, size_t count) {
    if (!KILN_RESERVE(list->items, list->capacity, list->count + count)) return KILN_E_NOMEM;
    for (size_t i = 0; i < count; i++) list->items[list->count++] = added[i];
    sort_and_deduplicate(list);
    return KILN_OK;
}

const kiln_winner *kiln_winners_find(const kiln_winners *list, const kiln_winner *like) {
    return list->count ? bsearch(like, list->items, list->count, sizeof *like, by_task) : NULL;
}

typedef struct reader {
    const char *path;
    char *rest; /* NULL after the last line */
    int line;
} reader;

/* The next line that is neither blank nor a comment, trimmed; or NULL. */
static char *next_line(reader *file) {
    for (char *line; (line = strsep(&file->rest, "\n"));) {
        file->line++;
        line += strspn(line, blanks);
        for (size_t end = strlen(line); end && strchr(blanks, line[end - 1]);) line[--end] = '\0';
        if (*line && *line != '#') return line;
    }
    return NULL;
}

/* What follows the line's first word, if that is `word`. */
static const char *after_word(const char *line, const char *word) {
    size_t length = strlen(word);
    if (strncmp(line, word, length) != 0 || !line[length] || !strchr(blanks, line[length]))
        return NULL;
    return line + length + strspn(line + length, blanks);
}

static kiln_status expected(const reader *file, const char *what) {
    return kiln_fail(KILN_E_FORMAT, "%s:%d: expected %s", file->path, file->line, what);
}

static uint64_t half_key(const char *digits) {
    char half[HALF_KEY_DIGITS + 1] = "";
    memcpy(half, digits, HALF_KEY_DIGITS);
    return strtoull(half, NULL, 16);
}

static kiln_status parse_winner(const reader *file, char *line, kiln_winner *winner) {
    if (strspn(line, "0123456789abcdefABCDEF") != 2 * HALF_KEY_DIGITS ||
        strcspn(line, blanks) != 2 * HALF_KEY_DIGITS)
        return expected(file, "'device', 'end', or a key of 32 hexadecimal digits");
    if (!winner->model.chars[0]) return expected(file, "a 'device' line before the first winner");
    winner->key = (kiln_hash){.high = half_key(line), .low = half_key(line + HALF_KEY_DIGITS)};
    winner->choice = (kiln_choice){0};
    char *next = line + 2 * HALF_KEY_DIGITS;
    for (int i = 0; i == 0 || *next == ','; i++) {
        const char *start = next + (i > 0);
        long long value = strtoll(start, &next, 10);
        if (i == KILN_CHOICE_VALUES || next == start || value != (int32_t)value ||
            (*next && !strchr(", \t", *next)))
            return expected(file, "1 to 16 whole numbers of 32 bits, with commas between them");
        winner->choice.values[i] = (int32_t)value;
    }
    next += strspn(next, blanks);
    if (strpbrk(next, ", \t")) return expected(file, "one word, the name, after the numbers");
    (void)snprintf(winner->name, sizeof winner->name, "%s", next);
    return KILN_OK;
}

static kiln_status parse_heading(reader *file) {
    const char *line = next_line(file);
    const char *version = line ? after_word(line, "kiln-tuning") : NULL;
    if (!version)
        return kiln_fail(KILN_E_FORMAT,
                         "%s is not a tuning file: it lacks the line 'kiln-tuning %d'", file->path,
                         VERSION);
    char *end;
    if (strtol(version, &end, 10) == VERSION && !*end) return KILN_OK;
    return kiln_fail(KILN_E_FORMAT, "%s is a tuning file of version %.20s, and this Kiln reads %d",
                     file->path, version, VERSION);
}

static kiln_status parse(reader *file, kiln_winners *list) {
    KILN_TRY(parse_heading(file));
    kiln_winner winner = {0};
    for (char *line; (line = next_line(file));) {
        if (strcmp(line, "end") == 0)
            return next_line(file) ? expected(file, "nothing after 'end'") : KILN_OK;
        const char *model = after_word(line, "device");
        if (model) {
            if (strlen(model) >= sizeof winner.model)
                return expected(file, "a shorter device name");
            memcpy(winner.model.chars, model, strlen(model) + 1);
            continue;
        }
        KILN_TRY(parse_winner(file, line, &winner));
        if (!KILN_RESERVE(list->items, list->capacity, list->count + 1)) return KILN_E_NOMEM;
        list->items[list->count++] = winner;
    }
    return kiln_fail(KILN_E_FORMAT, "%s is cut off: it lacks the line 'end'", file->path);
}

static kiln_status read_text(int folder, const char *path, kiln_text *text) {
    if (!kiln_file_read(folder, path, KILN_LARGEST_TUNING_FILE, text)) {
        if (text->failed) return KILN_E_NOMEM;
        if (errno != EFBIG)
            return kiln_fail(KILN_E_IO, "cannot read %s: %s", path, strerror(errno));
        return kiln_fail(KILN_E_LIMIT, "%s is larger than the %d MiB that a tuning file may be",
                         path, KILN_LARGEST_TUNING_FILE >> 20);
    }
    if (strlen(kiln_text_chars(text)) == text->length) return KILN_OK;
    return kiln_fail(KILN_E_FORMAT, "%s is not a tuning file: it is not UTF-8 text", path);
}

kiln_status kiln_winners_read(int folder, const char *path, kiln_winners *list) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    kiln_text text = {0};
    kiln_status status = read_text(folder, path, &text);
    if (status == KILN_OK) {
        reader file = {.path = path, .rest = text.chars};
        size_t mark = strlen(byte_order_mark);
        if (strncmp(kiln_text_chars(&text), byte_order_mark, mark) == 0) file.rest += mark;
        status = parse(&file, list);
    }
    kiln_text_free(&text);
    if (status != KILN_OK) {
        free(list->items);
        *list = (kiln_winners){0};
    }
    sort_and_deduplicate(list);
    return status;
}

static void print_winner(const kiln_winner *winner, kiln_text *text) {
    int count = KILN_CHOICE_VALUES;
    while (count > 1 && winner->choice.values[count - 1] == 0) count--;
    kiln_text_printf(text, "%016" PRIx64 "%016" PRIx64, winner->key.high, winner->key.low);
    for (int i = 0; i < count; i++)
        kiln_text_printf(text, "%c%" PRId32, i ? ',' : ' ', winner->choice.values[i]);
    if (winner->name[0]) kiln_text_append(text, " ", 1);
    for (const char *next = winner->name; *next; next++)
        kiln_text_append(text, *next > ' ' && *next <= '~' && *next != ',' ? next : "_", 1);
    kiln_text_append(text, "\n", 1);
}

kiln_status kiln_winners_write(int folder, const char *path, const kiln_winners *list) {
    kiln_text text = {0};
    kiln_text_printf(&text, "kiln-tuning %d\n", VERSION);
    for (size_t i = 0; i < list->count; i++) {
        const kiln_winner *winner = &list->items[i];
        if (i == 0 || strcmp(winner->model.chars, winner[-1].model.chars) != 0)
            kiln_text_printf(&text, "device %s\n", winner->model.chars);
        print_winner(winner, &text);
    }
    kiln_text_printf(&text, "end\n");
    kiln_status status = text.failed ? KILN_E_NOMEM : KILN_OK;
    if (status == KILN_OK && !kiln_file_replace(folder, path, text.chars, text.length))
        status = kiln_fail(KILN_E_IO, "cannot write %s: %s", path, strerror(errno));
    kiln_text_free(&text);
    return status;
}
