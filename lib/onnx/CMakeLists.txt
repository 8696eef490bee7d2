toposc_library(onnx toposc_io)

# ONNX's classes are generated from its own schema and linked statically with protobuf's lite runtime,
# because loading the shared libraries would slow the start of every command.
find_file(ONNX_SCHEMA onnx/onnx.proto REQUIRED)
find_program(PROTOC protoc REQUIRED)
find_library(PROTOBUF_LITE_LIBRARY NAMES libprotobuf-lite.a protobuf-lite REQUIRED)
cmake_path(GET ONNX_SCHEMA PARENT_PATH schema_folder)
# At configure time, so that the header is there for a linter that runs before the build.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
if(${ONNX_SCHEMA} IS_NEWER_THAN ${generated}/onnx.pb.cc)
  file(MAKE_DIRECTORY ${generated})
  execute_process(COMMAND ${PROTOC} -I${schema_folder} --cpp_out=${generated} ${ONNX_SCHEMA}
    COMMAND_ERROR_IS_FATAL ANY)
endif()
add_library(onnx_schema STATIC ${generated}/onnx.pb.cc)
set_target_properties(onnx_schema PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(onnx_schema PRIVATE -w)
target_include_directories(onnx_schema SYSTEM PUBLIC ${generated})
target_link_libraries(onnx_schema PUBLIC ${PROTOBUF_LITE_LIBRARY} Threads::Threads)

target_link_libraries(toposc_onnx PRIVATE onnx_schema toposc_ops toposc_reference)
