// Products, norms and dropout.
#include "onnx/node.h"

namespace toposc::onnx {
namespace {

Term convert_gemm(Node& node) {
  if (node[0].rank() != 2 || node[1].rank() != 2)
    fail("expected matrices, found ", node[0].type(), " and ", node[1].type());
  if (node.opset < 7) node.ignore("broadcast");
  const Term x = node.flag("transA") ? swap_last_axes(node[0]) : node[0];
  const double alpha = node.real("alpha", 1);
  const double beta = node.real("beta", 1);
  const auto scaled = [](Term term, double factor) {
    if (factor == 1) return term;
    return is_float(term.dtype()) ? term * factor : cast(cast(term, DType::F64) * factor, term.dtype());
  };
  const Term product = scaled(op(node.flag("transB") ? "linear" : "matmul", {x, node.weight(1)}), alpha);
  return node.weight(2) && beta != 0 ? product + scaled(node[2], beta) : product;
}

// A variable of its own, since an exporter may have merged it with a parameter of equal value.
Term running_statistic(Node& node, size_t index) {
  const DraftNode& source = node.weight(index) ? node[index].node() : node[0].node();
  if (source.kind != DraftNode::Kind::Parameter || !source.value) return node[index];
  return node.draft.weight(DraftNode::Kind::State, node.definition.inputs[index], *source.value);
}

Term convert_batch_norm(Node& node) {
  if (!node.flag("spatial", true)) fail("'spatial' must be 1");
  const Term x = node[0];
  // Before opset 14, asking for the statistics is what turns training on.
  const bool training =
      node.opset >= 14 ? node.flag("training_mode") : node.wants(1) && !node.flag("is_test");
  node.ignore("is_test");
  const double momentum = node.real("momentum", 0.9);
  const auto affine_operand = [&](size_t index) {
    return node.weight(index) ? cast(node[index], x.dtype()) : Term();
  };
  Attributes attributes{{"eps", node.real("epsilon", 1e-5)},
                        {"momentum", static_cast<double>(1 - static_cast<float>(momentum))}};
  if (training) {
    attributes["training"] = true;
    Ints axes = ints_between(2, x.rank());
    axes.insert(axes.begin(), 0);
    for (const size_t i : {1, 2}) {
      const Term batch = cast(reduce(i == 1 ? "mean" : "var", x, axes), node[2 + i].dtype());
      node.give(i, node[2 + i] * momentum + batch * (1 - momentum));
    }
  }
  return op("batch_norm",
            {x, running_statistic(node, 3), running_statistic(node, 4), affine_operand(1), affine_operand(2)},
            attributes);
}

// ONNX's weight and bias may have any shape that broadcasts, and another dtype than x.
Term trailing_norm(Node& node, std::string_view name, Term weight, Term bias) {
  node.ignore("stash_type");  // The ops never compute in less than f32.
  const Term x = node[0];
  const int axis = x.axis(node.integer("axis", -1));
  const Attributes attributes{{"eps", node.real("epsilon", 1e-5)}, {"axis", axis - x.rank()}};
  const Type row{x.dtype(), sizes_between(x, axis, x.rank())};
  if ((!weight || weight.type() == row) && (!bias || bias.type() == row))
    return op(name, {x, weight, bias}, attributes);
  return affine(cast(op(name, {x}, attributes), node[1].dtype()), weight, bias);
}

Term convert_layer_norm(Node& node) {
  if (node.wants(1) || node.wants(2)) {
    const Term x = cast(node[0], node.dtype("stash_type", DType::F32));
    const Ints axes = ints_between(x.axis(node.integer("axis", -1)), x.rank());
    node.give(1, reduce("mean", x, axes, true));
    node.give(2, op("rsqrt", {reduce("var", x, axes, true) + node.real("epsilon", 1e-5)}));
  }
  return trailing_norm(node, "layer_norm", node.weight(1), node.weight(2));
}

Term convert_group_norm(Node& node) {
  node.ignore("stash_type");
  const int64_t groups = checked_size(node.get<int64_t>("num_groups"), "a number of groups", 1);
  // Before opset 21 the weight and the bias are per group.
  const auto per_channel = [&](size_t index) {
    node.weight(index);
    return node.opset >= 21 ? node[index]
                            : op("repeat", {node[index]}, {{"repeats", node[0].size(1) / groups}});
  };
  return op("group_norm", {node[0], per_channel(1), per_channel(2)},
            {{"num_groups", groups}, {"eps", node.real("epsilon", 1e-5)}});
}

// A node that is off still drops when the model is trained.
Term convert_dropout(Node& node) {
  node.ignore("seed");
  node.ignore("is_test");
  const bool training = node.optional(2) && node.known_scalar(2).as_real() != 0;
  const bool has_ratio = node.optional(1) && (training || node[1].node().dependence != Dependence::Inputs);
  const double ratio =
      has_ratio ? node.known_scalar(1).as_real() : node.real("ratio", node.optional(1) ? 0 : 0.5);
  if (!training || ratio == 0) {
    node.give(1, node.draft.full(node[0].shape(),
                                 Scalar::integer(node.opset < 10 ? node[0].dtype() : DType::Bool, 1)));
    return ratio == 0 ? node[0] : op("dropout", {node[0]}, {{"p", ratio}});
  }
  // The same draw for both outputs. The mask is dead code unless something reads it.
  const Term factors = op("dropout", {node.draft.full(node[0].shape(), Scalar::integer(node[0].dtype(), 1))},
                          {{"p", ratio}, {"training", true}});
  node.give(1, op("not_equal", {factors, 0}));
  return node[0] * factors;
}

}  // namespace

Converters layer_converters() {
  return {
      {"BatchNormalization", convert_batch_norm},
      {"Dropout", convert_dropout},
      {"Einsum",
       [](Node& n) {
         return n.draft.call("einsum", n.all(), {{"equation", n.get<std::string>("equation")}});
       }},
      {"Gemm", convert_gemm},
      {"GroupNormalization", convert_group_norm},
      {"InstanceNormalization",
       [](Node& n) {
         return op("instance_norm", {n[0], n.weight(1), n.weight(2)}, {{"eps", n.real("epsilon", 1e-5)}});
       }},
      {"LayerNormalization", convert_layer_norm},
      {"MatMul", [](Node& n) { return op("matmul", {n[0], n.weight(1)}); }},
      {"RMSNormalization", [](Node& n) { return trailing_norm(n, "rms_norm", n.weight(1), {}); }},
  };
}

}  // namespace toposc::onnx
