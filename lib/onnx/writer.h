#pragma once

#include "io/tensor_file.h"
#include "onnx/draft.h"

namespace toposc::onnx {

struct Written {
  std::string graph;
  std::vector<NamedTensor> weights;
};

// The inputs, and all that the outputs need. Values keep the model's names; those that have none are nested
// in the node that reads them, or named after their op.
Written write_graph(Draft& draft, const std::vector<NamedTerm>& outputs, const std::string& name,
                    const std::string& weights_file);

}  // namespace toposc::onnx
