# The extension module. The target kiln_python also gathers the whole package in build/python,
# for use through PYTHONPATH.

option(KILN_PYTHON "Build the Python package" OFF)
if(NOT KILN_PYTHON)
  return()
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
add_library(kiln_extension MODULE ${sources})
set_target_properties(kiln_extension PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/kiln)
target_compile_definitions(kiln_extension PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(kiln_extension PRIVATE kiln_static Python::Module)
# Its copy of the library stays apart from any other in the process.
target_link_options(kiln_extension PRIVATE LINKER:--exclude-libs,ALL)

file(GLOB modules CONFIGURE_DEPENDS kiln/*.py kiln/*.pyi kiln/py.typed)
file(GLOB backend CONFIGURE_DEPENDS kiln/_torch/*.py)
# What pip would record from pyproject.toml, so that PyTorch finds the backend here too.
set(record ${CMAKE_CURRENT_BINARY_DIR}/kiln_build-0.dist-info)
file(WRITE ${record}/METADATA "Metadata-Version: 2.1\nName: kiln-build\nVersion: 0\n")
file(WRITE ${record}/entry_points.txt "[torch_dynamo_backends]\nkiln = kiln._torch:compile_graph\n")
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/kiln/_torch)
add_custom_target(kiln_python ALL
  COMMAND ${CMAKE_COMMAND} -E copy_if_different ${backend} ${CMAKE_CURRENT_BINARY_DIR}/kiln/_torch
  COMMAND ${CMAKE_COMMAND} -E copy_if_different ${modules} ${CMAKE_CURRENT_BINARY_DIR}/kiln
  VERBATIM)
add_dependencies(kiln_python kiln_extension)

if(SKBUILD)
  install(TARGETS kiln_extension LIBRARY DESTINATION kiln COMPONENT python)
  install(TARGETS kiln_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
endif()
