find_path(ONNX_TEST_DATA node/test_abs/model.onnx PATHS /usr/share/libonnx-testdata/data REQUIRED)

toposc_test(onnx toposc_onnx toposc_frontend toposc_reference onnx_schema)
target_compile_definitions(test-onnx PRIVATE ONNX_TEST_DATA="${ONNX_TEST_DATA}")
