find_program(MPIRUN mpirun)
if(TOPOSC_LLVM AND MPIRUN)
  toposc_test(ranks toposc_io)
  target_sources(test-ranks PRIVATE ../cli/shell.cpp)
  add_dependencies(test-ranks toposc)
  # Ranks wait for each other at every step, so they crawl beside another test.
  set_tests_properties(ranks PROPERTIES RUN_SERIAL ON)
endif()
