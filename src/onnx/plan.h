/* How a model is cut into stretches, each of which is captured by itself or run step by step.
 *
 * A stretch ends where the host needs a value that it computes: a length, a condition, or the data
 * of a NonZero. Where sizes may vary, it also ends between layers that repeat. Those share their
 * captures, so a new length traces and schedules only one of them. */
#ifndef KILN_ONNX_PLAN_H
#define KILN_ONNX_PLAN_H

#include "base/hash.h"
#include "onnx/model.h"

typedef enum onnx_mode {
    ONNX_CAPTURED,
    ONNX_ON_HOST, /* a selection and the light work after it, whose shapes differ at every call */
    ONNX_ALONE    /* one step that loops, branches or handles a sequence */
} onnx_mode;

/* The captures of the stretches that differ only in their weights. */
typedef struct onnx_form {
    kiln_capture_cache *captures;
    pthread_mutex_t lock;
    const kiln_cached_capture *latest; /* which the next follows */
    size_t instance_count;
    struct onnx_form *next;
} onnx_form;

typedef struct onnx_values {
    int *at;
    size_t count;
} onnx_values;

/* A step that iterates has a form for what comes before its loops, and one for each loop's body. */
enum { ONNX_MOST_PARTS = 3 };

typedef struct onnx_stretch {
    onnx_mode mode;
    const onnx_step **steps;
    size_t step_count;
    onnx_values inputs, outputs, constants;
    onnx_values dying; /* the inputs that no later stretch needs */
    onnx_form *forms[ONNX_MOST_PARTS];
    size_t instance; /* among those of its form */
    /* If it shares its form, one for each constant in which the stretches may differ. */
    kiln_tensor **weights;
    int *weight_values;
    size_t weight_count;
} onnx_stretch;

typedef struct onnx_stretches {
    onnx_stretch *at;
    size_t count;
} onnx_stretches;

/* For the calls that give one set of optional inputs. */
typedef struct onnx_plan {
    bool *is_given; /* for each of the model's inputs */
    onnx_facts *facts;
    onnx_stretches *graphs; /* by their numbers */
    size_t graph_count;
    onnx_form *forms;
    kiln_arena arena;
    struct onnx_plan *next;
} onnx_plan;

/* plan.c */
onnx_plan *kiln_onnx_plan(const kiln_model *model, const bool *is_given);
void kiln_onnx_free_plan(onnx_plan *plan);

/* repeats.c: sets `starts[i]` for each of the steps at which a repeated layer begins or ends.
 * `signatures` has one for each value, and `scratch` room for as many numbers. */
kiln_status kiln_onnx_find_layers(const kiln_model *model, const onnx_facts *facts,
                                  const uint64_t *signatures, const onnx_step *const *steps,
                                  size_t count, size_t *scratch, bool *starts);

/* forms.c */

/* For each value, a number that is the same for its counterparts in other layers. To be freed. */
uint64_t *kiln_onnx_signatures(const kiln_model *model, const onnx_facts *facts);
/* Gives every stretch its forms. */
kiln_status kiln_onnx_share_forms(const kiln_model *model, onnx_plan *plan);
void kiln_onnx_free_forms(onnx_plan *plan);

#endif
