toposc_library(planfile toposc_io toposc_runtime)

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(toposc_planfile SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
