#include "tensor/winograd_transform.h"

#include <cstring>

namespace toposc::tensor::winograd {

// Interpolation at 0, 1, -1 and infinity, and for the larger also at 2 and -2.
const std::array<Transform, 2> kTransforms = {{
    {2,
     {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}},
     {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}},
     {{1, 1, 1, 0}, {0, 1, -1, -1}}},
    {4,
     {{4, 0, -5, 0, 1, 0},
      {0, -4, -4, 1, 1, 0},
      {0, 4, -4, -1, 1, 0},
      {0, -2, -1, 2, 1, 0},
      {0, 2, -1, -2, 1, 0},
      {0, 4, 0, -5, 0, 1}},
     {{1. / 4, 0, 0},
      {-1. / 6, -1. / 6, -1. / 6},
      {-1. / 6, 1. / 6, -1. / 6},
      {1. / 24, 1. / 12, 1. / 6},
      {1. / 24, -1. / 12, 1. / 6},
      {0, 0, 1}},
     {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}},
}};

Tensor transformed_filter(const Tensor& filter, const Transform& transform, const Shape& shape,
                          std::array<int64_t, 5> strides_and_start) {
  const auto [out_stride, in_stride, row_stride, column_stride, start] = strides_and_start;
  const int64_t points = transform.points();
  const int64_t inputs = shape[2];
  const Tensor result({DType::F32, shape});
  auto* target = reinterpret_cast<float*>(result.data());
  std::vector<float> taps(kTaps * kTaps * inputs);
  std::vector<float> half(kTaps * inputs);
  const auto combine = [](const std::vector<double>& row, const float* from, int64_t stride, float* to,
                          int64_t count) {
    const std::array weights = {static_cast<float>(row[0]), static_cast<float>(row[1]),
                                static_cast<float>(row[2])};
    for (int64_t i = 0; i < count; ++i)
      to[i] =
          (weights[0] * from[i]) + (weights[1] * from[stride + i]) + (weights[2] * from[(2 * stride) + i]);
  };
  for (int64_t out = 0; out < shape[1]; ++out) {
    for (int64_t tap = 0; tap < kTaps * kTaps; ++tap) {
      const int64_t first =
          start + (out * out_stride) + (tap / kTaps * row_stride) + (tap % kTaps * column_stride);
      for (int64_t in = 0; in < inputs; ++in)
        std::memcpy(&taps[(tap * inputs) + in], filter.data() + ((first + (in * in_stride)) * sizeof(float)),
                    sizeof(float));
    }
    for (int64_t row = 0; row < points; ++row) {
      combine(transform.filter[row], taps.data(), kTaps * inputs, half.data(), kTaps * inputs);
      for (int64_t column = 0; column < points; ++column) {
        combine(transform.filter[column], half.data(), inputs,
                target + (((((row * points) + column) * shape[1]) + out) * inputs), inputs);
      }
    }
  }
  return result;
}

}  // namespace toposc::tensor::winograd
