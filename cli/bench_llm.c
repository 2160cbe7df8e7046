/* kiln bench, for a language model: tokens a second, and the kernels of a prompt and of a step. */
#include "llm.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RUNS = 64, USUAL_CONTEXT = 16384 };

typedef struct bench {
    cli_call *call;
    kiln_llm *llm;
    kiln_sampling sampling;
    int64_t depth, prompt_tokens, tokens;
    int32_t *ids; /* those behind, and then the prompt's */
} bench;

/* A prompt's first token changes each time, so that the cache has none of it. */
static kiln_generation *begin(const bench *self, int64_t count, int64_t tokens) {
    kiln_sampling sampling = self->sampling;
    sampling.max_tokens = tokens;
    self->ids[self->depth] =
        (self->ids[self->depth] + 1) % (int32_t)kiln_llm_describe(self->llm)->vocabulary;
    return kiln_llm_generate(self->llm, self->ids, (size_t)count, &sampling);
}

static bool generate(const bench *self, int64_t count, int64_t tokens,
                     kiln_generation_report *report) {
    kiln_generation *generation = begin(self, count, tokens);
    kiln_token token = {0};
    while (!token.stop && kiln_generation_next(generation, &token) == KILN_OK) continue;
    if (token.stop) *report = *kiln_generation_describe(generation);
    kiln_generation_free(generation);
    return token.stop;
}

static int compare_numbers(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *numbers, size_t count) {
    qsort(numbers, count, sizeof *numbers, compare_numbers);
    return numbers[(count - 1) / 2];
}

static bool report_speed(const bench *self, double seconds) {
    double prefills[MOST_RUNS], decodes[MOST_RUNS], start = kiln_seconds();
    size_t runs = 0;
    do {
        kiln_generation_report report;
        if (!generate(self, self->depth + self->prompt_tokens, self->tokens + 1, &report))
            return false;
        prefills[runs] = report.prefill_seconds;
        decodes[runs++] = report.decode_seconds;
    } while (runs < MOST_RUNS && kiln_seconds() - start < seconds);
    double prefill = (double)self->prompt_tokens / median(prefills, runs),
           decode = (double)self->tokens / median(decodes, runs);
    fprintf(self->call->text,
            "prefill      %10.1f tokens/s  (%" PRId64 " tokens, with %" PRId64 " behind)\n"
            "decode       %10.1f tokens/s  (%" PRId64 " tokens, with %" PRId64 " behind)\n",
            prefill, self->prompt_tokens, self->depth, decode, self->tokens,
            self->depth + self->prompt_tokens);
    cli_json *json = self->call->json;
    cli_json_integer(json, "depth", self->depth);
    cli_json_integer(json, "prompt_tokens", self->prompt_tokens);
    cli_json_integer(json, "tokens", self->tokens);
    cli_json_integer(json, "runs", (int64_t)runs);
    cli_json_number(json, "prefill_tokens_per_second", prefill);
    cli_json_number(json, "decode_tokens_per_second", decode);
    return true;
}

static bool are_alike(const kiln_kernel_record *a, const kiln_kernel_record *b) {
    return strcmp(a->name, b->name) == 0 && memcmp(a->grid, b->grid, sizeof a->grid) == 0 &&
           a->flops == b->flops && a->bytes == b->bytes;
}

/* One line for each kernel among the launches from `first` to `end`, in the order of first use. */
static void report_launches(const bench *self, const char *name, const kiln_profile *profile,
                            size_t first, size_t end) {
    cli_call *call = self->call;
    fprintf(call->text, "\n%s: %zu launches\n%-36s %9s %8s %12s %12s %9s %9s\n", name, end - first,
            "kernel", "instances", "launches", "each (us)", "all (us)", "GFLOPS", "GB/s");
    cli_json_open(call->json, name, '[');
    for (size_t i = first; i < end; i++) {
        const kiln_kernel_record *own = kiln_profile_at(profile, i);
        size_t earliest = first, count = 0;
        while (!are_alike(kiln_profile_at(profile, earliest), own)) earliest++;
        if (earliest < i) continue;
        double total = 0;
        for (size_t k = i; k < end; k++)
            if (are_alike(kiln_profile_at(profile, k), own))
                total += kiln_profile_at(profile, k)->seconds, count++;
        double each = total / (double)count;
        fprintf(call->text, "%-36s %9" PRId64 " %8zu %12.2f %12.1f %9.1f %9.1f\n", own->name,
                own->grid[0] * own->grid[1] * own->grid[2], count, each * 1e6, total * 1e6,
                (double)own->flops / each / 1e9, (double)own->bytes / each / 1e9);
        cli_json_open(call->json, NULL, '{');
        cli_json_text(call->json, "name", own->name);
        cli_json_integer(call->json, "launches", (int64_t)count);
        cli_json_number(call->json, "seconds", each);
        cli_json_number(call->json, "gflops", (double)own->flops / each / 1e9);
        cli_json_number(call->json, "gbps", (double)own->bytes / each / 1e9);
        cli_json_close(call->json, '}');
    }
    cli_json_close(call->json, ']');
}

/* A second generation of the same prompt and one more token launches a step more. */
static bool report_kernels(const bench *self) {
    kiln_generation_report report;
    int64_t count = self->depth + self->prompt_tokens;
    kiln_profile *profile = kiln_profile_begin();
    bool is_done = profile && generate(self, count, 1, &report);
    size_t prompt = kiln_profile_count(profile);
    is_done = is_done && generate(self, count, 2, &report);
    kiln_profile_end(profile);
    if (is_done) report_launches(self, "prefill_kernels", profile, 0, prompt);
    if (is_done)
        report_launches(self, "decode_kernels", profile, 2 * prompt, kiln_profile_count(profile));
    kiln_profile_free(profile);
    return is_done;
}

static void report_model(const bench *self, double load_seconds, double first_token_seconds) {
    const kiln_llm_info *info = kiln_llm_describe(self->llm);
    cli_call *call = self->call;
    uint64_t compiles = kiln_counter_value(KILN_COUNTER_COMPILES);
    fprintf(call->text,
            "%s: %s\n%s of %" PRId64 " layers: %.3g billion weights in %.3g GB\n\n"
            "first token  %10.2f s         (%.2f s to load; %" PRIu64 " kernels compiled)\n",
            kiln_device_name(call->device), kiln_device_description(call->device),
            info->architecture, info->layers, (double)info->parameters / 1e9,
            (double)info->weight_bytes / 1e9, first_token_seconds, load_seconds, compiles);
    fflush(call->text);
    cli_json_text(call->json, "architecture", info->architecture);
    cli_json_integer(call->json, "parameters", info->parameters);
    cli_json_integer(call->json, "weight_bytes", (int64_t)info->weight_bytes);
    cli_json_integer(call->json, "cache_bytes", (int64_t)info->cache_bytes);
    cli_json_number(call->json, "load_seconds", load_seconds);
    cli_json_number(call->json, "first_token_seconds", first_token_seconds);
    cli_json_integer(call->json, "compiles", (int64_t)compiles);
}

static bool measure(bench *self, double started, double seconds) {
    double loaded = kiln_seconds();
    int64_t count = self->depth + self->prompt_tokens;
    const kiln_llm_info *info = kiln_llm_describe(self->llm);
    if (!(self->ids = cli_allocate((size_t)count, sizeof *self->ids))) return false;
    for (int64_t i = 0; i < count; i++) self->ids[i] = (int32_t)(i * 7919 % info->vocabulary);
    kiln_generation_report report;
    if (!generate(self, 1, 1, &report)) return false;
    report_model(self, loaded - started, kiln_seconds() - started);
    return generate(self, self->depth + 1, 2, &report) && report_speed(self, seconds) &&
           (!cli_value(self->call, "kernels") || report_kernels(self));
}

/* Without --context, the model's own is kept if it is long enough, as its kernels may be cached. */
static kiln_llm *load(const cli_call *call, kiln_llm_options options, int64_t needed) {
    if (!options.context && needed > USUAL_CONTEXT) options.context = needed;
    kiln_llm *llm = kiln_llm_load(call->device, call->operands[0], &options);
    if (!llm || options.context || kiln_llm_describe(llm)->context >= needed) return llm;
    kiln_llm_free(llm);
    options.context = needed;
    return kiln_llm_load(call->device, call->operands[0], &options);
}

cli_outcome cli_bench_llm(cli_call *call) {
    bench self = {call, .sampling = {.max_tokens = 128, .ignores_end = true}, .prompt_tokens = 512};
    kiln_llm_options options = {0};
    double seconds = 1;
    if (!cli_get_llm_options(call, &options, &self.sampling) ||
        !cli_get_integer(call, "prompt-tokens", 1, &self.prompt_tokens) ||
        !cli_get_integer(call, "depth", 0, &self.depth) ||
        !cli_get_number(call, "seconds", &seconds))
        return CLI_MISUSED;
    if (call->operand_count > 1) return cli_misuse("a language model is timed by itself");
    self.tokens = self.sampling.max_tokens;
    double needed = (double)self.depth + (double)self.prompt_tokens + (double)self.tokens + 1;
    if (needed > (double)(options.context ? options.context : INT32_MAX))
        return cli_misuse("--depth, --prompt-tokens and --tokens need a context of %.0f", needed);
    double started = kiln_seconds();
    self.llm = load(call, options, (int64_t)needed);
    bool is_done = self.llm && measure(&self, started, seconds);
    free(self.ids);
    kiln_llm_free(self.llm);
    return is_done ? CLI_DONE : CLI_FAILED;
}
