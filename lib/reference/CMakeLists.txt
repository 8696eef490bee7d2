toposc_library(reference toposc_autodiff toposc_runtime)
# Even an unoptimised build has to run whole models through these loops.
set_source_files_properties(arrays.cpp PROPERTIES COMPILE_OPTIONS -O2)
