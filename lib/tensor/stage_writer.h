#pragma once

#include <map>
#include <unordered_map>

#include "tensor/program.h"

namespace toposc::tensor {

// Appends stages to a block. A tensor is handled as the expression for its element at variables 0, 1, ...
class StageWriter {
 public:
  StageWriter(Program& program, Block& block) : program_(program), algebra_(program.algebra), block_(block) {}

  // New values are named after this entry of Program::nodes. The next stage also lists `unlisted`.
  void attribute_to(int node, bool is_gradient);
  std::vector<int> unlisted;

  // Each gives a tensor that is cheap to substitute into: a load, a literal or index arithmetic.
  Expr map(const Shape& shape, Expr body);
  // The body's variables from shape.size() on range over `extents`.
  Expr reduce(const Shape& shape, const Shape& extents, expr::Reduction reduction);

  ValueId add_value(Type type, Space space = Space::Arena);
  Expr whole(ValueId value) {
    return program_.load(value, algebra_.variables(program_.values[value].type.shape));
  }
  // A value that is no other's equal, for a stage to update or for a copy to be told from its original.
  ValueId copy(const Shape& shape, Expr body);
  void append(Nest nest);

 private:
  Expr define(const Shape& shape, const Shape& extents, expr::Reduction reduction);

  Program& program_;
  Algebra& algebra_;
  Block& block_;
  int node_ = 0;
  bool is_gradient_ = false;
  std::unordered_map<Expr, std::map<std::tuple<ScalarOp, Shape, Shape>, ValueId>> defined_;  // By body.
};

}  // namespace toposc::tensor
