# JAX is looked for in the Python of $TOPOSC_TEST_JAX, and else where `tools/dev test` installs it.
toposc_test(stablehlo toposc_stablehlo toposc_model)
target_sources(test-stablehlo PRIVATE ../compiler/harness.cpp ../ops/model.cpp ../ops/table.cpp)
add_dependencies(test-stablehlo toposc)
