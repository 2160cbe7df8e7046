file(GLOB program_sources CONFIGURE_DEPENDS programs/*.c)
target_sources(test_schedule_random_programs PRIVATE ${program_sources})
