#include "kernels/cpu_nest.h"

#include <bit>

#include "base/lists.h"
#include "base/shape.h"
#include "kernels/cpu_prefetch.h"

namespace toposc::kernels {

using expr::Axis;
using expr::Expr;
using expr::only;
using loop::Value;

ScratchLayout scratch_layout(expr::Algebra& algebra, const expr::Nest& nest, const CpuSchedule& schedule) {
  const RegisterTile& tile = schedule.tile;
  ScratchLayout layout = {std::vector<int64_t>(nest.rank())};
  if (tile.packed) {
    const int along = transposed_axis(algebra, nest, *tile.packed, tile.vector_axis, tile.lanes);
    layout.panel_count = tile.span(tile.vector_axis);
    for (int axis = nest.rank(); axis-- > 0;) {
      if (nest.axes[axis].kind != Axis::Kind::Reduced) continue;
      layout.panel_strides[axis] = layout.panel_count;
      layout.panel_count *= round_up(schedule.block[axis], axis == along ? tile.lanes : 1);
    }
  }
  layout.holds_sums =
      schedule.block_count(nest, Axis::Kind::Reduced) > 1 && schedule.tiles_per_task(nest) > 1;
  const int64_t sums =
      schedule.tiles_per_task(nest) * tile.points(nest.variables_of(Axis::Kind::Parallel)) * tile.lanes;
  const int64_t count = layout.panel_count + (layout.holds_sums ? sums : 0);
  if (count > 0) layout.bytes = count * size_of(algebra[nest.reductions[0].body].dtype);
  return layout;
}

namespace {

// An epilogue of more instructions than this, over the whole tile, is a loop.
constexpr int64_t kLargestUnrolledEpilogue = 150;

// A shorter sum is over before a line could arrive.
constexpr int64_t kShortestSumToPrefetch = 48;

class TaskEmitter {
 public:
  TaskEmitter(loop::Builder& builder, expr::Kernel& kernel, const expr::Nest& nest,
              const CpuSchedule& schedule)
      : builder_(builder),
        algebra_(kernel.algebra),
        kernel_(kernel),
        nest_(nest),
        schedule_(schedule),
        tile_(schedule.tile),
        tiles_(builder, kernel.algebra, nest, schedule.tile),
        scratch_(scratch_layout(kernel.algebra, nest, schedule)),
        scratch_memory_(static_cast<int>(kernel.arguments.size())),
        parallel_(nest.variables_of(Axis::Kind::Parallel)),
        factors_(factors_of(kernel.algebra, nest)),
        reduction_blocks_(schedule.block_count(nest, Axis::Kind::Reduced)),
        first_(nest.rank(), builder.index(0)),
        steps_(nest.rank()),
        prefetcher_(PanelPrefetcher::plan(kernel, nest, schedule)),
        row_prefetcher_(RowPrefetcher::plan(kernel, nest, schedule)) {
    for (int axis = 0; axis < nest.rank(); ++axis) {
      if (nest.axes[axis].kind == Axis::Kind::Reduced) reduced_.push_back(axis);
      if (nest.axes[axis].kind == Axis::Kind::Serial) looped_.push_back(axis);
    }
    append(looped_, schedule.tile_order);
  }

  void run(Value task) {
    decode(task, schedule_.task_order);
    if (reduced_.empty()) return for_tiles(looped_, [&] { tiles_.store_unrolled({}); });
    declare_sums();
    prefetch_short_vector(builder_, nest_, tiles_);
    builder_.repeat(reduction_blocks_, [&](Value block) {
      decode(block, reduced_);
      is_first_block_ = builder_.apply(ScalarOp::Equal, block, 0);
      is_last_block_ = builder_.apply(ScalarOp::Equal, block, reduction_blocks_ - 1);
      if (tile_.packed) pack_panel();
      start_prefetching();
      for_tiles(looped_, [&] { reduce_tile(); });
    });
  }

 private:
  // Finds the first tile along each of the axes of the block with that number.
  void decode(Value number, const std::vector<int>& axes) {
    int64_t inner = 1;
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      const int64_t blocks = schedule_.blocks_along(nest_, *axis);
      const Value quotient = builder_.apply(ScalarOp::Div, builder_.bitcast(number, DType::U64), inner);
      const Value block = blocks == 1
                              ? builder_.index(0)
                              : builder_.bitcast(builder_.apply(ScalarOp::Rem, quotient, blocks), DType::I64);
      first_[*axis] = builder_.apply(ScalarOp::Mul, block, schedule_.block[*axis]);
      inner *= blocks;
    }
  }

  // How many of the axis's first `total` tiles are in the current block.
  Value block_length(int axis, int64_t total) {
    const int64_t block = schedule_.block[axis];
    if (!nest_.axes[axis].limit && total == block * schedule_.blocks_along(nest_, axis))
      return builder_.index(block);
    const Value needed = builder_.apply(ScalarOp::Min, tiles_needed(axis), total);
    return builder_.apply(ScalarOp::Min, builder_.apply(ScalarOp::Sub, {needed, first_[axis]}), block);
  }

  Value tiles_needed(int axis) {
    const std::optional<expr::Index> limit = nest_.axes[axis].limit;
    if (!limit) return builder_.index(tile_.tiles_along(nest_, axis));
    const expr::Index rounded = algebra_.scale(
        algebra_.div(algebra_.shift(*limit, expr::kLimitStep - 1), expr::kLimitStep), expr::kLimitStep);
    return tiles_.emitter().emit(
        algebra_.div(algebra_.shift(rounded, tile_.span(axis) - 1), tile_.span(axis)));
  }

  void enter(int axis, Value step) {
    steps_[axis] = step;
    tiles_.move_to(axis, builder_.add(first_[axis], step));
  }

  void for_tiles(std::span<const int> axes, const std::function<void()>& body) {
    if (axes.empty()) return body();
    builder_.repeat(builder_.index(0), block_length(axes[0], tile_.tiles_along(nest_, axes[0])),
                    [&](Value step) {
                      enter(axes[0], step);
                      for_tiles(axes.subspan(1), body);
                    });
  }

  int result_lanes() const {
    return tile_.vector_axis >= 0 && (parallel_ & only(tile_.vector_axis)) != 0 ? tile_.lanes : 1;
  }
  size_t sum_count() const { return tile_.points(parallel_) * nest_.reductions.size(); }
  const expr::Reduction& reduction_of(size_t sum) const {
    return nest_.reductions[sum % nest_.reductions.size()];
  }
  DType dtype_of(size_t sum) const { return algebra_[reduction_of(sum).body].dtype; }
  Value identity_for(size_t sum) {
    return builder_.constant(identity_of(reduction_of(sum).op, dtype_of(sum)));
  }

  bool rolls_epilogue() const {
    int64_t instructions = 0;
    for (const Expr part : nest_.walk_stores(algebra_)) {
      const expr::Node& node = algebra_[part];
      instructions += node.kind == expr::Node::Kind::Load ? tile_.points(node.variables)
                                                          : cost_of(node) * tile_.points(parallel_);
    }
    return reduction_blocks_ > 1 || (tile_.points(parallel_) > 1 && instructions > kLargestUnrolledEpilogue);
  }

  void declare_sums() {
    for (size_t i = 0; i < sum_count() * tile_.chains; ++i)
      accumulators_.push_back(builder_.add_variable({dtype_of(i), tile_.lanes}));
    for (size_t i = 0; i < nest_.reductions.size() && rolls_epilogue(); ++i) {
      const loop::Memory own = {loop::Memory::Kind::Private, dtype_of(i),
                                tile_.points(parallel_) * result_lanes(), true};
      sum_memories_.push_back(scratch_.holds_sums ? scratch_memory_ : builder_.add_memory(own));
    }
  }

  Value panel_row() {
    Value row = builder_.index(0);
    for (const int axis : reduced_)
      row = builder_.add(row, builder_.apply(ScalarOp::Mul, steps_[axis], scratch_.panel_strides[axis]));
    return row;
  }

  void pack_panel() {
    const int vector_axis = tile_.vector_axis;
    const int along = transposed_axis(algebra_, nest_, *tile_.packed, vector_axis, tile_.lanes);
    for (const int axis : schedule_.tile_order) enter(axis, builder_.index(0));
    const auto copy = [&](expr::VariableSet unrolled, Value row) {
      const std::vector<TileEmitter::Point> points = tiles_.points(unrolled);
      std::vector<Expr> exprs;
      for (const TileEmitter::Point& point : points) exprs.push_back(tiles_.at(point)(*tile_.packed));
      const std::vector<Value> values = tiles_.emitter().emit(exprs);
      const int64_t stride = along < 0 ? tile_.lanes : scratch_.panel_strides[along];
      for (int i = 0; i < values.size(); ++i)
        builder_.store(scratch_memory_, row, i * stride, builder_.splat(values[i], tile_.lanes));
    };
    if (along < 0) return for_tiles(reduced_, [&] { copy(only(vector_axis), panel_row()); });

    std::vector<int> others = reduced_;
    std::erase(others, along);
    const Value length = block_length(along, nest_.axes[along].extent);
    const Value squares =
        builder_.apply(ScalarOp::Div, builder_.apply(ScalarOp::Add, length, tile_.lanes - 1), tile_.lanes);
    builder_.repeat(tile_.unroll[vector_axis], [&](Value vector) {
      tiles_.move_to(
          vector_axis,
          builder_.add(builder_.apply(ScalarOp::Mul, first_[vector_axis], tile_.unroll[vector_axis]), vector),
          1);
      for_tiles(others, [&] {
        builder_.repeat(builder_.index(0), squares, [&](Value square) {
          steps_[along] = builder_.apply(ScalarOp::Mul, square, tile_.lanes);
          tiles_.move_to(along,
                         builder_.add(builder_.apply(ScalarOp::Div, first_[along], tile_.lanes), square),
                         tile_.lanes);
          copy(only(along), builder_.add(panel_row(), builder_.apply(ScalarOp::Mul, vector, tile_.lanes)));
        });
      });
    });
  }

  void start_prefetching() {
    if (!prefetcher_) return;
    for (int axis = 0; axis < nest_.rank(); ++axis) enter(axis, builder_.index(0));
    prefetcher_->start_block(builder_, tiles_, is_last_block_);
  }

  void reduce_tile() {
    if (result_lanes() > 1 && nest_.points(~parallel_) >= kShortestSumToPrefetch) {
      builder_.when(is_last_block_, [&] { prefetch_epilogue(builder_, kernel_, nest_, tiles_); });
    }
    if (row_prefetcher_) {
      for (const int axis : reduced_) enter(axis, builder_.index(0));
      row_prefetcher_->start_tile(builder_, tiles_);
    }
    // Testing each cotangent for zero would halve the speed, so a tile does that only after it has met a NaN.
    sum_block(factors_.has_value());
    if (factors_ && factors_->skips_zeros && is_float(dtype_of(0)))
      builder_.when(has_nan(), [&] { sum_block(false); });
    finish_tile();
  }

  Value has_nan() {
    std::vector<Value> sums;
    for (const int accumulator : accumulators_) sums.push_back(builder_.get(accumulator));
    for (size_t i = 0; i + 1 < sums.size(); i += 2) sums.push_back(builder_.add(sums[i], sums[i + 1]));
    const Value total = across_lanes(ScalarOp::Add, sums.back(), 1);
    return builder_.apply(ScalarOp::Not, {builder_.apply(ScalarOp::Equal, {total, total})});
  }

  void sum_block(bool is_hopeful) {
    for (size_t i = 0; i < accumulators_.size(); ++i) builder_.set(accumulators_[i], identity_for(i));
    const int axis = reduced_.back();
    const int64_t whole_steps = nest_.axes[axis].extent / tile_.span(axis);
    for_tiles(std::span(reduced_).first(reduced_.size() - 1), [&] {
      builder_.repeat(builder_.index(0), block_length(axis, whole_steps), [&](Value step) {
        enter(axis, step);
        accumulate(tile_.span(axis), is_hopeful);
        if (prefetcher_ && is_hopeful) prefetcher_->step(builder_);
        if (row_prefetcher_ && is_hopeful) row_prefetcher_->step(builder_, tiles_);
      });
      const int64_t rest = nest_.axes[axis].extent % tile_.span(axis);
      if (rest == 0) return;
      const Value is_in_block =
          builder_.apply(ScalarOp::Less, {builder_.index(whole_steps - schedule_.block[axis]), first_[axis]});
      const Value is_needed =
          builder_.apply(ScalarOp::Less, {builder_.index(whole_steps), tiles_needed(axis)});
      builder_.when(builder_.apply(ScalarOp::And, {is_in_block, is_needed}), [&] {
        tiles_.move_to(axis, builder_.index(whole_steps));
        accumulate(rest, is_hopeful);
      });
    });
  }

  // The factor with fewer points stays in registers while the other's pass through one.
  std::vector<int> product_order(const std::vector<TileEmitter::Point>& points) const {
    std::vector<int> order = first_integers(points.size());
    if (!factors_) return order;
    const auto rank = [&](expr::VariableSet axes) {
      return std::pair(tile_.points(axes), tile_.vector_axis < 0 || (axes & only(tile_.vector_axis)) == 0);
    };
    const expr::VariableSet held = std::min(factors_->left_only, factors_->right_only,
                                            [&](auto a, auto b) { return rank(a) < rank(b); });
    std::ranges::sort(order, {}, [&](int number) {
      TileEmitter::Point passing = points[number];
      for (int axis = 0; axis < nest_.rank(); ++axis) passing[axis] *= (held & only(axis)) != 0 ? 0 : 1;
      return std::pair(passing, number);
    });
    return order;
  }

  // Adds the first `count` terms of the current step along the innermost reduced axis.
  void accumulate(int64_t count, bool is_hopeful) {
    struct Update {
      size_t accumulator;
      size_t first_term;
      size_t terms;
      int64_t panel_column;
      int64_t live_lanes;
      int64_t place;  // In a sliding window.
    };
    const int axis = reduced_.back();
    const int lanes = axis == tile_.vector_axis ? tile_.lanes : 1;
    const std::vector<TileEmitter::Point> points = tiles_.points(parallel_);
    std::vector<Expr> exprs;
    const std::vector<int> order = product_order(points);
    std::vector<Update> updates;
    for (int64_t tap = 0; tap * lanes < count; ++tap) {
      for (const int number : order) {
        size_t accumulator = (tap % tile_.chains * sum_count()) + (number * nest_.reductions.size());
        TileEmitter::Point point = points[number];
        point[axis] = tap;
        expr::Rewriter at_point = tiles_.at(point);
        for (const expr::Reduction& reduction : nest_.reductions) {
          std::vector<Expr> terms = tiles_.emitter().terms_of(reduction);
          if (tile_.packed) std::erase(terms, *tile_.packed);
          updates.push_back({accumulator++, exprs.size(), terms.size(),
                             tile_.packed ? point[tile_.vector_axis] : 0, count - (tap * lanes),
                             tile_.slide ? (point[tile_.slide->axis] * tile_.slide->taps) + tap : 0});
          for (const Expr term : terms) exprs.push_back(at_point(term));
        }
      }
    }
    // Each vector of a window is then used up as soon as it is loaded.
    std::ranges::sort(updates, {}, [&](const Update& update) {
      return std::tuple(update.place, tile_.slide ? update.accumulator % sum_count() : 0, update.first_term);
    });
    tiles_.emitter().prepare(exprs);
    for (const Update& update : updates) {
      std::vector<Value> terms;
      for (size_t i = 0; i < update.terms; ++i)
        terms.push_back(tiles_.emitter().value_of(exprs[update.first_term + i]));
      if (tile_.packed)
        terms.insert(factors_->left == tile_.packed ? terms.begin() : terms.end(),
                     panel_vector(update.panel_column));
      const Value before = builder_.get(accumulators_[update.accumulator]);
      Value after = tiles_.emitter().accumulate(reduction_of(update.accumulator), before, terms, is_hopeful);
      if (update.live_lanes < lanes)
        after = builder_.select(
            builder_.apply(ScalarOp::Less, builder_.lane_numbers(DType::I32, lanes), update.live_lanes),
            after, before);
      builder_.set(accumulators_[update.accumulator], after);
    }
    panel_vectors_.clear();
  }

  Value panel_vector(int64_t number) {
    const auto [entry, is_new] = panel_vectors_.try_emplace(number);
    if (is_new)
      entry->second = builder_.load(scratch_memory_, panel_row(), number * tile_.lanes, tile_.lanes);
    return entry->second;
  }

  Value total_of(size_t sum) {
    const ScalarOp op = reduction_of(sum).op;
    Value total = builder_.get(accumulators_[sum]);
    for (int64_t chain = 1; chain < tile_.chains; ++chain)
      total = builder_.apply(op, {total, builder_.get(accumulators_[sum + (chain * sum_count())])});
    return across_lanes(op, total, result_lanes());
  }

  Value across_lanes(ScalarOp op, Value total, int lanes_left) {
    for (int half = tile_.lanes / 2; half >= lanes_left; half /= 2) {
      std::vector<int> lanes = first_integers(half);
      const Value low = builder_.shuffle(total, total, lanes);
      for (int& lane : lanes) lane += half;
      total = builder_.apply(op, {low, builder_.shuffle(total, total, lanes)});
    }
    return total;
  }

  void finish_tile() {
    std::vector<Value> totals;
    for (size_t sum = 0; sum < sum_count(); ++sum) totals.push_back(total_of(sum));
    if (sum_memories_.empty()) return tiles_.store_unrolled(totals);

    Value base = builder_.index(0);
    if (scratch_.holds_sums) {
      for (const int axis : schedule_.tile_order)
        base = builder_.add(builder_.apply(ScalarOp::Mul, base, schedule_.block[axis]), steps_[axis]);
      base = builder_.apply(ScalarOp::Add,
                            builder_.apply(ScalarOp::Mul, base, tile_.points(parallel_) * result_lanes()),
                            scratch_.panel_count);
    }
    const auto keep = [&](bool adds) {
      for (size_t sum = 0; sum < sum_count(); ++sum) {
        const int memory = sum_memories_[sum % sum_memories_.size()];
        const auto offset = static_cast<int64_t>(sum / sum_memories_.size() * result_lanes());
        const Value earlier = adds ? builder_.load(memory, base, offset, result_lanes()) : loop::kNoValue;
        builder_.store(memory, base, offset,
                       adds ? builder_.apply(reduction_of(sum).op, {earlier, totals[sum]}) : totals[sum]);
      }
    };
    builder_.when(is_first_block_, [&] { keep(false); }, [&] { keep(true); });
    builder_.when(is_last_block_, [&] {
      tiles_.store_rolled([&](size_t reduction, Value point) {
        return builder_.load(sum_memories_[reduction],
                             builder_.add(base, builder_.apply(ScalarOp::Mul, point, result_lanes())), 0,
                             result_lanes());
      });
    });
  }

  loop::Builder& builder_;
  expr::Algebra& algebra_;
  expr::Kernel& kernel_;
  const expr::Nest& nest_;
  const CpuSchedule& schedule_;
  const RegisterTile& tile_;
  TileEmitter tiles_;
  ScratchLayout scratch_;
  int scratch_memory_;
  expr::VariableSet parallel_;
  std::optional<expr::Factors> factors_;
  int64_t reduction_blocks_;
  std::vector<int> reduced_;
  std::vector<int> looped_;   // The axes of a task's tile loops.
  std::vector<Value> first_;  // By axis: the block's first tile,
  std::vector<Value> steps_;  // and how far past it the current one is.
  Value is_first_block_ = loop::kNoValue;
  Value is_last_block_ = loop::kNoValue;
  std::vector<int> accumulators_;  // By chain, then point, then reduction.
  std::vector<int> sum_memories_;  // By reduction, if the epilogue is a loop.
  std::unordered_map<int64_t, Value> panel_vectors_;
  std::optional<PanelPrefetcher> prefetcher_;
  std::optional<RowPrefetcher> row_prefetcher_;
};

}  // namespace

void emit_cpu_task(loop::Builder& builder, expr::Kernel& kernel, const expr::Nest& nest,
                   const CpuSchedule& schedule, Value task) {
  TaskEmitter(builder, kernel, nest, schedule).run(task);
}

}  // namespace toposc::kernels
