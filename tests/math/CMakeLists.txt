toposc_test(math toposc_kernels)
