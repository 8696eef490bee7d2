toposc_test(vulkan toposc_driver toposc_ops toposc_autodiff)
target_sources(test-vulkan PRIVATE ../compiler/harness.cpp)

# Runs a test program on the default Vulkan device, where any word from the validation layers is a failure.
# On lavapipe the vector width sets the subgroup size.
function(vulkan_test name subgroup_size)
  if(ARGN)
    add_test(NAME ${name} COMMAND ${ARGN})
  endif()
  math(EXPR width "32 * ${subgroup_size}")
  set(environment XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/test-cache TOPOSC_TEST_DEVICE=vulkan
    VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation LP_NATIVE_VECTOR_WIDTH=${width})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}"
    FAIL_REGULAR_EXPRESSION "Validation (Error|Warning)")
endfunction()

vulkan_test(vulkan 8)
vulkan_test(vulkan-subgroup-4 4 test-vulkan --test-case=*reductions*)
vulkan_test(vulkan-subgroup-16 16 test-vulkan --test-case=*reductions*)
vulkan_test(vulkan-ops 4 test-ops
  "--test-case-exclude=*finite differences*,*forward mode*,the reference*,a very deep graph*")
vulkan_test(vulkan-random-graphs 16 test-compiler "--test-case=random graphs*")

add_test(NAME vulkan-no-driver COMMAND toposc run ${PROJECT_SOURCE_DIR}/graphs/moons.json --device vulkan)
set_tests_properties(vulkan-no-driver PROPERTIES ENVIRONMENT VK_DRIVER_FILES=${PROJECT_BINARY_DIR}/absent.json
  PASS_REGULAR_EXPRESSION "error: no Vulkan device was found")
