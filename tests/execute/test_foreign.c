/* Replaying a capture in memory that the caller owns. */
#include "support/check.h"

enum { COUNT = 64 };

/* Memory that outlives the call, seen through a tensor that shares it. */
typedef struct memory {
    kiln_tensor *tensor;
    uint64_t address;
} memory;

static memory filled(kiln_device *device, int64_t count, double value) {
    kiln_tensor *x = kiln_full(device, KILN_F32, KILN_SHAPE(count), value);
    struct DLManagedTensorVersioned *lent = kiln_to_dlpack(x, KILN_SHARE_WRITABLE);
    memory made = {x, (uintptr_t)kiln_dlpack_data(lent)};
    kiln_dlpack_free(lent);
    return made;
}

static float last_of(memory from) {
    float values[COUNT] = {0};
    KILN_CHECK_OK(kiln_read(from.tensor, values, sizeof values));
    return values[COUNT - 1];
}

static bool shares_memory(kiln_device *device) {
    return kiln_device_to_dlpack(device, &(int32_t){0}, &(int32_t){0}) == KILN_OK;
}

KILN_DEVICE_TEST(a_foreign_call_swaps_inputs_repeats_outputs_and_follows_a_weight, device) {
    if (!shares_memory(device)) {
        KILN_CHECK(!kiln_borrow_constant(device, KILN_F32, KILN_SHAPE(1), KILN_FOREIGN_ALIGNMENT));
        return;
    }
    memory a = filled(device, COUNT, 1), b = filled(device, COUNT, 2), y = filled(device, COUNT, 0),
           again = filled(device, COUNT, 0), first = filled(device, COUNT, 3),
           second = filled(device, COUNT, 5);
    kiln_tensor *weight = kiln_borrow_constant(device, KILN_F32, KILN_SHAPE(COUNT), first.address);
    kiln_tensor *x[] = {a.tensor, b.tensor};
    kiln_capture *capture = kiln_capture_begin(x, 2, x);
    kiln_tensor *old = kiln_copy(x[0]),
                *sum = kiln_add(kiln_mul(old, kiln_sum(weight, KILN_ALL_AXES, false)),
                                kiln_cumsum(x[1], 0));
    KILN_CHECK_OK(kiln_assign(x[0], x[1]));
    KILN_CHECK_OK(kiln_assign(x[1], old));
    KILN_CHECK_OK(kiln_capture_end(capture, (kiln_tensor *[]){sum, sum}, 2));

    size_t bytes = 0;
    KILN_CHECK_OK(kiln_capture_workspace(capture, &bytes));
    kiln_foreign_call call = {(uint64_t[]){a.address, b.address},
                              (uint64_t[]){y.address, again.address}, 2, 2,
                              filled(device, (int64_t)(bytes / sizeof(float)) + 1, 0).address};
    KILN_CHECK_OK(kiln_synchronize(device));
    KILN_CHECK_OK(kiln_capture_replay_foreign(capture, &call));
    KILN_CHECK_NEAR(last_of(y), (1 * 3 + 2) * COUNT, 0);
    KILN_CHECK_NEAR(last_of(a), 2, 0);
    KILN_CHECK_NEAR(last_of(b), 1, 0);
    KILN_CHECK_OK(kiln_assign(
        weight, kiln_borrow_constant(device, KILN_F32, KILN_SHAPE(COUNT), second.address)));
    KILN_CHECK_OK(kiln_capture_replay_foreign(capture, &call));
    KILN_CHECK_NEAR(last_of(again), (2 * 5 + 1) * COUNT, 0);

    call.outputs = (uint64_t[]){y.address + 4, again.address};
    KILN_CHECK_EQ(kiln_capture_replay_foreign(capture, &call), KILN_E_ARGUMENT);
    KILN_CHECK_TEXT(kiln_last_error()->message,
                    "foreign memory is NULL, or not aligned to 16 bytes");
    call.input_count = 1;
    KILN_CHECK_EQ(kiln_capture_replay_foreign(capture, &call), KILN_E_ARGUMENT);
    kiln_capture_free(capture);
}
