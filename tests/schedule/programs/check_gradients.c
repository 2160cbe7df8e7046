/* The gradient of a weighted sum of a program's values, by its float inputs.
 *
 * The interpreter's, in float64, is held to finite differences of the plain loops, along a random
 * direction. Another device's, in float32, is then held to that one, element by element. */
#include "schedule/programs/program.h"

#include <stdio.h>
#include <string.h>

static const double STEP_SIZE = 1e-6;

typedef struct run {
    program program; /* with one float type */
    kiln_device *device;
    ref_array *inputs[MOST_STEPS], *directions[MOST_STEPS], *weights[MOST_STEPS];
    kiln_tensor *weights_there[MOST_STEPS];
    int input_count;
} run;

static char message[512];
int program_gradients_checked;

static void use_type(program *p, kiln_dtype dtype) {
    for (step *s = p->steps; s < p->steps + p->count; s++) {
        if (s->kind == STEP_REALIZE) *s = (step){.kind = STEP_NOTHING};
        if (s->dtype != KILN_AUTO && kiln_dtype_is_float(s->dtype)) s->dtype = dtype;
    }
}

static bool is_variable(const step *s) {
    return s->kind == STEP_DATA && kiln_dtype_is_float(s->dtype);
}

/* Every device gets the same numbers. */
static ref_array *fine_values(kiln_shape shape, uint64_t seed) {
    return ref_astype(ref_random(KILN_F32, shape, REF_FINE, seed), KILN_F64);
}

/* Takes the values as exact. False if one is not finite, or is rounded to a narrower type. */
static bool settle(ref_array *x) {
    bool is_fit = !x || !kiln_dtype_is_float(x->dtype) || x->dtype == KILN_F64;
    for (int64_t i = 0; x && is_fit && i < x->size; i++) {
        is_fit = isfinite(x->elements[i].value) && isfinite(x->elements[i].slack);
        x->elements[i] = (ref_element){.value = x->elements[i].value};
    }
    return is_fit;
}

static ref_array *moved(const run *self, int position, double distance) {
    ref_array *x = self->inputs[position];
    if (!self->directions[position]) return x;
    ref_array *result = ref_zeros(KILN_F64, x->shape);
    for (int64_t i = 0; i < x->size; i++)
        result->elements[i].value =
            (double)(x->elements[i].value +
                     distance * self->directions[position]->elements[i].value);
    return result;
}

/* NaN if the reference does not define it. Adds the sizes of its terms to `magnitude`. */
static ref_number sum_at(run *self, double distance, ref_number *magnitude) {
    const program *p = &self->program;
    ref_array *values[MOST_STEPS] = {0};
    for (int i = 0; i < p->count; i++) {
        const step *s = &p->steps[i];
        if (step_is_input(s))
            values[i] = moved(self, i, distance);
        else if (!step_on_reference(s, i, values) ||
                 !settle(values[step_makes_value(s) ? i : s->operands[0]]))
            return NAN;
    }
    ref_number sum = 0;
    for (int i = 0; i < p->count; i++) {
        if (!values[i] || values[i]->dtype != KILN_F64) continue;
        if (!self->weights[i])
            self->weights[i] = fine_values(values[i]->shape, ~p->seed - (uint64_t)i);
        for (int64_t k = 0; k < values[i]->size; k++) {
            ref_number term = values[i]->elements[k].value * self->weights[i]->elements[k].value;
            sum += term, *magnitude += fabsl(term);
        }
    }
    return sum;
}

static kiln_status weighted_sum(void *context, kiln_tensor *const *variables, size_t count,
                                kiln_tensor **sum) {
    (void)count;
    const run *self = context;
    const program *p = &self->program;
    kiln_tensor *values[MOST_STEPS] = {0};
    *sum = kiln_zeros(self->device, kiln_tensor_dtype(*variables), KILN_SCALAR_SHAPE);
    for (int i = 0; *sum && i < p->count; i++) {
        if (step_is_input(&p->steps[i]))
            values[i] =
                kiln_retain(is_variable(&p->steps[i]) ? kiln_copy(*variables++)
                                                      : ref_upload(self->device, self->inputs[i]));
        else if (!step_on_device(&p->steps[i], i, values, self->device))
            *sum = NULL;
    }
    for (int i = 0; i < p->count; i++) {
        if (*sum && self->weights[i])
            *sum =
                kiln_add(*sum, kiln_sum(kiln_flatten(kiln_mul(values[i], self->weights_there[i])),
                                        KILN_AXES(0), false));
        kiln_release(values[i]);
    }
    return *sum ? KILN_OK : kiln_last_error()->status;
}

static kiln_status differentiate(void *context, kiln_tensor *const *variables, size_t count,
                                 kiln_tensor **gradients) {
    return kiln_grad(weighted_sum, context, variables, count, gradients);
}

/* Fills `gradients` by position. */
static bool find_gradients(run *self, kiln_device *device, kiln_dtype dtype,
                           ref_array **gradients) {
    program *p = &self->program;
    use_type(p, dtype);
    self->device = device;
    kiln_tensor *variables[MOST_STEPS], *results[MOST_STEPS];
    size_t count = 0;
    for (int i = 0; i < p->count; i++) {
        if (is_variable(&p->steps[i]))
            variables[count++] = ref_upload(device, ref_astype(self->inputs[i], dtype));
        if (self->weights[i])
            self->weights_there[i] = ref_upload(device, ref_astype(self->weights[i], dtype));
    }
    kiln_jit *jit = p->replays ? kiln_jit_create(differentiate, self, count) : NULL;
    bool is_done = (jit ? kiln_jit_call(jit, variables, count, results)
                        : differentiate(self, variables, count, results)) == KILN_OK;
    kiln_jit_free(jit);
    for (int i = p->count; is_done && i-- > 0;)
        if (is_variable(&p->steps[i]))
            is_done = (gradients[i] = ref_download(results[--count])) != NULL;
    return is_done;
}

/* Where one of these meets a constant at the end of its domain, a slope is infinite, and zero times
 * that is NaN, in PyTorch too. */
static bool has_steep_function(const program *p) {
    static const char *const steep[] = {"sqrt", "pow", "hypot", "asin", "acos", "acosh"};
    for (const step *s = p->steps; s < p->steps + p->count; s++)
        for (size_t i = 0; i < KILN_LENGTH(steep); i++)
            if (strcmp(s->name, steep[i]) == 0) return true;
    return false;
}

static ref_number largest_gap(const ref_array *x, const ref_array *y) {
    ref_number largest = 0;
    for (int64_t i = 0; i < x->size; i++) {
        ref_number gap = fabsl(x->elements[i].value - (y ? y->elements[i].value : 0));
        largest = isnan(gap) ? INFINITY : fmaxl(largest, gap);
    }
    return largest;
}

/* The interpreter's own error in float32 tells how well the program is conditioned. */
static const char *check_in_float32(run *self, kiln_device *device, ref_array **exact) {
    ref_array *rounded[MOST_STEPS] = {0}, *found[MOST_STEPS] = {0};
    if (!find_gradients(self, kiln_device_get("interp"), KILN_F32, rounded) ||
        !find_gradients(self, device, KILN_F32, found))
        return kiln_last_error()->message;
    for (int i = 0; i < self->program.count; i++) {
        if (!exact[i]) continue;
        ref_number allowed = 30 * largest_gap(rounded[i], exact[i]) +
                             1e-4 * (1 + largest_gap(exact[i], NULL)),
                   gap = largest_gap(found[i], exact[i]);
        if (gap <= allowed) continue;
        (void)snprintf(message, sizeof message,
                       "the gradient by t%d is off by %Lg, not at most %Lg", i, gap, allowed);
        return message;
    }
    return NULL;
}

/* At a kink the two sides' slopes differ, and any between them will do. */
static const char *check(run *self, kiln_device *device) {
    ref_number magnitude = 0, here = sum_at(self, 0, &magnitude);
    if (isnan(here)) return NULL;
    ref_number right = (sum_at(self, STEP_SIZE, &magnitude) - here) / STEP_SIZE,
               left = (here - sum_at(self, -STEP_SIZE, &magnitude)) / STEP_SIZE, slope = 0,
               scale = 1;
    if (isnan(right - left)) return NULL;
    ref_array *gradients[MOST_STEPS] = {0};
    if (!find_gradients(self, kiln_device_get("interp"), KILN_F64, gradients))
        return kiln_last_error()->message;
    for (int i = 0; i < self->program.count; i++)
        for (int64_t k = 0; gradients[i] && k < gradients[i]->size; k++) {
            ref_number term =
                gradients[i]->elements[k].value * self->directions[i]->elements[k].value;
            slope += term, scale += fabsl(term);
        }
    if (!isfinite(slope) && has_steep_function(&self->program)) return NULL;
    program_gradients_checked++;
    if (fabsl(slope - (left + right) / 2) <= fabsl(right - left) + 1e-7 * scale + 1e-8 * magnitude)
        return device == kiln_device_get("interp") ? NULL
                                                   : check_in_float32(self, device, gradients);
    (void)snprintf(message, sizeof message, "with a slope of %.12Lg, not from %.12Lg to %.12Lg",
                   slope, left, right);
    return message;
}

const char *program_check_gradients(const program *p, kiln_device *device) {
    static run self;
    self = (run){.program = *p};
    use_type(&self.program, KILN_F64);
    for (int i = 0; i < p->count; i++) {
        const step *s = &p->steps[i];
        uint64_t seed = 2 * (p->seed * MOST_STEPS + (uint64_t)i);
        if (step_is_input(s))
            self.inputs[i] = is_variable(s) ? fine_values(s->a, seed) : program_input(p, i, 0);
        if (is_variable(s)) self.directions[i] = fine_values(s->a, seed + 1);
        self.input_count += is_variable(s);
    }
    kiln_scope scope = kiln_scope_open();
    const char *failure = self.input_count ? check(&self, device) : NULL;
    kiln_scope_close(scope);
    ref_free_all();
    return failure;
}
