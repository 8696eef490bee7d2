#include "frontend/rebatch.h"

#include <algorithm>

namespace toposc::frontend {
namespace {

// The target with any -1 worked out, or nothing if it cannot hold `count` elements.
std::optional<Shape> resolved(Shape target, int64_t count) {
  int64_t known = 1;
  for (const int64_t size : target) {
    if (size != -1 && (size <= 0 || __builtin_mul_overflow(known, size, &known))) return std::nullopt;
  }
  if (count == 0 || count % known != 0) return std::nullopt;
  if (const auto inferred = std::ranges::find(target, -1); inferred != target.end())
    *inferred = count / known;
  return target;
}

}  // namespace

bool spells_shape(const lang::Op& op) {
  return op.name == "reshape" || op.name == "broadcast_to" || op.name == "const";
}

Shape Rebatcher::next(const lang::Op& op, Shape target, const Shape& actual) {
  const Shape& written = rebatch_.shaped.at(calls_++);
  return op.name == "reshape" ? reshaped(std::move(target), written, actual)
                              : broadcast(std::move(target), written, actual);
}

// The axis of the target that holds the batch grows or shrinks with it.
Shape Rebatcher::reshaped(Shape target, const Shape& written, const Shape& actual) {
  const auto [was, now] = std::ranges::mismatch(written, actual);
  const std::optional<Shape> sizes = resolved(target, element_count(written));
  if (was == written.end() || now == actual.end() || !sizes) return target;
  // An axis in which the batch's place is not known must stay in one piece.
  const std::set<int64_t>& leads = leads_[*was];
  const bool is_placed = leads.size() == 1;
  const int64_t outer = element_count({written.begin(), was}) * (is_placed ? *leads.begin() : 1);
  const int64_t old_rows = is_placed ? rebatch_.written_rows : *was;
  int64_t before = 1;
  size_t axis = 0;
  for (; axis < target.size() && before * (*sizes)[axis] <= outer; ++axis) before *= (*sizes)[axis];
  if (axis == target.size() || before * (*sizes)[axis] % (outer * old_rows) != 0) return target;
  const int64_t size = (*sizes)[axis];
  const bool is_exact = (is_placed || *was == rebatch_.written_rows) && outer % before == 0;
  if (is_exact) leads_[size].insert(outer / before);
  if (target[axis] != -1) target[axis] = size / old_rows * (is_placed ? rebatch_.rows : *now);
  return target;
}

Shape Rebatcher::broadcast(Shape target, const Shape& written, const Shape& actual) const {
  if (written.size() > target.size() || written.size() != actual.size()) return target;
  const size_t added = target.size() - written.size();
  for (size_t axis = 0; axis < written.size(); ++axis) {
    if (written[axis] != actual[axis]) target[added + axis] = actual[axis];
  }
  if (written != actual || !rebatch_.resizes_repeats) return target;
  for (size_t axis = 0; axis < target.size(); ++axis) {
    if (target[axis] != rebatch_.written_rows || (axis >= added && written[axis - added] != 1)) continue;
    target[axis] = rebatch_.rows;
    break;
  }
  return target;
}

}  // namespace toposc::frontend
