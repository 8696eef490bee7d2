#include "kernels/gpu_series.h"

#include <cmath>

namespace toposc::kernels {
namespace {

constexpr int kRowVariable = expr::kDepthVariable;
constexpr int kColumnVariable = kRowVariable - 1;

}  // namespace

bool suits_series(const expr::Kernel& kernel) {
  const expr::Nest& nest = kernel.variants[0].nest;
  return kernel.variants.size() == 1 && nest.softmax_depth == 0 && nest.rank() <= kColumnVariable &&
         nest.variables_of(expr::Axis::Kind::Serial) == 0 && nest.points() > 0;
}

std::vector<int64_t> row_counts_of(const expr::Kernel& kernel) {
  std::vector<int64_t> counts = {1};
  for (const expr::Axis& axis : kernel.variants[0].nest.axes) {
    if (axis.kind == expr::Axis::Kind::Parallel) counts.push_back(counts.back() * axis.extent);
  }
  return counts;
}

std::vector<int64_t> row_strides_of(const expr::Kernel& kernel, int64_t rows) {
  std::vector<int64_t> strides(kernel.arguments.size(), rows == 1 ? 1 : -1);
  if (rows == 1) return strides;
  expr::Nest nest = kernel.variants[0].nest;
  expr::Algebra algebra;
  expr::Rewriter rewriter(kernel.algebra, algebra);
  const int64_t columns = nest.points(nest.variables_of(expr::Axis::Kind::Parallel)) / rows;
  const expr::Index row = algebra.variable(kRowVariable, rows);
  expr::Index rest = algebra.add(algebra.variable(kColumnVariable, columns), row, columns);
  for (int axis = nest.rank(); axis-- > 0;) {
    if (nest.axes[axis].kind != expr::Axis::Kind::Parallel) continue;
    rewriter.bind(axis, algebra.mod(rest, nest.axes[axis].extent));
    rest = algebra.div(rest, nest.axes[axis].extent);
  }
  nest.rewrite(rewriter);
  const auto note = [&](int argument, expr::Index address) {
    const int64_t stride = algebra.stride(address, kRowVariable).value_or(0);
    const bool is_own = stride > 0 && algebra.mod(algebra.div(address, stride), rows) == row;
    strides[argument] = is_own && (strides[argument] < 0 || strides[argument] == stride) ? stride : 0;
  };
  for (const expr::Expr load : nest.loads(algebra)) note(algebra[load].source, algebra[load].indices[0]);
  for (const expr::Store& store : nest.stores) note(store.target, store.indices[0]);
  std::ranges::replace(strides, -1, 0);
  return strides;
}

double series_seconds(std::span<const TeamWork> nests, const expr::Kernel::Series& series,
                      const GpuTarget& target) {
  GpuSchedules schedules;
  for (const int workgroup_size : workgroup_sizes(target))
    add_series_schedules(nests, series, target, workgroup_size, schedules);
  return schedules.empty() ? HUGE_VAL : std::ranges::min(schedules, {}, &GpuSchedule::seconds).seconds;
}

void append_nest(expr::Kernel& whole, const expr::Kernel& part, std::span<const int> arguments) {
  expr::Nest nest = part.variants[0].nest;
  expr::Rewriter rewriter(part.algebra, whole.algebra);
  nest.rewrite(rewriter.on_leaf(
      [&](const expr::Node& leaf, ListView<expr::Index> indices) -> std::optional<expr::Expr> {
        if (leaf.kind != expr::Node::Kind::Load) return std::nullopt;
        return whole.algebra.load(arguments[leaf.source], leaf.dtype, indices);
      }));
  for (expr::Store& store : nest.stores) store.target = arguments[store.target];
  whole.variants.push_back({whole.algebra.truth(true), std::move(nest)});
}

}  // namespace toposc::kernels
