// One step of a model: typed nodes in dependency order, the variables they read, and what comes out.
// A training step is a graph like any other, whose parameters have a `next`.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "graph/primitive.h"

namespace toposc {

enum class Phase : uint8_t { Forward, Backward, Update };

// The node, as the user wrote it, on whose behalf other nodes were made.
struct Origin {
  std::string name;  // With its function calls: "h.0.attn.scores".
  std::string op;
  Location location;
  Phase phase = Phase::Forward;
  NodeId node = kNoNode;  // The node that bears the name, if one does.
};

// A named op with its attributes. Defined with the op records.
struct OpCall;

struct Node {
  Primitive primitive;
  std::vector<NodeId> inputs;  // All are earlier nodes, as is a Composite's result.
  Type type;
  int origin = 0;
  std::shared_ptr<const OpCall> call;  // Of a Composite.

  template <typename P>
  const P* as() const {
    return std::get_if<P>(&primitive);
  }
};

enum class Role : uint8_t { Input, Parameter, State };

struct Variable {
  std::string name;
  Role role = Role::Input;
  NodeId node = kNoNode;
  // Its value in the following step. All updates happen at once, after the step.
  NodeId next = kNoNode;
  bool frozen = false;
  // Made by the compiler, as an optimiser's moments are: kept in checkpoints, but not with the weights.
  bool internal = false;
  // Makes the value from the run's seed when no file gives it. Empty if a file must.
  std::function<Tensor(uint64_t seed)> initial;
};

struct Output {
  std::string name;
  NodeId node = kNoNode;
};

struct Graph {
  std::string name;
  // Whether dropout drops, and batch norm uses and records the batch's statistics.
  bool training = false;
  bool distributed = false;      // It is one rank's part of a training step.
  DType precision = DType::F32;  // Of the operands of products, once `round_products` has run.
  std::vector<Node> nodes;
  std::vector<Origin> origins = {{}};
  std::vector<Variable> variables;
  std::vector<Output> outputs;

  const Type& type_of(NodeId id) const { return nodes[id].type; }
  const Origin& origin_of(NodeId id) const { return origins[nodes[id].origin]; }
  // The first node that is not a Composite, following results from `id`.
  NodeId resolve(NodeId id) const;
  // The nodes that must be computed before `id` can be.
  std::span<const NodeId> dependencies(NodeId id) const;
};

// For each node, whether a step computes it: the outputs need it, or the `next` of a variable that is
// needed does. Parameters and state that training updates are needed even if no output reads them.
std::vector<bool> live_nodes(const Graph& graph);

}  // namespace toposc
