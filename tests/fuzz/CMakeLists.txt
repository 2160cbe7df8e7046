if(KILN_SANITIZE MATCHES fuzzer)
  add_executable(fuzz_language fuzz_language.c)
  target_link_options(fuzz_language PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_language PRIVATE kiln_static)
else()
  add_library(fuzz_language OBJECT fuzz_language.c) # so that it is still compiled and linted
  target_link_libraries(fuzz_language PRIVATE kiln_static)
endif()
