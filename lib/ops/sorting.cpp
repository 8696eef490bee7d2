// Sorting is a bitonic network whose stages are the iterations of a scan, so its graph has a fixed size.
#include <bit>

#include "graph/scan.h"
#include "ops/family.h"

namespace toposc::lang {
namespace {

// NaN is the largest.
Value sorts_below(Value a, Value b) {
  return is_float(a.dtype()) ? (a < b) | (is_nan(b) & ~is_nan(a)) : a < b;
}

// Each place trades with the one `distance` away, if that puts them in order within their run of `run`
// places.
Values exchanged(Value keys, Value origins, Value distance, Value run, bool descending) {
  const int last = keys.rank() - 1;
  const Value places = cast(positions(keys.builder(), {keys.size(last)}, 0), origins.dtype());
  const Value other_keys = take(keys, places ^ distance, last);
  const Value other_origins = take(origins, places ^ distance, last);
  const Value below = sorts_below(keys, other_keys);
  const Value above = sorts_below(other_keys, keys);
  const Value goes_first = select(below | above, descending ? above : below, origins < other_origins);
  const Value trades = goes_first ^ equal(places & distance, 0) ^ ~equal(places & run, 0);
  return {select(trades, other_keys, keys), select(trades, other_origins, origins)};
}

// The positions of the first `count` elements in sorted order. Equal elements keep their order.
Value sorted_positions(Value x, int axis, bool descending, int64_t count) {
  Builder& builder = x.builder();
  const int last = x.rank() - 1;
  const auto width = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(x.size(axis))));
  // The padding sorts after every element.
  Scalar padding = descending ? Scalar::lowest(x.dtype()) : Scalar::highest(x.dtype());
  if (!descending && is_float(x.dtype()))
    padding = Scalar::real(x.dtype(), std::numeric_limits<double>::quiet_NaN());
  const Value keys = slice(move_axis(detach(x), axis, last), last, 0, width, 1, padding);
  const Value origins = positions(builder, keys.shape(), last);

  Ints distances;
  Ints runs;
  for (int64_t run = 2; run <= width; run *= 2) {
    for (int64_t distance = run / 2; distance > 0; distance /= 2) {
      distances.push_back(distance);
      runs.push_back(run);
    }
  }
  const Values stages = {integer_vector(builder, distances, origins.dtype()),
                         integer_vector(builder, runs, origins.dtype())};
  const ScanValues sorted =
      scan(builder, std::ssize(runs), {keys, origins}, stages, [&](const Values& state, const Values& stage) {
        return ScanValues{exchanged(state[0], state[1], stage[0], stage[1], descending)};
      });
  return cast(move_axis(slice(sorted.carries[1], last, 0, count), last, axis), DType::I64);
}

Value expand_argsort(Call& call) {
  const int axis = axis_of(call);
  return sorted_positions(call[0], axis, call.flag("descending"), call[0].size(axis));
}

Value expand_topk_indices(Call& call) {
  const int axis = axis_of(call);
  const int64_t count = bounded(call, "k", 0);
  if (count > call[0].size(axis)) {
    fail("expected 'k' to be at most ", call[0].size(axis), ", the size of axis ", axis, ", found ", count);
  }
  return sorted_positions(call[0], axis, call.flag("largest"), count);
}

template <Expansion kPositions>
Value values_at(Call& call) {
  return take_along(call[0], kPositions(call), axis_of(call));
}

}  // namespace

OpFamily sorting_ops() {
  using enum Domain;
  const std::vector<AttributeSpec> order = {with_default("axis", -1), with_default("descending", false)};
  const std::vector<AttributeSpec> top = {required("k", AttributeKind::Int), with_default("axis", -1),
                                          with_default("largest", true)};
  return {"Sorting",
          {
              {"sort",
               "`x`, sorted along the axis. Equal elements keep their order, and NaN is the largest.",
               {{"x"}},
               order,
               Numbers,
               values_at<expand_argsort>},
              {"argsort",
               "The i64 positions that `sort` takes its elements from.",
               {{"x"}},
               order,
               Numbers,
               expand_argsort},
              {"topk",
               "The `k` largest (or smallest) elements along the axis, the most extreme first.",
               {{"x"}},
               top,
               Numbers,
               values_at<expand_topk_indices>},
              {"topk_indices",
               "The i64 positions that `topk` takes its elements from.",
               {{"x"}},
               top,
               Numbers,
               expand_topk_indices},
          }};
}

}  // namespace toposc::lang
