/* The options of language models. */
#include "llm.h"

#include <sys/stat.h>

bool cli_is_llm(const char *path) {
    struct stat facts;
    return (stat(path, &facts) == 0 && S_ISDIR(facts.st_mode)) ||
           cli_format_of(path) == KILN_FORMAT_GGUF;
}

bool cli_get_llm_options(const cli_call *call, kiln_llm_options *options, kiln_sampling *sampling) {
    int64_t seed = 0;
    options->quantize = cli_value(call, "quantize");
    if (!cli_get_integer(call, "context", 1, &options->context) ||
        !cli_get_integer(call, "tokens", 1, &sampling->max_tokens) ||
        !cli_get_number(call, "temperature", &sampling->temperature) ||
        !cli_get_integer(call, "top-k", 0, &sampling->top_k) ||
        !cli_get_number(call, "top-p", &sampling->top_p) ||
        !cli_get_integer(call, "seed", 0, &seed))
        return false;
    sampling->seed = (uint64_t)seed;
    if (!cli_value(call, "top-p") || (sampling->top_p > 0 && sampling->top_p <= 1)) return true;
    kiln_fail(KILN_E_ARGUMENT, "--top-p must be above 0 and at most 1, not '%s'",
              cli_value(call, "top-p"));
    return false;
}
