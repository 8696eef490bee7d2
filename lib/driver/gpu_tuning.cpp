#include "driver/gpu_tuning.h"

#include <algorithm>
#include <iostream>

#include "gpu/timing.h"
#include "io/cache.h"
#include "runtime/team.h"
#include "vulkan/spirv.h"

namespace toposc {
namespace {

gpu::Contest contest_of(expr::Kernel kernel, const kernels::GpuTarget& target) {
  gpu::Contest contest;
  for (const expr::Argument& argument : kernel.arguments)
    contest.arguments.push_back({argument.count * size_of(argument.dtype), argument.written});
  for (const int count = gpu_choice_count(kernel, target); kernel.choice < count; ++kernel.choice) {
    const kernels::LaunchShape shape = gpu_launch_shape(kernel, target);
    contest.trials.push_back({vulkan::to_spirv(generate_gpu(kernel, target)), shape.tasks, shape.seconds});
  }
  return contest;
}

std::string tuning_key(const gpu::DeviceInfo& device, const gpu::Contest& contest) {
  std::string key = cat("vulkan tuning ", device.name, ' ', device.driver);
  for (const gpu::Trial& trial : contest.trials) {
    key += cat(' ', trial.tasks, ' ');
    key.append(trial.code.bytes.begin(), trial.code.bytes.end());
  }
  return key;
}

// The first keeps its place against a gain that may be noise.
int winner_of(std::vector<double> seconds) {
  seconds[0] *= 0.98;
  return static_cast<int>(std::ranges::min_element(seconds) - seconds.begin());
}

void apply_choices(Plan& plan, const std::vector<expr::Kernel>& kernels, const kernels::GpuTarget& target) {
  std::vector<int64_t> tasks;
  for (const expr::Kernel& kernel : kernels) tasks.push_back(gpu_launch_shape(kernel, target).tasks);
  for (Launch& launch : plan.launches) launch.tasks = tasks[launch.kernel];
}

}  // namespace

void tune_for_gpu(Plan& plan, std::vector<expr::Kernel>& kernels, const kernels::GpuTarget& target,
                  const CompileOptions& options) {
  const int index = options.device_index.value_or(0);
  const gpu::DeviceInfo device = gpu::usable_device(index);
  std::vector<gpu::Contest> contests(kernels.size());
  for_each_in_parallel(kernels.size(), [&](size_t i) { contests[i] = contest_of(kernels[i], target); });
  std::vector<gpu::Contest> open;
  std::vector<size_t> timed;
  int cached = 0;
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (contests[i].trials.size() == 1) continue;
    if (const auto known = options.use_cache ? read_cache(tuning_key(device, contests[i])) : std::nullopt) {
      kernels[i].choice = std::stoi(*known);
      ++cached;
    } else {
      open.push_back(std::move(contests[i]));
      timed.push_back(i);
    }
  }
  const std::vector<std::vector<double>> seconds = gpu::time_trials(open, index);
  for (size_t i = 0; i < timed.size(); ++i) {
    kernels[timed[i]].choice = winner_of(seconds[i]);
    if (options.use_cache) write_cache(tuning_key(device, open[i]), cat(kernels[timed[i]].choice));
  }
  apply_choices(plan, kernels, target);
  std::cerr << "tuned on " << printable(device.name) << ": " << timed.size() << " kernels timed, " << cached
            << " from the cache, " << std::ranges::count_if(kernels, &expr::Kernel::choice) << " changed\n";
}

}  // namespace toposc
