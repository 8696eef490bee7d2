#include "plan/pack_problem.h"

#include <algorithm>
#include <queue>

#include "base/error.h"

namespace toposc::packing {

std::vector<Problem> independent_problems(std::span<const Lifetime> buffers) {
  using Event = std::pair<int64_t, int>;
  std::vector<Event> births;
  for (int i = 0; i < std::ssize(buffers); ++i) {
    ensure(buffers[i].first <= buffers[i].last && buffers[i].bytes >= 0, "a lifetime is well formed");
    if (buffers[i].bytes > 0) births.emplace_back(buffers[i].first, i);
  }
  std::sort(births.begin(), births.end());

  std::vector<Problem> problems;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> deaths;
  int64_t live = 0;
  const auto retire_next = [&] {
    Block& block = problems.back().blocks[deaths.top().second];
    block.end = problems.back().sections();
    live -= block.bytes;
    deaths.pop();
  };
  for (const auto& [time, buffer] : births) {
    const size_t live_count = deaths.size();
    while (!deaths.empty() && deaths.top().first < time) retire_next();
    if (deaths.empty()) problems.emplace_back();
    Problem& problem = problems.back();
    if (deaths.empty() || deaths.size() < live_count) problem.load.emplace_back();
    deaths.emplace(buffers[buffer].last, static_cast<int>(problem.blocks.size()));
    problem.blocks.push_back({problem.sections() - 1, 0, buffers[buffer].bytes, buffer});
    live += buffers[buffer].bytes;
    problem.load.back() = live;
  }
  while (!deaths.empty()) retire_next();
  return problems;
}

std::vector<int64_t> peak_loads(const Problem& problem) {
  std::vector<int64_t> peaks(problem.blocks.size());
  std::vector<int> records;  // From back to front: the sections, from `section` on, that set a new high.
  int section = problem.sections();
  for (size_t i = peaks.size(); i-- > 0;) {
    const Block& block = problem.blocks[i];
    while (section > block.begin) {
      --section;
      while (!records.empty() && problem.load[records.back()] <= problem.load[section]) records.pop_back();
      records.push_back(section);
    }
    const auto beyond = [&](int record) { return record >= block.end; };
    peaks[i] = problem.load[*std::partition_point(records.begin(), records.end(), beyond)];
  }
  return peaks;
}

}  // namespace toposc::packing
