// Seeded random graphs of primitives.
#pragma once

#include "autodiff/derivative.h"
#include "base/lists.h"
#include "compiler/harness.h"
#include "graph/scan.h"

namespace toposc::testing {

class RandomGraph : public TestGraph {
 public:
  using Axes = lang::Axes;
  using Value = lang::Value;

  // Some are large enough for blocked sums, packed panels and threads.
  explicit RandomGraph(uint64_t seed)
      : TestGraph(false, seed), is_large_(seed % 11 == 0), largest_(is_large_ ? 400'000 : 40'000) {
    if (seed % 7 == 0) float_dtype = DType::F64;
    values_ = {input(any_shape())};
    for (int64_t steps = 3 + below(14); steps > 0; --steps) {
      builder.begin({.name = cat("n", graph.origins.size())});
      const Value x = below(4) == 0 ? any_value() : values_.back();
      const Value y = below(2) == 0 ? rearranged(x) : computed(x);
      if (y.count() <= largest_ && y.rank() <= 5) values_.push_back(y);
    }
    output(values_.back());
    if (below(2) == 0) output(any_value());
    if (below(3) == 0) output(lang::vjp(values_.back(), any_value(), input(values_.back().shape())));
    for (const Value state : states_)
      builder.set_next(state, lang::tanh(like(state)) + (below(2) == 0 ? state * 0.5 : like(state)));
  }

  int64_t below(int64_t limit) { return static_cast<int64_t>(random() % limit); }

 private:
  int64_t any_size() {
    constexpr std::array kSizes = {1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 17, 24, 32, 33, 48, 64, 70, 130};
    constexpr std::array kLargeSizes = {96, 200, 257, 512, 1100, 2049, 5000};
    if (is_large_ && below(2) == 0) return kLargeSizes[below(kLargeSizes.size())];
    return below(150) == 0 ? 0 : kSizes[below(kSizes.size())];
  }

  Shape any_shape() {
    Shape shape;
    for (int64_t rank = 1 + below(4); rank > 0; --rank) {
      shape.push_back(any_size());
      if (element_count(shape) > largest_ / 4) shape.pop_back();
    }
    return shape;
  }

  Value any_value() { return values_[below(std::ssize(values_))]; }
  int any_axis(Value x) { return static_cast<int>(below(x.rank())); }

  Axes shuffled(Axes axes) {
    for (size_t i = axes.size(); i > 1; --i) std::swap(axes[i - 1], axes[below(static_cast<int64_t>(i))]);
    return axes;
  }

  Value fresh(const Shape& shape) {
    const auto role = static_cast<Role>(below(3));
    const Value value = variable(role, shape, float_dtype);
    if (role == Role::State) states_.push_back(value);
    return value;
  }

  // An earlier value with x's shape, or that many elements, if there is one.
  Value like(Value x) {
    for (const int i : shuffled(first_integers(values_.size()))) {
      if (values_[i].count() == x.count() && values_[i].id() != x.id())
        return lang::reshape(values_[i], x.shape());
    }
    return x.rank() > 0 ? lang::flip(x, any_axis(x)) : x;
  }

  Value regrouped(Value x, int axis) {
    if (axis + 1 < x.rank() && below(2) == 0)
      return lang::regroup(x, axis, axis + 2, {x.size(axis) * x.size(axis + 1)});
    int64_t factor = 2 + below(7);
    while (x.size(axis) % factor != 0) --factor;
    return lang::regroup(x, axis, axis + 1, {x.size(axis) / factor, factor});
  }

  // Sliding windows along the axis, with padding; the taps are a new last axis.
  Value windows(Value x, int axis) {
    primitive::Window window = lang::whole_window(x.rank());
    Shape shape = x.shape();
    window.axes[axis].stride = 1 + below(3);
    window.axes.push_back({axis, below(4) == 0 ? -1 : 1 + below(2)});
    window.offsets[axis] = -below(3);
    shape[axis] = ceil_div(shape[axis], window.axes[axis].stride);
    shape.push_back(2 + below(4));
    const Value taps = lang::view(x, shape, window);
    return below(3) == 0 ? lang::fold(lang::sin(taps), x.shape(), window) : taps;
  }

  Value rearranged(Value x) {
    if (x.rank() == 0) return lang::broadcast_to(x, any_shape());
    const int axis = any_axis(x);
    switch (below(8)) {
      case 0:
        return lang::transpose(x, shuffled(first_integers(x.rank())));
      case 1:
        return regrouped(x, axis);
      case 2:
        return lang::slice(x, axis, below(5) - 2, any_size(), 1 + below(2), Scalar::real(DType::F32, 0.25));
      case 3:
        return lang::flip(x, axis);
      case 4:
        return windows(x, axis);
      case 5:
        return lang::concat({like(x), x, lang::slice(x, axis, 0, below(3))}, axis);
      case 6:
        return lang::gather(x, picks(x, axis), axis);
      default: {
        const Value where = picks(x, axis);
        const Value updates = lang::cos(lang::gather(like(x), where, axis));
        return lang::scatter(x, where, updates, ScalarOp::Add, axis);
      }
    }
  }

  // Some are out of range, which the primitives ignore.
  Value picks(Value table, int axis) {
    return indices(lang::joined(lang::sizes_of(table, lang::axes_between(0, axis)), {any_size()}),
                   table.size(axis) + 1);
  }

  Axes some_axes(Value x) {
    Axes axes;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (below(3) == 0) axes.push_back(axis);
    }
    return axes.empty() && x.rank() > 0 ? Axes{any_axis(x)} : axes;
  }

  Value product(Value x) {
    const Axes summed = some_axes(x);
    const Axes own = first_integers(x.rank());
    Axes result = lang::other_axes(summed, x.rank());
    Axes labels = summed;
    if (!result.empty() && below(3) == 0) labels.push_back(result[0]);
    labels.push_back(x.rank());
    result.push_back(x.rank());
    labels = shuffled(labels);
    Shape shape;
    for (const int label : labels) shape.push_back(label < x.rank() ? x.size(label) : any_size());
    if (element_count(shape) > largest_) return x;
    const double scale = 1 / std::sqrt(1 + static_cast<double>(element_count(lang::sizes_of(x, summed))));
    return lang::contract(x, own, fresh(shape), labels, below(3) == 0 ? shuffled(result) : result) * scale;
  }

  Value recurrence(Value x) {
    if (x.rank() == 0) return x;
    const Shape shape = lang::sizes_of(x, lang::axes_between(1, x.rank()));
    const Value gain = fresh(shape);
    const auto step = [&](const lang::Values& carries, const lang::Values& slices) {
      const Value next = lang::tanh((carries[1] * gain * 0.5) + slices[0]);
      return lang::ScanValues{{next, carries[0]}, {next + carries[1]}};
    };
    const auto [last, stacked] =
        lang::scan(builder, x.size(0), {fresh(shape), fresh(shape)}, {x}, step, below(2) == 0);
    return below(2) == 0 ? stacked[0] : last[below(2)];
  }

  Value computed(Value x) {
    const Axes axes = some_axes(x);
    const double share = 1 / (1 + static_cast<double>(element_count(lang::sizes_of(x, axes))));
    switch (below(11)) {
      case 0:
        return lang::tanh(x);
      case 1:
        return lang::exp(lang::sin(x)) - 1;
      case 2:
        return x + like(x);
      case 3:
        return x * lang::erf(like(x));
      case 4:
        return x +
               lang::unreduce(fresh(lang::sizes_of(x, lang::other_axes(axes, x.rank()))), x.shape(), axes);
      case 5:
        return lang::sum(x, axes) * share;
      case 6:
        return lang::tanh(lang::detach(lang::reduce(ScalarOp::Max, x, axes)));
      case 7:
        return x - lang::unreduce(lang::sum(x * x, axes) * share, x.shape(), axes);
      case 8:
        return recurrence(x);
      default:
        return product(x);
    }
  }

  bool is_large_;
  int64_t largest_;
  std::vector<Value> values_;
  std::vector<Value> states_;
};

// 1 to `last`, unless TOPOSC_TEST_SEEDS=FIRST-LAST chooses others.
inline std::pair<int, int> seed_range(int last) {
  std::pair range = {1, last};
  char dash = 0;
  if (const char* chosen = std::getenv("TOPOSC_TEST_SEEDS"))
    std::istringstream(chosen) >> range.first >> dash >> range.second;
  return range;
}

}  // namespace toposc::testing
