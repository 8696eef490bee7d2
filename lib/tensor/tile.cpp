#include <algorithm>
#include <cmath>

#include "tensor/chain_cost.h"
#include "tensor/split.h"

namespace toposc::tensor {
namespace {

constexpr int kDeepestTiling = 3;
// Bounds the search: the longest chain is this over the number of statements, within the limits below.
constexpr int kSearchWork = 100'000;
constexpr int kLongestChain = 512;
constexpr int kShortestLimit = 6;
// A longer program gets no tiles within tiles.
constexpr size_t kLongestNested = 8000;

struct TiledChain {
  Chain chain;
  Tiling tiling;
};

// Puts a chain's stages in a loop.
class LoopWriter {
 public:
  LoopWriter(Program& program, Block& block, const Dataflow& flow, const ChainFinder& finder,
             const TiledChain& tiled, int depth)
      : program_(program),
        algebra_(program.algebra),
        block_(block),
        chain_(tiled.chain),
        depth_(depth),
        size_(tiled.tiling.size),
        extent_(chain_.extent),
        repeat_{ceil_div(extent_, size_)},
        counter_(algebra_.variable(expr::kFirstCounter + depth, repeat_.count)) {
    const int last = chain_.first + static_cast<int>(chain_.links.size()) - 1;
    for (int position = chain_.first; position <= last; ++position) {
      for (const ValueId value : flow.effects[position].writes) {
        const Link& link = chain_.links[position - chain_.first];
        if (const auto sweep = finder.sweep_if_local(chain_, value, last)) {
          local_[value] = {sweep->value_axis, tile_of(link.is_window ? link.span : sweep->span), link.offset,
                           link.extra};
        }
      }
    }
  }

  void write(int threads, Block& result) && {
    const bool sums = std::ranges::count(chain_.links, Link::Role::Summed, &Link::role) != 0;
    chunk_ = ceil_div(repeat_.count, threads);
    repeat_.workers =
        static_cast<int>(sums ? ceil_div(repeat_.count, chunk_) : std::min<int64_t>(threads, repeat_.count));
    repeat_.chunk = sums && repeat_.workers > 1 ? chunk_ : 0;
    Block after;
    for (size_t i = 0; i < chain_.links.size(); ++i) {
      Statement& statement = block_[chain_.first + i];
      const Link::Role role = chain_.links[i].role;
      if (role == Link::Role::Summed) after.push_back({sum_over_tiles(*statement.stage())});
      if (chain_.links[i].is_inside()) restrict_to_tile(*statement.stage(), chain_.links[i]);
      (chain_.links[i].is_inside() ? repeat_.body : (role == Link::Role::Before ? result : after))
          .push_back(std::move(statement));
    }
    for (const auto& [value, tile] : local_)
      program_.values[value].type.shape[tile.axis] = tile.step + tile.extra;
    result.push_back({std::move(repeat_)});
    std::ranges::move(after, std::back_inserter(result));
  }

 private:
  struct ValueTile {
    int axis;
    int64_t step;
    int64_t offset;
    int64_t extra;
  };

  int64_t tile_of(int64_t extent) const {
    return static_cast<int64_t>(static_cast<__int128>(extent) * size_ / extent_);
  }

  // Each worker adds its tiles to a total of its own, starting afresh at its first.
  Stage sum_over_tiles(Stage& stage) {
    Stage finish = detach_epilogue(program_, stage, repeat_.workers, algebra_.div(counter_, chunk_));
    const Expr has_begun = algebra_.non_negative(algebra_.shift(algebra_.mod(counter_, chunk_), -1));
    for (size_t i = 0; i < stage.nest.stores.size(); ++i) {
      expr::Store& store = stage.nest.stores[i];
      const Expr total = algebra_.apply(stage.nest.reductions[i].op,
                                        program_.load(store.target, store.indices), store.value);
      store.value = algebra_.select(has_begun, total, store.value);
    }
    return finish;
  }

  std::vector<Index> within_tile(ValueId value, std::vector<Index> indices) {
    if (const auto local = local_.find(value); local != local_.end()) {
      Index& index = indices[local->second.axis];
      index = algebra_.shift(algebra_.add(index, counter_, -local->second.step), -local->second.offset);
    }
    return indices;
  }

  void restrict_to_tile(Stage& stage, const Link& link) {
    int64_t& extent = stage.nest.axes[link.axis].extent;
    const int64_t step = tile_of(link.span);
    if (!link.is_window && extent % step != 0)
      stage.short_tiles.push_back({link.axis, depth_, extent % step});
    extent = step + link.extra;
    Rewriter rewriter(algebra_);
    rewriter.bind(
        link.axis,
        algebra_.shift(algebra_.add(algebra_.variable(link.axis, extent), counter_, step), link.offset));
    stage.nest.rewrite(
        rewriter.on_leaf([&](const expr::Node& leaf, ListView<Index> indices) -> std::optional<Expr> {
          if (leaf.kind != expr::Node::Kind::Load) return std::nullopt;
          return program_.load(leaf.source, within_tile(leaf.source, indices));
        }));
    for (expr::Store& store : stage.nest.stores) store.indices = within_tile(store.target, store.indices);
  }

  Program& program_;
  Algebra& algebra_;
  Block& block_;
  const Chain& chain_;
  int depth_;
  int64_t size_;
  int64_t extent_;
  Repeat repeat_;
  Index counter_;
  int64_t chunk_ = 1;
  std::unordered_map<ValueId, ValueTile> local_;
};

// The chains, no two overlapping, that gain the most together. Indexed by their first statement.
std::vector<std::optional<TiledChain>> choose_chains(const Block& block, const ChainFinder& finder,
                                                     const ChainCost& cost) {
  const auto count = static_cast<int>(block.size());
  const int longest = std::clamp(kSearchWork / count, kShortestLimit, kLongestChain);
  std::vector<std::optional<TiledChain>> chosen(count);
  std::vector<double> gain_from(count + 1);
  std::vector<std::vector<Chain>> windowed(count);
  for (int position = count; position-- > 0;) {
    std::vector<Chain> chains = std::move(windowed[position]);
    const Stage* stage = block[position].stage();
    for (int axis = 0; stage != nullptr && axis < stage->nest.rank(); ++axis) {
      if (!finder.can_tile(position, axis) || stage->nest.axes[axis].kind != Axis::Kind::Parallel) continue;
      chains.push_back(finder.grow(position, axis, longest));
      for (Chain& chain : finder.grow_backward(position, axis))
        windowed[chain.first].push_back(std::move(chain));
    }
    gain_from[position] = gain_from[position + 1];
    for (Chain& chain : chains) {
      const std::vector<Tiling> tilings = cost.best_tilings(chain);
      size_t best_length = 0;
      // Windows are sized for the whole of their chain.
      for (size_t length = chain.links[0].is_window ? tilings.size() : 1; length <= tilings.size();
           ++length) {
        const double gain = tilings[length - 1].gain + gain_from[position + length];
        if (tilings[length - 1].gain > 0 && gain > gain_from[position])
          std::tie(gain_from[position], best_length) = std::pair(gain, length);
      }
      chain.links.resize(best_length);
      if (best_length != 0) chosen[position] = {std::move(chain), tilings[best_length - 1]};
    }
  }
  return chosen;
}

struct Level {
  Block* block;
  int threads;
  int depth;
  double rounds;         // How often one thread runs the block in a step.
  int tilings;           // How many of the loops around it are over tiles.
  int64_t target_bytes;  // For its own values.
};

// Gives the blocks of the loops in the result, to be tiled in their turn.
std::vector<Level> tile_block(Program& program, const Machine& machine, const MemoryGoal& goal,
                              const Level& level, const std::vector<int>& use_counts) {
  Block& block = *level.block;
  const Dataflow flow(program, block, use_counts);
  const ChainFinder finder(program, block, flow);
  const auto chosen =
      choose_chains(block, finder, ChainCost(program, block, flow, finder, machine, goal, level.threads));
  const std::vector<int64_t> live = flow.live_bytes(program);
  Block result;
  std::vector<int64_t> rooms;  // By statement of the result.
  for (size_t position = 0; position < block.size();) {
    const std::optional<TiledChain>& tiled = chosen[position];
    if (tiled) {
      LoopWriter(program, block, flow, finder, *tiled, level.depth)
          .write(tiled->tiling.is_parallel ? level.threads : 1, result);
    } else {
      result.push_back(std::move(block[position]));
    }
    rooms.resize(result.size(),
                 tiled ? tiled->tiling.room : std::max<int64_t>(goal.target_bytes - live[position], 1));
    position += tiled ? tiled->chain.links.size() : 1;
  }
  block = std::move(result);
  std::vector<Level> inner;
  for (size_t position = 0; position < block.size(); ++position) {
    Repeat* repeat = block[position].repeat();
    if (repeat != nullptr)
      inner.push_back({&repeat->body, repeat->workers > 1 ? 1 : level.threads, level.depth + 1,
                       level.rounds * static_cast<double>(ceil_div(repeat->count, repeat->workers)),
                       level.tilings + (repeat->is_scan ? 0 : 1),
                       goal.target_bytes > 0 ? rooms[position] : 0});
  }
  return inner;
}

}  // namespace

void tile_chains(Program& program, const Machine& machine, const MemoryGoal& goal) {
  std::vector<Level> levels = {{&program.body, machine.threads, 0, 1, 0, goal.target_bytes}};
  const int deepest = program.body.size() > kLongestNested ? 1 : kDeepestTiling;
  while (!levels.empty()) {
    choose_layouts(program, machine);  // For the vector axes, which tiles should not starve.
    const std::vector<int> use_counts = count_uses(program);
    std::vector<Level> next;
    for (const Level& level : levels) {
      if (level.block->empty()) continue;
      // A loop's memory is paid for once, and its time in every round; and few loops hold the peak.
      const MemoryGoal share = {
          level.target_bytes, goal.byte_price / (level.depth == 0 ? 1 : 2 * level.rounds),
          std::pow(goal.left_by_inner_tiles, 1 - (level.tilings / (kDeepestTiling - 1.0)))};

      std::ranges::move(tile_block(program, machine, share, level, use_counts), std::back_inserter(next));
    }
    std::erase_if(
        next, [&](const Level& level) { return level.depth >= kDeepestLoop || level.tilings >= deepest; });
    levels = std::move(next);
  }
}

}  // namespace toposc::tensor
