#include "model.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "reference/gradient_check.h"

namespace toposc::testing {
namespace {

// In (0, 1), and rarely the same twice.
double scattered(int64_t index, int64_t salt) {
  constexpr int64_t kPrime = 10007;
  const int64_t hash =
      (((index + 1) % kPrime * ((index + 1 + salt) % kPrime) * 7919) + (salt * 104729)) % kPrime;
  return (static_cast<double>(hash) + 0.5) / kPrime;
}

std::vector<double> numbers_in(std::string text) {
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  std::vector<double> numbers;
  for (std::string word; words >> word;) numbers.push_back(std::stod(word));
  return numbers;
}

}  // namespace

Tensor tensor_of(const std::string& text, int salt) {
  const size_t open = text.find('[');
  const size_t close = text.find(']');
  const std::vector<double> sizes = numbers_in(text.substr(open + 1, close - open - 1));
  const DType dtype = parse_dtype(text.substr(0, open)).value_or(DType::F32);
  Tensor tensor({dtype, {sizes.begin(), sizes.end()}});
  const size_t equals = text.find('=');
  const bool is_listed = equals != std::string::npos;
  std::vector<double> numbers = numbers_in(text.substr((is_listed ? equals : close) + 1));
  if (is_listed && numbers.size() == 1)
    return Tensor::filled(tensor.shape(), Scalar::real(dtype, numbers[0]));
  if (!is_listed && numbers.empty()) {
    const double high = is_integer(dtype) ? 9 : 2;
    numbers = {dtype == DType::Bool ? 0 : -high, high};
  }
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    const double value =
        is_listed ? numbers.at(i) : numbers[0] + ((numbers[1] - numbers[0]) * scattered(i, salt));
    tensor.set(i, Scalar::real(dtype, is_float(dtype) ? value : std::floor(value)));
  }
  return tensor;
}

std::string mismatch(const Tensor& found, const Tensor& wanted, double relative, double of_largest) {
  if (found.type() != wanted.type()) return cat("expected ", wanted.type(), ", found ", found.type());
  if (is_narrow_float(wanted.dtype())) relative = 1e-2;
  double largest = 0;
  for (int64_t i = 0; i < wanted.count(); ++i) {
    if (std::isfinite(wanted.at(i).as_real())) largest = std::max(largest, std::abs(wanted.at(i).as_real()));
  }
  for (int64_t i = 0; i < wanted.count(); ++i) {
    const double a = found.at(i).as_real();
    const double b = wanted.at(i).as_real();
    const bool is_close = is_float(wanted.dtype()) && std::isfinite(b) &&
                          std::abs(a - b) <= (relative * std::abs(b)) + (of_largest * largest);
    if (is_close || found.at(i) == wanted.at(i) || (std::isnan(a) && std::isnan(b))) continue;
    return cat("element ", i, ": expected ", wanted.at(i), ", found ", found.at(i));
  }
  return "";
}

std::string mismatch(const Results& found, const Results& wanted, double relative, double of_largest) {
  for (const auto& [name, value] : wanted) {
    const std::string difference = mismatch(found.at(name), value, relative, of_largest);
    if (!difference.empty()) return cat(name, ": ", difference);
  }
  return "";
}

lang::Value Model::variable(Role role, const std::string& name, const Tensor& value) {
  return builder.declare({.name = name, .role = role, .initial = [value](uint64_t) { return value; }},
                         value.type());
}

lang::Value Model::declared(Role role, const std::string& text) {
  const int number = static_cast<int>(graph.variables.size()) + 1;
  return variable(role, cat("v", number), tensor_of(text, number));
}

lang::Value Model::op(const std::string& name, const std::vector<lang::Operand>& operands,
                      lang::Attributes attributes) {
  builder.begin({.name = name, .op = name});
  return builder.finish(call(builder, name, operands, std::move(attributes)));
}

reference::Variables Model::values(uint64_t seed) const {
  return [this, seed](int index) { return graph.variables[index].initial(seed); };
}

Results Model::run(Device device, int steps, uint64_t seed) const {
  const std::unique_ptr<Session> session =
      open(graph, values(seed), {.device = device, .use_cache = false, .poison_arena = true});
  const std::vector<Port>& ports = session->ports();
  for (size_t port = 0; port < ports.size(); ++port) {
    if (ports[port].kind != Port::Kind::Input) continue;
    session->write(port,
                   std::ranges::find(graph.variables, ports[port].name, &Variable::name)->initial(seed));
  }
  for (int step = 0; step < steps; ++step) session->step();
  session->finish();
  Results results;
  for (size_t port = 0; port < ports.size(); ++port) {
    if (ports[port].kind == Port::Kind::Input) continue;
    const Tensor copy(ports[port].type);
    std::ranges::copy(session->read(port).bytes(), copy.data());
    results[ports[port].name] = copy;
  }
  return results;
}

void Model::expect(lang::Value value, const std::string& wanted, int steps) {
  graph.outputs = {{"y", value.id()}};
  for (const Device device : all_devices()) {
    CAPTURE(device);
    CHECK(mismatch(run(device, steps).at("y"), tensor_of(wanted)) == "");
  }
}

void Model::expect_gradients(lang::Value value) const {
  for (const reference::GradientCheck& check :
       reference::check_gradients(graph, value.id(), values(), 1, 1)) {
    CHECK_MESSAGE(check.agrees, check.variable, ": derivative ", check.derivative, ", difference ",
                  check.difference);
  }
}

}  // namespace toposc::testing
