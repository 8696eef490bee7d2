// Small networks of each kind, at sizes that reach the tiled, packed and rewritten paths.
#include <doctest/doctest.h>

#include <algorithm>

#include "compiler/harness.h"

namespace toposc::testing {
namespace {

using lang::Value;

Value dense(TestGraph& net, Value x, int64_t width) {
  return net.call("linear", {x, net.parameter({width, x.size(-1)}), net.parameter({width})});
}

Value convolve(TestGraph& net, Value x, int64_t channels, int64_t taps, int64_t stride = 1,
               int64_t groups = 1) {
  return net.call("conv2d",
                  {x, net.parameter({channels, x.size(1) / groups, taps, taps}), net.parameter({channels})},
                  {{"padding", taps / 2}, {"stride", stride}, {"groups", groups}});
}

Value transformer_layer(TestGraph& net, Value x, int64_t heads) {
  const Shape shape = x.shape();
  const Value qkv = dense(net, net.call("layer_norm", {x}), 3 * shape[2]);
  const auto part = [&](int i) {
    return lang::transpose(
        lang::regroup(lang::slice(qkv, 2, i * shape[2], shape[2]), 2, 3, {heads, shape[2] / heads}),
        {0, 2, 1, 3});
  };
  const Value mixed = net.call("attention", {part(0), part(1), part(2)}, {{"causal", true}});
  x = x + dense(net, lang::reshape(lang::transpose(mixed, {0, 2, 1, 3}), shape), shape[2]);
  return x + dense(net, net.call("gelu", {dense(net, net.call("layer_norm", {x}), 4 * shape[2])}), shape[2]);
}

void add_language_model(TestGraph& net) {
  Value x = net.call("gather", {net.parameter({50, 32}), net.indices({5, 24}, 50)}, {{"axis", 0}});
  for (int layer = 0; layer < 2; ++layer)
    x = net.call("dropout", {transformer_layer(net, x, 2)}, {{"p", 0.1}});
  net.train(net.call("cross_entropy", {lang::reshape(dense(net, x, 50), {120, 50}), net.indices({120}, 50)}));
}

void add_image_classifier(TestGraph& net) {
  Value x = net.input({10, 3, 12, 12});
  for (const int64_t channels : {8, 20}) {
    x = convolve(net, x, channels, 3);
    if (channels == 20)
      x = net.call("batch_norm", {x, net.variable(Role::State, {20}), net.variable(Role::State, {20})});
    x = net.call("max_pool2d", {net.call("tanh", {x})}, {{"kernel_size", 2}});
  }
  net.train(net.call("cross_entropy", {dense(net, lang::reshape(x, {10, 180}), 7), net.indices({10}, 7)}));
}

int64_t flops_of(const Plan& plan) {
  int64_t flops = 0;
  for (const Launch& launch : plan.launches) flops += launch.flops;
  return flops;
}

TEST_CASE("training steps match the reference, with and without a budget") {
  for (const auto add_model : {add_language_model, add_image_classifier}) {
    TestGraph net(true);
    add_model(net);
    net.check_against_reference({.threads = 2}, 1e-3);

    CompileOptions options = {.device = device_under_test(), .threads = 2, .budget_bytes = 1};
    options.budget_bytes = net.plan(options).total_bytes();
    CHECK(net.plan(options).total_bytes() <= options.budget_bytes);
    net.check_against_reference(options, 1e-3);
  }
}

TEST_CASE("a deep residual network with dropout fits a quarter of its arena by recomputing") {
  TestGraph net(true);
  Value x = net.input({512, 32});
  for (int layer = 0; layer < 48; ++layer) {
    // The mean over the batch keeps tiles from doing the job.
    const Value centred = x - net.call("mean", {x}, {{"axis", 0}});
    x = x + (net.call("dropout", {net.call("tanh", {dense(net, centred, 32)})}, {{"p", 0.2}}) * 0.1);
  }
  net.train(net.call("mean", {x * x}));
  CompileOptions options = {.device = device_under_test(), .threads = 2};
  const Plan unconstrained = net.plan(options);
  options.budget_bytes = unconstrained.total_bytes() - (unconstrained.bytes_in(Space::Arena) * 3 / 4);
  CHECK(net.plan(options).total_bytes() <= options.budget_bytes);
  net.check_against_reference(options, 1e-3);
}

TEST_CASE("an activation is recomputed from the sum that was kept beside it, and not by a second product") {
  TestGraph net(true);
  Value x = net.input({256, 256});
  for (int layer = 0; layer < 6; ++layer)
    x = net.call("gelu", {dense(net, x - net.call("mean", {x}, {{"axis", 0}}), 256)});
  net.train(net.call("mean", {x * x}));
  std::vector<Launch> recomputed = net.plan().launches;
  std::erase_if(recomputed, [](const Launch& launch) { return !launch.recomputed; });
  REQUIRE(!recomputed.empty());
  CHECK(std::ranges::max(recomputed, {}, &Launch::flops).flops < 256 * 256 * 256);
  net.check_against_reference({.threads = 2}, 1e-3);
}

TEST_CASE("products of awkward shapes and orders match the reference") {
  for (const Shape& sizes :
       {Shape{67, 131, 1100}, Shape{1, 300, 70}, Shape{200, 10, 2100}, Shape{129, 65, 17}}) {
    for (int order = 0; order < 5; ++order) {
      CAPTURE(to_string(sizes));
      CAPTURE(order);
      TestGraph net;
      const auto matrix = [&](int64_t rows, int64_t columns, bool transposed) {
        return transposed ? lang::transpose(net.input({columns, rows}), {1, 0}) : net.input({rows, columns});
      };
      const Value right =
          order == 4 ? net.parameter({sizes[2], sizes[1]}) : matrix(sizes[2], sizes[1], order % 2 == 1);
      net.output(
          net.call("tanh", {net.call("matmul", {matrix(sizes[0], sizes[2], order / 2 == 1), right}) * 0.05}));
      net.check_against_reference({.threads = 2});
    }
  }
}

TEST_CASE("wide 3x3 convolutions take fewer multiplications, and match the reference") {
  TestGraph net;
  const Value x = net.call("relu", {convolve(net, net.input({2, 3, 14, 17}), 72, 1)});
  const Value y = net.call("relu", {convolve(net, net.call("relu", {convolve(net, x, 72, 3)}), 72, 3) + x});
  net.output(convolve(net, convolve(net, y, 72, 3, 2, 72), 24, 1));
  CHECK(flops_of(net.plan()) < int64_t{2} * 14 * 17 * 72 * 72 * 9 * 2 * 2 * 2 / 3);
  net.check_against_reference({.threads = 2});
}

TEST_CASE("a budget a little under that plan gives up some of the larger weights, and not all") {
  TestGraph net;
  Value x = net.input({1, 96, 16, 16});
  for (int layer = 0; layer < 4; ++layer) x = net.call("tanh", {convolve(net, x, 96, 3) / 32});
  net.output(x);
  CompileOptions options = {.target = "x86-64-v4", .threads = 2};
  const Plan lean = net.plan(options);
  options.budget_bytes = lean.total_bytes() - lean.bytes_in(Space::Arena);
  const Plan fitted = net.plan(options);
  options.budget_bytes = 1;
  CHECK(fitted.total_bytes() <= fitted.budget_bytes);
  CHECK(flops_of(fitted) > flops_of(lean));
  CHECK(fitted.bytes_in(Space::Weight) > net.plan(options).bytes_in(Space::Weight));
}

TEST_CASE("causal attention over a long sequence never holds its scores, and matches the reference") {
  for (const int64_t length : {700, 1024}) {
    TestGraph net;
    const Shape shape = {1, 2, length, 16};
    net.output(
        net.call("attention", {net.input(shape), net.input(shape), net.input(shape)}, {{"causal", true}}));
    CHECK(net.plan().bytes_in(Space::Arena) < length * length * 2);
    net.check_against_reference({.threads = 2});
  }
}

TEST_CASE("a sample that `where` leaves out cannot spoil the gradient of a product or a convolution") {
  for (const bool convolves : {false, true}) {
    TestGraph net;
    const Value x = net.input({40, 20, 6, 6});
    const Value is_kept = lang::positions(net.builder, x.shape(), 0) < 37;
    const Value spoilt = lang::select(is_kept, x, std::numeric_limits<double>::quiet_NaN());
    const Value weight = net.parameter(convolves ? Shape{20, 20, 3, 3} : Shape{6, 6});
    const Value y = convolves ? net.call("conv2d", {spoilt, weight}, {{"padding", 1}})
                              : net.call("linear", {spoilt, weight});
    const Value gradient = net.call("grad", {net.call("sum", {lang::select(is_kept, y, 0)}), weight});
    net.output(lang::check(gradient, ~lang::is_nan(gradient), "the gradient is NaN"));
    net.check_against_reference({.threads = 2});
  }
}

TEST_CASE("a layer with its bias, activation and residual is one launch") {
  TestGraph net;
  const Value x = net.input({8, 64});
  net.output(x + net.call("gelu", {dense(net, x, 64)}));
  const Plan plan = net.plan();
  CHECK(plan.launches.size() == 1);
  CHECK(plan.bytes_in(Space::Arena) == 0);
}

TEST_CASE("a long sum is cut once, however many threads share it") {
  for (const int threads : {2, 3, 16}) {
    TestGraph net;
    net.output(net.call("sum", {net.input({500'009})}));
    CHECK(net.plan({.target = "x86-64-v4", .threads = threads}).launches.size() == 2);
    net.check_against_reference({.threads = threads}, 1e-3);
  }
}

TEST_CASE("equal layers share one kernel") {
  TestGraph net;
  Value x = net.input({4, 32});
  for (int layer = 0; layer < 12; ++layer) x = net.call("relu", {dense(net, x, 32)});
  net.output(x);
  const Plan plan = net.plan();
  CHECK(plan.launches.size() == 12);
  CHECK(std::ranges::max(plan.launches, {}, &Launch::kernel).kernel < 3);
}

TEST_CASE("a weight's update is the epilogue of its gradient") {
  TestGraph net(true);
  net.train(net.call("mean", {net.call("tanh", {dense(net, net.input({4, 512}), 256)})}));
  const Plan plan = net.plan();
  const auto holds_gradient = [](const Buffer& buffer) {
    return buffer.space == Space::Arena && buffer.bytes >= 256 * 512 * 4;
  };
  CHECK(std::ranges::none_of(plan.buffers, holds_gradient));
}

TEST_CASE("a cache that a scatter updates is never copied") {
  TestGraph net;
  const Value cache = net.variable(Role::State, {4096, 16});
  const Value updated = lang::scatter(cache, net.indices({1}, 4096), net.input({1, 16}), std::nullopt);
  net.builder.set_next(cache, updated);
  net.output(lang::sum(updated, {0}));
  CHECK(net.plan().bytes_in(Space::Arena) < 4096);
  net.check_against_reference();
}

TEST_CASE("a graph 100,000 nodes deep is planned on the default stack") {
  TestGraph net;
  Value x = net.input({8});
  for (int i = 0; i < 50'000; ++i) x = lang::sin(x) + 1;
  net.output(x);
  CHECK(net.plan().bytes_in(Space::Arena) < 1024);
}

}  // namespace
}  // namespace toposc::testing
