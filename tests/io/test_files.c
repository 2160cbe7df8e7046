/* The file API from C, and the readers on damaged files, where the sanitizers can watch them. */
#include "support/check.h"

#include <errno.h>
#include <string.h>

static const int16_t values[] = {1, -2, 3, -4, 5, -6};

static kiln_tensor *sample(kiln_device *device) {
    return kiln_from_data(device, KILN_I16, KILN_SHAPE(2, 3), values, sizeof values);
}

static void check_is_sample(kiln_tensor *tensor) {
    int16_t got[6] = {0};
    KILN_CHECK_OK(kiln_read(tensor, got, sizeof got));
    KILN_CHECK_BYTES(got, values, sizeof values);
    KILN_CHECK_EQ(kiln_tensor_shape(tensor).dims[1], 3);
}

KILN_DEVICE_TEST(a_saved_tensor_loads_again, device) {
    static const char *const names[] = {"a.npy", "a.safetensors", "b.safetensors:x:y", "c:d.npy",
                                        "a.npz"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        kiln_short_text path = kiln_test_path(names[i]);
        KILN_CHECK_OK(kiln_save(path.chars, sample(device)));
        check_is_sample(kiln_load(device, path.chars));
    }
}

KILN_TEST(a_checkpoint_lists_its_entries_and_its_tensors_outlive_it) {
    kiln_device *device = kiln_test_device("interp");
    kiln_short_text path = kiln_test_path("model");
    const char *names[] = {"second", "first"};
    kiln_tensor *tensors[] = {sample(device), kiln_ones(device, KILN_F64, KILN_SHAPE(5))};
    KILN_CHECK_OK(
        kiln_checkpoint_save(path.chars, names, tensors, 2, &(kiln_metadata){"k", "v"}, 1));

    kiln_checkpoint *checkpoint = kiln_checkpoint_open(path.chars);
    size_t count;
    const kiln_checkpoint_entry *entries = kiln_checkpoint_entries(checkpoint, &count);
    KILN_CHECK_EQ(count, 2);
    KILN_CHECK_TEXT(entries[0].name, "first");
    KILN_CHECK_EQ(entries[0].dtype, KILN_F64);
    KILN_CHECK_EQ(entries[1].shape.rank, 2);
    KILN_CHECK_TEXT(kiln_checkpoint_metadata(checkpoint, &count)->value, "v");
    kiln_tensor *loaded = kiln_checkpoint_load(checkpoint, device, "second");
    kiln_checkpoint_close(checkpoint);
    check_is_sample(loaded);

    KILN_CHECK(!kiln_load(device, path.chars));
    KILN_CHECK_ERROR(KILN_E_ARGUMENT, "holds 2 tensors; name one");
}

KILN_TEST(a_failed_save_leaves_the_old_file) {
    kiln_device *device = kiln_test_device("interp");
    kiln_short_text path = kiln_test_path("model");
    kiln_test_write_file(path.chars, "old", 3);
    const char *names[] = {"same", "same"};
    kiln_tensor *tensors[] = {sample(device), sample(device)};
    KILN_CHECK_EQ(kiln_checkpoint_save(path.chars, names, tensors, 2, NULL, 0), KILN_E_ARGUMENT);
    KILN_CHECK_EQ(kiln_save(path.chars, kiln_matmul(tensors[0], tensors[1])), KILN_E_SHAPE);
    KILN_CHECK_TEXT(kiln_test_read_file(path.chars, NULL), "old");
}

KILN_TEST(a_file_is_known_by_its_content_and_saved_by_its_name) {
    kiln_tensor *tensor = sample(kiln_test_device("interp"));
    const char *name = "a";
    kiln_short_text path = kiln_test_path("a.NPY");
    KILN_CHECK_EQ(kiln_file_format_of(path.chars), KILN_FORMAT_UNKNOWN);
    KILN_CHECK_OK(kiln_save(path.chars, tensor));
    kiln_checkpoint_save(path.chars, &name, &tensor, 1, NULL, 0);
    KILN_CHECK_EQ(kiln_file_format_of(path.chars), KILN_FORMAT_NPY);
    KILN_CHECK_ERROR(KILN_E_ARGUMENT, "ends in .NPY: use .npz or .safetensors");
}

KILN_TEST(the_systems_reason_is_left_in_errno) {
    kiln_device *device = kiln_test_device("interp");
    kiln_short_text path = kiln_test_path("absent/a.npy");
    KILN_CHECK(!kiln_load(device, path.chars) && errno == ENOENT);
    KILN_CHECK(kiln_save(path.chars, sample(device)) == KILN_E_IO && errno == ENOENT);
}

static bool loads_as_tensor(const char *path) {
    return kiln_load(kiln_test_device("interp"), path) != NULL;
}

static bool opens_as_graph(const char *path) {
    kiln_graph_file *graph = kiln_graph_file_open(path);
    bool opened = graph != NULL;
    kiln_graph_file_close(graph);
    return opened;
}

/* Every proper prefix is refused. A changed byte may leave a good file, but never a crash. */
static void check_damage(const char *original, bool (*reads)(const char *)) {
    size_t size;
    const char *whole = kiln_test_read_file(original, &size);
    char *changed = kiln_test_allocate(size, 1);
    kiln_short_text path = kiln_test_path("damaged");
    KILN_CHECK(reads(original));
    for (size_t at = 0; at + 1 < size; at++) {
        kiln_test_write_file(path.chars, whole, at);
        KILN_CHECK(!reads(path.chars));
        KILN_CHECK_ERROR(KILN_E_FORMAT, path.chars);
        for (const char *byte = "9-\xff"; *byte; byte++) {
            memcpy(changed, whole, size);
            changed[at] = *byte;
            kiln_test_write_file(path.chars, changed, size);
            if (!reads(path.chars)) KILN_CHECK_CONTAINS(kiln_last_error()->message, path.chars);
        }
    }
}

KILN_TEST(damaged_tensor_files_are_refused_by_name) {
    static const char *const names[] = {"a.npy", "a.safetensors", "a.npz"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        kiln_short_text path = kiln_test_path(names[i]);
        KILN_CHECK_OK(kiln_save(path.chars, sample(kiln_test_device("interp"))));
        check_damage(path.chars, loads_as_tensor);
    }
}

KILN_TEST(damaged_graph_files_are_refused_by_name) {
    check_damage("../workloads/enet_first_conv_bs32.json", opens_as_graph);
}

KILN_TEST(gguf_metadata_is_read_by_type) {
    /* The counts, an int16, a string, an array of one string, and 32 weights in Q8_0. */
    /* clang-format off */
    static const char file[] = "GGUF\3\0\0\0" "\1\0\0\0\0\0\0\0" "\3\0\0\0\0\0\0\0"
        "\1\0\0\0\0\0\0\0n" "\3\0\0\0" "\376\377"
        "\1\0\0\0\0\0\0\0s" "\10\0\0\0" "\2\0\0\0\0\0\0\0hi"
        "\1\0\0\0\0\0\0\0w" "\11\0\0\0" "\10\0\0\0" "\1\0\0\0\0\0\0\0" "\3\0\0\0\0\0\0\0x\0y"
        "\1\0\0\0\0\0\0\0q" "\1\0\0\0" "\40\0\0\0\0\0\0\0" "\10\0\0\0";
    /* clang-format on */
    char padded[160 + 34] = {[161] = 0x40, -3};
    memcpy(padded, file, sizeof file);
    kiln_short_text path = kiln_test_path("model");
    kiln_test_write_file(path.chars, padded, sizeof padded);
    KILN_CHECK_EQ(kiln_file_format_of(path.chars), KILN_FORMAT_GGUF);
    kiln_checkpoint *checkpoint = kiln_checkpoint_open(path.chars);
    int64_t integer;
    double number;
    size_t count;
    KILN_CHECK_OK(kiln_checkpoint_integer(checkpoint, "n", &integer));
    KILN_CHECK_OK(kiln_checkpoint_number(checkpoint, "n", &number));
    KILN_CHECK(integer == -2 && number == -2);
    KILN_CHECK_TEXT(kiln_checkpoint_string(checkpoint, "s"), "hi");
    KILN_CHECK_TEXT(kiln_checkpoint_metadata(checkpoint, &count)->value, "hi");
    KILN_CHECK_EQ(count, 1);
    KILN_CHECK_EQ(kiln_checkpoint_value(checkpoint, "w")->strings[0].length, 3);
    KILN_CHECK(!kiln_checkpoint_string(checkpoint, "w"));
    KILN_CHECK_ERROR(KILN_E_FORMAT, "the key 'w' must be a string");
    KILN_CHECK(kiln_checkpoint_integer(checkpoint, "other", &integer));
    KILN_CHECK_ERROR(KILN_E_FORMAT, "the key 'other' is missing");
    KILN_CHECK_TEXT(kiln_checkpoint_type(checkpoint, 0), "q8_0");

    kiln_tensor *weights = kiln_checkpoint_load(checkpoint, kiln_test_device("interp"), "q");
    kiln_checkpoint_close(checkpoint);
    float got[32];
    KILN_CHECK_OK(kiln_read(weights, got, sizeof got));
    KILN_CHECK(got[0] == -6 && got[1] == 0);
    KILN_CHECK_TEXT(kiln_tensor_quantization(weights), "q8_0");
}
