// Shape arithmetic is folded, so an imported graph has only numbers. To name them again, the model is
// imported at other sizes too: a dim is kept if nothing changes with it but integers that are in proportion
// to it.
#pragma once

#include <functional>
#include <optional>

#include "onnx/import.h"

namespace toposc::onnx {

// The graph's text at other sizes, if it can be had.
using Reimport = std::function<std::optional<std::string>(const Sizes& dims)>;

// `graph`, which was imported at `dims`, with a "dims" key and sizes such as "4*batch".
std::string with_named_sizes(const std::string& graph, const Sizes& dims, const Reimport& reimport);

}  // namespace toposc::onnx
