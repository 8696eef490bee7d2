#include "compiler/harness.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "autodiff/training.h"

namespace toposc::testing {

TestGraph::TestGraph(bool training, uint64_t seed) : random(seed) { graph.training = training; }

lang::Value TestGraph::variable(Role role, const Shape& shape, DType dtype, int64_t index_limit) {
  Tensor value({dtype, shape});
  // Weights are scaled as an initialiser would, so that deep graphs stay tame.
  const bool is_matrix = role == Role::Parameter && shape.size() > 1 && value.count() > 0;
  const double scale =
      is_matrix ? std::sqrt(3.0 * static_cast<double>(shape[0]) / static_cast<double>(value.count())) : 1;
  for (int64_t i = 0, count = value.count(); i < count; ++i) {
    const double unit = static_cast<double>(random() >> 11) * 0x1p-53;
    value.set(i,
              Scalar::real(DType::F64, index_limit > 0 ? std::floor(unit * static_cast<double>(index_limit))
                                                       : scale * (2 * unit - 1)));
  }
  const std::string name = cat("v", graph.variables.size());
  builder.begin({.name = name});
  return builder.declare(
      {.name = name, .role = role, .initial = [value](uint64_t /*seed*/) { return value; }}, value.type());
}

lang::Value TestGraph::call(std::string_view op, const std::vector<lang::Operand>& operands,
                            lang::Attributes attributes) {
  builder.begin({.name = cat(op, graph.origins.size()), .op = std::string(op)});
  return builder.finish(lang::call(builder, op, operands, std::move(attributes)));
}

void TestGraph::output(lang::Value value) { builder.output(cat("y", graph.outputs.size()), value); }

void TestGraph::train(lang::Value loss) {
  output(loss);
  add_training_step(graph, loss.id(),
                    {.optimizer = {.kind = Optimizer::Kind::Sgd, .lr = 0.05, .momentum = 0.9}});
}

namespace {

// Relative to the tensor's largest element; infinite where only one side is NaN.
double largest_error(const Tensor& got, const Tensor& wanted) {
  double error = 0;
  double largest = 0.01;
  for (int64_t i = 0, count = wanted.count(); i < count; ++i) {
    const double a = got.at(i).as_real();
    const double b = wanted.at(i).as_real();
    if (std::isfinite(b)) largest = std::max(largest, std::abs(b));
    if (a != b && !(std::isnan(a) && std::isnan(b)))
      error = std::isfinite(a - b) ? std::max(error, std::abs(a - b)) : HUGE_VAL;
  }
  return error / largest;
}

size_t matching_port(const Session& session, const Port& port) {
  const auto is_same = [&](const Port& other) { return other.name == port.name && other.kind == port.kind; };
  const auto found = std::ranges::find_if(session.ports(), is_same);
  REQUIRE(found != session.ports().end());
  return found - session.ports().begin();
}

}  // namespace

void TestGraph::check_against_reference(CompileOptions options, double tolerance) const {
  const VariableValues values = [&](int variable) { return graph.variables[variable].initial(0); };
  options.device = device_under_test();
  options.poison_arena = true;
  const std::array sessions = {open(graph, values, options),
                               open(graph, values, {.device = Device::Reference})};
  for (const auto& session : sessions) {
    for (size_t i = 0; i < session->ports().size(); ++i) {
      const Port& port = session->ports()[i];
      if (port.kind == Port::Kind::Input)
        session->write(i, std::ranges::find(graph.variables, port.name, &Variable::name)->initial(0));
    }
  }
  for (int step = 0; step < 2; ++step) {
    for (const auto& session : sessions) session->step();
    for (size_t i = 0; i < sessions[1]->ports().size(); ++i) {
      const Port& port = sessions[1]->ports()[i];
      if (port.kind == Port::Kind::Input) continue;
      INFO(port.name, " after step ", step);
      REQUIRE(largest_error(sessions[0]->read(matching_port(*sessions[0], port)), sessions[1]->read(i)) <=
              tolerance);
    }
  }
}

}  // namespace toposc::testing
