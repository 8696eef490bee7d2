if(TOPOSC_LLVM)
  toposc_test(api toposc-runtime toposc_io)
  add_dependencies(test-api product)
  # A program that loads a sanitized library must be sanitized too, and Python is not.
  string(TOUPPER ${CMAKE_BUILD_TYPE} build_type)
  if("${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}" MATCHES "-fsanitize")
    set_source_files_properties(install_test.cpp PROPERTIES HEADER_FILE_ONLY ON)
  endif()
endif()
