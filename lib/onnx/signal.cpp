// Windows and Fourier transforms. A transform is a product with its matrix, so it suits frames and not
// whole recordings.
#include <numbers>

#include "onnx/node.h"

namespace toposc::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr int64_t kMaxTransformLength = 8192;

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
  if (length < 1 || length > kMaxTransformLength)
    fail("expected a length from 1 to ", kMaxTransformLength, ", found ", length);
  Draft& draft = x.draft();
  // In f32, a long sum of rounded terms would be far less exact than an FFT.
  const Term samples = cast(slice(x, -2, 0, length), DType::F64);
  // Reducing in integers keeps the angles exact.
  const Term steps =
      op("remainder", {along(arange(draft, samples.size(-2)), 0, 2) * arange(draft, results), length});
  const Term angles =
      cast(steps, samples.dtype()) * ((inverse ? kTurn : -kTurn) / static_cast<double>(length));
  const Term cosines = op("cos", {angles});
  const Term sines = op("sin", {angles});
  const auto times = [&](int64_t part, Term matrix) {
    return op("matmul", {pick(samples, -1, part), matrix});
  };
  Terms parts{times(0, cosines), times(0, sines)};
  if (x.size(-1) == 2) parts = {parts[0] - times(1, sines), parts[1] + times(1, cosines)};
  return cast(inverse ? stack(parts, -1) / length : stack(parts, -1), x.dtype());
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
