#pragma once

#include <filesystem>

#include "graph/graph.h"

namespace toposc::stablehlo {

// NAME.args.safetensors, for NAME.mlir.
std::filesystem::path arguments_path(std::filesystem::path module);

// Writes the module, and beside it the first value of each argument that has one. False if none has.
// `values` gives a variable's value by its index, and nothing for an input that has no default.
bool save(const std::filesystem::path& path, const Graph& graph,
          const std::function<std::optional<Tensor>(int)>& values);

}  // namespace toposc::stablehlo
