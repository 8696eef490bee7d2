// Windows and Fourier transforms.
#include <numbers>

#include "onnx/node.h"

namespace toposc::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// weights[0] + weights[1] cos(t) + weights[2] cos(2 t) ...
Converter cosine_window(const Floats& weights) {
  return [weights](Node& node) {
    const int64_t size = checked_size(node.known_scalar(0).as_integer(), "a size");
    const auto period = static_cast<double>(node.flag("periodic", true) ? size : size - 1);
    const Term angles = arange(node.draft, size, DType::F32) * (kTurn / period);
    Term window = node.draft.scalar(DType::F32, weights[0]);
    for (size_t i = 1; i < weights.size(); ++i) window = window + op("cos", {angles * i}) * weights[i];
    return cast(window, node.dtype("output_datatype", DType::F32));
  };
}

// Of x [..., samples, 1 or 2], which holds real and perhaps imaginary parts. Gives [..., results, 2].
Term fourier_transform(Term x, int64_t length, int64_t results, bool inverse) {
  const int64_t missing = checked_size(length, "a length", 1) - x.size(-2);
  const Term samples = missing == 0 ? x : op("pad", {x}, {{"after", Ints{missing}}, {"axis", Ints{-2}}});
  return slice(op("fft", {samples}, {{"inverse", inverse}}), -2, 0, results);
}

// Half a spectrum stands for the whole, so each bin but the first and the middle one counts twice.
Term real_inverse_transform(Term x, int64_t length) {
  const Term half = slice(x, -2, 0, (length / 2) + 1);
  const Term bins = along(arange(x.draft(), half.size(-2)), 0, 2);
  const Term weighted = where(op("equal", {op("remainder", {bins * 2, length}), 0}), half, half * 2);
  return slice(fourier_transform(weighted, length, length, true), -1, 0, 1);
}

Term convert_dft(Node& node) {
  const int64_t given =
      node.optional(2) ? node.known_scalar(2).as_integer() : node.integer("axis", node.opset < 20 ? 1 : -2);
  const Term x = move_axis(node[0], given, -2);
  const bool inverse = node.flag("inverse");
  const bool onesided = node.flag("onesided");
  const int64_t natural = inverse && onesided ? 2 * (x.size(-2) - 1) : x.size(-2);
  const int64_t length =
      checked_size(node.optional(1) ? node.known_scalar(1).as_integer() : natural, "a length", 1);
  const Term result = inverse && onesided
                          ? real_inverse_transform(x, length)
                          : fourier_transform(x, length, onesided ? (length / 2) + 1 : length, inverse);
  return move_axis(result, -2, given);
}

Term convert_stft(Node& node) {
  const int64_t length = node.optional(3) ? node.known_scalar(3).as_integer() : node[2].size(0);
  const Term signal = node[0].rank() == 2 ? insert_axis(node[0], -1) : node[0];
  Term frames =
      op("unfold", {signal}, {{"size", length}, {"step", node.known_scalar(1).as_integer()}, {"axis", 1}});
  if (node.optional(2)) frames = frames * node[2];
  return fourier_transform(swap_last_axes(frames), length,
                           node.flag("onesided", true) ? (length / 2) + 1 : length, false);
}

}  // namespace

Converters signal_converters() {
  return {
      {"BlackmanWindow", cosine_window({0.42, -0.5, 0.08})},
      {"DFT", convert_dft},
      {"HammingWindow", cosine_window({25.0 / 46, -21.0 / 46})},
      {"HannWindow", cosine_window({0.5, -0.5})},
      {"STFT", convert_stft},
  };
}

}  // namespace toposc::onnx
