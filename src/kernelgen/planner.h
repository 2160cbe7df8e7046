/* What the files that make a plan share. */
#ifndef KILN_KERNELGEN_PLANNER_H
#define KILN_KERNELGEN_PLANNER_H

#include "kernelgen/plan.h"

enum { KILN_FEWEST_WINDOWS = 4096 };

const kiln_indices *kiln_indices_of(const kiln_plan *plan);
int64_t kiln_variable_size(const kiln_indices *indices, int variable);
bool kiln_variable_continues(const kiln_indices *indices, kiln_index index, int faster, int slower);
bool kiln_continues_everywhere(const kiln_plan *plan, int faster, int slower);
/* The one with the shortest stride in the index. Those that have none come last. */
int kiln_fastest_variable(const kiln_plan *plan, kiln_variable_set variables, kiln_index index);
/* Moves variables from `*rest` to the group, in the order of their strides in `order`: enough to
 * reach the size `least`, and then any that cost no further division. */
void kiln_fill_group(kiln_plan *plan, kiln_role role, kiln_variable_set *rest, kiln_index order,
                     int64_t least);
void kiln_take_variables(kiln_plan *plan, kiln_role role, kiln_variable_set all, kiln_index order);
/* The load among `terms` that reads the most and varies with any of `variables`, or term 0. */
const kiln_term *kiln_largest_load(const kiln_expression *expression, const uint8_t *terms,
                                   kiln_variable_set variables);
/* The variable of the set along which the index moves by one, if there is one. */
int kiln_unit_variable(const kiln_plan *plan, kiln_variable_set variables, kiln_index index);
/* Unless `slides` is NULL, also finds the windows that slide over it, or reviews those given. */
kiln_status kiln_find_main_load(const kiln_expression *expression, kiln_term_id term,
                                const kiln_term **load, kiln_slides *slides);
int64_t kiln_contiguous_run(const kiln_plan *plan, const kiln_group *group, kiln_index index);
kiln_status kiln_describe_factor(kiln_plan *plan, int side);
kiln_status kiln_plan_contraction(kiln_plan *plan, const kiln_variable_set own[2]);
void kiln_list_block_products(kiln_plan *plan);
void kiln_plan_blocks(kiln_plan *plan);
/* The windows of a pooling, or of a convolution in small groups. Threads lie along the fastest
 * axis, so a strip runs along another. */
bool kiln_plan_strips(kiln_plan *plan, const kiln_term *load);
/* The gradient of a depthwise filter: the strip is a row of its taps, and K a run of pixels. If
 * memory is contiguous along other pixels, a first stage keeps those, as its columns. */
bool kiln_plan_filter_strips(kiln_plan *plan, const kiln_term *load);
/* Too few outputs share an input to fill a matrix unit's tile. */
bool kiln_has_small_groups(const kiln_plan *plan, const kiln_variable_set own[2]);
/* On a CPU, strips also suit a convolution with too few outputs in a group to repay packing its
 * windows for a `dot`. */
bool kiln_plan_cpu_strips(kiln_plan *plan);

#endif
