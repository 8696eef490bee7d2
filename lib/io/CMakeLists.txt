toposc_library(io toposc_base ${CMAKE_DL_LIBS})

# The static archives come first: each shared library adds to the start-up of every command.
find_path(MINIZIP_INCLUDE_DIR minizip/unzip.h REQUIRED)
find_library(MINIZIP_LIBRARY NAMES libminizip.a minizip REQUIRED)
find_library(ZLIB_LIBRARY NAMES libz.a z REQUIRED)
target_include_directories(toposc_io SYSTEM PRIVATE ${MINIZIP_INCLUDE_DIR})
target_link_libraries(toposc_io PRIVATE nlohmann_json::nlohmann_json ${MINIZIP_LIBRARY} ${ZLIB_LIBRARY})
