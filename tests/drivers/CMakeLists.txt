# Holds the CUDA driver's own declarations to NVIDIA's headers.

find_program(KILN_TEST_CXX NAMES g++ c++ REQUIRED)
find_path(KILN_CUDA_INCLUDE_DIR nvrtc.h
  HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
if(KILN_CUDA_INCLUDE_DIR)
  add_test(NAME cuda_declarations COMMAND ${KILN_TEST_CXX} -std=c++17 -fsyntax-only
    -I${PROJECT_SOURCE_DIR}/src -I${KILN_CUDA_INCLUDE_DIR}
    ${CMAKE_CURRENT_SOURCE_DIR}/cuda/declarations.cpp)
elseif(KILN_REQUIRE_ALL)
  message(FATAL_ERROR "cuda.h and nvrtc.h were not found: set CUDA_HOME to a CUDA toolkit")
else()
  message(STATUS "Without cuda.h and nvrtc.h the test cuda_declarations is left out")
endif()

# The lowering's own tests, on the other two dialects.
foreach(device opencl vulkan)
  foreach(part arithmetic statements products)
    add_test(NAME ${device}_${part} COMMAND test_codegen_${part})
    set_tests_properties(${device}_${part} PROPERTIES
      ENVIRONMENT KILN_TEST_VARIANTS=${device} LABELS dialects TIMEOUT 600)
  endforeach()
endforeach()

# As on a Vulkan device without addresses, subgroups or narrow stores.
add_test(NAME plain_vulkan_statements COMMAND test_codegen_statements)
add_test(NAME plain_vulkan_random_programs COMMAND test_schedule_random_programs /vulkan)
set_tests_properties(plain_vulkan_statements plain_vulkan_random_programs PROPERTIES
  ENVIRONMENT "KILN_TEST_VARIANTS=vulkan;KILN_VULKAN_PLAIN=1" LABELS dialects TIMEOUT 600)
