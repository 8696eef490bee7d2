#include "table.h"

#include <doctest/doctest.h>

#include <cmath>
#include <set>

#include "autodiff/derivative.h"

namespace toposc::testing {
namespace {

using lang::Value;

struct Digest {
  double sum = 0;
  double magnitude = 0;
};

Digest digest_of(const Tensor& tensor) {
  const Tensor weights = tensor_of(cat("f64[", tensor.count(), "] -1 1"), 0);
  Digest digest;
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const double term = tensor.at(i).as_real() * weights.at(i).as_real();
    digest.sum += term;
    digest.magnitude += std::abs(term);
  }
  return digest;
}

void expect_spelled(const Tensor& found, const std::string& wanted, bool is_on_an_edge) {
  if (wanted.find('=') != std::string::npos) {
    CHECK(mismatch(found, tensor_of(wanted), 1e-5, is_on_an_edge ? 0 : 1e-5) == "");
    return;
  }
  const size_t tilde = wanted.find('~');
  CHECK(found.type() == tensor_of(wanted.substr(0, tilde)).type());
  if (tilde == std::string::npos) return;
  const Digest digest = digest_of(found);
  const double tolerance = (is_narrow_float(found.dtype()) ? 1e-3 : 2e-6) * digest.magnitude;
  CHECK_MESSAGE(std::abs(digest.sum - std::stod(wanted.substr(tilde + 1))) <= tolerance, "the sum is ",
                digest.sum);
}

lang::Values float_inputs(Model& model) {
  lang::Values inputs;
  for (const Variable& variable : model.graph.variables) {
    if (is_float(model.graph.type_of(variable.node).dtype))
      inputs.push_back(model.builder.value(variable.node));
  }
  return inputs;
}

Value pattern_like(Model& model, Value like) {
  return model.builder.constant(tensor_of(cat(like.type()), 7));
}

// Those that are not plainly zero, for an arbitrary cotangent.
lang::Values input_gradients(Model& model, Value y) {
  if (!is_float(y.dtype())) return {};
  lang::Values gradients = lang::pull_back({y}, {pattern_like(model, y)}, float_inputs(model));
  std::erase_if(gradients, [](Value gradient) { return !gradient; });
  return gradients;
}

std::string failure_of(Row& row, Device device) {
  try {
    Model model;
    model.builder.output("y", row.build(model));
    model.run(device);
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

// Calls `check(row, model, y)` for each row that has a result.
void for_each_result(const std::function<void(const Row&, Model&, Value)>& check) {
  for (Row& row : table_rows()) {
    if (!row.text("error").empty()) continue;
    INFO(row.place());
    Model model;
    CHECK_NOTHROW(check(row, model, row.build(model)));
  }
}

Value sum_of_products(Value a, Value b) {
  return sum(cast(a, DType::F64) * cast(b, DType::F64), lang::axes_between(0, a.rank()));
}

}  // namespace

TEST_CASE("every op has a row in the table") {
  std::set<std::string, std::less<>> tested;
  for (const Row& row : table_rows()) {
    if (!row.text("expect").empty()) tested.insert(row.text("op"));
  }
  for (const lang::Op* op : lang::all_ops()) CHECK_MESSAGE(tested.contains(op->name), op->name);
  CHECK(tested.size() == lang::all_ops().size());
}

TEST_CASE("the reference gives each row's result") {
  for_each_result([](const Row& row, Model& model, Value y) {
    expect_spelled(model.evaluate(y), row.text("expect"), row.is_on_an_edge());
    if (row.text("gradient").empty()) return;
    const Value gradient = model.op("grad", {model.op("sum", {y}), float_inputs(model).front()});
    expect_spelled(model.evaluate(gradient), row.text("gradient"), true);
  });
}

TEST_CASE("each bad row fails with its message") {
  for (Row& row : table_rows()) {
    if (row.text("error").empty()) continue;
    for (const Device device : all_devices()) {
      const std::string message = failure_of(row, device);
      CHECK_MESSAGE(message.find(row.text("error")) != std::string::npos, row.place(), ": ", message);
    }
  }
}

TEST_CASE("first and second derivatives match finite differences") {
  for_each_result([](const Row& row, Model& model, Value y) {
    if (row.is_on_an_edge() || !is_float(y.dtype())) return;
    model.expect_gradients(y);
    // Squared, so that the cotangent depends on the inputs too.
    for (const Value gradient : input_gradients(model, model.op("square", {y})))
      model.expect_gradients(gradient);
  });
}

TEST_CASE("forward mode is the transpose of reverse mode") {
  for_each_result([](const Row& row, Model& model, Value y) {
    if (row.is_on_an_edge() || y.dtype() != DType::F32) return;
    for (const Value x : float_inputs(model)) {
      const Value tangent = pattern_like(model, x);
      const Value cotangent = pattern_like(model, y);
      const double forward = model.evaluate(sum_of_products(jvp(y, x, tangent), cotangent)).at(0).as_real();
      const double reverse = model.evaluate(sum_of_products(vjp(y, x, cotangent), tangent)).at(0).as_real();
      CHECK(forward == doctest::Approx(reverse).epsilon(1e-4));
    }
  });
}

TEST_CASE("the compiled device agrees with the reference on results and gradients") {
  for_each_result([](const Row& row, Model& model, Value y) {
    model.builder.output("y", y);
    if (!row.is_on_an_edge() || !row.text("gradient").empty()) {
      for (const Value gradient : input_gradients(model, y))
        model.builder.output(cat("gradient", model.graph.outputs.size()), gradient);
    }
    const Results found = model.run(device_under_test());
    const Results wanted = model.run(Device::Reference);
    CHECK(mismatch(found, wanted, 2e-5, 2e-5) == "");
    if (row.is_on_an_edge()) CHECK(mismatch(found.at("y"), wanted.at("y"), 2e-5) == "");
  });
}

}  // namespace toposc::testing
