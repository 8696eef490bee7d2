// A value is rounded once, as soon as it is made and beneath any view of it. So no window is stored, a fixed
// weight is stored rounded, and the forward and backward passes share one copy.
#include "graph/precision.h"

#include <unordered_map>
#include <utility>

#include "graph/op.h"

namespace toposc {
namespace {

// The node whose elements this one only rearranges, if any.
NodeId viewed_node(const Node& node) {
  if (const auto* composite = node.as<primitive::Composite>()) return composite->result;
  const bool is_view = node.as<primitive::View>() != nullptr || node.as<primitive::Reshape>() != nullptr;
  return is_view ? node.inputs[0] : kNoNode;
}

bool is_single_product(const Node& node) {
  return node.as<primitive::Contract>() != nullptr && node.type.dtype == DType::F32;
}

class ProductRounder {
 public:
  // The graph's variables from `first_invariant` on are to be given rounded, as further variables.
  ProductRounder(Graph& graph, DType precision, int first_invariant)
      : graph_(graph),
        precision_(precision),
        first_invariant_(first_invariant),
        is_wanted_(graph.nodes.size()),
        moved_(graph.nodes.size()),
        rounded_(graph.nodes.size()) {}

  // Gives the variables of which those further ones are copies.
  std::vector<int> run() && {
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    for (auto id = static_cast<NodeId>(nodes.size()); id-- > 0;) survey(id, nodes[id]);
    for (NodeId id = 0; id < nodes.size(); ++id) {
      moved_[id] = add(rewritten(id, nodes[id]));
      if (is_wanted_[id]) rounded_[id] = add_rounded(id, nodes[id]);
    }
    const auto follow = [&](NodeId& id) { id = id == kNoNode ? id : moved_[id]; };
    for (Origin& origin : graph_.origins) follow(origin.node);
    for (Output& output : graph_.outputs) follow(output.node);
    for (Variable& variable : graph_.variables) {
      follow(variable.node);
      follow(variable.next);
    }
    graph_.variables.insert(graph_.variables.end(), new_variables_.begin(), new_variables_.end());
    return std::move(copied_variables_);
  }

 private:
  // What every iteration of a scan sees whole is rounded outside it.
  void survey(NodeId id, Node& node) {
    if (auto* scan = std::get_if<primitive::Scan>(&node.primitive)) {
      auto body = std::make_shared<Graph>(*scan->body);
      rounded_operands_[id] = ProductRounder(*body, precision_, scan->carries + scan->sequences).run();
      scan->body = std::move(body);
      for (const int operand : rounded_operands_[id]) is_wanted_[node.inputs[operand]] = true;
    }
    if (is_single_product(node)) is_wanted_[node.inputs[0]] = is_wanted_[node.inputs[1]] = true;
    if (is_wanted_[id] && viewed_node(node) != kNoNode) is_wanted_[viewed_node(node)] = true;
  }

  Node rewritten(NodeId id, const Node& old) {
    Node node = old;
    lang::for_each_reference(node, [&](NodeId& reference) { reference = moved_[reference]; });
    if (is_single_product(old)) node.inputs = {rounded_[old.inputs[0]], rounded_[old.inputs[1]]};
    if (const auto operands = rounded_operands_.find(id); operands != rounded_operands_.end()) {
      for (const int operand : operands->second) node.inputs.push_back(rounded_[old.inputs[operand]]);
    }
    return node;
  }

  NodeId add_rounded(NodeId id, const Node& old) {
    const NodeId viewed = viewed_node(old);
    if (old.as<primitive::Composite>() != nullptr) return rounded_[viewed];
    Node node = {primitive::Map{ScalarOp::Cast}, {moved_[id]}, {precision_, old.type.shape}, old.origin};
    const auto* source = old.as<primitive::Source>();
    if (viewed != kNoNode) {
      node.primitive = old.primitive;
      node.inputs = {rounded_[viewed]};
    } else if (source != nullptr && source->variable >= first_invariant_) {
      node.primitive = primitive::Source{static_cast<int>(graph_.variables.size() + new_variables_.size())};
      node.inputs.clear();
      new_variables_.push_back({.node = static_cast<NodeId>(graph_.nodes.size())});
      copied_variables_.push_back(source->variable);
    }
    return add(std::move(node));
  }

  NodeId add(Node node) {
    graph_.nodes.push_back(std::move(node));
    return static_cast<NodeId>(graph_.nodes.size()) - 1;
  }

  Graph& graph_;
  DType precision_;
  int first_invariant_;
  std::vector<bool> is_wanted_;  // These three are by old id.
  std::vector<NodeId> moved_;
  std::vector<NodeId> rounded_;
  std::unordered_map<NodeId, std::vector<int>> rounded_operands_;  // By scan.
  std::vector<Variable> new_variables_;
  std::vector<int> copied_variables_;
};

}  // namespace

void round_products(Graph& graph) {
  if (graph.precision != DType::F32) ProductRounder(graph, graph.precision, INT32_MAX).run();
}

}  // namespace toposc
