toposc_library(report toposc_graph toposc_io toposc_runtime)

# The pages' style and script become string constants. They are read while configuring, so that a linter
# finds the header before anything is built.
function(read_page_files variable)
  set(text "")
  foreach(name ${ARGN})
    file(READ page/${name} part)
    string(APPEND text "${part}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
  endforeach()
  set(${variable} "${text}" PARENT_SCOPE)
endfunction()
read_page_files(PAGE_STYLE style.css)
read_page_files(PAGE_SCRIPT model.js charts.js schedule.js panels.js main.js)
configure_file(page/assets.h.in generated/page_assets.h @ONLY)
target_include_directories(toposc_report SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
