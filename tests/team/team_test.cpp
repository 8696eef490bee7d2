// The jobs' memory is not atomic, so ThreadSanitizer checks that the team itself orders them.
#include "runtime/team.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <deque>

namespace toposc {
namespace {

constexpr std::chrono::milliseconds kStall{3};

TEST_CASE("a team runs each task once, after all earlier jobs, on no more threads than it was given") {
  struct Job {
    int width;
    const Job* previous;
    mutable std::vector<int> runs;
    mutable std::vector<int> faults = runs;
  };
  const auto work = [](const void* context, int thread, int64_t task) {
    const Job& job = *static_cast<const Job*>(context);
    const int runs = ++job.runs[task];
    // Long enough for the others to take its share, or to fall asleep.
    if (runs % 16 == 0 && task == 20) std::this_thread::sleep_for(kStall);
    const auto is_done = [&](int earlier_runs) { return earlier_runs == runs; };
    if (thread >= job.width || (job.previous != nullptr && !std::ranges::all_of(job.previous->runs, is_done)))
      ++job.faults[task];
  };
  std::deque<Job> jobs;
  for (int i = 0; i < 200; ++i) {
    const int width = 1 + (i * 5 % 7 % 4);
    jobs.push_back(
        {width, i == 0 ? nullptr : &jobs.back(), std::vector<int>(width == 1 ? 1 : width + (i % 29))});
  }
  constexpr int kRuns = 50;
  {
    Team team(4, [&](Team::Member& member) {
      for (const Job& job : jobs) {
        if (job.width > 1) {
          member.share(work, &job, std::ssize(job.runs), job.width);
        } else if (member.works_alone()) {
          work(&job, 0, 0);
        }
      }
    });
    for (int run = 0; run < kRuns; ++run) {
      team.run();
      if (run % 10 == 0) std::this_thread::sleep_for(kStall);
    }
  }
  for (const Job& job : jobs) {
    REQUIRE(std::ranges::count(job.runs, kRuns) == job.runs.size());
    REQUIRE(std::ranges::max(job.faults) == 0);
  }
}

TEST_CASE("a team closes whether its threads are starting, working or asleep") {
  const auto work = [](const void* context, int /*thread*/, int64_t task) {
    ++(**static_cast<std::vector<int>* const*>(context))[task];
  };
  for (int round = 0; round < 60; ++round) {
    std::vector<int> runs(7);
    std::vector<int>* const context = &runs;
    Team team(3, [&](Team::Member& member) {
      for (int job = 0; job < 10; ++job)
        member.share(work, static_cast<const void*>(&context), std::ssize(runs), 3);
    });
    for (int run = 0; run < round % 3; ++run) team.run();
    if (round % 4 == 0) std::this_thread::sleep_for(kStall);
    CHECK(std::ranges::count(runs, 10 * (round % 3)) == 7);
  }
}

TEST_CASE("parallel work is all done when it returns") {
  std::vector<int> runs(1000);
  for_each_in_parallel(runs.size(), [&](size_t i) { ++runs[i]; });
  CHECK(std::ranges::count(runs, 1) == 1000);
}

}  // namespace
}  // namespace toposc
