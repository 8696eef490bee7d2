if(TOPOSC_LLVM)
  toposc_test(cli toposc_io)
  add_dependencies(test-cli toposc)
endif()
