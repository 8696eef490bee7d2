#include "tensor/chain_cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <utility>

#include "base/lists.h"
#include "tensor/cost.h"

namespace toposc::tensor {
namespace {

// The share of a contraction's memory traffic that its arithmetic does not hide.
constexpr double kExposedTraffic = 0.4;
// A short last tile doubles the code.
constexpr double kShortTileLoss = 0.01;
// What a stage loses in a loop beyond what is modelled, chiefly to tails and cold starts.
constexpr double kTilingLoss = 0.02;
// Of what the cache could save, the share that tiles within a thread's tile are expected to get.
constexpr double kInnerTilingShare = 0.8;
// A byte above the target, for each statement that it is live at, against a byte's usual price.
constexpr double kExcessPriceFactor = 100;
constexpr int64_t kManyTiles = 8;  // For each thread.
// Tiles that do not start on a vector cannot use weights in panels.
constexpr double kMisalignedSlowdown = 1.15;
// What narrowing a contraction costs it, as more vectors, terms or rows.
constexpr double kVectorOverhead = 0.4;
constexpr double kSumOverhead = 6;
constexpr double kRowOverhead = 1.5;
constexpr double kPackingRowOverhead = 6;

}  // namespace

// What a stage loses when one of its axes is cut short.
struct Narrowing {
  double points = 1;
  double lanes = 1;  // If it is the vector axis.
  double overhead =
      0;  // The points' worth of time that a register tile spends on loads, starting and finishing.

  bool is_whole_vectors(double count) const { return std::floor(count / lanes) * lanes == count; }

  double slowdown(double fraction) const {
    const auto cost = [&](double count) { return ((std::ceil(count / lanes) * lanes) + overhead) / count; };
    const double count = std::max(1.0, std::round(points * fraction));
    return std::max(1.0, cost(count) / cost(points)) * (is_whole_vectors(count) ? 1 : kMisalignedSlowdown);
  }
};

namespace {

Narrowing narrowing_of(const Program& program, const Machine& machine, const Stage& stage, int axis) {
  const Nest& nest = stage.nest;
  const auto points = [&](VariableSet axes) { return static_cast<double>(nest.points(axes)); };
  if (axis == stage.vector_axis) {
    const double lanes = lanes_for(program.algebra, nest, machine.vector_bytes);
    return {points(only(axis)), lanes, kVectorOverhead * lanes};
  }
  const auto factors = factors_of(program.algebra, nest);
  if (factors && nest.axes[axis].kind == Axis::Kind::Reduced)
    return {points(nest.variables_of(Axis::Kind::Reduced)), 1, kSumOverhead};
  if (!factors || ((factors->left_only | factors->right_only) & only(axis)) == 0) return {points(only(axis))};
  const bool is_left = (factors->left_only & only(axis)) != 0;
  const expr::Node& other = program.algebra[is_left ? factors->right : factors->left];
  const bool is_in_panels =
      other.kind == expr::Node::Kind::Load && program.values[other.source].space == Space::Weight;
  return {points(is_left ? factors->left_only : factors->right_only), 1,
          is_in_panels ? kRowOverhead : kPackingRowOverhead};
}

// The axes of an arena value that have more than one element, outermost in memory first.
std::vector<int> memory_order(const Value& value) {
  std::vector<int> axes = first_integers(value.type.shape.size());
  if (value.layout && value.layout->shape == value.type.shape && value.layout->digits.size() == axes.size())
    std::ranges::transform(value.layout->digits, axes.begin(), &Layout::Digit::axis);
  std::erase_if(axes, [&](int axis) { return value.type.shape[axis] == 1; });
  return axes;
}

}  // namespace

// What one link of a chain adds, whatever the tile size.
struct ChainCost::Figures {
  struct Transfer {
    double bytes;
    double footprint;            // What passes through the cache between the write and the read.
    double untiled_seconds = 0;  // For each byte.
  };
  bool is_inside = false;
  int64_t granule = 1;  // Tile sizes must be multiples of this.
  double seconds = 0;
  double overlap = 0;  // The share of the axis that each tile computes again.
  Narrowing narrowing;
  std::vector<Transfer> transfers;
  double reread_bytes = 0;
  double summed_bytes = 0;
  double shared_rows = 0;  // Of results that outlive the loop, if tiles cut across their rows.
  double row_bytes = 0;
  double crossing_bytes = 0;    // That change threads as they enter or leave the loop.
  std::vector<ValueId> locals;  // The values that become local when the chain reaches this link.
  double local_price = 0;
  // If the chain ends here: what is live all through its loop, and the most of its local values at once.
  double outer_bytes = 0;
  double local_bytes = 0;
  double untiled_penalty = 0;
};

ChainCost::ChainCost(const Program& program, const Block& block, const Dataflow& flow,
                     const ChainFinder& finder, const Machine& machine, const MemoryGoal& goal, int threads)
    : program_(program),
      block_(block),
      flow_(flow),
      finder_(finder),
      machine_(machine),
      goal_(goal),
      threads_(threads),
      written_before_(1),
      live_(flow.live_bytes(program)),
      weighed_bytes_(weigh_values(program, flow)) {
  for (size_t position = 0; position < block.size(); ++position) {
    const Stage* stage = block[position].stage();
    seconds_.push_back(stage != nullptr ? stage_seconds(program, machine, stage->nest) : 0);
    written_before_.push_back(written_before_.back());
    for (const ValueId value : flow.effects[position].writes)
      written_before_.back() += static_cast<double>(program.values[value].type.bytes());
  }
}

ChainCost::Figures ChainCost::figures_of(const Chain& chain, int position) const {
  const Link& link = chain.links[position - chain.first];
  if (!link.is_inside()) return {};
  const Nest& nest = block_[position].stage()->nest;
  const bool is_summed = link.role == Link::Role::Summed;
  Figures figures = {true, chain.extent / std::gcd(chain.extent, link.span), seconds_[position],
                     static_cast<double>(link.extra) / static_cast<double>(link.span),
                     narrowing_of(program_, machine_, *block_[position].stage(), link.axis)};
  std::vector<ValueId> counted;
  for (const Access& access : finder_.accesses(position)) {
    const auto bytes = static_cast<double>(access.bytes);
    const bool is_after_loop = is_summed && (access.variables & nest.variables_of(Axis::Kind::Reduced)) == 0;
    // Loads of one value are mostly of neighbours, and fetch it once.
    if (access.is_store || is_after_loop || contains(counted, access.value)) continue;
    counted.push_back(access.value);
    if (const auto writer = finder_.writer_in(chain, access.value)) {
      figures.transfers.push_back(
          {bytes, written_before_[position + 1] - written_before_[chain.first + *writer] + bytes});
    } else if ((access.variables & only(link.axis)) == 0) {
      figures.reread_bytes += bytes;
    }
  }
  for (const ValueId value : flow_.effects[position].reads) {
    if (flow_.usages.at(value).last() != position || !finder_.sweep_if_local(chain, value, position))
      continue;
    const auto bytes = static_cast<double>(program_.values[value].type.bytes());
    figures.locals.push_back(value);
    figures.local_price += goal_.byte_price * weighed_bytes_.at(value);
    figures.transfers.push_back({bytes, 3 * bytes});
  }
  if (threads_ > 1) add_sharing(chain, position, figures);
  for (Figures::Transfer& transfer : figures.transfers)
    transfer.untiled_seconds = machine_.seconds_per_byte(transfer.footprint / threads_);
  if (is_summed)
    figures.summed_bytes = 4.0 * static_cast<double>(nest.points(nest.variables_of(Axis::Kind::Parallel)) *
                                                     std::ssize(nest.reductions));
  return figures;
}

// What threads that take whole tiles lose on the values that enter or leave the loop.
void ChainCost::add_sharing(const Chain& chain, int position, Figures& figures) const {
  const Link& link = chain.links[position - chain.first];
  const int last = chain.first + static_cast<int>(chain.links.size()) - 1;
  for (const Access& access : finder_.accesses(position)) {
    const std::optional<Sweep>& sweep = access.sweeps[link.axis];
    const Value& value = program_.values[access.value];
    const bool crosses = access.is_store
                             ? !finder_.sweep_if_local(chain, access.value, last)
                             : value.space == Space::Arena && !finder_.writer_in(chain, access.value);
    // One run of elements is cut in the same place by anyone.
    if (!sweep || !crosses || access.bytes == sweep->span * size_of(value.type.dtype)) continue;
    const std::vector<int> order = memory_order(value);
    // Other launches divide a value by its outermost axis, so a thread finds its own part of it there.
    if (order.empty() || order.front() == sweep->value_axis) continue;
    if (value.space == Space::Arena)
      figures.crossing_bytes +=
          static_cast<double>(std::min(access.bytes, threads_ * machine_.private_cache_bytes)) / 2;
    if (!access.is_store || (figures.narrowing.lanes == 1 && order.back() != sweep->value_axis)) continue;
    figures.row_bytes = static_cast<double>(sweep->span * size_of(value.type.dtype));
    figures.shared_rows += static_cast<double>(access.bytes) / figures.row_bytes;
  }
}

// Convex, so that where the target is out of reach the highest peak still counts most.
double ChainCost::penalty(double live_bytes) const {
  const auto target = static_cast<double>(goal_.target_bytes);
  const double excess = std::max(0.0, live_bytes - target);
  return target == 0 ? 0 : kExcessPriceFactor * goal_.byte_price * excess * (1 + (excess / target));
}

void ChainCost::add_memory(const Chain& chain, std::vector<Figures>& figures) const {
  const auto bytes_made_at = [&](int position) {
    int64_t bytes = 0;
    for (const ValueId value : flow_.effects[position].writes) {
      const Dataflow::Usage& usage = flow_.usages.at(value);
      if (!usage.escapes && usage.first() == position) bytes += program_.values[value].type.bytes();
    }
    return bytes;
  };
  int64_t outer = live_[chain.first] - bytes_made_at(chain.first);
  int64_t local_peak = 0;
  double untiled_penalty = 0;
  std::vector<int64_t> local(figures.size());
  for (int i = 0; i < figures.size(); ++i) {
    const Link::Role role = chain.links[i].role;
    if (role == Link::Role::Tiled || role == Link::Role::Before) outer += bytes_made_at(chain.first + i);
    // A map's result can take the place of an operand that ends there.
    const bool is_map = role == Link::Role::Tiled && block_[chain.first + i].stage()->nest.reductions.empty();
    int64_t reusable = is_map ? bytes_made_at(chain.first + i) : 0;
    for (const ValueId value : figures[i].locals) {
      const int64_t bytes = program_.values[value].type.bytes();
      const int last = bytes == reusable && std::exchange(reusable, 0) != 0 ? i - 1 : i;
      outer -= bytes;
      for (int link = flow_.usages.at(value).first() - chain.first; link <= last; ++link)
        local_peak = std::max(local_peak, local[link] += bytes);
    }
    untiled_penalty += penalty(static_cast<double>(live_[chain.first + i]));
    figures[i].outer_bytes = static_cast<double>(outer);
    figures[i].local_bytes = static_cast<double>(local_peak);
    figures[i].untiled_penalty = untiled_penalty;
  }
}

// Sizes that divide the extent where one is near, about two to an octave.
std::vector<int64_t> ChainCost::tile_sizes(int64_t extent) const {
  const int64_t lanes = std::max(machine_.vector_bytes / 4, 1);
  std::vector<int64_t> sizes;
  for (int64_t power = 1; power < extent; power *= 2) {
    for (const int64_t count : {power * threads_, 3 * power * threads_, power}) {
      const int64_t even = ceil_div(extent, count);
      // With many tiles there is no need to come out even between the threads.
      if (extent % count != 0 && count > kManyTiles * threads_) continue;
      sizes.push_back(even > 2 * lanes && extent % count != 0 ? round_up(even, lanes) : even);
    }
    for (const int64_t size : {power, 3 * power, 5 * power, 7 * power}) {
      if (extent % size == 0 || size % lanes == 0) sizes.push_back(size);
    }
  }
  std::erase_if(sizes, [&](int64_t size) { return size >= extent; });
  sort_unique(sizes);
  return sizes;
}

void ChainCost::try_tiling(const std::vector<Figures>& figures, int64_t extent, Tiling tiling,
                           std::vector<Tiling>& best) const {
  const double threads = threads_;
  const auto tiles = static_cast<double>(ceil_div(extent, tiling.size));
  const double fraction = static_cast<double>(tiling.size) / static_cast<double>(extent);
  const double workers = tiling.is_parallel ? std::min(tiles, threads) : 1;
  const double busiest_share = std::min(1.0, std::ceil(tiles / workers) * fraction) *
                               (extent % tiling.size != 0 ? 1 + kShortTileLoss : 1);
  const double sharers = tiling.is_parallel ? 1 : threads;
  const auto shared = [&](double seconds, double among) {
    return std::min(seconds, (seconds / among) + machine_.barrier_seconds) + machine_.launch_seconds;
  };

  double gain = tiling.is_parallel ? -machine_.barrier_seconds : 0;
  double overlap = 0;
  double reread = 0;
  double summed = 0;
  for (size_t i = 0; i < figures.size(); ++i) {
    const Figures& link = figures[i];
    if (!link.is_inside) continue;
    if (tiling.size % link.granule != 0) return;
    const double computed = fraction + link.overlap;
    const double tile_seconds =
        shared(link.seconds * computed * (link.narrowing.slowdown(computed) + kTilingLoss), sharers);
    gain += shared(link.seconds, threads) - (tile_seconds * busiest_share / fraction);
    for (const auto [bytes, footprint, whole] : link.transfers) {
      double saved = whole - machine_.seconds_per_byte(footprint * fraction / sharers);
      if (tiling.is_parallel)
        saved = machine_.migration_seconds +
                std::max(saved, kInnerTilingShare * (whole - machine_.seconds_per_byte(0)));
      gain += bytes / threads * saved;
    }
    if (tiling.is_parallel) gain -= link.crossing_bytes / threads * machine_.migration_seconds;
    if (tiling.is_parallel && link.shared_rows > 0)
      gain -= link.shared_rows * interleaved_row_seconds(std::llround(link.row_bytes * fraction));
    overlap = std::max(overlap, link.overlap);
    gain += link.local_price * (1 - (workers * (fraction + overlap)));
    gain -= link.summed_bytes * (workers - 0.5) * goal_.byte_price;
    reread += link.reread_bytes;
    summed += link.summed_bytes;
    const double repeated = (reread * (tiles - 1)) + (2 * summed * (tiles + workers));
    tiling.gain = gain - (kExposedTraffic * repeated / threads *
                          machine_.seconds_per_byte((reread + summed) / sharers));
    if (goal_.target_bytes > 0) {
      const double shared_bytes = link.outer_bytes + (workers * summed);
      const double own_bytes = link.local_bytes * (fraction + overlap) * goal_.left_by_inner_tiles;
      tiling.gain +=
          link.untiled_penalty - (static_cast<double>(i + 1) * penalty(shared_bytes + (workers * own_bytes)));
      tiling.room = std::max<int64_t>(
          1, static_cast<int64_t>((static_cast<double>(goal_.target_bytes) - shared_bytes) / workers));
    }
    if (i > 0 && tiling.gain > best[i].gain) best[i] = tiling;
  }
}

std::vector<Tiling> ChainCost::best_tilings(const Chain& chain) const {
  std::vector<Tiling> best(chain.links.size());
  if (chain.links.size() < 2) return best;
  std::vector<Figures> figures;
  figures.reserve(chain.links.size());
  for (int link = 0; link < chain.links.size(); ++link)
    figures.push_back(figures_of(chain, chain.first + link));
  if (goal_.target_bytes > 0) add_memory(chain, figures);
  const auto [sizes, is_new] = tile_sizes_.try_emplace(chain.extent);
  if (is_new) sizes->second = tile_sizes(chain.extent);
  for (const int64_t size : sizes->second) {
    try_tiling(figures, chain.extent, {size, false}, best);
    if (threads_ > 1) try_tiling(figures, chain.extent, {size, true}, best);
  }
  return best;
}

}  // namespace toposc::tensor
