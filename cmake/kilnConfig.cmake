# find_package(kiln) gives kiln::kiln, the shared library, and kiln::kiln_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/kilnTargets.cmake)
