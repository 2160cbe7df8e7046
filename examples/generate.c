/* Continues a text with a language model: generate model.gguf 'The kiln was hot, and' */
#include <kiln/kiln.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: generate MODEL PROMPT\n", stderr);
        return 2;
    }
    kiln_llm *llm = kiln_llm_load(kiln_device_get(NULL), argv[1], NULL);
    size_t count;
    int32_t *prompt =
        kiln_tokenizer_encode(kiln_llm_tokenizer(llm), argv[2], strlen(argv[2]), true, &count);
    kiln_generation *generation =
        prompt ? kiln_llm_generate(llm, prompt, count, &(kiln_sampling){.max_tokens = 64}) : NULL;

    kiln_token token = {0};
    while (!token.stop && kiln_generation_next(generation, &token) == KILN_OK) {
        fputs(token.text, stdout);
        fflush(stdout);
    }
    if (token.stop)
        putchar('\n');
    else
        fprintf(stderr, "%s\n", kiln_last_error()->message);

    kiln_generation_free(generation);
    free(prompt);
    kiln_llm_free(llm);
    return !token.stop;
}
