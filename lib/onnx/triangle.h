// Causal masks: tensors with one value on and below the diagonal of their last two axes, and another above.
#pragma once

#include "onnx/draft.h"

namespace toposc::onnx {

struct Triangle {
  Scalar lower;
  Scalar upper;
};

// Of a term that only literals reach. Where it can, it follows the formula instead of computing the tensor.
std::optional<Triangle> triangle_of(Term term);

// A formula for the tensor if it is a causal mask, which then need not be stored. Otherwise absent.
Term unstored_mask(Draft& draft, const Tensor& tensor);

}  // namespace toposc::onnx
