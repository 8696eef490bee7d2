#include "train/divergence.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "reference/interpreter.h"
#include "train/agreement.h"

namespace toposc {
namespace {

enum class Health : uint8_t { Finite, Infinite, Nan };

Health health_of(const Tensor& tensor) {
  Health health = Health::Finite;
  for (int64_t i = 0, count = is_float(tensor.dtype()) ? tensor.count() : 0; i < count; ++i) {
    const double x = tensor.at(i).as_real();
    if (std::isnan(x)) return Health::Nan;
    if (std::isinf(x)) health = Health::Infinite;
  }
  return health;
}

// Walks back from a bad result, since a NaN elsewhere may be harmless, as in the branch that `where` skips.
NodeId source_of(const Graph& graph, const std::vector<Health>& health, NodeId node, Health kind) {
  while (true) {
    const std::span<const NodeId> needs = graph.dependencies(node);
    const auto bad = std::ranges::find_if(needs, [&](NodeId need) { return health[need] == kind; });
    if (bad == needs.end()) return node;
    node = *bad;
  }
}

std::string describe_node(const Graph& graph, NodeId node) {
  const Origin& origin = graph.origin_of(node);
  const char* part = "";
  if (origin.phase == Phase::Backward) part = "the gradient of ";
  if (origin.phase == Phase::Update) part = "the update of ";
  return cat(part, "'", origin.name, "' (", origin.op, ")");
}

bool has_nan(const Tensor& tensor) {
  if (tensor.dtype() != DType::F32) return health_of(tensor) == Health::Nan;
  bool found = false;
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    float x = 0;
    std::memcpy(&x, tensor.data() + (i * sizeof(x)), sizeof(x));
    found |= std::isnan(x);
  }
  return found;
}

// `values` holds the step's inputs and its old state.
std::optional<Error> first_bad_node(Model& model, const TensorMap& values, int64_t step) {
  const Graph& graph = model.graph();
  const std::vector<bool> live = live_nodes(graph);
  std::vector<NodeId> nodes;
  for (NodeId node = 0; node < std::ssize(live); ++node) {
    if (live[node] && graph.nodes[node].as<primitive::Scan>() == nullptr) nodes.push_back(node);
  }
  std::vector<Health> health(live.size());
  reference::evaluate_each(graph, nodes, model.values(values),
                           [&](NodeId node, const Tensor& value) { health[node] = health_of(value); });

  NodeId bad = graph.outputs.front().node;
  for (const Variable& variable : graph.variables) {
    if (health[bad] == Health::Finite && variable.next != kNoNode && health[variable.next] == Health::Nan)
      bad = variable.next;
  }
  if (health[bad] == Health::Finite) return std::nullopt;
  const NodeId source = source_of(graph, health, bad, health[bad]);
  std::string message = cat("step ", step, ": the first ", health[bad] == Health::Nan ? "NaN" : "infinity",
                            " is in ", describe_node(graph, source));
  const NodeId overflow = source_of(graph, health, source, Health::Infinite);
  if (overflow != source) message += cat(", from an infinity in ", describe_node(graph, overflow));
  return Error(message, graph.origin_of(source).location);
}

}  // namespace

bool any_has_nan(const TensorMap& tensors) {
  return std::ranges::any_of(tensors, [](const auto& named) { return has_nan(named.second); });
}

void explain_divergence(BatchRunner& runner, Batches& batches, Ranks& ranks, const Checkpoint& start,
                        int64_t noticed_step) {
  const auto replay = [&](int64_t end, bool stops_at_nan) {
    runner.start(start.values);
    int64_t step = start.step;
    for (; step < end; ++step) {
      runner.step(batches.rows_of(step));
      if (stops_at_nan && ranks.any(any_has_nan(runner.state()))) break;
    }
    return step;
  };
  const int64_t culprit = replay(noticed_step - 1, /*stops_at_nan=*/true);
  if (culprit < noticed_step - 1) replay(culprit, /*stops_at_nan=*/false);
  const std::span<const int64_t> rows = batches.rows_of(culprit);
  TensorMap values = runner.state();
  values.merge(runner.inputs_for(rows));
  fail_if_any(ranks, first_bad_node(runner.model_for(rows), values, culprit + 1));
  fail("step ", culprit + 1, " is not finite on this device, though it is on the reference interpreter");
}

}  // namespace toposc
