// Decides which of a plan's launches a GPU should run as one.
#pragma once

#include <map>

#include "kernels/gpu_series.h"
#include "runtime/plan.h"

namespace toposc {

// Launches that make one Kernel::Series, or a launch that stands alone.
struct LaunchGroup {
  std::vector<int> launches;
  expr::Kernel::Series series;
  double seconds = 0;  // For each time that it runs.
};

class LaunchGrouper {
 public:
  static constexpr size_t kMostNests = 12;  // In one kernel.

  LaunchGrouper(const Plan& plan, const std::vector<expr::Kernel>& kernels, const kernels::GpuTarget& target);

  // The launches as one series, in that order, if they can be. `series` says whether it is a loop, and
  // `repeats` how often each launch runs in a step.
  std::optional<LaunchGroup> join(std::vector<int> launches, expr::Kernel::Series series, int64_t repeats);

 private:
  std::optional<int64_t> most_rows(const std::vector<int>& launches, bool is_loop);
  bool keeps_rows_apart(const std::vector<int>& launches, int64_t rows, bool is_loop);

  const Plan& plan_;
  const std::vector<expr::Kernel>& kernels_;
  const kernels::GpuTarget& target_;
  std::vector<std::optional<kernels::TeamWork>> works_;              // By kernel, if it suits a series.
  std::map<std::pair<int, int64_t>, std::vector<int64_t>> strides_;  // By kernel and number of rows.
};

// Puts the launches in rounds, within which none needs another, and joins those that are better as one.
// Buffers then stay live for whole rounds, so that no reuse of the arena needs a barrier of its own. The
// plan's buffers must not have been placed yet.
void arrange_in_rounds(Plan& plan, std::vector<expr::Kernel>& kernels, const kernels::GpuTarget& target);

}  // namespace toposc
