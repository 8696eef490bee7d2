// Quantized ops give their exact results, by arithmetic in i32 and floats. They save memory but no time.
#include "onnx/window.h"

namespace toposc::onnx {
namespace {

// A scale or a zero point, which is one number, one for each slice along the axis, or one for each block.
Term spread_over(Term setting, Term x, int64_t axis, int64_t block = 0) {
  if (!setting || setting.count() == 1) return setting ? reshape(setting, {}) : setting;
  if (block > 0)
    return slice(op("repeat", {setting}, {{"repeats", block}, {"axis", axis}}), axis, 0, x.size(axis));
  return setting.rank() == 1 ? along(setting, x.axis(axis), x.rank()) : setting;
}

// Scales are fitted to the integers, and are not for training.
Term scale_input(Node& node, size_t index) {
  DraftNode& scale = node[index].node();
  if (scale.kind == DraftNode::Kind::Parameter) scale.kind = DraftNode::Kind::Frozen;
  return node[index];
}

Term centred(Term x, Term zero) {
  return zero ? cast(x, DType::I32) - cast(zero, DType::I32) : cast(x, DType::I32);
}

// The cast saturates.
Term quantized(Term scaled, Term zero, DType dtype) {
  const Term rounded = op("round", {widen(scaled)});
  return cast(zero ? rounded + cast(zero, rounded.dtype()) : rounded, dtype);
}

Term convert_quantize(Node& node) {
  node.ignore("saturate");  // It concerns only float8.
  const auto spread = [&](Term setting) {
    return spread_over(setting, node[0], node.integer("axis", 1), node.integer("block_size", 0));
  };
  const DType precision = node.dtype("precision", node[1].dtype());
  const DType dtype = node.dtype("output_dtype", node.optional(2) ? node[2].dtype() : DType::U8);
  return quantized(cast(node[0], precision) / cast(spread(scale_input(node, 1)), precision),
                   spread(node.optional(2)), dtype);
}

Term convert_dequantize(Node& node) {
  const auto spread = [&](Term setting) {
    return spread_over(setting, node[0], node.integer("axis", 1), node.integer("block_size", 0));
  };
  const Term scale = widen(spread(scale_input(node, 1)));
  return cast(cast(centred(node[0], spread(node.optional(2))), scale.dtype()) * scale,
              node.dtype("output_dtype", node[1].dtype()));
}

Term convert_dynamic_quantize(Node& node) {
  const Term low = op("minimum", {op("min", {node[0]}), 0});
  const Term range = op("maximum", {op("max", {node[0]}), 0}) - low;
  const Term scale = where(op("equal", {range, 0}), 1, range / 255);
  const Term zero = quantized(op("neg", {low}) / scale, {}, DType::U8);
  node.give(1, scale);
  node.give(2, zero);
  return quantized(node[0] / scale, zero, DType::U8);
}

Term integer_product(Term a, Term a_zero, Term b, Term b_zero) {
  return op("matmul", {centred(a, spread_over(a_zero, a, -2)), centred(b, spread_over(b_zero, b, -1))});
}

Term integer_convolution(Node& node, Term x, Term x_zero, Term weight, Term weight_zero, Term bias) {
  return convolve(node, centred(x, spread_over(x_zero, x, 1)),
                  centred(weight, spread_over(weight_zero, weight, 0)), bias);
}

// The inputs of both QLinear ops are (a, scale, zero, b, scale, zero, and the result's scale and zero).
Term requantized(Node& node, Term sums, int64_t a_axis, int64_t b_axis) {
  const auto scale = [&](size_t index, int64_t axis) {
    return spread_over(widen(scale_input(node, index)), sums, axis);
  };
  const Term factor = scale(1, a_axis) * scale(4, b_axis) / scale(6, a_axis);
  return quantized(cast(sums, factor.dtype()) * factor, spread_over(node[7], sums, a_axis), node[7].dtype());
}

Term convert_qlinear_matmul(Node& node) {
  if (node[7].dtype() == DType::I8) {
    fail(
        "an i8 result is not supported: ONNX's text saturates it, and ONNX's tests wrap it; quantize in QDQ "
        "form");
  }
  return requantized(node, integer_product(node[0], node[2], node[3], node[5]), -2, -1);
}

}  // namespace

Converters quantize_converters() {
  return {
      {"ConvInteger",
       [](Node& n) { return integer_convolution(n, n[0], n.optional(2), n[1], n.optional(3), {}); }},
      {"DequantizeLinear", convert_dequantize},
      {"DynamicQuantizeLinear", convert_dynamic_quantize},
      {"MatMulInteger", [](Node& n) { return integer_product(n[0], n.optional(2), n[1], n.optional(3)); }},
      {"QLinearConv",
       [](Node& n) {
         return requantized(n, integer_convolution(n, n[0], n[2], n[3], n[5], n.optional(8)), 1, 1);
       }},
      {"QLinearMatMul", convert_qlinear_matmul},
      {"QuantizeLinear", convert_quantize},
  };
}

}  // namespace toposc::onnx
