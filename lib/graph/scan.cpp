// A body is first built in the outer graph, on stand-ins for its carries and slices. The nodes that depend
// on those are then copied into a graph of their own, and the originals are left for dead.
#include "graph/scan.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "graph/algebra.h"

namespace toposc::lang {
namespace {

// Copies nodes from one graph to another, with their origins.
class NodeCopier {
 public:
  NodeCopier(const Graph& from, Graph& to) : from_(from), to_(to) {}

  void bind(NodeId original, NodeId copy) { copies_[original] = copy; }
  NodeId copy_of(NodeId original) const { return copies_.at(original); }

  void copy(NodeId id) {
    Node node = from_.nodes[id];
    for_each_reference(node, [&](NodeId& reference) { reference = copy_of(reference); });
    const auto [origin, is_new] = origins_.try_emplace(node.origin, to_.origins.size());
    if (is_new) {
      to_.origins.push_back(from_.origins[node.origin]);
      to_.origins.back().node = kNoNode;
    }
    node.origin = origin->second;
    bind(id, static_cast<NodeId>(to_.nodes.size()));
    to_.nodes.push_back(std::move(node));
  }

 private:
  const Graph& from_;
  Graph& to_;
  std::unordered_map<NodeId, NodeId> copies_;
  std::unordered_map<int, int> origins_;
};

// Which of the nodes from the first stand-in onwards differ from one iteration to the next.
class Varying {
 public:
  Varying(const Graph& graph, const Values& stand_ins)
      : first_(stand_ins.front().id()), varies_(graph.nodes.size() - first_) {
    for (const Value value : stand_ins) varies_[value.id() - first_] = true;
    for (NodeId id = first_; id < std::ssize(graph.nodes); ++id) {
      if (std::ranges::any_of(graph.nodes[id].inputs, std::cref(*this)) ||
          std::ranges::any_of(graph.dependencies(id), std::cref(*this))) {
        varies_[id - first_] = true;
      }
    }
  }

  bool operator()(NodeId id) const { return id >= first_ && varies_[id - first_]; }

 private:
  NodeId first_;
  std::vector<bool> varies_;
};

// Such nodes cost nothing inside a body, whereas its operands are stored in full.
bool is_free_to_copy(const Node& node) {
  if (node.as<primitive::Constant>() != nullptr) return node.type.count() == 1;
  return node.as<primitive::View>() != nullptr || node.as<primitive::Iota>() != nullptr;
}

struct BodyNodes {
  std::set<NodeId> copied;
  std::set<NodeId> captured;
  std::set<NodeId> used_stand_ins;
};

BodyNodes find_body(const Graph& graph, const Values& stand_ins, const Varying& varies,
                    const Values& results) {
  BodyNodes body;
  std::vector<NodeId> pending;
  for (const Value result : results) pending.push_back(result.id());
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (std::ranges::binary_search(stand_ins, id, {}, &Value::id)) {
      body.used_stand_ins.insert(id);
    } else if (!varies(id) && !is_free_to_copy(graph.nodes[id])) {
      body.captured.insert(id);
    } else if (body.copied.insert(id).second) {
      Node node = graph.nodes[id];
      for_each_reference(node, [&](NodeId reference) { pending.push_back(reference); });
    }
  }
  return body;
}

std::shared_ptr<const Graph> extract_body(const Graph& graph, const Values& arguments,
                                          const std::set<NodeId>& nodes, const Values& results) {
  auto body = std::make_shared<Graph>();
  body->training = graph.training;
  Builder builder(*body);
  NodeCopier copier(graph, *body);
  for (const Value argument : arguments)
    copier.bind(argument.id(), builder.declare({}, argument.type()).id());
  for (const NodeId id : nodes) copier.copy(id);
  for (const Value result : results) body->outputs.push_back({.node = copier.copy_of(result.id())});
  return body;
}

// Nothing outside the loop may refer to a node that has a value only inside it.
void seal(Graph& graph, const Varying& varies, NodeId first) {
  for (const Variable& variable : graph.variables) {
    if (varies(variable.next)) fail("'", variable.name, "' cannot be updated inside a scan; make it a carry");
  }
  for (NodeId id = first; id < std::ssize(graph.nodes); ++id) {
    Origin& origin = graph.origins[graph.nodes[id].origin];
    if (varies(origin.node)) origin.node = kNoNode;
  }
}

Value stand_in_for_slice(Value sequence, int64_t length) {
  if (sequence.rank() == 0 || sequence.size(0) != length) {
    fail("a scan of ", length, " steps expects sequences of that length, found ", sequence.type());
  }
  return stand_in(sequence.builder(),
                  {sequence.dtype(), sizes_of(sequence, axes_between(1, sequence.rank()))});
}

void check_carries(const Values& first, const Values& next) {
  if (next.size() != first.size()) {
    fail("expected a scan's body to give ", first.size(), " carries, found ", next.size());
  }
  for (size_t i = 0; i < first.size(); ++i) {
    if (next[i].type() != first[i].type()) {
      fail("expected carry ", i, " of a scan to stay ", first[i].type(), ", found ", next[i].type());
    }
  }
}

}  // namespace

ScanValues scan(Builder& builder, int64_t length, const Values& carries, const Values& sequences,
                const ScanBody& body, bool reverse) {
  Graph& graph = builder.graph();
  const int origin = builder.origin();
  const Values sliced = joined(sequences, {builder.iota(length)});
  Values arguments;
  Values slices;
  for (const Value carry : carries) arguments.push_back(stand_in(builder, carry.type()));
  for (const Value sequence : sliced) slices.push_back(stand_in_for_slice(sequence, length));
  const Values stand_ins = joined(arguments, slices);

  builder.iterations().push_back(slices.back());
  const ScanValues step = body(arguments, {slices.begin(), slices.end() - 1});
  builder.iterations().pop_back();
  builder.resume(origin);
  check_carries(carries, step.carries);

  // The stack of a sequence's own slices is that sequence.
  const auto slice_number = [&](Value value) {
    return std::ranges::find(slices, value.id(), &Value::id) - slices.begin();
  };
  Values results = step.carries;
  std::ranges::copy_if(step.outputs, std::back_inserter(results),
                       [&](Value output) { return slice_number(output) == std::ssize(slices); });
  const Varying varies(graph, stand_ins);
  const BodyNodes nodes = find_body(graph, stand_ins, varies, results);
  seal(graph, varies, stand_ins.front().id());

  primitive::Scan loop{.length = length, .carries = static_cast<int>(carries.size())};
  Values operands = carries;
  for (size_t i = 0; i < slices.size(); ++i) {
    if (!nodes.used_stand_ins.contains(slices[i].id())) continue;
    arguments.push_back(slices[i]);
    operands.push_back(reverse ? flip(sliced[i], 0) : sliced[i]);
    ++loop.sequences;
  }
  for (const NodeId id : nodes.captured) {
    arguments.push_back(builder.value(id));
    operands.push_back(builder.value(id));
  }
  loop.body = extract_body(graph, arguments, nodes.copied, results);

  const Value node = builder.add(std::move(loop), operands, {DType::Bool, {0}});
  ScanValues last;
  int index = 0;
  for (const Value carry : carries) {
    last.carries.push_back(builder.add(primitive::Result{index++}, {node}, carry.type()));
  }
  for (const Value output : step.outputs) {
    if (slice_number(output) < std::ssize(slices)) {
      last.outputs.push_back(sliced[slice_number(output)]);
      continue;
    }
    const Value stack =
        builder.add(primitive::Result{index++}, {node}, {output.dtype(), joined({length}, output.shape())});
    last.outputs.push_back(reverse ? flip(stack, 0) : stack);
  }
  return last;
}

Values inline_body(Builder& builder, const Graph& body, const Values& arguments,
                   const std::function<Value(NodeId original, Value copy)>& substitute) {
  NodeCopier copier(body, builder.graph());
  for (NodeId id = 0; id < std::ssize(body.nodes); ++id) {
    if (const auto* source = body.nodes[id].as<primitive::Source>()) {
      copier.bind(id, arguments[source->variable].id());
    } else {
      copier.copy(id);
      copier.bind(id, substitute(id, builder.value(copier.copy_of(id))).id());
    }
  }
  Values outputs;
  for (const Output& output : body.outputs) outputs.push_back(builder.value(copier.copy_of(output.node)));
  return outputs;
}

}  // namespace toposc::lang
