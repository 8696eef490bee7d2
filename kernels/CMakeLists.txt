toposc_library(kernels toposc_expr toposc_loop)
