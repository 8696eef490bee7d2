#include <doctest/doctest.h>

#include <algorithm>

#include "io/file.h"
#include "shell.h"

namespace toposc {
namespace {

// y = w . x, with a loss of `size` times that. In f16, 2049 rounds to 2048; in bf16, 257 rounds to 256 too.
std::string dot_graph(const std::string& size) {
  return R"({"toposc": 1, "inputs": {"x": {"shape": [1, 6], "value": [[2049, 257, 1, 0, 0, 0]]}},
    "params": {"w": {"shape": [1, 6], "init": 1}},
    "nodes": {"y": {"op": "linear", "in": ["x", "w"]},
              "loss": {"op": "mul", "in": [{"op": "sum", "in": ["y"]}, )" +
         size + R"(]}},
    "outputs": ["y"], "train": {"loss": "loss", "optimizer": "sgd"}})";
}

TEST_CASE("--precision rounds the operands of products alike on every device, and a plan keeps it") {
  const Shell shell;
  write_file(shell / "dot.json", dot_graph("1"));
  for (const std::string device : {"cpu", "reference", "vulkan"}) {
    for (const auto& [precision, sum] :
         {std::pair("f32", 2307.0), std::pair("f16", 2306.0), std::pair("bf16", 2305.0)}) {
      shell.succeed(cat("run dot.json -o y.npz --device ", device, " --precision ", precision));
      CHECK(shell.load("y.npz").at("y") == Numbers{sum});
    }
  }
  CHECK(shell.toposc("build dot.json --device cpu --precision bf16").err.find("no bf16 matrices") !=
        std::string::npos);
  shell.succeed("run dot.plan -o y.npz --device cpu --verify");
  CHECK(shell.load("y.npz").at("y") == Numbers{2305});
  CHECK(shell.refuse("run dot.plan --precision f16").find("--precision") != std::string::npos);
  shell.succeed("build dot.plan --device cpu --precision f32");
  shell.succeed("run dot.plan -o y.npz --device cpu");
  CHECK(shell.load("y.npz").at("y") == Numbers{2307});
  CHECK(shell.refuse("plan dot.json --precision f64", 2).find("f32, f16 or bf16") != std::string::npos);
}

TEST_CASE("in f16 the loss's scale saves a gradient that would vanish, in weights that stay f32") {
  const Shell shell;
  write_file(shell / "dot.json", dot_graph("9.313225746154785e-10"));  // 2^-30.
  shell.succeed("train dot.json --precision f16 --steps 1 --lr 1024 -o w.safetensors");
  CHECK(shell.load("w.safetensors").at("w") ==
        Numbers{1 - 0x1p-9, 1 - (257 * 0x1p-20), 1 - 0x1p-20, 1, 1, 1});
}

TEST_CASE("in f16 a step whose gradient overflows is skipped, and the scale halves") {
  const Shell shell;
  write_file(shell / "dot.json", dot_graph("2"));  // f16 holds the scale times 2 once that is 2^14.
  shell.succeed(
      "train dot.json --precision f16 --steps 4 --lr 0.5 --momentum 0.5 --log log.jsonl --checkpoint "
      "c.safetensors -o w.safetensors");
  const Numbers losses = shell.logged("log.jsonl", "loss");
  CHECK(std::ranges::count(losses, 2 * 2306) == 3);
  CHECK(shell.load("c.safetensors").at("optimizer.loss_scale") == Numbers{16384});
  CHECK(shell.load("w.safetensors").at("w")[2] == 1 - 1 - 1.5);
}

TEST_CASE("--tune keeps a plan's answers and its memory, and times each kernel only once") {
  const Shell shell;
  write_file(shell / "layer.json",
             R"({"toposc": 1, "params": {"x": {"shape": [24, 16], "init": "kaiming_uniform"}},
    "inputs": {"w": {"shape": [16, 16], "value": 0.25}},
    "nodes": {"y": {"op": "softmax", "in": [{"op": "linear", "in": ["x", "w"]}]}}, "outputs": ["y"]})");
  const Outcome first = shell.toposc("build layer.json --device vulkan --tune --no-cache");
  CHECK(first.err.find("1 kernels timed, 0 from the cache") != std::string::npos);
  shell.succeed("build layer.json --device vulkan --tune");
  CHECK(
      shell.toposc("build layer.json --device vulkan --tune").err.find("0 kernels timed, 1 from the cache") !=
      std::string::npos);
  shell.succeed("run layer.plan --device vulkan --verify");
  CHECK(shell.succeed("plan layer.plan --device vulkan --json") ==
        shell.succeed("plan layer.json --device vulkan --json"));
  CHECK(shell.refuse("build layer.json --device cpu --tune", 2).find("--device vulkan") != std::string::npos);
}

}  // namespace
}  // namespace toposc
