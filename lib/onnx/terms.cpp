#include "onnx/terms.h"

#include <algorithm>
#include <numeric>

#include "graph/algebra.h"

namespace toposc::onnx {

Term op(std::string_view name, const std::vector<Argument>& arguments, Attributes attributes) {
  // The last, because a condition comes first.
  Term model;
  for (const Argument& argument : arguments) model = argument.term ? argument.term : model;
  ensure(static_cast<bool>(model), "a call has a term among its arguments");
  Terms operands;
  for (const auto& [term, number] : arguments) {
    operands.push_back(number ? model.draft().full({}, number->cast(model.dtype())) : term);
  }
  return model.draft().call(name, std::move(operands), std::move(attributes));
}

Term operator+(const Argument& a, const Argument& b) { return op("add", {a, b}); }
Term operator-(const Argument& a, const Argument& b) { return op("sub", {a, b}); }
Term operator*(const Argument& a, const Argument& b) { return op("mul", {a, b}); }
Term operator/(const Argument& a, const Argument& b) { return op("div", {a, b}); }
Term where(Term condition, const Argument& a, const Argument& b) { return op("where", {condition, a, b}); }
Term cast(Term x, DType dtype) { return x.dtype() == dtype ? x : op("cast", {x}, {{"dtype", dtype}}); }
Term widen(Term x) { return cast(x, widened(x.dtype())); }

Term reshape(Term x, const Shape& shape) {
  if (x.is("reshape")) x = x[0];
  return x.shape() == shape ? x : op("reshape", {x}, {{"shape", shape}});
}

Term regroup(Term x, int first, int end, const Shape& sizes) {
  return reshape(
      x, lang::joined(lang::joined(sizes_between(x, 0, first), sizes), sizes_between(x, end, x.rank())));
}

Term insert_axis(Term x, int64_t axis) { return op("expand_dims", {x}, {{"axis", Ints{axis}}}); }

Term along(Term vector, int axis, int rank) {
  if (axis >= rank) fail("there is no axis ", axis, " among ", rank);
  Shape shape(rank - axis, 1);
  shape[0] = vector.count();
  return reshape(vector, shape);
}

Term broadcast_to(Term x, const Shape& shape) {
  return x.shape() == shape ? x : op("broadcast_to", {x}, {{"shape", shape}});
}

Term transpose(Term x, const Ints& axes) {
  Ints order;
  for (const int64_t axis : axes) order.push_back(x.axis(axis));
  if (x.is("transpose")) {
    const Ints before = x.node().attribute("axes", Ints{});
    for (int64_t& axis : order) axis = before[axis];
    x = x[0];
  }
  return order == ints_between(0, x.rank()) ? x : op("transpose", {x}, {{"axes", order}});
}

Term swap_last_axes(Term x) { return move_axis(x, -1, -2); }

Term move_axis(Term x, int64_t from, int64_t to) {
  Ints order = ints_between(0, x.rank());
  order.erase(order.begin() + x.axis(from));
  order.insert(order.begin() + x.axis(to), x.axis(from));
  return transpose(x, order);
}

Term flip(Term x, int64_t axis) { return op("flip", {x}, {{"axis", Ints{axis}}}); }

Term slice(Term x, int64_t axis, int64_t start, int64_t stop, int64_t step) {
  const bool to_end = step > 0 && stop >= x.size(axis);
  if (start == 0 && step == 1 && to_end) return x;
  Attributes attributes{{"axis", Ints{axis}}, {"start", Ints{start}}, {"step", Ints{step}}};
  if (!to_end) attributes["stop"] = Ints{stop};
  return op("slice", {x}, attributes);
}

Term pick(Term x, int64_t axis, int64_t index) {
  const int64_t size = x.size(axis);
  if (index < -size || index >= size)
    fail("there is no index ", index, " along axis ", axis, " of ", x.type());
  if (index < 0) index += size;
  return regroup(slice(x, axis, index, index + 1), x.axis(axis), x.axis(axis) + 1, {});
}

Term concat(const Terms& parts, int64_t axis) {
  if (parts.empty() || !parts[0]) fail("there is nothing to join");
  return parts.size() == 1 ? parts[0] : parts[0].draft().call("concat", parts, {{"axis", axis}});
}

Term stack(const Terms& parts, int64_t axis) {
  if (parts.empty() || !parts[0]) fail("there is nothing to stack");
  return parts[0].draft().call("stack", parts, {{"axis", axis}});
}

Term reduce(std::string_view name, Term x, const Ints& axes, bool keepdims) {
  return op(name, {x}, {{"axis", axes}, {"keepdims", keepdims}});
}

Term affine(Term x, Term weight, Term bias) {
  if (weight) x = x * weight;
  return bias ? x + bias : x;
}

Term arange(Draft& draft, int64_t count, DType dtype) {
  return draft.call("arange", {}, {{"stop", static_cast<double>(count)}, {"dtype", dtype}});
}

Term integer_list(Draft& draft, const Ints& values) {
  const Tensor tensor({DType::I64, {std::ssize(values)}});
  for (int64_t i = 0; i < std::ssize(values); ++i) tensor.set(i, Scalar::integer(DType::I64, values[i]));
  return draft.constant(tensor);
}

Term real_list(Draft& draft, const Floats& values, DType dtype) {
  const Tensor tensor({dtype, {std::ssize(values)}});
  for (int64_t i = 0; i < std::ssize(values); ++i) tensor.set(i, Scalar::real(dtype, values[i]));
  return draft.constant(tensor);
}

Ints ints_between(int64_t first, int64_t end) {
  Ints values(std::max<int64_t>(end - first, 0));
  std::iota(values.begin(), values.end(), first);
  return values;
}

Shape sizes_between(Term x, int first, int end) {
  if (first < 0 || first > end || end > x.rank()) fail("expected more axes than ", x.type(), " has");
  return {x.shape().begin() + first, x.shape().begin() + end};
}

Shape broadcast_shapes(const Shape& a, const Shape& b) { return lang::broadcast_shapes(a, b); }

std::optional<double> literal_number(Term x) {
  if (!x.is("const")) return std::nullopt;
  const Tensor value = x.node().attribute("value", Tensor());
  return value.count() == 1 ? std::optional(value.at(0).as_real()) : std::nullopt;
}

}  // namespace toposc::onnx
