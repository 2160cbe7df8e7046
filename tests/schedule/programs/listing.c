/* A program as text. */
#include "schedule/programs/program.h"

#include <inttypes.h>

static const char *const formats[] = {
#define STEP(id, text) [STEP_##id] = (text),
#include "schedule/programs/steps.def"
#undef STEP
};

static void print_list(kiln_text *text, const char *label, const kiln_shape *list) {
    kiln_text_printf(text, "%s%s", label, kiln_shape_text(list).chars);
}

static void print_window(kiln_text *text, const kiln_window *w) {
    print_list(text, "stride=", &KILN_SHAPE(w->stride[0], w->stride[1]));
    print_list(text, ", dilation=", &KILN_SHAPE(w->dilation[0], w->dilation[1]));
    print_list(text, ", before=", &KILN_SHAPE(w->pad_before[0], w->pad_before[1]));
    print_list(text, ", after=", &KILN_SHAPE(w->pad_after[0], w->pad_after[1]));
}

static void print_slices(kiln_text *text, const step *s) {
    for (int i = 0; i < s->a.rank; i++) {
        int64_t stop = s->a.dims[i] + s->b.dims[i] * s->c.dims[i];
        kiln_text_printf(text, "%s%" PRId64 ":", i ? ", " : "", s->a.dims[i]);
        if (stop >= 0) kiln_text_printf(text, "%" PRId64, stop);
        if (s->c.dims[i] != 1) kiln_text_printf(text, ":%" PRId64, s->c.dims[i]);
    }
}

static void print_field(kiln_text *text, const step *s, int position, char field) {
    switch (field) {
    case '=': kiln_text_printf(text, "t%d =", position); break;
    case '*':
        for (int i = 0; i < s->count; i++)
            kiln_text_printf(text, "%st%d", i ? ", " : "", s->operands[i]);
        break;
    case 'a': print_list(text, "", &s->a); break;
    case 'b': print_list(text, "", &s->b); break;
    case 'x': kiln_text_printf(text, "%d", s->axis); break;
    case 'o': kiln_text_printf(text, "%d", s->option); break;
    case 'n': kiln_text_printf(text, "%g", s->number); break;
    case 't': kiln_text_printf(text, "%s", kiln_dtype_short_name(s->dtype)); break;
    case 'f': kiln_text_printf(text, "%s", s->name); break;
    case 'w': print_window(text, &s->window); break;
    case 's': print_slices(text, s); break;
    default: kiln_text_printf(text, "t%d", s->operands[field - '0']);
    }
}

const char *program_listing(const program *self) {
    static kiln_text text;
    kiln_text_free(&text);
    kiln_text_printf(&text, "KILN_TEST_SEED=%" PRIu64 "%s\n", self->seed,
                     self->replays ? ", captured, with the even inputs as arguments" : "");
    for (int i = 0; i < self->count; i++) {
        const char *format = formats[self->steps[i].kind];
        if (!format) continue;
        kiln_text_append(&text, "    ", 4);
        for (; *format; format++) {
            if (*format == '$')
                print_field(&text, &self->steps[i], i, *++format);
            else
                kiln_text_append(&text, format, 1);
        }
        kiln_text_append(&text, "\n", 1);
    }
    return kiln_text_chars(&text);
}
