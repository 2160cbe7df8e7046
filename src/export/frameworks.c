/* A tile kernel as an op of TensorFlow or PyTorch. One file holds its CPU and CUDA forms, and is
 * compiled once for each. */
#include "export/kernel.h"

#include "base/error.h"

#include <inttypes.h>
#include <string.h>

extern const char kiln_prelude_op_cpu_in[], kiln_prelude_op_cuda_in[], kiln_prelude_tensorflow_in[],
    kiln_prelude_torch_in[], kiln_prelude_makefile_in[];

static kiln_status check_outputs(const kiln_kernel_export *self) {
    const kiln_lang_summary *summary = &self->kernel->summary;
    const int *outputs = self->options->outputs;
    if (!outputs || !self->options->output_count)
        return kiln_fail(KILN_E_ARGUMENT, "%.100s: an op needs an output", summary->name);
    for (size_t i = 0; i < self->options->output_count; i++) {
        if (outputs[i] < 0 || (size_t)outputs[i] >= summary->parameter_count)
            return kiln_fail(KILN_E_ARGUMENT, "%.100s: output %d is not among its %zu parameters",
                             summary->name, outputs[i], summary->parameter_count);
        if (!summary->parameters[outputs[i]].is_pointer)
            return kiln_fail(KILN_E_ARGUMENT, "%.100s: output %d is %.100s, which is not a pointer",
                             summary->name, outputs[i], summary->parameters[outputs[i]].name);
        for (size_t k = 0; k < i; k++)
            if (outputs[k] == outputs[i])
                return kiln_fail(KILN_E_ARGUMENT, "%.100s: output %d is repeated", summary->name,
                                 outputs[i]);
    }
    return KILN_OK;
}

static uint32_t fnv1a(uint32_t hash, const char *text) {
    do hash = (hash ^ (unsigned char)*text) * 16777619u;
    while (*text++);
    return hash;
}

/* Saved models refer to the op by this name, so its derivation must never change. Its number is an
 *
 * FNV-1a hash. */
static const char *tensorflow_name(kiln_kernel_export *self) {
    const kiln_lang_text *text = &self->kernel->text;
    kiln_printer *out = &self->out;
    if (self->options->name) return kiln_format(out, "%c%s", *self->name & ~0x20, self->name + 1);
    uint32_t hash = fnv1a(fnv1a(2166136261u, text->source), self->options->grid);
    for (size_t i = 0; i < text->define_count; i++)
        hash = fnv1a(fnv1a(hash, text->defines[i].name), text->defines[i].value);
    for (size_t i = 0; i < self->options->output_count; i++)
        hash = fnv1a(hash, kiln_format(out, "%d", self->options->outputs[i]));
    return kiln_format(out, "Kiln_%s_%08" PRIx32, self->name, hash);
}

static const char *tensorflow_type(kiln_dtype dtype) {
    return dtype == KILN_F16   ? "half"
           : dtype == KILN_F32 ? "float"
           : dtype == KILN_F64 ? "double"
                               : kiln_dtype_name(dtype);
}

static const char *tensorflow_glue(kiln_kernel_export *self) {
    const kiln_lang_summary *summary = &self->kernel->summary;
    const kiln_export_options *options = self->options;
    kiln_printer *out = &self->out;
    const char *op = tensorflow_name(self), *parameters = "", *outputs = "";
    for (size_t i = 0; i < summary->parameter_count; i++) {
        const kiln_kernel_parameter *own = &summary->parameters[i];
        int output = (int)options->output_count - 1;
        while (output >= 0 && (size_t)options->outputs[output] != i) output--;
        parameters = kiln_format(
            out, "%s  {\"arg%zu\", \"arg%zu: %s\", \"%s: %s takes one number\", %zu, %d, %d},\n",
            parameters, i, i, tensorflow_type(own->dtype), op,
            kiln_export_identifier(own->name).chars,
            own->is_pointer ? 0 : kiln_dtype_size(own->dtype), own->is_written, output);
    }
    for (size_t i = 0; i < options->output_count; i++)
        outputs = kiln_format(out, "%s  {\"result%zu: %s\", %d},\n", outputs, i,
                              tensorflow_type(summary->parameters[options->outputs[i]].dtype),
                              options->outputs[i]);
    return kiln_format_pattern(out, kiln_prelude_tensorflow_in,
                               (const char *[]){self->name, op, parameters, outputs});
}

static const char *torch_module(kiln_kernel_export *self) {
    const kiln_lang_summary *summary = &self->kernel->summary;
    kiln_printer *out = &self->out;
    const char *parameters = "", *outputs = "";
    for (size_t i = 0; i < summary->parameter_count; i++) {
        const kiln_kernel_parameter *own = &summary->parameters[i];
        parameters =
            kiln_format(out, "%s    (\"%s\", torch.%s, %s, %s),\n", parameters,
                        kiln_export_identifier(own->name).chars, kiln_dtype_name(own->dtype),
                        own->is_pointer ? "True" : "False", own->is_written ? "True" : "False");
    }
    for (size_t i = 0; i < self->options->output_count; i++)
        outputs = kiln_format(out, "%s%s%d", outputs, i ? ", " : "", self->options->outputs[i]);
    return kiln_format_pattern(out, kiln_prelude_torch_in,
                               (const char *[]){self->name, self->name, parameters, outputs});
}

static kiln_status print_for(kiln_kernel_export *self, const kiln_device *device, bool is_cuda,
                             const char *code) {
    if (!device) return kiln_earlier_failure();
    kiln_unit unit = {device->target};
    if (kiln_unit_is_cuda(&unit) != is_cuda)
        return kiln_fail(
            KILN_E_ARGUMENT,
            "export: an op has a CPU target and a CUDA target, and %s is in the wrong place",
            device->name);
    kiln_status status = kiln_export_print_kernel(self, &unit, code);
    kiln_unit_free(&unit);
    return status;
}

static kiln_status write_text(kiln_kernel_export *self, const char *name, const char *suffix,
                              const char *contents) {
    return kiln_export_write_file(
        self->folder, name, suffix,
        &(kiln_text){(char *)contents, strlen(contents), .failed = self->out.text.failed});
}

kiln_status kiln_export_op(kiln_kernel_export *self, kiln_export_format format) {
    static const char find_tensorflow[] = "$(shell $(PYTHON) -c 'import shlex, tensorflow as tf; "
                                          "print(shlex.join(tf.sysconfig.get_link_flags()))')";
    const kiln_export_options *options = self->options;
    kiln_printer *out = &self->out;
    KILN_TRY(check_outputs(self));
    const kiln_device *gpu = options->cuda_target ? NULL : kiln_device_get("cuda");
    if (!gpu && !(gpu = kiln_export_target(options->cuda_target ? options->cuda_target : "sm_80")))
        return kiln_earlier_failure();
    const char *architecture = kiln_export_architecture(&gpu->target, out);
    bool is_torch = format == KILN_EXPORT_TORCH;
    const char *on_cpu =
        kiln_format(out, "%s\n%s", kiln_format_pattern(out, kiln_prelude_op_cpu_in, &self->name),
                    is_torch ? "" : tensorflow_glue(self));

    kiln_print_line(out, "#include <stddef.h>\n#include <stdint.h>\n\n#ifndef __CUDACC__");
    KILN_TRY(print_for(self, kiln_export_target(options->target ? options->target : "cpu"), false,
                       on_cpu));
    kiln_print_line(out, "#else /* for sm_%s */", architecture);
    KILN_TRY(
        print_for(self, gpu, true, kiln_format_pattern(out, kiln_prelude_op_cuda_in, &self->name)));
    kiln_print_line(out, "#endif");
    if (!self->folder) return KILN_OK;

    KILN_TRY(kiln_export_write_file(self->folder, self->name, ".c", &out->text));
    if (is_torch) KILN_TRY(write_text(self, self->name, ".py", torch_module(self)));
    return write_text(self, "Makefile", "",
                      kiln_format_pattern(out, kiln_prelude_makefile_in,
                                          (const char *[]){self->name, architecture,
                                                           is_torch ? "" : find_tensorflow}));
}
