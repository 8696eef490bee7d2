add_executable(toposc-pack pack.cpp)
target_link_libraries(toposc-pack PRIVATE toposc_plan toposc_io)
