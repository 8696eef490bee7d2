#pragma once

#include "onnx/draft.h"
#include "onnx/import.h"

namespace toposc::onnx {

// The inputs, and all that the outputs need. Values keep the model's names; those that have none are nested
// in the node that reads them, or named after their op.
Imported write_graph(Draft& draft, const std::vector<NamedTerm>& outputs, const std::string& name,
                     const std::string& weights_file);

}  // namespace toposc::onnx
