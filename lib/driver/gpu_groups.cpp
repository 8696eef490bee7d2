#include "driver/gpu_groups.h"

#include <cmath>

#include "base/lists.h"

namespace toposc {

LaunchGrouper::LaunchGrouper(const Plan& plan, const std::vector<expr::Kernel>& kernels,
                             const kernels::GpuTarget& target)
    : plan_(plan), kernels_(kernels), target_(target) {
  for (const expr::Kernel& kernel : kernels) {
    works_.emplace_back();
    if (kernels::suits_series(kernel)) works_.back().emplace(kernel.algebra, kernel.variants[0].nest);
  }
}

std::optional<LaunchGroup> LaunchGrouper::join(std::vector<int> launches, expr::Kernel::Series series,
                                               int64_t repeats) {
  if (launches.size() > kMostNests) return std::nullopt;
  std::vector<kernels::TeamWork> works;
  double bytes = 0;  // What one nest leaves, the next finds in the cache.
  for (const int position : launches) {
    const Launch& launch = plan_.launches[position];
    if (!works_[launch.kernel]) return std::nullopt;
    works.push_back(*works_[launch.kernel]);
    bytes = std::max(bytes, static_cast<double>(launch.bytes_moved) / static_cast<double>(repeats));
  }
  const bool is_alone = launches.size() == 1 && series.steps == 1;
  const std::optional<int64_t> rows = is_alone ? 1 : most_rows(launches, series.steps > 1);
  if (!rows) return std::nullopt;
  series.length = static_cast<int>(launches.size());
  series.rows = *rows;
  const double seconds = std::max(series_seconds(works, series, target_), bytes / target_.bytes_per_second());
  return LaunchGroup{std::move(launches), series, kernels::GpuTarget::kLaunchSeconds + seconds};
}

std::optional<int64_t> LaunchGrouper::most_rows(const std::vector<int>& launches, bool is_loop) {
  int64_t common = 0;
  std::vector<int64_t> counts;
  for (const int position : launches) {
    append(counts, kernels::row_counts_of(kernels_[plan_.launches[position].kernel]));
    common = std::gcd(common, counts.back());
  }
  for (int64_t& count : counts) count = std::gcd(count, common);
  sort_unique(counts);
  const auto found = std::find_if(counts.rbegin(), counts.rend(),
                                  [&](int64_t rows) { return keeps_rows_apart(launches, rows, is_loop); });
  return found != counts.rend() ? std::optional(*found) : std::nullopt;
}

bool LaunchGrouper::keeps_rows_apart(const std::vector<int>& launches, int64_t rows, bool is_loop) {
  struct Use {
    int64_t stride = 0;
    int launch = 0;
    bool is_written = false;
    bool is_shared = false;
  };
  std::map<int, Use> uses;  // By buffer.
  for (const int position : launches) {
    const Launch& launch = plan_.launches[position];
    const auto [strides, is_new] = strides_.try_emplace({launch.kernel, rows});
    if (is_new) strides->second = kernels::row_strides_of(kernels_[launch.kernel], rows);
    for (size_t i = 0; i < launch.arguments.size(); ++i) {
      Use& use =
          uses.try_emplace(launch.arguments[i].buffer, Use{strides->second[i], position}).first->second;
      if (use.stride != strides->second[i]) use.stride = 0;
      use.is_written |= launch.arguments[i].written;
      use.is_shared |= is_loop || use.launch != position;
    }
  }
  return std::ranges::none_of(uses, [](const auto& entry) {
    return entry.second.is_written && entry.second.is_shared && entry.second.stride == 0;
  });
}

}  // namespace toposc
