# Usage: awk -f summarize_tests.awk LOG...
# Counts the skipped tests by reason, and ends with one line of totals. A LOG is CTest's
# LastTest.log, or pytest's JUnit file (.xml). It is awk so that the C tests need no Python.
# It fails if a test did, or, with CI=true, if a skip has any reason but the two that are excused.

function skip(reason) {
    skipped++
    by_reason[reason]++
}

# A program that crashes or leaks may have no failed test, and one without cmocka is a single test.
function read_ctest(file,    line, in_cmocka, unfinished, has_passed) {
    RS = "\n"
    while ((getline line < file) > 0) {
        if (line ~ /^\[==========\] Running/) in_cmocka = 1
        if (line ~ /^\[ RUN      \]/) unfinished++
        if (line ~ /^\[       OK \]/) { unfinished--; passed++ }
        if (sub(/^SKIP [^ ]+: /, "", line)) { unfinished--; skip(line) }
        if (line == "Test Passed.") has_passed = 1
        if (line !~ /^"[^"]*" end time: /) continue
        if (has_passed) passed += !in_cmocka
        else failed += unfinished > 0 ? unfinished : 1
        in_cmocka = unfinished = has_passed = 0
    }
}

# A module that is skipped as a whole has its reason in the text, and not in the message.
function reason_of(element) {
    if (sub(/.*Skipped: /, "", element)) sub(/['"]\)$/, "", element)
    else { sub(/.* message="/, "", element); sub(/".*/, "", element) }
    gsub(/&quot;/, "\"", element); gsub(/&lt;/, "<", element); gsub(/&gt;/, ">", element)
    gsub(/&amp;/, "\\&", element)
    return element
}

function read_junit(file,    element, is_open) {
    RS = "<"
    while ((getline element < file) > 0) {
        if (element ~ /^testcase /) { passed++; is_open = 1 }
        if (!is_open || element !~ /^(skipped|failure|error)[ >]/) continue
        passed--
        is_open = 0
        if (element ~ /^skipped/) skip(reason_of(element))
        else failed++
    }
}

BEGIN {
    for (i = 1; i < ARGC; i++) {
        before = passed + failed + skipped
        if (ARGV[i] ~ /\.xml$/) read_junit(ARGV[i])
        else read_ctest(ARGV[i])
        if (passed + failed + skipped == before) { print ARGV[i] " has no results"; failed++ }
    }
    fflush()
    sorter = "sort -rn"
    for (reason in by_reason) {
        refused = ENVIRON["CI"] == "true" && reason !~ /^no (GPU|originals)/
        printf "%5d skipped%s: %s\n", by_reason[reason], refused ? ", which CI does not allow" : "", reason | sorter
        any_refused += refused
    }
    close(sorter)
    printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
    exit failed || any_refused
}
