// Kills, full disks and shared caches. Each run is compared with one that nothing happened to.
#include <doctest/doctest.h>

#include <algorithm>
#include <csignal>
#include <random>
#include <set>
#include <thread>

#include "shell.h"

namespace toposc {
namespace {

namespace fs = std::filesystem;
using Seconds = std::chrono::duration<double>;

// Its files are large beside its arithmetic, so that most of a run is spent writing them.
constexpr const char* kWide = R"({"toposc": 1, "inputs": {"x": {"shape": [2, 200], "value": 0.5}},
  "params": {"w": {"shape": [200, 200], "init": "kaiming_uniform"}}, "outputs": ["y"],
  "nodes": {"y": {"op": "softmax", "in": [{"op": "dropout", "in": [{"op": "linear", "in": ["x", "w"]}]}], "axis": 1},
    "loss": {"op": "mse_loss", "in": ["y", "x"]}}})";
constexpr const char* kOwnCache = "env XDG_CACHE_HOME=\"$PWD/cache\"";

struct Mishaps : Shell {
  Mishaps() { write("wide.json", kWide); }

  Seconds time_of(const std::string& arguments) const {
    const auto begun = std::chrono::steady_clock::now();
    REQUIRE(wait(start(arguments, kOwnCache)).status == 0);
    return std::chrono::steady_clock::now() - begun;
  }

  void kill_within(Seconds limit, const std::string& arguments) {
    const pid_t process = start(arguments, kOwnCache);
    std::this_thread::sleep_for(limit * std::uniform_real_distribution()(random));
    kill(process, SIGKILL);
    const Outcome outcome = wait(process);
    CHECK_MESSAGE((outcome.status == 0 || outcome.status == 128 + SIGKILL), outcome.err);
  }

  // A limit on the size of files fails a write part way, as a full disk does.
  Outcome with_room_for(int64_t kibibytes, const std::string& arguments) const {
    write("limit.sh", cat("trap '' XFSZ; ulimit -f ", 2 * kibibytes, "; exec \"$@\""));
    return wait(start(arguments, cat(kOwnCache, " sh limit.sh")));
  }

  std::set<fs::path> files_in(const std::string& name) const {
    std::set<fs::path> files;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(*this / name)) {
      if (entry.is_regular_file()) files.insert(entry.path().lexically_normal().lexically_relative(folder()));
    }
    return files;
  }

  void expect_no_litter() const {
    for (const fs::path& file : files_in("")) CHECK_MESSAGE(file.extension() != ".tmp", file);
  }

  std::mt19937 random{1};
};

TEST_CASE_FIXTURE(Mishaps, "training that is killed again and again ends as if it had not been") {
  const std::string command =
      "train wide.json --steps 30 --log log.jsonl -o out.npz --checkpoint kept --checkpoint-every 1 --resume";
  time_of(command);
  fs::remove(*this / "kept");
  const Seconds whole = time_of(command);
  const std::array wanted = {read("out.npz"), read("log.jsonl"), read("kept")};
  for (int round = 0; round < 3; ++round) {
    fs::remove(*this / "kept");
    for (int kills = 0; kills < 5; ++kills) {
      kill_within(whole * 0.6, command);
      CHECK(read("out.npz") == wanted[0]);
      CHECK(wanted[1].starts_with(read("log.jsonl")));
      if (fs::exists(*this / "kept")) CHECK(load("kept").at("w").size() == 200 * 200);
    }
    time_of(command);
    CHECK((std::array{read("out.npz"), read("log.jsonl"), read("kept")} == wanted));
    expect_no_litter();
  }
}

TEST_CASE_FIXTURE(Mishaps, "a build that is killed leaves the old plan or the new, and a sound cache") {
  time_of("build wide.json");
  const std::string old_plan = read("wide.plan");
  const Seconds whole = time_of("build wide.json --train");
  const std::string new_plan = read("wide.plan");
  for (int round = 0; round < 12; ++round) {
    if (round % 4 == 0) fs::remove_all(*this / "cache");
    write("wide.plan", old_plan);
    kill_within(whole * (round % 4 == 3 ? 0.3 : 1.1), "build wide.json --train");
    CHECK((read("wide.plan") == old_plan || read("wide.plan") == new_plan));
  }
  time_of("build wide.json --train");
  CHECK((read("wide.plan") == new_plan));
}

TEST_CASE_FIXTURE(Mishaps, "a full disk is an error that costs no earlier file") {
  const std::string training = "train wide.json --steps 2 ";
  for (const auto& [command, file] :
       std::vector<std::pair<std::string, std::string>>{{"build wide.json -o ", "a.plan"},
                                                        {"build wide.json -o ", "a.o"},
                                                        {training + "-o ", "a.npz"},
                                                        {training + "-o ", "a.safetensors"}}) {
    write(file, "earlier");
    const Outcome outcome = with_room_for(1 + static_cast<int64_t>(random() % 150), command + file);
    CHECK(outcome.status == 1);
    CHECK_CONTAINS(outcome.err, file + ": error: cannot write");
    CHECK(read(file) == "earlier");
  }
  time_of(training + "--checkpoint kept");
  const std::string checkpoint = read("kept");
  CHECK(with_room_for(100, "train wide.json --steps 4 --checkpoint kept --resume").status == 1);
  CHECK((read("kept") == checkpoint));

  CHECK_CONTAINS(with_room_for(1, "train wide.json --steps 200 --log log.jsonl").err, "cannot write the log");
  CHECK((read("log.jsonl").empty() || read("log.jsonl").ends_with("}\n")));
  expect_no_litter();
}

TEST_CASE_FIXTURE(Mishaps, "a cache that is full, shared or damaged changes no result") {
  const auto build = [](int copy) { return cat("build wide.json --train -o ", copy, ".plan"); };
  succeed(build(0) + " --no-cache");
  const std::string wanted = read("0.plan");
  CHECK(with_room_for(1, "train wide.json --steps 1").status == 0);

  std::vector<pid_t> processes;
  for (int copy = 0; copy < 4; ++copy) processes.push_back(start(build(copy % 2), kOwnCache));
  for (const pid_t process : processes) CHECK(wait(process).status == 0);
  CHECK((read("0.plan") == wanted && read("1.plan") == wanted));
  expect_no_litter();

  const std::set<fs::path> entries = files_in("cache");
  REQUIRE(entries.size() >= 4);
  std::string previous;
  int damage = 0;
  for (const fs::path& entry : entries) {
    const std::string whole = read(entry);
    std::string flipped = whole;
    flipped[random() % whole.size()] ^= 1;
    write(entry,
          std::array{flipped, whole.substr(0, random() % whole.size()), previous, whole + "x"}[damage++ % 4]);
    previous = whole;
  }
  time_of(build(2));
  CHECK((read("2.plan") == wanted));
}

}  // namespace
}  // namespace toposc
