# MPI is in a module that is loaded on demand, so that toposc starts where MPI is not installed.
toposc_library(ranks toposc_runtime toposc_io)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
if(NOT MPI_FOUND)
  return()
endif()
add_library(toposc-mpi MODULE mpi/world.cpp)
target_include_directories(toposc-mpi PRIVATE $<TARGET_PROPERTY:toposc_ranks,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(toposc-mpi PRIVATE toposc_base MPI::MPI_CXX)
add_dependencies(toposc_ranks toposc-mpi)
install(TARGETS toposc-mpi DESTINATION lib/toposc)
