toposc_test(report toposc_report)
