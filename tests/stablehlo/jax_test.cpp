// Exported graphs, run in JAX and compared with the reference interpreter.
#include <doctest/doctest.h>

#include "compiler/random_graph.h"
#include "io/tensor_file.h"
#include "model/model.h"
#include "ops/table.h"
#include "process.h"
#include "stablehlo/save.h"

namespace toposc::testing {
namespace {

std::string jax_python() {
  const char* chosen = std::getenv("TOPOSC_TEST_JAX");
  return chosen != nullptr ? chosen : TOPOSC_BINARY_DIR "/jax/bin/python";
}

bool lacks_jax() { return !std::filesystem::exists(jax_python()); }

// XLA compiles several times faster so. Setting XLA_FLAGS to nothing tests it as users have it.
std::string run_command() {
  return cat(
      "XLA_FLAGS=${XLA_FLAGS-'--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false'} ",
      "JAX_PLATFORMS=cpu '", jax_python(), "' \"$SOURCE/tools/run_stablehlo.py\" ");
}

Results results_in(const std::filesystem::path& path) {
  Results results;
  for (const TensorFile::Entry& entry : open_tensor_file(path).entries) results[entry.name] = entry.load();
  return results;
}

// Starting JAX is slow, so one run takes many graphs.
class Exports : public Workshop {
 public:
  explicit Exports(int steps = 1) : steps_(steps) {}

  // A variable that has no first value is given one.
  void add(const std::string& name, Graph graph) {
    for (Variable& variable : graph.variables) {
      const Type& type = graph.type_of(variable.node);
      if (!variable.initial)
        variable.initial = [type](uint64_t) {
          return tensor_of(cat(type, is_float(type.dtype) ? " -1 1" : " 0 5"));
        };
    }
    Model model;
    model.graph = std::move(graph);
    stablehlo::save(*this / (name + ".mlir"), model.graph, model.values());
    try {
      wanted_[name] = model.run(Device::Reference, steps_);
    } catch (const Error& error) {
      faults_.push_back(cat(name, ".mlir: error: ", error.what(), "\n"));
    }
  }

  // An output whose name ends in '!' is held to the tolerance element by element.
  void check(double tolerance) const {
    CHECK(succeeds(cat(run_command(), "--steps ", steps_, " *.mlir")) == faults_.empty());
    const std::string complaints = read("err");
    for (const std::string& fault : faults_) CHECK_CONTAINS(complaints, fault);
    for (const auto& [name, wanted] : wanted_) {
      const std::filesystem::path path = *this / (name + ".results.safetensors");
      REQUIRE_MESSAGE(std::filesystem::exists(path), complaints);
      const Results found = results_in(path);
      for (const auto& [output, value] : wanted) {
        const std::string difference =
            mismatch(found.at(output), value, tolerance, output.ends_with('!') ? 0 : tolerance);
        CHECK_MESSAGE(difference.empty(), cat(name, ": ", output, ": ", difference));
      }
    }
  }

 private:
  int steps_;
  std::map<std::string, Results> wanted_;
  std::vector<std::string> faults_;
};

void add_row(Row& row, Model& model) {
  const size_t first_variable = model.graph.variables.size();
  const lang::Value y = row.build(model);
  model.builder.output(row.place() + (row.is_on_an_edge() ? "!" : ""), y);
  if (!is_float(y.dtype()) || (row.is_on_an_edge() && row.text("gradient").empty())) return;
  lang::Values inputs;
  for (const Variable& variable : std::span(model.graph.variables).subspan(first_variable)) {
    if (is_float(model.graph.type_of(variable.node).dtype))
      inputs.push_back(model.builder.value(variable.node));
  }
  const lang::Value cotangent = model.builder.constant(tensor_of(cat(y.type()), 7));
  for (const lang::Value gradient : lang::pull_back({y}, {cotangent}, inputs)) {
    if (gradient) model.builder.output(cat(row.place(), " gradient ", model.graph.outputs.size()), gradient);
  }
}

TEST_CASE("every op and its gradient runs in JAX, and fails where it should" * doctest::skip(lacks_jax())) {
  constexpr size_t kOutputsAtOnce = 100;
  Exports exports;
  std::optional<Model> batch(std::in_place);
  int count = 0;
  for (Row& row : table_rows()) {
    if (row.text("error").empty()) {
      add_row(row, *batch);
      if (batch->graph.outputs.size() < kOutputsAtOnce) continue;
      exports.add(cat("rows-", count++), batch->graph);
      batch.emplace();
    } else if (Model model; error_of([&] { model.builder.output("y", row.build(model)); }) == "no error") {
      exports.add(cat("fault-", count++), model.graph);
    }
  }
  exports.add("last-rows", batch->graph);
  exports.check(2e-5);
}

TEST_CASE("what StableHLO leaves open has toposc's meaning" * doctest::skip(lacks_jax())) {
  Model model;
  const auto output = [&](lang::Value value) {
    model.builder.output(cat("y", model.graph.outputs.size(), "!"), value);
  };
  for (int from = 0; from < kDTypeCount; ++from) {
    const lang::Value x =
        model.input(cat(static_cast<DType>(from), "[12] = 0 1 -1 2.5 127 128 -129 70000 3e9 -1e19 inf nan"));
    for (int to = 0; to < kDTypeCount; ++to) output(cast(x, static_cast<DType>(to)));
    if (!is_integer(x.dtype())) continue;
    const lang::Value other = model.input(cat(x.dtype(), "[12] = 0 -1 7 8 15 16 31 0 64 -1 1 63"));
    for (const ScalarOp op : {ScalarOp::Div, ScalarOp::Rem, ScalarOp::ShiftLeft, ScalarOp::ShiftRight})
      output(lang::map(op, {x, other}));
  }
  const lang::Value left = model.input("f32[4,2] = 0 1 1 0 1 -1 0 0");
  output(contract(left, {0, 2}, model.input("f32[2,5] = inf -inf nan inf 2 3 inf 4 inf -inf"), {2, 1}, {0, 1},
                  true));
  const lang::Value picks = model.input("i64[2,4] = 1 -1 1 3 0 0 2 0");
  output(gather(model.input("f32[2,3,2]"), picks, 1));
  output(scatter(model.input("f32[2,3]"), picks, model.input("f32[2,4]"), std::nullopt, 1));
  output(erf(model.input("f32[4000] -5 5")));
  output(erf(model.input("f32[5] = 1e-30 0 inf -inf nan")));
  Exports exports;
  exports.add("edges", model.graph);
  exports.check(1e-6);

  Model wide;
  wide.builder.output("erf!", erf(wide.input("f64[4000] -7 7")));
  Exports precise;
  precise.add("erf", wide.graph);
  precise.check(1e-14);
}

TEST_CASE("random graphs run in JAX" * doctest::skip(lacks_jax())) {
  Exports exports(/*steps=*/2);
  for (auto [seed, last] = seed_range(40); seed <= last; ++seed) {
    RandomGraph random(seed);
    // Against these, a result that should be zero may be a rounding error.
    for (Output& output : random.graph.outputs) output.node = (random.builder.value(output.node) + 0.01).id();
    exports.add(cat("seed-", seed), random.graph);
  }
  exports.check(2e-4);
}

TEST_CASE("the examples and their training steps run in JAX" * doctest::skip(lacks_jax())) {
  const Dims language = {{"length", 2}, {"context", 4}, {"width", 8},
                         {"heads", 2},  {"layers", 1},  {"vocabulary", 11}};
  const auto with = [](Dims dims, Dims more) {
    dims.merge(more);
    return dims;
  };
  const std::map<std::string, Dims> examples = {
      {"moons", {}},
      {"mlp", {{"batch", 4}}},
      {"lenet", {{"batch", 2}}},
      {"char-gpt", {{"batch", 2}, {"context", 8}, {"width", 16}, {"layers", 1}}},
      {"gpt2", with(language, {{"positions", 6}})},
      {"llama", with(language, {{"hidden", 12}, {"kv_heads", 1}})}};
  Exports exports(/*steps=*/3);
  for (const auto& [name, dims] : examples) {
    toposc::Model model({.path = cat(TOPOSC_SOURCE_DIR "/graphs/", name, ".json"), .graph = {.dims = dims}});
    exports.add(name, model.graph());
    if (dims.contains("vocabulary")) continue;
    // Adam would magnify the rounding in a gradient that should be zero.
    exports.add(
        name + "-step",
        model.variant({.purpose = Purpose::Training, .dims = dims, .train = {{"eps", "0.01"}}}).graph());
  }
  exports.check(1e-4);
}

TEST_CASE_FIXTURE(Workshop, "an exported training step trains as toposc does" * doctest::skip(lacks_jax())) {
  write("odd.json", R"({"toposc": 1, "name": "a \"b\"\n", "inputs": {"é\"\\": {"value": [1, 2, 3]}},
    "params": {"w": {"shape": [3], "init": "normal"}, "bias": {"value": 0.5, "frozen": true}}, "outputs": ["y"],
    "nodes": {"y": {"op": "dropout", "in": [{"op": "add", "in": ["w", "bias"]}]}, "loss": {"op": "mse_loss", "in": ["y", "é\"\\"]}}})");
  output_of("toposc build odd.json --train --lr 0.1 --seed 3 --emit stablehlo\n" + run_command() +
            "odd.mlir --steps 20\n" +
            "toposc train odd.json --lr 0.1 --seed 3 --device reference --steps 20 -o own.safetensors");
  CHECK(mismatch(results_in(*this / "odd.results.safetensors").at("w"),
                 results_in(*this / "own.safetensors").at("w")) == "");
  CHECK_CONTAINS(complaint_of("toposc build odd.json -o odd.mlir --distributed"), "cannot be exported");
  CHECK_CONTAINS(complaint_of("toposc build odd.json -o odd.mlir --weights odd.args.safetensors"),
                 "would replace");
}

}  // namespace
}  // namespace toposc::testing
