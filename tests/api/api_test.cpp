#include <toposc.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <future>

#include "guarded.h"
#include "io/tensor_file.h"
#include "process.h"

namespace toposc {
namespace {

constexpr std::array kDevices = {"cpu", "vulkan"};

// y = total + scale * x[pick], and the total becomes y.
constexpr const char* kTally = R"({"toposc": 1,
  "inputs": {"x": {"shape": [3, 2]}, "pick": {"dtype": "i64", "shape": []}, "scale": {"shape": [], "value": 2}},
  "state": {"total": {"shape": [2], "init": 1, "next": "y"}},
  "nodes": {"row": {"op": "gather", "in": ["x", "pick"]}, "again": {"op": "gather", "in": ["row", "pick"]},
            "y": {"op": "add", "in": ["total", {"op": "mul", "in": ["row", "scale"]}]}},
  "outputs": ["y", "again"]})";

// Its padding and its odd sizes make kernels reach for both edges of the input.
constexpr const char* kConvolution = R"({"toposc": 1,
  "inputs": {"x": {"shape": [3, 5, 61, 59]}},
  "params": {"w": {"shape": [21, 5, 3, 3], "init": "kaiming_uniform"}},
  "nodes": {"y": {"op": "conv2d", "in": ["x", "w"], "padding": 1}},
  "outputs": ["y"]})";

using PlanHandle = std::unique_ptr<toposc_plan, decltype(&toposc_close)>;
using InstanceHandle = std::unique_ptr<toposc_instance, decltype(&toposc_destroy)>;

// "ok", or the status and the message.
std::string outcome(toposc_status status) {
  return status == TOPOSC_OK ? "ok"
                             : cat(status == TOPOSC_FAILED ? "failed: " : "bad call: ", toposc_error());
}

PlanHandle build_and_open(const Workshop& shop, const std::string& arguments) {
  shop.output_of("toposc build -o m.plan " + arguments);
  toposc_plan* plan = nullptr;
  REQUIRE(outcome(toposc_open((shop / "m.plan").c_str(), &plan)) == "ok");
  return {plan, toposc_close};
}

InstanceHandle instance_of(const PlanHandle& plan) {
  toposc_instance* instance = nullptr;
  REQUIRE(outcome(toposc_create(plan.get(), 0, &instance)) == "ok");
  return {instance, toposc_destroy};
}

struct Tally {
  explicit Tally(const std::string& device)
      : plan(build_and_open(shop, cat(shop.write("m.json", kTally), " --device ", device))) {}

  const toposc_tensor* tensor(toposc_role role, const char* name) const {
    return toposc_find(plan.get(), role, name);
  }
  std::string bind(toposc_role role, const char* name, auto& data) const {
    return outcome(toposc_bind(instance.get(), tensor(role, name), &data, sizeof data));
  }
  std::string step() const { return outcome(toposc_step(instance.get())); }

  Workshop shop;
  PlanHandle plan;
  InstanceHandle instance = instance_of(plan);
  std::array<float, 6> x = {1, 2, 3, 4, 5, 6};
  int64_t pick = 1;
  std::array<float, 2> y{};
};

TEST_CASE("a plan lists its tensors") {
  const Tally tally("cpu");
  std::vector<std::string> listed;
  while (const toposc_tensor* each = toposc_tensor_at(tally.plan.get(), listed.size())) {
    listed.push_back(cat(each->role, " ", each->name, " ", each->dtype, "[",
                         join(std::span(each->shape, each->rank)), "] ", each->bytes));
  }
  CHECK(join(listed, "; ") ==
        "0 x f32[3, 2] 24; 0 pick i64[] 8; 0 scale f32[] 4; 1 total f32[2] 8; 2 y f32[2] 8; 2 again f32[] 4");
  CHECK(tally.tensor(TOPOSC_INPUT, "pik") == nullptr);
  CHECK_CONTAINS(toposc_error(), "did you mean 'pick'");
}

TEST_CASE("steps use bound buffers, carry state, and go on after a failed check") {
  for (const std::string device : kDevices) {
    CAPTURE(device);
    Tally tally(device);
    toposc_instance* instance = tally.instance.get();
    const toposc_tensor* total = tally.tensor(TOPOSC_STATE, "total");
    CHECK(tally.bind(TOPOSC_INPUT, "x", tally.x) == "ok");
    CHECK(tally.step() == "bad call: the input 'pick' has no value; bind it or write it");
    CHECK(tally.bind(TOPOSC_INPUT, "pick", tally.pick) == "ok");
    CHECK(tally.bind(TOPOSC_OUTPUT, "y", tally.y) == "ok");
    CHECK(tally.step() == "ok");
    CHECK(tally.y == std::array<float, 2>{7, 9});

    tally.pick = 3;
    CHECK_CONTAINS(tally.step(), "m.json:4:");
    tally.pick = 0;
    CHECK(toposc_reset(instance) == TOPOSC_OK);
    const float scale = 10;
    CHECK(toposc_write(instance, tally.tensor(TOPOSC_INPUT, "scale"), &scale, sizeof scale) == TOPOSC_OK);
    CHECK(tally.step() == "ok");
    CHECK(tally.y == std::array<float, 2>{11, 21});

    std::array<float, 2> values = {100, 200};
    CHECK(toposc_write(instance, total, &values, sizeof values) == TOPOSC_OK);
    CHECK(toposc_bind(instance, tally.tensor(TOPOSC_OUTPUT, "y"), nullptr, 0) == TOPOSC_OK);
    const toposc_tensor* y = tally.tensor(TOPOSC_OUTPUT, "y");
    tally.plan.reset();
    CHECK(tally.step() == "ok");
    CHECK(tally.y == std::array<float, 2>{11, 21});
    for (const toposc_tensor* each : {total, y}) {
      values = {};
      CHECK(toposc_read(instance, each, &values, sizeof values) == TOPOSC_OK);
      CHECK(values == std::array<float, 2>{110, 220});
    }
  }
}

TEST_CASE("a call that breaks a rule is refused with the reason") {
  Tally tally("cpu");
  const Tally other("cpu");
  toposc_instance* instance = tally.instance.get();
  const toposc_tensor* y = tally.tensor(TOPOSC_OUTPUT, "y");
  CHECK(tally.bind(TOPOSC_INPUT, "x", tally.y) ==
        "bad call: expected 24 bytes for 'x', which is f32[3, 2], found 8");
  CHECK_CONTAINS(tally.bind(TOPOSC_STATE, "total", tally.y), "is state");
  CHECK(tally.bind(TOPOSC_INPUT, "absent", tally.y) == "bad call: the tensor is NULL");
  CHECK_CONTAINS(outcome(toposc_bind(instance, y, reinterpret_cast<char*>(&tally.x) + 1, 8)), "not aligned");
  CHECK_CONTAINS(outcome(toposc_bind(instance, other.tensor(TOPOSC_OUTPUT, "y"), &tally.y, 8)),
                 "not one that");
  CHECK_CONTAINS(outcome(toposc_read(instance, y, &tally.y, 8)), "no step has written 'y'");
  CHECK_CONTAINS(outcome(toposc_read(instance, y, nullptr, 8)), "is NULL");
  CHECK_CONTAINS(outcome(toposc_write(instance, y, &tally.y, 8)), "is an output");
  CHECK(outcome(toposc_step(nullptr)) == "bad call: the instance is NULL");
  toposc_instance* second = instance;
  CHECK_CONTAINS(outcome(toposc_create(tally.plan.get(), 1, &second)), "expected device 0");
  CHECK(second == nullptr);

  tally.bind(TOPOSC_INPUT, "x", tally.x);
  tally.bind(TOPOSC_INPUT, "pick", tally.pick);
  CHECK(toposc_bind(instance, y, &tally.x[4], 8) == TOPOSC_OK);
  CHECK(tally.step() == "bad call: the buffers of 'x' and 'y' overlap");
  tally.bind(TOPOSC_OUTPUT, "y", tally.y);
  tally.bind(TOPOSC_INPUT, "scale", tally.x[0]);
  CHECK(tally.step() == "ok");
}

TEST_CASE("a plan that is damaged anywhere, cut short or for another processor gives an error") {
  const Tally tally("cpu");
  const std::string whole = tally.shop.read("m.plan");
  const auto open_file = [&](const std::string& name) {
    toposc_plan* plan = tally.plan.get();
    const std::string result = outcome(toposc_open((tally.shop / name).c_str(), &plan));
    CHECK(plan == nullptr);
    return result;
  };
  for (size_t position = 0; position < whole.size(); position += 1 + (position / 16)) {
    std::string changed = whole;
    changed[position] ^= 4;
    for (const std::string& content : {changed, whole.substr(0, position)}) {
      tally.shop.write("bad.plan", content);
      CHECK_CONTAINS(open_file("bad.plan"), "failed: " + (tally.shop / "bad.plan: ").string());
    }
  }
  CHECK_CONTAINS(open_file("absent.plan"), "No such file");
  CHECK_CONTAINS(open_file("m.json"), "expected a plan");
  tally.shop.output_of(
      "[[ $(uname -m) == aarch64 ]] && t=x86-64-v3 || t=aarch64; toposc build m.json --target $t -o "
      "far.plan");
  CHECK_CONTAINS(open_file("far.plan"), "the plan is for ");
}

TEST_CASE("instances on several threads stay inside their buffers, and agree with the reference") {
  const Workshop shop;
  const PlanHandle plan = build_and_open(shop, cat(shop.write("m.json", kConvolution), " --threads 2"));
  const Tensor x({DType::F32, {3, 5, 61, 59}});
  for (int64_t i = 0; i < x.count(); ++i) x.set(i, Scalar::real(DType::F32, std::sin(i)));
  save_tensors(shop / "x.npy", {{{"x", x}}});
  shop.output_of("toposc run m.json --device reference --input x.npy -o y.npy");
  const std::vector<double> wanted = values_of(open_tensor_file(shop / "y.npy").entries[0].load());
  const auto agrees = [&](const InstanceHandle& instance, bool guards_end) {
    char* input = guarded_bytes(x.bytes().size(), guards_end);
    auto* output = reinterpret_cast<float*>(guarded_bytes(wanted.size() * sizeof(float), guards_end));
    std::memcpy(input, x.data(), x.bytes().size());
    toposc_bind(instance.get(), toposc_tensor_at(plan.get(), 0), input, x.bytes().size());
    toposc_bind(instance.get(), toposc_tensor_at(plan.get(), 1), output, wanted.size() * sizeof(float));
    for (int step = 0; step < 20; ++step) toposc_step(instance.get());
    return std::ranges::equal(wanted, std::span(output, wanted.size()),
                              [](double a, double b) { return std::abs(a - b) < 1e-4; });
  };
  std::vector<std::future<bool>> threads;
  for (int thread = 0; thread < 4; ++thread)
    threads.push_back(std::async(std::launch::async, agrees, instance_of(plan), thread % 2 == 0));
  for (std::future<bool>& thread : threads) CHECK(thread.get());
}

TEST_CASE("instances share their plan's weights") {
  const Workshop shop;
  const PlanHandle plan = build_and_open(shop, R"("$SOURCE/graphs/mlp.json" --dim batch=1 --dim width=8192)");
  const auto resident_bytes = [] {
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages * sysconf(_SC_PAGESIZE);
  };
  const int64_t before = resident_bytes();
  std::vector<InstanceHandle> instances;
  std::array<float, 784> image{};
  for (int i = 0; i < 4; ++i) {
    toposc_instance* instance = instances.emplace_back(instance_of(plan)).get();
    toposc_bind(instance, toposc_tensor_at(plan.get(), 0), &image, sizeof image);
    CHECK(toposc_step(instance) == TOPOSC_OK);
  }
  CHECK(resident_bytes() - before < 8192 * sizeof image);
}

TEST_CASE("a training plan reaches the weights that the program does") {
  for (const std::string device : kDevices) {
    const Workshop shop;
    const std::string model = R"("$SOURCE/graphs/moons.json" --device )" + device;
    const PlanHandle plan = build_and_open(shop, model + " --train");
    const InstanceHandle instance = instance_of(plan);
    for (int step = 0; step < 10; ++step) REQUIRE(toposc_step(instance.get()) == TOPOSC_OK);
    shop.output_of("toposc train --steps 10 -o w.safetensors " + model);
    for (const TensorFile::Entry& entry : open_tensor_file(shop / "w.safetensors").entries) {
      const Tensor found(entry.load().type());
      toposc_read(instance.get(), toposc_find(plan.get(), TOPOSC_STATE, entry.name.c_str()), found.data(),
                  found.bytes().size());
      CHECK_MESSAGE(values_of(found) == values_of(entry.load()), entry.name, " on ", device);
    }
  }
}

}  // namespace
}  // namespace toposc
