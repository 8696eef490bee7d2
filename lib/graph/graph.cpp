#include "graph/graph.h"

namespace toposc {

NodeId Graph::resolve(NodeId id) const {
  while (const auto* composite = nodes[id].as<primitive::Composite>()) id = composite->result;
  return id;
}

std::span<const NodeId> Graph::dependencies(NodeId id) const {
  if (const auto* composite = nodes[id].as<primitive::Composite>()) return {&composite->result, 1};
  return nodes[id].inputs;
}

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes.size());
  std::vector<NodeId> pending;
  const auto need = [&](NodeId id) {
    if (id == kNoNode || live[id]) return;
    live[id] = true;
    pending.push_back(id);
  };
  for (const Output& output : graph.outputs) need(output.node);
  for (const Variable& variable : graph.variables) {
    if (graph.training && variable.next != kNoNode) need(variable.node);
  }
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    for (const NodeId input : graph.dependencies(id)) need(input);
    if (const auto* source = graph.nodes[id].as<primitive::Source>())
      need(graph.variables[source->variable].next);
  }
  return live;
}

}  // namespace toposc
