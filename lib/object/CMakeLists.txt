toposc_library(object toposc_driver)
