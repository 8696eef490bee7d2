# The code generator is a module that is loaded on demand, so that a built plan runs without LLVM.
toposc_library(cpu toposc_loop toposc_runtime toposc_io)
if(NOT TOPOSC_LLVM)
  return()
endif()

find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
file(GLOB sources CONFIGURE_DEPENDS llvm/*.cpp)
add_library(toposc-llvm MODULE ${sources})
target_include_directories(toposc-llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_include_directories(toposc-llvm PRIVATE $<TARGET_PROPERTY:toposc_cpu,INTERFACE_INCLUDE_DIRECTORIES>)
# Only the parts in use, linked statically: the shared library takes as long to load as ten kernels to compile.
llvm_map_components_to_libnames(llvm_parts orcjit x86codegen aarch64codegen)
target_link_libraries(toposc-llvm PRIVATE toposc_loop ${llvm_parts})
target_link_options(toposc-llvm PRIVATE LINKER:--gc-sections,--as-needed,--exclude-libs,ALL)
add_dependencies(toposc_cpu toposc-llvm)
target_compile_definitions(toposc_cpu PRIVATE TOPOSC_LLVM_VERSION="${LLVM_PACKAGE_VERSION}")
install(TARGETS toposc-llvm DESTINATION lib/toposc)
