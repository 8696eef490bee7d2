// The reference interpreter: plain loops over the primitives, which define every result.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "graph/graph.h"
#include "runtime/session.h"

namespace toposc::reference {

// Gives a variable's value, by its index in Graph::variables. It is asked only for what is needed.
using Variables = std::function<Tensor(int variable)>;

// The values of `nodes`, at a cost that depends only on what they need. A result may share its memory with a
// variable or a constant. A failed Check is an Error with the node's name and location.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const NodeId> nodes, const Variables& variables);
Tensor evaluate(const Graph& graph, NodeId node, const Variables& variables);

// The same, but hands over each value in the graph's order, and keeps none longer than it is needed.
void evaluate_each(const Graph& graph, std::span<const NodeId> nodes, const Variables& variables,
                   const std::function<void(NodeId, const Tensor&)>& visit);

// The nodes that bear a name and that a step computes, in the graph's order.
std::vector<NodeId> named_nodes(const Graph& graph);

// Copies the graph. Parameters and state start from `variables`, and inputs as zeros. The ports are the
// inputs and the variables with a `next` that a step needs, in the graph's order, and then the outputs.
std::unique_ptr<Session> open(const Graph& graph, const Variables& variables);

}  // namespace toposc::reference
