find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(toposc ${sources})
target_link_libraries(toposc PRIVATE toposc_train CLI11::CLI11)
target_compile_definitions(toposc PRIVATE TOPOSC_VERSION="${PROJECT_VERSION}")

add_subdirectory(pack)
