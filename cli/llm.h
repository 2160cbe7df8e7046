/* What the commands share for language models. */
#ifndef KILN_CLI_LLM_H
#define KILN_CLI_LLM_H

#include "command.h"

/* clang-format off */
#define CLI_OPTIONS_OF_LLM \
    {"context", 0, "N", "the most tokens in all (default: the model's, up to 16384)"}, \
    {"quantize", 0, "FORMAT", "round a model of floats as it loads: q8_0, q4_0 or q4_k"}, \
    {"temperature", 0, "X", "0 (default) takes the likeliest token; 1 draws as predicted"}, \
    {"top-k", 0, "N", "draw among this many of the likeliest tokens"}, \
    {"top-p", 0, "X", "and then among the fewest that have this probability together"}, \
    {"seed", 0, "N", "of the draws (default 0)"}
/* clang-format on */

/* A GGUF file, or a folder. */
bool cli_is_llm(const char *path);
/* Reads those options, and --tokens. What was not given stays as it is. */
bool cli_get_llm_options(const cli_call *call, kiln_llm_options *options, kiln_sampling *sampling);
/* `kiln bench`, of the model that the one operand names. */
cli_outcome cli_bench_llm(cli_call *call);

#endif
