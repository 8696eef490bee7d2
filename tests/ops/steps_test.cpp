// What takes more than one call to show: state, scale, scans and random numbers.
#include <doctest/doctest.h>

#include <cmath>

#include "graph/scan.h"
#include "model.h"
#include "reference/gradient_check.h"

namespace toposc::testing {

using lang::ScanValues;
using lang::Value;
using lang::Values;

TEST_CASE("three states that pass their values round each see the old ones") {
  Model model;
  const Values ring = {model.state("i32[] = 3"), model.state("i32[] = 50"), model.state("i32[] = 700")};
  model.builder.set_next(ring[0], ring[1]);
  model.builder.set_next(ring[1], ring[2]);
  model.builder.set_next(ring[2], ring[0] * 2);
  model.expect(ring[0] + ring[1] + ring[2], "i32[] = 1512", 5);
}

TEST_CASE("a state's next value may read its other elements") {
  Model model;
  const Value matrix = model.state("f32[2,2] = 0 8 1 3");
  const Value row = model.state("f32[3] = 1 0 0");
  model.builder.set_next(matrix, matrix - transpose(matrix, {1, 0}));
  model.builder.set_next(row, row + model.op("roll", {row}, {{"shift", 1}, {"axis", 0}}));
  model.expect(matrix, "f32[2,2] = 0 28 -28 0", 4);
  model.expect(row, "f32[3] = 1 2 1", 3);
}

TEST_CASE("a sum goes on growing once a term is below its last bit") {
  Model model;
  const Value terms = broadcast_to(model.input("f32[3] = 0.5 -2 0.25"), {18'000'000, 3});
  model.expect(model.op("sum", {terms}, {{"axis", 0}}), "f32[3] = 9000000 -36000000 4500000");
}

TEST_CASE("a chain of 80,000 nodes is differentiated and compiled on the default stack") {
  Model model;
  const Value start = model.input("f32[] = 6");
  Value end = start;
  for (int link = 0; link < 80'000; ++link) end = (link % 2 == 0 ? 5 : 2) - end;
  model.expect(end * model.op("grad", {end, start}), "f32[] = -119994");
}

TEST_CASE("a failed check names its node") {
  Model model;
  const Value rows = model.op("gather", {model.input("f32[6,2]"), model.input("i32[3] = 5 -7 0")});
  model.builder.output("y", model.op("sum", {rows}));
  for (const Device device : all_devices())
    CHECK_THROWS_WITH_AS(model.run(device), doctest::Contains("'gather'"), Error);
}

TEST_CASE("a gradient is taken with respect to one of two equal nodes") {
  Model model;
  const Value x = model.input("f32[] = 3");
  const Value first = model.op("identity", {x});
  const Value second = model.op("identity", {x});
  model.expect(model.op("grad", {first * first * second, first}), "f32[] = 18");
}

TEST_CASE("a constant exponent has a gradient too") {
  Model model;
  const Value exponent = model.op("const", {}, {{"value", tensor_of("f32[] = 2")}});
  model.expect(model.op("grad", {model.op("pow", {model.input("f32[] = 2"), exponent}), exponent}),
               "f32[] = 2.7725887");
}

TEST_CASE("the gradient check finds a wrong derivative") {
  const lang::Op wrong{
      .name = "wrong",
      .operands = {{"x"}},
      .expand = [](lang::Call& call) { return sin(call[0]); },
      .derivative = [](const lang::Call& call,
                       Value cotangent) { return Values{cotangent * cos(call[0]) * 1.001}; }};
  Model model;
  const Value y = model.builder.call(wrong, {model.input("f32[4]")}) + model.parameter("f32[4]");
  const std::vector<reference::GradientCheck> checks =
      reference::check_gradients(model.graph, y.id(), model.values(), 1);
  REQUIRE(checks.size() == 2);
  CHECK(!checks[0].agrees);
  CHECK(checks[1].agrees);
}

TEST_CASE("a scan carries, stacks and runs in reverse") {
  Model model;
  const Value factor = model.input("f32[] = 10");
  const auto digits = [&](const Values& carry, const Values& slice) {
    return ScanValues{{carry[0] * factor + slice[0]}, {carry[0]}};
  };
  const Values first = {model.input("f32[] = 0")};
  const Values sequence = {model.input("f32[3] = 1 2 3")};
  model.expect(scan(model.builder, 3, first, sequence, digits).carries[0], "f32[] = 123");
  model.expect(scan(model.builder, 3, first, sequence, digits, true).outputs[0], "f32[3] = 32 3 0");
  CHECK_THROWS_WITH_AS(scan(model.builder, 4, first, sequence, digits), doctest::Contains("f32[3]"), Error);
}

TEST_CASE("nested scans differentiate through captures made from one another") {
  Model model;
  const Value weight = model.parameter("f32[2]");
  const Value derived = model.op("sin", {weight});
  const auto inner = [&](const Values& carry, const Values& slice) {
    return ScanValues{{tanh(carry[0] * weight + derived * slice[0]), carry[1] + 1}};
  };
  const auto outer = [&](const Values& carry, const Values& row) {
    const Value count = model.builder.zeros({DType::I32, {}});
    const Value next = scan(model.builder, 3, {carry[0], count}, row, inner).carries[0];
    return ScanValues{{next * derived}, {next}};
  };
  const ScanValues loop = scan(model.builder, 2, {model.input("f32[2]")}, {model.input("f32[2,3]")}, outer);
  const Value y = model.op("sum", {loop.outputs[0] * loop.carries[0]});
  const Value gradient = model.op("grad", {y, weight});
  model.expect_gradients(y);
  model.expect_gradients(gradient);
  model.builder.output("gradient", gradient);
  CHECK(mismatch(model.run(device_under_test()).at("gradient"), model.evaluate(gradient), 1e-4) == "");
}

TEST_CASE("a gather's gradient in bf16 is summed in f32") {
  Model model;
  const Value table = model.input("bf16[1] = 0");
  const Value total = model.op("sum", {model.op("gather", {table, model.input("i64[1024] = 0")})});
  model.expect(model.op("grad", {total, table}), "bf16[1] = 1024");
}

TEST_CASE("state cannot be updated inside a scan") {
  Model model;
  const Value state = model.state("f32[] = 0");
  const auto body = [&](const Values& carry, const Values&) {
    model.builder.set_next(state, carry[0]);
    return ScanValues{carry};
  };
  CHECK_THROWS_WITH_AS(scan(model.builder, 2, {state}, {}, body), doctest::Contains("make it a carry"),
                       Error);
}

TEST_CASE("random nodes differ by seed, step, node and iteration, but not by device") {
  Model model;
  const auto draw = [&] { return model.op("uniform", {}, {{"shape", 8}}); };
  model.builder.output("a", draw());
  model.builder.output("b", draw());
  const Value looped = scan(model.builder, 2, {}, {}, [&](const Values&, const Values&) {
                         return ScanValues{{}, {draw()}};
                       }).outputs[0];
  model.builder.output("first", pick(looped, 0, 0));
  model.builder.output("second", pick(looped, 0, 1));
  const Results drawn = model.run(Device::Reference, 2, 5);
  for (const auto& [name, value] : model.run(device_under_test(), 2, 5))
    CHECK(mismatch(value, drawn.at(name), 0) == "");
  CHECK(mismatch(drawn.at("a"), drawn.at("b")) != "");
  CHECK(mismatch(drawn.at("first"), drawn.at("second")) != "");
  CHECK(mismatch(drawn.at("a"), model.run(Device::Reference, 1, 5).at("a")) != "");
  CHECK(mismatch(drawn.at("a"), model.run(Device::Reference, 2, (uint64_t{1} << 32) + 5).at("a")) != "");
}

TEST_CASE("random nodes have their distributions") {
  constexpr int64_t kDraws = 10'000;
  Model model(true);
  const auto expect_moments = [&](Value sample, double mean, double deviation) {
    const double error = 4 * deviation / std::sqrt(kDraws);
    CHECK(std::abs(model.evaluate(model.op("mean", {sample})).at(0).as_real() - mean) < error);
    CHECK(std::abs(model.evaluate(model.op("std", {sample})).at(0).as_real() - deviation) < error);
  };
  const Value uniform = model.op("uniform", {}, {{"shape", kDraws}, {"low", -1}});
  expect_moments(uniform, 0, std::sqrt(1.0 / 3));
  expect_moments(uniform * model.op("roll", {uniform}, {{"shift", 1}, {"axis", 0}}), 0, 1.0 / 3);
  expect_moments(model.op("normal", {}, {{"shape", kDraws}, {"mean", 3}, {"std", 2}}), 3, 2);
  const Value fifths = model.input(cat("f32[", kDraws, "] = 0.2"));
  expect_moments(model.op("bernoulli", {fifths}), 0.2, 0.4);
  expect_moments(model.op("dropout", {fifths}, {{"p", 0.2}}), 0.2, 0.1);
  const Value logits = broadcast_to(log(model.input("f32[2] = 8 2")), {kDraws, 2});
  expect_moments(cast(model.op("categorical", {logits}), DType::F32), 0.2, 0.4);
}

TEST_CASE("attention drops weights only in training, and its gradient follows") {
  for (const bool training : {false, true}) {
    Model model(training);
    const Value x = model.input("f32[5,3]");
    const Value dropped = model.op("attention", {x, x, x}, {{"dropout_p", 0.5}});
    CHECK(mismatch(model.evaluate(dropped), model.evaluate(model.op("attention", {x, x, x}))).empty() ==
          !training);
    model.expect_gradients(dropped);
  }
}

}  // namespace toposc::testing
