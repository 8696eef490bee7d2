#pragma once

#include <array>
#include <vector>

#include "base/tensor.h"

namespace toposc::tensor::winograd {

inline constexpr int64_t kTaps = 3;

using Matrix = std::vector<std::vector<double>>;

struct Transform {
  int64_t patch;  // The side of the square of outputs that it makes at once.
  Matrix input;
  Matrix filter;
  Matrix output;

  int64_t points() const { return patch + kTaps - 1; }
};

extern const std::array<Transform, 2> kTransforms;

// From a filter whose elements lie at those strides for (out, in, row, column), gives [point, out, in].
Tensor transformed_filter(const Tensor& filter, const Transform& transform, const Shape& shape,
                          std::array<int64_t, 5> strides_and_start);

}  // namespace toposc::tensor::winograd
