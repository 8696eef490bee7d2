#include <doctest/doctest.h>

#include "shell.h"

namespace toposc {
namespace {

constexpr const char* kAffine = R"({"toposc": 1, "dims": {"rows": 1},
  "inputs": {"x": {"shape": ["rows", 2]}, "shift": {"value": 10}, "unused": {"shape": [3]}},
  "params": {"fc.weight": {"shape": [3, 2], "init": "normal"}},
  "state": {"count": {"dtype": "i64", "value": 0, "next": {"op": "add", "in": ["count", 1]}}},
  "weights": "affine.safetensors",
  "nodes": {"product": {"op": "linear", "in": ["x", "fc.weight"]}, "y": {"op": "add", "in": ["product", "shift"]}},
  "outputs": ["y", "count"]})";

struct Affine : Shell {
  Affine() {
    write("affine.json", kAffine);
    save("affine.safetensors", {{"fc.weight", tensor_of({DType::BF16, {3, 2}}, {1, 0, 0, 1, 2, 3})},
                                {"extra", Tensor({DType::I8, {1}})}});
    save("x.npy", {{"", tensor_of({DType::F64, {1, 2}}, {1, 2})}});
  }
};

TEST_CASE_FIXTURE(Affine, "run prints or saves the last step's outputs") {
  CHECK(succeed("run affine.json --input x=x.npy") == "y: f32[1, 3] =\n[[11, 12, 18]]\ncount: i64[] = 0\n");
  CHECK(succeed("run affine.json --input x=x.npy --json --node product") ==
        R"({"product": {"dtype": "f32", "shape": [1, 3], "value": [[1, 2, 8]]}})"
        "\n");
  save("in.npz", {{"x", tensor_of({DType::U8, {2, 2}}, {1, 0, 0, 1})},
                  {"shift", tensor_of({DType::I64, {}}, {0})},
                  {"unused", Tensor({DType::I8, {1}})}});
  CHECK(succeed("run affine.json --input in.npz --dim rows=2 --steps 3 --verify -o out.safetensors").empty());
  CHECK(load("out.safetensors") == std::map<std::string, Numbers>{{"y", {1, 0, 2, 0, 1, 3}}, {"count", {2}}});
}

TEST_CASE_FIXTURE(Affine, "state is saved and loaded") {
  succeed("run affine.json --input x=x.npy --steps 4 --save-state state.npz");
  CHECK_CONTAINS(succeed("run affine.json --input x=x.npy --load-state state.npz"), "count: i64[] = 4");
  CHECK_CONTAINS(refuse("run affine.json --input x=x.npy --load-state affine.safetensors"),
                 "no state named 'fc.weight'");
}

TEST_CASE_FIXTURE(Affine, "wrong inputs and weights are named") {
  CHECK_CONTAINS(refuse("run affine.json"), "no value for the input 'x'");
  CHECK_CONTAINS(refuse("run affine.json --input shfit=x.npy"), "did you mean 'shift'?");
  CHECK_CONTAINS(refuse("run affine.json --input x=x.npy --dim rows=2"),
                 "expected f32[2, 2], found f64[1, 2]");
  CHECK_CONTAINS(refuse("run affine.json --input affine.safetensors"), "none of its tensors is an input");
  CHECK_CONTAINS(refuse("run affine.json --input x=absent.npy"), "absent.npy: error: cannot read it");
  CHECK_CONTAINS(refuse("run affine.json --input x=x.npy -o out.npy"), "holds one tensor");
  CHECK_CONTAINS(refuse("run affine.json --input x=x.npy --node y -o x.npy", 2), "would replace");
  CHECK_CONTAINS(refuse("run affine.json --input x=x.npy -o affine.safetensors", 2), "would replace");
  save("other.npz", {{"net.fc.weight", Tensor({DType::F32, {3, 2}})}});
  CHECK_CONTAINS(refuse("run affine.json --input x=x.npy --weights other.npz"),
                 "no weight named 'fc.weight' in other.npz; there is a 'net.fc.weight'");
  save("other.npz", {{"fc.weight", Tensor({DType::F32, {2, 3}})}});
  CHECK_CONTAINS(refuse("run affine.json --input x=x.npy --weights other.npz"),
                 "expected f32[3, 2], found f32[2, 3]");
}

TEST_CASE_FIXTURE(Shell, "an error shows its line, and no control character") {
  write("bad.json",
        "{\"toposc\": 1, \"outputs\": [\"y\"],\r\n\t\"nodes\": {\"y\": {\"op\": \"rel\\u001b\"}}}\r\n");
  CHECK(refuse("run bad.json") ==
        "bad.json:2:24: error: unknown op 'rel\\x1b'; did you mean 'relu'?\n"
        "    2 |  \"nodes\": {\"y\": {\"op\": \"rel\\u001b\"}}}\n"
        "      |                        ^\n");
  write("long.json", R"({"doc": ")" + std::string(100000, 'x') + R"(", "toposc": 1, "nodes": 5})");
  CHECK(refuse("run long.json").size() < 400);
}

TEST_CASE_FIXTURE(Affine, "bad usage has status 2") {
  CHECK_CONTAINS(refuse("trian affine.json", 2), "did you mean 'train'?");
  CHECK_CONTAINS(refuse("run affine.json --step 2", 2), "did you mean '--steps'?");
  CHECK_CONTAINS(refuse("run affine.json --device gpu", 2), "--device: unknown device 'gpu'");
  CHECK_CONTAINS(refuse("train affine.json --optimizer adamm", 2), "did you mean 'adam'?");
  for (const char* arguments :
       {"", "run", "run affine.json --steps 0", "run affine.json --budget 1XB", "run affine.json --dim rows",
        "run affine.json --seed -1", "bench affine.json --runs 1 --seconds 1",
        "train affine.json --epochs 1 --steps 1", "train affine.json --resume"}) {
    refuse(arguments, 2);
  }
  CHECK_CONTAINS(succeed("run --help"), "--verify");
}

TEST_CASE_FIXTURE(Affine, "gradients are checked against finite differences") {
  CHECK_CONTAINS(succeed("run affine.json --input x=x.npy --check-gradients"), "ok      d y / d fc.weight");
  write("kink.json", R"({"toposc": 1, "inputs": {"x": {"value": 0}}, "outputs": ["y"],
    "nodes": {"y": {"op": "relu", "in": ["x"]}}})");
  CHECK_CONTAINS(refuse("run kink.json --check-gradients", 4), "d y / d x");
}

TEST_CASE_FIXTURE(Affine, "a built plan stands alone, and can be rebuilt from itself") {
  const std::string expected = succeed("run affine.json --input x=x.npy --steps 2");
  succeed("build affine.json");
  std::filesystem::remove(*this / "affine.json");
  std::filesystem::remove(*this / "affine.safetensors");
  CHECK(succeed("run affine.plan --input x=x.npy --steps 2 --verify") == expected);
  CHECK_CONTAINS(refuse("run affine.plan --dim rows=2"), "not built with this --dim");
  refuse("run affine.plan --input x=x.npy --budget 1", 3);

  succeed("build affine.plan --dim rows=2 -o wide.plan");
  save("x.npy", {{"", tensor_of({DType::F32, {2, 2}}, {1, 0, 0, 1})}});
  succeed("run wide.plan --input x=x.npy -o out.npz");
  CHECK(load("out.npz").at("y") == Numbers{11, 10, 12, 10, 11, 13});
}

TEST_CASE_FIXTURE(Affine, "a damaged plan is refused") {
  succeed("build affine.json");
  const std::string whole = read("affine.plan");
  for (const size_t at : {size_t{9}, whole.size() / 2, whole.size() - 1}) {
    std::string damaged = whole;
    damaged[at] ^= 1;
    for (const std::string& content : {damaged, whole.substr(0, at)}) {
      write("affine.plan", content);
      CHECK_CONTAINS(refuse("run affine.plan --input x=x.npy"), "checksum");
    }
  }
}

TEST_CASE_FIXTURE(Shell, "a plan's random nodes follow the seed of the run") {
  write("dice.json", R"({"toposc": 1, "nodes": {"y": {"op": "uniform", "shape": [4]}}, "outputs": ["y"]})");
  succeed("build dice.json");
  CHECK(succeed("run dice.plan --seed 5") == succeed("run dice.json --seed 5"));
  CHECK(succeed("run dice.plan --seed 5") != succeed("run dice.plan"));
}

TEST_CASE_FIXTURE(Affine, "bench reports a step, and a budget that cannot be met has status 3") {
  std::string figures = succeed("bench affine.json --warmup 0 --runs 7 --json --profile --trace trace.json");
  CHECK_CONTAINS(figures, R"("product")");
  std::erase(figures, '\n');
  write("figures.json", figures);
  CHECK(logged("figures.json", "runs") == Numbers{7});
  for (const char* key : {"median_ms", "compile_ms", "peak_rss_bytes"})
    CHECK(logged("figures.json", key).at(0) > 0);
  CHECK_CONTAINS(read("trace.json"), "traceEvents");
  refuse("build affine.json --budget 8", 3);
  CHECK(!std::filesystem::exists(*this / "affine.plan"));
}

}  // namespace
}  // namespace toposc
