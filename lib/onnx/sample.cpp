// Ops that read an image between its pixels.
#include <algorithm>
#include <cmath>

#include "onnx/node.h"

namespace toposc::onnx {
namespace {

struct ResizeTarget {
  Ints axes;
  Ints sizes;      // Empty if the factors decide.
  Floats factors;  // Empty if the sizes do.
};

ResizeTarget resize_target(Node& node) {
  const Term x = node[0];
  ResizeTarget target{node.integers("axes", ints_between(0, x.rank()))};
  const size_t scales = node.opset < 11 ? 1 : 2;
  const size_t policy = node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const bool by_size = node.optional(3) && node[3].count() > 0;
  if (by_size) {
    target.sizes = node.known_integers(3);
  } else {
    target.factors = node.has("scales") ? node.get<Floats>("scales") : node.known_reals(scales);
  }
  if (target.sizes.size() + target.factors.size() != target.axes.size())
    fail("expected a size or a scale for each of ", target.axes.size(), " axes");
  if (!by_size || policy == 0) return target;
  Floats ratios;
  for (size_t i = 0; i < target.axes.size(); ++i)
    ratios.push_back(static_cast<double>(target.sizes[i]) / static_cast<double>(x.size(target.axes[i])));
  const double ratio = policy == 1 ? std::ranges::min(ratios) : std::ranges::max(ratios);
  target.factors.assign(ratios.size(), ratio);
  for (size_t i = 0; i < target.axes.size(); ++i) {
    target.sizes[i] =
        Scalar::real(DType::I64, (ratio * static_cast<double>(x.size(target.axes[i]))) + 0.5).as_integer();
  }
  return target;
}

// With aligned corners, ONNX's reference spaces the samples by the length before it is rounded down, and ONNX
// Runtime and PyTorch by the length after.
void check_whole_lengths(Term x, const ResizeTarget& target) {
  for (size_t i = 0; i < target.factors.size() && target.sizes.empty(); ++i) {
    const double length = target.factors[i] * static_cast<double>(x.size(target.axes[i]));
    if (std::abs(length - std::floor(length)) < 1e-6 * length) continue;
    fail("'align_corners' is ambiguous where a scale gives the length ", length, "; export it with sizes");
  }
}

// Also Upsample, which is Resize as it was in opset 10.
Term convert_resize(Node& node) {
  node.ignore("extrapolation_value");  // It concerns only tf_crop_and_resize, which is refused.
  const bool is_old = node.opset < 11;
  const ResizeTarget target = resize_target(node);
  Attributes attributes{
      {"mode", node.text("mode", "nearest")},
      {"coordinates", node.text("coordinate_transformation_mode", is_old ? "asymmetric" : "half_pixel")},
      {"rounding", node.text("nearest_mode", is_old ? "floor" : "round_prefer_floor")},
      {"cubic_a", node.real("cubic_coeff_a", -0.75)},
      {"exclude_outside", node.flag("exclude_outside")},
      {"antialias", node.flag("antialias")},
      {"axis", target.axes}};
  if (node.text("coordinate_transformation_mode", "") == "align_corners")
    check_whole_lengths(node[0], target);
  if (!target.sizes.empty()) attributes["size"] = target.sizes;
  if (!target.factors.empty()) attributes["scale_factor"] = target.factors;
  return op("interpolate", {node[0]}, attributes);
}

// One pixel that a sample reads, and its share in it.
struct Tap {
  Term place;
  Term weight;  // Absent for 1.
};

enum class Interpolation : uint8_t { Linear, Nearest, Cubic };
enum class Outside : uint8_t { Zeros, Border, Reflection };

// Keys' kernel with a = -0.75, at a distance from 0 to 1 or else from 1 to 2.
Term cubic_weight(Term distance, bool is_far) {
  if (is_far) return ((distance * -0.75 + 3.75) * distance - 6) * distance + 3;
  return (distance * 1.25 - 2.25) * distance * distance + 1;
}

class GridSampler {
 public:
  explicit GridSampler(Node& node)
      : interpolation_(static_cast<Interpolation>(
            node.choice("mode", {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"}) % 3)),
        outside_(static_cast<Outside>(node.choice("padding_mode", {"zeros", "border", "reflection"}))),
        margin_(node.flag("align_corners") ? 0 : 0.5) {}

  // The taps along an axis of the given size, for coordinates from -1 to 1.
  std::vector<Tap> taps(Term coordinates, int64_t size) const {
    Term at = (coordinates + 1) * (extent(size) / 2) - margin_;
    if (interpolation_ != Interpolation::Cubic) at = brought_inside(at, size);
    if (interpolation_ == Interpolation::Nearest) return {tap(op("round", {at}), {}, size)};
    const Term below = op("floor", {at});
    const Term past = at - below;
    if (interpolation_ == Interpolation::Linear)
      return {tap(below, 1 - past, size), tap(below + 1, past, size)};
    std::vector<Tap> taps;
    for (const int step : {-1, 0, 1, 2}) {
      const Term weight = cubic_weight(step > 0 ? step - past : past - step, step < 0 || step > 1);
      taps.push_back(tap(brought_inside(below + step, size), weight, size));
    }
    return taps;
  }

 private:
  double extent(int64_t size) const { return static_cast<double>(size) - 1 + (2 * margin_); }

  Term brought_inside(Term at, int64_t size) const {
    if (outside_ == Outside::Zeros) return at;
    if (const double span = extent(size); outside_ == Outside::Reflection && span > 0) {
      at = (span - margin_) - op("abs", {op("remainder", {at + margin_, 2 * span}) - span});
    }
    return op("clip", {at, 0, size - 1});
  }

  Tap tap(Term at, Term weight, int64_t size) const {
    const Term nearest = op("clip", {at, 0, size - 1});
    if (outside_ == Outside::Zeros) {
      const Term inside = op("equal", {at, nearest});
      weight = weight ? where(inside, weight, 0) : cast(inside, at.dtype());
    }
    return {cast(nearest, DType::I64), weight};
  }

  Interpolation interpolation_;
  Outside outside_;
  double margin_;  // How far -1 and 1 are beyond the centres of the outermost pixels.
};

// Every pair of taps, with places counted through both axes.
std::vector<Tap> crossed(const std::vector<Tap>& outer, const std::vector<Tap>& inner, int64_t inner_size) {
  if (outer.empty()) return inner;
  std::vector<Tap> pairs;
  for (const Tap& a : outer) {
    for (const Tap& b : inner)
      pairs.push_back({a.place * inner_size + b.place, a.weight ? affine(a.weight, b.weight, {}) : b.weight});
  }
  return pairs;
}

Term convert_grid_sample(Node& node) {
  const Term x = node[0];
  const Term grid = widen(node[1]);
  const int rank = x.rank() - 2;
  if (rank < 1 || rank > 3 || grid.rank() != x.rank() || grid.size(-1) != rank) {
    fail("expected an image of 1 to 3 axes and a grid to match, found ", x.type(), " and ", grid.type());
  }
  const Shape samples = sizes_between(grid, 1, rank + 1);
  const Term points = regroup(grid, 1, rank + 1, {1, element_count(samples)});
  const GridSampler sampler(node);
  std::vector<Tap> taps;
  // The grid lists the last axis first.
  for (int axis = 0; axis < rank; ++axis) {
    taps = crossed(taps, sampler.taps(pick(points, -1, rank - 1 - axis), x.size(2 + axis)), x.size(2 + axis));
  }
  const Term pixels = regroup(x, 2, x.rank(), {element_count(sizes_between(x, 2, x.rank()))});
  const DType dtype = is_float(x.dtype()) ? widened(x.dtype()) : DType::F64;
  Term sum;
  for (const auto& [place, weight] : taps) {
    sum = affine(cast(op("take_along_axis", {pixels, place}), dtype), weight ? cast(weight, dtype) : weight,
                 sum);
  }
  return regroup(cast(sum, x.dtype()), 2, 3, samples);
}

Term convert_affine_grid(Node& node) {
  const Term theta = node[0];
  const Ints size = node.known_integers(1);
  if (size.size() != 4 && size.size() != 5) fail("expected 4 or 5 sizes, found ", size.size());
  const int rank = static_cast<int>(size.size()) - 2;
  const bool aligned = node.flag("align_corners");
  Shape column_shape(rank + 2, 1);
  column_shape.front() = theta.size(0);
  column_shape.back() = rank;
  const auto column = [&](int index) { return reshape(pick(theta, 2, index), column_shape); };
  Term grid = column(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const auto count = static_cast<double>(checked_size(size[2 + axis], "a size"));
    const double step = 2 / (aligned ? std::max(count - 1, 1.0) : count);
    const Term coordinates =
        arange(node.draft, size[2 + axis], theta.dtype()) * step + (aligned ? -1 : (step / 2) - 1);
    grid = grid + along(coordinates, axis, rank + 1) * column(rank - 1 - axis);
  }
  return grid;
}

}  // namespace

Converters sample_converters() {
  return {{"AffineGrid", convert_affine_grid},
          {"GridSample", convert_grid_sample},
          {"Resize", convert_resize},
          {"Upsample", convert_resize}};
}

}  // namespace toposc::onnx
