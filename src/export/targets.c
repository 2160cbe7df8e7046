/* The devices that an exported function is scheduled for. */
#include "export/function.h"

#include "base/error.h"
#include "base/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const kiln_isa best_first[KILN_MOST_SECTIONS] = {KILN_ISA_AVX512, KILN_ISA_AVX2,
                                                        KILN_ISA_NEON, KILN_ISA_GENERIC};

static bool are_alike(const kiln_target *a, const kiln_target *b) {
    return a->language == b->language && a->isa == b->isa && a->processors == b->processors &&
           a->l1_bytes == b->l1_bytes && a->l2_bytes == b->l2_bytes &&
           a->has_dot_products == b->has_dot_products &&
           a->has_bf16_products == b->has_bf16_products && a->has_amx == b->has_amx;
}

/* Like every device it lasts as long as the process, since tables have its address in their keys.
 */
static kiln_device *offline_cpu(const kiln_device *like, const kiln_target *target) {
    static kiln_device *_Atomic first;
    for (kiln_device *device = first; device; device = device->next)
        if (are_alike(&device->target, target)) return device;
    kiln_device *made = kiln_allocate(1, sizeof *made);
    if (!made) return NULL;
    made->is_offline = true;
    made->target = *target;
    made->limits = like->limits;
    made->name = kiln_isa_name(target->isa);
    kiln_device_link(&first, made);
    return made;
}

/* Stored winners belong to real devices, so `home` is used where it matches exactly. */
static kiln_status start_cpu(kiln_section *section, const kiln_device *like, int threads,
                             kiln_device *home) {
    kiln_isa isa = like->target.isa;
    int most = isa == KILN_ISA_AVX512 ? KILN_WITH_BF16
               : isa == KILN_ISA_AVX2 ? KILN_WITH_VNNI
                                      : KILN_NO_EXTENSIONS;
    section->unit = (kiln_unit){like->target, .has_threads = true};
    section->unit.target.processors = threads ? threads : kiln_thread_count();
    for (int i = 0; i <= most; i++) {
        kiln_target target = kiln_with_extensions(section->unit.target, (kiln_extensions)i);
        section->devices[i] =
            home && are_alike(&home->target, &target) ? home : offline_cpu(like, &target);
        if (!section->devices[i]) return KILN_E_NOMEM;
    }
    return KILN_OK;
}

/* Fills `cpus`, by instruction set, or sets `gpu`. */
static kiln_status parse_targets(const char *list, kiln_device **cpus, kiln_device **gpu) {
    if (strcmp(list, "all") == 0) list = "avx512,avx2,neon,generic";
    for (const char *name = list;; name++) {
        char word[64];
        int length = (int)strcspn(name, ",");
        (void)snprintf(word, sizeof word, "%.*s", length, name);
        kiln_device *device = kiln_export_target(word);
        if (!device) return kiln_earlier_failure();
        if (kiln_target_is_gpu(&device->target) && strchr(list, ','))
            return kiln_fail(KILN_E_ARGUMENT,
                             "export: only CPUs can be in a list of targets, not %s", word);
        *(kiln_target_is_gpu(&device->target) ? gpu : &cpus[device->target.isa]) = device;
        if (!*(name += length)) return KILN_OK;
    }
}

kiln_status kiln_choose_sections(const kiln_export_options *options, kiln_device *home,
                                 kiln_section sections[KILN_MOST_SECTIONS], size_t *count) {
    if (options->threads < 0 || options->threads > KILN_MAX_THREADS)
        return kiln_fail(KILN_E_ARGUMENT, "export: threads must be from 1 to %d, not %d",
                         KILN_MAX_THREADS, options->threads);
    if (options->target || (home && home->mesh)) home = NULL;
    kiln_device *cpus[KILN_MOST_SECTIONS] = {0},
                *gpu = home && home->target.language == KILN_LANGUAGE_CUDA ? home : NULL;
    if (!gpu) KILN_TRY(parse_targets(options->target ? options->target : "cpu", cpus, &gpu));
    if (gpu) sections[(*count)++] = (kiln_section){{gpu}, {gpu->target}};
    for (size_t i = 0; i < KILN_MOST_SECTIONS; i++)
        if (cpus[best_first[i]])
            KILN_TRY(start_cpu(&sections[(*count)++], cpus[best_first[i]], options->threads, home));
    return KILN_OK;
}
