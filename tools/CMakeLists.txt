find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(toposc ${sources})
target_link_libraries(toposc PRIVATE toposc_train toposc_stablehlo CLI11::CLI11)
target_compile_definitions(toposc PRIVATE TOPOSC_VERSION="${PROJECT_VERSION}")

add_custom_command(OUTPUT graph.schema.json toposc.bash DEPENDS toposc
  COMMAND toposc schema > graph.schema.json
  COMMAND toposc completion > toposc.bash)
add_custom_target(descriptions ALL DEPENDS graph.schema.json toposc.bash)
add_dependencies(product descriptions)

set(data ${CMAKE_INSTALL_DATADIR}/toposc)
install(TARGETS toposc EXPORT toposc)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/graph.schema.json DESTINATION ${data})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/toposc.bash RENAME toposc
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(PROGRAMS fashion_mnist.py generate.py npy.py run_stablehlo.py text_rows.py DESTINATION ${data}/tools)
install(DIRECTORY examples DESTINATION ${data}/tools USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)

add_subdirectory(pack)
