cmake_minimum_required(VERSION 3.18)
file(STRINGS include/kiln/core.h version_line REGEX "define KILN_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(kiln VERSION ${version} LANGUAGES C DESCRIPTION "A tensor compiler and runtime")

option(KILN_TESTS "Build the tests, which need cmocka" OFF)
option(KILN_EXAMPLES "Build the examples" ${KILN_TESTS})
option(KILN_REQUIRE_ALL "Fail, rather than leave a part out, if its package is missing" OFF)
option(KILN_WERROR "Treat warnings as errors" OFF)
set(KILN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
# Fields that an initializer leaves out are meant to be zero.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# Constants are folded on the host, which must round just as the kernels do.
add_compile_options(-ffp-contract=off $<$<BOOL:${KILN_WERROR}>:-Werror>)
if(KILN_SANITIZE)
  add_compile_options(-fsanitize=${KILN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${KILN_SANITIZE})
endif()

include(GNUInstallDirs)
include(cmake/library.cmake)

# Programs see the public headers alone, and carry the library inside them.
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(kiln_cli ${cli_sources})
set_target_properties(kiln_cli PROPERTIES OUTPUT_NAME kiln)
target_link_libraries(kiln_cli PRIVATE kiln_static kiln_jansson)

include(cmake/install.cmake)

if(KILN_EXAMPLES)
  file(GLOB examples CONFIGURE_DEPENDS examples/*.c)
  find_path(STB_INCLUDE_DIR stb/stb_image.h)
  if(NOT STB_INCLUDE_DIR)
    list(FILTER examples EXCLUDE REGEX "/classify.c$")
  endif()
  foreach(source IN LISTS examples)
    get_filename_component(name ${source} NAME_WE)
    add_executable(example_${name} ${source})
    set_target_properties(example_${name} PROPERTIES
      OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
    target_link_libraries(example_${name} PRIVATE kiln_static)
  endforeach()
endif()

if(KILN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

add_subdirectory(python)
