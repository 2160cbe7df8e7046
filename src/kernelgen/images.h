/* Convolutions on Hopper. TMA loads one tap of a window at a time, as runs of channels at a tile of
 * pixels. An operand that does not lie that way is first copied so that it does. */
#ifndef KILN_KERNELGEN_IMAGES_H
#define KILN_KERNELGEN_IMAGES_H

#include "kernelgen/plan.h"

/* Regroups a contraction's variables to that end. `loads` and `slides` are those of each factor. */
void kiln_plan_images(kiln_plan *plan, const kiln_term *const loads[2],
                      const kiln_slides slides[2]);
/* See kiln_factor. `load` is its largest. */
bool kiln_factor_is_image(const kiln_plan *plan, int side, const kiln_term *load);
/* Whether the factor moves with a variable that is neither its own nor reduced, such as a group. */
bool kiln_image_has_offset(const kiln_plan *plan, int side);

#endif
