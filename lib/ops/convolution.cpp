// A convolution relates three tensors: the `wide` one that the kernel slides over, the `narrow` one with an
// element for each window, and the weight [narrow channels, wide channels / groups, taps...]. Each is one
// Contract of the other two, and those three are all that either op and its derivative need.
#include "ops/sliding.h"

namespace toposc::lang {
namespace {

// How a stride's windows map back. Wide element stride * q + r - shift is the sum over t of
// narrow[q - (first + t) * dilation'] * weight[stride * (first + t) + r + lead], so that no zeros need be
// put between the narrow elements.
struct Phases {
  Phases(const Sliding& sliding, int64_t shift)
      : shift(shift),
        lead(sliding.before - shift),
        first(-ceil_div(lead, sliding.stride)),
        taps(floor_div(sliding.taps - 1 - lead, sliding.stride) - first + 1),
        count(lead % sliding.stride == 0 ? std::min(sliding.stride, sliding.taps) : sliding.stride),
        blocks(ceil_div(sliding.elements + shift, sliding.stride)) {}

  // No shift leaves nothing to crop, but may take one more tap.
  static Phases of(const Sliding& sliding) {
    const Phases unshifted(sliding, 0);
    const Phases aligned(sliding, sliding.before % sliding.stride);
    return unshifted.taps * unshifted.count <= aligned.taps * aligned.count ? unshifted : aligned;
  }

  // The same phases, in runs that each have only the taps that lie in the weight.
  std::vector<Phases> trimmed(const Sliding& sliding) const {
    if (sliding.taps < sliding.stride) return {*this};
    std::vector<Phases> runs;
    for (int64_t r = 0; r < count; ++r) {
      Phases run = *this;
      run.lead += r;
      run.first = -floor_div(run.lead, sliding.stride);
      run.taps = floor_div(sliding.taps - 1 - run.lead, sliding.stride) - run.first + 1;
      run.count = 1;
      if (r > 0 && runs.back().first == run.first && runs.back().taps == run.taps) {
        ++runs.back().count;
      } else {
        runs.push_back(run);
      }
    }
    return runs;
  }

  int64_t shift;
  int64_t lead;
  int64_t first;
  int64_t taps;    // Values of t.
  int64_t count;   // Values of r that any tap reaches.
  int64_t blocks;  // Values of q.
};

// Which operand, if any, is a cotangent, whose zeros must stay zeros.
enum class Cotangent : uint8_t { None, Narrow, Wide };

class Convolution {
 public:
  Convolution(Slidings slidings, int64_t groups) : slidings_(std::move(slidings)), groups_(groups) {}

  Value narrow(Value wide, Value weight, Cotangent cotangent = Cotangent::None) const {
    const Value grouped = contract(patches(wide, slidings_), patch_labels(kWide), by_group(weight, 0),
                                   weight_labels(), narrow_labels(), cotangent == Cotangent::Wide);
    return regroup(grouped, 1, 3, {weight.size(0)});
  }

  Value weight(Value wide, Value narrow, Cotangent cotangent) const {
    std::pair left = {by_group(narrow, 1), narrow_labels()};
    std::pair right = {patches(wide, slidings_), patch_labels(kWide)};
    if (cotangent == Cotangent::Wide) std::swap(left, right);
    const Value grouped = contract(left.first, left.second, right.first, right.second, weight_labels(), true);
    return regroup(grouped, 0, 2, {narrow.size(1)});
  }

  Value wide(Value narrow, Value weight, Cotangent cotangent = Cotangent::None) const {
    Slidings slidings = slidings_;
    std::vector<Phases> phases;
    for (Sliding& sliding : slidings) {
      if (sliding.stride > 1 && sliding.dilation > 1)
        weight = undilated(weight, 2 + static_cast<int>(phases.size()), sliding);
      phases.push_back(Phases::of(sliding));
    }
    const int first_trimmed = repays_trimming(narrow, weight) ? 0 : rank();
    Value result = wide_by_phase(narrow, weight, cotangent, slidings, phases, first_trimmed);
    result = regroup(result, 1, 3, {groups_ * weight.size(1)});
    for (int i = 0; i < rank(); ++i) {
      const int axis = 2 + i;
      result = regroup(slice(result, axis + 1, 0, slidings[i].stride), axis, axis + 2,
                       {phases[i].blocks * slidings[i].stride});
      result = slice(result, axis, phases[i].shift, slidings[i].elements);
    }
    return result;
  }

 private:
  enum Label : uint8_t { kBatch, kGroup, kNarrow, kWide, kTaps = 10, kWindows = 20, kPhases = 30 };

  int rank() const { return static_cast<int>(slidings_.size()); }
  Axes spatial(int first) const { return axes_between(first, first + rank()); }
  Axes patch_labels(int channel) const {
    return joined(joined({kBatch, kGroup, channel}, spatial(kTaps)), spatial(kWindows));
  }
  Axes weight_labels() const { return joined({kGroup, kNarrow, kWide}, spatial(kTaps)); }
  Axes narrow_labels() const { return joined({kBatch, kGroup, kNarrow}, spatial(kWindows)); }

  Value by_group(Value x, int axis) const {
    return regroup(x, axis, axis + 1, {groups_, x.size(axis) / groups_});
  }

  Value patches(Value x, const Slidings& slidings) const {
    const int64_t channels = x.size(1) / groups_;
    primitive::Window window = sliding_window(2, slidings);
    window.axes.insert(window.axes.begin() + 1, {1, channels});
    const Shape sizes = joined(each_of(slidings, &Sliding::taps), each_of(slidings, &Sliding::windows));
    return view(x, joined({x.size(0), groups_, channels}, sizes), window);
  }

  // Trimming takes a kernel for each run of phases, and a copy to interleave them.
  bool repays_trimming(Value narrow, Value weight) const {
    constexpr int64_t kFewestChannels = 16;
    constexpr double kLeastProducts = 1 << 22;
    if (std::min(weight.size(0) / groups_, weight.size(1)) < kFewestChannels) return false;
    const int64_t filter_size = weight.count() / weight.size(0);
    return static_cast<double>(narrow.count()) * static_cast<double>(filter_size) >= kLeastProducts;
  }

  // Gives [batch, group, wide channel, q, r, q, r...], with the phases of axes from `axis` on trimmed.
  Value wide_by_phase(Value narrow, Value weight, Cotangent cotangent, const Slidings& slidings,
                      std::vector<Phases> phases, int axis) const {
    if (axis < rank()) {
      Values parts;
      for (const Phases& run : phases[axis].trimmed(slidings[axis])) {
        phases[axis] = run;
        parts.push_back(wide_by_phase(narrow, weight, cotangent, slidings, phases, axis + 1));
      }
      return concat(parts, 4 + (2 * axis));
    }
    Slidings backward;
    Axes labels = {kBatch, kGroup, kWide};
    for (int i = 0; i < rank(); ++i) {
      backward.push_back({.taps = phases[i].taps,
                          .dilation = -slidings[i].dilation,
                          .before = phases[i].first,
                          .windows = phases[i].blocks});
      labels = joined(labels, {kWindows + i, kPhases + i});
    }
    return contract(patches(narrow, backward), patch_labels(kNarrow), by_phase(weight, slidings, phases),
                    joined(weight_labels(), spatial(kPhases)), labels, cotangent == Cotangent::Narrow);
  }

  // The weight as [group, narrow channel, wide channel, t..., r...].
  Value by_phase(Value weight, const Slidings& slidings, const std::vector<Phases>& phases) const {
    Slidings split;
    for (int i = 0; i < rank(); ++i) {
      const Phases& phase = phases[i];
      split.push_back({.taps = phase.taps,
                       .dilation = slidings[i].stride,
                       .before = -((slidings[i].stride * phase.first) + phase.lead),
                       .windows = phase.count});
    }
    const Shape sizes = joined(each_of(split, &Sliding::taps), each_of(split, &Sliding::windows));
    return by_group(view(weight, joined(sizes_of(weight, {0, 1}), sizes), sliding_window(2, split)), 0);
  }

  // Puts the zeros that a dilation implies into the weight itself.
  static Value undilated(Value weight, int axis, Sliding& sliding) {
    primitive::Window window = whole_window(weight.rank());
    window.axes[axis].stride = sliding.dilation;
    Shape shape = weight.shape();
    shape[axis] = sliding.taps = sliding.span();
    sliding.dilation = 1;
    return fold(weight, shape, window);
  }

  Slidings slidings_;
  int64_t groups_;
};

Slidings kernel_slidings(const Call& call) {
  return slidings_of(call, sizes_of(call[1], axes_between(2, call[1].rank())));
}

Convolution forward_convolution(const Call& call) {
  return {fit_windows(kernel_slidings(call), call[0]), call.integer("groups")};
}

Convolution transposed_convolution(const Call& call) {
  Slidings slidings = kernel_slidings(call);
  const Ints extra = per_axis(call, "output_padding", slidings.size(), 0);
  for (int i = 0; i < std::ssize(slidings); ++i) {
    Sliding& sliding = slidings[i];
    sliding.windows = call[0].size(2 + i);
    const int64_t full =
        element_count({sliding.windows, sliding.stride}) - sliding.stride + sliding.span() + extra[i];
    sliding.elements = sliding.windows == 0 ? 0 : full - sliding.before - sliding.after;
    if (sliding.elements < 0)
      fail("expected 'padding' to crop at most the ", full, " elements of axis ", 2 + i);
  }
  return {slidings, call.integer("groups")};
}

// Gives the number of channels in the result.
int64_t check_channels(const Call& call, int spatial_rank, bool transposed) {
  const Value x = call[0];
  const Value weight = call[1];
  const int64_t groups = bounded(call, "groups", 1);
  const bool has_ranks = x.rank() == spatial_rank + 2 && weight.rank() == x.rank();
  if (!has_ranks || weight.size(0) % groups != 0 || x.size(1) % groups != 0 ||
      (transposed ? x.size(1) != weight.size(0) : x.size(1) / groups != weight.size(1))) {
    fail("expected 'x' to be [batch, in, ", spatial_rank, " sizes] and 'weight' to be [",
         transposed ? "in, out" : "out, in", " / groups, ", spatial_rank, " sizes], with groups = ", groups,
         " dividing in and out, found ", to_string(x.shape()), " and ", to_string(weight.shape()));
  }
  return transposed ? element_count({weight.size(1), groups}) : weight.size(0);
}

template <int kRank, bool kTransposed>
Value expand_convolution(Call& call) {
  expect_shape(call[2], "bias", {check_channels(call, kRank, kTransposed)});
  const Value y = kTransposed ? transposed_convolution(call).wide(call[0], call[1])
                              : forward_convolution(call).narrow(call[0], call[1]);
  return call[2] ? y + spread(call[2], y.shape(), {1}) : y;
}

Value bias_cotangent(Value cotangent) { return sum(cotangent, other_axes({1}, cotangent.rank())); }

Values convolution_derivative(const Call& call, Value cotangent) {
  const Convolution convolution = forward_convolution(call);
  return {convolution.wide(cotangent, call[1], Cotangent::Narrow),
          convolution.weight(call[0], cotangent, Cotangent::Narrow), bias_cotangent(cotangent)};
}

Values transposed_derivative(const Call& call, Value cotangent) {
  const Convolution convolution = transposed_convolution(call);
  return {convolution.narrow(cotangent, call[1], Cotangent::Wide),
          convolution.weight(cotangent, call[0], Cotangent::Wide), bias_cotangent(cotangent)};
}

Op convolution_record(std::string_view name, std::string_view doc, Expansion expand) {
  return {name,
          doc,
          {{"x"}, {"weight"}, optional_operand("bias")},
          {with_default("stride", Ints{1}), with_default("padding", Ints{0}),
           with_default("dilation", Ints{1}), with_default("groups", 1)},
          Domain::Numbers,
          expand,
          convolution_derivative};
}

Op transposed_record(std::string_view name, std::string_view doc, Expansion expand) {
  Op op = convolution_record(name, doc, expand);
  op.attributes.push_back(with_default("output_padding", Ints{0}));
  op.derivative = transposed_derivative;
  return op;
}

}  // namespace

OpFamily convolution_ops() {
  return {
      "Convolution",
      {
          convolution_record("conv1d", "As `conv2d`, over one axis.", expand_convolution<1, false>),
          convolution_record(
              "conv2d",
              "Correlates `x` `[batch, in, height, width]` with `weight` `[out, in / groups, height, "
              "width]`. "
              "`padding` is one count, one for each axis, or those before each axis and then those after.",
              expand_convolution<2, false>),
          convolution_record("conv3d", "As `conv2d`, over three axes.", expand_convolution<3, false>),
          transposed_record("conv_transpose1d", "As `conv_transpose2d`, over one axis.",
                            expand_convolution<1, true>),
          transposed_record("conv_transpose2d",
                            "The adjoint of `conv2d`, with `weight` `[in, out / groups, height, width]`. "
                            "`padding` crops the result, and `output_padding` extends its end.",
                            expand_convolution<2, true>),
          transposed_record("conv_transpose3d", "As `conv_transpose2d`, over three axes.",
                            expand_convolution<3, true>),
      }};
}

}  // namespace toposc::lang
