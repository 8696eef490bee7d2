#include "onnx/node.h"

namespace toposc::onnx {
namespace {

// An op on floats, applied to integers too.
Term through_floats(Term x, const std::function<Term(Term)>& apply) {
  return is_float(x.dtype()) ? apply(x) : cast(apply(cast(x, DType::F64)), x.dtype());
}

// `before` and `after` are elementwise ops around the reduction, which apply even if it has no axes.
Converter reduction(const std::string& name, const std::string& before = "", const std::string& after = "") {
  return [=](Node& node) {
    Ints axes = node.integers_from(1, "axes").value_or(Ints{});
    if (!node.flag("noop_with_empty_axes") && axes.empty()) axes = ints_between(0, node[0].rank());
    const bool keeps = node.flag("keepdims", true);
    const auto reduced = [&](Term x) {
      if (x.dtype() == DType::Bool && (name == "max" || name == "min"))
        return reduce(name == "max" ? "any" : "all", x, axes, keeps);
      return reduce(name, x, axes, keeps);
    };
    // The op has a gradient at zero, where the root of a sum has none.
    if (after == "sqrt" && is_float(node[0].dtype()) && !axes.empty())
      return reduce("vector_norm", node[0], axes, keeps);
    // In f16, the squares alone could overflow.
    Term x = before.empty() ? node[0] : op(before, {widen(node[0])});
    if (!axes.empty()) x = name == "mean" || name == "logsumexp" ? through_floats(x, reduced) : reduced(x);
    if (!after.empty()) x = through_floats(x, [&](Term sum) { return op(after, {sum}); });
    return cast(x, node[0].dtype());
  };
}

Converter position_of_extreme(const char* name) {
  return [name](Node& node) {
    return op(name, {node[0]},
              {{"axis", Ints{node.integer("axis", 0)}},
               {"keepdims", node.flag("keepdims", true)},
               {"last", node.flag("select_last_index")}});
  };
}

Converter cumulative(const char* name) {
  return [name](Node& node) {
    return op(name, {node[0]},
              {{"axis", node.known_scalar(1).as_integer()},
               {"exclusive", node.flag("exclusive")},
               {"reverse", node.flag("reverse")}});
  };
}

// Before opset 13 a row is all the axes from the given one on.
Ints row_axes(Node& node) {
  if (node.opset >= 13) return {node.integer("axis", -1)};
  return ints_between(node[0].axis(node.integer("axis", 1)), node[0].rank());
}

Term convert_hardmax(Node& node) {
  const Ints axes = row_axes(node);
  const int first = node[0].axis(axes[0]);
  const int end = first + static_cast<int>(axes.size());
  const Term rows = regroup(node[0], first, end, {element_count(sizes_between(node[0], first, end))});
  const Term hot = op("one_hot", {reduce("argmax", rows, {first})},
                      {{"num_classes", rows.size(first)}, {"axis", first}, {"dtype", rows.dtype()}});
  return reshape(hot, node[0].shape());
}

Term global_pool(std::string_view name, Term x) { return reduce(name, x, ints_between(2, x.rank()), true); }

Term norm_over(Node& node, const Ints& axes) {
  const auto order = static_cast<double>(node.integer("p", 2));
  return op("vector_norm", {node[0]}, {{"axis", axes}, {"keepdims", true}, {"ord", order}});
}

Term convert_lp_normalization(Node& node) {
  const Term norm = norm_over(node, {node.integer("axis", -1)});
  return where(op("equal", {norm, 0}), 0, node[0] / norm);
}

Term convert_mean_variance_normalization(Node& node) {
  const Ints axes = node.integers("axes", {0, 2, 3});
  const Term x = widen(node[0]);
  return cast((x - reduce("mean", x, axes, true)) / (reduce("std", x, axes, true) + 1e-9), node[0].dtype());
}

Attributes loss_attributes(Node& node) {
  return {{"axis", node[0].rank() == 2 ? -1 : 1},
          {"reduction", node.text("reduction", "mean")},
          {"ignore_index", node.integer("ignore_index", -100)}};
}

// The weights of the classes are no parameters: training would drive them toward the easy ones.
Term class_weights(Node& node) {
  const Term weights = node.optional(2);
  if (weights && weights.node().kind == DraftNode::Kind::Parameter)
    weights.node().kind = DraftNode::Kind::Frozen;
  return weights;
}

Term convert_cross_entropy(Node& node) {
  if (node.wants(1)) node.give(1, op("log_softmax", {node[0]}, {{"axis", Ints{1}}}));
  return op("cross_entropy", {node[0], node[1], class_weights(node)}, loss_attributes(node));
}

}  // namespace

Converters reduce_converters() {
  return {
      {"ArgMax", position_of_extreme("argmax")},
      {"ArgMin", position_of_extreme("argmin")},
      {"CumProd", cumulative("cumprod")},
      {"CumSum", cumulative("cumsum")},
      {"GlobalAveragePool", [](Node& n) { return global_pool("mean", n[0]); }},
      {"GlobalLpPool", [](Node& n) { return norm_over(n, ints_between(2, n[0].rank())); }},
      {"GlobalMaxPool", [](Node& n) { return global_pool("max", n[0]); }},
      {"Hardmax", convert_hardmax},
      {"LogSoftmax", [](Node& n) { return op("log_softmax", {n[0]}, {{"axis", row_axes(n)}}); }},
      {"LpNormalization", convert_lp_normalization},
      {"MeanVarianceNormalization", convert_mean_variance_normalization},
      {"NegativeLogLikelihoodLoss",
       [](Node& n) { return op("nll_loss", {n[0], n[1], class_weights(n)}, loss_attributes(n)); }},
      {"ReduceL1", reduction("sum", "abs")},
      {"ReduceL2", reduction("sum", "square", "sqrt")},
      {"ReduceLogSum", reduction("sum", "", "log")},
      {"ReduceLogSumExp", reduction("logsumexp")},
      {"ReduceMax", reduction("max")},
      {"ReduceMean", reduction("mean")},
      {"ReduceMin", reduction("min")},
      {"ReduceProd", reduction("prod")},
      {"ReduceSum", reduction("sum")},
      {"ReduceSumSquare", reduction("sum", "square")},
      {"Softmax", [](Node& n) { return op("softmax", {n[0]}, {{"axis", row_axes(n)}}); }},
      {"SoftmaxCrossEntropyLoss", convert_cross_entropy},
  };
}

}  // namespace toposc::onnx
