# The runtime library, libtoposc. Unused sections go, and with them all that only compiling needs.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(toposc-runtime SHARED ${sources})
target_link_libraries(toposc-runtime PRIVATE toposc_planfile toposc_gpu)
target_compile_definitions(toposc-runtime PRIVATE TOPOSC_VERSION="${PROJECT_VERSION}")
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(toposc-runtime PRIVATE LINKER:--gc-sections,--as-needed,--version-script=${exports})
set_target_properties(toposc-runtime PROPERTIES
  OUTPUT_NAME toposc EXPORT_NAME runtime LINK_DEPENDS ${exports} PUBLIC_HEADER toposc.h
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(toposc-runtime INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)

install(TARGETS toposc-runtime EXPORT toposc INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT toposc FILE toposc-config.cmake NAMESPACE toposc:: DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/toposc)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(toposc-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/toposc-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/toposc)

# Paths are relative to the file, since `cmake --install --prefix` chooses the prefix only later.
file(RELATIVE_PATH include_from_here ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(toposc.pc.in toposc.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/toposc.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
add_dependencies(product toposc-runtime)
