#pragma once

#include <random>

#include "device.h"
#include "driver/driver.h"
#include "graph/algebra.h"
#include "ops/registry.h"

namespace toposc::testing {

// A graph under construction, whose variables have seeded random values.
class TestGraph {
 public:
  explicit TestGraph(bool training = false, uint64_t seed = 1);

  lang::Value variable(Role role, const Shape& shape, DType dtype = DType::F32, int64_t index_limit = 0);
  lang::Value input(const Shape& shape) { return variable(Role::Input, shape, float_dtype); }
  lang::Value parameter(const Shape& shape) { return variable(Role::Parameter, shape, float_dtype); }
  lang::Value indices(const Shape& shape, int64_t limit) {
    return variable(Role::Input, shape, DType::I64, limit);
  }
  lang::Value call(std::string_view op, const std::vector<lang::Operand>& operands,
                   lang::Attributes attributes = {});
  void output(lang::Value value);
  void train(lang::Value loss);  // By SGD with momentum.

  Plan plan(const CompileOptions& options = {.target = "x86-64-v4", .threads = 2}) const {
    return schedule(graph, options).plan;
  }
  // Checks every output and state against the reference interpreter's, after each of two steps.
  void check_against_reference(CompileOptions options = {}, double tolerance = 2e-4) const;

  DType float_dtype = DType::F32;
  Graph graph;
  lang::Builder builder{graph};
  std::mt19937_64 random;
};

}  // namespace toposc::testing
