#include <doctest/doctest.h>

#include <algorithm>

#include "compiler/harness.h"
#include "gpu/gpu.h"

namespace toposc::testing {
namespace {

struct OnDevice {
  explicit OnDevice(const TestGraph& test, const gpu::SessionOptions& options = {}) {
    const Scheduled scheduled = schedule(test.graph, {.device = Device::Vulkan});
    const VariableValues values = [&](int variable) { return test.graph.variables[variable].initial(0); };
    plan = scheduled.plan;
    session = gpu::open_session(plan, generate_code(scheduled, {}), weights_from(test.graph, plan, values),
                                options);
  }

  size_t port(std::string_view name) const {
    return std::ranges::find(session->ports(), name, &Port::name) - session->ports().begin();
  }
  void write(std::string_view name, const Tensor& value) const { session->write(port(name), value); }
  Tensor read(std::string_view name) const { return session->read(port(name)); }

  Plan plan;
  std::unique_ptr<Session> session;
};

// Without the random values that TestGraph would draw.
lang::Value bare_input(TestGraph& test, const std::string& name, const Type& type) {
  test.builder.begin({.name = name});
  return test.builder.declare({.name = name, .role = Role::Input}, type);
}

template <typename Element>
Tensor counting_modulo(const Type& type, int64_t period) {
  const Tensor tensor(type);
  auto* const elements = reinterpret_cast<Element*>(tensor.data());
  for (int64_t i = 0, count = type.count(); i < count; ++i) elements[i] = static_cast<Element>(i % period);
  return tensor;
}

TEST_CASE("a 300 MiB tensor is reached to its end, by a dispatch of 20 million points") {
  const Type type = {DType::F32, {20'000'000, 4}};
  TestGraph test;
  test.output(test.call("max", {bare_input(test, "x", type)}, {{"axis", int64_t{1}}}));
  const OnDevice device(test);
  device.write("x", counting_modulo<float>(type, 1'000'000));
  device.session->step();
  const Tensor largest = device.read("y0");
  const auto* const elements = reinterpret_cast<const float*>(largest.data());
  int64_t wrong = 0;
  for (int64_t i = 0; i < type.shape[0]; ++i)
    wrong += int{elements[i] != static_cast<float>(((4 * i) + 3) % 1'000'000)};
  CHECK(wrong == 0);
}

TEST_CASE("a contraction of length 3 million loses no term") {
  constexpr int64_t kLength = 3'000'001;
  TestGraph test;
  test.output(test.call("matmul", {bare_input(test, "a", {DType::F32, {2, kLength}}),
                                   bare_input(test, "b", {DType::F32, {kLength, 2}})}));
  const OnDevice device(test);
  device.write("a", counting_modulo<float>({DType::F32, {2, kLength}}, 2));
  device.write("b", counting_modulo<float>({DType::F32, {kLength, 2}}, 2));
  device.session->step();
  CHECK(device.read("y0").at(1).as_integer() == kLength / 2);
  CHECK(device.read("y0").at(3).as_integer() == (kLength / 2) + 1);
}

TEST_CASE("a scatter of 100,000 rows loses none") {
  const Type indices = {DType::I64, {100'000}};
  TestGraph test;
  const lang::Value table = bare_input(test, "table", {DType::F32, {50, 3}});
  const lang::Value rows =
      test.call("gather", {table, bare_input(test, "rows", indices)}, {{"axis", int64_t{0}}});
  test.output(test.call("grad", {test.call("sum", {rows}), table}));
  const OnDevice device(test);
  device.write("rows", counting_modulo<int64_t>(indices, 50));
  device.session->step();
  const Tensor counts = device.read("y0");
  for (int64_t i = 0; i < counts.count(); ++i) CHECK(counts.at(i).as_integer() == 2000);
}

TEST_CASE("small allocations and small transfers change no bit") {
  TestGraph test;
  lang::Value x = bare_input(test, "x", {DType::F32, {40, 33}});
  for (int layer = 0; layer < 3; ++layer)
    x = test.call("linear", {x, test.parameter({33, 33}), test.parameter({33})});
  test.output(x);
  const auto result = [&](const gpu::SessionOptions& options) {
    const OnDevice device(test, options);
    device.write("x", counting_modulo<float>({DType::F32, {40, 33}}, 7));
    device.session->step();
    return device.read("y0");
  };
  const Tensor whole = result({});
  CHECK(whole.at(0).as_real() != 0);
  CHECK(std::ranges::equal(whole.bytes(), result({.largest_block = 5000, .largest_transfer = 1001}).bytes()));
}

TEST_CASE("steps overlap, and each sees its own inputs and reports its own faults") {
  const Type index = {DType::I64, {}};
  TestGraph test;
  test.output(test.call("gather",
                        {bare_input(test, "table", {DType::F32, {5}}), bare_input(test, "i", index)},
                        {{"axis", int64_t{0}}}));
  const OnDevice device(test);
  const auto step = [&](int64_t i) {
    device.write("i", Tensor::filled({}, Scalar::integer(DType::I64, i)));
    device.session->step();
  };
  device.write("table", counting_modulo<float>({DType::F32, {5}}, 5));
  step(0);
  for (int64_t i = 1; i <= 5; ++i) {
    step(i);
    CHECK(device.session->read_previous(device.port("y0")).at(0).as_integer() == i - 1);
  }
  CHECK_THROWS_WITH_AS(device.session->finish(), doctest::Contains("gather"), Error);
  step(2);
  CHECK(device.read("y0").at(0).as_integer() == 2);
}

TEST_CASE("a profile times every launch") {
  TestGraph test;
  test.output(test.call("softmax", {test.input({300, 100})}, {{"axis", int64_t{1}}}));
  const OnDevice device(test);
  const std::vector<double> seconds = device.session->profile_step();
  CHECK(seconds.size() == device.plan.launches.size());
  for (const double launch : seconds) CHECK((launch > 0 && launch < 60));
}

TEST_CASE("a device that is not there, or is too small, is refused by name") {
  CHECK_THROWS_WITH_AS(gpu::open_session({}, {}, {}, {.device = 99}), doctest::Contains("no vulkan:99"),
                       Error);
  Plan plan;
  plan.space_bytes[0] = int64_t{1} << 50;
  CHECK_THROWS_WITH_AS(gpu::open_session(plan, {}, {}, {}), doctest::Contains("--budget"), Error);
}

}  // namespace
}  // namespace toposc::testing
