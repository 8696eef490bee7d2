#include <doctest/doctest.h>

#include "io/json.h"
#include "shell.h"

namespace toposc {
namespace {

JsonDocument planned(const Shell& shell, const std::string& arguments) {
  return JsonDocument(
      std::make_shared<SourceFile>(SourceFile{"report", shell.succeed("plan --json " + arguments)}));
}

int64_t memory_figure(const JsonDocument& report, const char* key) {
  return report.integer(report.member(report.member(report.root(), "memory"), key));
}

TEST_CASE("a report's buffers lie apart in the arena, and add up to each step's live bytes") {
  const Shell shell;
  const JsonDocument report = planned(shell, "$GRAPHS/char-gpt.json --train --threads 3");
  const auto field = [&](const Json& object, const char* key) {
    return report.integer(report.member(object, key));
  };
  const Json::List& steps = report.list(report.member(report.root(), "steps"));
  int64_t peak = 0;
  for (int64_t step = 0; step < std::ssize(steps); ++step) {
    std::multimap<int64_t, int64_t> live;
    for (const Json& buffer : report.list(report.member(report.root(), "buffers"))) {
      if (field(buffer, "first") <= step && step <= field(buffer, "last")) {
        live.emplace(field(buffer, "offset"), field(buffer, "bytes"));
      }
    }
    int64_t end = 0;
    int64_t sum = 0;
    for (const auto& [offset, bytes] : live) {
      REQUIRE(offset >= end);
      end = offset + bytes;
      sum += bytes;
    }
    CHECK(end <= memory_figure(report, "arena_bytes"));
    CHECK(sum == field(steps[step], "live_bytes"));
    peak = std::max(peak, sum);
  }
  CHECK(peak == memory_figure(report, "lower_bound_bytes"));
}

TEST_CASE("each format of a plan is the same on every run") {
  const Shell shell;
  for (const char* format : {"", "--json", "--dot", "--dot --compiled", "--trace", "--html -o /dev/stdout"}) {
    const std::string arguments = cat("plan $GRAPHS/mlp.json --train ", format);
    const std::string first = shell.succeed(arguments);
    CHECK_CONTAINS(first, "update:fc1.weight");
    CHECK(first.find('\x1b') == std::string::npos);
    CHECK(shell.succeed(arguments) == first);
  }
}

TEST_CASE("the budget that a refusal names does fit") {
  const Shell shell;
  const std::string refusal = shell.refuse("plan $GRAPHS/mlp.json --budget 1KiB", 3);
  CHECK_CONTAINS(refusal, "fc1.weight");
  CHECK_CONTAINS(refusal, "mlp.json:");
  const int64_t smallest = std::stoll(refusal.substr(refusal.find("fit is ") + 7));
  CHECK(memory_figure(planned(shell, cat("$GRAPHS/mlp.json --budget ", smallest)), "total_bytes") <=
        smallest);
}

TEST_CASE("the largest batch fits, and the next does not") {
  const Shell shell;
  const std::string plan = "plan $GRAPHS/mlp.json --budget 1MiB ";
  const std::string answer = shell.succeed(plan + "--largest batch");
  REQUIRE(answer.starts_with("batch="));
  const int64_t batch = std::stoll(answer.substr(6));
  shell.succeed(cat(plan, "--dim batch=", batch));
  shell.refuse(cat(plan, "--dim batch=", batch + 1), 3);
  CHECK_CONTAINS(shell.refuse(plan + "--largest bacth"), "'batch'");
  CHECK_CONTAINS(shell.refuse("plan $GRAPHS/mlp.json --budget 1KiB --largest batch", 3), "not even batch=1");
  shell.refuse("plan $GRAPHS/mlp.json --largest batch", 2);
}

TEST_CASE("diff compares models with reports, and fails past a limit") {
  const Shell shell;
  shell.succeed("plan $GRAPHS/mlp.json --json --dim width=64 -o old.json");
  CHECK_CONTAINS(shell.succeed("diff old.json $GRAPHS/mlp.json --dim width=64 --max-growth 0"), "unchanged");
  CHECK_CONTAINS(shell.succeed("diff old.json $GRAPHS/mlp.json --max-growth 1GiB"), "fc1.weight");
  CHECK_CONTAINS(shell.refuse("diff old.json $GRAPHS/mlp.json --max-growth 5%", 3), "past the limit of 5%");
  CHECK_CONTAINS(shell.succeed("diff $GRAPHS/mlp.json old.json --max-growth 0"), "shrank");
}

}  // namespace
}  // namespace toposc
