#include <doctest/doctest.h>

#include "compiler/harness.h"
#include "gpu/hazards.h"

namespace toposc::testing {
namespace {

// Schedules for a large card, within the limits of every device.
const CompileOptions kManyCores = {.device = Device::Vulkan, .target = "vulkan1.3,cores=100"};

int64_t barriers_in(const Plan& plan) { return gpu::count_commands(plan).barriers; }

TEST_CASE("a norm and a softmax over the same rows are one launch, whatever the number of rows") {
  for (const int64_t rows : {1, 203}) {
    TestGraph test;
    const lang::Value x =
        test.call("layer_norm", {test.input({rows, 52}), test.parameter({52}), test.parameter({52})});
    test.output(test.call("softmax", {x}));
    CHECK(test.plan(kManyCores).launches.size() == 1);
    test.check_against_reference(kManyCores);
  }
}

TEST_CASE("launches that need each other's rows stay apart") {
  TestGraph test;
  const lang::Value x = test.call("softmax", {test.input({1024, 64})});
  test.output(test.call("softmax", {test.call("flip", {x}, {{"axis", 0}}) + x}));
  CHECK(barriers_in(test.plan(kManyCores)) == 1);
  test.check_against_reference(kManyCores);
}

TEST_CASE("tiny launches that need nothing of each other are one") {
  TestGraph test;
  for (int64_t size = 3; size < 300; size *= 3)
    test.output(test.call("sum", {test.input({size, 7})}, {{"axis", 0}}));
  CHECK(test.plan(kManyCores).launches.size() == 1);
  test.check_against_reference(kManyCores);
}

TEST_CASE("a small recurrence is one launch, in waves if it is long") {
  for (const auto& [length, batch] : {std::pair(9, 6), std::pair(3000, 1)}) {
    TestGraph test;
    const int64_t width = 8;
    test.output(test.call("lstm", {test.input({length, batch, 3}), test.parameter({4 * width, 3}),
                                   test.parameter({4 * width, width})}));
    const Plan plan = test.plan(kManyCores);
    CHECK(plan.loops.empty());
    CHECK(plan.launches.size() <= 3);
    test.check_against_reference(kManyCores);
  }
}

TEST_CASE("reuse of the arena adds no barrier to a training step, and a budget gives that up") {
  TestGraph test(true);
  lang::Value x = test.input({96, 128});
  constexpr int kLayers = 3;
  for (int layer = 0; layer < kLayers; ++layer)
    x = test.call("tanh", {test.call("linear", {x, test.parameter({128, 128}), test.parameter({128})})});
  test.train(test.call("cross_entropy", {x, test.indices({96}, 128)}));
  Plan plan = test.plan(kManyCores);
  const int64_t barriers = barriers_in(plan);
  CHECK(barriers <= (2 * kLayers) + 2);
  CompileOptions frugal = kManyCores;
  frugal.budget_bytes = plan.total_bytes() - 1;
  CHECK(test.plan(frugal).total_bytes() <= frugal.budget_bytes);
  for (size_t i = 0; i < plan.buffers.size(); ++i) plan.buffers[i].offset = static_cast<int64_t>(i) << 20;
  CHECK(barriers_in(plan) == barriers);
  test.check_against_reference(kManyCores);
}

TEST_CASE("a convolution pads its input as it loads it") {
  TestGraph test;
  lang::Value x = test.input({2, 3, 9, 9});
  for (const int64_t channels : {3, 16})
    x = test.call("relu", {test.call("conv2d", {x, test.parameter({16, channels, 3, 3})}, {{"padding", 1}})});
  test.output(x);
  CHECK(test.plan(kManyCores).bytes_in(Space::Arena) == round_up(x.type().bytes(), 64));
  test.check_against_reference(kManyCores);
}

}  // namespace
}  // namespace toposc::testing
