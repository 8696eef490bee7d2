# A project of its own, for an installed toposc.
cmake_minimum_required(VERSION 3.16)
project(toposc_examples C)
find_package(toposc 0.1 REQUIRED)

add_executable(with_library with_library.c)
target_link_libraries(with_library PRIVATE toposc::runtime)

set(graph ${CMAKE_CURRENT_SOURCE_DIR}/../../graphs/mlp.json)
add_custom_command(OUTPUT net.o net.h DEPENDS ${graph} COMMAND toposc::toposc build ${graph} --emit obj -o net.o)
add_executable(with_object with_object.c net.h net.o)
target_include_directories(with_object PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
