toposc_library(loop toposc_base)
