# The thread team alone, under ThreadSanitizer. That cannot be combined with the other sanitizers, and g++ 12's
# does not start on recent kernels.
toposc_test(team Threads::Threads)
target_sources(test-team PRIVATE ${PROJECT_SOURCE_DIR}/lib/runtime/team.cpp)
target_include_directories(test-team PRIVATE ${PROJECT_SOURCE_DIR}/lib)
string(TOUPPER ${CMAKE_BUILD_TYPE} build_type)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND NOT "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}" MATCHES "-fsanitize")
  target_compile_options(test-team PRIVATE -fsanitize=thread -gline-tables-only)
  target_link_options(test-team PRIVATE -fsanitize=thread)
endif()
