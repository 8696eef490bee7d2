#include "kernels/gpu_schedule.h"

#include "base/error.h"
#include "base/lists.h"
#include "base/shape.h"
#include "kernels/gpu_cost.h"

namespace toposc::kernels {
namespace {

constexpr size_t kMostChoices = 16;

// Quickest first, and where they tie in their own order.
template <typename Timed>
std::vector<Timed> quickest_of(std::vector<Timed> all) {
  std::vector<int> order = first_integers(all.size());
  std::ranges::sort(order, {}, [&](int i) { return std::pair(all[i].seconds, i); });
  std::vector<Timed> best;
  for (size_t i = 0; i < std::min(all.size(), kMostChoices); ++i) best.push_back(std::move(all[order[i]]));
  return best;
}

// Of one series or variant of the kernel, best first.
GpuSchedules ranked_schedules(const expr::Kernel& kernel, size_t part, const GpuTarget& target,
                              int workgroup_size) {
  GpuSchedules schedules;
  const expr::Algebra& algebra = kernel.algebra;
  if (!kernel.series.empty()) {
    int first = 0;
    for (size_t i = 0; i < part; ++i) first += kernel.series[i].length;
    std::vector<TeamWork> nests;
    for (const auto& variant : std::span(kernel.variants).subspan(first, kernel.series[part].length))
      nests.emplace_back(algebra, variant.nest);
    add_series_schedules(nests, kernel.series[part], target, workgroup_size, schedules);
    return quickest_of(std::move(schedules));
  }
  const expr::Nest& nest = kernel.variants[part].nest;
  const auto add_products = nest.softmax_depth != 0 ? add_softmax_schedules : add_tile_schedules;
  add_products(algebra, nest, target, workgroup_size, schedules);
  if (schedules.empty() && !target.matrices.empty()) {  // They may be too large for the shared memory.
    add_products(algebra, nest, {target.cores, target.threads, target.shared_bytes}, workgroup_size,
                 schedules);
  }
  if (nest.softmax_depth == 0) add_team_schedules(algebra, nest, target, workgroup_size, schedules);
  return quickest_of(std::move(schedules));
}

// Series stand side by side, and of variants only one runs.
GpuLaunch launch_of(const expr::Kernel& kernel, GpuSchedules schedules) {
  GpuLaunch launch = {std::move(schedules), kernel.series.empty() ? 1 : 0};
  for (const GpuSchedule& schedule : launch.schedules) {
    launch.workgroups = kernel.series.empty() ? std::max(launch.workgroups, schedule.workgroups)
                                              : launch.workgroups + schedule.workgroups;
    launch.waves = std::max(launch.waves, schedule.waves);
    launch.seconds = std::max(launch.seconds, schedule.seconds);
  }
  return launch;
}

}  // namespace

std::vector<int> workgroup_sizes(const GpuTarget& target) {
  std::vector sizes = {256, 128, 512, 1024};
  std::erase_if(sizes, [&](int size) { return size > target.threads; });
  return sizes;
}

// The choices differ in the size of their workgroups, and in the schedule of the slowest part.
std::vector<GpuLaunch> rank_gpu_launches(const expr::Kernel& kernel, const GpuTarget& target) {
  constexpr double kWorstRatio = 3;
  std::vector<GpuLaunch> launches;
  const size_t parts = kernel.series.empty() ? kernel.variants.size() : kernel.series.size();
  for (const int workgroup_size : workgroup_sizes(target)) {
    std::vector<GpuSchedules> ranked;
    for (size_t part = 0; part < parts; ++part)
      ranked.push_back(ranked_schedules(kernel, part, target, workgroup_size));
    if (std::ranges::any_of(ranked, &GpuSchedules::empty)) continue;
    GpuSchedules chosen;
    for (const GpuSchedules& schedules : ranked) chosen.push_back(schedules.front());
    const auto slowest = std::ranges::max_element(chosen, {}, &GpuSchedule::seconds) - chosen.begin();
    for (const GpuSchedule& schedule : ranked[slowest]) {
      chosen[slowest] = schedule;
      launches.push_back(launch_of(kernel, chosen));
    }
  }
  ensure(!launches.empty(), "every kernel has a schedule");
  launches = quickest_of(std::move(launches));
  const double limit = kWorstRatio * launches.front().seconds;
  std::erase_if(launches, [&](const GpuLaunch& launch) { return launch.seconds > limit; });
  return launches;
}

int64_t gpu_reduction_pieces(const GpuTarget& target, int64_t outputs, int64_t length, bool is_contraction) {
  constexpr int64_t kLongestReduction = 65536;
  // A thread of a tile takes about 16 outputs, and a team of up to a workgroup takes one.
  const int64_t threads = is_contraction ? outputs / 16 : outputs * GpuTarget().threads;
  const int64_t shortest = is_contraction ? 128 : 4096;
  const int64_t wanted = is_contraction ? target.busy_threads() / 2 : target.busy_threads();
  const int64_t to_fill = std::min(wanted / std::max<int64_t>(threads, 1), length / shortest);
  const int64_t least = ceil_div(length, is_contraction ? kLongestContraction : kLongestReduction);
  return std::max({to_fill >= 4 ? to_fill : 1, least});  // Fewer do not pay for the second launch.
}

}  // namespace toposc::kernels
