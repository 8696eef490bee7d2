toposc_library(model toposc_frontend toposc_driver toposc_reference toposc_report)

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(toposc_model SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

if(NOT EXISTS ${PROJECT_SOURCE_DIR}/lib/driver/CMakeLists.txt)
  add_library(toposc_driver STATIC interim/no_driver.cpp)
  target_include_directories(toposc_driver PUBLIC .. interim)
  target_link_libraries(toposc_driver PUBLIC toposc_runtime)
endif()
