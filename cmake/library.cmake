# libkiln.so (target kiln) and libkiln.a (target kiln_static), from one set of objects.

find_package(Threads REQUIRED)
set(kiln_system_libraries Threads::Threads ${CMAKE_DL_LIBS} m)

# Linking kiln_jansson defines KILN_HAVE_JANSSON if the package is there, and else does nothing.
add_library(kiln_jansson INTERFACE)
option(KILN_JANSSON "Use Jansson, for safetensors and graph files, if it is installed" ON)
if(KILN_JANSSON)
  find_path(JANSSON_INCLUDE_DIR jansson.h)
  find_library(JANSSON_LIBRARY jansson)
endif()
if(KILN_JANSSON AND JANSSON_INCLUDE_DIR AND JANSSON_LIBRARY)
  target_compile_definitions(kiln_jansson INTERFACE KILN_HAVE_JANSSON)
  target_include_directories(kiln_jansson SYSTEM INTERFACE ${JANSSON_INCLUDE_DIR})
  target_link_libraries(kiln_jansson INTERFACE ${JANSSON_LIBRARY})
  list(APPEND kiln_system_libraries ${JANSSON_LIBRARY})
elseif(KILN_REQUIRE_ALL)
  message(FATAL_ERROR "Jansson is missing: install libjansson-dev")
else()
  message(STATUS "No Jansson (libjansson-dev): leaving out the JSON formats")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
list(FILTER sources EXCLUDE REGEX "/src/codegen/preludes/")

# These drivers need only headers, since their loaders are opened at run time.
function(add_optional_driver name header package)
  string(TOUPPER ${name} upper)
  option(KILN_${upper} "Build the ${name} driver, if its headers are installed" ON)
  find_path(KILN_${upper}_INCLUDE_DIR ${header})
  if(KILN_${upper} AND KILN_${upper}_INCLUDE_DIR)
    target_compile_definitions(kiln_drivers INTERFACE KILN_HAVE_${upper})
    target_include_directories(kiln_drivers SYSTEM INTERFACE ${KILN_${upper}_INCLUDE_DIR})
  elseif(KILN_REQUIRE_ALL)
    message(FATAL_ERROR "${header} is missing: install ${package}")
  else()
    message(STATUS "No ${header} (${package}): leaving out the ${name} driver")
    list(FILTER sources EXCLUDE REGEX "/src/drivers/${name}/")
    set(sources ${sources} PARENT_SCOPE)
  endif()
endfunction()
add_library(kiln_drivers INTERFACE)
add_optional_driver(opencl CL/cl.h opencl-c-headers)
add_optional_driver(vulkan vulkan/vulkan_core.h libvulkan-dev)

# The prelude cuda.cu becomes `const char kiln_prelude_cuda_cu[]`, and so do templates.
file(GLOB preludes CONFIGURE_DEPENDS src/codegen/preludes/* src/export/templates/*)
foreach(prelude IN LISTS preludes)
  get_filename_component(file_name ${prelude} NAME)
  string(MAKE_C_IDENTIFIER kiln_prelude_${file_name} symbol)
  set(generated ${PROJECT_BINARY_DIR}/generated/${symbol}.c)
  add_custom_command(OUTPUT ${generated}
    COMMAND ${CMAKE_COMMAND} -DINPUT=${prelude} -DSYMBOL=${symbol} -DOUTPUT=${generated}
            -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
    DEPENDS ${prelude} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake VERBATIM)
  list(APPEND sources ${generated})
endforeach()

add_library(kiln_objects OBJECT ${sources})
target_include_directories(kiln_objects PRIVATE include src)
target_link_libraries(kiln_objects PRIVATE kiln_jansson kiln_drivers Threads::Threads)

add_library(kiln SHARED $<TARGET_OBJECTS:kiln_objects>)
set_target_properties(kiln PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
# Worker threads run its code until the process ends, so dlclose() must leave it mapped.
target_link_options(kiln PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
target_link_libraries(kiln PRIVATE ${kiln_system_libraries})

add_library(kiln_static STATIC $<TARGET_OBJECTS:kiln_objects>)
set_target_properties(kiln_static PROPERTIES OUTPUT_NAME kiln)
target_link_libraries(kiln_static PUBLIC ${kiln_system_libraries})

foreach(library kiln kiln_static)
  add_library(kiln::${library} ALIAS ${library})
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
