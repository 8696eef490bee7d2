#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "compiler/harness.h"

namespace toposc::testing {
namespace {

struct Sizes {
  Shape query_batch;
  Shape key_batch;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t value_depth = 0;
};

lang::Values operands_of(TestGraph& test, const Sizes& sizes, Role role = Role::Input) {
  const auto matrices = [&](Shape batch, int64_t rows, int64_t columns) {
    batch.insert(batch.end(), {rows, columns});
    return test.variable(role, batch);
  };
  return {matrices(sizes.query_batch, sizes.queries, sizes.depth),
          matrices(sizes.key_batch, sizes.keys, sizes.depth),
          matrices(sizes.key_batch, sizes.keys, sizes.value_depth)};
}

void check_is_one_launch(const TestGraph& test) {
  const Plan plan = test.plan({.device = Device::Vulkan});
  CHECK(plan.launches.size() == 1);
  CHECK(plan.bytes_in(Space::Arena) == 0);
  test.check_against_reference();
}

lang::Value places(TestGraph& test, const Shape& shape, int axis) {
  return positions(test.builder, shape, axis);
}

TEST_CASE("attention is one launch, whose reductions keep no score") {
  TestGraph test;
  const lang::Values x = operands_of(test, {{4}, {2}, 35, 37, 17, 3});
  test.output(test.call("attention", {x[0], x[1], x[2]}, {{"causal", true}, {"scale", 4.0}}));
  check_is_one_launch(test);
}

TEST_CASE("fused attention gives zeros for a row that sees nothing, and NaN for one that sees NaN") {
  TestGraph test;
  const lang::Values x = operands_of(test, {{2}, {1}, 20, 70, 5, 3});
  const lang::Value row = places(test, {20, 70}, 0);
  const lang::Value key = places(test, {20, 70}, 1);
  // Row 0 sees nothing, the next ones only their last keys, and row 9 a NaN in its first block.
  const lang::Value bias = select(equal(row * 70 + key, 9 * 70 + 30), NAN, test.input({20, 70}) * 50);
  test.output(test.call("attention", {x[0], x[1], x[2], select(key + row * 7 < 70, -HUGE_VAL, bias)}));
  check_is_one_launch(test);
}

TEST_CASE("a softmax written between two products is fused too, and a row of -inf is still NaN") {
  TestGraph test;
  const lang::Value scores = test.call("matmul", {test.input({18, 6}), test.input({6, 37})});
  const lang::Value weights =
      test.call("softmax", {select(equal(places(test, {18, 37}, 0), 3), -HUGE_VAL, scores)});
  test.output(test.call("matmul", {weights, test.input({37, 7})}) + test.input({18, 7}));
  check_is_one_launch(test);
}

TEST_CASE("fused causal attention runs in tiles of queries, the last of them short") {
  TestGraph test;
  const lang::Value queries = test.call("matmul", {test.input({301, 6}), test.input({6, 24})});
  const lang::Value y =
      test.call("attention", {queries, test.input({40, 24}), test.input({40, 6})}, {{"causal", true}});
  test.output(y);
  const CompileOptions frugal = {.device = Device::Vulkan,
                                 .budget_bytes = test.plan({.device = Device::Vulkan}).total_bytes() - 8192};
  const Plan plan = test.plan(frugal);
  CHECK(plan.launches.size() == 2);
  CHECK(plan.loops.size() == 1);
  test.check_against_reference(frugal);
}

TEST_CASE("a training step reads the peaks and totals that fused attention stores") {
  TestGraph test(true);
  const lang::Values x = operands_of(test, {{}, {}, 35, 35, 6, 7}, Role::Parameter);
  const lang::Value y = test.call("attention", {x[0], x[1], x[2]}, {{"causal", true}, {"scale", 9.0}});
  test.train(test.call("sum", {y * test.input(y.shape())}));
  const Plan plan = test.plan({.device = Device::Vulkan});
  const int64_t both_products = int64_t{2} * 35 * 35 * (6 + 7);
  CHECK(std::ranges::count(plan.launches, both_products, &Launch::flops) == 1);
  test.check_against_reference();
}

}  // namespace
}  // namespace toposc::testing
