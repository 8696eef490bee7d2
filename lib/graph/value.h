#pragma once

#include <concepts>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace toposc::lang {

class Builder;

// A node of the graph that a Builder is adding to. A default Value is absent, and tests false.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, NodeId id) : builder_(&builder), id_(id) {}

  explicit operator bool() const { return id_ != kNoNode; }
  Builder& builder() const { return *builder_; }
  NodeId id() const { return id_; }

  // Copies, since adding a node moves the others.
  Type type() const { return node().type; }
  Shape shape() const { return node().type.shape; }
  DType dtype() const { return node().type.dtype; }
  int rank() const { return node().type.rank(); }
  int64_t count() const { return node().type.count(); }
  int64_t size(int axis) const { return node().type.shape[axis < 0 ? axis + rank() : axis]; }

 private:
  const Node& node() const;

  Builder* builder_ = nullptr;
  NodeId id_ = kNoNode;
};

using Values = std::vector<Value>;

// A value, a bare number that takes the dtype of the values beside it, or (by default) nothing.
struct Operand {
  Operand() = default;
  Operand(Value value) : value(value) {}
  Operand(Scalar number) : number(number) {}
  Operand(double number) : number(Scalar::real(DType::F64, number)) {}
  template <std::integral Integer>
  Operand(Integer number) : number(Scalar::integer(DType::I64, static_cast<int64_t>(number))) {}

  Value value;
  std::optional<Scalar> number;
};

}  // namespace toposc::lang
