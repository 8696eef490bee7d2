#include "tensor/stage_writer.h"

#include <utility>

#include "base/lists.h"

namespace toposc::tensor {
namespace {

// A reduction this short is written out, and can then fuse as any elementwise stage does.
constexpr int64_t kLongestUnrolled = 4;

}  // namespace

void StageWriter::attribute_to(int node, bool is_gradient) {
  node_ = node;
  is_gradient_ = is_gradient;
}

ValueId StageWriter::add_value(Type type, Space space) {
  return program_.add_value(
      {.type = std::move(type), .space = space, .node = node_, .is_gradient = is_gradient_});
}

void StageWriter::append(Nest nest) {
  unlisted.push_back(node_);
  sort_unique(unlisted);
  block_.push_back({Stage{std::move(nest), std::exchange(unlisted, {})}});
}

ValueId StageWriter::copy(const Shape& shape, Expr body) {
  const ValueId value = add_value({algebra_[body].dtype, shape});
  append(program_.map_to(value, body));
  return value;
}

Expr StageWriter::map(const Shape& shape, Expr body) {
  const expr::Node& node = algebra_[body];
  const bool has_lookup =
      std::ranges::any_of(node.indices, [&](Index index) { return algebra_[index].has_lookup; });
  if (node.kind != expr::Node::Kind::Apply && !has_lookup) return body;
  return define(shape, {}, {.body = body});
}

Expr StageWriter::reduce(const Shape& shape, const Shape& extents, expr::Reduction reduction) {
  const ScalarOp op = reduction.op;
  Expr& body = reduction.body;
  const DType dtype = algebra_[body].dtype;
  const int64_t length = element_count(extents);
  if (length == 0) return algebra_.literal(identity_of(op, dtype));
  body = algebra_.cast(body, widened(dtype));
  if (length > kLongestUnrolled) return map(shape, algebra_.cast(define(shape, extents, reduction), dtype));

  Expr total{};
  for (int64_t term = 0; term < length; ++term) {
    Rewriter at_term(algebra_);
    auto variable = static_cast<int>(shape.size());
    for (const Index index : algebra_.unflatten(algebra_.constant(term), extents))
      at_term.bind(variable++, index);
    total = term == 0 ? at_term(body) : algebra_.apply(op, total, at_term(body));
  }
  return map(shape, algebra_.cast(total, dtype));
}

// The value has only the axes that the body varies along, so a broadcast is never computed twice.
Expr StageWriter::define(const Shape& shape, const Shape& extents, expr::Reduction reduction) {
  Expr& body = reduction.body;
  Rewriter renumber(algebra_);
  Shape kept;
  std::vector<Index> indices;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if ((algebra_[body].variables & only(axis)) == 0) continue;
    renumber.bind(axis, algebra_.variable(static_cast<int>(kept.size()), shape[axis]));
    kept.push_back(shape[axis]);
    indices.push_back(algebra_.variable(axis, shape[axis]));
  }
  Shape reduced;
  for (int axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] == 1) continue;
    const auto number = static_cast<int>(kept.size() + reduced.size());
    renumber.bind(static_cast<int>(shape.size()) + axis, algebra_.variable(number, extents[axis]));
    reduced.push_back(extents[axis]);
  }
  body = renumber(body);

  const auto [entry, is_new] = defined_[body].try_emplace({reduction.op, kept, reduced});
  if (is_new) {
    const DType dtype = algebra_[body].dtype;
    entry->second = add_value({dtype, kept});
    Nest nest = program_.map_to(entry->second, reduced.empty() ? body : algebra_.reduced(0, dtype));
    for (const int64_t extent : reduced) nest.axes.push_back({extent, Axis::Kind::Reduced});
    if (!reduced.empty()) nest.reductions = {reduction};
    append(std::move(nest));
  }
  return program_.load(entry->second, indices);
}

}  // namespace toposc::tensor
