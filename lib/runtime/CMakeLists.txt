toposc_library(runtime toposc_base Threads::Threads)
