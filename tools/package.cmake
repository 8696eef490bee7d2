# The Debian package. Its dependencies are read from the binaries; what toposc loads only on demand is optional.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The toposc maintainers")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "toposc compiles a graph in JSON or ONNX to a plan that runs or trains on a CPU
or a Vulkan GPU, within a memory budget. This package has the program, the
runtime library and its header, the manual and the examples.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libvulkan1)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "mesa-vulkan-drivers | vulkan-icd, openmpi-bin, bash-completion")

set(control ${PROJECT_BINARY_DIR}/package)
file(WRITE ${control}/shlibs "libtoposc ${PROJECT_VERSION_MAJOR} toposc (>= ${PROJECT_VERSION})\n")
file(WRITE ${control}/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${control}/shlibs ${control}/triggers)
# CPack has no setting for leaving a library out, but uses this command if it is already defined.
file(WRITE ${control}/options.cmake "set(SHLIBDEPS_EXECUTABLE dpkg-shlibdeps -xlibopenmpi3)\n")
set(CPACK_PROJECT_CONFIG_FILE ${control}/options.cmake)

set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
