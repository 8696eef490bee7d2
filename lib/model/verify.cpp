#include "model/verify.h"

#include <algorithm>
#include <cmath>

#include "model/inputs.h"
#include "reference/interpreter.h"

namespace toposc {
namespace {

// An element may be off by a share of the tensor's largest, since a sum's error follows its terms and not
// its result, and by a floor for results that cancel to nothing.
double tolerance_for(const Tensor& expected, DType dtype) {
  double largest = 0;
  for (int64_t i = 0, count = expected.count(); i < count; ++i) {
    const double magnitude = std::abs(expected.at(i).as_real());
    if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
  }
  switch (dtype) {
    case DType::F64:
      return (1e-9 * largest) + 1e-13;
    case DType::F32:
      return (1e-4 * largest) + 1e-6;
    default:
      return ((dtype == DType::F16 ? 4e-3 : 3e-2) * largest) + 1e-4;
  }
}

struct Observed {
  std::string name;
  NodeId node = kNoNode;
  Tensor value;
};

std::optional<Error> first_difference(const Graph& graph, const std::vector<Observed>& observed,
                                      const VariableValues& values) {
  std::multimap<NodeId, const Observed*> by_node;
  std::vector<NodeId> nodes;
  for (const Observed& each : observed) {
    if (!by_node.contains(each.node)) nodes.push_back(each.node);
    by_node.emplace(each.node, &each);
  }
  std::optional<Error> first;
  reference::evaluate_each(graph, nodes, values, [&](NodeId node, const Tensor& expected) {
    for (auto [each, end] = by_node.equal_range(node); each != end && !first; ++each) {
      const std::string difference = describe_difference(expected, each->second->value, graph.precision);
      if (difference.empty()) continue;
      first.emplace(cat("'", each->second->name, "' differs from the reference: ", difference),
                    graph.origin_of(node).location, ExitStatus::ResultsDiffer);
    }
  });
  return first;
}

std::vector<Observed> observe_step(const Graph& graph, Session& session) {
  session.step();
  std::map<std::string_view, NodeId> outputs;
  std::map<std::string_view, NodeId> updates;
  for (const Output& output : graph.outputs) outputs[output.name] = output.node;
  for (const Variable& variable : graph.variables) updates[variable.name] = variable.next;
  std::vector<Observed> observed;
  for (const auto& [name, value] : read_ports(session, Port::Kind::Output))
    observed.push_back({name, outputs.at(name), value});
  for (const auto& [name, value] : read_ports(session, Port::Kind::State)) {
    if (updates.at(name) != kNoNode) observed.push_back({name, updates.at(name), value});
  }
  return observed;
}

// Compiles the graph again with every named node as an output. That undoes fusion, and may hide the fault.
std::optional<Error> first_differing_node(Model& model, const TensorMap& before) {
  Graph graph = model.graph();
  graph.outputs.clear();
  std::set<std::string> names;
  for (const NodeId node : reference::named_nodes(model.graph())) {
    const std::string& name = graph.origin_of(node).name;
    if (names.insert(name).second) graph.outputs.push_back({name, node});
  }
  CompileOptions options = model.options().compile;
  options.budget_bytes = 0;
  const std::unique_ptr<Session> session = open(graph, model.values(before), options);
  write_inputs(*session, before);
  return first_difference(graph, observe_step(graph, *session), model.values(before));
}

}  // namespace

std::string describe_difference(const Tensor& expected, const Tensor& found, DType precision) {
  const DType dtype = expected.dtype() == DType::F32 ? precision : expected.dtype();
  const double tolerance = is_float(dtype) ? tolerance_for(expected, dtype) : -1;
  for (int64_t i = 0, count = expected.count(); i < count; ++i) {
    const Scalar want = expected.at(i);
    const Scalar got = found.at(i);
    const bool both_nan = std::isnan(want.as_real()) && std::isnan(got.as_real());
    if (want == got || both_nan || std::abs(want.as_real() - got.as_real()) <= tolerance) continue;
    return cat("element ", i, " of ", expected.type(), " is ", got, ", not ", want);
  }
  return "";
}

void verified_step(Model& model, Session& session, const TensorMap& inputs) {
  TensorMap before = read_state(session);
  before.insert(inputs.begin(), inputs.end());
  const std::optional<Error> difference =
      first_difference(model.graph(), observe_step(model.graph(), session), model.values(before));
  if (!difference) return;
  if (const std::optional<Error> earliest = first_differing_node(model, before)) throw Error(*earliest);
  throw Error(cat(difference->what(), "\nnote: no node differs when each is compiled as an output"),
              difference->location, difference->status);
}

}  // namespace toposc
