#include <doctest/doctest.h>

#include <algorithm>
#include <csignal>
#include <numeric>

#include "shell.h"

namespace toposc {
namespace {

// Its loss is the batch's mean of (w - x)^2 / 2, so SGD at a rate of 1 moves w to that batch's mean.
std::string averager(const std::string& batch) {
  return cat(R"({"toposc": 1, "dims": {"batch": 4}, "inputs": {"x": {"shape": [)", batch, R"(, 1]}},
    "params": {"w": {"value": 0}, "spare": {"value": 7}},
    "state": {"total": {"value": 0, "next": {"op": "add", "in": ["total", "sum"]}}},
    "nodes": {"flat": {"op": "reshape", "in": ["x"], "shape": [)",
             batch, R"(]}, "gap": {"op": "sub", "in": ["w", "flat"]},
      "loss": {"op": "mul", "in": [{"op": "mean", "in": [{"op": "mul", "in": ["gap", "gap"]}]}, 0.5]},
      "sum": {"op": "sum", "in": ["x"]}, "mean": {"op": "mean", "in": ["x"]}},
    "outputs": ["gap"], "train": {"optimizer": "sgd", "lr": 1, "metrics": ["sum", "mean"]}})");
}

constexpr const char* kNoisy =
    R"({"toposc": 1, "dims": {"batch": 4}, "inputs": {"x": {"shape": ["batch", 1]}},
  "params": {"body.weight": {"shape": [8, 1], "init": "normal"}, "head.weight": {"shape": [1, 8], "init": "normal"}},
  "nodes": {"hidden": {"op": "dropout", "in": [{"op": "tanh", "in": [{"op": "linear", "in": ["x", "body.weight"]}]}], "p": 0.25},
    "y": {"op": "linear", "in": ["hidden", "head.weight"]}, "loss": {"op": "mse_loss", "in": ["y", "x"]}},
  "outputs": ["y"], "train": {"lr": 0.01, "schedule": "cosine", "warmup_steps": 2, "clip_norm": 1}})";

struct Training : Shell {
  Training() {
    write("averager.json", averager("\"batch\""));
    write("noisy.json", kNoisy);
    save("data.npz", {{"x", tensor_of({DType::I32, {10, 1}}, {1, 2, 4, 8, 16, 32, 64, 128, 256, 512})}});
  }
};

TEST_CASE_FIXTURE(Training,
                  "a short last batch is neither lost nor miscounted, however the batch is spelled") {
  write("fixed.json", averager("4"));
  for (const std::string model : {"averager.json", "fixed.json", "averager.json --budget 1MiB"}) {
    succeed(
        "train " + model +
        " --input data.npz --validation data.npz --no-shuffle --epochs 2 --log log.jsonl -o out.safetensors");
    CHECK(logged("log.jsonl", "step") == Numbers{1, 2, 3, 4, 5, 6});
    CHECK(logged("log.jsonl", "mean") == Numbers{3.75, 60, 384, 3.75, 60, 384});
    CHECK(logged("log.jsonl", "loss").at(0) == 85.0 / 8);
    CHECK(logged("log.jsonl", "val_mean") == Numbers{102.3, 102.3});
    CHECK(load("out.safetensors") ==
          std::map<std::string, Numbers>{{"w", {384}}, {"spare", {7}}, {"total", {2046}}});
  }
}

TEST_CASE_FIXTURE(Training, "a short last batch goes by the batch's dim when the loss declares an input") {
  write("bare.json", R"({"toposc": 1, "dims": {"batch": 4}, "inputs": {"x": {"shape": ["batch", 1]}},
    "params": {"w": {"shape": [1, 1], "init": 1}}, "outputs": ["y"],
    "nodes": {"y": {"op": "mul", "in": ["x", {"op": "broadcast_to", "in": ["w"], "shape": ["batch", 1]}]}}})");
  const Tensor column = tensor_of({DType::F32, {6, 1}}, {1, 2, 3, 4, 5, 6});
  save("pairs.npz", {{"x", column}, {"target", column}});
  succeed("train bare.json --loss 'mse_loss(y,target)' --optimizer sgd --input pairs.npz --log log.jsonl");
  CHECK(logged("log.jsonl", "loss") == Numbers{0, 0});
}

TEST_CASE_FIXTURE(Training, "a graph that cannot take a short batch says why") {
  write("rigid.json",
        R"({"toposc": 1, "inputs": {"x": {"shape": [4, 1]}}, "params": {"w": {"shape": [4, 1], "init": 1}},
    "nodes": {"y": {"op": "mul", "in": ["x", "w"]}, "loss": {"op": "sum", "in": ["y"]}}, "outputs": ["y"]})");
  CHECK_CONTAINS(refuse("train rigid.json --input data.npz"),
                 "the last batch has 2 rows, and the graph takes only 4: in 'y'");
  succeed("train rigid.json --input data.npz --drop-last --log log.jsonl");
  CHECK(logged("log.jsonl", "step") == Numbers{1, 2});
}

TEST_CASE_FIXTURE(Training, "each epoch takes every row once, in an order that the seed decides") {
  const auto sums = [&](int seed) {
    succeed(cat("train averager.json --input data.npz --epochs 2 --log log.jsonl --seed ", seed));
    return logged("log.jsonl", "sum");
  };
  const Numbers first = sums(1);
  REQUIRE(first.size() == 6);
  CHECK(std::accumulate(first.begin(), first.begin() + 3, 0.0) == 1023);
  CHECK(std::accumulate(first.begin() + 3, first.end(), 0.0) == 1023);
  CHECK(first[0] != first[3]);
  CHECK(sums(1) == first);
  CHECK(sums(2) != first);
}

TEST_CASE_FIXTURE(Training, "options override the file, and frozen parameters stay") {
  succeed("train noisy.json --input data.npz --steps 0 -o before.npz");
  succeed(
      "train noisy.json --input data.npz --steps 4 --freeze 'b*' --schedule linear --lr 1 --log log.jsonl "
      "--html log.html -o after.npz");
  CHECK(are_close(logged("log.jsonl", "lr"), {0.5, 1, 1, 0.5}));
  CHECK(load("after.npz").at("body.weight") == load("before.npz").at("body.weight"));
  CHECK(load("after.npz").at("head.weight") != load("before.npz").at("head.weight"));
  CHECK_CONTAINS(read("log.html"), "<svg");
  CHECK_CONTAINS(refuse("train noisy.json --input data.npz --momentum 0.9", 2),
                 "is for sgd or rmsprop, and the optimizer is adamw");
  CHECK_CONTAINS(refuse("train noisy.json --input data.npz --freeze tail"), "no parameter matches 'tail'");
}

TEST_CASE_FIXTURE(Training, "a log on standard output follows what is there already") {
  write("log.jsonl", "{\"step\": 9}\n");
  succeed("train averager.json --input data.npz --log /dev/stdout >>log.jsonl");
  CHECK(logged("log.jsonl", "step") == Numbers{9, 1, 2, 3});
}

TEST_CASE_FIXTURE(Training, "a model is given a loss and a new head") {
  save("body.npz", {{"body.weight", Tensor({DType::F32, {8, 1}})}});
  save("label.npy", {{"", Tensor({DType::U8, {10}})}});
  const std::string command =
      "train noisy.json --weights body.npz --loss 'cross_entropy(hidden, label)' --input data.npz --log "
      "log.jsonl";
  succeed(command + " --input label=label.npy");
  CHECK(are_close({logged("log.jsonl", "loss").at(0)}, {2.0794415}));
  CHECK_CONTAINS(toposc("train noisy.json --weights body.npz --input data.npz").err,
                 "the weights lack 'head.weight'");
  save("label.npy", {{"", Tensor({DType::U8, {4}})}});
  write("noisy.json", std::string(kNoisy).replace(std::string(kNoisy).find("[\"batch\""), 8, "[4"));
  CHECK_CONTAINS(refuse(command + " --input label=label.npy"), "'x' has 10 rows and 'label' has 4");
}

TEST_CASE_FIXTURE(Training, "a run that is interrupted or killed resumes to the same bits") {
  const std::string command = "train noisy.json --input data.npz --steps 3000 ";
  succeed(command + "--log whole.jsonl -o whole.safetensors");
  for (const int signal : {SIGINT, SIGKILL}) {
    const std::string checkpoint = cat("checkpoint-", signal);
    const std::string resumable =
        cat(command, "--log log.jsonl -o out.safetensors --resume --checkpoint ", checkpoint);
    const pid_t process = start(resumable + " --checkpoint-every 7");
    wait_for_file(checkpoint);
    kill(process, signal);
    const int status = wait(process).status;
    CHECK((status == 128 + signal || status == 0));
    CHECK_CONTAINS(toposc(resumable).err, "resuming after step");
    CHECK(read("out.safetensors") == read("whole.safetensors"));
    CHECK(read("log.jsonl") == read("whole.jsonl"));
  }
}

TEST_CASE_FIXTURE(Training, "a checkpoint is neither resumed by another run nor lost to one") {
  const std::string command = "train averager.json --input data.npz --checkpoint kept ";
  succeed(command + "--steps 2");
  const std::string first = read("kept");
  CHECK_CONTAINS(refuse(command + "--resume --seed 1"), "the checkpoint's seed is 0, and this run's is 1");
  CHECK_CONTAINS(refuse(command + "--resume --momentum 0.9"), "another model or optimiser");
  CHECK_CONTAINS(refuse(command + "--resume --steps 1"), "past this run's end");
  succeed(command + "--steps 1");
  CHECK(read("kept.old") == first);
}

TEST_CASE_FIXTURE(Training, "a built training plan trains as its graph does") {
  CHECK_CONTAINS(refuse("build noisy.json --train"), "--total-steps");
  succeed("build noisy.json --train --total-steps 6");
  succeed("train noisy.plan --input data.npz --validation data.npz --epochs 2 -o plan.safetensors");
  succeed("train noisy.json --input data.npz --epochs 2 -o graph.safetensors");
  CHECK(read("plan.safetensors") == read("graph.safetensors"));
  CHECK_CONTAINS(refuse("train noisy.plan --input data.npz --lr 1"), "not built with this --lr");
}

TEST_CASE_FIXTURE(Shell, "training stops at the first NaN, and names its node") {
  const auto graph = [&](const std::string& nodes) {
    write(
        "nan.json",
        R"({"toposc": 1, "params": {"w": {"value": 2}}, "outputs": ["w"], "train": {"optimizer": "sgd", "lr": 1},
      "state": {"fuel": {"value": 2.5, "next": {"op": "sub", "in": ["fuel", 1]}}}, "nodes": {)" +
            nodes + "}}");
  };
  graph(R"("level": {"op": "log", "in": ["fuel"]}, "loss": {"op": "add", "in": ["level", "w"]})");
  CHECK_CONTAINS(refuse("train nan.json --steps 9 -o out.npz"), "step 4: the first NaN is in 'level' (log)");
  graph(
      R"("root": {"op": "sqrt", "in": [{"op": "sub", "in": ["w", "w"]}]}, "loss": {"op": "add", "in": ["root", "w"]})");
  for (const char* steps : {"1", "9"}) {
    const std::string message = refuse(cat("train nan.json -o out.npz --checkpoint kept --steps ", steps));
    CHECK_CONTAINS(message, "step 1: the first NaN is in the gradient of 'root");
  }
  CHECK(!std::filesystem::exists(*this / "out.npz"));
  CHECK(!std::filesystem::exists(*this / "kept"));
}

}  // namespace
}  // namespace toposc
