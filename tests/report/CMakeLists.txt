toposc_test(report toposc_report)

add_test(NAME report-programs COMMAND node ${CMAKE_CURRENT_SOURCE_DIR}/programs_test.js $<TARGET_FILE:toposc>)
set_tests_properties(report-programs PROPERTIES TIMEOUT 120)
