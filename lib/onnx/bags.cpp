#include "onnx/bags.h"

#include <algorithm>

namespace toposc::onnx {
namespace {

void expect_of_bags(bool holds) {
  if (!holds) fail("it is not a loop over embedding bags");
}

class BagMatcher {
 public:
  BagMatcher(Node& loop, int64_t count) : loop_(loop), body_(loop.graph("body")), count_(count) {}

  Term run() {
    expect_of_bags(count_ > 0 && body_.inputs.size() == 2 && body_.outputs.size() == 2);
    const NodeDef& reduction = producer(body_.outputs[1], {"ReduceSum", "ReduceMean", "ReduceMax"}, 1);
    expect_of_bags(list_of(reduction, 1, "axes") == Ints{0} && setting(reduction, "keepdims", 1) == 0);
    const NodeDef& lookup = producer(reduction.inputs[0], {"Gather"}, 2);
    expect_of_bags(setting(lookup, "axis", 0) == 0);
    const NodeDef& cut = producer(lookup.inputs[1], {"Slice"}, 4);
    expect_of_bags(cut.inputs.size() == 4 && list_of(cut, 3, "axes") == Ints{0});
    const Term indices = invariant(cut.inputs[0]);
    const int64_t size = bag_size(bounds(cut.inputs[1]), bounds(cut.inputs[2]), indices.size(0));
    const Term bags = regroup(slice(indices, 0, 0, count_ * size), 0, 1, {count_, size});
    expect_of_bags(!loop_.optional(1) || constant(body_.outputs[0]) == Ints{1});
    const char* name = reduction.op == "ReduceSum" ? "sum" : (reduction.op == "ReduceMean" ? "mean" : "max");
    return reduce(name, op("gather", {invariant(lookup.inputs[0]), bags}), {1});
  }

 private:
  const NodeDef& producer(const std::string& value, const Strings& ops, size_t least_inputs) const {
    const auto found = std::ranges::find(body_.nodes, Strings{value}, &NodeDef::outputs);
    expect_of_bags(found != body_.nodes.end() && std::ranges::count(ops, qualified_name(*found)) > 0 &&
                   found->inputs.size() >= least_inputs);
    return *found;
  }

  // Translates the body's constants alone, so that this fails on what differs from one iteration to the next.
  Term invariant(const std::string& value) const {
    expect_of_bags(body_.initializers.empty());
    GraphDef constants{.outputs = {value}};
    std::ranges::copy_if(body_.nodes, std::back_inserter(constants.nodes), [](const NodeDef& node) {
      return node.op == "Constant" || node.op == "Cast" || node.op == "Identity";
    });
    return tensor_of(loop_.run(constants, {})[0]);
  }

  Ints constant(const std::string& value) const {
    const std::optional<Tensor> tensor = loop_.draft.evaluate(invariant(value));
    if (!tensor) fail("its bounds are not constant");
    return integers_of(*tensor);
  }

  static int64_t setting(const NodeDef& node, std::string_view name, int64_t otherwise) {
    const auto found = node.attributes.find(name);
    if (found == node.attributes.end()) return otherwise;
    expect_of_bags(std::holds_alternative<int64_t>(found->second));
    return std::get<int64_t>(found->second);
  }

  // An input that older opsets have as an attribute.
  Ints list_of(const NodeDef& node, size_t input, std::string_view attribute) const {
    if (input < node.inputs.size()) return constant(node.inputs[input]);
    const auto found = node.attributes.find(attribute);
    expect_of_bags(found != node.attributes.end() && std::holds_alternative<Ints>(found->second));
    return std::get<Ints>(found->second);
  }

  // The list of which each iteration takes its own element.
  Ints bounds(const std::string& value) const {
    const NodeDef& pick = producer(producer(value, {"Unsqueeze"}, 1).inputs[0], {"Gather"}, 2);
    expect_of_bags(pick.inputs[1] == body_.inputs[0].name && invariant(pick.inputs[0]).rank() == 1);
    return constant(pick.inputs[0]);
  }

  int64_t bag_size(const Ints& starts, const Ints& ends, int64_t total) const {
    expect_of_bags(std::ssize(starts) >= count_ && std::ssize(ends) >= count_);
    const int64_t size = ends[0];
    expect_of_bags(size > 0 && size <= total / count_);
    for (int64_t i = 0; i < count_; ++i) expect_of_bags(starts[i] == i * size && ends[i] == (i + 1) * size);
    return size;
  }

  Node& loop_;
  const GraphDef& body_;
  int64_t count_;
};

}  // namespace

Term embedding_bags(Node& loop, int64_t count) { return BagMatcher(loop, count).run(); }

}  // namespace toposc::onnx
