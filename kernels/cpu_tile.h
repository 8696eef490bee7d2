#pragma once

#include "kernels/cpu_schedule.h"
#include "kernels/expr_emitter.h"

namespace toposc::kernels {

// Knows where in its nest the code being emitted is, and evaluates expressions at the points of a tile.
class TileEmitter {
 public:
  // A place in a tile: for each axis, which of its unrolled points or vectors.
  using Point = std::vector<int64_t>;

  TileEmitter(loop::Builder& builder, expr::Algebra& algebra, const expr::Nest& nest,
              const RegisterTile& tile);

  // Moves to tile `number` along the axis. A last tile that would overhang a scalar parallel axis is moved
  // back to end with it; the points that it then repeats are computed, but never stored.
  void move_to(int axis, loop::Value number);
  // The same, for a tile `unroll` long that may overhang.
  void move_to(int axis, loop::Value number, int64_t unroll);

  // The tile's points along `axes`, in row-major order.
  std::vector<Point> points(expr::VariableSet axes) const;
  expr::Index position(int axis, const Point& point);
  expr::Rewriter at(const Point& point);

  // Evaluates the nest's stores at every point, given the reductions' results point by point.
  void store_unrolled(std::span<const loop::Value> results);
  // The same in a loop, for less code. `result` loads a reduction's result at the point with that number.
  void store_rolled(const std::function<loop::Value(size_t reduction, loop::Value point)>& result);

  ExprEmitter& emitter() { return emitter_; }
  expr::Algebra& algebra() { return algebra_; }

 private:
  struct Place {
    expr::Index origin{};
    loop::Value number = loop::kNoValue;
    int64_t unroll = 1;
    loop::Value repeated = loop::kNoValue;  // How many points the tile was moved back by.
  };

  loop::Value is_whole(int axis);
  loop::Value store_mask(const Point& point);
  void store_at(const std::vector<Point>& points, std::span<const loop::Value> results);

  loop::Builder& builder_;
  expr::Algebra& algebra_;
  const expr::Nest& nest_;
  const RegisterTile& tile_;
  expr::VariableSet parallel_;
  ExprEmitter emitter_;
  std::vector<Place> places_;
};

}  // namespace toposc::kernels
