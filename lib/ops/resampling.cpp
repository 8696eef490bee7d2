// Resizing is done an axis at a time: each new element is a weighted sum of a few old ones, listed in tables.
#include <algorithm>
#include <cmath>

#include "ops/family.h"

namespace toposc::lang {
namespace {

constexpr int64_t kMaxTableEntries = int64_t{1} << 24;

// `width` sources and weights for each new element.
struct TapTable {
  TapTable(int64_t size, int64_t width) : size(size), width(width) {
    if (size > kMaxTableEntries / width)
      fail("cannot resize an axis to ", size, " from ", width, " elements each: the limit is 2^24 in all");
  }

  Value applied_to(Value x, int axis) const {
    Builder& builder = x.builder();
    const Value taps = take(x, reshape(integer_vector(builder, sources), {size, width}), axis);
    const Value factors = spread(reshape(real_vector(builder, weights, x.dtype()), {size, width}),
                                 taps.shape(), {axis, axis + 1});
    // A tap of weight 0 must not pass on a NaN.
    return sum(scale(factors, taps), {axis + 1});
  }

  int64_t size;
  int64_t width;
  Ints sources;
  Floats weights;
};

struct Resize {
  int axis = 0;
  int64_t from = 0;
  int64_t to = 0;
  double factor = 1;  // Need not be to / from, which was rounded.
};

// Where the centre of new element `index` lies among the old ones.
double source_position(const std::string& coordinates, const Resize& resize, int64_t index) {
  const auto place = static_cast<double>(index);
  const auto from = static_cast<double>(resize.from);
  const auto to = static_cast<double>(resize.to);
  if (coordinates == "asymmetric") return place / resize.factor;
  if (coordinates == "align_corners") return resize.to == 1 ? 0 : place * (from - 1) / (to - 1);
  if (coordinates == "pytorch_half_pixel" && resize.to == 1) return 0;
  const double centring = coordinates == "half_pixel_symmetric" ? (from - (to / resize.factor)) / 2 : 0;
  return ((place + 0.5) / resize.factor) - 0.5 + centring;
}

std::string coordinates_of(const Call& call) {
  if (call.flag("align_corners")) return "align_corners";
  if (call.text("coordinates") != "auto") return call.text("coordinates");
  return call.text("mode") == "nearest" ? "asymmetric" : "half_pixel";
}

double rounded_position(const std::string& rounding, double position) {
  // A position that is whole, or a half, may have been computed a little to either side.
  constexpr double kSlack = 1e-9;
  if (rounding == "floor") return std::floor(position + kSlack);
  if (rounding == "ceil") return std::ceil(position - kSlack);
  return rounding == "round_prefer_ceil" ? std::floor(position + 0.5 + kSlack)
                                         : std::ceil(position - 0.5 - kSlack);
}

Value resize_nearest(const Call& call, Value x, const Resize& resize) {
  const std::string coordinates = coordinates_of(call);
  TapTable table(resize.to, 1);
  const int64_t times = resize.to / resize.from;
  bool repeats = times * resize.from == resize.to;
  for (int64_t i = 0; i < resize.to; ++i) {
    const double position = rounded_position(call.text("rounding"), source_position(coordinates, resize, i));
    table.sources.push_back(
        static_cast<int64_t>(std::clamp(position, 0.0, static_cast<double>(resize.from - 1))));
    repeats = repeats && table.sources.back() == i / times;
  }
  return repeats ? repeat_each(x, resize.axis, times)
                 : take(x, integer_vector(call.builder(), table.sources), resize.axis);
}

// Keys' cubic convolution kernel.
double cubic_weight(double distance, double a) {
  if (distance >= 2) return 0;
  if (distance > 1) return a * (distance - 1) * (distance - 2) * (distance - 2);
  return ((((a + 2) * distance) - (a + 3)) * distance * distance) + 1;
}

Value resize_smoothly(const Call& call, Value x, const Resize& resize) {
  const std::string coordinates = coordinates_of(call);
  const bool is_cubic = call.text("mode") == "cubic";
  const double stretch = call.flag("antialias") ? std::max(1 / resize.factor, 1.0) : 1;
  const auto radius = static_cast<int64_t>(std::ceil(stretch * (is_cubic ? 2 : 1)));
  TapTable table(resize.to, 2 * radius);
  for (int64_t i = 0; i < resize.to; ++i) {
    const double position = source_position(coordinates, resize, i);
    const int64_t first = static_cast<int64_t>(std::floor(position)) - radius + 1;
    double total = 0;
    for (int64_t source = first; source < first + table.width; ++source) {
      const double distance = std::abs(static_cast<double>(source) - position) / stretch;
      const double weight =
          is_cubic ? cubic_weight(distance, call.real("cubic_a")) : std::max(1 - distance, 0.0);
      table.sources.push_back(std::clamp<int64_t>(source, 0, resize.from - 1));
      table.weights.push_back(call.flag("exclude_outside") && table.sources.back() != source ? 0 : weight);
      total += table.weights.back();
    }
    for (int64_t tap = 0; tap < table.width; ++tap) table.weights[(i * table.width) + tap] /= total;
  }
  return table.applied_to(x, resize.axis);
}

void expect_sources(const Resize& resize) {
  if (resize.from == 0 && resize.to > 0)
    fail("cannot resize the empty axis ", resize.axis, " to ", resize.to);
}

std::vector<Resize> resizes_of(const Call& call) {
  const Value x = call[0];
  if (!call.has("size") && !call.has("scale_factor")) fail("interpolate needs 'size' or 'scale_factor'");
  if (!call.has("axis")) expect_rank_at_least(x, "x", 3);
  const Axes axes = call.has("axis") ? axes_of(call) : axes_between(2, x.rank());
  const Ints sizes = call.has("size") ? per_axis(call, "size", axes.size(), 0) : Ints();
  Floats factors = call.has("scale_factor") ? call.reals("scale_factor") : Floats();
  if (factors.size() == 1) factors = Floats(axes.size(), factors.front());
  if (call.has("scale_factor") && factors.size() != axes.size()) {
    fail("expected 'scale_factor' to be one number or a list of ", axes.size(), ", found a list of ",
         factors.size());
  }
  std::vector<Resize> resizes;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto from = static_cast<double>(x.size(axes[i]));
    const double factor = factors.empty() ? static_cast<double>(sizes[i]) / from : factors[i];
    const bool is_sane = factor > 1e-9 && factor < 1e9;
    if (!factors.empty() && !is_sane)
      fail("expected 'scale_factor' to be between 1e-9 and 1e9, found ", factor);
    resizes.push_back({axes[i], x.size(axes[i]),
                       sizes.empty() ? Scalar::real(DType::I64, from * factor).as_integer() : sizes[i],
                       factor});
    expect_sources(resizes.back());
  }
  // The last axis is the dearest to resize, so it goes when the tensor is smallest.
  std::ranges::sort(resizes, {}, [](const Resize& resize) {
    const bool grows = resize.to > resize.from;
    return std::pair(grows, grows ? -resize.axis : resize.axis);
  });
  return resizes;
}

Value expand_interpolate(Call& call) {
  const bool is_nearest = call.text("mode") == "nearest";
  if (!is_nearest && !is_float(call[0].dtype()))
    fail("expected floats to interpolate between, found ", call[0].type());
  Value x = is_nearest ? call[0] : cast(call[0], widened(call[0].dtype()));
  for (const Resize& resize : resizes_of(call)) {
    if (resize.to == 0) {
      x = slice(x, resize.axis, 0, 0);
    } else if (resize.factor != 1 || resize.to != resize.from) {
      x = is_nearest ? resize_nearest(call, x, resize) : resize_smoothly(call, x, resize);
    }
  }
  return cast(x, call[0].dtype());
}

Value average_unevenly(Value x, const Resize& resize) {
  TapTable table(resize.to, ceil_div(resize.from, resize.to) + 1);
  for (int64_t i = 0; i < resize.to; ++i) {
    const int64_t first = element_count({i, resize.from}) / resize.to;
    const int64_t count = ceil_div((i + 1) * resize.from, resize.to) - first;
    for (int64_t tap = 0; tap < table.width; ++tap) {
      table.sources.push_back(first + std::min(tap, count - 1));
      table.weights.push_back(tap < count ? 1 / static_cast<double>(count) : 0);
    }
  }
  return table.applied_to(x, resize.axis);
}

template <int kRank>
Value expand_adaptive_avg_pool(Call& call) {
  Value x = call[0];
  expect_rank_at_least(x, "x", kRank);
  const Ints sizes = per_axis(call, "output_size", kRank, 1);
  const int leading = x.rank() - kRank;
  Shape blocks = sizes_of(x, axes_between(0, leading));
  Axes within;
  for (int i = 0; i < kRank; ++i) {
    const Resize resize{leading + i, x.size(leading + i), sizes[i]};
    if (resize.from % resize.to != 0) x = average_unevenly(x, resize);
    blocks = joined(blocks, {resize.to, x.size(resize.axis) / resize.to});
    within.push_back(leading + (2 * i) + 1);
  }
  return mean_over(reshape(x, blocks), within);
}

}  // namespace

OpFamily resampling_ops() {
  using Kind = AttributeKind;
  using enum Domain;
  const AttributeSpec output_size = required("output_size", Kind::Ints);
  return {"Resizing",
          {
              {"interpolate",
               "Resizes the axes, by default all but the first two, to `size` or by `scale_factor`. "
               "`coordinates` and the attributes "
               "after it are as in ONNX's Resize; the defaults give PyTorch's results, whose `antialias` "
               "also needs `exclude_outside`.",
               {{"x"}},
               {optional("size", Kind::Ints), optional("scale_factor", Kind::Floats),
                optional("axis", Kind::Ints), one_of("mode", {"nearest", "linear", "cubic"}),
                with_default("align_corners", false),
                one_of("coordinates", {"auto", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                       "align_corners", "asymmetric"}),
                one_of("rounding", {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"}),
                with_default("cubic_a", -0.75), with_default("exclude_outside", false),
                with_default("antialias", false)},
               Any,
               expand_interpolate},
              {"adaptive_avg_pool1d",
               "As `adaptive_avg_pool2d`, over the last axis.",
               {{"x"}},
               {output_size},
               Floats,
               expand_adaptive_avg_pool<1>},
              {"adaptive_avg_pool2d",
               "Shrinks the last two axes to `output_size`, by the means of nearly equal windows.",
               {{"x"}},
               {output_size},
               Floats,
               expand_adaptive_avg_pool<2>},
              {"adaptive_avg_pool3d",
               "As `adaptive_avg_pool2d`, over the last three axes.",
               {{"x"}},
               {output_size},
               Floats,
               expand_adaptive_avg_pool<3>},
          }};
}

}  // namespace toposc::lang
