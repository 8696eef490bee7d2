// Winograd's minimal filtering: a 3x3 convolution of an m x m patch as (m + 2)^2 products instead of 9 m^2.
// Input patches and filters are transformed, multiplied point by point with a sum over the channels, which
// is a batch of matrix products, and transformed back. Only fixed weights qualify, as theirs is done once.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/lists.h"
#include "tensor/axes.h"
#include "tensor/dataflow.h"
#include "tensor/passes.h"
#include "tensor/winograd_transform.h"

namespace toposc::tensor {
namespace {

using winograd::kTaps;
using winograd::Matrix;
using winograd::Transform;

// Operations for each element: the masks, and an activation.
constexpr double kCostliestPadding = 12;

// The axes of a stage that is a dense 3x3 convolution with a stride of one.
struct Convolution {
  Expr image{};
  Expr filter{};
  std::array<int, 2> places{};
  std::array<int, 2> taps{};
  int in_channel = -1;
  int out_channel = -1;
  std::vector<int> batch;
};

std::optional<Convolution> match_convolution(Program& program, const Nest& nest) {
  Algebra& algebra = program.algebra;
  const auto factors = factors_of(algebra, nest);
  if (!factors || factors->skips_zeros || std::popcount(nest.variables_of(Axis::Kind::Reduced)) != 3 ||
      std::popcount(factors->right_only) != 1)
    return std::nullopt;
  const expr::Node& image = algebra[factors->left];
  const expr::Node& filter = algebra[factors->right];
  if (image.kind != expr::Node::Kind::Load || filter.kind != expr::Node::Kind::Load ||
      filter.dtype != DType::F32)
    return std::nullopt;
  const Value& weight = program.values[filter.source];
  if (weight.space != Space::Weight || weight.type.count() != nest.points(filter.variables) ||
      std::popcount(filter.variables) != 4)
    return std::nullopt;

  const Index address = algebra.flatten(filter.indices, weight.type.shape);
  if (algebra[address].nesting != 0 || algebra[address].has_lookup) return std::nullopt;

  Convolution found = {
      .image = factors->left, .filter = factors->right, .out_channel = std::countr_zero(factors->right_only)};
  size_t windows = 0;
  VariableSet rest = image.variables;
  for (const Index index : image.indices) {
    const VariableSet place = algebra[index].variables & factors->left_only;
    const VariableSet tap = algebra[index].variables & filter.variables;
    if (std::popcount(place) != 1 || std::popcount(tap) != 1 || windows == 2) continue;
    found.places[windows] = std::countr_zero(place);
    found.taps[windows] = std::countr_zero(tap);
    const bool slides =
        algebra.stride(index, found.places[windows]) == 1 && algebra.stride(index, found.taps[windows]) == 1;
    const auto shares_axes = [&](Index other) { return (algebra[other].variables & (place | tap)) != 0; };
    if (!slides || nest.axes[found.taps[windows++]].extent != kTaps ||
        std::ranges::count_if(image.indices, shares_axes) != 1)
      return std::nullopt;
    rest &= ~(place | tap);
  }
  if (windows != 2 || std::popcount(rest & filter.variables) != 1) return std::nullopt;
  found.in_channel = std::countr_zero(rest & filter.variables);
  for (rest &= ~filter.variables; rest != 0; rest &= rest - 1) found.batch.push_back(std::countr_zero(rest));
  if (nest.rank() != found.batch.size() + 6) return std::nullopt;
  return found;
}

struct Choice {
  const Transform* transform = nullptr;
  double seconds_saved = 0;
  int64_t extra_bytes = 0;
};

Choice best_transform(const Machine& machine, const Nest& nest, const Convolution& convolution) {
  // Of transforming one point, in multiply-adds; and how much sooner a rewrite must be for its larger
  // weights.
  constexpr double kTransformCost = 24;
  constexpr double kLeastGain = 1.4;
  const auto extent = [&](int axis) { return static_cast<double>(nest.axes[axis].extent); };
  const double channels = extent(convolution.in_channel) * extent(convolution.out_channel);
  const auto seconds = [&](double work, double weights) {
    return std::hypot(work / machine.operations_per_second, weights * sizeof(float) / machine.memory_rate);
  };
  const double direct = seconds(static_cast<double>(nest.points()), kTaps * kTaps * channels);
  Choice best = {nullptr, direct - (direct / kLeastGain)};
  for (const Transform& transform : winograd::kTransforms) {
    const auto points = static_cast<double>(transform.points() * transform.points());
    double patches = 1;
    for (const int axis : convolution.batch) patches *= extent(axis);
    for (const int axis : convolution.places)
      patches *= std::ceil(extent(axis) / static_cast<double>(transform.patch));
    const double transforming =
        kTransformCost * (extent(convolution.in_channel) + extent(convolution.out_channel));
    const double time = seconds(points * patches * (channels + transforming), points * channels);
    if (direct - time > best.seconds_saved)
      best = {&transform, direct - time,
              static_cast<int64_t>((points - (kTaps * kTaps)) * channels * sizeof(float))};
  }
  return best;
}

// The three stages share their first axes: the batch, the patch's row and column, and a channel.
class ConvolutionRewrite {
 public:
  ConvolutionRewrite(Program& program, const Stage& stage, const Convolution& convolution,
                     const Transform& transform)
      : program_(program),
        algebra_(program.algebra),
        stage_(stage),
        nest_(stage.nest),
        convolution_(convolution),
        transform_(transform),
        points_(transform.points() * transform.points()) {
    for (const int axis : convolution.batch) patches_.push_back(nest_.axes[axis].extent);
    for (const int axis : convolution.places)
      patches_.push_back(ceil_div(nest_.axes[axis].extent, transform.patch));
  }

  // `padding` is the stage that makes the image, if its work can be done as the image is read.
  void append_to(Block& block, const Nest* padding) {
    const ValueId spectra = add_points(convolution_.in_channel);
    const ValueId products = add_points(convolution_.out_channel);
    for (Nest nest :
         {transform_input(spectra, padding), multiply(spectra, products), transform_output(products)}) {
      block.push_back({Stage{std::move(nest), stage_.nodes}});
    }
  }

 private:
  int64_t extent(int axis) const { return nest_.axes[axis].extent; }
  int channel_axis() const { return static_cast<int>(patches_.size()); }

  ValueId add_points(int channel) {
    Shape shape = {points_};
    append(shape, patches_);
    shape.push_back(extent(channel));
    return program_.add_temporary({DType::F32, shape}, nest_.stores[0].target);
  }

  Nest over_patches(int channel) const {
    Nest nest;
    for (const int64_t count : patches_) nest.axes.push_back({count});
    nest.axes.push_back({extent(channel)});
    return nest;
  }

  std::vector<Index> at_point(Index point, Index channel, int first_axis = 0) {
    std::vector<Index> indices = {point};
    append(indices, algebra_.variables(patches_, first_axis));
    indices.push_back(channel);
    return indices;
  }

  // Binds the convolution's axes to one element of the current patch, and gives whether the image has it.
  Expr bind_element(Rewriter& rewriter, int channel, int64_t element, int64_t side, int64_t margin) {
    const std::vector<Index> patch = algebra_.variables(patches_);
    for (size_t i = 0; i < convolution_.batch.size(); ++i) rewriter.bind(convolution_.batch[i], patch[i]);
    rewriter.bind(channel, algebra_.variable(channel_axis(), extent(channel)));
    Expr exists = algebra_.truth(true);
    for (size_t i = 0; i < 2; ++i) {
      const Index place =
          algebra_.shift(algebra_.scale(patch[convolution_.batch.size() + i], transform_.patch),
                         i == 0 ? element / side : element % side);
      rewriter.bind(convolution_.places[i], place).bind(convolution_.taps[i], algebra_.constant(0));
      exists = algebra_.apply(ScalarOp::And, exists,
                              algebra_.within(place, extent(convolution_.places[i]) + margin));
    }
    return exists;
  }

  // Even and odd terms are summed apart, since two rows often differ only in the sign of the odd ones.
  Expr weighted_sum(const std::vector<double>& weights, const std::function<Expr(size_t)>& term) {
    std::array<std::optional<Expr>, 2> halves;
    std::array<double, 2> scales = {0, 0};
    for (size_t i = weights.size(); i-- > 0;) {
      if (weights[i] == 0) continue;
      std::optional<Expr>& half = halves[i % 2];
      if (!half) scales[i % 2] = weights[i];
      half = half ? add_scaled(*half, term(i), weights[i] / scales[i % 2]) : term(i);
    }
    const size_t first = halves[0] ? 0 : 1;
    const Expr sum = algebra_.apply(ScalarOp::Mul, *halves[first],
                                    algebra_.literal(Scalar::real(DType::F32, scales[first])));
    return first == 0 && halves[1] ? add_scaled(sum, *halves[1], scales[1]) : sum;
  }

  Expr add_scaled(Expr sum, Expr term, double weight) {
    if (weight == -1) return algebra_.apply(ScalarOp::Sub, sum, term);
    return algebra_.apply(
        ScalarOp::Add,
        algebra_.apply(ScalarOp::Mul, term, algebra_.literal(Scalar::real(DType::F32, weight))), sum);
  }

  // matrix * square * transposed matrix, all row-major.
  std::vector<Expr> sandwich(const Matrix& matrix, const std::vector<Expr>& square) {
    std::vector<Expr> result;
    for (const std::vector<double>& down : matrix) {
      for (const std::vector<double>& across : matrix) {
        result.push_back(weighted_sum(across, [&](size_t column) {
          return weighted_sum(down, [&](size_t row) { return square[(row * down.size()) + column]; });
        }));
      }
    }
    return result;
  }

  Nest transform_input(ValueId spectra, const Nest* padding) {
    std::vector<Expr> square;
    for (int64_t point = 0; point < points_; ++point) {
      Rewriter at_element(algebra_);
      const Expr exists =
          bind_element(at_element, convolution_.in_channel, point, transform_.points(), kTaps - 1);
      Expr element = at_element(convolution_.image);
      if (padding != nullptr) {
        const expr::Store& store = padding->stores[0];
        Rewriter unpad(algebra_);
        bind_inverse(algebra_, unpad, store.indices, program_.values[store.target].type.shape,
                     algebra_[element].indices);
        element = unpad(store.value);
      }
      square.push_back(algebra_.select(exists, element, algebra_.literal(Scalar::real(DType::F32, 0))));
    }
    Nest nest = over_patches(convolution_.in_channel);
    const Index channel = algebra_.variable(channel_axis(), extent(convolution_.in_channel));
    for (const Expr value : sandwich(transform_.input, square))
      nest.stores.push_back({spectra, at_point(algebra_.constant(std::ssize(nest.stores)), channel), value});
    return nest;
  }

  ValueId add_filter() {
    const expr::Node& load = algebra_[convolution_.filter];
    Value filter = program_.values[load.source];
    const Index address = algebra_.flatten(load.indices, filter.type.shape);
    const auto stride = [&](int axis) { return algebra_.stride(address, axis).value_or(0); };
    const std::array strides = {stride(convolution_.out_channel), stride(convolution_.in_channel),
                                stride(convolution_.taps[0]), stride(convolution_.taps[1]),
                                algebra_[address].constant};
    filter.type.shape = {points_, extent(convolution_.out_channel), extent(convolution_.in_channel)};
    filter.prepare = [transform = &transform_, shape = filter.type.shape, strides,
                      before = filter.prepare](const Tensor& plain) {
      return transformed_filter(before ? before(plain) : plain, *transform, shape, strides);
    };
    return program_.add_value(std::move(filter));
  }

  Nest multiply(ValueId spectra, ValueId products) {
    Nest nest = over_patches(convolution_.out_channel);
    nest.axes.insert(nest.axes.begin(), {points_});
    nest.axes.push_back({extent(convolution_.in_channel), Axis::Kind::Reduced});
    const Index point = algebra_.variable(0, points_);
    const Index out = algebra_.variable(nest.rank() - 2, extent(convolution_.out_channel));
    const Index in = algebra_.variable(nest.rank() - 1, extent(convolution_.in_channel));
    nest.reductions = {
        {ScalarOp::Add, algebra_.apply(ScalarOp::Mul, program_.load(spectra, at_point(point, in, 1)),
                                       program_.load(add_filter(), {point, out, in}))}};
    nest.stores = {{products, at_point(point, out, 1), algebra_.reduced(0, DType::F32)}};
    return nest;
  }

  Nest transform_output(ValueId products) {
    std::vector<Expr> square;
    const Index channel = algebra_.variable(channel_axis(), extent(convolution_.out_channel));
    for (int64_t point = 0; point < points_; ++point)
      square.push_back(program_.load(products, at_point(algebra_.constant(point), channel)));
    const std::vector<Expr> sums = sandwich(transform_.output, square);
    Nest nest = over_patches(convolution_.out_channel);
    for (int64_t element = 0; element < sums.size(); ++element) {
      Rewriter at_element(algebra_);
      const Expr exists = bind_element(at_element, convolution_.out_channel, element, transform_.patch, 0);
      at_element.on_leaf([&](const expr::Node& leaf, ListView<Index> /*indices*/) {
        return leaf.kind == expr::Node::Kind::Reduced ? std::optional(sums[element]) : std::nullopt;
      });
      for (const expr::Store& store : nest_.stores) {
        nest.stores.push_back({store.target, at_element(store.indices), at_element(store.value),
                               exists != algebra_.truth(true) ? std::optional(exists) : std::nullopt});
      }
    }
    return nest;
  }

  Program& program_;
  Algebra& algebra_;
  const Stage& stage_;
  const Nest& nest_;
  const Convolution& convolution_;
  const Transform& transform_;
  int64_t points_;
  Shape patches_;  // The batch's axes, then the rows and columns of patches.
};

// The stage that makes the image, if all it does is pad a value that stays as it is.
const Nest* padding_of(const Program& program, const Dataflow& flow, Expr image) {
  const auto writers_of = [&](Expr load) -> const std::vector<int>& {
    return flow.usages.at(program.algebra[load].source).writers;
  };
  const Stage* stage = writers_of(image).size() == 1 ? program.body[writers_of(image)[0]].stage() : nullptr;
  if (stage == nullptr || !stage->nest.reductions.empty() || stage->nest.stores.size() != 1) return nullptr;
  const expr::Store& store = stage->nest.stores[0];
  const auto stays = [&](Expr load) {
    return writers_of(load).empty() || writers_of(load).back() < writers_of(image)[0];
  };
  const bool pads =
      program.algebra[store.value].is(ScalarOp::Select) &&
      program.values[store.target].space == Space::Arena && stage->nest.loads(program.algebra).size() == 1 &&
      stays(stage->nest.loads(program.algebra)[0]) &&
      operation_count(program.algebra, stage->nest) <=
          kCostliestPadding * static_cast<double>(stage->nest.points()) &&
      is_one_to_one(program.algebra, stage->nest, store.indices, program.values[store.target].type.shape);
  return pads ? &stage->nest : nullptr;
}

}  // namespace

void use_winograd(Program& program, const Machine& machine, int64_t extra_weight_bytes) {
  // The epilogue is written out for each element of a patch.
  constexpr size_t kLargestEpilogue = 16;
  struct Candidate {
    size_t position;
    Convolution convolution;
    Choice choice;
  };
  std::vector<Candidate> candidates;
  for (size_t position = 0; position < program.body.size(); ++position) {
    const Stage* stage = program.body[position].stage();
    const auto convolution = stage != nullptr ? match_convolution(program, stage->nest) : std::nullopt;
    if (!convolution || stage->nest.walk_stores(program.algebra).size() > kLargestEpilogue) continue;
    const Choice choice = best_transform(machine, stage->nest, *convolution);
    if (choice.transform != nullptr) candidates.push_back({position, *convolution, choice});
  }
  std::ranges::sort(candidates, {}, [](const Candidate& candidate) {
    return std::pair(static_cast<double>(candidate.choice.extra_bytes) / candidate.choice.seconds_saved,
                     candidate.position);
  });
  std::unordered_map<size_t, const Candidate*> chosen;
  for (const Candidate& candidate : candidates) {
    if (candidate.choice.extra_bytes > extra_weight_bytes) continue;
    extra_weight_bytes -= candidate.choice.extra_bytes;
    chosen[candidate.position] = &candidate;
  }
  if (chosen.empty()) return;

  const Dataflow flow(program, program.body, count_uses(program));
  Block result;
  for (size_t position = 0; position < program.body.size(); ++position) {
    const auto found = chosen.find(position);
    if (found == chosen.end()) {
      result.push_back(program.body[position]);
      continue;
    }
    const Convolution& convolution = found->second->convolution;
    ConvolutionRewrite(program, *program.body[position].stage(), convolution,
                       *found->second->choice.transform)
        .append_to(result, padding_of(program, flow, convolution.image));
  }
  program.body = std::move(result);
  remove_dead_stores(program);
}

}  // namespace toposc::tensor
