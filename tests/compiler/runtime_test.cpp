#include <doctest/doctest.h>

#include <algorithm>

#include "base/cpu_target.h"
#include "compiler/harness.h"
#include "plan/verify.h"
#include "runtime/plan_codec.h"

namespace toposc::testing {
namespace {

void add_two_layers(TestGraph& net) {
  lang::Value x = net.input({20, 40});
  for (int layer = 0; layer < 2; ++layer)
    x = net.call("softmax", {net.call("gelu", {net.call("linear", {x, net.parameter({40, 40})})})},
                 {{"axis", 1}});
  net.output(x);
}

TEST_CASE("panels are padded, and unpack to what was packed") {
  const Tensor matrix({DType::I16, {2, 5}});
  for (int i = 0; i < 10; ++i) matrix.set(i, Scalar::integer(DType::I16, i + 1));
  const Layout panels = {{2, 5}, {{3, 2, 1}, {2, 5, 0}, {2, 1, 1}}};
  std::array<int16_t, 12> packed{};
  pack(matrix, panels, reinterpret_cast<std::byte*>(packed.data()));
  CHECK(packed == std::array<int16_t, 12>{1, 2, 6, 7, 3, 4, 8, 9, 5, 0, 10, 0});
  const Tensor restored(matrix.type());
  unpack(reinterpret_cast<std::byte*>(packed.data()), panels, restored);
  CHECK(std::ranges::equal(restored.bytes(), matrix.bytes()));
}

TEST_CASE("a plan survives encoding, and a cut one is refused") {
  TestGraph net;
  add_two_layers(net);
  const std::string bytes = encode_plan(net.plan());
  const auto view = std::as_bytes(std::span(bytes));
  CHECK(encode_plan(decode_plan(view)) == bytes);
  CHECK_THROWS_AS(decode_plan(view.first(view.size() / 2)), Error);
}

TEST_CASE("the verifier finds overlaps and uses outside a lifetime") {
  TestGraph net;
  add_two_layers(net);
  const Plan plan = net.plan();
  Plan overlapping = plan;
  Plan short_lived = plan;
  for (size_t i = 0; i < plan.buffers.size(); ++i) {
    if (plan.buffers[i].space != Space::Arena) continue;
    overlapping.buffers[i].offset = 0;
    short_lived.buffers[i].last = plan.buffers[i].first;
  }
  CHECK_THROWS_WITH(verify(overlapping), "live buffers do not overlap");
  CHECK_THROWS_WITH(verify(short_lived), "a buffer is used only while it is live");
}

TEST_CASE("every target compiles, and one that this machine is not is refused by name") {
  if (device_under_test() != Device::Cpu) return;
  TestGraph net;
  add_two_layers(net);
  for (const CpuTarget& target : cpu_targets()) {
    const CompileOptions options = {.target = std::string(target.name)};
    if (runs_here(target)) {
      net.check_against_reference(options);
      continue;
    }
    const Scheduled scheduled = schedule(net.graph, options);
    const std::vector<KernelCode> code = generate_code(scheduled, options);
    CHECK_THROWS_WITH_AS(open(scheduled.plan, code, {}, options), doctest::Contains(options.target.c_str()),
                         Error);
  }
}

}  // namespace
}  // namespace toposc::testing
