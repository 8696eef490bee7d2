toposc_library(expr toposc_base)
