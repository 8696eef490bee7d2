#include "kernels/gpu_cost.h"

#include <bit>

#include "base/shape.h"
#include "kernels/gpu_schedule.h"

namespace toposc::kernels {

using expr::Algebra;
using expr::Expr;
using expr::VariableSet;

int64_t instructions_in(const Algebra& algebra, std::span<const Expr> walked) {
  constexpr int kInstructionsPerLoad = 6;  // Its address, and its share of the cache's time.
  int64_t total = 1;
  for (const Expr expr : walked) {
    total += algebra[expr].kind == expr::Node::Kind::Load ? kInstructionsPerLoad : cost_of(algebra[expr]);
  }
  return total;
}

// With too few threads to fill a core, a launch takes as long as one of them does.
double seconds_for(const GpuTarget& target, int64_t workgroups, int workgroup_size, const ThreadCost& cost) {
  constexpr double kWaitSeconds = 2e-7;
  constexpr int64_t kResidentThreads = 2048;
  const int64_t threads = ceil_div(workgroups, target.cores) * workgroup_size;
  const double computing = static_cast<double>(std::max<int64_t>(threads, cost.saturating)) *
                           static_cast<double>(cost.instructions) / GpuTarget::kCoreInstructionsPerSecond;
  const double waiting = static_cast<double>(ceil_div(threads, kResidentThreads) * cost.waits) * kWaitSeconds;
  // The largest workgroups leave each thread few registers.
  return std::max(computing, waiting) * (workgroup_size > 256 ? 1.15 : 1);
}

bool runs_along(const Algebra& algebra, std::span<const Expr> walked, VariableSet reduced) {
  int votes = 0;
  for (const Expr expr : walked) {
    const expr::Node& node = algebra[expr];
    if (node.kind != expr::Node::Kind::Load || (node.variables & reduced) == 0) continue;
    const auto& terms = algebra[node.indices[0]].terms;
    const auto shortest =
        std::ranges::min_element(terms, {}, [](const expr::Term& term) { return std::abs(term.scale); });
    votes += (algebra[shortest->atom].variables & reduced) != 0 ? 1 : -1;
  }
  return votes > 0;
}

bool has_runs_along(const Algebra& algebra, const expr::Nest& nest, std::span<const Expr> walked,
                    VariableSet axes) {
  if (axes == 0) return false;
  const int axis = static_cast<int>(std::bit_width(axes)) - 1;
  const int64_t extent = axis == expr::kDepthVariable ? nest.softmax_depth : nest.axes[axis].extent;
  return extent % kRun == 0 && std::ranges::none_of(walked, [&](Expr expr) {
           const expr::Node& node = algebra[expr];
           return node.kind == expr::Node::Kind::Load &&
                  std::abs(algebra.stride(node.indices[0], axis).value_or(0)) > 1;
         });
}

}  // namespace toposc::kernels
