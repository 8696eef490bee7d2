#include "model/model.h"

#include <doctest/doctest.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cmath>
#include <cstring>

#include "model/inputs.h"
#include "model/verify.h"
#include "scratch.h"

namespace toposc {
namespace {

constexpr const char* kGraph = R"({"toposc": 1, "inputs": {"x": {"shape": [3, 70], "value": 1}},
  "params": {"w": {"shape": [37, 70], "init": "normal"}, "gain": {"shape": [37], "init": "normal"}},
  "nodes": {"y": {"op": "mul", "in": [{"op": "linear", "in": ["x", "w"]}, {"op": "exp", "in": ["gain"]}]}},
  "outputs": ["y"]})";

std::vector<double> first_output(Model& model) {
  const std::unique_ptr<Session> session = model.open();
  write_inputs(*session, complete_inputs(model, {}));
  session->step();
  return values_of(read_ports(*session, Port::Kind::Output).at(0).tensor);
}

TEST_CASE("rounding is no difference, and anything more is") {
  const auto differs = [](DType dtype, double expected, double found) {
    return !describe_difference(tensor_of({dtype, {2}}, {1000, expected}),
                                tensor_of({dtype, {2}}, {1000, found}))
                .empty();
  };
  CHECK(!differs(DType::F32, 0, 0.01));
  CHECK(!differs(DType::F32, NAN, -NAN));
  CHECK(!differs(DType::F32, INFINITY, INFINITY));
  CHECK(differs(DType::F32, 0, 1));
  CHECK(differs(DType::F32, 0, NAN));
  CHECK(differs(DType::F32, INFINITY, 0));
  CHECK(differs(DType::F64, 0, 0.01));
  CHECK(differs(DType::I32, 0, 1));
}

TEST_CASE("a session that strays from the reference fails with its own status") {
  const Scratch scratch;
  Model model({.path = scratch.write("graph.json", kGraph)});
  const TensorMap inputs = complete_inputs(model, {});
  const std::unique_ptr<Session> session = model.open({{"gain", Tensor({DType::F32, {37}})}});
  write_inputs(*session, inputs);
  ExitStatus status = ExitStatus::Done;
  try {
    verified_step(model, *session, inputs);
  } catch (const Error& error) {
    CHECK_CONTAINS(error.what(), "'y' differs from the reference: element 0 of f32[3, 37]");
    status = error.status;
  }
  CHECK(status == ExitStatus::ResultsDiffer);
}

TEST_CASE(
    "a plan of another format version does not run, but is rebuilt with its packed and folded weights") {
  const Scratch scratch;
  Model original({.path = scratch.write("graph.json", kGraph), .seed = 3});
  original.save(scratch / "old.plan");
  std::string bytes = scratch.read("old.plan");
  bytes[8] = 99;
  const size_t covered = bytes.size() - sizeof(uint64_t);
  const uint64_t checksum = XXH3_64bits(bytes.data(), covered);
  std::memcpy(&bytes[covered], &checksum, sizeof(checksum));
  const std::filesystem::path old = scratch.write("old.plan", bytes);

  CHECK_CONTAINS(error_of([&] { Model({.path = old}); }), "found 99; rebuild it");
  Model({.path = old, .seed = 4, .rebuild = true}).save(scratch / "new.plan");
  Model rebuilt({.path = scratch / "new.plan"});
  CHECK(first_output(rebuilt) == first_output(original));
}

}  // namespace
}  // namespace toposc
