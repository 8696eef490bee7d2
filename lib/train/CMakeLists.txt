toposc_library(train toposc_model toposc_ranks)
