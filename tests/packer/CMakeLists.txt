toposc_test(packer toposc_plan)
