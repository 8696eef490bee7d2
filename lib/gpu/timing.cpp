// All the trials are one plan, so that the device opens once and its driver compiles them side by side.
#include "gpu/timing.h"

#include <algorithm>
#include <numeric>

namespace toposc::gpu {
namespace {

// Contests share their memory. What is only read lies apart from what is written, and so stays zero.
std::vector<Launch::Argument> add_arguments(const Contest& contest, Plan& plan) {
  constexpr int64_t kCacheLine = 256;
  std::vector<Launch::Argument> arguments;
  std::vector<int64_t> ends(kSpaceCount);
  for (const auto [bytes, is_written] : contest.arguments) {
    const Space space = is_written ? Space::State : Space::Input;
    const auto number = static_cast<size_t>(space);
    arguments.push_back({static_cast<int>(plan.buffers.size()), true, is_written});
    plan.buffers.push_back({.space = space, .offset = ends[number], .bytes = bytes});
    ends[number] += round_up(bytes, kCacheLine);
    plan.space_bytes[number] = std::max(plan.space_bytes[number], ends[number]);
  }
  return arguments;
}

// Each launch's median, over as many steps as are soon done.
std::vector<double> median_seconds(Session& session) {
  constexpr size_t kFewestSteps = 3;
  constexpr size_t kMostSteps = 25;
  constexpr double kEnoughSeconds = 2;
  std::vector<std::vector<double>> steps;
  for (double spent = 0;
       steps.size() < kFewestSteps || (steps.size() < kMostSteps && spent < kEnoughSeconds);) {
    steps.push_back(session.profile_step());
    spent = std::accumulate(steps.back().begin(), steps.back().end(), spent);
  }
  std::vector<double> medians;
  for (size_t launch = 0; launch < steps[0].size(); ++launch) {
    std::vector<double> samples;
    for (const std::vector<double>& step : steps) samples.push_back(step[launch]);
    std::ranges::sort(samples);
    medians.push_back(samples[samples.size() / 2]);
  }
  return medians;
}

}  // namespace

std::vector<std::vector<double>> time_trials(const std::vector<Contest>& contests, int device) {
  if (contests.empty()) return {};
  Plan plan;
  std::vector<KernelCode> code;
  for (const Contest& contest : contests) {
    const std::vector<Launch::Argument> arguments = add_arguments(contest, plan);
    for (const Trial& trial : contest.trials) {
      const Launch launch = {.kernel = static_cast<int>(code.size()),
                             .arguments = arguments,
                             .tasks = trial.tasks,
                             .estimated_seconds = trial.estimated_seconds};
      // The first runs twice, so that every trial finds the cache as warm.
      plan.launches.insert(plan.launches.end(), &trial == contest.trials.data() ? 2 : 1, launch);
      code.push_back(trial.code);
    }
  }
  const std::vector<double> medians = median_seconds(*open_session(plan, code, {}, {device, false}));
  std::vector<std::vector<double>> seconds;
  auto next = medians.begin();
  for (const Contest& contest : contests) {
    seconds.emplace_back(next + 1, next + 1 + std::ssize(contest.trials));
    next += 1 + std::ssize(contest.trials);
  }
  return seconds;
}

}  // namespace toposc::gpu
