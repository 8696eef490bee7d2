toposc_library(autodiff toposc_graph)
