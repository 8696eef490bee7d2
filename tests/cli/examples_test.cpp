#include <doctest/doctest.h>

#include <random>

#include "shell.h"

namespace toposc {
namespace {

Tensor random_tensor(const Type& type, double low, double high) {
  std::mt19937 random(type.count());
  Numbers values(type.count());
  for (double& value : values) value = low + ((high - low) * static_cast<double>(random()) * 0x1p-32);
  return tensor_of(type, values);
}

TEST_CASE_FIXTURE(Shell, "the moons are learnt, and the saved weights run") {
  succeed("train $GRAPHS/moons.json -o moons.safetensors");
  succeed("run $GRAPHS/moons.json --weights moons.safetensors --seed 9 -o result.npz");
  CHECK(load("result.npz").at("accuracy").at(0) > 0.97);
}

TEST_CASE_FIXTURE(Shell, "the examples' losses fall, as they do on the reference") {
  save("data.npz", {{"image", random_tensor({DType::F32, {4, 784}}, 0, 1)},
                    {"label", random_tensor({DType::U8, {4}}, 0, 10)},
                    {"text", random_tensor({DType::U8, {4, 9}}, 0, 256)}});
  for (const char* model :
       {"mlp.json", "lenet.json", "char-gpt.json --dim context=8 --dim width=16 --dim layers=1"}) {
    const std::string command = cat("train $GRAPHS/", model, " --dim batch=4 --input data.npz --steps 4");
    succeed(command + " --log compiled.jsonl");
    succeed(command + " --log reference.jsonl --device reference");
    const Numbers losses = logged("compiled.jsonl", "loss");
    CHECK(losses.back() < losses.front());
    CHECK(are_close(losses, logged("reference.jsonl", "loss"), 1e-3));
  }
}

TEST_CASE_FIXTURE(Shell, "a language model repeats its prompt, and goes on from its cache") {
  save("prompt.npy", {{"", tensor_of({DType::I64, {2}}, {3, 5})}});
  std::vector<NamedTensor> weights;
  const auto add = [&](const std::string& name, const Shape& shape) {
    weights.push_back({name, random_tensor({DType::F32, shape}, -1, 1)});
  };
  const auto add_dense = [&](const std::string& name, int64_t from, int64_t to) {
    add(name + ".weight", {from, to});
    add(name + ".bias", {to});
  };
  add("wte.weight", {11, 8});
  add("wpe.weight", {6, 8});
  for (const std::string norm :
       {"h.0.ln_1", "h.0.ln_2", "ln_f", "model.norm", "model.layers.0.input_layernorm",
        "model.layers.0.post_attention_layernorm"}) {
    add(norm + ".weight", {8});
    add(norm + ".bias", {8});
  }
  add_dense("h.0.attn.c_attn", 8, 24);
  add_dense("h.0.attn.c_proj", 8, 8);
  add_dense("h.0.mlp.c_fc", 8, 32);
  add_dense("h.0.mlp.c_proj", 32, 8);
  add("model.embed_tokens.weight", {11, 8});
  for (const char* layer : {"self_attn.q", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"})
    add(cat("model.layers.0.", layer, "_proj.weight"), {8, 8});
  for (const char* layer : {"k", "v"}) add(cat("model.layers.0.self_attn.", layer, "_proj.weight"), {4, 8});
  save("weights.safetensors", weights);
  for (const char* model : {"gpt2.json --dim positions=6", "llama.json --dim hidden=8 --dim kv_heads=1"}) {
    const std::string command =
        cat("run $GRAPHS/", model,
            " --weights weights.safetensors --input prompt=prompt.npy --dim length=2 --dim context=6",
            " --dim width=8 --dim heads=2 --dim layers=1 --dim vocabulary=11");
    succeed(command + " --steps 5 --verify -o tokens.npy");
    const Numbers tokens = load("tokens.npy").at("");
    CHECK(Numbers{tokens.at(0), tokens.at(1), tokens.at(5)} == Numbers{3, 5, -1});
    CHECK(tokens.at(4) >= 0);
    CHECK_CONTAINS(refuse(command + " --steps 7"), "range");
  }
}

TEST_CASE_FIXTURE(Shell, "every graph in the manual of the format runs") {
  std::ostringstream page;
  page << std::ifstream(TOPOSC_SOURCE_DIR "/man/toposc-graph.7.md").rdbuf();
  const std::string text = page.str();
  const std::string fence = "```json\n";
  int count = 0;
  for (size_t at = 0; (at = text.find(fence, at)) != std::string::npos; ++count) {
    at += fence.size();
    write("example.json", text.substr(at, text.find("```", at) - at));
    succeed("bench example.json --warmup 0 --runs 1");
  }
  CHECK(count >= 3);
}

}  // namespace
}  // namespace toposc
