// Adds nodes to a graph:
//
//   Builder builder(graph);
//   Value x = builder.declare({.name = "x"}, {DType::F32, {2, 3}});
//   builder.begin({.name = "y", .op = "softmax"});
//   Value y = builder.finish(call(builder, "softmax", {x * 2}, {{"axis", -1}}));
//   builder.output("y", y);
//
// Named ops are in ops/registry.h, the primitives and operators in graph/algebra.h, loops in graph/scan.h.
// Equal nodes are never merged here, because a derivative may be taken with respect to just one of them.
#pragma once

#include <unordered_map>

#include "graph/op.h"

namespace toposc::lang {

inline constexpr int kMaxRank = 32;
// Each nested derivative multiplies a graph's size, so a short file can ask for more than memory holds.
inline constexpr int64_t kMaxNodes = 10'000'000;

class Builder {
 public:
  // The graph may have nodes already. Set `graph.training` before calling any op.
  explicit Builder(Graph& graph) : graph_(graph) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Graph& graph() const { return graph_; }
  Value value(NodeId id) { return {*this, id}; }

  // Nodes added from now on are made on this origin's behalf. Gives its index in Graph::origins.
  int begin(Origin origin);
  // Makes `value` the node that bears the current origin's name.
  Value finish(Value value);
  int origin() const { return origin_; }
  void resume(int origin) { origin_ = origin; }

  // Fills in the variable's `node`.
  Value declare(Variable variable, Type type);
  // The variable whose value this is, or null. The pointer is good until the next `declare`.
  Variable* variable_of(Value value) const;
  // Fails unless the two have one type.
  void set_next(Value variable, Value next) const;
  void output(std::string name, Value value) const;

  Value call(const Op& op, const std::vector<Operand>& operands, Attributes attributes = {});

  Value add(Primitive primitive, const Values& inputs, Type type);
  Value constant(Tensor tensor);
  Value scalar(Scalar value);
  Value full(const Shape& shape, Scalar value);
  Value zeros(const Type& type) { return full(type.shape, Scalar::integer(type.dtype, 0)); }
  Value iota(int64_t size, DType dtype = DType::I64);

  // The iteration numbers of the scans whose bodies are being built, outermost first.
  Values& iterations() { return iterations_; }
  // How many random nodes each origin's name has had, so that every one draws from a stream of its own.
  std::unordered_map<std::string, uint32_t>& draws() { return draws_; }

 private:
  Graph& graph_;
  int origin_ = 0;
  Values iterations_;
  std::unordered_map<std::string, uint32_t> draws_;
};

}  // namespace toposc::lang
