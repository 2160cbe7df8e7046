# A mock of libcuda and NVRTC that runs kernels on the CPU. docs/cuda.md describes it.

find_program(KILN_TEST_CXX NAMES g++ c++ REQUIRED)
set(folder ${PROJECT_BINARY_DIR}/emulator)
set(base ${PROJECT_SOURCE_DIR}/src/base)

add_library(kiln_emulator SHARED compiler.c copies.c driver.c matrices.c memory.c threads.c
  ${base}/dtype.c ${base}/error.c ${base}/text.c ${base}/memory.c ${base}/utf8.c)
set_target_properties(kiln_emulator PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${folder} C_VISIBILITY_PRESET default)
target_include_directories(kiln_emulator PRIVATE ../../include ../../src)
# The sanitizers cannot follow its fibers.
target_compile_options(kiln_emulator PRIVATE -O2 -fno-sanitize=all -fno-semantic-interposition)
target_link_options(kiln_emulator PRIVATE -fno-sanitize=all LINKER:-Bsymbolic-functions,--no-undefined)
target_link_libraries(kiln_emulator PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)

# Compiled kernels are cached by NVRTC's version, so it follows the headers that they include.
file(SHA1 ${CMAKE_CURRENT_SOURCE_DIR}/device.h device_hash)
file(SHA1 ${CMAKE_CURRENT_SOURCE_DIR}/hardware.h hardware_hash)
string(SUBSTRING ${device_hash} 0 3 device_hash)
string(SUBSTRING ${hardware_hash} 0 3 hardware_hash)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS device.h hardware.h)
target_compile_definitions(kiln_emulator PRIVATE HEADERS_VERSION=0x${device_hash}${hardware_hash}
  HOST_COMPILER="${KILN_TEST_CXX}" DEVICE_HEADER="${CMAKE_CURRENT_SOURCE_DIR}/device.h"
  OWN_PATH="${folder}/libcuda.so.1")

configure_file(emulate.in ${folder}/emulate @ONLY)

# Runs the tests of a program whose names hold `part` on the emulator, as emulated_<name>.
function(add_emulated_test name program part)
  add_test(NAME emulated_${name} COMMAND ${folder}/emulate ${ARGN} $<TARGET_FILE:${program}> ${part})
  # An emulator that does not load would otherwise pass, with every case skipped.
  set_tests_properties(emulated_${name} PROPERTIES LABELS emulated TIMEOUT 600
    FAIL_REGULAR_EXPRESSION "no GPU:")
endfunction()

add_emulated_test(cuda_driver test_drivers_cuda_driver "_")
add_emulated_test(cuda_instructions test_drivers_cuda_instructions "_")
add_emulated_test(foreign test_execute_foreign /cuda)
add_emulated_test(executables test_runtime_executables /cuda)
add_emulated_test(products test_codegen_products "_" env KILN_TEST_VARIANTS=cuda)
add_emulated_test(products_sm_80 test_codegen_products "_" env KILN_TEST_VARIANTS=cuda KILN_CUDA_ARCH=sm_80)
add_emulated_test(statements test_codegen_statements "_" env KILN_TEST_VARIANTS=cuda)
add_emulated_test(arithmetic test_codegen_arithmetic "_" env KILN_TEST_VARIANTS=cuda)
add_emulated_test(tally test_codegen_sort tally env KILN_TEST_VARIANTS=cuda)
add_emulated_test(pool test_runtime_pool /cuda)
add_emulated_test(random_programs test_schedule_random_programs /cuda)
add_emulated_test(tilings test_kernelgen_tilings /cuda)
