#include "ops/family.h"

#include <algorithm>

namespace toposc::lang {

Op unary(std::string_view name, std::string_view doc, Domain domain, Expansion expand,
         Derivative derivative) {
  return {name, doc, {{"x"}}, {}, domain, expand, derivative};
}

Op binary(std::string_view name, std::string_view doc, Domain domain, Expansion expand,
          Derivative derivative) {
  return {name, doc, {{"a"}, {"b"}}, {}, domain, expand, derivative};
}

OperandSpec optional_operand(std::string_view name, OperandSpec::Kind kind) {
  return {name, kind, OperandSpec::Count::Optional};
}
OperandSpec index_operand(std::string_view name) { return {name, OperandSpec::Kind::Index}; }
OperandSpec many_operands(std::string_view name) {
  return {name, OperandSpec::Kind::Data, OperandSpec::Count::Many};
}

AttributeSpec required(std::string_view name, AttributeKind kind) { return {name, kind, true}; }
AttributeSpec optional(std::string_view name, AttributeKind kind) { return {name, kind}; }

AttributeSpec with_default(std::string_view name, Attribute fallback) {
  const auto kind = static_cast<AttributeKind>(fallback.index());
  return {name, kind, false, std::move(fallback)};
}

AttributeSpec one_of(std::string_view name, std::vector<std::string_view> choices) {
  AttributeSpec spec = with_default(name, std::string(choices.front()));
  spec.choices = std::move(choices);
  return spec;
}

int axis_in(int64_t axis, int rank) {
  if (rank == 0) fail("axis ", axis, " is out of range: a scalar has no axes");
  if (axis < -rank || axis >= rank) fail("expected an axis from ", -rank, " to ", rank - 1, ", found ", axis);
  return static_cast<int>(floor_mod(axis, rank));
}

Axes axes_in(const Ints& axes, int rank) {
  if (axes.size() > kMaxRank) fail("expected at most ", kMaxRank, " axes, found ", axes.size());
  Axes found;
  for (const int64_t axis : axes) {
    found.push_back(axis_in(axis, rank));
    if (std::ranges::count(found, found.back()) > 1)
      fail("axis ", found.back(), " is named twice in ", to_string(axes));
  }
  return found;
}

int axis_of(const Call& call) { return axis_in(call.integer("axis"), call[0].rank()); }

Axes axes_of(const Call& call) {
  const int rank = call[0].rank();
  return call.has("axis") ? axes_in(call.integers("axis"), rank) : axes_between(0, rank);
}

int64_t bounded(int64_t value, std::string_view name, int64_t least) {
  if (value < least) fail("expected '", name, "' to be at least ", least, ", found ", value);
  if (value > kMaxElements) fail("expected '", name, "' to be at most 2^44, found ", value);
  return value;
}

int64_t bounded(const Call& call, std::string_view name, int64_t least) {
  return bounded(call.integer(name), name, least);
}

Ints per_axis(const Call& call, std::string_view name, size_t count, int64_t least) {
  Ints values = call.integers(name);
  if (values.size() == 1) values = Ints(count, values.front());
  if (values.size() != count) {
    fail("expected '", name, "' to be one integer or a list of ", count, ", found ", to_string(values));
  }
  for (const int64_t value : values) bounded(value, name, least);
  return values;
}

double fraction(const Call& call, std::string_view name) {
  const double value = call.real(name);
  if (value >= 0 && value <= 1) return value;
  fail("expected '", name, "' to be from 0 to 1, found ", value);
}

void expect_rank_at_least(Value x, std::string_view name, int rank) {
  if (x.rank() < rank)
    fail("expected '", name, "' to have ", rank, " or more axes, found ", to_string(x.shape()));
}

void expect_shape(Value x, std::string_view name, const Shape& shape) {
  if (x && x.shape() != shape) {
    fail("expected '", name, "' to have the shape ", to_string(shape), ", found ", to_string(x.shape()));
  }
}

void expect_broadcasts_to(Value x, std::string_view name, const Shape& shape) {
  const Shape own = x.shape();
  const auto fits = [](int64_t size, int64_t wanted) { return size == wanted || size == 1; };
  if (own.size() > shape.size() || !std::equal(own.rbegin(), own.rend(), shape.rbegin(), fits)) {
    fail("expected '", name, "' to broadcast to ", to_string(shape), ", found ", to_string(own));
  }
}

Value integer_vector(Builder& builder, const Ints& values, DType dtype) {
  const Tensor tensor({dtype, {std::ssize(values)}});
  for (int64_t i = 0; i < std::ssize(values); ++i) tensor.set(i, Scalar::integer(dtype, values[i]));
  return builder.constant(tensor);
}

Value real_vector(Builder& builder, const Floats& values, DType dtype) {
  const Tensor tensor({dtype, {std::ssize(values)}});
  for (int64_t i = 0; i < std::ssize(values); ++i) tensor.set(i, Scalar::real(dtype, values[i]));
  return builder.constant(tensor);
}

Value apply_op(std::string_view op, Value x) { return call(x.builder(), op, {x}); }

}  // namespace toposc::lang
