// Random graphs, compiled and compared with the reference interpreter.
#include "compiler/random_graph.h"

#include <doctest/doctest.h>

#include "base/cpu_target.h"

namespace toposc::testing {
namespace {

TEST_CASE("random graphs match the reference on any target, thread count and budget") {
  std::vector<std::string> targets;
  for (const CpuTarget& target : cpu_targets()) {
    if (runs_here(target) && device_under_test() == Device::Cpu) targets.emplace_back(target.name);
  }
  if (device_under_test() == Device::Vulkan) targets = {"vulkan1.3", "vulkan1.3,cores=1"};
  targets.emplace_back();
  for (auto [seed, last] = seed_range(device_under_test() == Device::Cpu ? 250 : 60); seed <= last; ++seed) {
    CAPTURE(seed);
    RandomGraph random(seed);
    CompileOptions options = {.device = device_under_test(),
                              .target = targets[seed % targets.size()],
                              .threads = std::array{1, 2, 3, 8}[seed / 4 % 4]};
    if (const char* folder = std::getenv("TOPOSC_TEST_DUMP")) options.dump_folder = folder;
    if (random.below(2) == 0) {
      const Plan plan = random.plan(options);
      options.budget_bytes = plan.total_bytes() - (plan.bytes_in(Space::Arena) * (1 + random.below(8)) / 10);
    }
    random.check_against_reference(options);
  }
}

}  // namespace
}  // namespace toposc::testing
