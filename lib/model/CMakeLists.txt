toposc_library(model toposc_frontend toposc_onnx toposc_driver toposc_reference toposc_report)

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(toposc_model SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
