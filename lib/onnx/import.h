// Turns an ONNX model into a graph file and its weights.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "io/tensor_file.h"

namespace toposc::onnx {

using Sizes = std::map<std::string, int64_t, std::less<>>;

struct ImportOptions {
  Sizes dims;                // The inputs' symbolic sizes. Each must be given, and no other name.
  std::string weights_file;  // What the graph's "weights" says. If empty, the graph has no such key.
  bool names_sizes = false;  // Keeps those dims in the graph that it can. This takes several imports.
};

struct Imported {
  std::string graph;                       // JSON, a node a line.
  std::vector<TensorFile::Entry> weights;  // Mapped from the model's files wherever they hold plain bytes.
};

// Fails with one message that lists all that is unsupported.
Imported import_model(const std::filesystem::path& path, const ImportOptions& options);

}  // namespace toposc::onnx
