foreach(function malloc calloc realloc posix_memalign free)
  target_link_options(test_execute_allocation_failure PRIVATE LINKER:--wrap=${function})
endforeach()
