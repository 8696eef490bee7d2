#include "reference/gradient_check.h"

#include <cmath>
#include <random>

#include "autodiff/derivative.h"
#include "graph/algebra.h"

namespace toposc::reference {
namespace {

constexpr double kRelativeTolerance = 1e-5;
// What rounding may add to y, as a share of the sum of its terms' magnitudes.
constexpr double kRoundingNoise = 1e-14;

DType in_f64(DType dtype) { return is_float(dtype) ? DType::F64 : dtype; }
Tensor in_f64(const Tensor& tensor) { return tensor.cast(in_f64(tensor.dtype())); }

// The variables lose their `next`.
Graph in_f64(const Graph& graph) {
  Graph wide = graph;
  wide.nodes.clear();
  lang::Builder builder(wide);
  std::vector<NodeId> moved;
  for (const Node& original : graph.nodes) {
    Node node = original;
    lang::for_each_reference(node, [&](NodeId& id) { id = moved[id]; });
    node.type.dtype = in_f64(node.type.dtype);
    if (auto* constant = std::get_if<primitive::Constant>(&node.primitive)) {
      constant->value = in_f64(constant->value);
    } else if (auto* scan = std::get_if<primitive::Scan>(&node.primitive)) {
      scan->body = std::make_shared<const Graph>(in_f64(*scan->body));
    }
    if (const auto* how = node.as<primitive::Map>(); how != nullptr && how->op == ScalarOp::Bitcast) {
      // Bits mean something only in their own dtype.
      const lang::Value narrow = cast(builder.value(node.inputs[0]), graph.type_of(original.inputs[0]).dtype);
      moved.push_back(cast(bitcast(narrow, original.type.dtype), node.type.dtype).id());
    } else {
      moved.push_back(static_cast<NodeId>(wide.nodes.size()));
      wide.nodes.push_back(std::move(node));
    }
  }
  for (Variable& variable : wide.variables) {
    variable.node = moved[variable.node];
    variable.next = kNoNode;
  }
  for (Output& output : wide.outputs) output.node = moved[output.node];
  return wide;
}

// A derivative takes what is detached for a constant, so the differences must too.
void freeze_detached(Graph& graph, const std::vector<bool>& live, const Variables& variables) {
  std::vector<NodeId> detached;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const auto& call = graph.nodes[id].call;
    if (live[id] && call && call->op->name == "detach") detached.push_back(id);
  }
  const std::vector<Tensor> values = evaluate(graph, detached, variables);
  for (size_t i = 0; i < values.size(); ++i) {
    graph.nodes[detached[i]] = {.primitive = primitive::Constant{values[i]}, .type = values[i].type()};
  }
}

// Far from zero, so that every element counts.
Tensor random_direction(const Shape& shape, std::mt19937_64& random) {
  Tensor direction({DType::F64, shape});
  std::uniform_real_distribution<double> uniform(-0.5, 0.5);
  for (int64_t i = 0, count = direction.count(); i < count; ++i) {
    const double draw = uniform(random);
    direction.set(i, Scalar::real(DType::F64, draw + std::copysign(0.5, draw)));
  }
  return direction;
}

struct WeightedSum {
  double total = 0;
  double magnitude = 0;
};

WeightedSum weighted_sum(const Tensor& terms, const Tensor& weights) {
  WeightedSum sum;
  for (int64_t i = 0, count = terms.count(); i < count; ++i) {
    const double term = terms.at(i).as_real() * weights.at(i).as_real();
    sum.total += term;
    sum.magnitude += std::abs(term);
  }
  return sum;
}

struct Prober {
  const Graph& graph;
  NodeId y;
  const Tensor& weights;
  const std::vector<Tensor>& values;

  WeightedSum objective(int moved, const Tensor& direction, double distance) const {
    const Tensor point(direction.type());
    for (int64_t i = 0, count = point.count(); i < count; ++i) {
      point.set(i, Scalar::real(DType::F64,
                                values[moved].at(i).as_real() + (distance * direction.at(i).as_real())));
    }
    return weighted_sum(evaluate(graph, y, [&](int index) { return index == moved ? point : values[index]; }),
                        weights);
  }

  GradientCheck probe(int moved, const Tensor& gradient, const Tensor& direction) const {
    GradientCheck check{.variable = graph.variables[moved].name,
                        .derivative = weighted_sum(gradient, direction).total};
    // A step that crosses a kink, such as relu's, says nothing, and a shorter one is less likely to.
    for (const double step : {1e-5, 1e-7, 1e-9}) {
      const WeightedSum above = objective(moved, direction, step);
      const WeightedSum below = objective(moved, direction, -step);
      check.difference = (above.total - below.total) / (2 * step);
      const double tolerance =
          (kRelativeTolerance * std::abs(check.difference)) + (kRoundingNoise * (1 + above.magnitude) / step);
      check.agrees = std::abs(check.derivative - check.difference) <= tolerance;
      if (check.agrees) break;
    }
    return check;
  }
};

}  // namespace

std::vector<GradientCheck> check_gradients(const Graph& graph, NodeId y, const Variables& variables,
                                           uint64_t seed, int probes) {
  if (!is_float(graph.type_of(y).dtype))
    fail("only floats have gradients to check, found ", graph.type_of(y));
  Graph wide = graph;
  wide.outputs = {{.node = y}};
  wide = in_f64(wide);
  y = wide.outputs.front().node;
  const std::vector<bool> live = live_nodes(wide);

  lang::Builder builder(wide);
  std::vector<Tensor> values(wide.variables.size());
  std::vector<int> checked;
  lang::Values xs;
  for (int index = 0; index < std::ssize(values); ++index) {
    const Variable& variable = wide.variables[index];
    if (!live[variable.node]) continue;
    values[index] = in_f64(variables(index));
    const bool is_free = variable.role != Role::State && !variable.frozen;
    if (!is_free || !is_float(values[index].dtype()) || values[index].count() == 0) continue;
    checked.push_back(index);
    xs.push_back(builder.value(variable.node));
  }
  const Variables at_start = [&](int index) { return values[index]; };
  freeze_detached(wide, live, at_start);

  std::mt19937_64 random(seed);
  const Tensor weights = random_direction(wide.type_of(y).shape, random);
  const lang::Values gradients = lang::pull_back({builder.value(y)}, {builder.constant(weights)}, xs);
  const Prober prober{wide, y, weights, values};
  std::vector<GradientCheck> checks(xs.size());
  for (size_t i = 0; i < xs.size(); ++i) {
    const Tensor gradient = gradients[i] ? evaluate(wide, gradients[i].id(), at_start) : Tensor(xs[i].type());
    for (int probe = 0; probe < probes && checks[i].agrees; ++probe) {
      checks[i] = prober.probe(checked[i], gradient, random_direction(xs[i].shape(), random));
    }
  }
  return checks;
}

}  // namespace toposc::reference
