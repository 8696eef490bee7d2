#include "ops/family.h"

namespace toposc::lang {
namespace {

// The Gather primitive's indices for `take`: the axes before `axis` are its batch.
Value batched_indices(Value x, Value indices, int axis) {
  return broadcast_to(indices, joined(sizes_of(x, axes_between(0, axis)), indices.shape()));
}

Shape taken_shape(Value x, Value indices, int axis) {
  return joined(batched_indices(x, indices, axis).shape(), sizes_of(x, axes_between(axis + 1, x.rank())));
}

Value fitted_updates(Value updates, const Shape& shape) {
  expect_broadcasts_to(updates, "updates", shape);
  return broadcast_to(updates, shape);
}

Value put(Value x, Value indices, Value updates, int axis, std::optional<ScalarOp> combine) {
  return scatter(x, batched_indices(x, indices, axis), fitted_updates(updates, taken_shape(x, indices, axis)),
                 combine, axis);
}

// Scatters with the call's "reduce", which is arithmetic, so narrow floats do it in f32.
template <typename Scatter>
Value scatter_reducing(const Call& call, Value x, Value updates, Scatter scatter_by) {
  static const std::map<std::string_view, ScalarOp> kCombiners = {
      {"sum", ScalarOp::Add}, {"prod", ScalarOp::Mul}, {"max", ScalarOp::Max}, {"min", ScalarOp::Min}};
  const auto found = kCombiners.find(call.text("reduce"));
  if (found == kCombiners.end()) return scatter_by(x, updates, std::nullopt);
  if (x.dtype() == DType::Bool) fail("expected integers or floats to reduce, found ", x.type());
  const DType wide = widened(x.dtype());
  return cast(scatter_by(cast(x, wide), cast(updates, wide), found->second), x.dtype());
}

Value axis_indices(const Call& call) { return checked_indices(call[1], call[0].size(axis_of(call))); }

Value expand_index_put(Call& call) {
  return scatter_reducing(call, call[0], call[2],
                          [&](Value x, Value updates, std::optional<ScalarOp> combine) {
                            return put(x, axis_indices(call), updates, axis_of(call), combine);
                          });
}

void expect_same_rank(Value x, Value indices) {
  if (x.rank() != indices.rank()) {
    fail("expected 'indices' to have as many axes as ", to_string(x.shape()), ", found ",
         to_string(indices.shape()));
  }
}

Value expand_take_along_axis(Call& call) {
  const int axis = axis_of(call);
  expect_same_rank(call[0], call[1]);
  Shape table = call[0].shape();
  Shape picks = call[1].shape();
  table[axis] = picks[axis] = 1;
  table = picks = broadcast_shapes(table, picks);
  table[axis] = call[0].size(axis);
  picks[axis] = call[1].size(axis);
  return take_along(broadcast_to(call[0], table), broadcast_to(axis_indices(call), picks), axis);
}

Value expand_scatter(Call& call) {
  const int axis = axis_of(call);
  const int last = call[0].rank() - 1;
  expect_same_rank(call[0], call[1]);
  // Where the indices do not reach across x, the rest of them are -1, which Scatter skips.
  Shape full = call[0].shape();
  full[axis] = call[1].size(axis);
  for (int other = 0; other <= last; ++other) {
    if (call[1].size(other) <= full[other]) continue;
    fail("expected 'indices' to be no larger than ", to_string(call[0].shape()), " off axis ", axis,
         ", found ", to_string(call[1].shape()));
  }
  const auto laid_out = [&](Value part, int64_t fill) {
    return move_axis(view(part, full, whole_window(last + 1), Scalar::integer(DType::I64, fill)), axis, last);
  };
  const Value indices = laid_out(axis_indices(call), -1);
  const Value padded = laid_out(fitted_updates(call[2], call[1].shape()), 0);
  return scatter_reducing(
      call, call[0], padded, [&](Value x, Value updates, std::optional<ScalarOp> combine) {
        return move_axis(scatter(move_axis(x, axis, last), indices, updates, combine, last), last, axis);
      });
}

// Coordinates into several axes of x, as one index into those axes merged.
struct MergedAxes {
  int first = 0;
  int end = 0;
  int64_t size = 1;
  Value indices;

  Value of(Value x) const { return regroup(x, first, end, {size}); }
};

MergedAxes merge_indexed_axes(Value x, Value coordinates, int64_t batch_rank) {
  const int last = coordinates.rank() - 1;
  if (last < batch_rank || batch_rank + coordinates.size(last) > x.rank()) {
    fail("expected the last axis of 'indices' to hold coordinates into ", to_string(x.shape()), " after ",
         batch_rank, " batch axes, found ", to_string(coordinates.shape()));
  }
  MergedAxes merged{static_cast<int>(batch_rank), static_cast<int>(batch_rank + coordinates.size(last))};
  const Axes batch = axes_between(0, merged.first);
  if (sizes_of(x, batch) != sizes_of(coordinates, batch)) {
    fail("expected the first ", batch_rank, " axes to match, found ", to_string(x.shape()), " and ",
         to_string(coordinates.shape()));
  }
  merged.indices = x.builder().zeros({DType::I64, sizes_of(coordinates, axes_between(0, last))});
  for (int axis = merged.first; axis < merged.end; ++axis) {
    merged.indices = merged.indices * x.size(axis) +
                     checked_indices(pick(coordinates, last, axis - merged.first), x.size(axis));
    merged.size *= x.size(axis);
  }
  return merged;
}

Value expand_gather_nd(Call& call) {
  const MergedAxes merged = merge_indexed_axes(call[0], call[1], bounded(call, "batch_dims", 0));
  return gather(merged.of(call[0]), merged.indices, merged.first);
}

Value expand_scatter_nd(Call& call) {
  const MergedAxes merged = merge_indexed_axes(call[0], call[1], 0);
  return scatter_reducing(call, call[0], call[2],
                          [&](Value x, Value updates, std::optional<ScalarOp> combine) {
                            return reshape(put(merged.of(x), merged.indices, updates, 0, combine), x.shape());
                          });
}

// `count` indices from `start`, all inside an axis of `size`.
Value run_of_indices(Value start, int64_t count, int64_t size) {
  if (start.count() != 1) fail("expected 'start' to be one integer, found ", start.type());
  if (count > size) fail("a slice of ", count, " elements cannot fit in an axis of ", size);
  Value first = cast(reshape(start, {}), DType::I64);
  if (is_signed_integer(start.dtype())) first = select(first < 0, first + size, first);
  first = check(first, (first >= 0) & (first <= size - count),
                cat("a slice of ", count, " elements is out of range for an axis of size ", size));
  return first + start.builder().iota(count);
}

Value expand_dynamic_slice(Call& call) {
  const int axis = axis_of(call);
  return take(call[0], run_of_indices(call[1], bounded(call, "size", 0), call[0].size(axis)), axis);
}

Value expand_dynamic_update(Call& call) {
  const int axis = axis_of(call);
  expect_rank_at_least(call[1], "updates", call[0].rank());
  return put(call[0], run_of_indices(call[2], call[1].size(axis), call[0].size(axis)), call[1], axis,
             std::nullopt);
}

}  // namespace

Value checked_indices(Value indices, int64_t size) {
  Value wrapped = cast(indices, DType::I64);
  if (is_signed_integer(indices.dtype())) wrapped = select(wrapped < 0, wrapped + size, wrapped);
  return check(wrapped, (wrapped >= 0) & (wrapped < size),
               cat("an index is out of range for an axis of size ", size));
}

Value take(Value x, Value indices, int axis) { return gather(x, batched_indices(x, indices, axis), axis); }

Value take_along(Value x, Value indices, int axis) {
  const int last = x.rank() - 1;
  return move_axis(gather(move_axis(x, axis, last), move_axis(indices, axis, last), last), last, axis);
}

OpFamily indexing_ops() {
  using enum Domain;
  const std::vector<OperandSpec> reading = {{"x"}, index_operand("indices")};
  const std::vector<OperandSpec> writing = joined(reading, {{"updates"}});
  const AttributeSpec first_axis = with_default("axis", 0);
  const AttributeSpec last_axis = with_default("axis", -1);
  const AttributeSpec combiner = one_of("reduce", {"none", "sum", "prod", "max", "min"});
  return {
      "Indexing",
      {
          {"gather",
           "NumPy's `take`: the axis of `x` is replaced by the axes of `indices`. An embedding is a gather.",
           reading,
           {first_axis},
           Any,
           [](Call& call) { return take(call[0], axis_indices(call), axis_of(call)); }},
          {"index_put",
           "`x` with `updates` written where `gather` would read. Without `reduce`, the last of several "
           "writes wins.",
           writing,
           {first_axis, combiner},
           Any,
           expand_index_put},
          {"take_along_axis",
           "One element of `x` for each index, which replaces its own position along the axis. The other "
           "axes broadcast.",
           reading,
           {last_axis},
           Any,
           expand_take_along_axis},
          {"scatter",
           "`x` with `updates` written where `take_along_axis` would read. `indices` may cover only the "
           "start of the other axes.",
           writing,
           {last_axis, combiner},
           Any,
           expand_scatter},
          {"gather_nd",
           "The last axis of `indices` holds coordinates into the first axes of `x`, after `batch_dims` axes "
           "that the two share.",
           reading,
           {with_default("batch_dims", 0)},
           Any,
           expand_gather_nd},
          {"scatter_nd",
           "`x` with `updates` written where `gather_nd` would read.",
           writing,
           {combiner},
           Any,
           expand_scatter_nd},
          {"dynamic_slice",
           "`size` elements along the axis, from a `start` that is known only at run time.",
           {{"x"}, index_operand("start")},
           {required("size", AttributeKind::Int), first_axis},
           Any,
           expand_dynamic_slice},
          {"dynamic_update",
           "`x` with `updates` written along the axis from `start`, as a KV cache needs.",
           {{"x"}, {"updates"}, index_operand("start")},
           {first_axis},
           Any,
           expand_dynamic_update},
      }};
}

}  // namespace toposc::lang
