#include <algorithm>
#include <cmath>

#include "ops/family.h"

namespace toposc::lang {
namespace {

Value expand_const(Call& call) {
  const Tensor& tensor = call.tensor("value");
  const Value value = call.builder().constant(call.has("dtype") ? tensor.cast(call.dtype()) : tensor);
  if (!call.has("shape")) return value;
  expect_broadcasts_to(value, "value", call.integers("shape"));
  return broadcast_to(value, call.integers("shape"));
}

Value expand_arange(Call& call) {
  const double start = call.real("start");
  const double step = call.real("step");
  const double stop = call.real("stop");
  const double steps = std::ceil((stop - start) / step);
  if (!std::isfinite(steps) || steps > static_cast<double>(kMaxElements)) {
    fail("expected at most 2^44 steps of ", step, " from ", start, " to ", stop);
  }
  const bool is_whole = start == std::trunc(start) && step == std::trunc(step);
  const DType dtype = call.has("dtype") ? call.dtype() : (is_whole ? DType::I64 : DType::F32);
  if (!is_whole && !is_float(dtype))
    fail("expected a whole 'start' and 'step' for ", dtype, ", found ", start, " and ", step);
  Value values = cast(call.builder().iota(static_cast<int64_t>(std::max(steps, 0.0))),
                      is_float(dtype) ? widened(dtype) : DType::I64);
  if (step != 1) values = values * step;
  return cast(start != 0 ? values + start : values, dtype);
}

// Each element's column less its row.
Value diagonal_numbers(Builder& builder, int64_t rows, int64_t columns) {
  return insert_axis(builder.iota(columns), 0) - insert_axis(builder.iota(rows), 1);
}

Value expand_eye(Call& call) {
  const int64_t rows = bounded(call, "n_rows", 0);
  const int64_t columns = call.has("n_cols") ? bounded(call, "n_cols", 0) : rows;
  return cast(equal(diagonal_numbers(call.builder(), rows, columns), call.integer("k")), call.dtype());
}

template <bool kLower>
Value triangle(Call& call) {
  const Value x = call[0];
  expect_rank_at_least(x, "x", 2);
  const Value rows = positions(call.builder(), x.shape(), x.rank() - 2);
  const Value columns = positions(call.builder(), x.shape(), x.rank() - 1);
  const int64_t k = std::clamp(call.integer("k"), -x.size(-2), x.size(-1));
  const DType dtype = x.size(-2) + x.size(-1) < std::numeric_limits<int32_t>::max() ? DType::I32 : DType::I64;
  const Value edge = k == 0 ? cast(rows, dtype) : cast(rows, dtype) + k;
  return select(kLower ? cast(columns, dtype) <= edge : cast(columns, dtype) >= edge, x, 0);
}

Value expand_one_hot(Call& call) {
  const int64_t classes = bounded(call, "num_classes", 0);
  const int axis = axis_in(call.integer("axis"), call[0].rank() + 1);
  const Value chosen = insert_axis(checked_indices(call[0], classes), axis);
  Shape shape = chosen.shape();
  shape[axis] = classes;
  return cast(equal(chosen, spread(call.builder().iota(classes), shape, {axis})), call.dtype());
}

}  // namespace

OpFamily creation_ops() {
  using Kind = AttributeKind;
  using enum Domain;
  const AttributeSpec dtype = with_default("dtype", DType::F32);
  const AttributeSpec diagonal = with_default("k", 0);
  return {
      "Constants and patterns",
      {
          {"const",
           "`value`, in f32 unless `dtype` says otherwise, and broadcast to `shape` if there is one.",
           {},
           {required("value", Kind::Tensor), optional("dtype", Kind::DType), optional("shape", Kind::Ints)},
           Any,
           expand_const},
          {"full_like",
           "`fill_value`, in the shape and dtype of `x`.",
           {{"x"}},
           {required("fill_value", Kind::Float)},
           Any,
           [](Call& call) {
             return call.builder().full(call[0].shape(),
                                        Scalar::real(call[0].dtype(), call.real("fill_value")));
           }},
          {"arange",
           "From `start` up to but not including `stop`. The dtype is i64 if `start` and `step` are whole, "
           "and otherwise f32.",
           {},
           {with_default("start", 0.0), required("stop", Kind::Float), with_default("step", 1.0),
            optional("dtype", Kind::DType)},
           Any,
           expand_arange},
          {"eye",
           "Ones on diagonal `k`, which is above the main one if positive, and zeros elsewhere.",
           {},
           {required("n_rows", Kind::Int), optional("n_cols", Kind::Int), diagonal, dtype},
           Any,
           expand_eye},
          {"tril",
           "`x` with zeros above diagonal `k` of its last two axes.",
           {{"x"}},
           {diagonal},
           Any,
           triangle<true>},
          {"triu", "`x` with zeros below diagonal `k`.", {{"x"}}, {diagonal}, Any, triangle<false>},
          {"one_hot",
           "A new axis that is 1 at each index and 0 elsewhere.",
           {index_operand("indices")},
           {required("num_classes", Kind::Int), with_default("axis", -1), dtype},
           Any,
           expand_one_hot},
      }};
}

}  // namespace toposc::lang
