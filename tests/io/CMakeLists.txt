toposc_test(io toposc_io)
