#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "cli/shell.h"
#include "io/json.h"

namespace toposc {
namespace {

// Batch norm, dropout, ignored labels and clipping each see the whole of a step's rows.
constexpr const char* kCoupled = R"({"toposc": 1, "dims": {"batch": 4, "width": 6},
  "inputs": {"x": {"shape": ["batch", 3]}, "label": {"dtype": "i64", "shape": ["batch"]}},
  "params": {"first": {"shape": ["width", 3], "init": "normal"}, "gain": {"shape": ["width"], "init": 1},
    "middle": {"shape": ["width", "width"], "init": "kaiming_uniform"},
    "last": {"dtype": "f64", "shape": [3, "width"], "init": "kaiming_uniform"}},
  "state": {"mean": {"shape": ["width"], "init": 0}, "var": {"shape": ["width"], "init": 1}},
  "nodes": {"normed": {"op": "batch_norm", "in": [{"op": "linear", "in": ["x", "first"]}, "mean", "var", "gain"]},
    "hidden": {"op": "linear", "in": [{"op": "dropout", "in": [{"op": "tanh", "in": ["normed"]}], "p": 0.25}, "middle"]},
    "logits": {"op": "linear", "in": [{"op": "cast", "in": ["hidden"], "dtype": "f64"}, "last"]},
    "loss": {"op": "cross_entropy", "in": ["logits", "label"], "ignore_index": -1}, "level": {"op": "mean", "in": ["x"]}},
  "outputs": ["logits"], "train": {"optimizer": "sgd", "momentum": 0.9, "lr": 0.1, "clip_norm": 0.5, "metrics": ["level"]}})";

// Each rank has a `trace` of its own.
constexpr const char* kRecurrent = R"({"toposc": 1, "inputs": {"x": {"shape": [2, 3]}},
  "params": {"w": {"shape": [3], "init": "normal"}}, "state": {"trace": {"shape": [2, 3], "init": 0, "next": "y"}},
  "nodes": {"y": {"op": "tanh", "in": [{"op": "add", "in": ["trace", {"op": "mul", "in": ["x", "w"]}]}]},
    "loss": {"op": "mse_loss", "in": [{"op": "dropout", "in": ["y"]}, "x"]}}, "outputs": ["y"], "train": {"lr": 0.01}})";

struct Job : Shell {
  Job() {
    write("coupled.json", kCoupled);
    write("recurrent.json", kRecurrent);
    save_data("data.npz", 29);
  }

  // `change` may spoil the values of "x" and "label".
  void save_data(const std::string& name, int64_t rows,
                 const std::function<void(Numbers&, Numbers&)>& change = {}) const {
    Numbers x;
    Numbers labels;
    for (int64_t i = 0; i < 3 * rows; ++i) x.push_back(std::sin(static_cast<double>(i * i)));
    for (int64_t i = 0; i < rows; ++i) labels.push_back(static_cast<double>(i % 5 == 1 ? -1 : i % 3));
    if (change) change(x, labels);
    save(name,
         {{"x", tensor_of({DType::F32, {rows, 3}}, x)}, {"label", tensor_of({DType::I64, {rows}}, labels)}});
  }

  // On this machine alone. Open MPI never frees what it allocates.
  static std::string mpirun(int ranks, const std::string& transport = "vader") {
    return cat(
        "env ASAN_OPTIONS=detect_leaks=0 mpirun --allow-run-as-root --oversubscribe --timeout 120",
        " --mca mpi_yield_when_idle 1 --mca pml ob1 --mca oob_tcp_if_include lo --mca btl_tcp_if_include lo",
        " --mca btl self,", transport, " -n ", ranks);
  }

  Outcome train(const std::string& launcher, const std::string& arguments) const {
    return wait(start("train --distributed " + arguments, launcher));
  }

  void train_well(const std::string& launcher, const std::string& arguments) const {
    const Outcome outcome = train(launcher, arguments);
    REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
    CHECK(std::ranges::count(outcome.out, '\n') == 1);
  }

  std::string train_badly(const std::string& arguments) const {
    const Outcome outcome = train(mpirun(2) + " --mca odls_base_sigkill_timeout 0", arguments);
    CHECK_MESSAGE(outcome.status == 1, outcome.err);
    return outcome.err;
  }

  void expect_same_weights(const std::string& found, const std::string& wanted) const {
    for (const auto& [name, values] : load(wanted))
      CHECK_MESSAGE(are_close(load(found).at(name), values), name);
  }
};

TEST_CASE_FIXTURE(Job, "ranks reach the weights and figures of one process that takes all their rows") {
  // The last step of an epoch leaves one rank a short batch, and the third none.
  const std::string options = " --input data.npz --validation data.npz --epochs 2";
  for (const auto& [ranks, transport, size] :
       {std::tuple(2, "vader", " --dim width=600 --threads 2"), std::tuple(3, "tcp", " --threads 1")}) {
    succeed(cat("train coupled.json --log one.jsonl -o one.npz --dim batch=", 4 * ranks, options, size));
    train_well(mpirun(ranks, transport), cat("coupled.json --log all.jsonl -o all.npz", options, size));
    expect_same_weights("all.npz", "one.npz");
    for (const std::string key : {"step", "loss", "level", "val_level"})
      CHECK_MESSAGE(are_close(logged("all.jsonl", key), logged("one.jsonl", key)), key);
  }
}

TEST_CASE_FIXTURE(Job, "ranks with different plans agree on their buckets") {
  Numbers text;
  for (int i = 0; i < 16 * 17; ++i) text.push_back(i * i % 251);
  save("text.npy", {{"", tensor_of({DType::U8, {16, 17}}, text)}});
  const std::string options =
      "$GRAPHS/char-gpt.json --dim context=16 --dim layers=1 --optimizer sgd --lr 1 --input text.npy ";
  succeed("train " + options + "--dim batch=8 -o one.npz");
  const std::string rank = options + "--dim batch=4 -o all.npz ";
  train_well(mpirun(1), cat(rank, "--threads 1 : -n 1 $TOPOSC train --distributed ", rank,
                            "--threads 3 --target x86-64-v2"));
  expect_same_weights("all.npz", "one.npz");
}

TEST_CASE_FIXTURE(Shell, "buckets are in the arena, and travel while the backward pass goes on") {
  const JsonDocument plan(std::make_shared<SourceFile>(SourceFile{
      "plan", succeed("plan $GRAPHS/char-gpt.json --train --distributed --threads 1 --dim batch=1 --json")}));
  const auto number = [&](const Json& object, const char* key) {
    return plan.integer(plan.member(object, key));
  };
  const Json::List& buffers = plan.list(plan.member(plan.root(), "buffers"));
  const Json::List& steps = plan.list(plan.member(plan.root(), "steps"));
  int overlapped = 0;
  for (const Json& bucket : plan.list(plan.member(plan.root(), "buckets"))) {
    const auto buffer = std::ranges::find(buffers, number(bucket, "tensor"),
                                          [&](const Json& item) { return number(item, "tensor"); });
    REQUIRE(buffer != buffers.end());
    CHECK(number(*buffer, "bytes") >= number(bucket, "bytes"));
    CHECK(number(*buffer, "first") < number(bucket, "start"));
    CHECK(number(*buffer, "last") >= number(bucket, "due"));
    for (int64_t step = number(bucket, "start");
         step < number(bucket, "due") && number(bucket, "bytes") > 1024; ++step)
      overlapped += plan.string(plan.member(steps[step], "name")).starts_with("grad:") ? 1 : 0;
  }
  CHECK(overlapped > 0);
  CHECK_CONTAINS(succeed("plan $GRAPHS/mlp.json --distributed"), "all_reduce");
  CHECK_CONTAINS(refuse("plan $GRAPHS/mlp.json --distributed --device vulkan", 2), "only with --device cpu");
}

TEST_CASE_FIXTURE(Job, "a job that is interrupted, or loses a rank, resumes to the same bits") {
  const std::string options =
      "recurrent.json --input data.npz --drop-last --steps 2000 --log log.jsonl -o out.safetensors ";
  train_well(mpirun(2), options);
  const std::string log = read("log.jsonl");
  const std::string weights = read("out.safetensors");
  write("rank.sh", "echo $$ >pid-$OMPI_COMM_WORLD_RANK; exec \"$@\"");
  for (const auto& [signal, victim] :
       {std::pair(SIGINT, "pid-1"), std::pair(SIGKILL, "pid-1"), std::pair(SIGKILL, "pid-0")}) {
    std::filesystem::remove(*this / "kept");
    const std::string resumable = options + "--resume --checkpoint kept";
    const pid_t launcher = start(cat("train --distributed ", resumable, " --checkpoint-every 1"),
                                 mpirun(2) + " --mca odls_base_sigkill_timeout 0 sh rank.sh");
    wait_for_file("kept");
    kill(std::stoi(read(victim)), signal);
    const Outcome outcome = wait(launcher);
    CHECK(outcome.status == 128 + signal);
    if (signal == SIGINT) CHECK_CONTAINS(outcome.err, "continue with --resume");
    CHECK_CONTAINS(train(mpirun(2), resumable).err, "resuming after step");
    CHECK(read("out.safetensors") == weights);
    CHECK(read("log.jsonl") == log);
  }
}

TEST_CASE_FIXTURE(Job, "a built plan takes up one process's checkpoint") {
  const std::string options = " --input data.npz --checkpoint kept --resume";
  succeed("train coupled.json --dim batch=8 --input data.npz --steps 6 -o one.npz");
  succeed("train coupled.json --dim batch=8 --steps 3" + options);
  succeed("build coupled.json --train --distributed --threads 1");
  train_well(mpirun(2), "coupled.plan --steps 6 -o all.npz" + options);
  expect_same_weights("all.npz", "one.npz");
}

TEST_CASE_FIXTURE(Job, "an error on one rank ends the job before its step is saved") {
  const std::string options =
      "coupled.json --input bad.npz --no-shuffle --checkpoint kept --checkpoint-every 1";
  save_data("bad.npz", 32, [](Numbers& /*x*/, Numbers& labels) { labels[22] = 7; });
  const std::string message = train_badly(options);
  CHECK_CONTAINS(message, "a label is out of range");
  CHECK_CONTAINS(message, "on rank 1 of 2");
  CHECK(open_tensor_file(*this / "kept").metadata.at("step") == "2");

  save_data("bad.npz", 32, [](Numbers& x, Numbers& /*labels*/) { x[22 * 3] = NAN; });
  CHECK_CONTAINS(train_badly(options + " --resume"), "step 3: the first NaN is in 'x'");
  CHECK(open_tensor_file(*this / "kept").metadata.at("step") == "2");
}

TEST_CASE_FIXTURE(Job, "ranks that disagree do not train") {
  save_data("other.npz", 29, [](Numbers& x, Numbers& /*labels*/) { x[40] = 2; });
  save("first.npz", {{"first", Tensor({DType::F32, {6, 3}})}});
  for (const auto& [change, subject] :
       {std::pair("--input data.npz --lr 0.2", "graph"), std::pair("--input other.npz", "data"),
        std::pair("--input data.npz --weights first.npz", "weights")}) {
    const Outcome outcome =
        train(mpirun(1) + " --mca odls_base_sigkill_timeout 0",
              cat("coupled.json --input data.npz : -n 1 $TOPOSC train --distributed coupled.json ", change));
    CHECK(outcome.status == 1);
    CHECK_CONTAINS(outcome.err, cat("ranks 0 and 1 differ in their ", subject));
  }
}

}  // namespace
}  // namespace toposc
