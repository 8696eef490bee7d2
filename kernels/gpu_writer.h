// What the GPU generators share: a nest whose axes are merged into a few flat ones, written point by point.
#pragma once

#include <map>

#include "kernels/expr_emitter.h"
#include "kernels/gpu_schedule.h"
#include "kernels/math_number.h"

namespace toposc::kernels {

class GpuWriter {
 public:
  // A point's stores, evaluated but not yet made.
  struct Pending {
    std::vector<loop::Value> addresses;
    std::vector<int64_t> offsets;  // From those, so that a run shares its address.
    std::vector<loop::Value> values;
    std::vector<loop::Value> conditions;
  };

  // One of `length` neighbouring points. Where the length divides the axis, their addresses differ by
  // constants.
  struct RunPlace {
    int length = 1;
    int offset = 0;
    auto operator<=>(const RunPlace&) const = default;
  };

  // Flat axis i runs through the axes in `groups[i]`, row-major. A softmax's depth is one more.
  GpuWriter(loop::Builder& builder, const expr::Algebra& source, expr::Nest nest,
            std::vector<expr::VariableSet> groups);

  loop::Builder& builder() const { return builder_; }
  ExprEmitter& emitter() { return emitter_; }
  const expr::Nest& nest() const { return nest_; }
  expr::Algebra& algebra() { return algebra_; }
  int64_t extent(int axis) const { return extents_[axis]; }
  expr::Expr flattened(expr::Expr original) { return rewriter_(original); }
  DType dtype_of(expr::Expr expr) const { return algebra_[expr].dtype; }

  math::Number number(loop::Value value) const { return {builder_, value}; }
  math::Number index(int64_t value) const { return number(builder_.index(value)); }
  math::Number truth() const { return number(builder_.constant(Scalar::integer(DType::Bool, 1))); }
  // The quotient and the remainder of an index that is not negative.
  std::pair<math::Number, math::Number> divide(math::Number dividend, int64_t divisor) const;

  // Moves a flat axis to `position`, one of those that blocks of `block` cover it with. Past its end the
  // axis stays at its last point, so that loads are harmless, and the result is false.
  math::Number move(int axis, math::Number position, int64_t block = 1) {
    return move(axis, position, {}, block);
  }
  // The same, to a place in the run of that number.
  math::Number move(int axis, math::Number run, RunPlace place, int64_t block);

  // These evaluate flattened expressions where the axes now are.
  std::vector<loop::Value> emit(std::vector<expr::Expr> exprs, std::span<const loop::Value> reduced = {});
  math::Number emit(expr::Expr expr, std::span<const loop::Value> reduced = {}) {
    return number(emit(std::vector{expr}, reduced)[0]);
  }
  math::Number emit(expr::Index index) { return number(emitter_.emit(in_runs()(index))); }
  Pending evaluate_stores(std::span<const loop::Value> reduced, math::Number is_real);
  void commit(std::span<const Pending> points);

 private:
  expr::Index clamped_by_runs(expr::Index address, int64_t count);
  expr::Rewriter& in_runs();

  loop::Builder& builder_;
  expr::Algebra algebra_;
  expr::Rewriter rewriter_;
  ExprEmitter emitter_;
  expr::Nest nest_;
  std::vector<int64_t> extents_;
  std::vector<RunPlace> places_;  // By flat axis.
  std::map<std::vector<RunPlace>, expr::Rewriter> run_rewriters_;
};

// One workgroup's share of a nest.
struct GpuWork {
  loop::Builder& builder;
  const expr::Algebra& algebra;
  const expr::Nest& nest;
  int workgroup_size;
  math::Number workgroup;
  math::Number wave;
  std::optional<std::pair<int, loop::Value>>
      step;  // A loop's counter and its value, if the kernel runs the loop.
};

void write_teams(const GpuWork& work, const GpuTeams& teams);
// `shared` is a memory of at least `tiles.shared_count()` elements.
void write_tiles(const GpuWork& work, const GpuTiles& tiles, int shared);
void write_softmax(const GpuWork& work, const GpuSoftmax& softmax, int shared);

}  // namespace toposc::kernels
