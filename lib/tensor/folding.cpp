#include "tensor/folding.h"

#include <algorithm>
#include <cstring>

namespace toposc::tensor {
namespace {

// Stored nodes are computed by the reference interpreter, which is slow.
constexpr double kMostWorkPerByte = 4;

constexpr int64_t kVaries = -1;

double contraction_work(const Graph& graph, const Node& node, const primitive::Contract& contract) {
  auto work = static_cast<double>(node.type.count());
  for (size_t axis = 0; axis < contract.left.size(); ++axis) {
    if (contract.left[axis] >= node.type.rank())
      work *= static_cast<double>(graph.type_of(node.inputs[0]).shape[axis]);
  }
  return work;
}

// What the node is made of: the bytes of stored data under it, or kVaries.
int64_t footprint_of(const Graph& graph, NodeId id, const std::vector<int64_t>& footprints) {
  const Node& node = graph.nodes[id];
  if (const auto* source = node.as<primitive::Source>()) {
    const Variable& variable = graph.variables[source->variable];
    return variable.role != Role::Input && variable.next == kNoNode ? node.type.bytes() : kVaries;
  }
  if (const auto* constant = node.as<primitive::Constant>())
    return uniform_value(constant->value) ? 0 : node.type.bytes();
  if (node.as<primitive::Scan>() != nullptr || node.as<primitive::Check>() != nullptr ||
      node.as<primitive::SumOverRanks>() != nullptr)
    return kVaries;
  int64_t total = 0;
  for (const NodeId input : graph.dependencies(id)) {
    if (footprints[input] == kVaries) return kVaries;
    total += footprints[input];
  }
  return total;
}

bool is_free(const Node& node) {
  return node.as<primitive::Composite>() != nullptr || node.as<primitive::Reshape>() != nullptr ||
         node.as<primitive::View>() != nullptr || node.as<primitive::After>() != nullptr;
}

bool is_worth_storing(const Graph& graph, const Node& node, int64_t footprint) {
  double work = 0;
  for (const NodeId input : node.inputs)
    work = std::max(work, static_cast<double>(graph.type_of(input).count()));
  if (const auto* contract = node.as<primitive::Contract>()) work = contraction_work(graph, node, *contract);
  return node.type.bytes() <= footprint && work <= kMostWorkPerByte * static_cast<double>(footprint);
}

}  // namespace

std::optional<Scalar> uniform_value(const Tensor& tensor) {
  if (tensor.count() == 0) return Scalar::integer(tensor.dtype(), 0);
  const size_t size = size_of(tensor.dtype());
  if (std::memcmp(tensor.data(), tensor.data() + size, tensor.bytes().size() - size) != 0)
    return std::nullopt;
  return tensor.at(0);
}

std::vector<Treatment> choose_treatments(const Graph& graph, bool may_store) {
  const auto count = static_cast<NodeId>(graph.nodes.size());
  const std::vector<bool> live = live_nodes(graph);
  std::vector<int64_t> footprints(count, kVaries);
  std::vector<bool> storable(count);
  for (NodeId id = 0; may_store && id < count; ++id) {
    if (!live[id]) continue;
    const Node& node = graph.nodes[id];
    footprints[id] = footprint_of(graph, id, footprints);
    if (footprints[id] <= 0 || is_free(node)) continue;
    storable[id] = is_worth_storing(graph, node, footprints[id]);
    footprints[id] = storable[id] ? node.type.bytes() : kVaries;
  }

  std::vector<bool> needed(count);
  for (const Output& output : graph.outputs) needed[output.node] = true;
  for (const Variable& variable : graph.variables) {
    if (variable.next != kNoNode && live[variable.node]) needed[variable.node] = needed[variable.next] = true;
  }
  std::vector<Treatment> treatments(count, Treatment::Unused);
  for (NodeId id = count; id-- > 0;) {
    if (!needed[id]) continue;
    treatments[id] = storable[id] ? Treatment::Stored : Treatment::Computed;
    if (storable[id]) continue;
    for (const NodeId input : graph.dependencies(id)) needed[input] = true;
  }
  return treatments;
}

}  // namespace toposc::tensor
