#pragma once

#include "graph/graph.h"

namespace toposc::tensor {

enum class Treatment : uint8_t {
  Unused,
  Computed,  // In every step.
  Stored,    // Once, when the weights are loaded.
};

// A node is stored if it depends only on constants and fixed weights, takes no more room than they do, and
// is quick to compute. So a batch norm's scale is stored, while a mask made from an iota is not.
std::vector<Treatment> choose_treatments(const Graph& graph, bool may_store);

// The value of a constant whose elements are all the same.
std::optional<Scalar> uniform_value(const Tensor& tensor);

}  // namespace toposc::tensor
