#include "kernels/cpu_prefetch.h"

#include <cmath>

#include "base/lists.h"
#include "base/shape.h"

namespace toposc::kernels {

using expr::Expr;
using expr::Index;
using expr::only;
using loop::Value;

namespace {

constexpr int64_t kLineBytes = 64;
constexpr int kFractionBits = 10;
// A smaller tensor is likely in the second-level cache.
constexpr int64_t kSmallestCold = 96 << 10;

bool is_cold(const expr::Argument& argument) {
  return argument.streamed || argument.count * size_of(argument.dtype) >= kSmallestCold;
}

Index first_lane(expr::Algebra& algebra, Index address) {
  return expr::Rewriter(algebra).bind(expr::kLane, algebra.constant(0))(address);
}

// The address's constant goes in the instruction, so that neighbouring points share the rest.
void prefetch_at(loop::Builder& builder, TileEmitter& tiles, int memory, Index address, int64_t ahead = 0) {
  const int64_t constant = tiles.algebra()[address].constant;
  builder.prefetch(memory, tiles.emitter().emit(tiles.algebra().shift(address, -constant)), constant + ahead);
}

}  // namespace

std::optional<PanelPrefetcher> PanelPrefetcher::plan(expr::Kernel& kernel, const expr::Nest& nest,
                                                     const CpuSchedule& schedule) {
  expr::Algebra& algebra = kernel.algebra;
  const RegisterTile& tile = schedule.tile;
  const auto factors = factors_of(algebra, nest);
  const int axis = tile.vector_axis;
  if (!factors || axis < 0 || ((factors->left_only | factors->right_only) & only(axis)) == 0)
    return std::nullopt;
  const Expr operand = factors->split_by(axis).first;
  const expr::Node& load = algebra[algebra.walk({&operand, 1}).front()];
  const int64_t tiles = schedule.tiles_per_task(nest);
  if (load.kind != expr::Node::Kind::Load || !is_cold(kernel.arguments[load.source]) ||
      schedule.block[axis] != 1 || tiles == 1)
    return std::nullopt;

  // The reduced axes must walk the operand as one.
  PanelPrefetcher plan;
  const Index address = load.indices[0];
  int64_t step = 0;
  int64_t terms = 1;
  int64_t block_terms = 1;
  for (int reduced = nest.rank(); reduced-- > 0;) {
    if (nest.axes[reduced].kind != expr::Axis::Kind::Reduced) continue;
    const int64_t stride = algebra.stride(address, reduced).value_or(0);
    if (terms == 1) step = stride;
    if (stride <= 0 || stride != step * terms) return std::nullopt;
    terms *= nest.axes[reduced].extent;
    block_terms *= schedule.block[reduced] * tile.unroll[reduced];
    plan.reduced_.push_back(reduced);
  }
  const auto at_vector = [&](int64_t number) {
    return expr::Rewriter(algebra).bind(axis, algebra.constant(number * tile.lanes))(address);
  };
  const expr::Sum& vector_distance = algebra[algebra.add(at_vector(1), at_vector(0), -1)];
  if (!vector_distance.terms.empty()) return std::nullopt;

  plan.memory_ = load.source;
  plan.address_ = address;
  plan.line_ = kLineBytes / size_of(load.dtype);
  plan.panel_distance_ = vector_distance.constant * tile.unroll[axis];
  plan.block_distance_ = block_terms * step;
  if (step == tile.lanes) {  // In panels one vector wide.
    std::tie(plan.rows_, plan.row_stride_) = std::pair(tile.unroll[axis], vector_distance.constant);
  } else if (step == 1) {  // To be transposed.
    std::tie(plan.rows_, plan.row_stride_) =
        std::pair(tile.span(axis), vector_distance.constant / tile.lanes);
  } else {
    std::tie(plan.rows_, plan.row_stride_) = std::pair(block_terms, step);
  }
  plan.lines_per_step_ = static_cast<double>(tile.span(axis) * tile.unroll[plan.reduced_[0]]) /
                         static_cast<double>(plan.line_ * tiles);
  return plan;
}

void PanelPrefetcher::start_block(loop::Builder& builder, TileEmitter& tiles, Value is_last_block) {
  const auto address_now = [&] {
    return tiles.emitter().emit(first_lane(tiles.algebra(), tiles.at(tiles.points(0)[0])(address_)));
  };
  const Value next_block = builder.apply(ScalarOp::Add, address_now(), block_distance_);
  for (const int axis : reduced_) tiles.move_to(axis, builder.index(0));
  next_ =
      builder.select(is_last_block, builder.apply(ScalarOp::Add, address_now(), panel_distance_), next_block);
  progress_ = builder.add_variable({DType::U64});
  builder.set(progress_, builder.constant(Scalar::integer(DType::U64, 0)));
}

void PanelPrefetcher::step(loop::Builder& builder) const {
  const Value progress = builder.get(progress_);
  for (int i = 0; i < lines_per_step_; ++i) {
    const Value line =
        builder.apply(ScalarOp::Add, builder.apply(ScalarOp::ShiftRight, progress, kFractionBits), i);
    const Value row = builder.apply(ScalarOp::Mul, builder.apply(ScalarOp::Rem, line, rows_), row_stride_);
    const Value column = builder.apply(ScalarOp::Mul, builder.apply(ScalarOp::Div, line, rows_), line_);
    builder.prefetch(memory_, builder.add(next_, builder.bitcast(builder.add(row, column), DType::I64)), 0);
  }
  builder.set(progress_,
              builder.apply(ScalarOp::Add, progress,
                            static_cast<int64_t>(std::ceil(std::ldexp(lines_per_step_, kFractionBits)))));
}

void prefetch_short_vector(loop::Builder& builder, const expr::Nest& nest, TileEmitter& tiles) {
  constexpr int64_t kLongest = 2 << 10;
  expr::Algebra& algebra = tiles.algebra();
  const auto factors = factors_of(algebra, nest);
  if (!factors || (factors->left_only == 0) == (factors->right_only == 0)) return;
  const expr::Node& load = algebra[factors->left_only == 0 ? factors->left : factors->right];
  const int axis = nest.rank() - 1;
  const int64_t length = nest.axes[axis].extent;
  if (load.kind != expr::Node::Kind::Load || (load.variables & (only(axis) - 1)) != 0 ||
      algebra.stride(load.indices[0], axis) != 1 || length * size_of(load.dtype) > kLongest)
    return;
  const Value first =
      tiles.emitter().emit(expr::Rewriter(algebra).bind(axis, algebra.constant(0))(load.indices[0]));
  for (int64_t at = 0; at < length; at += kLineBytes / size_of(load.dtype))
    builder.prefetch(load.source, first, at);
}

std::optional<RowPrefetcher> RowPrefetcher::plan(const expr::Kernel& kernel, const expr::Nest& nest,
                                                 const CpuSchedule& schedule) {
  constexpr int64_t kSmallestDistant = 1 << 20;
  constexpr int64_t kLongestShortRow = 4 * kLineBytes;
  constexpr int64_t kStepsAhead = 24;
  const expr::Algebra& algebra = kernel.algebra;
  const RegisterTile& tile = schedule.tile;
  const auto factors = factors_of(algebra, nest);
  if (!factors || tile.vector_axis < 0) return std::nullopt;
  const expr::Node& load = algebra[factors->split_by(tile.vector_axis).second];
  const int64_t size = size_of(load.dtype);
  if (load.kind != expr::Node::Kind::Load || (load.variables & only(tile.vector_axis)) != 0 ||
      algebra[load.indices[0]].has_lookup || kernel.arguments[load.source].count * size < kSmallestDistant)
    return std::nullopt;

  RowPrefetcher plan;
  plan.memory_ = load.source;
  plan.address_ = load.indices[0];
  plan.line_ = kLineBytes / size;
  const int summed = nest.rank() - 1;
  const int64_t step = algebra.stride(plan.address_, summed).value_or(0);
  if (step * size > kLongestShortRow && nest.axes[summed].extent > 2 * kStepsAhead &&
      tile.unroll[summed] == 1) {
    plan.distance_ = kStepsAhead * step;
    return plan;
  }
  const auto moves = [&](int axis) { return schedule.block[axis] > 1 && (load.variables & only(axis)) != 0; };
  const auto moving = std::find_if(schedule.tile_order.rbegin(), schedule.tile_order.rend(), moves);
  if (step != 1 || moving == schedule.tile_order.rend()) return std::nullopt;
  const int64_t row_stride = algebra.stride(plan.address_, *moving).value_or(0);
  plan.row_length_ = nest.axes[summed].extent;
  plan.rows_ = load.variables & nest.variables_of(expr::Axis::Kind::Parallel);
  plan.distance_ = row_stride * tile.unroll[*moving];
  const bool has_gaps = plan.row_length_ * size <= kLongestShortRow && row_stride >= 2 * plan.row_length_ &&
                        nest.points(nest.variables_of(expr::Axis::Kind::Reduced)) == plan.row_length_;
  return has_gaps ? std::optional(plan) : std::nullopt;
}

void RowPrefetcher::ask(loop::Builder& builder, TileEmitter& tiles, int64_t length) const {
  for (const TileEmitter::Point& row : tiles.points(rows_)) {
    const Index first = tiles.at(row)(address_);
    for (int64_t at = 0; at < length; at += line_)
      prefetch_at(builder, tiles, memory_, first, distance_ + at);
  }
}

void prefetch_epilogue(loop::Builder& builder, expr::Kernel& kernel, const expr::Nest& nest,
                       TileEmitter& tiles) {
  expr::Algebra& algebra = kernel.algebra;
  const expr::VariableSet parallel = nest.variables_of(expr::Axis::Kind::Parallel);
  std::vector<std::pair<int, Index>> places;
  for (const expr::Store& store : nest.stores) places.emplace_back(store.target, store.indices[0]);
  for (const Expr part : nest.walk_stores(algebra)) {
    const expr::Node& node = algebra[part];
    if (node.kind == expr::Node::Kind::Load && (node.variables & parallel) == parallel)
      places.emplace_back(node.source, node.indices[0]);
  }
  sort_unique(places);
  for (const auto& [memory, address] : places) {
    if (!is_cold(kernel.arguments[memory]) || algebra[address].has_lookup) continue;
    for (const TileEmitter::Point& point : tiles.points(parallel))
      prefetch_at(builder, tiles, memory, first_lane(algebra, tiles.at(point)(address)));
  }
}

}  // namespace toposc::kernels
