/* Kiln, a tensor compiler and runtime. This header brings in the whole public API.
 *
 * Every function is safe to call from any thread. A function that returns a handle returns NULL
 * on failure and sets kiln_last_error(); given a NULL handle it fails without touching that
 * error, so a chain of calls needs one check, at its end. */
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include <kiln/core.h>
#include <kiln/creation.h>
#include <kiln/device.h>
#include <kiln/dlpack.h>
#include <kiln/elementwise.h>
#include <kiln/explain.h>
#include <kiln/export.h>
#include <kiln/fft.h>
#include <kiln/foreign.h>
#include <kiln/grad.h>
#include <kiln/graph_file.h>
#include <kiln/indexing.h>
#include <kiln/io.h>
#include <kiln/jit.h>
#include <kiln/kernel.h>
#include <kiln/linalg.h>
#include <kiln/llm.h>
#include <kiln/model.h>
#include <kiln/nn.h>
#include <kiln/optim.h>
#include <kiln/profile.h>
#include <kiln/quantization.h>
#include <kiln/reductions.h>
#include <kiln/shader.h>
#include <kiln/sharding.h>
#include <kiln/sorting.h>
#include <kiln/tensor.h>
#include <kiln/tuning.h>
#include <kiln/views.h>

#endif
