#include "kernels/cpu_tile.h"

#include <algorithm>

#include "base/shape.h"

namespace toposc::kernels {

using expr::Expr;
using expr::Index;
using expr::only;
using loop::kNoValue;
using loop::Value;

// For a tile whose sides have no divisor nearer kMostInterleaved.
constexpr int64_t kLargestBundle = 7;

TileEmitter::TileEmitter(loop::Builder& builder, expr::Algebra& algebra, const expr::Nest& nest,
                         const RegisterTile& tile)
    : builder_(builder),
      algebra_(algebra),
      nest_(nest),
      tile_(tile),
      parallel_(nest.variables_of(expr::Axis::Kind::Parallel)),
      emitter_(builder, algebra, tile.lanes, kReadMarginBytes),
      places_(nest.rank(), {algebra.constant(0)}) {}

void TileEmitter::move_to(int axis, Value number) {
  const int64_t extent = nest_.axes[axis].extent;
  const int64_t unroll = tile_.unroll[axis];
  if (axis == tile_.vector_axis || (parallel_ & only(axis)) == 0 || extent % unroll == 0)
    return move_to(axis, number, unroll);
  const Value wanted = builder_.apply(ScalarOp::Mul, number, unroll);
  const Value start = builder_.apply(ScalarOp::Min, wanted, extent - unroll);
  places_[axis] = {emitter_.bind(axis, start, extent - unroll + 1), number, unroll,
                   builder_.apply(ScalarOp::Sub, {wanted, start})};
}

void TileEmitter::move_to(int axis, Value number, int64_t unroll) {
  const int64_t span = unroll * (axis == tile_.vector_axis ? tile_.lanes : 1);
  const std::optional<Scalar> known = builder_.constant_of(number);
  const Index index = known ? algebra_.constant(known->as_integer())
                            : emitter_.bind(axis, number, ceil_div(nest_.axes[axis].extent, span));
  places_[axis] = {algebra_.scale(index, span), number, unroll};
}

std::vector<TileEmitter::Point> TileEmitter::points(expr::VariableSet axes) const {
  std::vector<Point> all = {Point(nest_.rank())};
  for (int axis = 0; axis < nest_.rank(); ++axis) {
    if ((axes & only(axis)) == 0) continue;
    std::vector<Point> longer;
    for (Point point : all) {
      for (; point[axis] < places_[axis].unroll; ++point[axis]) longer.push_back(point);
    }
    all = std::move(longer);
  }
  return all;
}

Index TileEmitter::position(int axis, const Point& point) {
  if (axis != tile_.vector_axis) return algebra_.shift(places_[axis].origin, point[axis]);
  return algebra_.add(algebra_.shift(places_[axis].origin, point[axis] * tile_.lanes),
                      algebra_.variable(expr::kLane, tile_.lanes));
}

expr::Rewriter TileEmitter::at(const Point& point) {
  expr::Rewriter rewriter(algebra_);
  for (int axis = 0; axis < nest_.rank(); ++axis) rewriter.bind(axis, position(axis, point));
  return rewriter;
}

Value TileEmitter::is_whole(int axis) {
  const Place& place = places_[axis];
  if (place.repeated != kNoValue) return builder_.apply(ScalarOp::Equal, place.repeated, 0);
  const int64_t span = place.unroll * (axis == tile_.vector_axis ? tile_.lanes : 1);
  if (nest_.axes[axis].extent % span == 0) return emitter_.emit(algebra_.truth(true));
  return builder_.apply(ScalarOp::Less, place.number, nest_.axes[axis].extent / span);
}

Value TileEmitter::store_mask(const Point& point) {
  Value mask = emitter_.emit(algebra_.truth(true));
  for (int axis = 0; axis < nest_.rank(); ++axis) {
    if ((parallel_ & only(axis)) == 0) continue;
    const Value repeated = places_[axis].repeated;
    const Value counts = repeated != kNoValue
                             ? builder_.apply(ScalarOp::LessEqual, repeated, point[axis])
                             : emitter_.emit(algebra_.within(position(axis, point), nest_.axes[axis].extent));
    mask = builder_.apply(ScalarOp::And, {mask, counts});
  }
  return mask;
}

void TileEmitter::store_at(const std::vector<Point>& points, std::span<const Value> results) {
  std::vector<Expr> exprs;
  std::vector<ExprEmitter::Write> writes;
  for (size_t i = 0; i < points.size(); ++i) {
    expr::Rewriter rewriter = at(points[i]);
    rewriter.on_leaf([&](const expr::Node& leaf, ListView<Index> /*indices*/) -> std::optional<Expr> {
      if (leaf.kind != expr::Node::Kind::Reduced) return std::nullopt;
      return algebra_.reduced(static_cast<int>(i * nest_.reductions.size()) + leaf.source, leaf.dtype);
    });
    for (const expr::Store& store : nest_.stores) {
      exprs.push_back(rewriter(store.value));
      exprs.push_back(store.condition ? rewriter(*store.condition) : algebra_.truth(true));
      writes.push_back({store.target, rewriter(store.indices[0])});
    }
  }
  std::vector<Value> values;
  const auto evaluate = [&] { values = emitter_.emit(exprs, results); };
  const bool interleaves =
      points.size() > 1 && std::ssize(points) <= kLargestBundle && is_heavy(algebra_, nest_);
  interleaves ? builder_.interleave(evaluate) : evaluate();
  Value whole = emitter_.emit(algebra_.truth(std::ranges::none_of(
      nest_.stores, [](const expr::Store& store) { return store.condition.has_value(); })));
  for (size_t i = 0; i < writes.size(); ++i) writes[i].value = values[2 * i];
  for (int axis = 0; axis < nest_.rank(); ++axis) {
    if ((parallel_ & only(axis)) != 0) whole = builder_.apply(ScalarOp::And, {whole, is_whole(axis)});
  }
  builder_.when(
      whole, [&] { emitter_.store(writes); },
      [&] {
        std::vector<ExprEmitter::Write> masked;
        for (size_t i = 0; i < writes.size(); ++i) {
          const Value mask = builder_.apply(
              ScalarOp::And, {store_mask(points[i / nest_.stores.size()]), values[(2 * i) + 1]});
          const std::optional<Scalar> known = builder_.constant_of(mask);
          if (!known || known->bits() != 0)
            masked.push_back({writes[i].memory, writes[i].address, writes[i].value, known ? kNoValue : mask});
        }
        emitter_.store(masked);
      });
}

void TileEmitter::store_unrolled(std::span<const Value> results) { store_at(points(parallel_), results); }

void TileEmitter::store_rolled(const std::function<Value(size_t, Value)>& result) {
  const std::vector<Place> places = places_;
  // A few points at a time along one axis, to have independent work.
  int bundled_axis = -1;
  int64_t bundle = 1;
  for (int axis = 0; axis < nest_.rank(); ++axis) {
    if ((parallel_ & only(axis)) == 0 || places[axis].repeated != kNoValue || !is_heavy(algebra_, nest_))
      continue;
    for (int64_t size = bundle + 1; size <= (bundle > 2 ? kMostInterleaved : kLargestBundle); ++size) {
      if (places[axis].unroll % size == 0) std::tie(bundled_axis, bundle) = std::pair(axis, size);
    }
  }
  const std::function<void(int, Value, int64_t)> visit = [&](int axis, Value point, int64_t bundle_stride) {
    if (axis == nest_.rank()) {
      std::vector<Value> results;
      for (int64_t member = 0; member < bundle; ++member) {
        for (size_t i = 0; i < nest_.reductions.size(); ++i)
          results.push_back(result(i, builder_.apply(ScalarOp::Add, point, member * bundle_stride)));
      }
      return store_at(points(parallel_), results);
    }
    const Place& place = places[axis];
    if ((parallel_ & only(axis)) == 0 || place.unroll == 1) return visit(axis + 1, point, bundle_stride);
    const int64_t size = axis == bundled_axis ? bundle : 1;
    const int64_t steps = place.unroll / size;
    const int64_t count =
        ceil_div(nest_.axes[axis].extent, size * (axis == tile_.vector_axis ? tile_.lanes : 1));
    const Value first = builder_.apply(ScalarOp::Mul, place.number, steps);
    const Value length =
        count % steps == 0
            ? builder_.index(steps)
            : builder_.apply(ScalarOp::Min, builder_.apply(ScalarOp::Sub, {builder_.index(count), first}),
                             steps);
    Value base = builder_.apply(ScalarOp::Mul, point, place.unroll);
    if (place.repeated != kNoValue) base = builder_.add(base, place.repeated);
    builder_.repeat(builder_.index(0), length, [&](Value step) {
      move_to(axis, builder_.add(first, step), size);
      visit(axis + 1, builder_.add(base, builder_.apply(ScalarOp::Mul, step, size)),
            axis == bundled_axis ? 1 : bundle_stride * place.unroll);
    });
  };
  visit(0, builder_.index(0), 1);
  places_ = places;
}

}  // namespace toposc::kernels
