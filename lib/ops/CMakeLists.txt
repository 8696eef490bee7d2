toposc_library(ops toposc_autodiff)
