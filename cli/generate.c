/* kiln generate: a language model continues a text, or holds a conversation. */
#include "llm.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { USUAL_TOKENS = 512, LONGEST_INPUT = 1 << 28 };

static const cli_option options[] = {
    {"prompt", 'p', "TEXT", "what to continue, or to reply to (default: standard input)"},
    {"tokens", 'n', "N", "the most to generate (default 512)"},
    {"chat", 0, NULL, "reply to the prompt, or to each line of input"},
    {"system", 0, "TEXT", "with --chat, the system message"},
    CLI_OPTIONS_OF_LLM,
    {0},
};

typedef struct session {
    cli_call *call;
    kiln_llm *llm;
    kiln_sampling sampling;
    kiln_message *messages; /* whose contents are for free() */
    size_t message_count;
    bool is_interactive;
} session;

static volatile sig_atomic_t is_interrupted;

static void note_interrupt(int number) { is_interrupted = number; }
static bool should_stop(void) { return is_interrupted; }

/* The first Ctrl-C stops the text, and a second one the program. A shell has a job in the
 * background ignore it. */
static void catch_interrupt(void) {
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
    if (signal(SIGINT, SIG_IGN) != SIG_IGN) sigaction(SIGINT, &action, NULL);
    kiln_set_interrupt_check(should_stop);
}

static void release_interrupt(void) {
    if (signal(SIGINT, SIG_IGN) != SIG_IGN) signal(SIGINT, SIG_DFL);
}

static void report(const session *self, const kiln_generation *generation, const char *text,
                   kiln_stop stop) {
    static const char *const stops[] = {"interrupted", "end", "tokens", "context"};
    static const char *const notes[] = {"; interrupted", "", "; stopped at --tokens",
                                        "; the context is full"};
    const kiln_generation_report *done = kiln_generation_describe(generation);
    int64_t computed = done->prompt_tokens - done->reused_tokens;
    double prefill = (double)computed / done->prefill_seconds,
           decode = (double)(done->generated_tokens - 1) / done->decode_seconds;
    cli_json *json = self->call->json;
    cli_json_text(json, "text", text);
    cli_json_text(json, "stop", stops[stop]);
    cli_json_integer(json, "prompt_tokens", done->prompt_tokens);
    cli_json_integer(json, "reused_tokens", done->reused_tokens);
    cli_json_integer(json, "tokens", done->generated_tokens);
    cli_json_number(json, "prefill_tokens_per_second", prefill);
    cli_json_number(json, "decode_tokens_per_second", decode);
    if (cli_value(self->call, "json") || !done->generated_tokens) return;
    fprintf(stderr, "[prompt: %" PRId64 " tokens, %.1f tokens/s; generated: %" PRId64 " tokens",
            computed, prefill, done->generated_tokens);
    if (done->generated_tokens > 1) fprintf(stderr, ", %.1f tokens/s", decode);
    fprintf(stderr, "%s]\n", notes[stop]);
}

/* Prints the generation as it comes, and frees it. Gives its text, for free(). */
static char *stream(const session *self, kiln_generation *generation) {
    char *text = NULL;
    size_t length;
    FILE *out = self->call->text, *whole = generation ? open_memstream(&text, &length) : NULL;
    kiln_token token = {0};
    bool goes_on = whole;
    if (goes_on && self->is_interactive) catch_interrupt();
    while (goes_on && !token.stop && !is_interrupted && !ferror(stdout)) {
        if (!(goes_on = kiln_generation_next(generation, &token) == KILN_OK)) break;
        if (kiln_generation_describe(generation)->generated_tokens == 1 && !self->is_interactive)
            catch_interrupt();
        fwrite(token.text, 1, token.length, whole);
        fwrite(token.text, 1, token.length, out);
        fflush(out);
    }
    release_interrupt();
    if (generation && (!whole || fclose(whole) != 0)) {
        kiln_fail(KILN_E_NOMEM, "out of memory for the text");
    } else if (goes_on || is_interrupted) {
        fputc('\n', out);
        fflush(out);
        report(self, generation, text, token.stop);
        kiln_generation_free(generation);
        return text;
    }
    kiln_generation_free(generation);
    free(text);
    return NULL;
}

static bool continue_text(const session *self, const char *prompt, size_t length) {
    size_t count;
    int32_t *ids =
        kiln_tokenizer_encode(kiln_llm_tokenizer(self->llm), prompt, length, true, &count);
    kiln_generation *generation =
        ids ? kiln_llm_generate(self->llm, ids, count, &self->sampling) : NULL;
    free(ids);
    if (generation && isatty(STDOUT_FILENO)) fwrite(prompt, 1, length, self->call->text);
    char *text = stream(self, generation);
    free(text);
    return text != NULL;
}

static bool continue_input(const session *self) {
    char *prompt = cli_allocate(LONGEST_INPUT + 1, 1); /* only the pages that it fills are real */
    if (!prompt) return false;
    size_t length = fread(prompt, 1, LONGEST_INPUT + 1, stdin);
    size_t mark = strncmp(prompt, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    if (ferror(stdin)) kiln_fail(KILN_E_IO, "cannot read the prompt: %s", strerror(errno));
    bool is_done = !ferror(stdin) && continue_text(self, prompt + mark, length - mark);
    free(prompt);
    return is_done;
}

static bool add_message(session *self, const char *role, const char *content) {
    kiln_message *grown = realloc(self->messages, (self->message_count + 1) * sizeof *grown);
    if (grown) self->messages = grown;
    char *copy = grown ? strdup(content) : NULL;
    if (!copy) return !kiln_fail(KILN_E_NOMEM, "out of memory for the conversation");
    grown[self->message_count++] = (kiln_message){role, copy};
    return true;
}

static bool reply(session *self, const char *question) {
    if (!add_message(self, "user", question)) return false;
    char *text = stream(
        self, kiln_llm_chat(self->llm, self->messages, self->message_count, &self->sampling));
    bool is_done = text && add_message(self, "assistant", text);
    free(text);
    return is_done;
}

static bool converse(session *self) {
    char *line = NULL;
    size_t room = 0;
    bool goes_on = true;
    self->is_interactive = isatty(STDIN_FILENO);
    cli_json_open(self->call->json, "replies", '[');
    while (goes_on && !is_interrupted) {
        if (self->is_interactive) fputs("> ", stderr);
        ssize_t length = getline(&line, &room, stdin);
        if (length < 0) break;
        while (length && strchr("\r\n", line[length - 1])) line[--length] = '\0';
        if (!length) continue;
        cli_json_open(self->call->json, NULL, '{');
        goes_on = reply(self, line + (strncmp(line, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0));
        cli_json_close(self->call->json, '}');
        if (self->is_interactive) is_interrupted = 0;
    }
    cli_json_close(self->call->json, ']');
    if (self->is_interactive && goes_on) fputc('\n', stderr);
    free(line);
    return goes_on;
}

static bool talk(session *self) {
    const char *prompt = cli_value(self->call, "prompt"), *system = cli_value(self->call, "system");
    if (!kiln_llm_tokenizer(self->llm)) return false;
    if (!cli_value(self->call, "chat"))
        return prompt ? continue_text(self, prompt, strlen(prompt)) : continue_input(self);
    if (system && !add_message(self, "system", system)) return false;
    return prompt ? reply(self, prompt) : converse(self);
}

static cli_outcome run(cli_call *call) {
    session self = {call, .sampling.max_tokens = USUAL_TOKENS};
    kiln_llm_options given = {0};
    if (!cli_get_llm_options(call, &given, &self.sampling)) return CLI_MISUSED;
    if (cli_value(call, "system") && !cli_value(call, "chat"))
        return cli_misuse("--system applies to --chat");
    if (!cli_value(call, "prompt") && !cli_value(call, "chat") && isatty(STDIN_FILENO))
        return cli_misuse("expected --prompt TEXT, --chat, or a text on standard input");
    self.llm = kiln_llm_load(call->device, call->operands[0], &given);
    bool is_done = talk(&self);
    while (self.message_count) free((void *)self.messages[--self.message_count].content);
    free(self.messages);
    kiln_llm_free(self.llm);
    if (is_interrupted) raise(SIGINT); /* so that a shell's loop stops too */
    return is_done ? CLI_DONE : CLI_FAILED;
}

const cli_command cli_generate = {
    .name = "generate",
    .operands = "MODEL.gguf | FOLDER",
    .summary = "Continue a text with a language model, or chat with it",
    .details =
        "The text goes to standard output as it comes, and then its speed to standard error.\n"
        "In a conversation, Ctrl-C stops a reply and Ctrl-D leaves.\n\n"
        "  kiln generate model.gguf --prompt 'The kiln was hot, and' --tokens 64\n"
        "  kiln generate SmolLM2-135M-Instruct --chat --temperature 0.7 --top-p 0.9",
    .options = options,
    .least_operands = 1,
    .most_operands = 1,
    .computes = true,
    .run = run,
};
