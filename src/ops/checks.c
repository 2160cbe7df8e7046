/* Checks of what callers pass. */
#include "ops/checks.h"

#include "base/dtype.h"
#include "execute/settle.h"

#include <string.h>

static kiln_status only_scalars(const char *operation) {
    return kiln_fail(KILN_E_TYPE, "%s: needs a tensor on a device, not only scalars", operation);
}

kiln_status kiln_check_tensor(const char *operation, const kiln_tensor *x) {
    if (!x) return kiln_earlier_failure();
    return kiln_tensor_device(x) ? KILN_OK : only_scalars(operation);
}

kiln_status kiln_check_dtype(const char *operation, kiln_dtype dtype) {
    if (kiln_dtype_is_valid(dtype)) return KILN_OK;
    return kiln_fail(KILN_E_TYPE, "%s: %d is not a data type", operation, (int)dtype);
}

kiln_status kiln_check_rank(const char *operation, int rank) {
    if (rank >= 0 && rank <= KILN_MAX_RANK) return KILN_OK;
    return kiln_fail(rank < 0 ? KILN_E_ARGUMENT : KILN_E_LIMIT,
                     "%s: %d axes, but a tensor has from 0 to %d", operation, rank, KILN_MAX_RANK);
}

static kiln_status check_axis_among(const char *operation, const kiln_tensor *x, int added,
                                    int *axis) {
    KILN_TRY(kiln_check_tensor(operation, x));
    int rank = kiln_shape_of(x)->rank + added;
    if (*axis < -rank || *axis >= rank)
        return kiln_fail(KILN_E_AXIS, "%s: axis %d is out of range for shape %s", operation, *axis,
                         KILN_SHAPE_CHARS(x));
    if (*axis < 0) *axis += rank;
    return kiln_check_rank(operation, rank);
}

kiln_status kiln_check_axis(const char *operation, const kiln_tensor *x, int *axis) {
    return check_axis_among(operation, x, 0, axis);
}

kiln_status kiln_check_new_axis(const char *operation, const kiln_tensor *x, int *axis) {
    return check_axis_among(operation, x, 1, axis);
}

kiln_status kiln_check_axes(const char *operation, const kiln_tensor *x, kiln_axes *axes,
                            uint32_t *mask) {
    *mask = 0;
    KILN_TRY(kiln_check_tensor(operation, x));
    if (axes->count == -1) {
        axes->count = kiln_shape_of(x)->rank;
        for (int i = 0; i < axes->count; i++) axes->axes[i] = i;
    }
    KILN_TRY(kiln_check_rank(operation, axes->count));
    for (int i = 0; i < axes->count; i++) {
        KILN_TRY(kiln_check_axis(operation, x, &axes->axes[i]));
        if (*mask >> axes->axes[i] & 1)
            return kiln_fail(KILN_E_ARGUMENT, "%s: axis %d of shape %s is repeated", operation,
                             axes->axes[i], KILN_SHAPE_CHARS(x));
        *mask |= 1U << axes->axes[i];
    }
    return KILN_OK;
}

kiln_device *kiln_common_device(const char *operation, kiln_tensor *const *operands, size_t count) {
    if (!operands || count == 0) {
        kiln_fail(KILN_E_ARGUMENT, "%s: needs at least one tensor", operation);
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        if (!operands[i]) return NULL;
    kiln_device *found[2] = {0}; /* an ordinary device, and a mesh */
    for (size_t i = 0; i < count; i++) {
        kiln_device *own = kiln_tensor_device(operands[i]), **same = &found[own && own->mesh];
        if (own && *same && own != *same) {
            kiln_fail(KILN_E_ARGUMENT,
                      "%s: the operands are on different devices, %.300s and %.300s", operation,
                      kiln_device_name(*same), kiln_device_name(own));
            return NULL;
        }
        if (own) *same = own;
    }
    kiln_device *device = found[1] ? found[1] : found[0];
    if (!device) only_scalars(operation);
    return device;
}

bool kiln_broadcast_with(kiln_shape *shape, const kiln_shape *other) {
    int missing = other->rank - shape->rank;
    if (missing > 0) {
        memmove(shape->dims + missing, shape->dims, (size_t)shape->rank * sizeof shape->dims[0]);
        for (int i = 0; i < missing; i++) shape->dims[i] = 1;
        shape->rank = other->rank;
    }
    int64_t *dims = shape->dims + (shape->rank - other->rank);
    for (int i = 0; i < other->rank; i++) {
        if (dims[i] == 1) dims[i] = other->dims[i];
        if (other->dims[i] != 1 && other->dims[i] != dims[i]) return false;
    }
    return true;
}

kiln_status kiln_check_broadcasts_to(const char *operation, const kiln_tensor *x,
                                     const kiln_shape *shape) {
    if (!x) return kiln_earlier_failure();
    kiln_shape joint = *shape;
    if (kiln_broadcast_with(&joint, kiln_shape_of(x)) && kiln_shape_equal(&joint, shape))
        return KILN_OK;
    return kiln_fail(KILN_E_SHAPE, "%s: cannot broadcast %s to %s", operation, KILN_SHAPE_CHARS(x),
                     kiln_shape_text(shape).chars);
}

/* The scope closes first, so that only the result has a name when it is computed. */
kiln_tensor *kiln_finish(kiln_scope scope, kiln_tensor *result) {
    kiln_retain(result);
    kiln_scope_close(scope);
    if (result && kiln_settle(result) == KILN_OK)
        return kiln_give_to_scope(&result, 1) == KILN_OK ? result : NULL;
    kiln_release(result);
    return NULL;
}

kiln_tensor *kiln_finish_distinct(kiln_scope scope, kiln_tensor *result,
                                  const kiln_tensor *operand) {
    return kiln_finish(scope, result == operand ? kiln_copy(result) : result);
}

kiln_status kiln_finish_all(kiln_scope scope, kiln_tensor **results, kiln_tensor **const *places,
                            size_t count) {
    for (size_t i = 0; i < count; i++) results[i] = places[i] ? kiln_retain(results[i]) : NULL;
    kiln_scope_close(scope);
    kiln_status status = KILN_OK;
    size_t wanted = 0;
    for (size_t i = 0; i < count; i++) {
        if (!places[i]) continue;
        if (status == KILN_OK) status = kiln_settle(results[i]);
        *places[i] = results[wanted++] = results[i];
    }
    for (size_t i = 0; i < wanted && status != KILN_OK; i++) kiln_release(results[i]);
    if (status == KILN_OK) status = kiln_give_to_scope(results, wanted);
    for (size_t i = 0; i < count && status != KILN_OK; i++)
        if (places[i]) *places[i] = NULL;
    return status;
}

kiln_status kiln_require(kiln_tensor *condition, const char *message) {
    if (!condition) return kiln_earlier_failure();
    kiln_tensor *all = kiln_reduce(KILN_OP_MIN, kiln_cast(condition, KILN_I32),
                                   kiln_axis_range(0, kiln_shape_of(condition)->rank));
    kiln_status status = kiln_require_range(all, 1, INT32_MAX, message);
    return status == KILN_E_INDEX ? kiln_fail(KILN_E_ARGUMENT, "%s", message) : status;
}
