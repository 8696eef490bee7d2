toposc_library(vulkan toposc_loop toposc_runtime)

find_path(SPIRV_INCLUDE_DIR spirv/unified1/spirv.hpp REQUIRED)
target_include_directories(toposc_vulkan SYSTEM PUBLIC ${SPIRV_INCLUDE_DIR})
