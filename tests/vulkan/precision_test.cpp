#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "compiler/harness.h"
#include "graph/precision.h"
#include "test_kernel.h"
#include "vulkan/spirv.h"

namespace toposc::testing {
namespace {

// An operand that lies between two f16s may be rounded to either, by the last bits of the sum that made it.
double tolerance_of(DType precision) { return precision == DType::BF16 ? 2e-2 : 2e-3; }

// Gives how many of its launches use matrices.
int check_rounded(TestGraph& test) {
  round_products(test.graph);
  const CompileOptions options = {.device = Device::Vulkan};
  test.check_against_reference({}, tolerance_of(test.graph.precision));
  const Scheduled scheduled = schedule(test.graph, options);
  const std::vector<KernelCode> code = generate_code(scheduled, options);
  return static_cast<int>(std::ranges::count_if(scheduled.plan.launches, [&](const Launch& launch) {
    return vulkan::traits_of(code[launch.kernel]).has_matrices();
  }));
}

int if_device_has_matrices(DType dtype, int launches) {
  return device_target().matrices_of(dtype) ? launches : 0;
}

TEST_CASE("at a lower precision fixed weights are stored rounded, and convolutions and layers use matrices") {
  for (const DType precision : {DType::F16, DType::BF16}) {
    TestGraph test;
    test.graph.precision = precision;
    const lang::Value image =
        test.call("conv2d", {test.input({4, 8, 12, 12}), test.parameter({32, 8, 3, 3})}, {{"padding", 1}});
    test.output(
        test.call("linear", {reshape(test.call("relu", {image}), {128, 144}), test.parameter({200, 144})}));
    const int64_t single_bytes = test.plan({.device = Device::Vulkan}).bytes_in(Space::Weight);
    CHECK(check_rounded(test) == if_device_has_matrices(precision, 2));
    CHECK(2 * test.plan({.device = Device::Vulkan}).bytes_in(Space::Weight) == single_bytes);
  }
}

TEST_CASE("a graph that is itself f16 multiplies on matrices, with no wider copy") {
  TestGraph test;
  test.float_dtype = DType::F16;
  test.output(test.call("matmul", {test.input({128, 64}), test.input({64, 200})}));
  CHECK(test.plan({.device = Device::Vulkan}).bytes_in(Space::Arena) == 0);
  CHECK(check_rounded(test) == if_device_has_matrices(DType::F16, 1));
}

TEST_CASE("at a lower precision attention is still fused, uses matrices, and hides what is masked") {
  for (const bool causal : {false, true}) {
    TestGraph test;
    test.graph.precision = DType::F16;
    lang::Value values = test.input({2, 75, 24});
    if (causal) values = select(equal(positions(test.builder, values.shape(), 1), 70), NAN, values);
    test.output(test.call("attention", {test.input({2, 72, 40}), test.input({2, 75, 40}), values},
                          {{"causal", causal}}));
    CHECK(check_rounded(test) == if_device_has_matrices(DType::F16, 1));
    CHECK(test.plan({.device = Device::Vulkan}).launches.size() == 2);
  }
}

TEST_CASE("at a lower precision a step trains attention and a recurrence, on matrices too") {
  TestGraph test(true);
  test.graph.precision = DType::F16;
  const lang::Value x = test.call("linear", {test.input({2, 64, 48}), test.parameter({64, 48})});
  const lang::Value mixed = test.call("attention", {x, x, x}, {{"causal", true}});
  const lang::Value y =
      test.call("gru", {reshape(mixed, {4, 32, 64}), test.parameter({24, 64}), test.parameter({24, 8})});
  test.train(test.call("mean", {y * test.input(y.shape())}));
  CHECK(check_rounded(test) >= if_device_has_matrices(DType::F16, 2));
}

}  // namespace
}  // namespace toposc::testing
