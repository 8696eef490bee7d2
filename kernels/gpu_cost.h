// What the schedules of a GPU are judged by: the instructions that one thread runs, and its waits for memory.
#pragma once

#include "kernels/gpu.h"

namespace toposc::kernels {

// These bound how long an invocation loops. Lavapipe silently stops at 65,535 iterations, of which a loop's
// exit is one, a desktop driver resets a device that is busy for seconds, and a running sum loses a bit each
// time its length doubles.
inline constexpr int64_t kLongestContraction = 8192;
inline constexpr int64_t kMostIterations = 60000;

int64_t instructions_in(const expr::Algebra& algebra, std::span<const expr::Expr> walked);

struct ThreadCost {
  int64_t instructions = 0;
  int64_t waits = 0;  // For loads that it cannot overlap with each other.
  // How many such threads keep a core busy. The more sums each has under way, the fewer.
  int saturating = 512;
};
double seconds_for(const GpuTarget& target, int64_t workgroups, int workgroup_size, const ThreadCost& cost);

// Whether most loads that vary along the reduced variables take their shortest steps along one of those.
bool runs_along(const expr::Algebra& algebra, std::span<const expr::Expr> walked, expr::VariableSet reduced);

// Whether the last of the axes divides into runs, and no load among `walked` leaves gaps along it.
bool has_runs_along(const expr::Algebra& algebra, const expr::Nest& nest, std::span<const expr::Expr> walked,
                    expr::VariableSet axes);

}  // namespace toposc::kernels
