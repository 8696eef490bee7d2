# PAGE.N.md becomes PAGE(N), and any other NAME.md becomes toposc-NAME(7).
find_program(LOWDOWN lowdown)
if(NOT LOWDOWN)
  message(STATUS "lowdown was not found, so the man pages will not be built")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.md)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  if(source MATCHES "\\.([1-8])\\.md$")
    set(section ${CMAKE_MATCH_1})
  else()
    set(name toposc-${name})
    set(section 7)
  endif()
  add_custom_command(OUTPUT ${name}.${section} DEPENDS ${source} tidy.sed VERBATIM
    COMMAND ${LOWDOWN} -s -t man --out-no-smarty --parse-no-super -M title=${name} -M section=${section}
            -M "source=toposc ${PROJECT_VERSION}" -o ${name}.${section} ${source}
    COMMAND sed -i -f ${CMAKE_CURRENT_SOURCE_DIR}/tidy.sed ${name}.${section})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.${section} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
  list(APPEND pages ${name}.${section})
endforeach()
add_custom_target(man ALL DEPENDS ${pages})
add_dependencies(product man)
