#include "reference/interpreter.h"

#include <algorithm>
#include <unordered_map>

#include "reference/arrays.h"

namespace toposc::reference {
namespace {

using Tensors = std::vector<Tensor>;

// The nodes that some others need, in order. A Scan's body is planned once and run many times.
class Evaluation {
 public:
  Evaluation(const Graph& graph, std::span<const NodeId> wanted);

  void run(const Variables& variables, const std::function<void(NodeId, const Tensor&)>& visit) const;
  // The wanted nodes' values, in the order that they were asked for.
  Tensors run(const Variables& variables) const;

 private:
  struct Use {
    NodeId last_reader = kNoNode;
    bool wanted = false;
  };

  const Graph& graph_;
  std::span<const NodeId> wanted_;
  std::vector<NodeId> order_;
  std::unordered_map<NodeId, Use> uses_;
};

Tensors run_scan(const primitive::Scan& scan, const Tensors& operands) {
  const Graph& body = *scan.body;
  std::vector<NodeId> outputs;
  Tensors results(operands.begin(), operands.begin() + scan.carries);
  for (const Output& output : body.outputs) {
    outputs.push_back(output.node);
    if (std::ssize(outputs) <= scan.carries) continue;
    Type stack = body.type_of(output.node);
    stack.shape.insert(stack.shape.begin(), scan.length);
    results.emplace_back(std::move(stack));
  }
  const Evaluation iteration(body, outputs);
  for (int64_t step = 0; step < scan.length; ++step) {
    const Tensors values = iteration.run([&](int variable) {
      if (variable < scan.carries) return results[variable];
      if (variable >= scan.carries + scan.sequences) return operands[variable];
      Tensor slice(body.type_of(body.variables[variable].node));
      std::copy_n(operands[variable].data() + (step * slice.type().bytes()), slice.type().bytes(),
                  slice.data());
      return slice;
    });
    std::copy_n(values.begin(), scan.carries, results.begin());
    for (size_t i = scan.carries; i < values.size(); ++i) {
      std::ranges::copy(values[i].bytes(), results[i].data() + (step * values[i].type().bytes()));
    }
  }
  return results;
}

// Its other sizes may be too large to loop over.
bool is_plainly_empty(const Node& node) {
  return node.type.count() == 0 && node.as<primitive::Check>() == nullptr &&
         node.as<primitive::Scan>() == nullptr;
}

// Computes one node. For a Result, `in` is all of its Scan's results.
struct NodeEvaluator {
  const Graph& graph;
  const Node& node;
  const Variables& variables;
  const Tensors& in;

  Tensors operator()(const primitive::Source& source) const {
    const Tensor value = variables(source.variable);
    ensure(value.type() == node.type, "a variable's value has its declared type");
    return {value};
  }
  Tensors operator()(const primitive::Constant& constant) const { return {constant.value}; }
  Tensors operator()(primitive::Iota /*unused*/) const { return {iota(node.type)}; }
  Tensors operator()(primitive::Composite /*unused*/) const { return in; }
  Tensors operator()(primitive::Map how) const { return {map(how.op, in, node.type)}; }
  Tensors operator()(primitive::Reshape /*unused*/) const { return {in[0].reshaped(node.type.shape)}; }
  Tensors operator()(const primitive::View& how) const { return {view(how, in[0], node.type.shape)}; }
  Tensors operator()(const primitive::Fold& how) const { return {fold(how.window, in[0], node.type)}; }
  Tensors operator()(primitive::Concat how) const { return {concat(how.axis, in, node.type)}; }
  Tensors operator()(const primitive::Reduce& how) const { return {reduce(how, in[0], node.type)}; }
  Tensors operator()(const primitive::Contract& how) const {
    return {contract(how, in[0], in[1], node.type)};
  }
  Tensors operator()(primitive::Gather how) const {
    return {gather(how.batch_rank, in[0], in[1], node.type)};
  }
  Tensors operator()(const primitive::Scatter& how) const { return {scatter(how, in[0], in[1], in[2])}; }
  Tensors operator()(const primitive::Check& check) const {
    if (std::ranges::count(in[1].bytes(), std::byte{0}) == 0) return {in[0]};
    const Origin& origin = graph.origins[node.origin];
    throw Error(cat("node '", origin.name, "': ", check.message), origin.location);
  }
  Tensors operator()(primitive::After /*unused*/) const { return {in[0]}; }
  // The interpreter is always a job's only rank.
  Tensors operator()(primitive::SumOverRanks /*unused*/) const {
    Tensors flat;
    for (const Tensor& part : in) flat.push_back(part.reshaped({part.count()}));
    return {concat(0, flat, node.type)};
  }
  Tensors operator()(const primitive::Scan& scan) const { return run_scan(scan, in); }
  Tensors operator()(primitive::Result result) const { return {in[result.index]}; }
};

Evaluation::Evaluation(const Graph& graph, std::span<const NodeId> wanted) : graph_(graph), wanted_(wanted) {
  const auto need = [&](NodeId id) -> Use& {
    const auto [use, is_new] = uses_.try_emplace(id);
    if (is_new) order_.push_back(id);
    return use->second;
  };
  for (const NodeId id : wanted) need(id).wanted = true;
  for (size_t next = 0; next != order_.size();) {
    const NodeId reader = order_[next++];
    for (const NodeId input : graph.dependencies(reader)) {
      Use& use = need(input);
      use.last_reader = std::max(use.last_reader, reader);
    }
  }
  std::ranges::sort(order_);
}

void Evaluation::run(const Variables& variables,
                     const std::function<void(NodeId, const Tensor&)>& visit) const {
  std::unordered_map<NodeId, Tensors> values;
  for (const NodeId id : order_) {
    Tensors operands;
    for (const NodeId input : graph_.dependencies(id)) {
      const Tensors& value = values.at(input);
      operands.insert(operands.end(), value.begin(), value.end());
    }
    for (const NodeId input : graph_.dependencies(id)) {
      if (uses_.at(input).last_reader == id) values.erase(input);
    }
    const Node& node = graph_.nodes[id];
    Tensors value = is_plainly_empty(node)
                        ? Tensors{Tensor(node.type)}
                        : std::visit(NodeEvaluator{graph_, node, variables, operands}, node.primitive);
    const Use& use = uses_.at(id);
    if (use.wanted) visit(id, value.front());
    if (use.last_reader != kNoNode) values.emplace(id, std::move(value));
  }
}

Tensors Evaluation::run(const Variables& variables) const {
  std::unordered_map<NodeId, Tensor> found;
  run(variables, [&](NodeId id, const Tensor& value) { found.emplace(id, value); });
  Tensors results;
  for (const NodeId id : wanted_) results.push_back(found.at(id));
  return results;
}

}  // namespace

std::vector<Tensor> evaluate(const Graph& graph, std::span<const NodeId> nodes, const Variables& variables) {
  return Evaluation(graph, nodes).run(variables);
}

Tensor evaluate(const Graph& graph, NodeId node, const Variables& variables) {
  return evaluate(graph, {&node, 1}, variables).front();
}

void evaluate_each(const Graph& graph, std::span<const NodeId> nodes, const Variables& variables,
                   const std::function<void(NodeId, const Tensor&)>& visit) {
  Evaluation(graph, nodes).run(variables, visit);
}

std::vector<NodeId> named_nodes(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<NodeId> named;
  for (NodeId id = 0; id < std::ssize(live); ++id) {
    if (live[id] && graph.origin_of(id).node == id) named.push_back(id);
  }
  return named;
}

}  // namespace toposc::reference
