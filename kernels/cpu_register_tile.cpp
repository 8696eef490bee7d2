// Tries each vector axis with each unrolling that fits the registers, and counts the instructions. An
// expression is computed once for each unrolled point that it varies with, which is all that makes a
// 6 by 4 tile good for a matrix product and a tile along the row good for a depthwise convolution.
#include <algorithm>
#include <bit>
#include <limits>

#include "base/lists.h"
#include "base/shape.h"
#include "kernels/cpu_schedule.h"

namespace toposc::kernels {

using expr::Axis;
using expr::Expr;
using expr::only;
using expr::VariableSet;

int64_t RegisterTile::tiles_along(const expr::Nest& nest, int axis) const {
  return ceil_div(nest.axes[axis].extent, span(axis));
}

int64_t RegisterTile::points(VariableSet variables) const {
  int64_t product = 1;
  for (int axis = 0; axis < unroll.size(); ++axis)
    product *= (variables & only(axis)) != 0 ? unroll[axis] : 1;
  return product;
}

bool is_heavy(const expr::Algebra& algebra, const expr::Nest& nest) {
  const auto is_elementary_function = [&](Expr part) {
    return algebra[part].kind == expr::Node::Kind::Apply && is_elementary(algebra[part].op);
  };
  return std::ranges::any_of(nest.walk_stores(algebra), is_elementary_function);
}

int transposed_axis(expr::Algebra& algebra, const expr::Nest& nest, Expr operand, int vector_axis,
                    int lanes) {
  for (const Expr part : algebra.walk({&operand, 1})) {
    if (algebra[part].kind != expr::Node::Kind::Load) continue;
    const expr::Index address = algebra[part].indices[0];
    if (std::abs(algebra.stride(address, vector_axis).value_or(0)) <= expr::kShuffledStride) continue;
    for (int axis = 0; axis < nest.rank(); ++axis) {
      if (nest.axes[axis].kind == Axis::Kind::Reduced && 4 * nest.axes[axis].extent >= lanes &&
          algebra.stride(address, axis) == 1)
        return axis;
    }
  }
  return -1;
}

namespace {

// What most cores issue in a cycle, and how many cycles a sum waits for its last term.
constexpr double kOperationsPerCycle = 2;
constexpr double kLoadsPerCycle = 2;
constexpr double kLatency = 5;
// What a vector from the second-level cache takes.
constexpr double kSecondLevelCycles = 2.4;
constexpr int64_t kLoadsClustered = 4;
// Bounds on unrolled code, in instructions: they set the compile time.
constexpr double kLargestLoopBody = 300;
constexpr int64_t kMostUnrolledTaps = 7;
constexpr int64_t kMostVectorsAcrossSeams = 16;

class TileSearch {
 public:
  TileSearch(expr::Algebra& algebra, const expr::Nest& nest, const CpuTarget& target, int threads)
      : algebra_(algebra),
        nest_(nest),
        target_(target),
        threads_(threads),
        factors_(factors_of(algebra, nest)),
        reduced_(nest.variables_of(Axis::Kind::Reduced)),
        parallel_(nest.variables_of(Axis::Kind::Parallel)),
        innermost_reduced_(reduced_ == 0 ? -1 : std::bit_width(reduced_) - 1),
        is_heavy_(is_heavy(algebra, nest)) {
    best_.cycles = std::numeric_limits<double>::infinity();
  }

  RegisterTile run() {
    try_vector_axis(-1);
    for (int axis = 0; axis < nest_.rank(); ++axis) {
      if (can_vectorise(axis)) try_vector_axis(axis);
    }
    return best_;
  }

 private:
  // An expression, or a store, with what one copy of it costs under the current vector axis.
  struct Item {
    VariableSet variables = 0;
    double operations = 0;
    double loads = 0;
    // A strided access is cheap where it is unrolled `square` times along `contiguous_axis`.
    int contiguous_axis = -1;
    int64_t square = 0;
    double square_loads = 1;
    // Points that differ by this many elements compete for one set of the cache.
    std::optional<expr::Index> address;
    int64_t vector_distance = 0;  // From one vector to the next along the vector axis, if that is fixed.
  };

  bool can_vectorise(int axis) const {
    if (nest_.axes[axis].kind == Axis::Kind::Reduced) return axis == innermost_reduced_;
    return nest_.axes[axis].kind == Axis::Kind::Parallel;
  }

  bool is_vector(VariableSet variables) const {
    return tile_.vector_axis >= 0 && (variables & only(tile_.vector_axis)) != 0;
  }

  Item access_item(expr::Index address, bool is_store) {
    Item item = {algebra_[address].variables, 0, is_store ? 2.0 : 1.0};
    item.address = address;
    if (!is_vector(item.variables)) return item;
    const auto stride = lane_stride(algebra_, nest_, address, tile_.vector_axis, tile_.lanes);
    if (stride == 1 || stride == 0) {
      const auto at = [&](int64_t position) {
        return expr::Rewriter(algebra_).bind(tile_.vector_axis, algebra_.constant(position))(address);
      };
      item.vector_distance = algebra_[at(tile_.lanes)].constant - algebra_[at(0)].constant;
      // A window that slides along the vector makes every load straddle two cache lines.
      const auto slides = [&](int axis) {
        return axis != tile_.vector_axis && algebra_.stride(address, axis) == 1;
      };
      // And rows that are no whole number of vectors make most of them do so.
      const auto is_unaligned = [&](int axis) {
        return axis != tile_.vector_axis && algebra_.stride(address, axis).value_or(0) % tile_.lanes != 0;
      };
      if (tile_.lanes * 4 >= 64 && std::ranges::any_of(first_integers(nest_.rank()), slides)) {
        item.loads *= 2.5;
      } else if (tile_.lanes * 4 >= 64 && !is_store &&
                 std::ranges::any_of(first_integers(nest_.rank()), is_unaligned)) {
        item.loads *= 1.75;
      }
      return item;
    }
    const bool is_near = stride && std::abs(*stride) <= expr::kShuffledStride;
    if (is_near && !is_store) {
      item.operations = item.loads = static_cast<double>(std::abs(*stride));
      return item;
    }
    item.loads = 4.0 * tile_.lanes;
    for (int axis = 0; stride > 0 && axis < nest_.rank(); ++axis) {
      if (algebra_.stride(address, axis) == 1) item.contiguous_axis = axis;
    }
    item.square = is_near ? *stride : tile_.lanes;
    if (is_store && !is_near && item.contiguous_axis >= 0) {
      // The squares at the edges are scattered.
      const auto whole_share = [&](int axis) {
        const int64_t extent = nest_.axes[axis].extent;
        return 1 - (extent % tile_.lanes == 0 ? 0 : 1.0 / static_cast<double>(ceil_div(extent, tile_.lanes)));
      };
      item.square_loads +=
          item.loads * (1 - (whole_share(tile_.vector_axis) * whole_share(item.contiguous_axis)));
    }
    return item;
  }

  std::vector<Item> items_of(const std::vector<Expr>& exprs) {
    std::vector<Item> items;
    for (const Expr expr : exprs) {
      const expr::Node& node = algebra_[expr];
      if (node.kind == expr::Node::Kind::Load) {
        items.push_back(access_item(node.indices[0], false));
      } else if (const int cost = cost_of(node)) {
        items.push_back({node.variables, static_cast<double>(cost)});
      }
    }
    return items;
  }

  void try_vector_axis(int axis) {
    tile_ = {.vector_axis = axis, .unroll = std::vector<int64_t>(nest_.rank(), 1)};
    if (axis >= 0) {
      const int widest = lanes_for(algebra_, nest_, target_.vector_bytes);
      tile_.lanes =
          static_cast<int>(std::min<uint64_t>(widest, std::bit_ceil<uint64_t>(nest_.axes[axis].extent)));
    }
    epilogue_ = items_of(nest_.walk_stores(algebra_));
    for (const expr::Store& store : nest_.stores) epilogue_.push_back(access_item(store.indices[0], true));
    body_ = items_of(nest_.walk_reductions(algebra_));
    if (!factors_) body_.push_back({~VariableSet{0}, static_cast<double>(nest_.reductions.size())});
    if (factors_) body_.back().variables = ~VariableSet{0};
    pack_cycles_ = 0;
    slide_ = find_slide();
    seams_ = count_seams();
    try_unrolling(0, 0);
    if (axis >= 0 && factors_ && ((factors_->left_only | factors_->right_only) & only(axis)) != 0)
      try_packing();
  }

  // The places along a map's vector axis where it changes its source, as one that reads a concat does.
  int64_t count_seams() const {
    if (reduced_ != 0 || tile_.vector_axis < 0) return 0;
    return std::ranges::count_if(nest_.walk_stores(algebra_), [&](Expr part) {
      return algebra_[part].kind == expr::Node::Kind::NonNegative &&
             algebra_[part].variables == only(tile_.vector_axis);
    });
  }

  // With the whole axis unrolled, each vector reads only the sources that lie in it.
  double share_of_sources() const {
    if (seams_ < 2 || tile_.tiles_along(nest_, tile_.vector_axis) > 1) return 1;
    const auto seams = static_cast<double>(seams_);
    return (1 + (seams / static_cast<double>(tile_.unroll[tile_.vector_axis]))) / (1 + seams);
  }

  std::optional<Slide> find_slide() const {
    if (!factors_ || !is_vector(parallel_ & ~(factors_->left_only | factors_->right_only)))
      return std::nullopt;
    for (const Item& item : body_) {
      const int64_t step = item.address ? algebra_.stride(*item.address, innermost_reduced_).value_or(0) : 0;
      for (int axis = 0; step != 0 && axis < nest_.rank(); ++axis) {
        const int64_t stride = algebra_.stride(*item.address, axis).value_or(0);
        if ((parallel_ & only(axis)) != 0 && axis != tile_.vector_axis && stride != 0 && stride % step == 0 &&
            std::abs(stride / step) < nest_.axes[innermost_reduced_].extent)
          return Slide{axis, stride / step};
      }
    }
    return std::nullopt;
  }

  void try_packing() {
    const auto [operand, other] = factors_->split_by(tile_.vector_axis);
    const VariableSet variables = algebra_[operand].variables;
    const int along = transposed_axis(algebra_, nest_, operand, tile_.vector_axis, tile_.lanes);
    double cycles_per_vector = 2;
    for (const Item& item : items_of(algebra_.walk({&operand, 1}))) {
      const bool is_transposed = along >= 0 && item.contiguous_axis == along;
      cycles_per_vector += is_transposed
                               ? 4.0 * static_cast<double>(round_up(nest_.axes[along].extent, tile_.lanes)) /
                                     static_cast<double>(nest_.axes[along].extent)
                               : (item.operations + item.loads) / kOperationsPerCycle;
    }
    pack_cycles_ = cycles_per_vector * static_cast<double>(nest_.points(variables | reduced_)) /
                   static_cast<double>(nest_.axes[tile_.vector_axis].extent);
    body_ = items_of(algebra_.walk({&other, 1}));
    body_.push_back({variables, 0, 1});
    body_.push_back({~VariableSet{0}, 1});
    tile_.packed = operand;
    try_unrolling(0, 0);
  }

  std::vector<int64_t> unroll_choices(int axis, int others_unrolled) const {
    const int64_t extent = nest_.axes[axis].extent;
    const Axis::Kind kind = nest_.axes[axis].kind;
    const bool is_vector_axis = axis == tile_.vector_axis;
    const int64_t most = is_vector_axis ? ceil_div(extent, tile_.lanes) : extent;
    std::vector<int64_t> choices = {1};
    const auto offer = [&](int64_t factor) {
      if (factor > 1 && factor <= most) choices.push_back(factor);
    };
    const bool is_packed_along = tile_.packed && (algebra_[*tile_.packed].variables & only(axis)) != 0;
    if (kind == Axis::Kind::Serial ||
        (!is_vector_axis && (others_unrolled == 2 || (is_packed_along && kind == Axis::Kind::Parallel))))
      return choices;
    if (kind == Axis::Kind::Reduced) {
      if (axis != innermost_reduced_ || tile_.packed) return choices;
      for (const int64_t factor : {int64_t{2}, int64_t{4}}) offer(factor);
      if (most <= kMostUnrolledTaps && !nest_.axes[axis].limit) offer(most);
      if (std::ranges::count(body_, axis, &Item::contiguous_axis) != 0) offer(tile_.lanes);
    } else if (reduced_ != 0) {
      for (int64_t factor = 2; factor <= (is_vector_axis ? 8 : 14); ++factor) offer(factor);
    } else if (is_vector_axis) {
      if (most <= (seams_ < 2 ? 4 : kMostVectorsAcrossSeams)) offer(most);
      for (int64_t factor = 2; is_heavy_ && factor <= kMostInterleaved; ++factor) offer(factor);
    } else {
      if (is_heavy_) offer(kMostInterleaved);
      for (const Item& item : epilogue_) offer(item.contiguous_axis == axis ? item.square : 1);
      if (extent <= expr::kShuffledStride) offer(extent);
    }
    return choices;
  }

  void try_unrolling(int axis, int others_unrolled) {
    if (axis == nest_.rank()) return evaluate();
    for (const int64_t factor : unroll_choices(axis, others_unrolled)) {
      tile_.unroll[axis] = factor;
      const bool counts =
          factor > 1 && axis != tile_.vector_axis && nest_.axes[axis].kind == Axis::Kind::Parallel;
      if (reduced_ == 0 || tile_.points(parallel_) < target_.vector_registers)
        try_unrolling(axis + 1, others_unrolled + (counts ? 1 : 0));
    }
    tile_.unroll[axis] = 1;
  }

  struct Issue {
    double operations = 0;
    double loads = 0;
    double instructions() const { return operations + loads; }
    double cycles() const {
      return std::max(operations / kOperationsPerCycle, loads / kLoadsPerCycle) + (operations / 32) +
             (loads / 8);
    }
  };

  int64_t copies_of(VariableSet variables) const {
    const int64_t copies = tile_.points(variables);
    if (!tile_.slide || (variables & only(tile_.slide->axis)) == 0 ||
        (variables & only(innermost_reduced_)) == 0)
      return copies;
    const int64_t points = tile_.unroll[tile_.slide->axis];
    const int64_t taps = tile_.unroll[innermost_reduced_];
    return copies / (points * taps) * (((points - 1) * std::abs(tile_.slide->taps)) + taps);
  }

  Issue issue_of(const std::vector<Item>& items, VariableSet unrolled, VariableSet must_vary) const {
    Issue issue;
    for (const Item& item : items) {
      if ((item.variables & must_vary) == 0) continue;
      const bool is_update = item.variables == ~VariableSet{0};
      const auto copies =
          static_cast<double>(is_update ? tile_.points(unrolled) : copies_of(item.variables & unrolled));
      const bool is_square = item.contiguous_axis >= 0 && tile_.unroll[item.contiguous_axis] == item.square &&
                             (unrolled & only(item.contiguous_axis)) != 0;
      issue.operations += copies * (is_square ? std::bit_width<uint64_t>(item.square) : item.operations);
      issue.loads += copies * (is_square ? item.square_loads : item.loads);
    }
    return issue;
  }

  bool fits_registers(int64_t accumulators) const {
    if (!factors_) return 2 * accumulators <= target_.vector_registers;
    const VariableSet left = algebra_[factors_->left].variables & parallel_;
    const VariableSet right = algebra_[factors_->right].variables & parallel_;
    const auto [held, passing] =
        tile_.points(left) < tile_.points(right) ? std::pair(left, right) : std::pair(right, left);
    // LLVM loads neighbouring vectors together, ahead of their uses, so they do not pass through one
    // register.
    const bool loads_together =
        is_vector(passing) && !is_vector(held) && tile_.points(passing) > tile_.points(held);
    return accumulators + (tile_.points(held) * (tile_.slide ? tile_.unroll[innermost_reduced_] : 1)) +
               (loads_together ? std::min(tile_.points(passing), kLoadsClustered) : 1) <=
           target_.vector_registers;
  }

  // Rows of an operand that lie a multiple of a page apart share one set of the first-level cache, and a
  // walk of long strides defeats both that cache and its prefetcher.
  double cache_penalty() const {
    double cycles = 0;
    for (const Item& item : body_) {
      if (!item.address) continue;
      const int64_t step = std::abs(algebra_.stride(*item.address, innermost_reduced_).value_or(0));
      if (is_vector(item.variables) && step >= 256)
        cycles += 0.25 * static_cast<double>(copies_of(item.variables));
      int64_t rivals = 1;
      for (int axis = 0; axis < nest_.rank(); ++axis) {
        const int64_t stride = axis == tile_.vector_axis ? item.vector_distance
                                                         : algebra_.stride(*item.address, axis).value_or(0);
        if (stride != 0 && stride % 1024 == 0) rivals *= tile_.unroll[axis];
      }
      if (rivals > 6) cycles += (is_vector(item.variables) ? 1 : 0.25) * static_cast<double>(rivals - 6);
    }
    return cycles;
  }

  // A step's wait for the vectors that are too many to stay in the first-level cache.
  double streaming_cycles() const {
    double cycles = 0;
    for (const Item& item : body_) {
      if (item.loads == 0) continue;
      if (!is_vector(item.variables)) {
        // A walk of long strides takes a line at each step, however little of it is used.
        const int64_t step =
            item.address ? std::abs(algebra_.stride(*item.address, innermost_reduced_).value_or(0)) : 0;
        if (step >= 16 && nest_.points(item.variables & reduced_) * 64 > target_.level1_bytes / 2)
          cycles += kSecondLevelCycles * static_cast<double>(tile_.unroll[innermost_reduced_]);
        continue;
      }
      const int64_t bytes = nest_.points(item.variables & reduced_) *
                            tile_.points(item.variables & parallel_) * target_.vector_bytes;
      const bool is_reused = nest_.points(~item.variables) > tile_.points(~item.variables);
      const int64_t all_bytes = nest_.points(item.variables) * target_.vector_bytes / tile_.lanes;
      if ((is_reused ? bytes : all_bytes / 2) > target_.level1_bytes / 2)
        cycles += kSecondLevelCycles * static_cast<double>(copies_of(item.variables));
    }
    return cycles;
  }

  // Threads take whole panels if those come out even, and else must each fetch some of the same ones.
  double imbalance(double tiles) const {
    if (!factors_ || !is_vector(parallel_)) return 1;
    const int64_t panels = tile_.tiles_along(nest_, tile_.vector_axis);
    const auto uneven = static_cast<double>(round_up(panels, threads_) - panels);
    return 1 + std::min(uneven / static_cast<double>(panels),
                        uneven == 0 ? 0 : static_cast<double>(panels) / tiles);
  }

  void evaluate() {
    double tiles = 1;
    double steps = 1;
    for (int axis = 0; axis < nest_.rank(); ++axis)
      ((reduced_ & only(axis)) != 0 ? steps : tiles) *= static_cast<double>(tile_.tiles_along(nest_, axis));
    const int64_t points = tile_.points(parallel_);
    const bool slides =
        slide_ && tile_.unroll[slide_->axis] > 1 && tile_.unroll[innermost_reduced_] > std::abs(slide_->taps);
    tile_.slide = slides ? slide_ : std::nullopt;
    Issue epilogue = issue_of(epilogue_, parallel_, ~VariableSet{0});
    epilogue = {epilogue.operations * share_of_sources(), epilogue.loads * share_of_sources()};
    double cycles = epilogue.cycles() + 1;
    // Without others to alternate with, a long chain of arithmetic waits on itself.
    if (is_heavy_ && reduced_ == 0)
      cycles *= 1 + (1 / static_cast<double>(points > kMostInterleaved ? 1 : points));
    double code =
        reduced_ == 0 && points > 1 ? epilogue.instructions() / (share_of_sources() < 1 ? 4 : 2) : 0;
    if (reduced_ != 0) {
      const int64_t taps = tile_.unroll[innermost_reduced_];
      const auto sums = points * std::ssize(nest_.reductions);
      tile_.chains = sums * taps <= 8 ? taps : 1;
      if (!fits_registers(sums * tile_.chains)) return;
      const Issue step = issue_of(body_, ~VariableSet{0}, reduced_);
      // Unrolling the sum saves a contraction little, and costs compile time.
      if (factors_ && !slides && taps > 1 && sums >= 8 && step.loads < step.operations) return;
      code = points * taps > 1 ? step.instructions() : 0;
      const double waiting = kLatency * static_cast<double>(taps) / static_cast<double>(tile_.chains);
      cycles += steps * (std::max({step.cycles(), waiting, streaming_cycles()}) + 0.5 + cache_penalty()) + 16;
      if (is_vector(reduced_)) cycles += 4 * static_cast<double>(sums);
    }
    if (code > kLargestLoopBody) return;
    tile_.cycles = (tiles * cycles * imbalance(tiles)) + (code / 4);
    if (tile_.packed)
      tile_.cycles += pack_cycles_ * static_cast<double>(tile_.tiles_along(nest_, tile_.vector_axis) *
                                                         tile_.unroll[tile_.vector_axis]);
    if (tile_.cycles < best_.cycles) best_ = tile_;
  }

  expr::Algebra& algebra_;
  const expr::Nest& nest_;
  const CpuTarget& target_;
  int threads_;
  std::optional<expr::Factors> factors_;
  VariableSet reduced_;
  VariableSet parallel_;
  int innermost_reduced_;
  bool is_heavy_;
  RegisterTile tile_;
  RegisterTile best_;
  std::optional<Slide> slide_;
  int64_t seams_ = 0;
  std::vector<Item> body_;
  std::vector<Item> epilogue_;
  double pack_cycles_ = 0;  // For each vector along the vector axis.
};

}  // namespace

RegisterTile choose_register_tile(expr::Algebra& algebra, const expr::Nest& nest, const CpuTarget& target,
                                  int threads) {
  return TileSearch(algebra, nest, target, threads).run();
}

}  // namespace toposc::kernels
