file(GLOB program_sources CONFIGURE_DEPENDS programs/*.c)
target_sources(test_schedule_random_programs PRIVATE ${program_sources})

foreach(function malloc calloc realloc posix_memalign free)
  target_link_options(test_schedule_allocation_failure PRIVATE LINKER:--wrap=${function})
endforeach()
