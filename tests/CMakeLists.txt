# tests/ir/test_build.c becomes the target and CTest test test_ir_build, in build/tests/.

find_path(CMOCKA_INCLUDE_DIR cmocka.h REQUIRED)
find_library(CMOCKA_LIBRARY cmocka REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(kiln_test_support STATIC ${support_sources})
target_include_directories(kiln_test_support PUBLIC . ../src ${CMOCKA_INCLUDE_DIR})
target_compile_definitions(kiln_test_support PUBLIC
  KILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}" KILN_BUILD_DIR="${PROJECT_BINARY_DIR}")
target_link_libraries(kiln_test_support PUBLIC kiln_static kiln_jansson ${CMOCKA_LIBRARY})

file(GLOB_RECURSE tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c)
foreach(source IN LISTS tests)
  string(REGEX REPLACE "test_([^/]*)\\.c$" "\\1" name ${source})
  string(MAKE_C_IDENTIFIER test_${name} name)
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name} PRIVATE kiln_test_support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endforeach()

file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part IN LISTS parts)
  get_filename_component(folder ${part} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
