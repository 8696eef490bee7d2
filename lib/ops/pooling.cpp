#include <algorithm>

#include "ops/sliding.h"

namespace toposc::lang {
namespace {

// Pools the last axes of tensors of any rank.
class Pool {
 public:
  Pool(const Call& call, int rank) {
    expect_rank_at_least(call[0], "x", rank);
    slidings_ = fit_windows(slidings_of(call, per_axis(call, "kernel_size", rank, 1)), call[0],
                            call.flag("ceil_mode"));
  }

  Axes tap_axes(Value x) const { return axes_between(leading(x), x.rank()); }
  primitive::Window window(Value x) const { return sliding_window(leading(x), slidings_); }

  Value windows(Value x, Scalar fill = {}) const {
    const Shape sizes = joined(each_of(slidings_, &Sliding::taps), each_of(slidings_, &Sliding::windows));
    return view(x, joined(sizes_of(x, axes_between(0, leading(x))), sizes), window(x), fill);
  }

  // Windows that overlap much are combined an axis at a time.
  Value combined(ScalarOp op, Value x) const {
    const Scalar identity = identity_of(op, x.dtype());
    if (!repays_separating()) return reduce(op, windows(x, identity), tap_axes(x));
    int axis = leading(x);
    for (const Sliding& sliding : slidings_) {
      primitive::Window window = whole_window(x.rank());
      window.offsets[axis] = -sliding.before;
      window.axes[axis].stride = sliding.stride;
      window.axes.push_back({axis, sliding.dilation});
      Shape shape = joined(x.shape(), {sliding.taps});
      shape[axis++] = sliding.windows;
      x = reduce(op, view(x, shape, window, identity), {x.rank()});
    }
    return x;
  }

  Value maximum(Value x) const { return combined(ScalarOp::Max, x); }

  // For each window, the first tap that holds its maximum. Padding never does.
  Value winning_taps(Value x, Value maximum) const {
    const Value wins = holds_extreme(windows(x, Scalar::lowest(x.dtype())), maximum, tap_axes(x));
    return first_true(overhangs() ? wins & windows(ones(x.builder(), DType::Bool)) : wins, tap_axes(x));
  }

  // Spreads one value for each window over its taps, but only the one that `taps` names keeps it.
  Value at_taps(Value x, Value taps, Value values) const {
    const Shape shape = windows(x).shape();
    const Axes axes = tap_axes(x);
    return select(equal(flat_positions(x.builder(), shape, axes), unreduce(taps, shape, axes)), values, 0);
  }

  Value average(Value x, bool counts_padding) const {
    Pool counted = *this;
    for (Sliding& sliding : counted.slidings_) {
      if (!counts_padding) continue;
      sliding.elements += sliding.before + sliding.after;
      sliding.before = 0;
    }
    const Value sums = combined(ScalarOp::Add, x);
    if (!counted.overhangs()) return sums / element_count(each_of(slidings_, &Sliding::taps));
    const Value inside = counted.ones(x.builder(), x.dtype());
    return sums / counted.combined(ScalarOp::Add, inside);
  }

 private:
  int leading(Value x) const { return x.rank() - static_cast<int>(slidings_.size()); }

  // Compares the elements that each way reads for one window.
  bool repays_separating() const {
    constexpr double kCostOfAPass = 4;
    double together = 1;
    double apart = 0;
    for (const Sliding& sliding : slidings_) {
      const auto taps = static_cast<double>(sliding.taps);
      const double shrinkage =
          static_cast<double>(sliding.elements) / std::max(static_cast<double>(sliding.windows), 1.0);
      together *= taps;
      apart = (apart * shrinkage) + taps + kCostOfAPass;
    }
    return apart < together;
  }

  Value ones(Builder& builder, DType dtype) const {
    return builder.full(each_of(slidings_, &Sliding::elements), Scalar::integer(dtype, 1));
  }

  bool overhangs() const {
    return std::ranges::any_of(slidings_, [](const Sliding& sliding) {
      return sliding.before > 0 ||
             ((sliding.windows - 1) * sliding.stride) + sliding.span() > sliding.elements;
    });
  }

  Slidings slidings_;
};

template <int kRank>
Value expand_max_pool(Call& call) {
  return Pool(call, kRank).maximum(call[0]);
}

template <int kRank>
Values max_pool_derivative(const Call& call, Value cotangent) {
  const Pool pool(call, kRank);
  const Value x = call[0];
  const Value everywhere = unreduce(cotangent, pool.windows(x).shape(), pool.tap_axes(x));
  return {fold(pool.at_taps(x, pool.winning_taps(x, call.result()), everywhere), x.shape(), pool.window(x))};
}

Value expand_max_pool_indices(Call& call) {
  const Value x = call[0];
  expect_rank_at_least(x, "x", 3);
  const Pool pool(call, x.rank() - 2);
  const Shape plane = sizes_of(x, pool.tap_axes(x));
  const Value places = pool.windows(reshape(call.builder().iota(element_count(plane)), plane));
  return sum(pool.at_taps(x, pool.winning_taps(x, pool.maximum(x)), places), pool.tap_axes(x));
}

template <int kRank>
Value expand_avg_pool(Call& call) {
  return Pool(call, kRank).average(call[0], call.flag("count_include_pad"));
}

}  // namespace

OpFamily pooling_ops() {
  using enum Domain;
  const std::vector<AttributeSpec> sliding = {
      required("kernel_size", AttributeKind::Ints), optional("stride", AttributeKind::Ints),
      with_default("padding", Ints{0}), with_default("dilation", Ints{1}), with_default("ceil_mode", false)};
  const std::vector<AttributeSpec> averaging = joined(sliding, {with_default("count_include_pad", true)});
  return {
      "Pooling",
      {
          {"max_pool1d",
           "As `max_pool2d`, over the last axis.",
           {{"x"}},
           sliding,
           Numbers,
           expand_max_pool<1>,
           max_pool_derivative<1>},
          {"max_pool2d",
           "The maximum of each window of the last two axes. `stride` defaults to `kernel_size`, and "
           "`padding` is as in `conv2d`. "
           "`ceil_mode` keeps a last, partial window. The first maximum gets the gradient.",
           {{"x"}},
           sliding,
           Numbers,
           expand_max_pool<2>,
           max_pool_derivative<2>},
          {"max_pool3d",
           "As `max_pool2d`, over the last three axes.",
           {{"x"}},
           sliding,
           Numbers,
           expand_max_pool<3>,
           max_pool_derivative<3>},
          {"max_pool_indices",
           "For `x` `[batch, channels, sizes...]`, the i64 row-major position within its channel of each "
           "window's first maximum.",
           {{"x"}},
           sliding,
           Numbers,
           expand_max_pool_indices},
          {"avg_pool1d",
           "As `avg_pool2d`, over the last axis.",
           {{"x"}},
           averaging,
           Floats,
           expand_avg_pool<1>},
          {"avg_pool2d",
           "The mean of each window of the last two axes. `count_include_pad` counts the padding as zeros.",
           {{"x"}},
           averaging,
           Floats,
           expand_avg_pool<2>},
          {"avg_pool3d",
           "As `avg_pool2d`, over the last three axes.",
           {{"x"}},
           averaging,
           Floats,
           expand_avg_pool<3>},
      }};
}

}  // namespace toposc::lang
