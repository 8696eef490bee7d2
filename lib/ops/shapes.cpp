#include <algorithm>

#include "ops/family.h"

namespace toposc::lang {
namespace {

Value expand_reshape(Call& call) {
  const Value x = call[0];
  Shape shape = call.integers("shape");
  if (std::ranges::count(shape, -1) > 1)
    fail("expected at most one -1 in the shape, found ", to_string(shape));
  if (const auto unknown = std::ranges::find(shape, -1); unknown != shape.end()) {
    *unknown = 1;
    const int64_t known = element_count(shape);
    if (known == 0) fail("the -1 in ", to_string(call.integers("shape")), " could be any size");
    *unknown = x.count() / known;
  }
  if (element_count(shape) != x.count()) {
    fail("cannot reshape ", to_string(x.shape()), ", which has ", x.count(), " elements, to ",
         to_string(call.integers("shape")));
  }
  return reshape(x, shape);
}

Value expand_flatten(Call& call) {
  const Value x = call[0].rank() == 0 ? insert_axis(call[0], 0) : call[0];
  const int first = axis_in(call.integer("start_dim"), x.rank());
  const int last = axis_in(call.integer("end_dim"), x.rank());
  if (first > last)
    fail("expected 'start_dim' not to come after 'end_dim', found axes ", first, " and ", last);
  return regroup(x, first, last + 1, {element_count(sizes_of(x, axes_between(first, last + 1)))});
}

Value expand_squeeze(Call& call) {
  const Value x = call[0];
  Axes axes = axes_of(call);
  const auto is_wide = [&](int axis) { return x.size(axis) != 1; };
  if (call.has("axis") && std::ranges::any_of(axes, is_wide)) {
    fail("expected the axes ", to_string(call.integers("axis")), " to have size 1, found ",
         to_string(x.shape()));
  }
  std::erase_if(axes, is_wide);
  return reshape(x, sizes_of(x, other_axes(axes, x.rank())));
}

Value expand_dims(Call& call) {
  const Ints& axes = call.integers("axis");
  return keep_axes(call[0], axes_in(axes, call[0].rank() + static_cast<int>(axes.size())));
}

Value expand_transpose(Call& call) {
  const Value x = call[0];
  Axes order = axes_between(0, x.rank());
  std::ranges::reverse(order);
  if (call.has("axes")) order = axes_in(call.integers("axes"), x.rank());
  if (std::ssize(order) != x.rank()) {
    fail("expected 'axes' to name each axis of ", to_string(x.shape()), ", found ",
         to_string(call.integers("axes")));
  }
  return transpose(x, order);
}

Value expand_moveaxis(Call& call) {
  const int rank = call[0].rank();
  return move_axis(call[0], axis_in(call.integer("source"), rank),
                   axis_in(call.integer("destination"), rank));
}

Value expand_broadcast_to(Call& call) {
  expect_broadcasts_to(call[0], "x", call.integers("shape"));
  return broadcast_to(call[0], call.integers("shape"));
}

Value expand_concat(Call& call) {
  const int axis = axis_of(call);
  const Axes others = other_axes({axis}, call[0].rank());
  for (const Value part : call.operands()) {
    if (part.rank() != call[0].rank() || sizes_of(part, others) != sizes_of(call[0], others)) {
      fail("expected shapes that differ only along axis ", axis, ", found ", to_string(call[0].shape()),
           " and ", to_string(part.shape()));
    }
  }
  return concat(call.operands(), axis);
}

Value expand_stack(Call& call) {
  const int axis = axis_in(call.integer("axis"), call[0].rank() + 1);
  Values parts;
  for (const Value part : call.operands()) {
    expect_shape(part, "parts", call[0].shape());
    parts.push_back(insert_axis(part, axis));
  }
  return concat(parts, axis);
}

// Repeats x along a new axis at `inserted`, and merges that with the neighbour that was `axis`.
Value repeated_along(Value x, int axis, int inserted, int64_t times) {
  if (times == 1) return x;
  Shape shape = x.shape();
  shape.insert(shape.begin() + inserted, times);
  const Value copies = unreduce(x, shape, {inserted});
  return regroup(copies, axis, axis + 2, {times * x.size(axis)});
}

Value expand_tile(Call& call) {
  const Ints& counts = call.integers("repetitions");
  Value x = call[0];
  while (x.rank() < std::ssize(counts)) x = insert_axis(x, 0);
  int axis = x.rank() - static_cast<int>(counts.size());
  for (const int64_t count : counts) {
    x = repeated_along(x, axis, axis, bounded(count, "repetitions", 0));
    ++axis;
  }
  return x;
}

Value expand_repeat(Call& call) {
  const int64_t times = bounded(call, "repeats", 0);
  if (call.has("axis")) return repeat_each(call[0], axis_of(call), times);
  return repeat_each(reshape(call[0], {call[0].count()}), 0, times);
}

}  // namespace

Value repeat_each(Value x, int axis, int64_t times) { return repeated_along(x, axis, axis + 1, times); }

OpFamily shape_ops() {
  using Kind = AttributeKind;
  using enum Domain;
  const AttributeSpec shape = required("shape", Kind::Ints);
  return {
      "Shapes",
      {
          unary("identity", "`x`, under another name.", Any, [](Call& call) { return call[0]; }),
          {"reshape",
           "The same elements in another shape. One size may be -1, and is then inferred.",
           {{"x"}},
           {shape},
           Any,
           expand_reshape},
          {"flatten",
           "Merges the axes from `start_dim` to `end_dim`, both included.",
           {{"x"}},
           {with_default("start_dim", 0), with_default("end_dim", -1)},
           Any,
           expand_flatten},
          {"squeeze",
           "Removes the given axes of size 1, or all of them.",
           {{"x"}},
           {optional("axis", Kind::Ints)},
           Any,
           expand_squeeze},
          {"expand_dims",
           "Adds axes of size 1, at the given places in the result.",
           {{"x"}},
           {with_default("axis", Ints{0})},
           Any,
           expand_dims},
          {"transpose",
           "Axis `i` of the result is axis `axes[i]` of `x`. By default the axes are reversed.",
           {{"x"}},
           {optional("axes", Kind::Ints)},
           Any,
           expand_transpose},
          {"moveaxis",
           "Moves one axis, and keeps the others in order.",
           {{"x"}},
           {required("source", Kind::Int), required("destination", Kind::Int)},
           Any,
           expand_moveaxis},
          {"broadcast_to", "`x`, repeated to fill the shape.", {{"x"}}, {shape}, Any, expand_broadcast_to},
          {"concat",
           "The parts, joined along an axis that they have.",
           {many_operands("parts")},
           {with_default("axis", 0)},
           Any,
           expand_concat},
          {"stack",
           "The parts, joined along a new axis.",
           {many_operands("parts")},
           {with_default("axis", 0)},
           Any,
           expand_stack},
          {"tile",
           "Whole copies of `x`: `repetitions` says how many along each of the last axes.",
           {{"x"}},
           {required("repetitions", Kind::Ints)},
           Any,
           expand_tile},
          {"repeat",
           "Each element `repeats` times in a row, along the axis or else in `x` flattened.",
           {{"x"}},
           {required("repeats", Kind::Int), optional("axis", Kind::Int)},
           Any,
           expand_repeat},
      }};
}

}  // namespace toposc::lang
