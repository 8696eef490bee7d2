#include <algorithm>
#include <cmath>

#include "onnx/node.h"

namespace toposc::onnx {
namespace {

// A literal of one element becomes a scalar where that leaves the result's shape alone.
Terms with_plain_numbers(Terms operands) {
  int rank = 0;
  for (const Term x : operands) rank = std::max(rank, literal_number(x) && x.count() == 1 ? 0 : x.rank());
  for (Term& x : operands) {
    if (literal_number(x) && x.count() == 1 && x.rank() <= rank) x = reshape(x, {});
  }
  return operands;
}

Converter same_operands(const char* name) {
  return [name](Node& node) { return node.draft.call(name, with_plain_numbers(node.all())); };
}

Term combine_all(Node& node, std::string_view name) {
  const Terms operands = with_plain_numbers(node.all());
  Term result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) result = op(name, {result, operands[i]});
  return result;
}

Term convert_add(Node& node) {
  for (const size_t i : {0, 1}) {
    if (node[i].is("matmul") && node[1 - i].rank() == 1 && node[i].rank() > 0 &&
        node[i].size(-1) == node[1 - i].count()) {
      node.weight(1 - i);
    }
  }
  return same_operands("add")(node);
}

Term convert_pow(Node& node) {
  const Terms operands = with_plain_numbers({node[0], node[1]});
  const Term x = operands[0];
  const Term power = operands[1];
  if (power.rank() == 0 && literal_number(power) == 2.0) return op("square", {x});
  if (power.rank() == 0 && literal_number(power) == 3.0) return op("square", {x}) * x;
  if (is_float(x.dtype()) || !is_float(power.dtype())) return op("pow", {x, cast(power, x.dtype())});
  return cast(op("pow", {cast(x, DType::F64), cast(power, DType::F64)}), x.dtype());
}

Term convert_clip(Node& node) {
  const auto bound = [&](size_t index, std::string_view name) {
    if (node.has(name)) return node.draft.scalar(node[0].dtype(), node.get<double>(name));
    return node.optional(index) ? reshape(node[index], {}) : Term();
  };
  const Term low = bound(1, "min");
  const Term high = bound(2, "max");
  if (is_float(node[0].dtype()) && literal_number(low) == 0.0 && literal_number(high) == 6.0) {
    return op("relu6", {node[0]});
  }
  return op("clip", {node[0], low, high});
}

Term convert_is_inf(Node& node) {
  const bool negative = node.flag("detect_negative", true);
  const bool positive = node.flag("detect_positive", true);
  if (negative && positive) return op("isinf", {node[0]});
  if (negative || positive) return op("equal", {node[0], positive ? kInfinity : -kInfinity});
  return node.draft.full(node[0].shape(), Scalar::integer(DType::Bool, 0));
}

Term convert_shrink(Node& node) {
  const Term x = is_float(node[0].dtype()) ? node[0] : cast(node[0], DType::F64);
  const double bias = node.real("bias", 0);
  const double limit = node.real("lambd", 0.5);
  const Term above = where(op("greater", {x, limit}), x - bias, 0);
  return cast(where(op("less", {x, -limit}), x + bias, above), node[0].dtype());
}

Term cast_to(Node& node, DType dtype) {
  // These concern only float8.
  node.ignore("saturate");
  node.ignore("round_mode");
  return cast(node[0], dtype);
}

// Exporters store equal weights once, and name the others by Identity. Weights that are all ones or all zeros
// are equal by chance, and must part in training; any others are tied.
Term convert_identity(Node& node) {
  if (!node.inputs.empty() && std::holds_alternative<Terms>(node.inputs[0])) {
    node.give(0, node.inputs[0]);
    return {};
  }
  const DraftNode& source = node[0].node();
  if (source.kind != DraftNode::Kind::Parameter || !source.value || !uniform_value(*source.value))
    return node[0];
  return node.draft.weight(source.kind, "", *source.value);
}

Term random_numbers(Node& node, bool is_normal, const Shape& shape, DType dtype) {
  node.ignore("seed");  // The run's seed decides.
  Attributes attributes{{"shape", shape}, {"dtype", node.dtype("dtype", dtype)}};
  attributes[is_normal ? "mean" : "low"] = node.real(is_normal ? "mean" : "low", 0);
  attributes[is_normal ? "std" : "high"] = node.real(is_normal ? "scale" : "high", 1);
  return node.draft.call(is_normal ? "normal" : "uniform", {}, attributes);
}

Term convert_multinomial(Node& node) {
  node.ignore("seed");
  const Shape shape{node[0].size(0), checked_size(node.integer("sample_size", 1), "a sample size"),
                    node[0].size(1)};
  return cast(op("categorical", {broadcast_to(insert_axis(node[0], 1), shape)}),
              node.dtype("dtype", DType::I32));
}

constexpr std::pair<const char*, const char*> kRenamedOps[] = {{"Abs", "abs"},
                                                               {"Acos", "acos"},
                                                               {"Acosh", "acosh"},
                                                               {"And", "logical_and"},
                                                               {"Asin", "asin"},
                                                               {"Asinh", "asinh"},
                                                               {"Atan", "atan"},
                                                               {"Atanh", "atanh"},
                                                               {"BitwiseAnd", "bitwise_and"},
                                                               {"BitwiseNot", "bitwise_invert"},
                                                               {"BitwiseOr", "bitwise_or"},
                                                               {"BitwiseXor", "bitwise_xor"},
                                                               {"Ceil", "ceil"},
                                                               {"Cos", "cos"},
                                                               {"Cosh", "cosh"},
                                                               {"Div", "div"},
                                                               {"Equal", "equal"},
                                                               {"Erf", "erf"},
                                                               {"Exp", "exp"},
                                                               {"Floor", "floor"},
                                                               {"Greater", "greater"},
                                                               {"GreaterOrEqual", "greater_equal"},
                                                               {"HardSwish", "hardswish"},
                                                               {"IsNaN", "isnan"},
                                                               {"Less", "less"},
                                                               {"LessOrEqual", "less_equal"},
                                                               {"Log", "log"},
                                                               {"Mish", "mish"},
                                                               {"Mul", "mul"},
                                                               {"Neg", "neg"},
                                                               {"Not", "logical_not"},
                                                               {"Or", "logical_or"},
                                                               {"Reciprocal", "reciprocal"},
                                                               {"Relu", "relu"},
                                                               {"Round", "round"},
                                                               {"Sigmoid", "sigmoid"},
                                                               {"Sign", "sign"},
                                                               {"Sin", "sin"},
                                                               {"Sinh", "sinh"},
                                                               {"Softplus", "softplus"},
                                                               {"Softsign", "softsign"},
                                                               {"Sqrt", "sqrt"},
                                                               {"Sub", "sub"},
                                                               {"Tan", "tan"},
                                                               {"Tanh", "tanh"},
                                                               {"Where", "where"},
                                                               {"Xor", "logical_xor"}};

}  // namespace

Converters elementwise_converters() {
  Converters converters{
      {"Add", convert_add},
      {"Bernoulli",
       [](Node& n) {
         n.ignore("seed");
         return cast(op("bernoulli", {n[0]}), n.dtype("dtype", n[0].dtype()));
       }},
      {"BitCast", [](Node& n) { return op("bitcast", {n[0]}, {{"dtype", n.dtype("to")}}); }},
      {"BitShift",
       [](Node& n) {
         return op(
             n.choice("direction", {"LEFT", "RIGHT"}) == 0 ? "bitwise_left_shift" : "bitwise_right_shift",
             {n[0], n[1]});
       }},
      {"Cast", [](Node& n) { return cast_to(n, n.dtype("to")); }},
      {"CastLike", [](Node& n) { return cast_to(n, n[1].dtype()); }},
      {"Celu", [](Node& n) { return op("celu", {n[0]}, {{"alpha", n.real("alpha", 1)}}); }},
      {"Clip", convert_clip},
      {"Elu", [](Node& n) { return op("elu", {n[0]}, {{"alpha", n.real("alpha", 1)}}); }},
      {"Gelu", [](Node& n) { return op("gelu", {n[0]}, {{"approximate", n.text("approximate", "none")}}); }},
      {"HardSigmoid",
       [](Node& n) {
         return op("hardsigmoid", {n[0]}, {{"alpha", n.real("alpha", 0.2)}, {"beta", n.real("beta", 0.5)}});
       }},
      {"Identity", convert_identity},
      {"IsInf", convert_is_inf},
      {"LeakyRelu",
       [](Node& n) { return op("leaky_relu", {n[0]}, {{"negative_slope", n.real("alpha", 0.01)}}); }},
      {"Max", [](Node& n) { return combine_all(n, "maximum"); }},
      {"Mean", [](Node& n) { return combine_all(n, "add") / n.inputs.size(); }},
      {"Min", [](Node& n) { return combine_all(n, "minimum"); }},
      {"Mod", [](Node& n) { return op(n.flag("fmod") ? "fmod" : "remainder", {n[0], n[1]}); }},
      {"Multinomial", convert_multinomial},
      {"Pow", convert_pow},
      {"PRelu",
       [](Node& n) {
         if (n.opset < 7) fail("before opset 7 it is not supported");
         return op("prelu", {n[0], n.weight(1)});
       }},
      {"RandomNormal", [](Node& n) { return random_numbers(n, true, n.get<Ints>("shape"), DType::F32); }},
      {"RandomNormalLike", [](Node& n) { return random_numbers(n, true, n[0].shape(), n[0].dtype()); }},
      {"RandomUniform", [](Node& n) { return random_numbers(n, false, n.get<Ints>("shape"), DType::F32); }},
      {"RandomUniformLike", [](Node& n) { return random_numbers(n, false, n[0].shape(), n[0].dtype()); }},
      {"Selu",
       [](Node& n) {
         return op("selu", {n[0]},
                   {{"alpha", n.real("alpha", 1.6732632F)}, {"scale", n.real("gamma", 1.050701F)}});
       }},
      {"Shrink", convert_shrink},
      {"Sum", [](Node& n) { return combine_all(n, "add"); }},
      {"Swish",
       [](Node& n) {
         const double alpha = n.real("alpha", 1);
         return alpha == 1 ? op("silu", {n[0]}) : n[0] * op("sigmoid", {n[0] * alpha});
       }},
      {"ThresholdedRelu", [](Node& n) { return where(op("greater", {n[0], n.real("alpha", 1)}), n[0], 0); }},
  };
  for (const auto& [theirs, ours] : kRenamedOps) converters[theirs] = same_operands(ours);
  return converters;
}

}  // namespace toposc::onnx
