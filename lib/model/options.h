#pragma once

#include <filesystem>

#include "driver/driver.h"
#include "frontend/graph_file.h"

namespace toposc {

struct ModelOptions {
  std::filesystem::path path;              // A graph file, an ONNX model or a built plan.
  std::shared_ptr<const SourceFile> text;  // Of a graph file that was read already, as a pipe can be once.
  GraphOptions graph;
  std::vector<std::filesystem::path> weights;  // Instead of the graph's own.
  std::optional<uint64_t> seed;                // By default 0, or what a plan was built with.
  CompileOptions compile;
  bool device_is_given = false;  // If not, a built plan runs on the device that it was built for.
  bool rebuild = false;          // Takes only the graph, its options and its weights from a built plan.
};

inline constexpr std::array<std::string_view, 3> kDeviceNames = {"cpu", "vulkan", "reference"};

}  // namespace toposc
