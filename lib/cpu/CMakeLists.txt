# The code generator is a module that is loaded on demand, so that a built plan runs without LLVM.
toposc_library(cpu toposc_loop toposc_runtime toposc_io ${CMAKE_DL_LIBS})
if(NOT TOPOSC_LLVM)
  return()
endif()

find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
file(GLOB sources CONFIGURE_DEPENDS llvm/*.cpp)
add_library(toposc-llvm MODULE ${sources})
target_include_directories(toposc-llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_include_directories(toposc-llvm PRIVATE $<TARGET_PROPERTY:toposc_cpu,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(toposc-llvm PRIVATE toposc_loop LLVM)
add_dependencies(toposc_cpu toposc-llvm)
