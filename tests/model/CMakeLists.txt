if(TOPOSC_LLVM)
  toposc_test(model toposc_model)
endif()
