// What the tests of this folder share: a short notation for tensors, and small models to run.
#pragma once

#include <map>
#include <string>

#include "device.h"
#include "driver/driver.h"
#include "graph/algebra.h"
#include "ops/registry.h"
#include "reference/interpreter.h"

namespace toposc::testing {

// "f32[2,2] = 1 2 nan 4" lists the elements, and "f32[9] = 1" fills them. "i64[2,3] 0 5" scatters them over
// [0, 5) in a pattern that depends on `salt`, and "f32[2,3]" does so over a range that suits the dtype.
Tensor tensor_of(const std::string& text, int salt = 1);

// Where the tensors differ, or nothing if they don't. Floats may differ by rounding: by `relative` times the
// wanted element, plus `of_largest` times the largest one.
std::string mismatch(const Tensor& found, const Tensor& wanted, double relative = 1e-5,
                     double of_largest = 0);

inline std::vector<Device> all_devices() { return {Device::Reference, device_under_test()}; }

using Results = std::map<std::string, Tensor>;

std::string mismatch(const Results& found, const Results& wanted, double relative, double of_largest);

class Model {
 public:
  explicit Model(bool training = false) { graph.training = training; }

  lang::Value variable(Role role, const std::string& name, const Tensor& value);
  lang::Value input(const std::string& text) { return declared(Role::Input, text); }
  lang::Value parameter(const std::string& text) { return declared(Role::Parameter, text); }
  lang::Value state(const std::string& text) { return declared(Role::State, text); }
  // Calls the op on behalf of a new node of the same name.
  lang::Value op(const std::string& name, const std::vector<lang::Operand>& operands,
                 lang::Attributes attributes = {});

  reference::Variables values(uint64_t seed = 0) const;
  Tensor evaluate(lang::Value value) const { return reference::evaluate(graph, value.id(), values()); }
  // The outputs and the state after the last step, by name.
  Results run(Device device, int steps = 1, uint64_t seed = 0) const;
  // Checks, on all devices, the last step's value of one node.
  void expect(lang::Value value, const std::string& wanted, int steps = 1);
  // Checks the node's derivatives against finite differences.
  void expect_gradients(lang::Value value) const;

  Graph graph;
  lang::Builder builder{graph};

 private:
  lang::Value declared(Role role, const std::string& text);
};

}  // namespace toposc::testing
