# Only Vulkan's headers are needed: the loader is opened at run time, so toposc starts without one.
toposc_library(gpu toposc_vulkan toposc_io ${CMAKE_DL_LIBS})

find_path(VULKAN_INCLUDE_DIR vulkan/vulkan_core.h REQUIRED)
target_include_directories(toposc_gpu SYSTEM PRIVATE ${VULKAN_INCLUDE_DIR})
