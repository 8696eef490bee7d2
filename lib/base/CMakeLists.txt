toposc_library(base)
