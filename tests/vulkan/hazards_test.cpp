#include "gpu/hazards.h"

#include <doctest/doctest.h>

#include <algorithm>

#include "compiler/harness.h"

namespace toposc::testing {
namespace {

bool conflict(const Plan& plan, int first, int second) {
  for (const Launch::Argument& a : plan.launches[first].arguments) {
    for (const Launch::Argument& b : plan.launches[second].arguments) {
      const Buffer& x = plan.buffers[a.buffer];
      const Buffer& y = plan.buffers[b.buffer];
      const bool overlap = std::max(x.offset, y.offset) < std::min(x.offset + x.bytes, y.offset + y.bytes);
      if (x.space == y.space && overlap && (a.written || b.written)) return true;
    }
  }
  return false;
}

// Compares each turn with every one since the last barrier, and gives the number of barriers.
int check_barriers(const Plan& plan) {
  std::vector<int> unordered;
  int barriers = 0;
  gpu::for_each_turn(plan, [&](const gpu::Turn& turn) {
    const bool has_hazard =
        std::ranges::any_of(unordered, [&](int earlier) { return conflict(plan, earlier, turn.launch); });
    CHECK(turn.needs_barrier == has_hazard);
    if (turn.needs_barrier) unordered.clear();
    unordered.push_back(turn.launch);
    barriers += int{turn.needs_barrier};
  });
  return barriers;
}

TEST_CASE("every hazard between byte ranges has a barrier, and every barrier a hazard") {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int round = 0; round < 300; ++round) {
    Plan plan;
    for (int i = 0; i < 20; ++i) {
      plan.buffers.push_back(
          {.space = below(2) == 0 ? Space::Arena : Space::State, .offset = below(60), .bytes = below(8)});
    }
    plan.launches.resize(12);
    for (Launch& launch : plan.launches) {
      for (int i = below(3); i >= 0; --i) launch.arguments.push_back({below(20), true, below(4) == 0});
    }
    plan.loops = {{2, 8, 3}, {2, 3, 2}, {6, 8, 2}};
    check_barriers(plan);
  }
}

TEST_CASE("a training step that reuses its arena has its barriers, and launches that overlap") {
  TestGraph test(true);
  lang::Value x = test.input({64, 32});
  for (int layer = 0; layer < 4; ++layer) {
    x = test.call("tanh", {test.call("linear", {x, test.parameter({32, 32}), test.parameter({32})})});
  }
  test.train(test.call("cross_entropy", {x, test.indices({64}, 32)}));
  const Plan plan = test.plan({.device = Device::Vulkan});
  REQUIRE(plan.bytes_in(Space::Arena) < plan.unplanned_bytes);
  CHECK(check_barriers(plan) < std::ssize(plan.launches) - 1);
}

TEST_CASE("loops unroll in order, with their counters") {
  Plan plan;
  plan.launches.resize(4);
  plan.loops = {{0, 1, 2}, {0, 0, 2}, {3, 3, 2}};
  std::vector<std::string> turns;
  gpu::for_each_turn(
      plan, [&](const gpu::Turn& turn) { turns.push_back(cat(turn.launch, ":", join(turn.counters, ""))); });
  CHECK(join(turns, " ") == "0:00 0:01 1:0 0:10 0:11 1:1 2: 3:0 3:1");
}

}  // namespace
}  // namespace toposc::testing
