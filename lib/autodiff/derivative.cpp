#include "autodiff/derivative.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "autodiff/rules.h"
#include "graph/algebra.h"
#include "graph/scan.h"

namespace toposc::lang {
namespace {

bool has_own_derivative(const Node& node) { return node.call && node.call->op->derivative != nullptr; }

// The nodes that a node's cotangent is passed on to.
std::span<const NodeId> upstream(const Graph& graph, NodeId id) {
  const Node& node = graph.nodes[id];
  if (node.as<primitive::After>() != nullptr) return {node.inputs.data(), 1};
  return has_own_derivative(node) ? node.inputs : graph.dependencies(id);
}

class ReverseSweep {
 public:
  ReverseSweep(const Values& ys, const Values& xs)
      : builder_(xs.front().builder()), graph_(builder_.graph()) {
    find_active(ys, xs);
  }

  void add(NodeId id, Value cotangent) {
    if (!cotangent || !active_.contains(id)) return;
    ensure(cotangent.type() == graph_.type_of(id), "a cotangent has its value's type");
    Value& total = cotangents_[id];
    total = total ? total + cotangent : cotangent;
  }

  // Passes on the cotangents of the nodes from `first` on.
  void run_back_to(NodeId first) {
    const int origin = builder_.origin();
    for (; !order_.empty() && order_.back() >= first; order_.pop_back()) {
      const NodeId id = order_.back();
      if (!cotangents_.contains(id) && !results_.contains(id)) continue;
      resume_backward(graph_.nodes[id].origin);
      pass_on(id);
    }
    builder_.resume(origin);
  }

  // Each x's place in `xs`, with the first node that passes a cotangent to it. Latest first.
  std::vector<std::pair<NodeId, size_t>> first_readers(const Values& xs) const {
    std::unordered_map<NodeId, NodeId> first;
    for (const NodeId id : order_) {
      for (const NodeId input : upstream(graph_, id)) first.try_emplace(input, id);
    }
    std::vector<std::pair<NodeId, size_t>> readers;
    for (const Value x : xs) readers.emplace_back(first[x.id()], readers.size());
    std::ranges::sort(readers, std::greater());
    return readers;
  }

  Value cotangent_of(NodeId id) const {
    const auto found = cotangents_.find(id);
    return found != cotangents_.end() ? found->second : Value();
  }

 private:
  // Active nodes are the floats, and the Scans, on a path from an x to a y.
  void find_active(const Values& ys, const Values& xs) {
    const NodeId first = std::ranges::min(xs, {}, &Value::id).id();
    std::vector<NodeId> reached;
    std::unordered_set<NodeId> seen;
    const auto reach = [&](NodeId id) {
      const bool differentiable =
          is_float(graph_.type_of(id).dtype) || graph_.nodes[id].as<primitive::Scan>() != nullptr;
      if (id >= first && differentiable && seen.insert(id).second) reached.push_back(id);
    };
    for (const Value y : ys) reach(y.id());
    for (size_t next = 0; next != reached.size();) {
      const NodeId id = reached[next++];
      for (const NodeId input : upstream(graph_, id)) reach(input);
    }
    std::ranges::sort(reached);
    for (const Value x : xs) active_.insert(x.id());
    for (const NodeId id : reached) {
      if (std::ranges::none_of(upstream(graph_, id), [&](NodeId input) { return active_.contains(input); }))
        continue;
      active_.insert(id);
      order_.push_back(id);
    }
  }

  void resume_backward(int forward) {
    const auto [known, is_new] = backward_origins_.try_emplace(forward);
    if (is_new) {
      Origin origin = graph_.origins[forward];
      origin.phase = Phase::Backward;
      origin.node = kNoNode;
      known->second = builder_.begin(std::move(origin));
    }
    builder_.resume(known->second);
  }

  void pass_on(NodeId id) {
    const Value cotangent = cotangent_of(id);
    const Node& node = graph_.nodes[id];
    if (const auto* result = node.as<primitive::Result>()) {
      Values& results = results_[node.inputs[0]];
      results.resize(std::max<size_t>(results.size(), result->index + 1));
      Value& total = results[result->index];
      total = total ? total + cotangent : cotangent;
    } else if (has_own_derivative(node)) {
      const auto derivative = node.call->op->derivative;
      const Call call(builder_.value(id));
      const Values cotangents = derivative(call, cotangent);
      for (size_t i = 0; i < cotangents.size(); ++i) add(call[i].id(), cotangents[i]);
    } else if (const auto* composite = node.as<primitive::Composite>()) {
      add(composite->result, cotangent);
    } else {
      pass_through_primitive(builder_.value(id), cotangent);
    }
  }

  void pass_through_primitive(Value node, Value cotangent) {
    const std::vector<NodeId> inputs = graph_.nodes[node.id()].inputs;
    std::vector<bool> wanted(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) wanted[i] = active_.contains(inputs[i]);
    const Values cotangents = cotangent ? input_cotangents(node, cotangent, wanted)
                                        : scan_cotangents(node, results_.at(node.id()), wanted);
    for (size_t i = 0; i < inputs.size(); ++i) add(inputs[i], cotangents[i]);
  }

  Builder& builder_;
  const Graph& graph_;
  std::unordered_set<NodeId> active_;
  std::vector<NodeId> order_;  // The active nodes that have an active input, and have yet to pass on.
  std::unordered_map<NodeId, Value> cotangents_;
  std::map<NodeId, Values> results_;  // The cotangents of each Scan's results.
  std::unordered_map<int, int> backward_origins_;
};

}  // namespace

Values pull_back(const Values& ys, const Values& cotangents, const Values& xs,
                 const std::function<void(size_t, Value)>& on_found) {
  if (xs.empty()) return {};
  ReverseSweep sweep(ys, xs);
  for (size_t i = 0; i < ys.size(); ++i) sweep.add(ys[i].id(), cotangents[i]);
  Values found(xs.size());
  for (const auto& [reader, place] : sweep.first_readers(xs)) {
    sweep.run_back_to(reader);
    found[place] = sweep.cotangent_of(xs[place].id());
    if (on_found && found[place]) on_found(place, found[place]);
  }
  return found;
}

Value vjp(Value y, Value x, Value cotangent) {
  const Value found = pull_back({y}, {cotangent}, {x}).front();
  return found ? found : x.builder().zeros(x.type());
}

// A vjp is linear in its cotangent, so its own vjp with respect to that cotangent is the transposed map.
Value jvp(Value y, Value x, Value tangent) {
  const Value cotangent = stand_in(y.builder(), y.type());
  return vjp(vjp(y, x, cotangent), cotangent, tangent);
}

Value jacobian(Value y, Value x) {
  Builder& builder = y.builder();
  // A row at a time by reverse mode, or a column at a time by forward mode, whichever takes fewer.
  const bool by_rows = y.count() <= x.count();
  const Value seeded = by_rows ? y : x;
  const Value places = builder.iota(seeded.count());
  const auto one_line = [&](const Values&, const Values& place) {
    const Value seed = reshape(cast(equal(places, place[0]), seeded.dtype()), seeded.shape());
    return ScanValues{.outputs = {by_rows ? vjp(y, x, seed) : jvp(y, x, seed)}};
  };
  const Value lines = scan(builder, seeded.count(), {}, {places}, one_line).outputs.front();
  return cast(reshape(by_rows ? lines : move_axis(lines, 0, y.rank()), joined(y.shape(), x.shape())),
              x.dtype());
}

}  // namespace toposc::lang
