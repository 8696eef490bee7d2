toposc_library(train toposc_model)
