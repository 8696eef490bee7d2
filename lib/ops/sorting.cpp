// Every method here takes signed integer keys [rows, length], and gives the positions [rows, count] of the
// first `count` keys of each row in ascending order. Equal keys keep their order.
#include <bit>
#include <cmath>

#include "graph/scan.h"
#include "ops/family.h"

namespace toposc::lang {
namespace {

// Up to this length, comparing every pair is quicker than a network's many passes.
constexpr int64_t kLongestCountedRow = 256;
constexpr int64_t kWordsInACacheLine = 8;
constexpr int64_t kLongestSortedRow = int64_t{1} << 30;

// Integers of 32 or 64 bits that order as x does. NaN is the largest, and the two zeros are equal.
Value sort_keys(Value x) {
  const DType dtype = size_of(x.dtype()) == 8 ? DType::I64 : DType::I32;
  if (!is_float(x.dtype())) {
    const bool has_top_bit = is_unsigned_integer(x.dtype()) && size_of(x.dtype()) == size_of(dtype);
    return has_top_bit ? bitcast(x, dtype) ^ Scalar::lowest(dtype) : cast(x, dtype);
  }
  const Value bits = bitcast(cast(x, widened(x.dtype())), dtype);
  const Value magnitude = bits & Scalar::highest(dtype);
  return select(is_nan(x), Scalar::highest(dtype), select(bits < 0, -magnitude, magnitude));
}

// The padding sorts after every key.
Value padded_keys(Value keys, int64_t length) {
  return slice(keys, 1, 0, length, 1, Scalar::highest(keys.dtype()));
}

// A key's rank is the number of those that precede it.
Value order_by_counting(Value keys, int64_t count) {
  Builder& builder = keys.builder();
  const Shape pairs = {keys.size(0), keys.size(1), keys.size(1)};
  const Value own = spread(keys, pairs, {0, 1});
  const Value other = spread(keys, pairs, {0, 2});
  const Value precedes =
      select(positions(builder, pairs, 2) < positions(builder, pairs, 1), other <= own, other < own);
  const Shape choices = {keys.size(0), count, keys.size(1)};
  const Value ranks = spread(sum(cast(precedes, DType::I32), {2}), choices, {0, 2});
  return sum(select(equal(ranks, positions(builder, choices, 1)), positions(builder, choices, 2), 0), {2});
}

// Each place along the first axis trades with the one `distance` away, if that puts them in order. Runs of
// `run` places are ordered forward and backward by turns.
Value exchanged(Value words, Value distance, Value run) {
  const Value places = positions(words.builder(), {words.size(0)}, 0);
  const Value other = take(words, places ^ distance, 0);
  const Value takes_larger = equal(places & distance, 0) ^ equal(places & run, 0);
  return select(spread(takes_larger, words.shape(), {0}), maximum(words, other), minimum(words, other));
}

// A bitonic network, whose stages are the iterations of a scan. It takes two at a time, so that the second
// can write where the first read.
Value sorted_by_network(Value words) {
  Ints distances;
  Ints runs;
  for (int64_t run = 2; run <= words.size(0); run *= 2) {
    for (int64_t distance = run / 2; distance > 0; distance /= 2) {
      distances.push_back(distance);
      runs.push_back(run);
    }
  }
  Builder& builder = words.builder();
  const int64_t steps = ceil_div(std::ssize(runs), 2);
  const auto in_pairs = [&](Ints sizes) {
    sizes.resize(2 * steps, sizes.back());  // To repeat a stage changes nothing.
    return reshape(integer_vector(builder, sizes, DType::I32), {steps, 2});
  };
  const auto step = [](const Values& state, const Values& sizes) {
    Value next = state[0];
    for (const int stage : {0, 1}) next = exchanged(next, pick(sizes[0], 0, stage), pick(sizes[1], 0, stage));
    return ScanValues{{next}};
  };
  return scan(builder, steps, {words}, {in_pairs(distances), in_pairs(runs)}, step).carries[0];
}

// The network sorts words that hold a key of 32 bits above its position. Wider keys are sorted by halves.
Value order_by_network(Value keys, int64_t count) {
  if (keys.dtype() == DType::I64) {
    const Value by_low = order_by_network(sort_keys(cast(keys, DType::U32)), keys.size(1));
    const Value high = take_along(cast(keys >> 32, DType::I32), by_low, 1);
    return take_along(by_low, order_by_network(high, count), 1);
  }
  const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(keys.size(1))));
  // The rows lie side by side, in whole vectors where there are enough to fill one.
  const int64_t rows = keys.size(0);
  const int64_t lanes = rows < kWordsInACacheLine ? rows : round_up(rows, kWordsInACacheLine);
  const Value columns = cast(transpose(slice(padded_keys(keys, length), 0, 0, lanes), {1, 0}), DType::I64);
  const Value words = (columns << 32) | cast(positions(keys.builder(), columns.shape(), 0), DType::I64);
  return cast(slice(transpose(slice(sorted_by_network(words), 0, 0, count), {1, 0}), 0, 0, rows), DType::I32);
}

Value order_of_keys(Value keys, int64_t count);

// The first `count` keys lie in the `count` groups whose own first keys come first.
Value order_by_groups(Value keys, int64_t count, int64_t group_size) {
  const int64_t rows = keys.size(0);
  const int64_t group_count = ceil_div(keys.size(1), group_size);
  const Value groups = reshape(padded_keys(keys, group_count * group_size), {rows, group_count, group_size});
  const Value best = order_of_keys(reduce(ScalarOp::Min, groups, {2}), count);
  const Value kept = take_along(best, order_of_keys(best, count), 1);
  const Value found = order_of_keys(reshape(gather(groups, kept, 1), {rows, count * group_size}), count);
  return (take_along(kept, found / group_size, 1) * group_size) + (found % group_size);
}

Value order_of_keys(Value keys, int64_t count) {
  const int64_t length = keys.size(1);
  if (length <= kLongestCountedRow) return order_by_counting(keys, count);
  // This size leaves about as many groups to choose from as keys in the chosen ones.
  const auto group_size =
      static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::sqrt(length / count))));
  return group_size >= 4 ? order_by_groups(keys, count, group_size) : order_by_network(keys, count);
}

// The positions of the first `count` elements in sorted order.
Value sorted_positions(Value x, int axis, bool descending, int64_t count) {
  const int64_t length = x.size(axis);
  if (length > kLongestSortedRow) fail("expected at most 2^30 elements to sort, found ", length);
  const int last = x.rank() - 1;
  const Shape rows = sizes_of(x, other_axes({axis}, x.rank()));
  const Value keys = reshape(move_axis(sort_keys(detach(x)), axis, last), {element_count(rows), length});
  const Value order = count == 0 ? slice(keys, 1, 0, 0) : order_of_keys(descending ? ~keys : keys, count);
  return cast(move_axis(reshape(order, joined(rows, {count})), last, axis), DType::I64);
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
