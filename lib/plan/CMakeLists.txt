toposc_library(plan toposc_base)
