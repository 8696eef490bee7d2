#include <algorithm>
#include <limits>

#include "base/lists.h"
#include "tensor/axes.h"
#include "tensor/passes.h"

namespace toposc::tensor {
namespace {

constexpr size_t kLargestEpilogue = 200;
constexpr size_t kMostStores = 8;
constexpr size_t kMostSiblings = 3;

// Walks a block in order. A merged stage takes the place of one of its two halves, so either the later half
// moves up or the earlier moves down, and must not cross a stage that it has a hazard with.
class BlockMerger {
 public:
  BlockMerger(Program& program, Block& block, std::vector<int>& readers_left)
      : program_(program), algebra_(program.algebra), block_(block), readers_left_(readers_left) {}

  void run() {
    for (int position = 0; position < block_.size(); ++position) {
      int at = position;
      while (block_[at].stage() != nullptr) {
        const std::optional<int> merged_at = merge_with_earlier(at);
        if (!merged_at) break;
        at = *merged_at;
      }
      record(at);
    }
  }

 private:
  struct History {
    int last_write = -1;
    int first_read = std::numeric_limits<int>::max();
    int last_read = -1;
  };

  Nest& nest_at(int position) { return block_[position].stage()->nest; }
  const Shape& shape_of(ValueId value) const { return program_.values[value].type.shape; }

  void record(int position, int moved_from = -1) {
    const Effects effects = program_.effects(block_[position]);
    for (const ValueId value : effects.reads) {
      History& history = histories_[value];
      history.first_read = std::min(history.first_read, position);
      history.last_read = std::max(history.last_read, position);
    }
    for (const ValueId value : effects.writes) {
      int& last_write = histories_[value].last_write;
      if (last_write < position || last_write == moved_from) last_write = position;
    }
  }

  std::optional<int> merge_with_earlier(int later) {
    const Effects effects = program_.effects(nest_at(later));
    const bool reduces = !nest_at(later).reductions.empty();
    std::vector<int> candidates;
    for (const ValueId value : effects.reads) {
      const int candidate = reduces ? histories_[value].last_read : histories_[value].last_write;
      if (candidate >= 0 && candidate < later && block_[candidate].stage() != nullptr)
        candidates.push_back(candidate);
    }
    sort_unique(candidates);
    for (auto earlier = candidates.rbegin(); earlier != candidates.rend(); ++earlier) {
      if (nest_at(*earlier).stores.empty()) continue;
      const bool moves_up = can_move_up(effects, *earlier, later);
      if (!moves_up && !can_move_down(*earlier, later)) continue;
      auto merged = reduces ? as_siblings(nest_at(*earlier), nest_at(later))
                            : as_epilogue(nest_at(*earlier), nest_at(later));
      if (!merged) continue;
      const int kept = moves_up ? *earlier : later;
      if (replace(kept, moves_up ? later : *earlier, std::move(*merged))) return kept;
    }
    return std::nullopt;
  }

  bool can_move_up(const Effects& effects, int earlier, int later) {
    const auto is_between = [&](int position) { return position > earlier && position != later; };
    return std::ranges::none_of(effects.reads,
                                [&](ValueId value) { return is_between(histories_[value].last_write); }) &&
           std::ranges::none_of(effects.writes, [&](ValueId value) {
             return is_between(histories_[value].last_write) || histories_[value].last_read > earlier;
           });
  }

  bool can_move_down(int earlier, int later) {
    const Effects effects = program_.effects(nest_at(earlier));
    return std::ranges::all_of(effects.reads,
                               [&](ValueId value) { return histories_[value].last_write <= earlier; }) &&
           std::ranges::all_of(effects.writes, [&](ValueId value) {
             const History& history = histories_[value];
             return history.last_write == earlier &&
                    (history.first_read >= later || history.last_read <= earlier);
           });
  }

  static bool is_plain(const Nest& nest) {
    return nest.variables_of(Axis::Kind::Serial) == 0 &&
           std::ranges::none_of(nest.stores,
                                [](const expr::Store& store) { return store.condition.has_value(); });
  }

  // The producer in the consumer's axes, if the consumer reads one of its values one to one.
  std::optional<Nest> aligned(Nest producer, const Nest& consumer) {
    for (const Expr load : consumer.loads(algebra_)) {
      const expr::Node& read = algebra_[load];
      const auto store = std::ranges::find(producer.stores, read.source, &expr::Store::target);
      if (store == producer.stores.end()) continue;
      const Shape& shape = shape_of(read.source);
      if (!is_one_to_one(algebra_, consumer, read.indices, shape) ||
          !is_one_to_one(algebra_, producer, store->indices, shape))
        break;
      Rewriter rewriter(algebra_);
      bind_inverse(algebra_, rewriter, store->indices, shape, read.indices);
      std::vector<Axis> axes = consumer.axes;
      for (int axis = 0; axis < producer.rank(); ++axis) {
        if (producer.axes[axis].kind != Axis::Kind::Reduced) continue;
        rewriter.bind(axis, algebra_.variable(static_cast<int>(axes.size()), producer.axes[axis].extent));
        axes.push_back(producer.axes[axis]);
      }
      producer.axes = std::move(axes);
      producer.rewrite(rewriter);
      return producer;
    }
    return std::nullopt;
  }

  // A loss's count of labels is known at the start, and the backward pass needs it. Joined with the division
  // of the losses by it, it would hold that pass back until every sample had been through the forward one.
  bool delays_total(const Nest& producer, const Nest& consumer) const {
    // Over several ranks, the count comes out of an exchange instead of a reduction.
    if ((producer.reductions.empty() && program_.buckets.empty()) || consumer.points() != 1) return false;
    const std::vector<ValueId> totals = program_.effects(producer).writes;
    const auto is_other = [&](ValueId value) {
      return program_.values[value].space == Space::Arena && !contains(totals, value);
    };
    const std::vector<ValueId> reads = program_.effects(consumer).reads;
    const auto is_awaited = [&](ValueId total) {
      return readers_left_[total] > std::ranges::count(reads, total);
    };
    return std::ranges::any_of(totals, is_awaited) && std::ranges::any_of(reads, is_other);
  }

  std::optional<Nest> as_epilogue(const Nest& producer, Nest consumer) {
    if (!is_plain(producer) || !is_plain(consumer) || delays_total(producer, consumer)) return std::nullopt;
    std::optional<Nest> merged = aligned(producer, consumer);
    if (!merged) return std::nullopt;
    bool reads_elsewhere = false;
    Rewriter forward(algebra_);
    consumer.rewrite(
        forward.on_leaf([&](const expr::Node& leaf, ListView<Index> indices) -> std::optional<Expr> {
          const auto store = std::ranges::find(merged->stores, leaf.source, &expr::Store::target);
          if (store == merged->stores.end()) return std::nullopt;
          reads_elsewhere |= store->indices != indices;
          return store->value;
        }));
    if (reads_elsewhere) return std::nullopt;
    append(merged->stores, consumer.stores);
    return merged;
  }

  int ready_after(const Nest& nest) {
    int position = -1;
    for (const Expr part : nest.walk_reductions(algebra_)) {
      const expr::Node& node = algebra_[part];
      if (node.kind == expr::Node::Kind::Load)
        position = std::max(position, histories_[node.source].last_write);
    }
    return position;
  }

  // Two reductions over the same points of one operand, such as a norm's two sums, make one pass.
  std::optional<Nest> as_siblings(Nest first, Nest second) {
    if (first.axes != second.axes || first.reductions.size() + second.reductions.size() > kMostSiblings)
      return std::nullopt;
    if (is_contraction(algebra_, first) || is_contraction(algebra_, second)) return std::nullopt;
    const std::vector<Expr> first_loads = first.loads(algebra_);
    const std::vector<ValueId> first_writes = program_.effects(first).writes;
    bool shares_operand = false;
    for (const Expr load : second.loads(algebra_)) {
      if (contains(first_writes, algebra_[load].source)) return std::nullopt;
      shares_operand |=
          contains(first_loads, load) && second.points(algebra_[load].variables) == second.points();
    }
    // Neither may be made to wait for the other's operands: what follows it might have run far earlier.
    if (!shares_operand || ready_after(first) != ready_after(second)) return std::nullopt;
    Rewriter renumber(algebra_);
    second.rewrite(
        renumber.on_leaf([&](const expr::Node& leaf, ListView<Index> /*indices*/) -> std::optional<Expr> {
          if (leaf.kind != expr::Node::Kind::Reduced) return std::nullopt;
          return algebra_.reduced(leaf.source + static_cast<int>(first.reductions.size()), leaf.dtype);
        }));
    append(first.reductions, second.reductions);
    append(first.stores, second.stores);
    return first;
  }

  // Each point must read only its own element of whatever the nest writes, and write it once.
  bool is_race_free(const Nest& nest) const {
    if (program_.effects(nest).writes.size() != nest.stores.size()) return false;
    return std::ranges::all_of(nest.loads(algebra_), [&](Expr load) {
      const auto store = std::ranges::find(nest.stores, algebra_[load].source, &expr::Store::target);
      return store == nest.stores.end() || store->indices == algebra_[load].indices;
    });
  }

  bool replace(int kept, int dropped, Nest merged) {
    if (!is_race_free(merged)) return false;
    std::vector<ValueId> old_reads = program_.effects(nest_at(kept)).reads;
    append(old_reads, program_.effects(nest_at(dropped)).reads);
    const std::vector<ValueId> new_reads = program_.effects(merged).reads;
    std::erase_if(merged.stores, [&](const expr::Store& store) {
      return program_.values[store.target].space == Space::Arena && !contains(new_reads, store.target) &&
             readers_left_[store.target] == std::ranges::count(old_reads, store.target);
    });
    if (merged.stores.size() > kMostStores || merged.walk_stores(algebra_).size() > kLargestEpilogue)
      return false;

    for (const ValueId value : old_reads) --readers_left_[value];
    for (const ValueId value : new_reads) ++readers_left_[value];
    refine_axes(algebra_, merged);
    Stage& stage = *block_[kept].stage();
    stage.nest = std::move(merged);
    append(stage.nodes, block_[dropped].stage()->nodes);
    sort_unique(stage.nodes);
    nest_at(dropped) = {};
    record(kept, dropped);
    return true;
  }

  Program& program_;
  Algebra& algebra_;
  Block& block_;
  std::vector<int>& readers_left_;
  std::unordered_map<ValueId, History> histories_;
};

}  // namespace

void merge_stages(Program& program) {
  std::vector<int> readers(program.values.size());
  for_each_stage(program.body, [&](const Stage& stage) {
    for (const ValueId value : program.effects(stage.nest).reads) ++readers[value];
  });
  for_each_block(program.body, [&](Block& block) { BlockMerger(program, block, readers).run(); });
  remove_dead_stores(program);
}

}  // namespace toposc::tensor
