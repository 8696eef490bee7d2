#include <algorithm>
#include <cmath>

#include "ops/family.h"

namespace toposc::lang {
namespace {

// Reduces the first operand over the call's axes, and keeps them if the call says so.
template <Value (*kReduce)(const Call&, Value, const Axes&)>
Value reducing(Call& call) {
  Axes axes = axes_of(call);
  std::ranges::sort(axes);
  const Value reduced = kReduce(call, call[0], axes);
  return call.flag("keepdims") ? keep_axes(reduced, axes) : reduced;
}

template <ScalarOp kOp>
Value combined(const Call& /*call*/, Value x, const Axes& axes) {
  return reduce(kOp, x, axes);
}

template <ScalarOp kOp>
Value truth_of(const Call& /*call*/, Value x, const Axes& axes) {
  return reduce(kOp, cast(x, DType::Bool), axes);
}

Value mean_of(const Call& /*call*/, Value x, const Axes& axes) { return mean_over(x, axes); }

Value variance_of(const Call& call, Value x, const Axes& axes) {
  const Value centred = x - unreduce(mean_over(x, axes), x.shape(), axes);
  const double freedom = static_cast<double>(element_count(sizes_of(x, axes))) - call.real("correction");
  return sum(centred * centred, axes) / std::max(freedom, 0.0);
}

// x ^ (1 / order), with gradient 0 at 0.
Value root_of(Value x, double order) {
  return select(equal(x, 0), 0, order == 2 ? sqrt(x) : pow(x, 1 / order));
}

Value deviation_of(const Call& call, Value x, const Axes& axes) {
  return root_of(variance_of(call, x, axes), 2);
}

Value logsumexp_of(const Call& /*call*/, Value x, const Axes& axes) {
  const Value peak = reduce(ScalarOp::Max, x, axes);
  const Value shift = detach(select(abs(peak) < kInfinity, peak, 0));
  return log(sum(exp(x - unreduce(shift, x.shape(), axes)), axes)) + shift;
}

Value norm_of(const Call& call, Value x, const Axes& axes) {
  const double order = call.real("ord");
  if (order == 0) return sum(cast(~equal(x, 0), x.dtype()), axes);
  if (order == 1) return sum(abs(x), axes);
  if (std::isinf(order) && x.count() > 0)
    return reduce(order > 0 ? ScalarOp::Max : ScalarOp::Min, abs(x), axes);
  return root_of(sum(order == 2 ? x * x : pow(abs(x), order), axes), order);
}

Value expand_normalize(Call& call) {
  const Axes axes = axes_of(call);
  return call[0] / unreduce(maximum(norm_of(call, call[0], axes), call.real("eps")), call[0].shape(), axes);
}

template <ScalarOp kOp>
Value position_of(const Call& call, Value x, const Axes& axes) {
  const int64_t length = element_count(sizes_of(x, axes));
  if (length == 0 && element_count(sizes_of(x, other_axes(axes, x.rank()))) > 0) {
    fail("expected something to choose from along the axes, found ", to_string(x.shape()));
  }
  Value wins = holds_extreme(x, reduce(kOp, x, axes), axes);
  if (!call.flag("last")) return cast(first_true(wins, axes), DType::I64);
  for (const int axis : axes) wins = flip(wins, axis);
  return length - 1 - cast(first_true(wins, axes), DType::I64);
}

// Each sum is that of the blocks before its own, and a masked one within it.
Value running_sums(Value x, int axis) {
  constexpr int64_t kBlockSize = 8;
  const int64_t length = x.size(axis);
  if (length < 2) return x;
  const int64_t size = std::min(length, kBlockSize);
  const int64_t count = ceil_div(length, size);
  const Value blocks = regroup(slice(x, axis, 0, count * size), axis, axis + 1, {count, size});
  const Shape pairs = joined(blocks.shape(), {size});
  const int term = blocks.rank();
  const Value is_counted = positions(x.builder(), pairs, term) <= positions(x.builder(), pairs, axis + 1);
  Axes as_terms = axes_between(0, term);
  as_terms[axis + 1] = term;
  Value sums = sum(select(is_counted, spread(blocks, pairs, as_terms), 0), {term});
  if (count > 1) {
    const Value before = slice(running_sums(sum(blocks, {axis + 1}), axis), axis, -1, count);
    sums = sums + unreduce(before, sums.shape(), {axis + 1});
  }
  return slice(regroup(sums, axis, axis + 2, {count * size}), axis, 0, length);
}

template <ScalarOp kOp>
Value running(Call& call) {
  const int axis = axis_of(call);
  const bool reverse = call.flag("reverse");
  const Value x = reverse ? flip(call[0], axis) : call[0];
  Value totals = kOp == ScalarOp::Add ? running_sums(x, axis) : accumulate(kOp, x, axis);
  if (call.flag("exclusive"))
    totals = slice(totals, axis, -1, totals.size(axis), 1, identity_of(kOp, totals.dtype()));
  return reverse ? flip(totals, axis) : totals;
}

Values cumsum_derivative(const Call& forward, Value cotangent) {
  Attributes attributes = forward.attributes();
  attributes["reverse"] = !forward.flag("reverse");
  return {call(forward.builder(), "cumsum", {cotangent}, attributes)};
}

Op reduction(std::string_view name, std::string_view doc, Domain domain, Expansion expand,
             const std::vector<AttributeSpec>& more = {}) {
  return {name,    doc,
          {{"x"}}, joined({optional("axis", AttributeKind::Ints), with_default("keepdims", false)}, more),
          domain,  expand};
}

}  // namespace

Value mean_over(Value x, const Axes& axes) { return sum(x, axes) / element_count(sizes_of(x, axes)); }

Value keep_axes(Value reduced, const Axes& axes) {
  Shape shape(reduced.rank() + axes.size(), 1);
  const Axes kept = other_axes(axes, static_cast<int>(shape.size()));
  for (int axis = 0; axis < reduced.rank(); ++axis) shape[kept[axis]] = reduced.size(axis);
  return reshape(reduced, shape);
}

Value flat_positions(Builder& builder, const Shape& shape, const Axes& axes) {
  Shape sizes;
  for (const int axis : axes) sizes.push_back(shape[axis]);
  return spread(reshape(positions(builder, {element_count(sizes)}, 0), sizes), shape, axes);
}

Value holds_extreme(Value x, Value extreme, const Axes& axes) {
  const Value same = equal(x, unreduce(extreme, x.shape(), axes));
  return is_float(x.dtype()) ? same | is_nan(x) : same;
}

Value first_true(Value mask, const Axes& axes) {
  const Value places = flat_positions(mask.builder(), mask.shape(), axes);
  return reduce(ScalarOp::Min, select(mask, places, Scalar::highest(places.dtype())), axes);
}

OpFamily reduction_ops() {
  using enum Domain;
  const AttributeSpec correction = with_default("correction", 0.0);
  const AttributeSpec last = with_default("last", false);
  const AttributeSpec order = with_default("ord", 2.0);
  const std::vector<AttributeSpec> direction = {with_default("axis", -1), with_default("exclusive", false),
                                                with_default("reverse", false)};
  return {
      "Reductions",
      {
          reduction("sum",
                    "The sum over the axes, or over all of them. `keepdims` leaves them in, with size 1.",
                    Numbers, reducing<combined<ScalarOp::Add>>),
          reduction("prod", "The product.", Numbers, reducing<combined<ScalarOp::Mul>>),
          reduction("mean", "The mean.", Floats, reducing<mean_of>),
          reduction("max", "The largest; of nothing, the dtype's lowest value. Ties share the gradient.",
                    Numbers, reducing<combined<ScalarOp::Max>>),
          reduction("min", "The smallest; of nothing, the dtype's highest value.", Numbers,
                    reducing<combined<ScalarOp::Min>>),
          reduction("var", "The sum of squared deviations from the mean, over the count less `correction`.",
                    Floats, reducing<variance_of>, {correction}),
          reduction("std", "The square root of `var`.", Floats, reducing<deviation_of>, {correction}),
          reduction("logsumexp", "`log(sum(exp(x)))`, without overflow.", Floats, reducing<logsumexp_of>),
          reduction("all", "Whether no element is zero.", Any, reducing<truth_of<ScalarOp::And>>),
          reduction("any", "Whether some element is not zero.", Any, reducing<truth_of<ScalarOp::Or>>),
          reduction("argmax",
                    "The i64 position of the first (or `last`) largest element or NaN, counted in row-major "
                    "order over the axes.",
                    Numbers, reducing<position_of<ScalarOp::Max>>, {last}),
          reduction("argmin", "As `argmax`, for the smallest.", Numbers, reducing<position_of<ScalarOp::Min>>,
                    {last}),
          reduction("vector_norm", "`sum(abs(x) ^ ord) ^ (1 / ord)`. `ord` may be 0 or infinite.", Floats,
                    reducing<norm_of>, {order}),
          {"normalize",
           "`x / maximum(vector_norm(x), eps)`.",
           {{"x"}},
           {with_default("axis", Ints{-1}), order, with_default("eps", 1e-12)},
           Floats,
           expand_normalize},
          {"cumsum",
           "Running sums. `exclusive` leaves each element out of its own; `reverse` runs from the end.",
           {{"x"}},
           direction,
           Numbers,
           running<ScalarOp::Add>,
           cumsum_derivative},
          {"cumprod", "Running products.", {{"x"}}, direction, Numbers, running<ScalarOp::Mul>},
      }};
}

}  // namespace toposc::lang
