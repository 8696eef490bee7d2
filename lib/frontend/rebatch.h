// Another batch size for a graph that was not written to have one, as an imported graph may not be.
#pragma once

#include <set>

#include "graph/op.h"

namespace toposc {

struct Rebatch {
  std::set<std::string> inputs;  // Their first axis is the batch.
  int64_t written_rows = 0;
  int64_t rows = 0;
  std::vector<Shape> shaped;  // BuiltGraph::shaped, of the graph as it is written.
  // Whether a value that is repeated `written_rows` times, such as a class token, is one for each row.
  bool resizes_repeats = false;
};

namespace frontend {

// Whether the op's "shape" attribute may spell the batch out.
bool spells_shape(const lang::Op& op);

// Rewrites that attribute in each such call, in the order that the graph as written made them.
class Rebatcher {
 public:
  explicit Rebatcher(const Rebatch& rebatch) : rebatch_(rebatch) {}

  // `actual` is the shape that the operand has now.
  Shape next(const lang::Op& op, Shape target, const Shape& actual);

 private:
  Shape reshaped(Shape target, const Shape& written, const Shape& actual);
  Shape broadcast(Shape target, const Shape& written, const Shape& actual) const;

  const Rebatch& rebatch_;
  size_t calls_ = 0;
  // By the size of an axis that merges the batch with others: the sizes seen of those merged before it.
  std::map<int64_t, std::set<int64_t>> leads_;
};

}  // namespace frontend
}  // namespace toposc
