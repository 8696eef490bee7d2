// Sorting is a bitonic network whose stages are the iterations of a scan, so its graph stays small.
#include <bit>

#include "graph/scan.h"
#include "ops/family.h"

namespace toposc::lang {
namespace {

// NaN is the largest.
Value sorts_below(Value a, Value b) {
  return is_float(a.dtype()) ? (a < b) | (is_nan(b) & ~is_nan(a)) : a < b;
}

// Keys along the last axis, and the positions that they came from, which break ties.
struct SortRows {
  Value keys;
  Value origins;
  bool descending = false;

  int last() const { return keys.rank() - 1; }
  int64_t width() const { return keys.size(-1); }

  template <typename Change>
  SortRows changed(Change change) const {
    return {change(keys), change(origins), descending};
  }

  Value precede(const SortRows& other) const {
    const Value below = sorts_below(keys, other.keys);
    const Value above = sorts_below(other.keys, keys);
    return select(below | above, descending ? above : below, origins < other.origins);
  }

  SortRows kept_where(Value keeps, const SortRows& other) const {
    return {select(keeps, keys, other.keys), select(keeps, origins, other.origins), descending};
  }

  // Each place trades with the one `distance` away, if that puts them in order. Runs of `run` places are
  // ordered forward and backward by turns.
  SortRows exchanged(Value distance, Value run) const {
    const Value places = cast(positions(keys.builder(), {width()}, 0), origins.dtype());
    const SortRows other = changed([&](Value x) { return take(x, places ^ distance, last()); });
    return kept_where(precede(other) ^ equal(places & distance, 0) ^ equal(places & run, 0), other);
  }

  // Sorts runs of each length in turn from `shortest` to `longest`, each from two of half that length.
  SortRows merged(int64_t shortest, int64_t longest) const {
    Ints distances;
    Ints runs;
    for (int64_t run = shortest; run <= longest; run *= 2) {
      for (int64_t distance = run / 2; distance > 0; distance /= 2) {
        distances.push_back(distance);
        runs.push_back(run);
      }
    }
    if (runs.empty()) return *this;
    Builder& builder = keys.builder();
    const Values stages = {integer_vector(builder, distances, origins.dtype()),
                           integer_vector(builder, runs, origins.dtype())};
    const auto stage = [&](const Values& state, const Values& sizes) {
      const SortRows next = SortRows{state[0], state[1], descending}.exchanged(sizes[0], sizes[1]);
      return ScanValues{{next.keys, next.origins}};
    };
    const Values sorted = scan(builder, std::ssize(runs), {keys, origins}, stages, stage).carries;
    return {sorted[0], sorted[1], descending};
  }

  // Of each two sorted runs, keeps the half of their elements that come first, as one sorted run.
  SortRows halved(int64_t run) const {
    const auto every_other_run = [&](int first) {
      return changed([&](Value x) {
        const Value pairs = regroup(x, last(), last() + 1, {width() / (2 * run), 2, run});
        return regroup(slice(pairs, last() + 1, first, 1), last(), last() + 3, {width() / 2});
      });
    };
    const SortRows forward = every_other_run(0);
    const SortRows backward = every_other_run(1);
    return forward.kept_where(forward.precede(backward), backward).merged(run, run);
  }
};

int64_t power_of_two_from(int64_t size) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
}

// The positions of the first `count` elements in sorted order. Equal elements keep their order.
Value sorted_positions(Value x, int axis, bool descending, int64_t count) {
  const int last = x.rank() - 1;
  // The padding sorts after every element.
  Scalar padding = descending ? Scalar::lowest(x.dtype()) : Scalar::highest(x.dtype());
  if (!descending && is_float(x.dtype()))
    padding = Scalar::real(x.dtype(), std::numeric_limits<double>::quiet_NaN());
  const Value keys =
      slice(move_axis(detach(x), axis, last), last, 0, power_of_two_from(x.size(axis)), 1, padding);
  const int64_t run = power_of_two_from(count);
  SortRows rows = SortRows{keys, positions(x.builder(), keys.shape(), last), descending}.merged(2, run);
  while (rows.width() > run) rows = rows.halved(run);
  return cast(move_axis(slice(rows.origins, last, 0, count), last, axis), DType::I64);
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
