#include "tensor/axes.h"

#include <algorithm>
#include <numeric>

namespace toposc::tensor {

using expr::Atom;

std::optional<std::vector<Digit>> digits_of(const Algebra& algebra, Index index, int64_t size,
                                            int variable_limit) {
  std::vector<Digit> digits;
  for (const expr::Term& term : algebra[index].terms) {
    const Atom& atom = algebra[term.atom];
    if (atom.kind != Atom::Kind::Variable || atom.source >= variable_limit) return std::nullopt;
    digits.push_back({atom.source, term.scale, atom.size});
  }
  std::ranges::sort(digits, std::greater(), &Digit::scale);
  for (const Digit& digit : digits) {
    if (digit.scale * digit.extent != size) return std::nullopt;
    size = digit.scale;
  }
  if (size != 1 || algebra[index].constant != 0) return std::nullopt;
  return digits;
}

bool is_one_to_one(const Algebra& algebra, const Nest& nest, std::span<const Index> indices,
                   const Shape& shape) {
  VariableSet seen = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const VariableSet variables = algebra[indices[axis]].variables;
    if ((seen & variables) != 0 || !digits_of(algebra, indices[axis], shape[axis])) return false;
    seen |= variables;
  }
  const VariableSet parallel = nest.variables_of(Axis::Kind::Parallel);
  return (seen & ~parallel) == 0 && nest.points(seen) == nest.points(parallel);
}

void bind_inverse(Algebra& algebra, Rewriter& rewriter, std::span<const Index> indices, const Shape& shape,
                  std::span<const Index> place) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto digits = digits_of(algebra, indices[axis], shape[axis]).value_or(std::vector<Digit>());
    for (const Digit& digit : digits)
      rewriter.bind(digit.axis, algebra.mod(algebra.div(place[axis], digit.scale), digit.extent));
  }
}

void split_axis(Algebra& algebra, Nest& nest, int axis, int64_t inner_extent) {
  Rewriter rewriter(algebra);
  for (int later = axis + 1; later < nest.rank(); ++later)
    rewriter.bind(later, algebra.variable(later + 1, nest.axes[later].extent));
  nest.axes[axis].extent /= inner_extent;
  rewriter.bind(axis, algebra.add(algebra.variable(axis + 1, inner_extent),
                                  algebra.variable(axis, nest.axes[axis].extent), inner_extent));
  nest.axes.insert(nest.axes.begin() + axis + 1, {inner_extent, nest.axes[axis].kind});
  nest.rewrite(rewriter);
}

void permute_axes(Algebra& algebra, Nest& nest, const std::vector<int>& order) {
  Rewriter rewriter(algebra);
  std::vector<Axis> axes;
  for (const int axis : order) {
    if (axis != axes.size())
      rewriter.bind(axis, algebra.variable(static_cast<int>(axes.size()), nest.axes[axis].extent));
    axes.push_back(nest.axes[axis]);
  }
  nest.axes = std::move(axes);
  nest.rewrite(rewriter);
}

namespace {

using AxisSplit = std::pair<int, int64_t>;

std::optional<AxisSplit> helpful_split(const Algebra& algebra, Index index) {
  if (algebra[index].nesting == 0) return std::nullopt;
  for (const expr::Term& term : algebra[index].terms) {
    const Atom& division = algebra[term.atom];
    if (division.kind != Atom::Kind::Div && division.kind != Atom::Kind::Mod) continue;
    for (const expr::Term& part : algebra[division.dividend()].terms) {
      const Atom& atom = algebra[part.atom];
      if (atom.kind != Atom::Kind::Variable || atom.source >= expr::kFirstCounter) continue;
      const int64_t period = division.size / std::gcd(division.size, part.scale);
      if (period > 1 && period < atom.size && atom.size % period == 0) return AxisSplit(atom.source, period);
    }
    if (const auto deeper = helpful_split(algebra, division.dividend())) return deeper;
  }
  return std::nullopt;
}

std::optional<AxisSplit> helpful_split(const Algebra& algebra, const Nest& nest) {
  std::vector<Index> indices;
  for (const Expr load : nest.loads(algebra))
    indices.insert(indices.end(), algebra[load].indices.begin(), algebra[load].indices.end());
  for (const expr::Store& store : nest.stores)
    indices.insert(indices.end(), store.indices.begin(), store.indices.end());
  for (const Index index : indices) {
    if (const auto split = helpful_split(algebra, index)) return split;
  }
  return std::nullopt;
}

}  // namespace

void refine_axes(Algebra& algebra, Nest& nest) {
  constexpr int kMostAxes = 16;
  std::vector<int> kept;
  for (int axis = 0; axis < nest.rank(); ++axis) {
    if (nest.axes[axis].extent > 1) kept.push_back(axis);
  }
  if (kept.size() < nest.rank()) permute_axes(algebra, nest, kept);
  while (nest.rank() > 0 && nest.rank() < kMostAxes) {
    const auto split = helpful_split(algebra, nest);
    if (!split) break;
    split_axis(algebra, nest, split->first, split->second);
  }
}

bool is_contraction(const Algebra& algebra, const Nest& nest) {
  constexpr int64_t kLeastReuse = 4;
  const auto factors = factors_of(algebra, nest);
  return factors &&
         std::min(nest.points(factors->left_only), nest.points(factors->right_only)) >= kLeastReuse;
}

double operation_count(const Algebra& algebra, const Nest& nest) {
  if (nest.softmax_depth != 0) return static_cast<double>(softmax_multiply_adds(algebra, nest));
  const auto cost_per_point = [&](const std::vector<Expr>& exprs) {
    double cost = 0;
    for (const Expr expr : exprs) cost += cost_of(algebra[expr]);
    return cost;
  };
  const double fused_adds = factors_of(algebra, nest) ? 1 : 0;
  const double per_term = cost_per_point(nest.walk_reductions(algebra)) +
                          static_cast<double>(nest.reductions.size()) - fused_adds;
  const auto results = static_cast<double>(nest.points(~nest.variables_of(Axis::Kind::Reduced)));
  return (per_term * static_cast<double>(nest.points())) +
         ((cost_per_point(nest.walk_stores(algebra)) + 1) * results);
}

}  // namespace toposc::tensor
