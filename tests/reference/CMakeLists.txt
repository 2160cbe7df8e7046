file(GLOB reference_sources CONFIGURE_DEPENDS *.c)
target_sources(kiln_test_support PRIVATE ${reference_sources})
