// What the GPU generators share: a nest whose axes are merged into a few flat ones, written point by point.
#pragma once

#include "kernels/expr_emitter.h"
#include "kernels/gpu_schedule.h"
#include "kernels/math_number.h"

namespace toposc::kernels {

class GpuWriter {
 public:
  // A point's stores, evaluated but not yet made.
  struct Pending {
    std::vector<loop::Value> addresses;
    std::vector<loop::Value> values;
    std::vector<loop::Value> conditions;
  };

  // Flat axis i runs through the axes in `groups[i]`, row-major. A softmax's depth is one more.
  GpuWriter(loop::Builder& builder, const expr::Algebra& source, expr::Nest nest,
            std::vector<expr::VariableSet> groups);

  loop::Builder& builder() const { return builder_; }
  ExprEmitter& emitter() { return emitter_; }
  const expr::Nest& nest() const { return nest_; }
  const expr::Algebra& algebra() const { return algebra_; }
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
  math::Number move(int axis, math::Number position, int64_t block = 1);

  Pending evaluate_stores(std::span<const loop::Value> reduced, math::Number is_real);
  void commit(const Pending& pending);

 private:
  loop::Builder& builder_;
  expr::Algebra algebra_;
  expr::Rewriter rewriter_;
  ExprEmitter emitter_;
  expr::Nest nest_;
  std::vector<int64_t> extents_;
};

// One workgroup's share of a nest.
struct GpuWork {
  loop::Builder& builder;
  const expr::Algebra& algebra;
  const expr::Nest& nest;
  int workgroup_size;
  math::Number workgroup;
  math::Number wave;
};

void write_teams(const GpuWork& work, const GpuTeams& teams);
// `shared` is a memory of at least `tiles.shared_count()` elements.
void write_tiles(const GpuWork& work, const GpuTiles& tiles, int shared);
void write_softmax(const GpuWork& work, const GpuSoftmax& softmax, int shared);

}  // namespace toposc::kernels
