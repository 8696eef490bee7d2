toposc_library(graph toposc_base)
