#include "autodiff/training.h"

#include <doctest/doctest.h>

#include "model.h"

namespace toposc::testing {
namespace {

using lang::Value;
using OptimizerKind = Optimizer::Kind;

Value wavy_loss(Model& model, Value weight) {
  return model.op("sum", {sin(cast(weight, DType::F32)) * model.input("f32[3] = 3 1 -2")});
}

void expect_state(const Model& model, int steps, const std::string& name, const std::string& wanted) {
  for (const Device device : all_devices()) {
    CAPTURE(device);
    CHECK(mismatch(model.run(device, steps).at(name), tensor_of(wanted), 2e-6) == "");
  }
}

void expect_trained(const TrainingSettings& settings, const std::string& wanted) {
  INFO(wanted);
  Model model(true);
  add_training_step(model.graph, wavy_loss(model, model.parameter("f32[3] = 1 -2 0.5")).id(), settings);
  expect_state(model, 5, "v1", wanted);
}

void expect_rates(const LrSchedule& schedule, const std::vector<double>& rates) {
  Model model(true);
  const Value loss = wavy_loss(model, model.parameter("f32[3]"));
  model.graph.outputs = {{"lr", add_training_step(model.graph, loss.id(), {{.lr = 1}, schedule}).lr}};
  for (int step = 0; step < std::ssize(rates); ++step) {
    CHECK(model.run(Device::Reference, step + 1).at("lr").at(0).as_real() == doctest::Approx(rates[step]));
  }
}

}  // namespace

TEST_CASE("five steps of each optimiser give PyTorch's weights") {
  expect_trained({{.kind = OptimizerKind::Sgd}}, "f32[3] = 0.9918545 -1.997923 0.5087589");
  expect_trained(
      {{.kind = OptimizerKind::Sgd, .lr = 0.1, .weight_decay = 0.1, .momentum = 0.9, .dampening = 0.3}},
      "f32[3] = -1.289149 -1.471329 1.830425");
  expect_trained({{.kind = OptimizerKind::Sgd, .lr = 0.1, .momentum = 0.9, .nesterov = true}},
                 "f32[3] = -2.261236 -1.530938 1.983576");
  expect_trained({{.kind = OptimizerKind::Adam, .lr = 0.1, .weight_decay = 0.2}},
                 "f32[3] = 0.4978033 -1.514381 0.9937148");
  expect_trained({{.kind = OptimizerKind::AdamW}}, "f32[3] = 0.9949494 -1.994901 0.5049747");
  expect_trained({{.kind = OptimizerKind::AdamW,
                   .lr = 0.1,
                   .weight_decay = 0.3,
                   .eps = 0.01,
                   .beta1 = 0.5,
                   .beta2 = 0.8}},
                 "f32[3] = 0.3741553 -1.437896 0.8872393");
  expect_trained({{.kind = OptimizerKind::RmsProp}}, "f32[3] = 0.6526606 -1.729169 0.8110963");
  expect_trained({{.kind = OptimizerKind::RmsProp, .momentum = 0.5, .alpha = 0.8, .centered = true}},
                 "f32[3] = 0.820576 -1.835816 0.6719121");
  expect_trained({{.kind = OptimizerKind::Adagrad}}, "f32[3] = 0.9673966 -1.968107 0.5322107");
}

TEST_CASE("clipping gives PyTorch's weights") {
  const Optimizer sgd{.kind = OptimizerKind::Sgd, .lr = 0.1};
  expect_trained({.optimizer = sgd, .clip_norm = 1.5}, "f32[3] = 0.4069449 -1.893384 0.9361089");
  expect_trained({.optimizer = sgd, .clip_value = 1}, "f32[3] = 0.5 -1.827221 1");
}

TEST_CASE("schedules warm up and then decay") {
  using enum LrSchedule::Kind;
  expect_rates({.kind = Constant, .warmup_steps = 2}, {0.5, 1, 1});
  expect_rates({.kind = Linear, .warmup_steps = 2, .total_steps = 4, .min_lr = 0.2},
               {0.5, 1, 1, 0.6, 0.2, 0.2});
  expect_rates({.kind = Cosine, .total_steps = 3}, {1, 0.75, 0.25, 0, 0});
  expect_rates({.kind = Step, .step_size = 2, .gamma = 0.5}, {1, 1, 0.5, 0.5, 0.25});
  expect_rates({.kind = Exponential, .gamma = 0.5}, {1, 0.5, 0.25});
}

TEST_CASE("frozen and unused parameters are left alone, and narrow ones have f32 moments") {
  Model model(true);
  const Value trained = model.parameter("bf16[3]");
  const Value frozen = model.parameter("bf16[3]");
  model.parameter("f32[2]");
  model.builder.variable_of(frozen)->frozen = true;
  add_training_step(model.graph, wavy_loss(model, model.op("add", {trained, frozen})).id(), {});
  std::vector<std::string> updated;
  for (const auto& [name, value] : model.run(Device::Reference))
    updated.push_back(cat(name, " ", value.dtype()));
  CHECK(join(updated) == "optimizer.mean.v1 f32, optimizer.square.v1 f32, optimizer.step i64, v1 bf16");
}

TEST_CASE("a training step that makes no sense is refused") {
  Model model(true);
  const Value weight = model.parameter("f32[3]");
  const auto expect_refusal = [&](Value loss, const TrainingSettings& settings, const char* message) {
    CHECK_THROWS_WITH_AS(add_training_step(model.graph, loss.id(), settings), doctest::Contains(message),
                         Error);
  };
  expect_refusal(weight, {}, "one float, found f32[3]");
  expect_refusal(wavy_loss(model, detach(weight)), {}, "nothing to train");
  expect_refusal(wavy_loss(model, weight), {{.lr = -1}}, "lr to be at least 0");
  expect_refusal(wavy_loss(model, weight), {{.beta1 = 1}}, "below 1");
}

TEST_CASE("batch norm records the batch's statistics only in training") {
  for (const bool training : {false, true}) {
    Model model(training);
    const Value mean = model.state("f32[1] = 0");
    const Value variance = model.state("f32[1] = 1");
    const Value x = model.input("f32[2,1] = 1 5");
    model.expect(model.op("batch_norm", {x, mean, variance}, {{"eps", 0}}),
                 training ? "f32[2,1] = -1 1" : "f32[2,1] = 1 5", 2);
    if (!training) continue;
    expect_state(model, 2, "v1", "f32[1] = 0.57");
    expect_state(model, 2, "v2", "f32[1] = 2.33");
    CHECK_THROWS_WITH_AS(model.op("batch_norm", {x, model.parameter("f32[1]"), variance}),
                         doctest::Contains("make it state"), Error);
  }
}

}  // namespace toposc::testing
