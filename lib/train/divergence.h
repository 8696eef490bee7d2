// Finds where a NaN comes from.
#pragma once

#include "model/model.h"

namespace toposc {

bool has_nan(const Tensor& tensor);
bool any_has_nan(const TensorMap& tensors);

// Takes the step on the reference interpreter. If its loss is not finite or its new state has a NaN, gives an
// error that names the node where that value arises. `values` holds the step's inputs and its old state.
std::optional<Error> explain_divergence(Model& model, const TensorMap& values, int64_t step);

}  // namespace toposc
