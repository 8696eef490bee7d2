if(NOT TOPOSC_TESTS)
  return()
endif()
find_package(doctest REQUIRED)

set(TOPOSC_TEST_ROOT ${PROJECT_SOURCE_DIR} CACHE STRING "Where the tests find this repository when they run")

add_library(test_main OBJECT main.cpp)
target_link_libraries(test_main PUBLIC doctest::doctest)
target_include_directories(test_main PUBLIC .)
target_compile_definitions(test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
  TOPOSC_SOURCE_DIR="${TOPOSC_TEST_ROOT}" TOPOSC_BINARY_DIR="${PROJECT_BINARY_DIR}")

# Makes the calling folder one test program, test-NAME, linked with the given libraries.
function(toposc_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test-${name} ${sources})
  target_link_libraries(test-${name} PRIVATE test_main ${ARGN})
  add_test(NAME ${name} COMMAND test-${name})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/test-cache)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
