cmake_minimum_required(VERSION 3.25)
project(toposc VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "Compiles a model graph to a plan whose memory is known to the byte")

option(TOPOSC_LLVM "Build the CPU back end, which needs LLVM 19" ON)
option(TOPOSC_TESTS "Build the tests" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -ffp-contract=off
  -ffunction-sections -fdata-sections)

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# Makes the calling folder a library. Its headers are visible, as "NAME/header.h", only to the targets
# that link it, so an include that points the wrong way does not compile.
function(toposc_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  set(include_root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${include_root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/${name} SYMBOLIC)
  add_library(toposc_${name} STATIC ${sources})
  target_include_directories(toposc_${name} PUBLIC ${include_root})
  target_link_libraries(toposc_${name} PUBLIC ${ARGN})
endfunction()

# All that is installed, without the tests.
add_custom_target(product)

enable_testing()
file(GLOB parts CONFIGURE_DEPENDS lib/*/CMakeLists.txt */CMakeLists.txt)
list(FILTER parts EXCLUDE REGEX "/build[^/]*/CMakeLists.txt$")
foreach(part ${parts})
  cmake_path(GET part PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

install(DIRECTORY graphs DESTINATION ${CMAKE_INSTALL_DATADIR}/toposc)
install(FILES README.md CHANGELOG.md TYPE DOC)
include(tools/package.cmake)
