/* Tuning files. tuning-v1.txt stands for those that users have stored: never change it. */
#include "support/check.h"

#include "base/integers.h"

#include <string.h>

static const char fixture[] = "runtime/tuning-v1.txt";

static void check_saved_holds_the_fixture(void) {
    kiln_short_text saved = kiln_test_path("saved");
    KILN_CHECK_OK(kiln_tuning_save(saved.chars));
    const char *text = kiln_test_read_file(saved.chars, NULL);
    KILN_CHECK_CONTAINS(text, "device A CPU, 2 threads\n00000000000000000000000000000001 "
                              "96,256,512,1 contraction_of_65536_by_256\n");
    KILN_CHECK_CONTAINS(text, "0123456789abcdef 128,256,64,1,0,0,8,4 contraction\n");
    KILN_CHECK_CONTAINS(text, "\nfedcba9876543210fedcba9876543210 -1\n");
}

KILN_TEST(every_cut_off_file_is_refused_and_the_whole_one_opens) {
    size_t bytes, before = kiln_tuning_count();
    const char *whole = kiln_test_read_file(fixture, &bytes);
    kiln_short_text path = kiln_test_path("cut");
    for (size_t length = 0; length < bytes - 1; length++) {
        kiln_test_write_file(path.chars, whole, length);
        KILN_CHECK_EQ(kiln_tuning_load(path.chars), KILN_E_FORMAT);
        KILN_CHECK_ERROR(KILN_E_FORMAT, path.chars);
        KILN_CHECK_EQ(kiln_tuning_count(), before);
    }
    KILN_CHECK_OK(kiln_tuning_load(fixture));
    check_saved_holds_the_fixture();
}

KILN_TEST(a_file_saved_on_windows_reads_the_same) {
    static const char text[] = "\xef\xbb\xbf# mine\r\nkiln-tuning 1\r\n\r\ndevice Other \r\n"
                               "000000000000000000000000000000AB\t7,8  name\r\nend";
    kiln_short_text path = kiln_test_path("windows");
    kiln_test_write_file(path.chars, text, strlen(text));
    KILN_CHECK_OK(kiln_tuning_load(path.chars));
    KILN_CHECK_OK(kiln_tuning_save(path.chars));
    KILN_CHECK_CONTAINS(kiln_test_read_file(path.chars, NULL),
                        "device Other\n000000000000000000000000000000ab 7,8 name\n");
}

KILN_TEST(mistakes_are_named) {
    static const char *const cases[][2] = {
        {"kiln-tuning 2\nend\n", "of version 2"},
        {"{}", "not a tuning file"},
        {"kiln-tuning 1\n00000000000000000000000000000001 1\nend\n", ":2: expected a 'device'"},
        {"kiln-tuning 1\ndevice a\n00000000000000000000000000000001 4294967296\nend\n", "32 bits"},
    };
    kiln_short_text path = kiln_test_path("wrong");
    for (size_t i = 0; i < KILN_LENGTH(cases); i++) {
        kiln_test_write_file(path.chars, cases[i][0], strlen(cases[i][0]));
        KILN_CHECK_EQ(kiln_tuning_load(path.chars), KILN_E_FORMAT);
        KILN_CHECK_ERROR(KILN_E_FORMAT, cases[i][1]);
    }
}
