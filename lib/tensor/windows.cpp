#include "tensor/windows.h"

#include <algorithm>

namespace toposc::tensor {

Expr lower_view(Algebra& algebra, StageWriter& writer, const primitive::View& view, Expr base,
                const Shape& base_shape, const Shape& shape) {
  const Expr fill = algebra.literal(view.fill.cast(algebra[base].dtype));
  if (element_count(base_shape) == 0) return fill;
  std::vector<Index> indices;
  for (const int64_t offset : view.window.offsets) indices.push_back(algebra.constant(offset));
  for (int axis = 0; axis < shape.size(); ++axis) {
    const auto [base_axis, stride] = view.window.axes[axis];
    if (base_axis >= 0)
      indices[base_axis] = algebra.add(indices[base_axis], algebra.variable(axis, shape[axis]), stride);
  }

  // Padding is a tensor of its own, under the window: if it must be stored, it is not stored once per tap.
  Shape padded_shape = base_shape;
  Rewriter unpad(algebra);
  Expr inside = algebra.truth(true);
  for (int axis = 0; axis < base_shape.size(); ++axis) {
    const expr::Sum& range = algebra[indices[axis]];
    if (range.min >= 0 && range.max < base_shape[axis]) continue;
    padded_shape[axis] = range.max - range.min + 1;
    const Index position = algebra.shift(algebra.variable(axis, padded_shape[axis]), range.min);
    unpad.bind(axis, position);
    inside = algebra.apply(ScalarOp::And, inside, algebra.within(position, base_shape[axis]));
    indices[axis] = algebra.shift(indices[axis], -range.min);
  }
  const Expr padded = writer.map(padded_shape, algebra.select(inside, unpad(base), fill));
  return Rewriter(algebra).bind(indices)(padded);
}

namespace {

// Solves a window's equations for its own indices. Those that the base's position leaves open are summed.
class FoldSolver {
 public:
  FoldSolver(Algebra& algebra, const Shape& window_shape, size_t base_rank)
      : indices(window_shape.size(), algebra.constant(0)),
        hits(algebra.truth(true)),
        algebra_(algebra),
        window_shape_(window_shape),
        base_rank_(base_rank) {}

  void sum_over(int axis) {
    indices[axis] = algebra_.variable(static_cast<int>(base_rank_ + summed.size()), window_shape_[axis]);
    summed.push_back(window_shape_[axis]);
  }

  // Finds the indices of `axes` for which their strided sum is `rest`.
  void solve(const primitive::Window& window, std::vector<int> axes, Index rest) {
    const auto stride = [&](int axis) { return window.axes[axis].stride; };
    std::ranges::sort(axes, {}, [&](int axis) { return std::abs(stride(axis)); });
    while (!axes.empty()) {
      int64_t below = 0;
      int64_t above = 0;
      for (const int axis : std::span(axes).first(axes.size() - 1)) {
        (stride(axis) < 0 ? below : above) += std::abs(stride(axis)) * (window_shape_[axis] - 1);
      }
      const int widest = axes.back();
      if (below + above >= std::abs(stride(widest))) {
        const auto shortest =
            std::ranges::min_element(axes, {}, [&](int axis) { return window_shape_[axis]; });
        sum_over(*shortest);
        rest = algebra_.add(rest, indices[*shortest], -stride(*shortest));
        axes.erase(shortest);
        continue;
      }
      const Index raised = algebra_.shift(rest, below);
      indices[widest] =
          algebra_.scale(algebra_.div(raised, std::abs(stride(widest))), stride(widest) < 0 ? -1 : 1);
      require(indices[widest], window_shape_[widest]);
      rest = algebra_.shift(algebra_.mod(raised, std::abs(stride(widest))), -below);
      axes.pop_back();
    }
    require(rest, 1);
  }

  std::vector<Index> indices;
  Shape summed;
  Expr hits;

 private:
  void require(Index index, int64_t extent) {
    hits = algebra_.apply(ScalarOp::And, hits, algebra_.within(index, extent));
  }

  Algebra& algebra_;
  const Shape& window_shape_;
  size_t base_rank_;
};

}  // namespace

Expr lower_fold(Algebra& algebra, StageWriter& writer, const primitive::Window& window, Expr operand,
                const Shape& window_shape, const Shape& base_shape) {
  const Expr zero = algebra.literal(Scalar::integer(algebra[operand].dtype, 0));
  if (element_count(window_shape) == 0) return zero;
  FoldSolver solver(algebra, window_shape, base_shape.size());
  std::vector<std::vector<int>> axes_on(base_shape.size());
  for (int axis = 0; axis < window_shape.size(); ++axis) {
    if (window_shape[axis] == 1) continue;
    if (window.axes[axis].base_axis < 0 || window.axes[axis].stride == 0) {
      solver.sum_over(axis);
    } else {
      axes_on[window.axes[axis].base_axis].push_back(axis);
    }
  }
  for (int axis = 0; axis < base_shape.size(); ++axis) {
    solver.solve(window, axes_on[axis],
                 algebra.shift(algebra.variable(axis, base_shape[axis]), -window.offsets[axis]));
  }
  const Expr term = algebra.select(solver.hits, Rewriter(algebra).bind(solver.indices)(operand), zero);
  return writer.reduce(base_shape, solver.summed, {ScalarOp::Add, term});
}

}  // namespace toposc::tensor
